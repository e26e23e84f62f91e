"""Scalers that treat each column by itself."""

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from fastnn._common.arrays import FLOAT32, Array, result_dtype
from fastnn._common.estimator import with_parameters
from fastnn._common.frames import check_weights
from fastnn._common.rules import BOOLEAN, Rule, parameter, real
from fastnn._core.stats.extremes import column_extremes, offset_form, range_map
from fastnn.preprocessing._affine import Affine, filled, scale_columns
from fastnn.preprocessing._base import Transformer
from fastnn.preprocessing._moments import (
    EPS,
    INFINITY_MESSAGE,
    MEAN_MESSAGE,
    Matrix,
    Moments,
    moments_of,
)

# How far float64's rounding errors go, relative to the values.
CONSTANT_DEVIATION = 2 * EPS  # a column with no larger standard deviation counts as constant
ROUNDING_REACH = 8 * EPS  # a result no further outside `feature_range` moves onto its end

LARGEST_EXACT_COUNT = 2.0**53  # in float64

FEATURE_RANGE = Rule(
    "a tuple of two finite numbers",
    lambda value: isinstance(value, tuple) and len(value) == 2 and all(map(real().accepts, value)),
)


class Scaler(OneToOneFeatureMixin, Transformer):
    def _inverse(self, X: ArrayLike, copy: bool, accept_sparse: bool = False) -> Matrix:
        form = self._affine()
        rows = self._transformed_rows(X, len(form.scale), accept_sparse)
        if not form.scale.all():
            raise ValueError("scale_ holds a value that cannot be inverted.")
        inverse = Affine(form.shift, 1 / form.scale, form.offset)
        return scale_columns(rows, inverse, self._inverse_dtype(rows), copy)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@with_parameters
class StandardScaler(Scaler):
    """Give each feature mean 0 and variance 1.

    Statistics and arithmetic are float64, and a float32 result is rounded only at the end. NaN is
    skipped in `fit` and kept in `transform`.

    Parameters
    ----------
    copy : bool, default=True
        If False, `transform` writes its result into X, where that is a writable float array.
    with_mean : bool, default=True
        Subtract the mean. Must be False for sparse input.
    with_std : bool, default=True
        Divide by the standard deviation.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,) or None
        None if neither `with_mean` nor `with_std` is set.
    var_ : ndarray of shape (n_features,) or None
        The biased variance. None without `with_std`.
    scale_ : ndarray of shape (n_features,) or None
        The standard deviation, or 1 for a constant feature. None without `with_std`.
    n_samples_seen_ : number or ndarray of shape (n_features,)
        The count of rows, or the sum of their weights. An array if NaN makes features differ.

    Examples
    --------
    >>> from fastnn import StandardScaler
    >>> StandardScaler().fit_transform([[1.7e9, 5], [1.7e9 + 2, 5]])
    array([[-1.,  0.],
           [ 1.,  0.]])
    """

    _: KW_ONLY
    copy: bool = parameter(BOOLEAN, default=True)
    with_mean: bool = parameter(BOOLEAN, default=True)
    with_std: bool = parameter(BOOLEAN, default=True)

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the mean and variance of each column of X. `y` is ignored."""
        return self._fit(X, sample_weight, resume=False)

    def partial_fit(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add the rows of X to those seen so far. `y` is ignored."""
        return self._fit(X, sample_weight, resume=hasattr(self, "n_samples_seen_"))

    def transform(self, X: ArrayLike, copy: bool | None = None) -> Matrix:
        """Return X standardised. `copy` overrides the parameter."""
        form = self._affine()
        rows = self._rows_for(form, X)
        return scale_columns(rows, form, result_dtype(rows), self.copy if copy is None else copy)

    def inverse_transform(self, X: ArrayLike, copy: bool | None = None) -> Matrix:
        """Return X in the original units."""
        self._refuse_to_centre(X)
        return self._inverse(X, self.copy if copy is None else copy, accept_sparse=True)

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None, *, resume: bool) -> Self:
        with self._fitting():
            rows = self._rows(X, reset=not resume)
            weights = check_weights(sample_weight, rows.shape[0], np.float64)
            if weights is not None and not weights.any() and not resume:
                raise ValueError("Sample weights must contain at least one non-zero number.")
            moments = moments_of(rows, weights)
            self._set_fitted(self._seen().merge(moments) if resume else moments)
        return self

    def _rows(self, X: ArrayLike, *, reset: bool) -> Matrix:
        self._refuse_to_centre(X)
        return self._validate_rows(X, reset=reset, accept_sparse=True)

    def _refuse_to_centre(self, X: ArrayLike) -> None:
        if self.with_mean and type(X) is not np.ndarray and sparse.issparse(X):
            raise ValueError("Cannot center sparse matrices: pass `with_mean=False` instead.")

    def _set_fitted(self, moments: Moments) -> None:
        count = moments.count
        mean = moments.mean.copy()
        least, most = count.min(), count.max()
        self.n_samples_seen_ = _as_counts(least if least == most else count)
        if least == 0:
            count = np.where(count > 0, count, np.nan)
            mean[np.isnan(count)] = np.nan
        self.mean_ = mean if self.with_mean or self.with_std else None
        self.var_ = self.scale_ = None
        if self.with_std:
            moments.require_finite_squares()
            moments.require_divisible_spread()
            self.var_ = moments.squares / count
            self.scale_ = np.sqrt(self.var_)
            self.scale_[self.scale_ <= CONSTANT_DEVIATION * np.abs(mean)] = 1
        elif self.with_mean and not np.isfinite(moments.mean).all():
            raise ValueError(MEAN_MESSAGE)
        self._fits_float32 = moments.fits_float32

    def _seen(self) -> Moments:
        """Rebuild the moments of the rows seen so far from the fitted arrays."""
        width = self.n_features_in_
        is_shared = np.ndim(self.n_samples_seen_) == 0
        count_shape = () if is_shared else (width,)
        count = np.full(width, self._fitted("n_samples_seen_", *count_shape))
        mean = variance = np.zeros(width)
        if self.with_mean or self.with_std:
            mean = np.where(count > 0, self._fitted("mean_", width), 0)
        if self.with_std:
            variance = np.where(count > 0, self._fitted("var_", width), 0)
        return Moments(
            rows=0,  # the scaler keeps neither this nor the extremes, and needs neither
            resolution=EPS,
            fits_float32=self._fits_float32,
            count=count,
            mean=mean,
            squares=variance * count,
            low=mean,
            high=mean,
        )

    def _affine(self) -> Affine:
        self._require_fitted()
        width = vars(self).get("n_features_in_")  # unknown if the arrays were set by hand
        if width is None:
            width = len(self._fitted("mean_" if self.with_mean else "scale_", None))
        zeros, ones = filled(0, width), filled(1, width)
        offset = self._fitted("mean_", width) if self.with_mean else zeros
        scale = np.reciprocal(self._fitted("scale_", width)) if self.with_std else ones
        return Affine(offset, scale, zeros)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.with_mean
        return tags


def _as_counts(weights: Any) -> Any:
    """Return sums of weights, a NumPy number or an array, as integers if they are whole."""
    are_whole = (weights < LARGEST_EXACT_COUNT) & (weights % 1 == 0)
    return weights.astype(np.int64 if are_whole.all() else np.float64)


@with_parameters
class MinMaxScaler(Scaler):
    """Map each feature's range in the training data onto `feature_range`.

    The training data never lands outside the range, not even by rounding. NaN is skipped in `fit`
    and kept in `transform`. A float32 result is within 2e-7 (relative) of the exact one.

    Parameters
    ----------
    feature_range : tuple (low, high), default=(0, 1)
        The range to map onto; ``(-1, 1)`` is the textbook form.
    copy : bool, default=True
        If False, `transform` writes its result into X, where that is a writable float array.
    clip : bool, default=False
        Hold new data inside `feature_range` too.

    Attributes
    ----------
    scale_, min_ : ndarray of shape (n_features,)
        The transform is ``X * scale_ + min_``.
    data_min_, data_max_, data_range_ : ndarray of shape (n_features,)
        Of the training data.
    n_samples_seen_ : int

    Examples
    --------
    >>> from fastnn import MinMaxScaler
    >>> MinMaxScaler((-1, 1)).fit_transform([[10], [15], [30]]).ravel()
    array([-1. , -0.5,  1. ])
    """

    feature_range: tuple[float, float] = parameter(FEATURE_RANGE, default=(0, 1))
    _: KW_ONLY
    copy: bool = parameter(BOOLEAN, default=True)
    clip: bool = parameter(BOOLEAN, default=False)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the extremes of each column of X. `y` is ignored."""
        return self._fit(X, resume=False)

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add the rows of X to those seen so far. `y` is ignored."""
        return self._fit(X, resume=hasattr(self, "n_samples_seen_"))

    def transform(self, X: ArrayLike) -> Array:
        """Return X scaled."""
        form = self._affine()
        rows = self._rows_for(form, X)
        ranges = self._fitted("data_range_", rows.shape[1]) if "data_range_" in vars(self) else None
        return scale_columns(rows, form, result_dtype(rows), self.copy, ranges)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return X in the original units."""
        return self._inverse(X, self.copy)

    def _fit(self, X: ArrayLike, *, resume: bool) -> Self:
        with self._fitting():
            rows = self._rows(X, reset=not resume)
            data_min, data_max, has_infinity = column_extremes(rows)
            if has_infinity:
                raise ValueError(INFINITY_MESSAGE)
            count = len(rows)
            fits_float32 = result_dtype(rows) == FLOAT32
            if resume:
                data_min = np.fmin(data_min, self._fitted("data_min_", len(data_min)))
                data_max = np.fmax(data_max, self._fitted("data_max_", len(data_max)))
                count += int(self._fitted("n_samples_seen_"))
                fits_float32 = fits_float32 and self._fits_float32
            self._set_extremes(data_min, data_max)
            self.n_samples_seen_, self._fits_float32 = count, fits_float32
        return self

    def _set_fitted(self, moments: Moments) -> None:
        data_min, data_max = np.where(moments.count > 0, [moments.low, moments.high], np.nan)
        self._set_extremes(data_min, data_max)
        self.n_samples_seen_, self._fits_float32 = moments.rows, moments.fits_float32

    def _set_extremes(self, data_min: Array, data_max: Array) -> None:
        low, high = map(float, self.feature_range)
        if low >= high:
            raise ValueError(
                "Minimum of desired feature range must be smaller than maximum. "
                f"Got {self.feature_range}."
            )
        self.data_min_, self.data_max_ = data_min, data_max
        self.data_range_, self.scale_, self.min_ = range_map(data_min, data_max, low, high)

    def _affine(self) -> Affine:
        scale = self._fitted("scale_", vars(self).get("n_features_in_"))
        width = len(scale)
        offset = filled(0, width)
        shift = self._fitted("min_", width)
        low, high = map(float, self.feature_range)
        if "data_min_" in vars(self):
            offset, shift = offset_form(self._fitted("data_min_", width), scale, shift, low)
        reach = np.inf if self.clip else ROUNDING_REACH * max(abs(low), abs(high))
        return Affine(offset, scale, shift, bounds=(low, high, reach))
