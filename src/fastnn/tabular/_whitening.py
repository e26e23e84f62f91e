"""The numbers of a table as one decorrelated block."""

from typing import Any, Self

import numpy as np

from fastnn._arrays import Array, Floats
from fastnn._blas import own_threads
from fastnn._estimator import Estimator
from fastnn.preprocessing import ZCA

LARGEST = 1e150  # a larger value counts as this, so that its square is finite
FARTHEST = 1e4  # in standard deviations
REACH = 4  # the largest output
EPS = 0.01
ENOUGH_ROWS = 50_000


def is_constant(values: Array) -> bool:
    """Whether finite values differ only by rounding: in float64, or of some of them to float32."""
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    if high - low >= 1:  # large counts and times can be neighbours in float32
        return False
    if high - low <= 4 * np.spacing(float(abs(low))):
        return True
    is_rounded = np.float32(low) == np.float32(high) and float(np.float32(low)) in (low, high)
    return bool(is_rounded and np.isin(values, (low, high)).all())


def moments(X: Array) -> tuple[Array, Array]:
    """Return the mean and deviation of each column's finite values. A constant's is infinite."""
    known = np.isfinite(X)
    counts = np.maximum(known.sum(axis=0), 1)
    X = np.clip(X, -LARGEST, LARGEST, dtype=np.float64, order="F")
    mean = X.sum(axis=0, where=known) / counts
    varies = [not is_constant(column[finite]) for column, finite in zip(X.T, known.T, strict=True)]
    X -= mean
    deviation = np.sqrt(np.square(X, out=X).sum(axis=0, where=known) / counts)
    return mean, np.where(np.logical_and(varies, deviation > 0), deviation, np.inf)


def standardized(X: Array, mean: Array, scale: Array) -> Floats:
    """Return clip((X - mean) / scale, ±FARTHEST), with 0 where that is NaN."""
    with np.errstate(over="ignore", invalid="ignore"):
        z = np.minimum(np.maximum((X - mean) / scale, -FARTHEST), FARTHEST).astype(np.float32)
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
        return np.minimum(np.maximum(white, -REACH, out=white), REACH, out=white)
