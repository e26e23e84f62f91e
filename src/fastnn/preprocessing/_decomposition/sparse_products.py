"""Products of centred sparse data. The mean is subtracted afterwards, so that zeros stay zeros."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from fastnn._common.arrays import Array, block_slices
from fastnn._common.blas import blas_sum
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.team import max_threads
from fastnn._core.stats.csr import scatter_times_vectors
from fastnn.preprocessing._blocks import (
    nearly_centred,
    sparse_blocks,
)
from fastnn.preprocessing._decomposition.checks import is_far_from_zero
from fastnn.preprocessing._moments import Csr, Moments

SPARSE_WEIGHTS = 16  # rows that a thread multiplies by a sparse matrix at a time
PART_ENTRIES = 10_000  # of a sparse matrix, that are worth a thread


def sparse_scatter(X: Csr, mean: Array) -> Array:
    """Return the centred data's XᵀX."""

    def of_block(rows: slice) -> Array:
        block, rest = nearly_centred(X[rows], mean)
        # (B - 1rᵀ)ᵀ(B - 1rᵀ) = BᵀB + C + Cᵀ, for C = (rows * r / 2 - Bᵀ1) rᵀ.
        sums = np.ravel(block.sum(axis=0))
        cross = np.outer(rest * (block.shape[0] / 2) - sums, rest)
        scatter = (block.T @ block).toarray()
        scatter += cross
        scatter += cross.T
        return scatter

    return blas_sum(of_block, sparse_blocks(X, 0), 3 * X.shape[1] ** 2)


def sparse_gram(X: Csr, mean: Array) -> Array:
    """Return the centred data's XXᵀ."""
    X, rest = nearly_centred(X, mean)
    gram = (X @ X.T).toarray()
    cross = X @ rest - np.square(rest).sum() / 2
    gram -= cross
    gram -= cross[:, None]
    return gram


def sparse_left_product(X: Csr, mean: Array, weights: Array) -> Array:
    """Return weights @ the centred data."""
    X, rest = nearly_centred(X, mean)
    out = np.empty((len(weights), X.shape[1]))

    def of_weights(some: slice) -> None:
        out[some] = weights[some] @ X
        out[some] -= np.outer(weights[some].sum(axis=1), rest)

    parallel_map(of_weights, block_slices(len(weights), SPARSE_WEIGHTS))
    return out


def sparse_scatter_product(X: Csr, moments: Moments) -> Callable[[Array], Array]:
    """Return the function that multiplies columns by the centred XᵀX. X has no duplicates."""
    is_full = (moments.low > 0) | (moments.high < 0)
    is_far = is_full & is_far_from_zero(moments)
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
