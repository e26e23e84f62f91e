"""Principal component analysis."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils import Tags

from fastnn._common.arrays import FLOAT32, Array, is_clean, result_dtype
from fastnn._common.estimator import with_parameters
from fastnn._common.rules import BOOLEAN, NONE, RANDOM_STATE, integer, one_of, parameter, real
from fastnn.preprocessing._affine import Affine, filled
from fastnn.preprocessing._blocks import kernels_for
from fastnn.preprocessing._decomposition import routes
from fastnn.preprocessing._decomposition.base import Decomposition, fitted_attributes
from fastnn.preprocessing._decomposition.checks import complete_moments, require_problem_fits
from fastnn.preprocessing._decomposition.lanczos import IterationOptions
from fastnn.preprocessing._decomposition.likelihood import Gaussian, likeliest_rank
from fastnn.preprocessing._decomposition.spectrum import Request, Spectrum, of_data, request_for
from fastnn.preprocessing._decomposition.stream import DeferredFit, Stream
from fastnn.preprocessing._moments import Matrix, Moments, dense_if_small, without_duplicates
from fastnn.preprocessing._projection import MOST_IN_PLACE

SPARSE_SOLVERS = ("auto", "arpack", "covariance_eigh")
ARPACK_TOLERANCE = 1e-10  # of a residual, which leaves a variance with float64's precision
RANDOMIZED_ROUNDS = 7
FRACTION_ROUNDING = 1e-14  # a fraction of the variance that is missed by so little is reached
KNOWN_SCORES_WORK = 4e6  # multiplications; fewer are not worth saving
COMPONENTS = NONE | integer(0) | real(0, 1, "()") | one_of("mle")


# These two are descriptors, since a `__getattr__` would slow the transform of a row.


class Deferred:
    """A fitted attribute that, after `partial_fit`, is computed when the first of them is read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, pca: "PCA | None", owner: type) -> Any:
        if pca is None:
            return self
        if "_deferred" not in vars(pca):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        return pca._deferred.attributes()[self._name]


class HiddenAfterFit:
    """Like scikit-learn's `available_if`, but its error says why the method is missing."""

    def __init__(self, method: Callable[..., "PCA"]) -> None:
        self._method = method

    def __get__(self, pca: "PCA | None", owner: type) -> Any:
        if pca is not None:
            pca._require_resumable()
        return self._method.__get__(pca, owner)


class CannotResumeError(ValueError, AttributeError):
    """A ValueError for a caller of `partial_fit`, and an AttributeError for `hasattr`."""


@with_parameters
class PCA(ClassNamePrefixFeaturesOutMixin, Decomposition):
    """Principal component analysis, with optional whitening.

    Under the default solver each variance is within 1e-3 (relative) of a float64 SVD's, and the
    whitened training data's covariance is within 1e-3 of the identity. A direction with nothing
    but rounding noise in it gets variance 0, and whitens to 0.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        How many components to keep: a count; a fraction in (0, 1), for the fewest that explain so
        much of the variance; Minka's estimate; or all ``min(n_samples, n_features)``.
    whiten : bool, default=False
        Scale each component to unit variance.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        "full" is an SVD of the centred data. "covariance_eigh" decomposes the covariance matrix,
        or the Gram matrix of wide data. So do the others, unless iterating is likely to be quicker,
        as for a few components of a large X. Then "auto" iterates to the accuracy above, "arpack"
        to `tol`, and "randomized" for at most the work of `iterated_power` rounds.
    tol : float, default=0.0
        The relative residual at which "arpack" stops; 0 means 1e-10.
    iterated_power : int or "auto", default="auto"
        The rounds of "randomized".
    n_oversamples : int, default=10
        Spare directions in a round of "randomized", and the most in a block of any iteration.
    random_state : int, RandomState or None, default=None
        Draws an iteration's start. Under "auto", None is a fixed start.
    eps : float, default=0.0
        Added to each variance before whitening.
    copy, power_iteration_normalizer
        Have no effect. X is never changed, and an iteration always orthonormalises.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The axes, by falling variance. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        One value for each component.
    mean_ : ndarray of shape (n_features,)
    noise_variance_ : float
        The mean variance of the components left out.
    n_components_, n_samples_ : int

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastnn import PCA
    >>> white = PCA(0.75, whiten=True).fit_transform(load_digits().data)
    >>> white.shape
    (1797, 11)
    >>> white.var(axis=0, ddof=1)[:3].round(3)
    array([1., 1., 1.])
    """

    n_components: float | str | None = parameter(COMPONENTS, default=None)
    _: KW_ONLY
    copy: bool = parameter(BOOLEAN, default=True)
    whiten: bool = parameter(BOOLEAN, default=False)
    svd_solver: str = parameter(one_of(*SPARSE_SOLVERS, "full", "randomized"), default="auto")
    tol: float = parameter(real(0), default=0.0)
    iterated_power: int | str = parameter(one_of("auto") | integer(0), default="auto")
    n_oversamples: int = parameter(integer(1), default=10)
    power_iteration_normalizer: str = parameter(one_of("auto", "QR", "LU", "none"), default="auto")
    random_state: int | np.random.RandomState | None = parameter(RANDOM_STATE, default=None)
    eps: float = parameter(real(0), default=0.0)

    components_ = Deferred()
    explained_variance_ = Deferred()
    explained_variance_ratio_ = Deferred()
    singular_values_ = Deferred()
    n_components_ = Deferred()
    noise_variance_ = Deferred()
    _needs_float64 = Deferred()
    _small_mean = Deferred()

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the principal axes of X, dense or sparse. `y` is ignored."""
        self._fit(X)
        return self

    def fit_transform(self, X: ArrayLike, y: object = None) -> Array:
        """Find the principal axes of X, and return its scores. `y` is ignored."""
        rows, spectrum = self._fit(X)
        if spectrum.scores is None or rows.shape[0] * spectrum.axes.size < KNOWN_SCORES_WORK:
            return self.transform(rows if sparse.issparse(X) else X)  # sparse rows are sorted now
        # The decomposition of wide data has found the scores already, but for their sizes.
        known = len(spectrum.axes)
        factors = np.sqrt(spectrum.squares) * self._affine().scale[:known]
        scores = np.zeros((rows.shape[0], spectrum.wanted), result_dtype(rows))
        scores[:, :known] = spectrum.scores.T * factors
        return scores

    def _fit(self, X: ArrayLike) -> tuple[Matrix, Spectrum]:
        with self._fitting():
            if sparse.issparse(X) and self.svd_solver not in SPARSE_SOLVERS:
                raise TypeError(
                    f"PCA takes sparse input with the solvers {SPARSE_SOLVERS}, "
                    f"not with {self.svd_solver!r}."
                )
            rows = self._rows(X, reset=True)
            wanted = self._wanted(rows.shape[0], rows.shape[1], sparse.issparse(rows))
            rows = dense_if_small(rows)
            if sparse.issparse(rows):
                rows = without_duplicates(rows)
            options = self._iteration_options(min(rows.shape), wanted)
            require_problem_fits(rows.shape, wanted, options)
            request = request_for(complete_moments(rows), wanted, self.whiten)
            if self.svd_solver == "full":
                spectrum = of_data(rows, request)
            else:
                spectrum = routes.of_rows(rows, request, options)
            self._set_axes(spectrum, request.moments, rows)
        return rows, spectrum

    @HiddenAfterFit
    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add the rows of X to those seen so far, with the result of one `fit` on them all.

        Keeps a scatter matrix of ``n_features ** 2`` values, and decomposes it only when a result
        is read, so a call costs what its batch does. `fit` keeps no such matrix, so this method
        cannot follow it. `y` is ignored.
        """
        self._require_resumable()
        with self._fitting():
            rows = self._rows(X, reset=not self._has_stream())
            stream = self._stream().plus(rows)
            moments, width = stream.moments, rows.shape[1]
            assert moments
            moments.require_finite_squares()
            wanted = self._wanted(moments.rows, width, more_to_come=True)
            request = request_for(moments, wanted, self.whiten)
            options = self._iteration_options(width, wanted) if self.svd_solver == "auto" else None
            self._deferred = DeferredFit(stream, partial(_fit_stream, request, options))
            self.mean_, self.n_samples_ = moments.mean.copy(), moments.rows
            self._fits_float32 = moments.fits_float32
            for name in (*DEFERRED, "_seen"):
                self.__dict__.pop(name, None)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the scores of X."""
        scores = self._quick_scores(X)
        return self._transform(X) if scores is None else scores

    def _quick_scores(self, X: Any) -> Array | None:
        """Return the scores of a few plain rows, or None if anything needs a closer look.

        The checks of `_transform` take longer than a row's product, so here the core makes them.
        """
        if not is_clean(X) or len(X) > MOST_IN_PLACE or "feature_names_in_" in self.__dict__:
            return None
        try:
            matrix, dtype = self.components_.T, result_dtype(X)
            width, count = matrix.shape
            # To the core, a mean of None would say that X is centred already.
            if width != self.n_features_in_ or self.mean_ is None:
                return None
            if dtype == FLOAT32 and (matrix.dtype != FLOAT32 or self._needs_float64):
                return None
            variances = self.explained_variance_
            scale = self._whitening_scale(variances) if self.whiten else filled(1, count)
            scores = np.empty((len(X), count), dtype)
            project = kernels_for(dtype).project
            is_finite = project(X, scores, self.mean_, matrix, scale, filled(0, count))
        except (AttributeError, TypeError, ValueError):  # `_transform` converts it, or says why not
            return None
        return scores if is_finite else None

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the rows that have these scores."""
        mean, axes = self._axes()
        zeros = filled(0, len(axes))
        if self.whiten:
            form = Affine(zeros, self._deviations(self._variances(axes)), mean, rotation=axes)
        else:
            form = Affine(zeros, filled(1, len(mean)), mean, axes)
        return self._inverse(X, form)

    def get_covariance(self) -> Array:
        """Return the covariance matrix of the probabilistic PCA model."""
        return self._gaussian().matrix(1)

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance`, or its pseudo-inverse if it has none."""
        return self._gaussian().matrix(-1)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log-likelihood under the probabilistic PCA model."""
        model, rows = self._gaussian(), self._rows(X, reset=False)
        with np.errstate(over="ignore"):
            return model.log_density(rows).astype(result_dtype(rows), copy=False)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean log-likelihood of the rows. `y` is ignored."""
        return float(self._gaussian().log_density(self._rows(X, reset=False)).mean())

    def _gaussian(self) -> Gaussian:
        mean, axes = self._axes()
        variances = self._variances(axes)
        axes = axes.astype(np.float64, copy=False)
        noise = float(self._fitted("noise_variance_"))
        return Gaussian(mean, axes, np.maximum(variances - noise, 0) + noise, noise)

    def _rows(self, X: ArrayLike, *, reset: bool) -> Matrix:
        return self._validate_rows(X, reset=reset, accept_sparse=True)

    def _wanted(
        self, rows: int, width: int, is_sparse: bool = False, more_to_come: bool = False
    ) -> int | Callable[[Array], int]:
        """Check `n_components`, and return a count or a rule that picks one from the variances."""
        asked: Any = self.n_components
        solver, side = self.svd_solver, min(rows, width)
        if asked is None:  # scikit-learn's default for sparse input is ARPACK, with its limit
            is_arpack = solver == "arpack" or (is_sparse and solver == "auto")
            return max(side - 1, 1) if is_arpack else side
        if more_to_come:  # the rows so far do not limit the components
            side = width
        needs_count = solver in ("arpack", "randomized")
        if needs_count and not isinstance(asked, Integral):
            raise ValueError(f"n_components={asked!r} must be a count with svd_solver={solver!r}.")
        if asked == "mle":
            if side < width:
                raise ValueError("n_components='mle' is only supported if n_samples >= n_features.")
            return partial(likeliest_rank, rows=rows)
        if not isinstance(asked, Integral):
            return partial(_fewest_explaining, asked)
        least = 1 if needs_count else 0
        most = side - 1 if solver == "arpack" else side
        if not least <= int(asked) <= most:
            bound = "strictly less than" if solver == "arpack" else "at most"
            raise ValueError(
                f"n_components={asked} must be at least {least} and {bound} "
                f"min(n_samples, n_features)={side} with svd_solver={solver!r}."
            )
        return int(asked)

    def _iteration_options(self, side: int, wanted: object) -> IterationOptions | None:
        """Return None if the solver or the number of components rules an iteration out."""
        seed = 0 if self.svd_solver == "auto" and self.random_state is None else self.random_state
        options = IterationOptions(int(self.n_oversamples), seed)
        are_few = isinstance(wanted, int) and options.are_few(wanted, side)
        if self.svd_solver in ("full", "covariance_eigh") or not are_few:
            return None
        if self.svd_solver == "arpack":
            return options._replace(tolerance=self.tol or ARPACK_TOLERANCE)
        if self.svd_solver == "randomized":
            rounds = (
                RANDOMIZED_ROUNDS if self.iterated_power == "auto" else int(self.iterated_power)
            )
            return options._replace(n_iter=rounds + 2)  # with the first and last products
        return options

    def _set_fitted(self, moments: Moments) -> None:
        request = request_for(moments, self._wanted(moments.rows, len(moments.mean)), self.whiten)
        self._set_axes(routes.of_merged(request), moments)

    def _set_axes(self, spectrum: Spectrum, moments: Moments, rows: Matrix | None = None) -> None:
        self.__dict__.update(_fitted_attributes(spectrum, moments, rows))
        self.__dict__.pop("_deferred", None)
        self.__dict__.pop("_seen", None)

    def _has_stream(self) -> bool:
        return "_deferred" in vars(self) or "_seen" in vars(self)

    def _stream(self) -> Stream:
        """Return the rows that `partial_fit` has seen. A stored model holds them in `_seen`."""
        if "_deferred" in vars(self):
            return self._deferred.stream
        if "_seen" not in vars(self):
            return Stream()
        width = self.n_features_in_
        with suppress(TypeError, ValueError):
            seen = Moments(**self._seen)
            columns = seen.count, seen.mean, seen.squares, seen.low, seen.high
            is_square = getattr(seen.scatter, "shape", None) == (width, width)
            if is_square and np.shape(columns) == (5, width):
                return Stream(replace(seen, scatter=None), seen)
        raise ValueError("The statistics that partial_fit stored are damaged. Fit again.")

    def _require_resumable(self) -> None:
        if "components_" in vars(self) and not self._has_stream():
            raise CannotResumeError(
                "partial_fit cannot follow fit, which keeps no scatter matrix. "
                "Start from an unfitted PCA, and use partial_fit for every batch."
            )

    def __getstate__(self) -> dict[str, Any]:
        """A stored or copied model has its fitted arrays, and none of the training rows."""
        state = vars(self).copy()
        if deferred := state.pop("_deferred", None):
            state = deferred.attributes() | state  # what the user has set wins
            state["_seen"] = vars(deferred.stream.total())
        # The base class stores an object's own attributes, so it is given a stand-in with these.
        plain = object.__new__(type(self))
        plain.__dict__ = state
        return super(PCA, plain).__getstate__()

    def _affine(self) -> Affine:
        mean, axes = self._axes()
        scale = (
            self._whitening_scale(self._variances(axes)) if self.whiten else filled(1, len(axes))
        )
        return Affine(mean, scale, filled(0, len(axes)), axes.T)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.svd_solver in SPARSE_SOLVERS
        return tags


DEFERRED = [name for name, member in vars(PCA).items() if isinstance(member, Deferred)]


def _fitted_attributes(
    spectrum: Spectrum, moments: Moments, rows: Matrix | None = None
) -> dict[str, Any]:
    shared = fitted_attributes(spectrum, moments, rows)
    freedom = max(moments.rows - 1, 1)
    squares = shared["explained_variance_"] * freedom
    left_out = min(moments.rows, len(moments.mean)) - spectrum.wanted
    return shared | {
        "singular_values_": np.sqrt(squares),
        "explained_variance_ratio_": squares / (squares.sum() + spectrum.rest or 1),
        "noise_variance_": spectrum.rest / freedom / left_out if left_out > 0 else 0.0,
    }


def _fit_stream(
    request: Request, options: IterationOptions | None, moments: Moments
) -> dict[str, Any]:
    spectrum = routes.of_merged(replace(request, moments=moments), options)
    return _fitted_attributes(spectrum, moments)


def _fewest_explaining(fraction: float, variances: Array) -> int:
    explained = np.cumsum(variances)
    return int(np.searchsorted(explained, (fraction - FRACTION_ROUNDING) * explained[-1])) + 1
