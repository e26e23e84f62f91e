"""A Pipeline hands `X_val` to its last step untransformed, unless it has `transform_input`."""

import sys
import traceback
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from fastnn._arrays import Array
from fastnn._pipelines import steps_of
from fastnn.mlp._data.inputs import count_rows, take_rows

SAMPLE_VALUES = 1 << 22
NEGLIGIBLE = 0.1  # in deviations, averaged over the columns


def refuse_untransformed(model: Any, X: Any, X_val: Any) -> None:
    """Refuse an X_val that still needs the steps which made X.

    It passes if they cannot take it, hardly change it, or move it away from X: then the user has
    transformed it.
    """
    if not (steps := _steps_before(model)):
        return
    transformed = X_val
    try:
        with warnings.catch_warnings(action="ignore"):
            for step in steps:
                transformed = step.transform(transformed)
    except Exception:  # of any kind that a transformer raises for input that is not its own
        return
    rows, given, made = _sample(X), _sample(X_val), _sample(transformed)
    if rows is None or made is None:
        return
    if given is not None and given.shape == made.shape:
        spread = np.where(rows.std(axis=0) > 0, rows.std(axis=0), np.inf)

        def distance(other: Array) -> float:
            gaps = abs(other.mean(0) - rows.mean(0)) + abs(other.std(0) - rows.std(0))
            return float((gaps / spread).mean())

        if (abs(given - made) / spread).mean() < NEGLIGIBLE or distance(given) < distance(made) / 2:
            return
    raise ValueError(
        "The Pipeline has transformed X but not X_val. Enable scikit-learn's metadata routing and "
        "give the Pipeline transform_input=['X_val'], or pass its earlier steps to the MLP as "
        "preprocess."
    )


def _steps_before(model: Any) -> list[Any]:
    """Of the Pipeline that is fitting the model, which only the call stack tells of."""
    steps: list[Any] = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "fit" else None
        if isinstance(caller, Pipeline):
            *before, last = [step for _, step in steps_of(caller)]
            if last is model and "X_val" not in (caller.transform_input or ()):
                steps = before
            else:
                break
    return steps


def _sample(X: Any) -> Array | None:
    """Some rows as flat float64, or None if they are not numbers."""
    try:
        step = count_rows(X) * int(np.prod(np.shape(X)[1:])) // SAMPLE_VALUES + 1
        rows = take_rows(X, np.arange(0, count_rows(X), step))
        rows = np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)
        return rows.reshape(len(rows), -1)
    except (TypeError, ValueError):
        return None
