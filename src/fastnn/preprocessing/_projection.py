"""How an `Affine` with a matrix is applied.

A few rows are multiplied by the fitted arrays where they lie, so a call costs what its products do.
For more rows it pays to lay the matrices out anew. No copy outlives a call, so none can go stale.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastnn._common.arrays import FLOAT64, Array, block_slices
from fastnn._common.blas import THREADED_SIDE, blas_map, one_blas_thread
from fastnn._core.stats.rescaling import rescale
from fastnn.preprocessing import _blocks
from fastnn.preprocessing._affine import Affine, empty_result, filled, overflow_error
from fastnn.preprocessing._moments import INFINITY_MESSAGE, NAN_MESSAGE, Csr, Matrix

MOST_IN_PLACE = 128  # rows that are multiplied by the fitted arrays where they lie
MOST_MADE_DENSE = 24  # the same for sparse rows
SMALL_WORK = 1_000_000  # multiplications, which take no longer than preparing for many rows does
SUM_WORK = 64  # the cost of finishing a dot product, in multiplications
TEMPORARY_VALUES = 2**21  # in rows that are made dense, or that pass from one step to the next
LEAST_BLOCK_ROWS = 288  # fewer would not repay a pass over the matrix
JOINING_ROWS = 4  # for each feature. With more, two matrices are multiplied with each other first


class Step(NamedTuple):
    """``(x - offset) @ matrix * scale + shift``, which is one call of a kernel."""

    offset: Array | None  # None keeps the zeros of x, which the product then skips
    matrix: Array | None
    scale: Array
    shift: Array


def project(
    X: Matrix, form: Affine, dtype: np.dtype, needs_float64: bool, small_offset: Array | None = None
) -> Array:
    """Apply the form. NaN and infinity, read or produced, are errors.

    An offset that equals `small_offset` may be taken off after the product, which keeps X's zeros.
    """
    rows, width = X.shape
    out = empty_result((rows, len(form.shift)), dtype)
    product_dtype = FLOAT64 if needs_float64 else dtype
    if not (width and len(form.scale)):  # there are no components
        _require_finite_rows(X)
        out[:] = form.shift
        return out
    if _are_few(X, out.shape[1]):
        is_finite = _project_few(X, form, out, product_dtype)
    elif _blocks.is_very_sparse(X):
        is_finite = _project_sparse(X, form, out)
    else:
        keep_zeros = small_offset is not None and np.array_equal(form.offset, small_offset)
        is_finite = _project_many(X, form, out, product_dtype, keep_zeros)
    if is_finite:
        return out
    _require_finite_rows(X)
    if product_dtype != FLOAT64:  # perhaps only a sum on the way was too large
        return project(X, form, dtype, needs_float64=True)
    if all(np.isfinite(part).all() for part in form if isinstance(part, np.ndarray)):
        raise overflow_error(dtype)
    raise ValueError("The fitted arrays hold NaN, infinity or a negative variance. Fit again.")


def _are_few(X: Matrix, results: int) -> bool:
    rows, width = X.shape
    if rows * (width + SUM_WORK) * results <= SMALL_WORK:
        return True
    if isinstance(X, np.ndarray):
        return rows <= MOST_IN_PLACE
    return rows <= MOST_MADE_DENSE and rows * width <= TEMPORARY_VALUES


def _steps_of(form: Affine) -> list[Step]:
    if form.rotation is None:
        return [Step(form.offset, form.matrix, form.scale, form.shift)]
    zeros = filled(0, len(form.scale))
    return [
        Step(form.offset, form.matrix, form.scale, zeros),
        Step(zeros, form.rotation, filled(1, len(form.shift)), form.shift),
    ]


def _take_steps(X: Array, steps: list[Step], out: Array, dtype: np.dtype) -> bool:
    """Compute in `dtype`, write to `out`, and return whether every result is finite."""
    kernels = _blocks.kernels_for(dtype)
    for step in steps:
        offset, matrix, scale, shift = step
        writes_out = step is steps[-1] and dtype == out.dtype
        result = out if writes_out else empty_result((len(X), len(shift)), dtype)
        if matrix is None:  # a product follows, which reports what is not finite
            assert offset is not None
            rescale(X, result, offset, scale, shift)
        elif not kernels.project(X, result, offset, matrix, scale, shift):
            return False
        X = result
    return X is out or _convert(X, out)


def _convert(values: Array, out: Array) -> bool:
    """Copy to another dtype or order, faster than NumPy. Return whether nothing is infinite."""
    zeros, ones = filled(0, out.shape[1]), filled(1, out.shape[1])
    return not any(rescale(values, out, zeros, ones, zeros))


def _project_few(X: Matrix, form: Affine, out: Array, dtype: np.dtype) -> bool:
    steps = _steps_of(form)
    matrix = steps[-1].matrix
    if matrix is not None and matrix.dtype == FLOAT64:  # rounding it would take longer
        dtype = FLOAT64
    return _take_steps(X if isinstance(X, np.ndarray) else _blocks.dense(X), steps, out, dtype)


def _project_many(X: Matrix, form: Affine, out: Array, dtype: np.dtype, keep_zeros: bool) -> bool:
    with np.errstate(all="ignore"):
        steps = _steps_of(_joined(form, X.shape[0], dtype) if dtype == out.dtype else form)
        if keep_zeros:
            steps[0] = _without_offset(steps[0])
    steps = [_laid_out(step, dtype) for step in steps]
    return all(
        _take_steps(block, steps, out_block, dtype)
        for block, out_block in _paired_blocks(X, out, steps, dtype)
    )


def _joined(form: Affine, rows: int, dtype: np.dtype) -> Affine:
    """Return the form with one matrix in place of two factors, where that saves time."""
    if form.rotation is None:
        return form
    width, rank = len(form.offset), len(form.scale)
    if form.matrix is None:
        matrix = np.multiply(form.scale[:, None], form.rotation, dtype=dtype)
    elif rows > JOINING_ROWS * width and 2 * rank > width:
        with one_blas_thread(width < THREADED_SIDE):
            matrix = (form.matrix * form.scale) @ form.rotation
    else:
        return form
    return Affine(form.offset, filled(1, len(form.shift)), form.shift, matrix)


def _without_offset(step: Step) -> Step:
    assert step.offset is not None and step.matrix is not None
    at_offset = np.einsum("i,ij->j", step.offset, step.matrix) * step.scale
    return step._replace(offset=None, shift=step.shift - at_offset)


def _laid_out(step: Step, dtype: np.dtype) -> Step:
    """Return the step with its matrix in C order and in `dtype`."""
    if step.matrix is None or (step.matrix.dtype == dtype and step.matrix.flags.c_contiguous):
        return step
    matrix = empty_result(step.matrix.shape, dtype)
    _convert(step.matrix, matrix)
    return step._replace(matrix=matrix)


def _paired_blocks(
    X: Matrix, out: Array, steps: list[Step], dtype: np.dtype
) -> Iterator[tuple[Array, Array]]:
    """Yield dense rows of X and their rows of `out`, so few that working memory stays small."""
    widest = max(len(step.shift) for step in steps)
    has_temporaries = len(steps) > 1 or dtype != out.dtype
    for rows, block in _blocks.dense_blocks(X, widest):
        most = max(TEMPORARY_VALUES // widest, LEAST_BLOCK_ROWS) if has_temporaries else len(block)
        for part in block_slices(len(block), most):
            yield block[part], out[rows][part]


def _project_sparse(X: Csr, form: Affine, out: Array) -> bool:
    """Only PCA's `transform` takes sparse rows, and its form has no rotation."""
    assert form.matrix is not None and form.rotation is None
    matrix = np.ascontiguousarray(form.matrix, FLOAT64)

    def write(rows: slice) -> bool:
        block, rest = _blocks.nearly_centred(X[rows], form.offset)
        out[rows] = (block @ matrix - rest @ matrix) * form.scale + form.shift
        return bool(np.isfinite(out[rows]).all())

    with np.errstate(all="ignore"):
        blocks = _blocks.sparse_blocks(X, out.shape[1])
        return all(blas_map(write, blocks, 4 * _blocks.CACHE_VALUES))


def _require_finite_rows(X: Matrix) -> None:
    if sparse.issparse(X):
        require_finite(X)
        return
    for rows in _blocks.cache_blocks(*X.shape):
        require_finite(X[rows])


def require_finite(X: Matrix) -> None:
    values = X.data if sparse.issparse(X) else X
    if not np.isfinite(values).all():
        raise ValueError(NAN_MESSAGE if np.isnan(values).any() else INFINITY_MESSAGE)
