"""Whitening that stays on the input's axes."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from fastnn._common.arrays import Array, require_memory
from fastnn._common.estimator import with_parameters
from fastnn._common.rules import parameter, real
from fastnn.preprocessing._affine import Affine, filled
from fastnn.preprocessing._decomposition.base import Decomposition, fitted_attributes
from fastnn.preprocessing._decomposition.checks import complete_moments, require_problem_fits
from fastnn.preprocessing._decomposition.routes import of_merged, of_rows
from fastnn.preprocessing._decomposition.spectrum import Request, Spectrum, request_for
from fastnn.preprocessing._moments import Matrix, Moments


@with_parameters
class ZCA(OneToOneFeatureMixin, Decomposition):
    """Zero-phase whitening: PCA whitening, rotated back to the input's axes.

    Of all whitenings this one moves the data least, so images still look like images. It has the
    accuracy of `PCA`, and directions without variance likewise go to 0.

    Parameters
    ----------
    eps : float, default=0.0
        Added to each variance before whitening, to damp the weakest directions.

    Attributes
    ----------
    components_, explained_variance_, mean_, n_components_, n_samples_
        As in `PCA`, for all the principal axes that have variance.
    whitening_matrix_ : ndarray of shape (n_features, n_features)
        The symmetric matrix that multiplies ``X - mean_``, computed each time it is read.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from fastnn import ZCA
    >>> white = ZCA().fit_transform(load_iris().data)
    >>> np.allclose(np.cov(white.T), np.eye(4))
    True
    """

    eps: float = parameter(real(0), default=0.0)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the whitening of X. `y` is ignored."""
        with self._fitting():
            rows = self._rows(X, reset=True)
            require_problem_fits(rows.shape, min(rows.shape))
            request = _request(complete_moments(rows))
            self._set_axes(of_rows(rows, request), request.moments, rows)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return X whitened."""
        return self._transform(X)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the rows that whiten to X."""
        mean, axes = self._axes()
        variances = self._variances(axes)
        form = Affine(filled(0, len(mean)), self._deviations(variances), mean, axes.T, axes)
        return self._inverse(X, form)

    @property
    def whitening_matrix_(self) -> Array:
        mean, axes = self._axes()
        variances = self._variances(axes)
        require_memory(8.0 * len(mean) ** 2, f"A matrix for {len(mean):,} features")
        root = axes * np.sqrt(self._whitening_scale(variances))[:, None]
        return root.T @ root

    def _set_fitted(self, moments: Moments) -> None:
        self._set_axes(of_merged(_request(moments)), moments)

    def _set_axes(self, spectrum: Spectrum, moments: Moments, rows: Matrix | None = None) -> None:
        with_variance = spectrum._replace(wanted=len(spectrum.axes))
        self.__dict__.update(fitted_attributes(with_variance, moments, rows))

    def _affine(self) -> Affine:
        mean, axes = self._axes()
        variances = self._variances(axes)
        return Affine(mean, self._whitening_scale(variances), filled(0, len(mean)), axes.T, axes)


def _request(moments: Moments) -> Request:
    return request_for(moments, min(moments.rows, len(moments.mean)), whiten=True)
