"""The one form that every fitted transform and its inverse take, and how it is applied."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastnn._arrays import Array, require_memory
from fastnn._core.buffers import empty_floats
from fastnn._core.rescaling import rescale
from fastnn.preprocessing import _products
from fastnn.preprocessing._moments import INFINITY_MESSAGE, NAN_MESSAGE, without_duplicates


class Affine(NamedTuple):
    """``((x - offset) @ matrix * scale) @ rotation + shift``, in float64, without absent factors.

    A result within ``reach`` outside ``[low, high]`` then moves onto the bound: an infinite reach
    clips, and a small one only takes back rounding.
    """

    offset: Array
    scale: Array
    shift: Array
    matrix: Array | None = None
    rotation: Array | None = None
    bounds: tuple[float, float, float] = (0, 0, 0)  # low, high, reach


def _empty(shape: tuple[int, int], dtype: DTypeLike) -> Array:
    if shape[0] * shape[1] > 2**26:
        require_memory(shape[0] * shape[1] * np.dtype(dtype).itemsize, "The result")
    return empty_floats(shape) if dtype == np.float32 else np.empty(shape, dtype)


def _overflow(dtype: DTypeLike) -> ValueError:
    return ValueError(f"The result overflows {np.dtype(dtype)}: X holds values that are too large.")


def _rescale(X: Array, form: Affine, out: Array) -> Array:
    was_infinite, is_infinite = rescale(X, out, form.offset, form.scale, form.shift, form.bounds)
    if was_infinite:
        raise ValueError(INFINITY_MESSAGE)
    if is_infinite:
        raise _overflow(out.dtype)
    return out


def scale_columns(X: Any, form: Affine, dtype: DTypeLike, copy: bool = True) -> Any:
    """Apply a form that has no matrix. Without `copy`, a writable float X is updated too."""
    if sparse.issparse(X):
        return _scale_sparse(X, form.scale, dtype, copy)
    if copy or X.dtype.kind != "f" or not X.flags.writeable:
        return _rescale(X, form, _empty(X.shape, dtype))
    if X.dtype == dtype and X.flags.c_contiguous:
        return _rescale(X, form, X)
    result = _rescale(X, form, _empty(X.shape, dtype))
    if X.itemsize > result.itemsize:
        X[...] = _rescale(X, form, _empty(X.shape, np.float64))
    else:
        X[...] = result
    return X if X.dtype == dtype else result


def _scale_sparse(X: Any, scale: Array, dtype: DTypeLike, copy: bool) -> Any:
    given, X = X, without_duplicates(X)
    data = np.empty(X.nnz, dtype)
    with np.errstate(over="ignore"):
        for start in range(0, X.nnz, 2**14):
            part = slice(start, start + 2**14)
            np.multiply(X.data[part], scale.take(X.indices[part]), out=data[part])
    if np.isinf(data).any():
        raise ValueError(INFINITY_MESSAGE) if np.isinf(X.data).any() else _overflow(dtype)
    if not copy and given.dtype.kind == "f" and given.data.flags.writeable:
        with np.errstate(over="ignore"):
            given.data[: given.nnz] *= scale.take(given.indices[: given.nnz])
        if given.dtype == dtype:
            return given
    return type(X)((data, X.indices.copy(), X.indptr.copy()), shape=X.shape)


def project(X: Any, form: Affine, dtype: DTypeLike, needs_float64: bool) -> Array:
    """Apply a form that has a matrix. NaN and infinity, read or produced, are errors."""
    out = _empty((X.shape[0], len(form.shift)), dtype)
    with np.errstate(all="ignore"):
        for rows, scores in _scores(X, form):
            scores *= form.scale
            if form.rotation is not None:
                scores = scores @ form.rotation
            scores += form.shift
            out[rows] = scores
            if not (scores.size and np.isfinite(out[rows]).all()):
                require_finite(X[rows])
                if scores.size:
                    raise _explain(form, dtype)
    return out


def _scores(X: Any, form: Affine) -> Iterator[tuple[slice, Array]]:
    assert form.matrix is not None
    n_in, n_out = form.matrix.shape
    if _products.is_thin(X):
        matrix = np.ascontiguousarray(form.matrix)
        for rows, block, rest in _products.thin_blocks(X, form.offset, len(form.shift)):
            yield rows, block @ matrix - rest @ matrix
        return
    for rows in _products.spans(X.shape[0], max(n_in, n_out), least=min(n_in, n_out) // 4 + 1):
        yield rows, _products.centred(X[rows], form.offset) @ form.matrix


def require_finite(X: Any) -> None:
    values = X.data if sparse.issparse(X) else X
    if not np.isfinite(values).all():
        raise ValueError(NAN_MESSAGE if np.isnan(values).any() else INFINITY_MESSAGE)


def _explain(form: Affine, dtype: DTypeLike) -> ValueError:
    if all(np.isfinite(part).all() for part in form if isinstance(part, np.ndarray)):
        return _overflow(dtype)
    return ValueError("The fitted arrays hold NaN, infinity or a negative variance. Fit again.")
