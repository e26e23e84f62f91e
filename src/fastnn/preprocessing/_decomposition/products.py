"""Matrix products of centred data, block by block, so that dense data is never copied whole."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise
from operator import iadd

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastnn._common.arrays import Array, block_slices, require_memory
from fastnn._common.blas import blas_sum
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.team import max_threads
from fastnn._core.stats.csr import scatter_times_vectors
from fastnn._core.stats.products import add_rounded_scatter, mirror
from fastnn.preprocessing._affine import empty_result
from fastnn.preprocessing._blocks import (
    cache_blocks,
    centred,
    dense,
    dense_blocks,
    is_very_sparse,
    kernels_for,
    nearly_centred,
    sparse_blocks,
)
from fastnn.preprocessing._decomposition.eigen import require_32_bit_sizes
from fastnn.preprocessing._moments import Csr, Matrix, Moments

NARROW = 96  # up to this many columns, finding the zeros costs as much as skipping them saves
SKIPPED_DENSITY = 0.7  # below this share of values that are not 0, skipping the zeros pays
FAR_MEAN = 4  # standard deviations
SPARSE_WEIGHTS = 16  # rows that a thread multiplies by a sparse matrix at a time
PART_ENTRIES = 10_000  # of a sparse matrix, that are worth a thread


def require_square_fits(side: int, items: str) -> None:
    require_memory(4 * 8.0 * side**2, f"Decomposing the products of {side:,} {items}")
    require_32_bit_sizes(side, side)


def _is_far_from_zero(moments: Moments) -> Array:
    """Return which columns would lose digits if they were centred after a product."""
    return moments.rows * moments.mean**2 > FAR_MEAN**2 * moments.squares


def keeps_zeros(X: Matrix, moments: Moments) -> bool:
    """Whether X has many zeros to skip, and means small enough to subtract after a product."""
    if _is_far_from_zero(moments).any():
        return False
    sample = dense(X[:: X.shape[0] // 16 + 1])
    return bool(np.count_nonzero(sample) < SKIPPED_DENSITY * sample.size)


def scatter_of(X: Matrix, moments: Moments, dtype: DTypeLike = np.float64) -> Array:
    """Return the centred data's XᵀX as float64. Products of dense blocks are taken in `dtype`."""
    require_square_fits(X.shape[1], "features")
    if is_very_sparse(X):
        return _sparse_scatter(X, moments.mean)
    kernels = kernels_for(dtype)
    if X.shape[1] <= NARROW or not keeps_zeros(X, moments):
        return _summed(kernels.add_scatter, X, moments.mean)
    # A row of the upper triangle costs its length times its column's density, so the sparsest
    # columns get the longest rows.
    sample = dense(X[:: X.shape[0] // 128 + 1])
    order = np.count_nonzero(sample, axis=0).argsort(kind="stable")
    ordered = _summed(kernels.add_scatter_with_zeros, X, moments.mean[order], order)
    places = order.argsort()
    return ordered.take(places, axis=0).take(places, axis=1)


def rounded_scatter_of(X: Matrix, moments: Moments) -> Array:
    """Return the XᵀX of the centred data, rounded to 16 bits."""
    require_square_fits(X.shape[1], "features")
    return _summed(add_rounded_scatter, X, moments.mean)


def _summed(add: Callable[..., None], X: Matrix, mean: Array, *arguments: Array) -> Array:
    width = X.shape[1]
    sums = np.zeros((width, width))
    for _, block in dense_blocks(X, width // 2):
        add(block, mean, sums, *arguments)
    mirror(sums)
    return sums


def _sparse_scatter(X: Csr, mean: Array) -> Array:
    def of_block(rows: slice) -> Array:
        block, rest = nearly_centred(X[rows], mean)
        cross = np.outer(rest * (block.shape[0] / 2) - np.ravel(block.sum(axis=0)), rest)
        scatter = (block.T @ block).toarray()
        scatter += cross
        scatter += cross.T
        return scatter

    return blas_sum(of_block, sparse_blocks(X, 0), 3 * X.shape[1] ** 2)


def gram_of(X: Matrix, mean: Array, dtype: DTypeLike) -> Array:
    """Return the centred data's XXᵀ as float64. Products of dense blocks are taken in `dtype`."""
    rows = X.shape[0]
    require_square_fits(rows, "rows")
    if is_very_sparse(X):
        X, rest = nearly_centred(X, mean)
        gram = (X @ X.T).toarray()
        cross = X @ rest - np.square(rest).sum() / 2
        gram -= cross
        gram -= cross[:, None]
        return gram
    gram = np.zeros((rows, rows))
    for columns, block in _column_blocks(X, rows // 2):
        kernels_for(dtype).add_gram(block, mean[columns], gram)
    mirror(gram)
    return gram


def left_product(X: Matrix, mean: Array, weights: Array) -> Array:
    """Return weights @ the centred data, in the dtype of the weights, which are in C order."""
    if is_very_sparse(X):
        return _sparse_left_product(X, mean, weights)
    out = empty_result((len(weights), X.shape[1]), weights.dtype)
    for columns, block in _column_blocks(X, len(weights)):
        kernels_for(out.dtype).weigh_rows(block, mean[columns], weights, out, columns.start)
    return out


def _sparse_left_product(X: Csr, mean: Array, weights: Array) -> Array:
    X, rest = nearly_centred(X, mean)
    out = np.empty((len(weights), X.shape[1]))

    def of_weights(some: slice) -> None:
        out[some] = weights[some] @ X
        out[some] -= np.outer(weights[some].sum(axis=1), rest)

    parallel_map(of_weights, block_slices(len(weights), SPARSE_WEIGHTS))
    return out


def _column_blocks(X: Matrix, results: int) -> Iterator[tuple[slice, Array]]:
    """As `dense_blocks`, but of columns."""
    transposed = X.T.tocsr() if sparse.issparse(X) else X.T
    for columns, block in dense_blocks(transposed, results):
        yield columns, block.T


def scatter_times(X: Matrix, mean: Array, vectors: Array, dtype: DTypeLike = np.float64) -> Array:
    """Return the centred data's XᵀX @ vectors, without forming XᵀX."""
    vectors = np.ascontiguousarray(vectors, dtype)

    def of_block(rows: slice) -> Array:
        block = centred(X[rows], mean, dtype)
        return ((block @ vectors).T @ block).astype(np.float64, copy=False)

    blocks = cache_blocks(X.shape[0], X.shape[1], least=2 * vectors.size // len(vectors))
    return blas_sum(of_block, blocks, 4 * vectors.size).T


def sparse_scatter_product(X: Csr, moments: Moments) -> Callable[[Array], Array]:
    """Return the function that multiplies columns by the centred XᵀX. X has no duplicates."""
    is_full = (moments.low > 0) | (moments.high < 0)
    is_far = is_full & _is_far_from_zero(moments)
    offset = np.where(is_far, moments.mean, 0)
    rest = np.where(is_far, 0, moments.mean)
    product = _sparse_product(X, offset)

    def times(vectors: Array) -> Array:
        total, scores = product(vectors, np.einsum("i,ij->j", rest, vectors))
        total -= np.outer(rest, scores)
        return total

    return times


def sparse_gram_product(X: Csr, mean: Array) -> Callable[[Array], Array]:
    """Return the function that multiplies columns by the centred data's XXᵀ.

    That is C X Xᵀ C, where C subtracts each column's mean.
    """
    transposed = nearly_centred(X, mean)[0].T.tocsr()
    product = _sparse_product(transposed, np.zeros(X.shape[0]))

    def times(vectors: Array) -> Array:
        total, _ = product(_less_mean(vectors), np.zeros(vectors.shape[1]))
        return _less_mean(total)

    return times


def _less_mean(vectors: Array) -> Array:
    return vectors - np.einsum("ij->j", vectors) / len(vectors)  # `mean` is slow on short rows


def _sparse_product(X: Csr, offset: Array) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Return `scatter_times_vectors` for X, with its rows shared among the threads."""
    data = np.ascontiguousarray(X.data, np.result_type(X.dtype, np.float32))
    indices = np.ascontiguousarray(X.indices)
    indptr = X.indptr.astype(np.int64)
    count = min(max_threads(), X.nnz // max(PART_ENTRIES, X.shape[1]) + 1)
    edges = np.searchsorted(indptr, np.linspace(0, X.nnz, count + 1))
    edges[-1] = X.shape[0]
    parts = [indptr[start : stop + 1] for start, stop in pairwise(edges)]

    def product(vectors: Array, baseline: Array) -> tuple[Array, Array]:
        vectors = np.ascontiguousarray(vectors)

        def of_part(starts: Array) -> tuple[Array, Array]:
            return scatter_times_vectors(data, indices, starts, offset, vectors, baseline)

        totals, scores = zip(*parallel_map(of_part, parts), strict=True)
        return reduce(iadd, totals), reduce(iadd, scores)

    return product
