"""A few principal axes of data too large for its scatter matrix, by block iteration (LOBPCG)."""

from typing import Any, NamedTuple

import numpy as np

from fastnn._arrays import Array
from fastnn.preprocessing import _products
from fastnn.preprocessing._lapack import eigenpairs
from fastnn.preprocessing._spectrum import RESOLVED, Request, Spectrum
from fastnn.preprocessing._threads import fits_each_thread, one_blas_thread

MOST_PASSES = 300
FLOAT32_RESOLVED = 5e-4  # of the largest eigenvalue: float32 products give 4 digits above it


class Effort(NamedTuple):
    spare_axes: int
    random_state: np.random.RandomState
    tolerance: float = 1e-3  # of each residual, which bounds the variance's relative error
    passes: int | None = None  # stop after so many, converged or not


def iterate(X: Any, request: Request, effort: Effort, allow_float32: bool) -> Spectrum | None:
    """Return None if a wanted variance is too small to resolve, or does not settle."""
    assert isinstance(request.wanted, int)
    count, moments = request.wanted, request.moments
    vectors = effort.random_state.standard_normal((X.shape[1], count + effort.spare_axes))
    attempts = [(np.float32, FLOAT32_RESOLVED), (np.float64, RESOLVED)]
    if not allow_float32 or effort.tolerance < 1e-3:
        del attempts[0]
    for dtype, resolved in attempts:
        with one_blas_thread(fits_each_thread(4 * vectors.size)):
            squares, vectors = _refine(X, moments.mean, vectors, count, effort, dtype, resolved)
        if squares is not None:
            spectrum = request.select(squares, vectors.T[:count].copy(), moments.squares.sum())
            return spectrum if len(spectrum.axes) == count else None
    return None


def _refine(
    X: Any, mean: Array, vectors: Array, count: int, effort: Effort, dtype: type, resolved: float
) -> tuple[Array | None, Array]:
    basis = _orthonormal(vectors, vectors[:, :0])
    images = _products.scatter_times(X, mean, basis, dtype)
    size = basis.shape[1]
    for done in range(1, (effort.passes or MOST_PASSES) + 1):
        squares, mixes = eigenpairs(basis.T @ images)
        # Keep the best vectors and, behind them, the direction that they came from.
        mixes = np.linalg.qr(np.hstack([mixes[:size].T, np.eye(len(mixes), size)]))[0]
        basis = basis @ mixes
        images = images @ mixes
        vectors, squares = basis[:, :size], squares[:size]
        if done > 2 and squares[count - 1] <= resolved * squares[0]:
            break
        residuals = (images[:, :size] - vectors * squares) / squares[0]
        errors = np.linalg.norm(residuals, axis=0)
        is_open = errors > np.maximum(effort.tolerance * squares / squares[0], 1e-14)
        if done == effort.passes or not is_open[:count].any():
            if squares[count - 1] <= resolved * squares[0]:
                break
            return squares[:count], vectors
        fresh = _orthonormal(residuals[:, is_open] / errors[is_open], basis)
        basis = np.hstack([basis, fresh])
        images = np.hstack([images, _products.scatter_times(X, mean, fresh, dtype)])
    return None, vectors


def _orthonormal(vectors: Array, basis: Array) -> Array:
    """Return an orthonormal basis of what `vectors` add to `basis`."""
    for _ in range(2):  # the second round removes the rounding errors of the first
        vectors = vectors - basis @ (basis.T @ vectors)
        squares, mixes = eigenpairs(vectors.T @ vectors)
        is_new = squares > 1e-12 * squares.max(initial=1e-6)
        vectors = vectors @ (mixes[is_new].T / np.sqrt(squares[is_new]))
    return vectors
