"""A few principal axes of data too large for its scatter matrix.

Dense data takes a block iteration (LOBPCG), which makes the most of each pass over memory. Passes
over very sparse data are cheap, so it takes Lanczos's method (ARPACK).

SciPy's `lobpcg` takes only an absolute tolerance, and waits for the spare vectors too. Even when
given the right tolerance it makes twice the passes, and a fit takes up to 45% longer.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from fastnn._arrays import Array
from fastnn._blas import fits_each_thread, one_blas_thread
from fastnn.preprocessing import _products
from fastnn.preprocessing._lapack import eigenpairs
from fastnn.preprocessing._moments import Moments
from fastnn.preprocessing._spectrum import RESOLVED, Request, Spectrum

MAX_ITER = 300
FLOAT32_RESOLVED = 5e-4  # of the largest eigenvalue: float32 products give 4 digits above it


class IterationOptions(NamedTuple):
    n_oversamples: int
    random_state: np.random.RandomState
    tolerance: float = 1e-3  # of each residual, which bounds the variance's relative error
    n_iter: int | None = None  # stop after so many, converged or not


def iterate(
    X: Any, request: Request, options: IterationOptions, allow_float32: bool
) -> Spectrum | None:
    """Return None if a wanted variance is too small to resolve, or does not settle."""
    assert isinstance(request.wanted, int)
    count, moments = request.wanted, request.moments
    if _products.is_very_sparse(X):
        found = _by_lanczos(X, moments, count, options)
    else:
        found = _by_lobpcg(X, moments, count, options, allow_float32 and options.tolerance >= 1e-3)
    if found is None:
        return None
    spectrum = request.select(found[0], np.ascontiguousarray(found[1].T), moments.squares.sum())
    return spectrum if len(spectrum.axes) == count else None


def _by_lanczos(
    X: Any, moments: Moments, count: int, options: IterationOptions
) -> tuple[Array, Array] | None:
    unit = moments.squares.sum()  # ARPACK's test is absolute for values far below 1
    scatter = _products.sparse_scatter_operator(X, moments) / unit
    tolerance = min(options.tolerance, 3e-4)

    def largest(times: Callable[[Array], Array], count: int) -> tuple[Array, Array]:
        start = options.random_state.uniform(-1, 1, X.shape[1])
        operator = LinearOperator(scatter.shape, times, dtype=np.float64)
        return eigsh(operator, count, v0=start, tol=tolerance, maxiter=MAX_ITER)

    def elsewhere(vector: Array) -> Array:
        image = scatter @ (vector - vectors @ (vector @ vectors))
        return image - vectors @ (image @ vectors)

    with suppress(ArpackError), one_blas_thread():
        values, vectors = largest(scatter.matvec, count)
        values, vectors = values[::-1], np.asfortranarray(vectors[:, ::-1])
        while values[-1] > RESOLVED * values[0]:
            # One run can miss the repeats of an eigenvalue, so look again from a new start.
            value, missed = largest(elsewhere, 1)
            if value[0] <= values[-1] * (1 + 3e-4):
                return values * unit, vectors
            missed = _orthonormal(missed, vectors)
            image = (scatter @ missed).ravel()
            products = np.diag([*values, missed[:, 0] @ image])
            products[-1, :-1] = products[:-1, -1] = image @ vectors
            values, rotation = eigenpairs(products)
            values, vectors = values[:-1], (rotation[:-1] @ np.vstack([vectors.T, missed.T])).T
    return None


def _by_lobpcg(
    X: Any, moments: Moments, count: int, options: IterationOptions, allow_float32: bool
) -> tuple[Array, Array] | None:
    vectors = options.random_state.standard_normal((X.shape[1], count + options.n_oversamples))
    attempts = [(np.float32, FLOAT32_RESOLVED)] * allow_float32 + [(np.float64, RESOLVED)]
    for dtype, resolved in attempts:
        with one_blas_thread(fits_each_thread(4 * vectors.size)):
            squares, vectors = _lobpcg(X, moments.mean, vectors, count, options, dtype, resolved)
        if squares is not None:
            return squares, vectors[:, :count]
    return None


def _lobpcg(
    X: Any,
    mean: Array,
    vectors: Array,
    count: int,
    options: IterationOptions,
    dtype: type,
    resolved: float,
) -> tuple[Array | None, Array]:
    basis = _orthonormal(vectors, vectors[:, :0])
    images = _products.scatter_times(X, mean, basis, dtype)
    size = basis.shape[1]
    for done in range(1, (options.n_iter or MAX_ITER) + 1):
        squares, rotation = eigenpairs(basis.T @ images)
        # Keep the best vectors and, behind them, the direction that they came from.
        rotation = np.linalg.qr(np.hstack([rotation[:size].T, np.eye(len(rotation), size)]))[0]
        basis = basis @ rotation
        images = images @ rotation
        vectors, squares = basis[:, :size], squares[:size]
        if done > 2 and squares[count - 1] <= resolved * squares[0]:
            break
        residuals = (images[:, :size] - vectors * squares) / squares[0]
        errors = np.linalg.norm(residuals, axis=0)
        is_open = errors > np.maximum(options.tolerance * squares / squares[0], 1e-14)
        if done == options.n_iter or not is_open[:count].any():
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
        squares, rotation = eigenpairs(vectors.T @ vectors)
        is_new = squares > 1e-12 * squares.max(initial=1e-6)
        vectors = vectors @ (rotation[is_new].T / np.sqrt(squares[is_new]))
    return vectors
