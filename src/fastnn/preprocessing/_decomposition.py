"""What PCA and ZCA share: the choice of a route to the principal axes, and whitening scales."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnn._common.arrays import Array, require_memory, result_dtype
from fastnn._common.blas import one_blas_thread
from fastnn._core.stats.moments import uncorrelated_squares
from fastnn.preprocessing import _products, _spectrum
from fastnn.preprocessing._affine import Affine, project
from fastnn.preprocessing._base import Transformer
from fastnn.preprocessing._iteration import IterationOptions, iterate, iterate_on_scatter
from fastnn.preprocessing._moments import NAN_MESSAGE, Matrix, Moments, moments_of
from fastnn.preprocessing._spectrum import Request, Spectrum

LARGEST_DIRECT_SIDE = 1200  # beyond it, iterating for a few axes takes less time and memory
FLOAT32_WORK = 4e6  # multiplications; fewer cost next to nothing in float64
# A score loses digits where its columns cancel. `least_share` measures how much is left.
FLOAT32_SHARE = 1e-5  # with less left, `transform` multiplies in float64
UNCENTRED_SHARE = 1e-2  # with more left even of uncentred X, it need not centre X first


class Decomposition(Transformer):
    eps: float

    def transform(self, X: ArrayLike) -> Array:
        """Return the transformed rows of X."""
        form = self._affine()
        rows = self._rows_for(form, X)
        keeps_zeros = getattr(self, "_keeps_zeros", False)  # by subtracting the mean afterwards
        return project(rows, form, result_dtype(rows), needs_float64(self), keeps_zeros)

    def _inverse(self, X: ArrayLike, form: Affine) -> Array:
        rows = self._transformed_rows(X, len(form.offset))
        return project(rows, form, self._inverse_dtype(rows), needs_float64(self))

    def _axes(self) -> tuple[Array, Array, Array]:
        """Return the mean, the components and their variances, checked against each other."""
        mean = self._fitted("mean_", vars(self).get("n_features_in_"))
        axes = self._fitted("components_", None, len(mean))
        return mean, axes, self._fitted("explained_variance_", len(axes))

    def _deviations(self, variances: Array) -> Array:
        """Return what whitening divides by, with 0 for a direction that it sends to 0."""
        if not variances.min(initial=0) >= 0:
            raise ValueError("explained_variance_ holds NaN or a negative value. Fit again.")
        return np.sqrt(variances + float(self.eps) * (variances > 0) if self.eps else variances)

    def _whitening_scale(self, variances: Array) -> Array:
        deviations = self._deviations(variances)
        return np.divide(1, deviations, out=deviations, where=deviations > 0)


def needs_float64(model: Decomposition) -> bool:
    """Whether float32 products are too coarse. They may be, if the arrays were set by hand."""
    return getattr(model, "_needs_float64", True)


def fitted_attributes(
    spectrum: Spectrum, moments: Moments, rows: Matrix | None = None
) -> dict[str, Any]:
    """Return the attributes that PCA and ZCA both have, by name."""
    variances = np.zeros(spectrum.wanted)
    variances[: len(spectrum.axes)] = spectrum.squares / max(moments.rows - 1, 1)
    share = _spectrum.least_share(spectrum, moments.squares)
    exceeds_float32 = share < FLOAT32_SHARE or not has_float32_range(moments)
    keeps_zeros = False
    if not exceeds_float32 and share > 16 * FLOAT32_SHARE:
        raw_squares = moments.squares + moments.rows * moments.mean**2
        keeps_zeros = _spectrum.least_share(spectrum, raw_squares) > UNCENTRED_SHARE or (
            rows is not None and _products.keeps_zeros(rows, moments)
        )
    return {
        "mean_": moments.mean.copy(),
        "n_samples_": moments.rows,
        "n_components_": spectrum.wanted,
        "components_": _components(spectrum.axes, spectrum.wanted, moments),
        "explained_variance_": variances,
        "_fits_float32": moments.fits_float32,
        "_needs_float64": exceeds_float32,
        "_keeps_zeros": keeps_zeros,
    }


def complete_moments(X: Matrix) -> Moments:
    moments = moments_of(X)
    if moments.count.min() < moments.rows:
        raise ValueError(NAN_MESSAGE)
    moments.require_finite_squares()
    return moments


def with_scatter(X: Matrix) -> Moments:
    _products.require_square_fits(X.shape[1], "features")
    moments = complete_moments(X)
    return replace(moments, scatter=_products.scatter_of(X, moments))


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
        _products.require_square_fits(min(shape), "features" if shape[1] <= shape[0] else "rows")


def of_merged(request: Request, options: IterationOptions | None = None) -> Spectrum:
    """Decompose the scatter matrix that the moments hold. With `options`, that may be iteration."""
    moments = request.moments
    assert moments.scatter is not None
    moments.require_finite_squares()
    if not moments.squares.any():
        return request.nothing()
    if options and (spectrum := iterate_on_scatter(request, options)):
        return spectrum
    return _spectrum.of_scatter(_spectrum.without_constants(moments.scatter, moments), request)


def of_rows(X: Matrix, request: Request, options: IterationOptions | None = None) -> Spectrum:
    """Take the quickest route that is accurate enough. With `options`, that may be iteration."""
    moments, (rows, width) = request.moments, X.shape
    if not moments.squares.any():
        return request.nothing()
    allow_float32 = (
        moments.fits_float32 and has_float32_range(moments) and not _products.is_very_sparse(X)
    )
    if options and (spectrum := iterate(X, request, options, allow_float32)):
        return spectrum
    if rows < width:
        return _spectrum.of_gram(X, request) or _spectrum.of_data(X, request)
    is_large = rows * width**2 > FLOAT32_WORK
    if allow_float32 and is_large and (spectrum := _of_float32_scatter(X, request)):
        return spectrum
    scatter = _spectrum.without_constants(_products.scatter_of(X, moments), moments)
    return _spectrum.of_scatter(scatter, request)


def _of_float32_scatter(X: Matrix, request: Request) -> Spectrum | None:
    """Return None if float32 products turn out too coarse for what is wanted."""
    moments = request.moments
    scatter, error = _products.float32_scatter_of(X, moments)
    scatter = _spectrum.without_constants(scatter, moments)
    spectrum = _spectrum.of_scatter(scatter, request, approximate=True)
    if len(spectrum.axes) < min(spectrum.wanted, moments.rows - 1, len(scatter)):
        return None
    # The error along an axis is relative to its columns' squares, however much of them cancels.
    uncancelled = uncorrelated_squares(spectrum.axes, moments.squares)
    if (error * uncancelled > 7e-4 * spectrum.squares).any():
        return None
    rest_error = error * (moments.squares.sum() - uncancelled.sum())
    is_all = spectrum.wanted >= np.count_nonzero(moments.squares)
    return spectrum if is_all or rest_error < 1e-2 * spectrum.rest else None


def _components(axes: Array, count: int, moments: Moments) -> Array:
    """Add orthonormal directions without variance, the same ones whichever solver ran."""
    full, known = np.empty((count, axes.shape[1])), len(axes)
    _copy_signed(axes, full[:known])
    if known < count:
        constant = np.flatnonzero(moments.squares == 0)[: count - known]
        full[known:] = 0
        full[np.arange(known, known + len(constant)), constant] = 1
        known += len(constant)
    if known < count:
        spare = np.random.default_rng(0).standard_normal((count - known, axes.shape[1])).T
        with one_blas_thread(spare.size < 1_000_000):
            for _ in range(2):  # the second round removes the rounding errors of the first
                spare = np.linalg.qr(spare - full[:known].T @ (full[:known] @ spare))[0]
        _copy_signed(spare.T, full[known:])
    return full


def _copy_signed(axes: Array, out: Array) -> None:
    """Make each axis's largest entry positive. Of two that tie within rounding, the first wins."""
    high, low = axes.max(axis=1), -axes.min(axis=1)
    np.multiply(axes, np.copysign(1, high - low)[:, None], out=out)
    for row in (np.abs(high - low) < 1e-11 * high).nonzero()[0]:
        peak = max(high[row], low[row])
        first = np.argmax(np.abs(out[row]) > peak * (1 - 1e-11))
        out[row] *= np.sign(out[row, first])
        out[row, first] = peak
