"""A few principal axes of data too large for its scatter matrix.

Dense data takes a block iteration (LOBPCG), which makes the most of each pass over memory. Passes
over very sparse data are cheap, so it takes Lanczos's method (ARPACK).

SciPy's `lobpcg` takes only an absolute tolerance, and waits for the spare vectors too. Even when
given the right tolerance it makes twice the passes, and a fit takes up to 45% longer.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from fastnn._common.arrays import Array
from fastnn._common.blas import blas_map, fits_each_thread, one_blas_thread
from fastnn.preprocessing._blocks import cache_blocks, is_very_sparse
from fastnn.preprocessing._decomposition.eigen import eigenpairs
from fastnn.preprocessing._decomposition.products import scatter_times, sparse_scatter_product
from fastnn.preprocessing._decomposition.spectrum import RESOLVED, Request, Spectrum
from fastnn.preprocessing._moments import Matrix

ACCURACY = 1e-3  # of each variance, relative
GAP_SHARE = 0.03  # of the gap below an eigenvalue, that its residual may reach
MAX_ITER = 300
MAX_STAGES = 8
# Shares of the largest eigenvalue:
FLOAT32_RESIDUAL = 5e-7  # the least residual that float32 products reach
SET_ASIDE = 1e-5  # an eigenpair above it is exact enough to deflate
DEFLATED_RESOLVED = 1e-24  # below it, the rounding errors of deflated axes take over

Product = Callable[[Array], Array]  # XᵀX times a vector, or times columns
Pairs = tuple[Array, Array]  # eigenvalues, largest first, and their vectors in columns


class IterationOptions(NamedTuple):
    n_oversamples: int
    random_state: np.random.RandomState
    tolerance: float = ACCURACY  # of each residual, relative to its eigenvalue
    n_iter: int | None = None  # stop after this many rounds, converged or not


def iterate(
    X: Matrix, request: Request, options: IterationOptions, allow_float32: bool
) -> Spectrum | None:
    """Return None if a wanted variance is too small to resolve, or does not settle.

    One run resolves ten orders of magnitude. Where the wanted variances span more, as beside a
    column in large units, the largest axes are set aside and the next run works without them.
    """
    assert isinstance(request.wanted, int)
    moments, width = request.moments, X.shape[1]
    times: Product = partial(scatter_times, X, moments.mean)
    in_float32 = None
    if is_sparse := is_very_sparse(X):
        times = sparse_scatter_product(X, moments)
    elif allow_float32 and options.tolerance >= ACCURACY:
        in_float32 = partial(scatter_times, X, moments.mean, dtype=np.float32)
    count, n_oversamples = request.wanted, options.n_oversamples

    def next_pairs(known: Array, missing: int, rest: float) -> Pairs | None:
        deflated = _deflated(times, known)
        if is_sparse:
            found = _lanczos(deflated, width, missing, rest, options)
        else:
            start = options.random_state.standard_normal((width, missing + n_oversamples))
            found, start = None, _without(known, start)
            if in_float32 and not known.size:  # if too coarse, it still improves the start
                found, start = _lobpcg(in_float32, start, missing, options, FLOAT32_RESIDUAL)
            found = found or _lobpcg(deflated, start, missing, options, 0)[0]
        if found is None:
            return None
        values, vectors = found[0], _without(known, found[1])  # rounding lets them back in
        if values[-1] > RESOLVED * values[0]:
            return values, vectors
        return _polished(deflated, vectors[:, values > SET_ASIDE * values[0]])

    with one_blas_thread(is_sparse or fits_each_thread(4 * width * (count + n_oversamples))):
        squares, vectors = np.zeros(0), np.zeros((width, 0))
        for _ in range(MAX_STAGES):
            spectrum = request.select(squares, vectors.T, moments.squares)
            if len(spectrum.axes) == count or not spectrum.rest:
                return spectrum
            found = next_pairs(vectors, count - len(spectrum.axes), spectrum.rest)
            if found is None or not len(found[0]):
                return None
            squares, vectors = np.append(squares, found[0]), np.hstack([vectors, found[1]])
            order = np.argsort(-squares, kind="stable")
            squares, vectors = squares[order], np.asfortranarray(vectors[:, order])
            if squares[-1] < DEFLATED_RESOLVED * squares[0]:
                return None
    return None


def iterate_on_scatter(request: Request, options: IterationOptions) -> Spectrum | None:
    """Iterate on the scatter matrix. Its rounding errors are too large to set axes aside."""
    scatter, count = request.moments.scatter, request.wanted
    assert scatter is not None and isinstance(count, int)
    blocks = cache_blocks(*scatter.shape)

    def times(vectors: Array) -> Array:
        return np.vstack(blas_map(lambda rows: scatter[rows] @ vectors, blocks, 0))

    start = options.random_state.standard_normal((len(scatter), count + options.n_oversamples))
    with one_blas_thread():
        found, _ = _lobpcg(times, start, count, options, 0)
    if found is None or found[0][-1] <= RESOLVED * found[0][0]:
        return None
    spectrum = request.select(found[0], found[1].T, scatter.diagonal())
    return spectrum if len(spectrum.axes) == count else None


def _without(basis: Array, vectors: Array) -> Array:
    """Project the orthonormal columns of `basis` out of `vectors`."""
    return vectors - np.dot(basis, basis.T @ vectors) if basis.size else vectors


def _deflated(times: Product, basis: Array) -> Product:
    return lambda vectors: _without(basis, times(_without(basis, vectors)))


def _polished(times: Product, vectors: Array) -> Pairs:
    """Take two steps of the power method. Each gains five digits, by the gap below these axes."""
    if not vectors.size:
        return np.zeros(0), vectors
    for _ in range(2):
        products = np.column_stack([times(vector) for vector in vectors.T])
        values = np.einsum("ij,ij->j", vectors, products)
        products /= values
        # Cholesky's QR only mixes columns, and so keeps the digits of an axis's tiny entries.
        vectors = products @ np.linalg.inv(np.linalg.cholesky(products.T @ products)).T
    return values, vectors


def _lanczos(
    times: Product, width: int, count: int, trace: float, options: IterationOptions
) -> Pairs | None:
    def largest(times: Product, count: int, tolerance: float) -> Pairs:
        # ARPACK's test is absolute for values far below 1.
        operator = LinearOperator((width, width), lambda v: times(v) / trace, dtype=np.float64)
        start = options.random_state.uniform(-1, 1, width)
        values, vectors = eigsh(operator, count, v0=start, tol=tolerance, maxiter=MAX_ITER)
        return values[::-1] * trace, np.asfortranarray(vectors[:, ::-1])

    tolerance = min(options.tolerance, ACCURACY / 3)
    with suppress(ArpackError):
        values, vectors = largest(times, count, tolerance)
        # A run can miss the repeats of an eigenvalue, or one just above many that are equal.
        while values[-1] > RESOLVED * values[0]:
            elsewhere = _deflated(times, vectors)
            value, missed = largest(elsewhere, 1, min(tolerance, _tight_tolerance(width)))
            if value[0] <= values[-1] * (1 + ACCURACY / 3):
                break
            missed = _orthonormal(missed, vectors)[:, 0]
            product = times(missed)
            projected = np.diag([*values, missed @ product])
            projected[-1, :-1] = projected[:-1, -1] = product @ vectors
            values, rotation = eigenpairs(projected)
            values, vectors = values[:-1], (rotation[:-1] @ np.vstack([vectors.T, missed])).T
        return values, vectors
    return None


def _tight_tolerance(width: int) -> float:
    """A random start holds about 1 / √width of any axis, so a missed one adds little residual."""
    return ACCURACY / np.sqrt(width) / 10


def _lobpcg(
    times: Product, start: Array, count: int, options: IterationOptions, least_residual: float
) -> tuple[Pairs | None, Array]:
    """Return the pairs, or None if they need less than `least_residual`, and the best vectors."""
    basis = _orthonormal(start, start[:, :0])
    products = times(basis)
    size, tight = basis.shape[1], _tight_tolerance(len(basis))
    for done in range(1, (options.n_iter or MAX_ITER) + 1):
        values, rotation = eigenpairs(basis.T @ products)
        # Keep the best vectors and, behind them, the direction that they came from.
        rotation = np.linalg.qr(np.hstack([rotation[:size].T, np.eye(len(rotation), size)]))[0]
        basis = basis @ rotation
        products = products @ rotation
        vectors, values = basis[:, :size], values[:size]
        shares = values / values[0]
        # A small residual shows that some eigenvalue is near. It is the right one only if the
        # residual is also small beside the gap to the block's last value.
        gaps = GAP_SHARE * (shares - shares[-1])
        tolerances = np.minimum(options.tolerance * shares, np.maximum(gaps, tight * shares))
        residuals = (products[:, :size] - vectors * values) / values[0]
        errors = np.linalg.norm(residuals, axis=0)
        is_open = errors > np.maximum(tolerances, 1e-14)
        is_done = done == options.n_iter or not is_open[:count].any()
        if (is_done or done > 2) and least_residual and tolerances[count - 1] <= least_residual:
            break
        if is_done or (done > 2 and shares[count - 1] <= RESOLVED):
            return (values[:count], vectors[:, :count]), vectors
        fresh = _orthonormal(residuals[:, is_open] / errors[is_open], basis)
        basis = np.hstack([basis, fresh])
        products = np.hstack([products, times(fresh)])
    return None, vectors


def _orthonormal(vectors: Array, basis: Array) -> Array:
    """Return an orthonormal basis of what `vectors` add to `basis`."""
    for _ in range(2):  # the second round removes the rounding errors of the first
        vectors = _without(basis, vectors)
        squares, rotation = eigenpairs(vectors.T @ vectors)
        is_new = squares > 1e-12 * squares.max(initial=1e-6)
        vectors = vectors @ (rotation[is_new].T / np.sqrt(squares[is_new]))
    return vectors
