"""The targets of a table, checked."""

from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite

from fastnn._arrays import Array, readable
from fastnn.mlp._data.targets import check_targets, find_classes


def read_classes(y: Any, owner: object) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's position among them."""
    y = check_targets(y, owner, numeric=False)
    if y.ndim != 1:
        raise ValueError(f"y must hold one class for each row, but has shape {y.shape}.")
    return find_classes(y)


def read_numbers(y: Any, owner: object) -> Array:
    """Return finite float64 targets."""
    try:
        y = readable(check_targets(y, owner, numeric=True), "y").astype(np.float64, copy=False)
    except ValueError as error:
        if "string" not in str(error):
            raise
        raise ValueError(
            f"A regressor's target must be numbers, but y holds text ({error}). Convert it, or "
            "for classes use tabular_pipeline('classifier')."
        ) from None
    assert_all_finite(y, input_name="y")
    return y
