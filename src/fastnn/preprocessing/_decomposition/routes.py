"""The choice of a route to the principal axes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastnn._common.arrays import Array, require_memory
from fastnn._core.stats.moments import uncorrelated_squares
from fastnn.preprocessing._blocks import is_very_sparse
from fastnn.preprocessing._decomposition.iteration import (
    IterationOptions,
    iterate,
    iterate_on_scatter,
)
from fastnn.preprocessing._decomposition.products import (
    float32_scatter_of,
    require_square_fits,
    scatter_of,
)
from fastnn.preprocessing._decomposition.spectrum import (
    Request,
    Spectrum,
    of_data,
    of_gram,
    of_scatter,
    without_constants,
)
from fastnn.preprocessing._moments import NAN_MESSAGE, Matrix, Moments, moments_of

LARGEST_DIRECT_SIDE = 1200  # beyond it, iterating for a few axes takes less time and memory
FLOAT32_WORK = 4e6  # multiplications; fewer cost next to nothing in float64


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
    if options and (spectrum := iterate_on_scatter(request, options)):
        return spectrum
    return of_scatter(without_constants(moments.scatter, moments), request)


def of_rows(X: Matrix, request: Request, options: IterationOptions | None = None) -> Spectrum:
    """Take the quickest route that is accurate enough. With `options`, that may be iteration."""
    moments, (rows, width) = request.moments, X.shape
    if not moments.squares.any():
        return request.nothing()
    allow_float32 = moments.fits_float32 and has_float32_range(moments) and not is_very_sparse(X)
    if options and (spectrum := iterate(X, request, options, allow_float32)):
        return spectrum
    if rows < width:
        return of_gram(X, request) or of_data(X, request)
    is_large = rows * width**2 > FLOAT32_WORK
    if allow_float32 and is_large and (spectrum := _of_float32_scatter(X, request)):
        return spectrum
    scatter = without_constants(scatter_of(X, moments), moments)
    return of_scatter(scatter, request)


def _of_float32_scatter(X: Matrix, request: Request) -> Spectrum | None:
    """Return None if float32 products turn out too coarse for what is wanted."""
    moments = request.moments
    scatter, error = float32_scatter_of(X, moments)
    scatter = without_constants(scatter, moments)
    spectrum = of_scatter(scatter, request, approximate=True)
    if len(spectrum.axes) < min(spectrum.wanted, moments.rows - 1, len(scatter)):
        return None
    # The error along an axis is relative to its columns' squares, however much of them cancels.
    uncancelled = uncorrelated_squares(spectrum.axes, moments.squares)
    if (error * uncancelled > 7e-4 * spectrum.squares).any():
        return None
    rest_error = error * (moments.squares.sum() - uncancelled.sum())
    is_all = spectrum.wanted >= np.count_nonzero(moments.squares)
    return spectrum if is_all or rest_error < 1e-2 * spectrum.rest else None
