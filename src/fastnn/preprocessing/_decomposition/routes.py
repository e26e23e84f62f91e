"""The routes to the principal axes. Each is accurate enough, or hands over to the next."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastnn._common.arrays import Array
from fastnn._core.gemm.gemm64 import matmul
from fastnn._core.gemm.mixed import mixed_pays
from fastnn.preprocessing._blocks import is_very_sparse
from fastnn.preprocessing._decomposition.checks import has_float32_range
from fastnn.preprocessing._decomposition.costs import plan_for_rows, plan_for_scatter
from fastnn.preprocessing._decomposition.eigen import (
    RESOLVED,
    Pairs,
    eigenpairs,
    float32_eigenpairs,
)
from fastnn.preprocessing._decomposition.errors import ScatterErrors, gram_allows_float32
from fastnn.preprocessing._decomposition.iteration import iterate
from fastnn.preprocessing._decomposition.lanczos import (
    ACCURACY,
    DENSE_BLOCK,
    IterationOptions,
    Lanczos,
)
from fastnn.preprocessing._decomposition.products import (
    gram_of,
    keeps_zeros,
    rounded_scatter_of,
    scatter_of,
)
from fastnn.preprocessing._decomposition.spectrum import (
    Request,
    Spectrum,
    of_data,
    of_gram_pairs,
    of_scatter,
    without_constants,
)
from fastnn.preprocessing._moments import Matrix

# Below these sizes a coarser precision saves too little to repay its check.
FLOAT32_SCATTER_WORK = 4e6  # multiplications
FLOAT32_GRAM_WORK = 1e7
FLOAT32_REDUCTION_SIDE = 600
ROUNDED_WIDTH = 128
ROUNDED_ROWS = 4096  # over fewer, the errors of rounding to 16 bits average out too little
NEARLY_SQUARE = 2  # the ratio of the sides, at most


def of_merged(request: Request, options: IterationOptions | None = None) -> Spectrum:
    """Decompose the scatter matrix that the moments hold. With `options`, that may be iteration."""
    moments = request.moments
    assert moments.scatter is not None
    moments.require_finite_squares()
    if not moments.squares.any():
        return request.nothing()
    plan = plan_for_scatter(request, options)
    solver = Eigensolver(request.fixed_count, options, plan.over_matrix)
    return of_scatter(without_constants(moments.scatter, moments), request, solver.pairs)


def of_rows(X: Matrix, request: Request, options: IterationOptions | None = None) -> Spectrum:
    """Take the quickest route that is accurate enough. With `options`, that may be iteration."""
    moments = request.moments
    if not moments.squares.any():
        return request.nothing()
    is_exact = options is not None and options.tolerance < ACCURACY
    allow_float32 = moments.fits_float32 and has_float32_range(moments) and not is_exact
    plan = plan_for_rows(X, request, options, allow_float32)

    def iterated(budget: float) -> Spectrum | None:
        return iterate(X, request, options, budget, allow_float32) if options and budget else None

    if spectrum := iterated(plan.over_data):
        return spectrum
    solver = Eigensolver(request.fixed_count, options, plan.over_matrix)
    in_float32 = allow_float32 and not is_very_sparse(X)
    if X.shape[0] >= X.shape[1]:
        return _by_scatter(X, request, solver, in_float32)
    spectrum = _by_gram(X, request, solver, in_float32)
    if spectrum is None:  # a wanted variance is too small for the Gram matrix
        return iterated(plan.before_svd) or of_data(X, request)
    if plan.over_matrix:  # then the scores are only as exact as the iteration
        return spectrum._replace(scores=None)
    return spectrum


class Eigensolver(NamedTuple):
    """Finds the wanted pairs of a scatter or Gram matrix."""

    wanted: int | None  # None for all
    options: IterationOptions | None
    budget: float  # of an iteration

    def pairs(self, matrix: Array, in_float32: bool = False, is_gram: bool = False) -> Pairs:
        """Try an iteration if it has a budget, then a reduction in float32, and then in float64."""
        count, side = self.wanted, len(matrix)
        if count and self.options and self.budget and self.options.are_few(count, side):
            times = partial(matmul, matrix, skip_zeros=False)
            lanczos = Lanczos(self.options, self.budget, DENSE_BLOCK)
            pairs = lanczos.largest_pairs(times, side, count, matrix.trace())
            if pairs and pairs.values[-1] > RESOLVED * pairs.values[0]:
                return pairs
        # With more axes, the reduction is the lesser cost, and the last are seldom resolved.
        if count and in_float32 and side >= max(FLOAT32_REDUCTION_SIDE, 2 * count):
            return float32_eigenpairs(matrix, count, is_gram) or eigenpairs(matrix, count)
        return eigenpairs(matrix, count)


def _by_scatter(X: Matrix, request: Request, solver: Eigensolver, in_float32: bool) -> Spectrum:
    """Try products of 16-bit integers, then in float32, and then in float64."""
    moments = request.moments
    rows, width = X.shape

    def attempt(scatter: Array) -> tuple[Spectrum, ScatterErrors]:
        scatter = without_constants(scatter, moments)
        solve = partial(solver.pairs, in_float32=True)
        spectrum = of_scatter(scatter, request, solve, approximate=True)
        return spectrum, ScatterErrors(scatter, spectrum, moments)

    is_large = rows * width**2 > FLOAT32_SCATTER_WORK
    in_float32 = in_float32 and is_large and _is_likely_resolved(X, request)
    rounding_pays = rows >= ROUNDED_ROWS and width > ROUNDED_WIDTH and mixed_pays()
    if in_float32 and rounding_pays and not keeps_zeros(X, moments):
        spectrum, errors = attempt(rounded_scatter_of(X, moments))
        if errors.allow_rounding():
            return spectrum
        in_float32 = errors.may_allow_float32()
        del spectrum, errors  # to free their axes before the next matrix is formed
    if in_float32:
        spectrum, errors = attempt(scatter_of(X, moments, np.float32))
        if errors.allow_float32():
            return spectrum
        del spectrum, errors
    scatter = without_constants(scatter_of(X, moments, np.float64), moments)
    return of_scatter(scatter, request, solver.pairs)


def _by_gram(X: Matrix, request: Request, solver: Eigensolver, in_float32: bool) -> Spectrum | None:
    """Try products in float32, and then in float64. None if a wanted variance is unresolved."""
    moments = request.moments
    rows, width = X.shape

    def float32_axes(pairs: Pairs) -> Spectrum | None:
        spectrum = of_gram_pairs(X, pairs, request, np.float32)
        return spectrum if spectrum and gram_allows_float32(spectrum, moments) else None

    in_float32 = in_float32 and rows**2 * width > FLOAT32_GRAM_WORK
    if in_float32 and _is_likely_resolved(X, request):
        pairs = solver.pairs(gram_of(X, moments.mean, np.float32), in_float32=True, is_gram=True)
        if spectrum := float32_axes(pairs):
            return spectrum
        in_float32 = False
        del pairs
    pairs = solver.pairs(gram_of(X, moments.mean, np.float64))
    # The axes take one more product with X, for which float32 may do even now.
    if in_float32 and (spectrum := float32_axes(pairs)):
        return spectrum
    return of_gram_pairs(X, pairs, request, np.float64)


def _is_likely_resolved(X: Matrix, request: Request) -> bool:
    """Chance alone makes the last variances of a nearly square X too small for coarse products."""
    short, long = sorted(X.shape)
    return long >= NEARLY_SQUARE * short or 2 * (request.fixed_count or 0) <= short
