"""The one form that every fitted transform and its inverse take, and the scaling of columns."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastnn._common.arrays import FLOAT32, Array, block_slices, readable, require_memory
from fastnn._common.estimator import in_configured_interface
from fastnn._core.runtime.buffers import empty_floats
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.stats.csr import scale_entries
from fastnn._core.stats.rescaling import rescale
from fastnn._core.stats.unit_range import divide_by_ranges
from fastnn.preprocessing._moments import INFINITY_MESSAGE, Csr, Matrix, without_duplicates

FLOAT32_EPS = float(np.finfo(np.float32).eps)
SCALED_ENTRIES = 2**16  # of a sparse matrix, by one thread at a time


class Affine(NamedTuple):
    """``((x - offset) @ matrix * scale) @ rotation + shift``. A factor that is None is left out.

    A result at most ``reach`` outside ``[low, high]`` then moves onto the bound. An infinite reach
    clips, and a small one only undoes rounding errors.
    """

    offset: Array
    scale: Array
    shift: Array
    matrix: Array | None = None
    rotation: Array | None = None
    bounds: tuple[float, float, float] = (0, 0, 0)  # low, high, reach

    def bounds_for(self, dtype: DTypeLike) -> tuple[float, float, float]:
        """Return bounds that results still keep once they are rounded to `dtype`."""
        low, high, reach = self.bounds
        return _float32_bounds(low, high, reach) if reach and dtype == FLOAT32 else self.bounds


@lru_cache(maxsize=64)
def _float32_bounds(low: float, high: float, reach: float) -> tuple[float, float, float]:
    """Round the bounds inwards to float32 if possible, and widen the reach to one rounding."""
    reach = max(reach, FLOAT32_EPS * max(abs(low), abs(high)))
    with np.errstate(over="ignore"):
        first, last = np.float32(low), np.float32(high)
    if float(first) < low:
        first = np.nextafter(first, np.float32(np.inf))
    if float(last) > high:
        last = np.nextafter(last, np.float32(-np.inf))
    if first > last:  # no float32 lies between the bounds
        return low, high, reach
    return float(first), float(last), reach


@lru_cache(maxsize=32)
def filled(value: float, count: int) -> Array:
    """Return a read-only vector. A new one would cost a good part of a row's transform."""
    vector = np.full(count, value, np.float64)
    vector.flags.writeable = False
    return vector


def empty_result(shape: tuple[int, int], dtype: np.dtype) -> Array:
    require_memory(shape[0] * shape[1] * dtype.itemsize, "The result")
    return empty_floats(shape) if dtype == FLOAT32 else np.empty(shape, dtype)


def overflow_error(dtype: np.dtype) -> ValueError:
    return ValueError(f"The result overflows {dtype}: X holds values that are too large.")


def scale_columns(
    X: Matrix, form: Affine, dtype: np.dtype, copy: bool = True, ranges: Array | None = None
) -> Matrix:
    """Apply a form that has no matrix. Without `copy`, a writable float X is updated too.

    `ranges` are what the scale may be the inverse of. float32 rows can then be divided by them.
    """
    if not isinstance(X, np.ndarray):
        return in_configured_interface(_scale_sparse(X, form.scale, dtype, copy))
    updates_x = not copy and X.dtype.kind == "f" and X.flags.writeable
    returns_x = updates_x and X.dtype == dtype
    out = X if returns_x and X.flags.c_contiguous else empty_result(X.shape, dtype)
    arguments = X, out, form.offset, form.scale, form.shift, form.bounds_for(dtype)
    infinities = None if ranges is None else divide_by_ranges(*arguments, ranges)
    was_infinite, is_infinite = infinities or rescale(*arguments)
    if was_infinite:
        raise ValueError(INFINITY_MESSAGE)
    if is_infinite:
        raise overflow_error(dtype)
    if updates_x and out is not X:
        X[...] = out
    return X if returns_x else out


def _scale_sparse(given: Csr, scale: Array, dtype: np.dtype, copy: bool) -> Csr:
    X = without_duplicates(given)
    data = np.empty(X.nnz, dtype)
    indices = np.empty(X.nnz, X.indices.dtype)

    def write(part: slice) -> bool:
        indices[part] = X.indices[part]
        return scale_entries(readable(X.data[part], "X"), indices[part], scale, data[part])

    if not all(parallel_map(write, block_slices(X.nnz, SCALED_ENTRIES))):
        raise ValueError(INFINITY_MESSAGE) if np.isinf(X.data).any() else overflow_error(dtype)
    if not copy and given.dtype.kind == "f" and given.data.flags.writeable:
        with np.errstate(over="ignore"):
            given.data[: given.nnz] *= scale.take(given.indices[: given.nnz])
        if given.dtype == dtype:
            return given
    return type(X)((data, indices, X.indptr.copy()), shape=X.shape)
