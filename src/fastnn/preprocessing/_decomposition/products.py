"""Matrix products of centred data, block by block, so that dense data is never copied whole."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastnn._common.arrays import Array
from fastnn._common.blas import blas_sum
from fastnn._core.stats.products import add_rounded_scatter, mirror
from fastnn.preprocessing._affine import empty_result
from fastnn.preprocessing._blocks import (
    cache_blocks,
    centred,
    dense,
    dense_blocks,
    is_very_sparse,
    kernels_for,
)
from fastnn.preprocessing._decomposition.checks import (
    complete_moments,
    is_far_from_zero,
    require_square_fits,
)
from fastnn.preprocessing._decomposition.sparse_products import (
    sparse_gram,
    sparse_left_product,
    sparse_scatter,
)
from fastnn.preprocessing._moments import Matrix, Moments

LEAST_SKIPPED_WIDTH = 96  # in narrower rows, finding the zeros costs what skipping them saves
SKIPPED_DENSITY = 0.7  # below this share of values that are not 0, skipping the zeros pays
DENSITY_ROWS = 16  # from which the density of X is estimated
COLUMN_DENSITY_ROWS = 128  # the same for each column's


def keeps_zeros(X: Matrix, moments: Moments) -> bool:
    """Whether X has many zeros to skip, and means small enough to subtract after a product."""
    if is_far_from_zero(moments).any():
        return False
    sample = dense(X[:: X.shape[0] // DENSITY_ROWS + 1])
    return bool(np.count_nonzero(sample) < SKIPPED_DENSITY * sample.size)


def scatter_of(X: Matrix, moments: Moments, dtype: DTypeLike = np.float64) -> Array:
    """Return the centred data's XᵀX as float64. Products of dense blocks are taken in `dtype`."""
    require_square_fits(X.shape[1], "features")
    if is_very_sparse(X):
        return sparse_scatter(X, moments.mean)
    kernels = kernels_for(dtype)
    if X.shape[1] <= LEAST_SKIPPED_WIDTH or not keeps_zeros(X, moments):
        return _summed(kernels.add_scatter, X, moments.mean)
    # A row of the upper triangle costs its length times its column's density, so the sparsest
    # columns get the longest rows.
    sample = dense(X[:: X.shape[0] // COLUMN_DENSITY_ROWS + 1])
    order = np.count_nonzero(sample, axis=0).argsort(kind="stable")
    ordered = _summed(kernels.add_scatter_with_zeros, X, moments.mean[order], order)
    places = order.argsort()
    return ordered.take(places, axis=0).take(places, axis=1)


def with_scatter(X: Matrix) -> Moments:
    """Return the moments of X with their scatter matrix."""
    require_square_fits(X.shape[1], "features")
    moments = complete_moments(X)
    return replace(moments, scatter=scatter_of(X, moments))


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


def gram_of(X: Matrix, mean: Array, dtype: DTypeLike) -> Array:
    """Return the centred data's XXᵀ as float64. Products of dense blocks are taken in `dtype`."""
    rows = X.shape[0]
    require_square_fits(rows, "rows")
    if is_very_sparse(X):
        return sparse_gram(X, mean)
    gram = np.zeros((rows, rows))
    for columns, block in _column_blocks(X, rows // 2):
        kernels_for(dtype).add_gram(block, mean[columns], gram)
    mirror(gram)
    return gram


def left_product(X: Matrix, mean: Array, weights: Array) -> Array:
    """Return weights @ the centred data, in the dtype of the weights, which are in C order."""
    if is_very_sparse(X):
        return sparse_left_product(X, mean, weights)
    out = empty_result((len(weights), X.shape[1]), weights.dtype)
    for columns, block in _column_blocks(X, len(weights)):
        kernels_for(out.dtype).weigh_rows(block, mean[columns], weights, out, columns.start)
    return out


def _column_blocks(X: Matrix, results: int) -> Iterator[tuple[slice, Array]]:
    """As `dense_blocks`, but of columns."""
    transposed = X.T.tocsr() if sparse.issparse(X) else X.T
    for columns, block in dense_blocks(transposed, results):
        yield columns, block.T


def scatter_times(X: Array, mean: Array, vectors: Array, dtype: DTypeLike = np.float64) -> Array:
    """Return the centred data's XᵀX @ vectors, without forming XᵀX."""
    vectors = np.ascontiguousarray(vectors, dtype)

    def of_block(rows: slice) -> Array:
        block = centred(X[rows], mean, dtype)
        return ((block @ vectors).T @ block).astype(np.float64, copy=False)

    blocks = cache_blocks(X.shape[0], X.shape[1], least=2 * vectors.shape[1])
    return blas_sum(of_block, blocks, 4 * vectors.size).T
