"""Matrix products of centred data, block by block, so that the data is never copied whole."""

from collections.abc import Callable
from functools import reduce
from math import ceil
from operator import iadd

import numpy as np
from numpy.typing import DTypeLike

from fastnn._common.arrays import Array, block_slices, require_memory
from fastnn._common.blas import blas_map, blas_sum
from fastnn._core.runtime.team import max_threads
from fastnn._core.stats.csr import scatter_times_vector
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
from fastnn.preprocessing._moments import Csr, Matrix, Moments, without_duplicates

NARROW = 96  # up to this many columns, finding the zeros costs as much as skipping them saves


def require_square_fits(side: int, items: str) -> None:
    require_memory(4 * 8.0 * side**2, f"Decomposing the products of {side:,} {items}")
    require_32_bit_sizes(side, side)


def _is_far_from_zero(moments: Moments) -> Array:
    """Return which columns would lose digits if they were centred after a product."""
    return moments.rows * moments.mean**2 > 16 * moments.squares


def keeps_zeros(X: Matrix, moments: Moments) -> bool:
    """Whether X has many zeros to skip, and means small enough to subtract after a product."""
    if _is_far_from_zero(moments).any():
        return False
    sample = dense(X[:: X.shape[0] // 16 + 1])
    return bool(np.count_nonzero(sample) < 0.7 * sample.size)


def _dense_scatter(X: Matrix, moments: Moments, dtype: DTypeLike) -> Array:
    def total(*arguments: Array) -> Array:
        blocks = dense_blocks(X, X.shape[1] // 2)
        return reduce(iadd, (kernels_for(dtype).scatter(block, *arguments) for _, block in blocks))

    if X.shape[1] <= NARROW or not keeps_zeros(X, moments):
        return total(moments.mean)
    # A row of the upper triangle costs its length times its column's density, so the sparsest
    # columns get the longest rows.
    order = np.count_nonzero(dense(X[:: X.shape[0] // 128 + 1]), axis=0).argsort(kind="stable")
    places = order.argsort()
    return total(moments.mean[order], order).take(places, axis=0).take(places, axis=1)


def float32_scatter_of(X: Matrix, moments: Moments) -> tuple[Array, float]:
    """Return the centred data's XᵀX from float32 products, and its likely relative error.

    The error is estimated from the diagonal, whose exact values are known from the moments.
    """
    scatter = _dense_scatter(X, moments, np.float32)
    varies = moments.squares > 0
    errors = np.abs(scatter.diagonal()[varies] / moments.squares[varies] - 1)
    typical = max(np.sqrt(np.mean(errors**2)), 1e-8)
    return scatter, max(2 * errors.max(), (4 + np.sqrt(len(errors)) / 8) * typical)


def scatter_of(X: Matrix, moments: Moments) -> Array:
    """Return the centred data's XᵀX in float64."""
    width = X.shape[1]
    require_square_fits(width, "features")

    def of_sparse_block(rows: slice) -> Array:
        block, rest = nearly_centred(X[rows], moments.mean)
        cross = np.outer(rest * (block.shape[0] / 2) - np.ravel(block.sum(axis=0)), rest)
        scatter = (block.T @ block).toarray()
        scatter += cross
        scatter += cross.T
        return scatter

    if is_very_sparse(X):
        return blas_sum(of_sparse_block, sparse_blocks(X, 0), 3 * width**2)
    return _dense_scatter(X, moments, np.float64)


def gram_of(X: Matrix, mean: Array) -> Array:
    """Return the centred data's XXᵀ in float64. A sparse X must be in CSC format."""
    require_square_fits(X.shape[0], "rows")

    def of_block(columns: slice) -> Array:
        block = centred(X[:, columns], mean[columns])
        return block @ block.T

    return blas_sum(of_block, _column_blocks(X), 3 * X.shape[0] ** 2)


def left_product(X: Matrix, mean: Array, weights: Array) -> Array:
    """Return weights @ the centred data in float64. A sparse X must be in CSC format."""
    out = np.empty((len(weights), X.shape[1]))

    def of_block(columns: slice) -> None:
        np.matmul(weights, centred(X[:, columns], mean[columns]), out=out[:, columns])

    blas_map(of_block, _column_blocks(X), X.shape[0] ** 2)
    return out


def _column_blocks(X: Matrix) -> list[slice]:
    """Split wide data by columns. The blocks are few and slow, so each thread gets as many."""
    count = len(cache_blocks(X.shape[1], X.shape[0], least=min(X.shape[0], 1024)))
    count += -count % min(count, max_threads())
    return block_slices(X.shape[1], ceil(X.shape[1] / count))


def scatter_times(X: Matrix, mean: Array, vectors: Array, dtype: DTypeLike = np.float64) -> Array:
    """Return the centred data's XᵀX @ vectors, without forming XᵀX."""
    vectors = np.ascontiguousarray(vectors, dtype)

    def of_block(rows: slice) -> Array:
        block = centred(X[rows], mean, dtype)
        return ((block @ vectors).T @ block).astype(np.float64, copy=False)

    blocks = cache_blocks(X.shape[0], X.shape[1], least=2 * vectors.size // len(vectors))
    return blas_sum(of_block, blocks, 4 * vectors.size).T


def sparse_scatter_product(X: Csr, moments: Moments) -> Callable[[Array], Array]:
    """Return the function that multiplies one vector by the centred data's XᵀX."""
    X = without_duplicates(X)
    data = np.ascontiguousarray(X.data, np.float32 if moments.fits_float32 else np.float64)
    indices, indptr = np.ascontiguousarray(X.indices), X.indptr.astype(np.int64)
    is_full = (moments.low > 0) | (moments.high < 0)
    is_far = is_full & _is_far_from_zero(moments)
    offset = np.where(is_far, moments.mean, 0) if is_far.any() else None
    rest = np.where(is_far, 0, moments.mean)
    parts = block_slices(X.shape[0], ceil(X.shape[0] / min(max_threads(), X.nnz // 50_000 + 1)))

    def times(vector: Array) -> Array:
        vector = np.ascontiguousarray(vector).ravel()
        baseline = rest @ vector

        def of_rows(rows: slice) -> Array:
            starts = indptr[rows.start : rows.stop + 1]
            total, scores = scatter_times_vector(data, indices, starts, offset, vector, baseline)
            return total - scores * rest

        return blas_sum(of_rows, parts, 0)

    return times
