"""Matrix products of centred data, block by block, so that the data is never copied whole."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from threadpoolctl import ThreadpoolController

from fastnn._arrays import Array, readable, require_memory
from fastnn._core.rescaling import rescale
from fastnn.preprocessing._moments import Moments

BLOCK_VALUES = 2**20
THIN_DENSITY = 0.02  # below it, sparse products beat dense ones on expanded blocks


def spans(count: int, width: int, least: int = 1) -> Iterator[slice]:
    """Split `count` rows of `width` values into blocks of a few megabytes."""
    step = max(least, min(BLOCK_VALUES // max(width, 1), max(2**16 // max(width, 1), 8 * width)))
    return (slice(start, start + step) for start in range(0, count, step))


def dense(X: Any) -> Array:
    return readable(X.toarray(), "X") if sparse.issparse(X) else X


def is_thin(X: Any) -> bool:
    return sparse.issparse(X) and X.nnz < THIN_DENSITY * X.shape[0] * X.shape[1]


def centred(X: Any, mean: Array, dtype: DTypeLike = np.float64) -> Array:
    out = np.empty(X.shape, dtype)
    rescale(dense(X), out, mean, threaded=False)  # BLAS's threads would starve a team
    return out


def nearly_centred(X: Any, mean: Array) -> tuple[Any, Array]:
    """Return a float64 sparse matrix, and the part of the mean still to subtract from it.

    Only a full column can have a mean far above its spread, and it costs nothing to centre.
    """
    X = X.astype(np.float64)
    X.sum_duplicates()
    is_full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    if is_full.any():
        X.data -= np.where(is_full, mean, 0)[X.indices]
    return X, np.where(is_full, 0, mean)


def thin_blocks(X: Any, mean: Array, width: int) -> Iterator[tuple[slice, Any, Array]]:
    """Yield blocks of rows whose entries, and `width` more values for each, fill a few megabytes."""
    step = max(1, BLOCK_VALUES // (width + X.nnz // X.shape[0] + 1))
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        yield rows, *nearly_centred(X[rows], mean)


def scatter_of(X: Any, moments: Moments) -> Array:
    """Return the centred data's XᵀX in float64."""
    width = X.shape[1]
    require_memory(4 * 8.0 * width**2, f"The covariance matrix of {width:,} features")
    scatter = np.zeros((width, width))
    if is_thin(X):
        for _, block, rest in thin_blocks(X, moments.mean, 0):
            scatter += (block.T @ block).toarray()
            cross = np.outer(np.ravel(block.sum(axis=0)) - rest * (block.shape[0] / 2), rest)
            scatter -= cross
            scatter -= cross.T
        return scatter
    for rows in spans(X.shape[0], width, least=width // 4):
        block = centred(X[rows], moments.mean)
        scatter += block.T @ block
    return scatter


def column_blocks(X: Any, mean: Array) -> Iterator[tuple[slice, Array]]:
    X = X.tocsc() if sparse.issparse(X) else X
    for columns in spans(X.shape[1], X.shape[0], least=X.shape[0] // 4):
        yield columns, centred(X[:, columns], mean[columns])


def gram_of(X: Any, mean: Array) -> Array:
    """Return the centred data's XXᵀ in float64."""
    require_memory(4 * 8.0 * X.shape[0] ** 2, f"The Gram matrix of {X.shape[0]:,} rows")
    gram = np.zeros((X.shape[0], X.shape[0]))
    for _, block in column_blocks(X, mean):
        gram += block @ block.T
    return gram


def scatter_times(X: Any, mean: Array, vectors: Array, dtype: DTypeLike) -> Array:
    """Return the centred data's XᵀX @ vectors, without forming XᵀX."""
    total = np.zeros(vectors.shape)
    if is_thin(X):
        for _, block, rest in thin_blocks(X, mean, vectors.shape[1]):
            scores = block @ vectors - rest @ vectors
            total += block.T @ scores
            total -= np.outer(rest, scores.sum(axis=0))
        return total
    vectors = vectors.astype(dtype, copy=False)
    for rows in spans(*X.shape, least=vectors.shape[1]):
        block = centred(X[rows], mean, dtype)
        total += block.T @ (block @ vectors)
    return total


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_limit_is_taken = threading.Lock()


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """Keep BLAS's threads asleep: once woken they spin for 0.1 s, and starve the core's team."""
    # The limit is the whole process's, so only the Python thread that set it may restore it.
    if not (wanted and _limit_is_taken.acquire(blocking=False)):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limit_is_taken.release()
