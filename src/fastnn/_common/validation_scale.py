"""Refuses a validation set that has missed the transformation of the training rows.

A Pipeline hands `X_val` on as it is, unless it has `transform_input` (the default from
scikit-learn 1.10 on). TransformedTargetRegressor does the same with `y_val`.
"""

from typing import Any

import numpy as np

from fastnn._common.arrays import LazyRows
from fastnn._common.rows import sample_of

SAMPLE_VALUES = 1 << 18
# In deviations of the training rows. Later rows of a trend lie some way off, and are welcome.
FAR = 10
FAR_FROM_SCALED = 3  # the same, where the training rows have plainly come from a scaler
FEWEST_ROWS = 10  # that can show a spread to be too small


def check_validation_scale(X: Any, X_val: Any, y: Any = None, y_val: Any = None) -> None:
    """Judge from the data alone. For classes, leave out y and y_val."""
    if not isinstance(X, LazyRows) and _differ(X, X_val):
        raise ValueError(
            "X_val has other columns than X, or is on quite another scale. If a Pipeline has "
            "transformed X but not X_val, enable scikit-learn's metadata routing and give the "
            "Pipeline transform_input=['X_val'], or pass its earlier steps as preprocess. The "
            "features of X and X_val must be alike."
        )
    if y is not None and _differ(y, y_val):
        raise ValueError(
            "y_val is on quite another scale than y. If TransformedTargetRegressor has transformed "
            "y but not y_val, transform y_val yourself, or drop the wrapper: fastnn standardises y."
        )


def _differ(training: Any, validation: Any) -> bool:
    """Whether at least half of the columns that vary are far off, or far too narrow."""
    rows, others = sample_of(training, SAMPLE_VALUES), sample_of(validation, SAMPLE_VALUES)
    if rows is None or others is None or rows.shape[1] != others.shape[1]:
        return rows is not None
    with np.errstate(all="ignore"):  # NaN and infinity are refused elsewhere
        mean, deviation, ordered = rows.mean(axis=0), rows.std(axis=0), np.sort(rows, axis=0)
        spread = ordered[3 * len(rows) // 4] - ordered[len(rows) // 4]  # between the quartiles
        is_scaled = np.isclose(mean, 0, atol=0.02) & np.isclose(deviation, 1, atol=0.02)
        is_scaled |= (rows.min(axis=0) == 0) & (rows.max(axis=0) == 1) & (spread < 1)
        far = np.where(is_scaled, FAR_FROM_SCALED, FAR)
        is_off = np.median(np.abs(others - mean), axis=0) > far * deviation
        if len(others) >= FEWEST_ROWS:
            is_off |= is_scaled & ((own := others.std(axis=0)) > 0) & (FAR * own < spread)
    varies = deviation > 0
    return len(rows) >= FEWEST_ROWS and 0 < varies.sum() <= 2 * (is_off & varies).sum()
