"""What PCA and ZCA share: their fitted attributes, and whitening."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnn._common.arrays import FLOAT32, FLOAT64, Array, result_dtype
from fastnn._common.blas import THREADED_SIDE, one_blas_thread
from fastnn._core.stats.axes import orient
from fastnn._core.stats.rescaling import whitening_factors
from fastnn.preprocessing._affine import Affine, empty_result
from fastnn.preprocessing._base import Transformer
from fastnn.preprocessing._decomposition.checks import FAR_MEAN, has_float32_range
from fastnn.preprocessing._decomposition.products import keeps_zeros
from fastnn.preprocessing._decomposition.spectrum import Spectrum, keeps_share
from fastnn.preprocessing._moments import Matrix, Moments
from fastnn.preprocessing._projection import project

# A score loses digits where its columns cancel. These are shares of its squares that are left.
FLOAT32_SHARE = 1e-5  # with less left, `transform` multiplies in float64
UNCENTRED_SHARE = 1e-2  # with more left even of uncentred X, it need not centre X first
# Rounding an axis leaks 1e-14 of its variance into other directions, which the likelihood sees.
FLOAT32_SPAN = 1e10  # of the variances. Beyond it, the components stay float64


class Decomposition(Transformer):
    eps: float

    def _transform(self, X: ArrayLike) -> Array:
        form = self._affine()
        rows = self._rows_for(form, X)
        small_mean = getattr(self, "_small_mean", None)
        return project(rows, form, result_dtype(rows), needs_float64(self), small_mean)

    def _inverse(self, X: ArrayLike, form: Affine) -> Array:
        rows = self._transformed_rows(X, len(form.offset))
        return project(rows, form, self._inverse_dtype(rows), needs_float64(self))

    def _axes(self) -> tuple[Array, Array]:
        """Return the mean and the components, checked against each other."""
        mean = self._fitted("mean_", vars(self).get("n_features_in_"))
        return mean, self._fitted_matrix("components_", len(mean))

    def _variances(self, axes: Array) -> Array:
        return self._fitted("explained_variance_", len(axes))

    def _deviations(self, variances: Array) -> Array:
        """Return what whitening divides by, with 0 for a direction that it sends to 0."""
        return whitening_factors(variances, self.eps, inverse=True)

    def _whitening_scale(self, variances: Array) -> Array:
        return whitening_factors(variances, self.eps, inverse=False)

    @staticmethod
    def _upgrade(state: dict[str, Any], version: int) -> None:
        if state.pop("_keeps_zeros", False):
            state["_small_mean"] = np.array(state["mean_"])


def needs_float64(model: Decomposition) -> bool:
    """Whether float32 products are too coarse. They may be, if the arrays were set by hand."""
    return getattr(model, "_needs_float64", True)


def fitted_attributes(
    spectrum: Spectrum, moments: Moments, rows: Matrix | None = None
) -> dict[str, Any]:
    """Return the attributes that PCA and ZCA both have, by name."""
    variances = np.zeros(spectrum.wanted)
    variances[: len(spectrum.axes)] = spectrum.squares / max(moments.rows - 1, 1)
    is_in_range = has_float32_range(moments)
    float32_will_do = is_in_range and keeps_share(spectrum, moments.squares, FLOAT32_SHARE)
    # A row's transform takes as long as reading the components, so they are float32 if they may be.
    is_float32 = moments.fits_float32 and float32_will_do and _span(spectrum) < FLOAT32_SPAN
    components = _components(spectrum, moments, FLOAT32 if is_float32 else FLOAT64)
    may_keep_zeros = float32_will_do and _may_keep_zeros(spectrum, moments, rows)
    return {
        "mean_": moments.mean.copy(),
        "n_samples_": moments.rows,
        "n_components_": spectrum.wanted,
        "components_": components,
        "explained_variance_": variances,
        "_fits_float32": moments.fits_float32,
        "_needs_float64": not float32_will_do,
        # A copy, so that `transform` can tell whether `mean_` has been edited since.
        "_small_mean": moments.mean.copy() if may_keep_zeros else None,
    }


def _may_keep_zeros(spectrum: Spectrum, moments: Moments, rows: Matrix | None) -> bool:
    """Whether `transform` may subtract the mean after its product, and so skip the zeros of X."""
    # Means of up to FAR_MEAN deviations multiply the columns' squares by about FAR_MEAN².
    if not keeps_share(spectrum, moments.squares, FAR_MEAN**2 * FLOAT32_SHARE):
        return False
    raw_squares = moments.squares + moments.rows * moments.mean**2
    if keeps_share(spectrum, raw_squares, UNCENTRED_SHARE):
        return True
    return rows is not None and keeps_zeros(rows, moments)


def _span(spectrum: Spectrum) -> float:
    """Return the largest variance over the mean of those left out, or 1 if either is missing."""
    if not (len(spectrum.squares) and spectrum.rest > 0):
        return 1
    return float(spectrum.squares[0]) / float(spectrum.rest) * spectrum.axes.shape[1]


def _components(spectrum: Spectrum, moments: Moments, dtype: np.dtype) -> Array:
    """Add orthonormal directions without variance, the same ones whichever solver ran.

    Each component's largest entry is made positive. That may change the spectrum's arrays.
    """
    known, width = spectrum.axes.shape
    if spectrum.room is not None and spectrum.room.dtype == dtype:
        components = spectrum.room[: spectrum.wanted]
    else:
        components = empty_result((spectrum.wanted, width), dtype)
        components[:known] = spectrum.axes
    signs = orient(components[:known])
    if spectrum.scores is not None:
        np.multiply(spectrum.scores, signs[:, None], out=spectrum.scores)
    components[known:] = 0
    constant = np.flatnonzero(moments.squares == 0)[: spectrum.wanted - known]
    components[known + np.arange(len(constant)), constant] = 1
    known += len(constant)
    if known < spectrum.wanted:
        components[known:] = _directions_beside(components[:known], spectrum.wanted - known)
        orient(components[known:])
    return components


def _directions_beside(axes: Array, count: int) -> Array:
    """Return orthonormal rows that are orthogonal to the axes."""
    spare = np.random.default_rng(0).standard_normal((count, axes.shape[1])).T.astype(axes.dtype)
    with one_blas_thread(spare.size < THREADED_SIDE**2):
        for _ in range(2):  # the second round removes the rounding errors of the first
            spare = np.linalg.qr(spare - axes.T @ (axes @ spare))[0]
    return spare.T
