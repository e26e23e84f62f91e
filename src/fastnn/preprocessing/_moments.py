"""Statistics of a block of rows, as a value that merges with those of other blocks."""

from dataclasses import dataclass
from functools import cache, partial, reduce
from math import ceil
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array, block_slices, readable
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.stats.csr import stored_sums
from fastnn._core.stats.moments import column_moments

Csr: TypeAlias = sparse.csr_array | sparse.csr_matrix  # whose structure has been checked
Matrix = Any  # a `Csr`, or a 2-D array that the core can read; mypy cannot tell them apart

EPS = float(np.finfo(np.float64).eps)
LARGEST = float(np.finfo(np.float64).max)
LEAST_DEVIATION = 1e-150  # the square of a smaller one loses digits, or underflows
SMALL_SPARSE_VALUES = 2**16  # in a sparse matrix that is made dense
# Sparse rows are summed in parts that depend on X alone, so threads change no result.
MOST_PARTS = 8
PART_ENTRIES = 2**17  # at least
PART_ENTRIES_PER_COLUMN = 100  # at least, since each part's moments have to be merged

INFINITY_MESSAGE = "Input X contains infinity."
MEAN_MESSAGE = "The mean of X overflows float64. Scale X down first."
NAN_MESSAGE = "Input X contains NaN. Impute or drop the missing values first."


@dataclass(frozen=True)
class Moments:
    """The statistics of some rows. Arrays are float64, with a value a column. NaN is skipped."""

    rows: int
    resolution: float  # the machine epsilon of the input's dtype
    fits_float32: bool  # whether float32 holds every value of that dtype
    count: Array  # of values, or the sum of their weights
    mean: Array  # 0 where the count is 0
    squares: Array  # the sum of squared deviations from the mean
    low: Array
    high: Array
    scatter: Array | None = None  # the sums of products of deviations, for PCA and ZCA

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both blocks' rows, by Chan's update."""
        count = self.count + other.count
        with np.errstate(all="ignore"):  # an overflow is reported by whoever needs the squares
            share = np.where(count > 0, other.count / count, 0)
            step = other.mean - self.mean
            spread = step * np.sqrt(self.count * share)
            squares = self.squares + other.squares + spread**2
            scatter = None
            if self.scatter is not None and other.scatter is not None:
                scatter = np.outer(spread, spread)
                scatter += self.scatter
                scatter += other.scatter
        # Stepping from the heavier block's mean loses the fewest digits.
        mean = np.where(share > 0.5, other.mean - step * (1 - share), self.mean + step * share)
        return Moments(
            self.rows + other.rows,
            max(self.resolution, other.resolution),
            self.fits_float32 and other.fits_float32,
            count,
            mean,
            squares,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            scatter,
        )

    def require_finite_squares(self) -> None:
        if not self.squares.max() < LARGEST / len(self.squares):
            raise ValueError("The variance of X overflows float64. Scale X down first.")

    def require_divisible_spread(self) -> None:
        """Refuse a column that varies, but whose squared deviations underflow."""
        if self.fits_float32:
            return
        underflows = self.squares <= LEAST_DEVIATION**2 * self.count
        if not underflows.any():
            return
        is_narrow = (self.low < self.high) & (self.high < self.low + LEAST_DEVIATION)
        if (is_narrow & underflows).any():
            raise ValueError("The variance of X underflows float64. Scale X up first.")


def moments_of(X: Matrix, weights: Array | None = None) -> Moments:
    """Return the column moments of a readable 2-D array or a checked CSR matrix."""
    precision = _precision_of(X.dtype)
    X = dense_if_small(X)
    if isinstance(X, np.ndarray):
        moments = Moments(len(X), *precision, *column_moments(X, weights))
    else:
        X = without_duplicates(X)
        blocks = block_slices(X.shape[0], ceil(X.shape[0] / _count_parts(X)))
        of_rows = partial(_sparse_moments, X, weights, precision)
        moments = reduce(Moments.merge, parallel_map(of_rows, blocks))
    if moments.low.min() == -np.inf or moments.high.max() == np.inf:
        raise ValueError(INFINITY_MESSAGE)
    return moments


@cache
def _precision_of(dtype: np.dtype) -> tuple[float, bool]:
    """Return the `resolution` and `fits_float32` of moments of this dtype."""
    resolution = max(float(np.finfo(dtype).eps), EPS) if dtype.kind == "f" else EPS
    return resolution, bool(np.can_cast(dtype, np.float32))


def _count_parts(X: Csr) -> int:
    """Return a power of two, which most teams share evenly."""
    least_entries = max(PART_ENTRIES, PART_ENTRIES_PER_COLUMN * X.shape[1])
    most = min(max(X.nnz // least_entries, 1), MOST_PARTS)
    return 2 ** int(np.log2(most))


def without_duplicates(X: Csr) -> Csr:
    """Return a CSR matrix with one entry for each place, and no spare room in its arrays."""
    if not X.has_canonical_format or len(X.data) != X.nnz:
        X = X.copy()
        X.sum_duplicates()
    return X


def dense_if_small(X: Matrix) -> Matrix:
    """Make a small sparse matrix dense, to avoid the fixed cost of each sparse operation."""
    is_small = type(X) is not np.ndarray and X.shape[0] * X.shape[1] <= SMALL_SPARSE_VALUES
    return readable(X.toarray(), "X") if is_small else X


def _sparse_moments(
    X: Csr, weights: Array | None, precision: tuple[float, bool], block: slice
) -> Moments:
    """Merge the moments of the stored entries with those of the implicit zeros."""
    start, stop = block.start, block.stop
    weights = None if weights is None else weights[start:stop]
    count, pivot, deviations, squares, low, high, entries, nan_weight = stored_sums(
        readable(X.data, "X"),
        np.ascontiguousarray(X.indices),
        np.ascontiguousarray(X.indptr[start : stop + 1], np.int64),
        X.shape[1],
        weights,
    )
    with np.errstate(all="ignore"):
        step = np.where(count > 0, deviations / count, 0)
        squares = np.maximum(squares - step * deviations, 0)
        stored = Moments(stop - start, *precision, count, pivot + step, squares, low, high)
        rows = stop - start if weights is None else np.count_nonzero(weights)
        weight = rows if weights is None else weights.sum()
        has_zeros = entries < rows  # exact, whereas the weights' sums are rounded
        zero_count = np.where(has_zeros, np.maximum(weight - count - nan_weight, 0), 0)
        zeros = np.zeros(X.shape[1])
        zero_low = np.where(zero_count > 0, 0, np.inf)
        return stored.merge(Moments(0, *precision, zero_count, zeros, zeros, zero_low, -zero_low))
