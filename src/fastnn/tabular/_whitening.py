"""The numbers of a table as one decorrelated block."""

from typing import Any, Self

import numpy as np

from fastnn._common.arrays import Array, Floats
from fastnn._common.blas import own_threads
from fastnn._common.estimator import Estimator
from fastnn.preprocessing import ZCA

LARGEST_TO_SQUARE = 1e150  # A larger value counts as this.
FARTHEST = 1e4  # in standard deviations
REACH = 4  # the largest output
EPS = 0.01  # ZCA's, so that the least variances are not magnified
ENOUGH_ROWS = 50_000  # to learn from
ROUNDING = 4  # Values that are at most so many steps of float64 apart are equal.


def is_constant(values: Array) -> bool:
    """Whether finite values differ only by rounding: in float64, or of some of them to float32."""
    if not len(values):
        return True
    low, high = values.min(), values.max()
    if high - low >= 1:  # large counts and times can be neighbours in float32
        return False
    if high - low <= ROUNDING * np.spacing(float(abs(low))):
        return True
    is_rounded = np.float32(low) == np.float32(high) and float(np.float32(low)) in (low, high)
    return bool(is_rounded and np.isin(values, (low, high)).all())


def moments(X: Array) -> tuple[Array, Array]:
    """Return the mean and deviation of each column's finite values. A constant's is infinite."""
    mean, deviation = np.zeros(X.shape[1]), np.zeros(X.shape[1])
    for j, column in enumerate(X.T):
        known = column[np.isfinite(column)].astype(float)
        known = known.clip(-LARGEST_TO_SQUARE, LARGEST_TO_SQUARE)
        if len(known):
            mean[j] = known.mean()
            deviation[j] = 0 if is_constant(known) else known.std()
    return mean, np.where(deviation > 0, deviation, np.inf)


def standardized(X: Array, mean: Array, scale: Array) -> Floats:
    """Return clip((X - mean) / scale, ±FARTHEST), with 0 where that is NaN."""
    with np.errstate(over="ignore", invalid="ignore"):
        z = _clip_in_place((X - mean) / scale, FARTHEST).astype(np.float32)
    z[np.isnan(z)] = 0
    return z


class Whitener(Estimator):
    """Standardise, whiten and clip, so that a small difference of two columns is easy to learn.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (n_features,)
        The arguments of `standardized`.
    zca_ : ZCA
        Whitens its result.
    """

    def fit(self, X: Array, y: Any = None) -> Self:
        """Learn from evenly spread rows."""
        X = X[:: len(X) // ENOUGH_ROWS + 1]
        self.mean_, self.scale_ = moments(X)
        with own_threads(1):  # so that results do not depend on the thread count
            zca = ZCA(EPS).set_output(transform="default")
            self.zca_ = zca.fit(standardized(X, self.mean_, self.scale_))
        return self

    def transform(self, X: Array) -> Floats:
        """Return values from -REACH to REACH."""
        white = self.zca_.transform(standardized(X, self.mean_, self.scale_))
        return _clip_in_place(white, REACH)


def _clip_in_place(values: Array, limit: float) -> Array:
    """For a single row, `clip` takes several times as long."""
    np.maximum(values, -limit, out=values)
    return np.minimum(values, limit, out=values)
