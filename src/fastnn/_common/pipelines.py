"""Finds the estimators inside Pipelines and other composite models."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline


def steps_of(model: object, name: str = "") -> list[tuple[str, BaseEstimator]]:
    """The named estimators of nested Pipelines, in order. Anything else is one step, or none."""
    if isinstance(model, Pipeline):
        return [step for name, part in model.steps for step in steps_of(part, name)]
    return [] if model is None or isinstance(model, str) else [(name, model)]


def parts_of(value: Any) -> list[BaseEstimator]:
    """Every estimator in a model, at any depth, with the model itself and unfitted templates."""
    holds_objects = isinstance(value, np.ndarray) and value.dtype == object
    if holds_objects or isinstance(value, list | tuple):
        return [part for item in value for part in parts_of(item)]
    # Calibration keeps its classifiers in objects that have only predict_proba.
    is_model = isinstance(value, BaseEstimator) or hasattr(value, "predict_proba")
    return [value, *parts_of(list(vars(value).values()))] if is_model else []
