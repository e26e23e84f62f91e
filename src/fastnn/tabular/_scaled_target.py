"""ScaledTargetRegressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array, check_weights
from fastnn._estimator import Estimator, check_parameters
from fastnn._rules import Rule
from fastnn._warnings import warn
from fastnn.mlp._fitted import loss_of
from fastnn.mlp._losses import Loss
from fastnn.tabular._ensemble import EnsembleRegressor
from fastnn.tabular._targets import read_numbers
from fastnn.tabular._whitening import moments

NORMAL_IQR = 1.349  # in standard deviations
TAIL = 0.02  # of the targets at each end
SWAMPED = 10  # how many times the tails must multiply the deviation, for a warning


class ScaledTargetRegressor(RegressorMixin, MetaEstimatorMixin, Estimator):
    """Train an ensemble on ``(y - center_) / scale_``, in the way that suits its loss.

    Squared error takes the mean and the standard deviation. A loss with a log link only divides
    by the mean, and `scale_` is then set so that the training predictions add up to the targets.
    The others, which outliers should not move, take the median and the deviation
    that a normal distribution with the same quartiles has.

    Parameters
    ----------
    regressor : EnsembleRegressor

    Attributes
    ----------
    regressor_ : EnsembleRegressor
        The fitted clone.
    center_, scale_ : ndarray of shape (1,) or (n_targets,)
    """

    _rules = {  # noqa: RUF012
        "regressor": Rule(
            "an EnsembleRegressor", lambda value: isinstance(value, EnsembleRegressor)
        )
    }

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Fit as `EnsembleRegressor.fit` does."""
        with self._fitting():
            self._is_column = np.shape(y)[1:] == (1,) if hasattr(y, "shape") else False
            values = self._read(y)
            weights = check_weights(sample_weight, len(values))
            rows = np.arange(len(values))
            rows = rows if weights is None or not weights.any() else rows[weights > 0]
            counted = values.reshape(len(values), -1)[rows]
            check_parameters(self.regressor)
            loss = loss_of(self.regressor.estimator)
            loss.targets(counted)  # refuses in the user's own units
            given, values = values, np.repeat(values[rows[:1]], len(values), axis=0)
            values[rows] = given[rows]  # a weightless row may hold any placeholder
            self.center_, self.scale_ = _center_and_scale(counted, loss)
            if loss.name == "squared_error":
                _warn_of_outliers(counted, y.index[rows] if hasattr(y, "iloc") else rows)
            y_val = None if y_val is None else self._scaled(self._read(y_val))
            self.regressor_ = clone(self.regressor).fit(
                X, self._scaled(values), weights, X_val=X_val, y_val=y_val
            )
            if loss.link == "exp":  # on amounts that are mostly 0, the networks fall short in total
                predicted = self.regressor_.predict(X).reshape(len(values), -1) * self.scale_
                wanted, found = (
                    np.average(a.reshape(len(a), -1), 0, weights) for a in (values, predicted)
                )
                self.scale_ *= np.divide(
                    wanted, found, out=np.ones_like(found), where=wanted * found > 0
                )
        return self

    def predict(self, X: Any) -> Array:
        """Return the predictions: a column for each target, or level of `quantile`, if several."""
        if "regressor_" not in vars(self):
            check_is_fitted(self)
        predicted = self.regressor_.predict(X) * self.scale_ + self.center_
        return predicted.reshape(len(predicted), -1) if self._is_column else predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² or, for quantiles, D² of the pinball loss."""
        check_is_fitted(self)
        return self.regressor_.score(X, self._scaled(self._read(y)), sample_weight)

    @property
    def n_features_in_(self) -> int:
        return self.regressor_.n_features_in_

    def _read(self, y: Any) -> Array:
        return read_numbers(np.ravel(y) if np.asarray(y).shape[1:] == (1,) else y, self)

    def _scaled(self, y: Array) -> Array:
        if np.prod(y.shape[1:]) != len(self.scale_):
            raise ValueError(f"The model has {len(self.scale_)} target(s), not shape {y.shape}.")
        return (y - self.center_) / self.scale_

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.regressor)


def _center_and_scale(y: Array, loss: Loss) -> tuple[Array, Array]:
    center, scale = moments(y)
    if loss.link == "exp":
        center, scale = np.zeros_like(center), np.abs(y).mean(axis=0)
    elif loss.resists_outliers:
        lower, center, upper = np.quantile(y, [0.25, 0.5, 0.75], axis=0)
        scale = np.where(upper > lower, (upper - lower) / NORMAL_IQR, _typical_distance(y, center))
    return center, np.where((scale > 0) & (scale < np.inf), scale, 1)


def _typical_distance(y: Array, center: Array) -> Array:
    """For a target that is mostly one value: the median distance of the others from it."""
    distances = np.ma.masked_equal(np.abs(y - center), 0)
    return np.ma.filled(np.ma.median(distances, axis=0), 0)


def _warn_of_outliers(y: Array, names: Any) -> None:
    """Squared error spends itself on a few targets that hold nearly all the variance."""
    bulk = y.clip(*np.quantile(y, [TAIL, 1 - TAIL], axis=0, method="nearest"))
    for target in np.flatnonzero(moments(y)[1] > SWAMPED * moments(bulk)[1])[:1]:
        median = np.median(y[:, target])
        row = np.abs(y[:, target] - median).argmax()
        warn(
            f"The target in row {names[row]} is {y[row, target]:g}, and the median is {median:g}. "
            "Such outliers swamp the squared error of all other rows. Correct them, or use "
            "tabular_pipeline('regressor', loss='huber')."
        )
