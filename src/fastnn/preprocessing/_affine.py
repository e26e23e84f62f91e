"""The one form that every fitted transform and its inverse take, and how it is applied."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastnn._common.arrays import Array, block_slices, readable, require_memory
from fastnn._common.blas import THREADED_SIDE, blas_map, one_blas_thread
from fastnn._common.estimator import in_configured_interface
from fastnn._core.runtime.buffers import empty_floats
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.stats.csr import scale_entries
from fastnn._core.stats.rescaling import rescale
from fastnn.preprocessing import _blocks
from fastnn.preprocessing._moments import (
    INFINITY_MESSAGE,
    NAN_MESSAGE,
    Csr,
    Matrix,
    dense_if_small,
    without_duplicates,
)

SMALL_WORK = 1_000_000  # multiplications; fewer are quickest in one NumPy product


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

    def for_dtype(self, dtype: DTypeLike) -> "Affine":
        """Return the form whose results stay within the bounds once rounded to `dtype`."""
        if self.bounds[2] and dtype == np.float32:
            return self._replace(bounds=_float32_bounds(*self.bounds))
        return self


@lru_cache(maxsize=64)
def _float32_bounds(low: float, high: float, reach: float) -> tuple[float, float, float]:
    """Round the bounds inwards to float32 if possible, and widen the reach to one rounding."""
    reach = max(reach, 2**-23 * max(abs(low), abs(high)))
    with np.errstate(over="ignore"):
        ends = np.array([low, high], np.float32)
    is_outside = [float(ends[0]) < low, float(ends[1]) > high]
    first, last = np.where(is_outside, np.nextafter(ends, ends[::-1]), ends).tolist()
    return (first, last, reach) if low <= first <= last <= high else (low, high, reach)


def _empty(shape: tuple[int, int], dtype: DTypeLike) -> Array:
    require_memory(shape[0] * shape[1] * np.dtype(dtype).itemsize, "The result")
    return empty_floats(shape) if dtype == np.float32 else np.empty(shape, dtype)


def _overflow(dtype: DTypeLike) -> ValueError:
    return ValueError(f"The result overflows {np.dtype(dtype)}: X holds values that are too large.")


def scale_columns(X: Matrix, form: Affine, dtype: DTypeLike, copy: bool = True) -> Matrix:
    """Apply a form that has no matrix. Without `copy`, a writable float X is updated too."""
    if sparse.issparse(X):
        return in_configured_interface(_scale_sparse(X, form.scale, dtype, copy))
    updates_x = not copy and X.dtype.kind == "f" and X.flags.writeable
    out = X if updates_x and X.dtype == dtype and X.flags.c_contiguous else _empty(X.shape, dtype)
    bounds = form.for_dtype(dtype).bounds
    was_infinite, is_infinite = rescale(X, out, form.offset, form.scale, form.shift, bounds)
    if was_infinite or is_infinite:
        raise ValueError(INFINITY_MESSAGE) if was_infinite else _overflow(dtype)
    if updates_x and out is not X:
        X[...] = out
    return X if updates_x and X.dtype == dtype else out


def _scale_sparse(X: Csr, scale: Array, dtype: DTypeLike, copy: bool) -> Csr:
    given, X = X, without_duplicates(X)
    out, indices = np.empty(X.nnz, dtype), np.empty(X.nnz, X.indices.dtype)

    def write(part: slice) -> bool:
        indices[part] = X.indices[part]
        return scale_entries(readable(X.data[part], "X"), indices[part], scale, out[part])

    if not all(parallel_map(write, block_slices(X.nnz, _blocks.CACHE_VALUES // 4))):
        raise ValueError(INFINITY_MESSAGE) if np.isinf(X.data).any() else _overflow(dtype)
    if not copy and given.dtype.kind == "f" and given.data.flags.writeable:
        with np.errstate(over="ignore"):
            given.data[: given.nnz] *= scale.take(given.indices[: given.nnz])
        if given.dtype == dtype:
            return given
    return type(X)((out, indices, X.indptr.copy()), shape=X.shape)


def project(
    X: Matrix, form: Affine, dtype: DTypeLike, needs_float64: bool, keep_zeros: bool = False
) -> Array:
    """Apply a form that has a matrix. NaN and infinity, read or produced, are errors."""
    assert form.matrix is not None
    X = dense_if_small(X)
    out = _empty((X.shape[0], len(form.shift)), dtype)
    work = X.shape[0] * form.matrix.size
    # Preparing the matrix for the kernel takes as long as a few rows do without it.
    is_large = work > SMALL_WORK and X.shape[0] > 4 and not _blocks.is_very_sparse(X)
    with np.errstate(all="ignore"):
        if is_large and not needs_float64:
            if _project_by_kernel(X, form, out, keep_zeros):
                return out
            for rows in _blocks.cache_blocks(*X.shape):
                require_finite(X[rows])
        _project_by_blas(X, form, out)
    return out


def _project_by_kernel(X: Matrix, form: Affine, out: Array, keep_zeros: bool) -> bool:
    """Multiply in the dtype of `out`, and return whether every result is finite."""
    matrix, scale, rotation = form.matrix, form.scale, form.rotation
    assert matrix is not None
    if rotation is not None and X.shape[0] > 4 * len(matrix) and 2 * len(scale) > len(matrix):
        with one_blas_thread(len(matrix) < THREADED_SIDE):
            matrix, scale = (matrix * scale) @ rotation, np.ones(len(matrix))
        rotation = None
    elif rotation is not None:
        zeros = np.zeros(len(scale))
        scores = _empty((X.shape[0], len(scale)), out.dtype)
        there = Affine(form.offset, scale, zeros, matrix)
        back = Affine(zeros, np.ones(len(form.shift)), form.shift, rotation)
        return _project_by_kernel(X, there, scores, keep_zeros) and _project_by_kernel(
            scores, back, out, False
        )
    weights, zeros = _empty(matrix.shape, out.dtype), np.zeros(len(scale))
    rescale(matrix, weights, zeros, scale, zeros)
    mean, bias = form.offset, form.shift
    if keep_zeros:
        bias = bias - np.einsum("i,ij->j", mean, matrix) * scale
    return all(
        _blocks.kernels_for(out.dtype).project(
            block, None if keep_zeros else mean, weights, bias.astype(out.dtype), out[rows]
        )
        for rows, block in _blocks.dense_blocks(X, len(scale))
    )


def _project_by_blas(X: Matrix, form: Affine, out: Array) -> None:
    """Multiply in float64, one factor at a time."""
    assert form.matrix is not None
    is_very_sparse = _blocks.is_very_sparse(X)
    matrix = np.ascontiguousarray(form.matrix) if is_very_sparse else form.matrix

    def write(rows: slice) -> None:
        if is_very_sparse:
            block, rest = _blocks.nearly_centred(X[rows], form.offset)
            scores = block @ matrix - rest @ matrix
        else:
            scores = _blocks.centred(X[rows], form.offset) @ matrix
        if not scores.size:  # nothing would carry a NaN through
            require_finite(X[rows])
        scores *= form.scale
        if form.rotation is not None:
            scores = scores @ form.rotation
        scores += form.shift
        out[rows] = scores
        if not np.isfinite(out[rows]).all():
            require_finite(X[rows])
            if all(np.isfinite(part).all() for part in form if isinstance(part, np.ndarray)):
                raise _overflow(out.dtype)
            raise ValueError(
                "The fitted arrays hold NaN, infinity or a negative variance. Fit again."
            )

    width, least = max(matrix.shape), min(matrix.shape) // 4 + 1
    if X.shape[0] * matrix.size <= SMALL_WORK:
        write(slice(None))
    elif is_very_sparse:
        blas_map(write, _blocks.sparse_blocks(X, out.shape[1]), 4 * _blocks.CACHE_VALUES)
    else:
        blas_map(write, _blocks.cache_blocks(X.shape[0], width, least), 3 * width * least)


def require_finite(X: Matrix) -> None:
    values = X.data if sparse.issparse(X) else X
    if not np.isfinite(values).all():
        raise ValueError(NAN_MESSAGE if np.isnan(values).any() else INFINITY_MESSAGE)
