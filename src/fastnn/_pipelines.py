"""Looks inside scikit-learn's Pipelines, for the add-ons."""

from typing import Any

from sklearn.pipeline import Pipeline


def steps_of(model: Any, name: str = "") -> list[tuple[str, Any]]:
    """The named estimators of nested Pipelines, in order. Anything else is one step, or none."""
    if isinstance(model, Pipeline):
        return [step for name, part in model.steps for step in steps_of(part, name)]
    return [] if model is None or isinstance(model, str) else [(name, model)]
