"""Blocks of rows, centred while they are in cache, so that the data is never copied whole."""

from collections.abc import Iterator
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastnn._common.arrays import FLOAT32, Array, block_slices, readable
from fastnn._core.stats import products, products64
from fastnn._core.stats.rescaling import rescale
from fastnn.preprocessing._moments import Csr, Matrix

CACHE_VALUES = 2**18  # in a block that stays in the L2 cache
BLOCK_WORK = 25 * 10**9  # multiplications in one call of a kernel, which Ctrl-C cannot stop
SPARSE_DENSITY = 0.02  # below it, sparse products beat dense ones on expanded blocks


def cache_blocks(count: int, width: int, least: int = 1) -> list[slice]:
    """Split `count` rows of `width` values into blocks that stay in cache."""
    values = min(CACHE_VALUES, max(2**16, 8 * width**2))
    return block_slices(count, max(least, values // max(width, 1)))


def sparse_blocks(X: Csr, width: int) -> list[slice]:
    """Split rows so that their entries, and `width` more values for each, fill a few megabytes."""
    return block_slices(X.shape[0], 2 * CACHE_VALUES // (width + X.nnz // X.shape[0] + 1))


def dense(X: Matrix) -> Array:
    return readable(X.toarray(), "X") if sparse.issparse(X) else X


def is_very_sparse(X: Matrix) -> bool:
    return sparse.issparse(X) and X.nnz < SPARSE_DENSITY * X.shape[0] * X.shape[1]


def centred(X: Matrix, mean: Array, dtype: DTypeLike = np.float64) -> Array:
    out = np.empty(X.shape, dtype)
    # The caller shares out the blocks among the threads.
    rescale(dense(X), out, mean, np.ones(len(mean)), np.zeros(len(mean)), threaded=False)
    return out


def nearly_centred(X: Csr, mean: Array) -> tuple[Csr, Array]:
    """Return a float64 sparse matrix, and the part of the mean still to subtract from it.

    Only a full column can have a mean far above its spread, and it costs nothing to centre.
    """
    X = X.astype(np.float64)
    X.sum_duplicates()
    is_full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    if is_full.any():
        X.data -= np.where(is_full, mean, 0)[X.indices]
    return X, np.where(is_full, 0, mean)


def dense_blocks(X: Matrix, results: int) -> Iterator[tuple[slice, Array]]:
    """Yield blocks for a product with `results` columns, small enough for Ctrl-C to act soon."""
    values = 16 * CACHE_VALUES if sparse.issparse(X) else BLOCK_WORK // (results + 100)
    for rows in block_slices(X.shape[0], max(48, values // X.shape[1])):
        yield rows, dense(X[rows])


def kernels_for(dtype: DTypeLike) -> ModuleType:
    return products if dtype == FLOAT32 else products64
