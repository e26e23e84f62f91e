"""A few principal axes by iteration over the data, with no scatter or Gram matrix."""

from functools import partial

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array
from fastnn._common.blas import one_blas_thread
from fastnn.preprocessing._decomposition.eigen import RESOLVED, Pairs
from fastnn.preprocessing._decomposition.lanczos import (
    DENSE_BLOCK,
    SET_ASIDE,
    SPARSE_BLOCK,
    IterationOptions,
    Lanczos,
    Product,
)
from fastnn.preprocessing._decomposition.products import scatter_times
from fastnn.preprocessing._decomposition.sparse_products import (
    sparse_gram_product,
    sparse_scatter_product,
)
from fastnn.preprocessing._decomposition.spectrum import Request, Spectrum, of_gram_pairs
from fastnn.preprocessing._moments import Matrix

MOST_STAGES = 8
# Shares of the largest eigenvalue:
FLOAT32_RESIDUAL = 5e-7  # the least residual that float32 products reach
DEFLATED_RESOLVED = 1e-24  # below it, the rounding errors of deflated axes take over


def iterate(
    X: Matrix, request: Request, options: IterationOptions, budget: float, allow_float32: bool
) -> Spectrum | None:
    """Return None if a wanted variance is too small to resolve, or does not settle in time."""
    assert isinstance(request.wanted, int)
    moments, count = request.moments, request.wanted
    rows, width = X.shape
    trace = moments.squares.sum()
    if not sparse.issparse(X):
        lanczos = Lanczos(options, budget, DENSE_BLOCK)
        if allow_float32:
            times: Product = partial(scatter_times, X, moments.mean, dtype=np.float32)
            if pairs := lanczos.largest_pairs(times, width, count, trace, FLOAT32_RESIDUAL):
                return request.select(*pairs, moments.squares)
        return _in_stages(partial(scatter_times, X, moments.mean), request, lanczos)
    lanczos = Lanczos(options, budget, SPARSE_BLOCK)
    if rows < width:  # the basis costs more than the products, so it had better be short
        pairs = lanczos.largest_pairs(sparse_gram_product(X, moments.mean), rows, count, trace)
        if pairs and (spectrum := of_gram_pairs(X, pairs, request)):
            return spectrum._replace(scores=None)
    return _in_stages(sparse_scatter_product(X, moments), request, lanczos)


def _in_stages(times: Product, request: Request, lanczos: Lanczos) -> Spectrum | None:
    """Run the iteration until all axes are found.

    One run resolves ten orders of magnitude. Where the wanted variances span more, as beside a
    column in large units, the largest axes are set aside and the next run works without them.
    """
    diagonal = request.moments.squares
    squares, axes = np.zeros(0), np.zeros((0, len(diagonal)))
    for _ in range(MOST_STAGES):
        spectrum = request.select(squares, axes, diagonal)
        missing = spectrum.wanted - len(spectrum.axes)
        if not missing or not spectrum.rest:
            return spectrum
        found = _next_pairs(times, axes, missing, spectrum.rest, lanczos)
        if found is None:
            return None
        squares = np.append(squares, found.values)
        order = np.argsort(-squares, kind="stable")
        squares = squares[order]
        axes = np.vstack([axes, found.vectors])[order]
        if squares[-1] < DEFLATED_RESOLVED * squares[0]:
            return None
    return None


def _next_pairs(
    times: Product, known: Array, count: int, trace: float, lanczos: Lanczos
) -> Pairs | None:
    """Return the `count` largest pairs beside the `known` axes, or those that can be set aside."""

    def deflated(vectors: Array) -> Array:
        return _without(known, times(_without(known, vectors)))

    pairs = lanczos.largest_pairs(deflated, known.shape[1], count, trace)
    if pairs is None:
        return None
    values = pairs.values
    vectors = _without(known, pairs.vectors.T)  # rounding lets them back in
    if values[-1] > RESOLVED * values[0]:
        return Pairs(values, vectors.T)
    return _polished(deflated, vectors[:, values > SET_ASIDE * values[0]])


def _without(axes: Array, vectors: Array) -> Array:
    """Project the orthonormal rows of `axes` out of the columns of `vectors`."""
    if not len(axes):
        return vectors
    with one_blas_thread():
        return vectors - np.dot(axes.T, axes @ vectors)


def _polished(times: Product, vectors: Array) -> Pairs:
    """Take two steps of the power method. Each gains five digits, by the gap below these axes."""
    for _ in range(2):
        products = times(vectors)
        values = np.einsum("ij,ij->j", vectors, products)
        products = products / values
        # Cholesky's QR only mixes columns, and so keeps the digits of an axis's tiny entries.
        with one_blas_thread():
            vectors = products @ np.linalg.inv(np.linalg.cholesky(products.T @ products)).T
    return Pairs(values, vectors.T)
