"""A table's targets, checked once and put in the form that the networks train on."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import assert_all_finite

from fastnn._common.arrays import Array, readable
from fastnn._common.frames import check_weights, decoded_values
from fastnn._common.labels import check_targets, find_classes
from fastnn._common.warnings import warn
from fastnn.tabular._columns import frame_of
from fastnn.tabular._text import TEXT, is_missing
from fastnn.tabular._whitening import moments

OUTLYING_SHARE = 0.02  # of the targets at each end may be outliers
SWAMPED = 10  # Outliers that multiply the standard deviation by this much get a warning.


class WeightedTargets(NamedTuple):
    values: Array  # (rows,) positions among the classes, or (rows, targets) numbers
    weights: Array

    def take(self, rows: Array) -> "WeightedTargets":
        return WeightedTargets(self.values[rows], self.weights[rows])


def weighted(values: Array, sample_weight: Any = None) -> WeightedTargets:
    """The weights get a mean of 1, so that their unit cannot matter."""
    given = 1 if sample_weight is None else sample_weight
    weights: Any = check_weights(given, len(values), np.float64)
    if not weights.any():
        raise ValueError("Every row's weight is zero.")
    return WeightedTargets(values, weights / weights[weights > 0].mean())


def read_classes(y: Any, owner: object, name: str = "y") -> tuple[Array, Array]:
    """Return the sorted classes, and each row's position among them."""
    _refuse_missing(y, name)
    y = check_targets(y, owner, numeric=False)
    if y.ndim != 1:
        raise ValueError(
            f"{name} must hold one class for each row, but has shape {y.shape}. For several "
            "labels a row, put the model in sklearn.multioutput.MultiOutputClassifier."
        )
    return find_classes(y)


def read_numbers(y: Any, owner: object, name: str = "y") -> Array:
    """Return finite float64 targets, of shape (rows, targets)."""
    _refuse_missing(y, name)
    values = np.asarray(decoded_values(y))
    if values.ndim:  # `check_targets` refuses None and a lone number.
        y = values.ravel() if values.shape[1:] == (1,) else values
        try:
            y = y.astype(np.float64) if y.dtype.kind in "OUS" else y
        except ValueError as error:
            raise ValueError(
                f"A regressor's target must be numbers, but {name} holds text ({error}). Convert "
                "it, or for classes use tabular_pipeline('classifier')."
            ) from None
    y = readable(check_targets(y, owner, numeric=True), name).astype(np.float64, copy=False)
    assert_all_finite(y, input_name=name)
    return y.reshape(len(y), -1)


def _refuse_missing(y: Any, argument: str) -> None:
    dtype = None if hasattr(y, "shape") else object  # A list's NaN must not become text.
    values = np.asarray(decoded_values(y), dtype)
    if values.ndim not in (1, 2):
        return
    for j, column in enumerate(np.atleast_2d(values.T)):
        suspects = column if column.dtype == object else column[column != column]
        if any(not isinstance(each, TEXT) and is_missing(each) for each in suspects):
            labels = frame_of(y).labels if hasattr(y, "columns") else None
            label = labels[j] if labels else getattr(y, "name", None)
            name = argument if label in (None, "") else repr(label)
            raise ValueError(f"The target {name} has missing values (NaN, null). Drop those rows.")


def warn_of_outliers(y: Array, row_names: Any) -> None:
    """Warn if a few targets hold nearly all the variance, as squared error then fits only them."""
    low, high = np.quantile(y, [OUTLYING_SHARE, 1 - OUTLYING_SHARE], axis=0, method="nearest")
    _, deviation = moments(y)
    _, deviation_of_the_rest = moments(y.clip(low, high))
    is_swamped = deviation > SWAMPED * deviation_of_the_rest
    if not is_swamped.any():
        return
    target = y[:, is_swamped.argmax()]
    median = np.median(target)
    row = np.abs(target - median).argmax()
    warn(
        f"The target in row {row_names[row]} is {target[row]:g}, and the median is {median:g}. "
        "Such outliers swamp the squared error of all other rows. Correct them, or use "
        "tabular_pipeline('regressor', loss='huber')."
    )
