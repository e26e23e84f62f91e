"""The routes to the principal axes. Each is accurate enough, or hands over to the next."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastnn._common.arrays import Array, require_memory
from fastnn._core.gemm.gemm64 import matmul
from fastnn._core.gemm.mixed import mixed_pays
from fastnn.preprocessing._blocks import is_very_sparse
from fastnn.preprocessing._decomposition.costs import Plan, plan_for_rows, plan_for_scatter
from fastnn.preprocessing._decomposition.eigen import (
    RESOLVED,
    Pairs,
    eigenpairs,
    float32_eigenpairs,
)
from fastnn.preprocessing._decomposition.errors import ScatterErrors, gram_allows_float32
from fastnn.preprocessing._decomposition.iteration import iterate
from fastnn.preprocessing._decomposition.lanczos import ACCURACY, IterationOptions, Lanczos
from fastnn.preprocessing._decomposition.products import (
    gram_of,
    keeps_zeros,
    require_square_fits,
    rounded_scatter_of,
    scatter_of,
)
from fastnn.preprocessing._decomposition.spectrum import (
    Request,
    Solver,
    Spectrum,
    of_data,
    of_gram_pairs,
    of_scatter,
    without_constants,
)
from fastnn.preprocessing._moments import NAN_MESSAGE, Matrix, Moments, moments_of

# Below these sizes a coarser precision saves too little to repay its check.
FLOAT32_SCATTER_WORK = 4e6  # multiplications
FLOAT32_GRAM_WORK = 1e7
FLOAT32_REDUCTION_SIDE = 600
ROUNDED_WIDTH = 128
ROUNDED_ROWS = 4096  # over fewer, the errors of rounding to 16 bits average out too little
NEARLY_SQUARE = 2  # the ratio of the sides, at most


def complete_moments(X: Matrix) -> Moments:
    moments = moments_of(X)
    if moments.count.min() < moments.rows:
        raise ValueError(NAN_MESSAGE)
    moments.require_finite_squares()
    return moments


def with_scatter(X: Matrix) -> Moments:
    require_square_fits(X.shape[1], "features")
    moments = complete_moments(X)
    return replace(moments, scatter=scatter_of(X, moments))


def has_float32_range(moments: Moments) -> bool:
    """Whether sums of products of the centred values stay clear of float32's limits."""
    variances = moments.squares[moments.squares > 0] / moments.rows
    return bool(variances.min(initial=1) > 1e-24 and variances.max(initial=1) < 1e24)


def request_for(moments: Moments, wanted: int | Callable[[Array], int], whiten: bool) -> Request:
    # Rounding adds up to half an ulp of noise, whose largest eigenvalue exceeds the mean by chance.
    chance = (1 + np.sqrt(len(moments.mean) / moments.rows)) ** 2
    spacing = moments.resolution / 2
    noise = chance * (spacing**2 * moments.squares + moments.rows * (spacing * moments.mean) ** 2)
    if whiten:
        moments.require_divisible_spread()
    else:  # a column that varies only in its last bit is harmless unless it is whitened
        noise = np.minimum(noise, 1e-2 * moments.squares)
    return Request(moments, wanted, noise)


def require_problem_fits(
    shape: tuple[int, int], wanted: object, options: IterationOptions | None = None
) -> None:
    """Refuse a fit that is too large, before any pass over the data."""
    count = wanted if isinstance(wanted, int) else min(shape)
    require_memory(2 * 8.0 * count * shape[1], f"Finding {count:,} axes of {shape[1]:,} features")
    if options is None:
        require_square_fits(min(shape), "features" if shape[1] <= shape[0] else "rows")


def of_merged(request: Request, options: IterationOptions | None = None) -> Spectrum:
    """Decompose the scatter matrix that the moments hold. With `options`, that may be iteration."""
    moments = request.moments
    assert moments.scatter is not None
    moments.require_finite_squares()
    if not moments.squares.any():
        return request.nothing()
    solve = _solver(request, options, plan_for_scatter(request, options))
    return of_scatter(without_constants(moments.scatter, moments), request, solve)


def of_rows(X: Matrix, request: Request, options: IterationOptions | None = None) -> Spectrum:
    """Take the quickest route that is accurate enough. With `options`, that may be iteration."""
    moments = request.moments
    if not moments.squares.any():
        return request.nothing()
    is_exact = options is not None and options.tolerance < ACCURACY
    in_float32 = moments.fits_float32 and has_float32_range(moments) and not is_exact
    plan = plan_for_rows(X, request, options, in_float32)
    if options and plan.over_data:
        lanczos = Lanczos(options, plan.over_data, is_very_sparse(X))
        if spectrum := iterate(X, request, lanczos, in_float32):
            return spectrum
    rows, width = X.shape
    of_matrix = _of_gram if rows < width else _of_scatter
    return of_matrix(X, request, options, plan, in_float32 and not is_very_sparse(X))


def _of_scatter(
    X: Matrix, request: Request, options: IterationOptions | None, plan: Plan, in_float32: bool
) -> Spectrum:
    """Try products of 16-bit integers, then in float32, and then in float64."""
    moments = request.moments
    rows, width = X.shape

    def attempt(scatter: Array) -> tuple[Spectrum, ScatterErrors]:
        scatter = without_constants(scatter, moments)
        solve = _solver(request, options, plan, in_float32=True)
        spectrum = of_scatter(scatter, request, solve, approximate=True)
        return spectrum, ScatterErrors(scatter, spectrum, moments)

    in_float32 = in_float32 and rows * width**2 > FLOAT32_SCATTER_WORK
    in_float32 = in_float32 and _is_likely_resolved(X, request)
    is_large = rows >= ROUNDED_ROWS and width > ROUNDED_WIDTH
    if in_float32 and is_large and mixed_pays() and not keeps_zeros(X, moments):
        spectrum, errors = attempt(rounded_scatter_of(X, moments))
        if errors.allow_rounding():
            return spectrum
        in_float32 = errors.may_allow_float32()
        del spectrum, errors
    if in_float32:
        spectrum, errors = attempt(scatter_of(X, moments, np.float32))
        if errors.allow_float32():
            return spectrum
        del spectrum, errors
    scatter = without_constants(scatter_of(X, moments), moments)
    return of_scatter(scatter, request, _solver(request, options, plan))


def _of_gram(
    X: Matrix, request: Request, options: IterationOptions | None, plan: Plan, in_float32: bool
) -> Spectrum:
    """Try products in float32, then in float64, and then the SVD of the data."""
    moments = request.moments
    rows, width = X.shape

    def pairs_in(dtype: type) -> Pairs:
        solve = _solver(request, options, plan, dtype is np.float32, is_gram=True)
        return solve(gram_of(X, moments.mean, dtype))

    def checked_float32_axes(pairs: Pairs) -> Spectrum | None:
        spectrum = of_gram_pairs(X, pairs, request, np.float32)
        return spectrum if spectrum and gram_allows_float32(spectrum, moments) else None

    in_float32 = in_float32 and rows**2 * width > FLOAT32_GRAM_WORK
    is_coarse = in_float32 and _is_likely_resolved(X, request)
    spectrum = checked_float32_axes(pairs_in(np.float32)) if is_coarse else None
    if spectrum is None:
        pairs = pairs_in(np.float64)
        if in_float32 and not is_coarse:
            spectrum = checked_float32_axes(pairs)
        spectrum = spectrum or of_gram_pairs(X, pairs, request)
        del pairs
    spectrum = spectrum or of_data(X, request)
    # An iteration's eigenvectors are the axes' scores only to its tolerance.
    return spectrum._replace(scores=None) if plan.over_matrix else spectrum


def _is_likely_resolved(X: Matrix, request: Request) -> bool:
    """Chance alone makes the last variances of a nearly square X too small for coarse products."""
    short, long = sorted(X.shape)
    return long >= NEARLY_SQUARE * short or 2 * (request.fixed_count or 0) <= short


def _solver(
    request: Request,
    options: IterationOptions | None,
    plan: Plan,
    in_float32: bool = False,
    is_gram: bool = False,
) -> Solver:
    """Try an iteration if the plan has one, then a reduction in float32, and then in float64."""
    count = request.fixed_count

    def solve(matrix: Array) -> Pairs:
        side = len(matrix)
        if count and options and plan.over_matrix and options.are_few(count, side):
            times = partial(matmul, matrix, skip_zeros=False)
            lanczos = Lanczos(options, plan.over_matrix)
            pairs = lanczos.largest_pairs(times, side, count, matrix.trace())
            if pairs and pairs.values[-1] > RESOLVED * pairs.values[0]:
                return pairs
        # With more axes, the reduction is the lesser cost, and the last are seldom resolved.
        if count and in_float32 and side >= max(FLOAT32_REDUCTION_SIDE, 2 * count):
            return float32_eigenpairs(matrix, count, is_gram) or eigenpairs(matrix, count)
        return eigenpairs(matrix, count)

    return solve
