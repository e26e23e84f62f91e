"""Refuses a validation set that has missed the transformation of the training rows.

A Pipeline hands `X_val` on as it is, unless it has `transform_input` (the default from 1.10 on).
TransformedTargetRegressor does the same with `y_val`. Only the call stack tells of these callers.
"""

import inspect
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from fastnn._arrays import Array
from fastnn._pipelines import steps_of
from fastnn.mlp._data.inputs import sample_of

SAMPLE_VALUES = 1 << 22
NEGLIGIBLE = 0.2  # of a column's deviation


def refuse_untransformed(training: tuple, validation: tuple) -> None:
    """Each starts with X and y."""
    (X, y, *_), (X_val, y_val, *_) = training, validation
    for pipeline in _callers(Pipeline, X_val):
        if _still_needs([step for _, step in steps_of(pipeline)[:-1]], X_val, X):
            raise ValueError(
                "The Pipeline has transformed X but not X_val. Enable scikit-learn's metadata "
                "routing and give the Pipeline transform_input=['X_val'], or pass its earlier "
                "steps to the MLP as preprocess."
            )
    for wrapper in _callers(TransformedTargetRegressor, y_val):
        if _still_needs([wrapper.transformer_], np.reshape(y_val, (len(y_val), -1)), y):
            raise ValueError(
                "TransformedTargetRegressor has transformed y but not y_val. Transform y_val "
                "yourself, or drop the wrapper: the MLP standardises y by itself."
            )


def _callers(kind: type, argument: Any) -> Iterator[Any]:
    """The estimators of this kind whose running `fit` was given this very object, to hand on."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "fit" and isinstance(frame.f_locals.get("self"), kind):
            keywords = frame.f_locals.get(inspect.getargvalues(frame).keywords or "", {})
            if any(value is argument for value in keywords.values()):
                yield frame.f_locals["self"]


def _still_needs(steps: list[Any], values: Any, training: Any) -> bool:
    """Whether the values have yet to go through the steps.

    They have been through, if the steps cannot take them or move them away from the training rows.
    """
    transformed = values
    try:
        with warnings.catch_warnings(action="ignore"):
            for step in steps:
                transformed = step.transform(transformed)
    except Exception:  # of any kind that a transformer raises for input that is not its own
        return False
    rows, given, made = (sample_of(part, SAMPLE_VALUES) for part in (training, values, transformed))
    if rows is None or made is None or not np.isfinite(made).all():
        return False
    if given is None or given.shape != made.shape:
        return True
    spread = np.where(rows.std(axis=0) > 0, rows.std(axis=0), np.inf)

    def distance(other: Array) -> float:
        gaps = abs(other.mean(0) - rows.mean(0)) + abs(other.std(0) - rows.std(0))
        return float((gaps / spread).max())

    change = (abs(given - made).mean(axis=0) / spread).max()
    return not (change < NEGLIGIBLE or distance(given) < distance(made) / 2)
