"""One record for each loss. Its formula is in _core/nn/losses.pxd, under its `core_name`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, huber, softmax, xlogy
from sklearn.metrics import d2_pinball_score

from fastnn._common.arrays import Array, Floats
from fastnn._core.nn.checks import is_finite
from fastnn._core.nn.network import link_of

NORMAL_IQR = 1.349  # the interquartile range of a standard normal distribution


class Score(NamedTuple):
    value: float
    error: float = 0  # the standard error that the choice of rows gives it


class Evaluation(NamedTuple):
    loss: float  # without L2
    score: Score


OVERFLOWED = Evaluation(np.nan, Score(np.nan))


def _mean_score(scores: Array, weights: Array | None) -> Score:
    """The mean of a score for each row."""
    mean = np.average(scores, weights=weights)
    shares = 1 / len(scores) if weights is None else weights / weights.sum(dtype=np.float64)
    return Score(float(mean), float(np.sqrt(np.square(shares * (scores - mean)).sum())))


def _around(mean: Array, variance: Any, rng: np.random.Generator) -> tuple[Array, float]:
    size = max(1, 1e-3 * float(np.abs(mean).max()))  # float32 must tell a target from its mean
    targets = mean + size * np.sqrt(variance) * rng.choice([-1, 1], mean.shape)
    return np.ascontiguousarray(targets, np.float32), size


@dataclass(frozen=True)
class Loss:
    value: Any = None  # of the loss's parameter

    name: ClassVar[str]
    classifies: ClassVar[bool] = False
    is_custom: ClassVar[bool] = False
    resists_outliers: ClassVar[bool] = False  # so they must not set the target's scale either
    parameter: ClassVar[str | None] = None  # the regressor's name for `value`

    @property
    def core_name(self) -> str:
        return self.name

    @cached_property
    def link(self) -> str:
        """From logits to predictions: a model's `out_activation_`."""
        return link_of(self.core_name)

    def core_parameters(self, n_outputs: int) -> Floats | None:
        return None if self.value is None else np.full(n_outputs, self.value, np.float32)

    def reported_share(self, n_outputs: int) -> float:
        """scikit-learn reports errors averaged over outputs, though it descends on their sum."""
        return 1 / n_outputs if self.link == "identity" else 1

    def targets(self, y: Array) -> Array:
        """Check y, of shape (rows, targets), and return a column for each output."""
        return y

    @property
    def degree(self) -> float:
        """Scaling y and the predictions by s scales `held_out` by s to this power."""
        return 2

    def held_out(self, y: Array, predicted: Array) -> Array:
        """A regression's loss for each row and output, as scikit-learn's metrics define it."""
        raise NotImplementedError

    def center_and_scale(self, y: Array, mean: Array, deviation: Array) -> tuple[Array, Array]:
        """The loss trains best on (y - center) / scale. A constant target's scale may be 0."""
        if self.link == "exp":
            return np.zeros_like(mean), np.abs(y).mean(axis=0)
        if not self.resists_outliers:
            return mean, deviation
        lower, median, upper = np.quantile(y, [0.25, 0.5, 0.75], axis=0)
        # A target that is mostly one value takes its scale from the other values.
        typical = np.ma.filled(np.ma.median(np.ma.masked_equal(np.abs(y - median), 0), axis=0), 0)
        return median, np.where(upper > lower, (upper - lower) / NORMAL_IQR, typical)

    def score(self, truth: Array, predicted: Array, weights: Array | None) -> Score:
        """scikit-learn's `r2_score`, whose checks take longer than a small epoch."""
        truth = truth.astype(np.float64)
        squares = (truth - predicted) ** 2
        spread = np.average((truth - np.average(truth, 0, weights)) ** 2, axis=0, weights=weights)
        residual = np.average(squares, axis=0, weights=weights)
        unexplained = np.divide(residual, spread, out=(residual > 0) * 1.0, where=spread > 0)
        by_row = (squares / np.where(spread > 0, spread, np.inf)).mean(axis=1)
        return Score(float(1 - unexplained.mean()), _mean_score(by_row, weights).error)

    def sample(self, logits: Array, rng: np.random.Generator) -> tuple[Array, float]:
        """Targets drawn from the model, and their errors' size in its own deviations.

        Natural gradient takes only a loss that has this.
        """
        raise NotImplementedError

    def _require(self, holds: Any, wanted: str, y: Array) -> Array:
        if not holds:
            raise ValueError(f"loss={self.name!r} needs y that is {wanted}, but y has {y.min()}.")
        return y


class SoftmaxLog(Loss):
    name, classifies = "softmax_log", True

    def score(self, truth: Array, predicted: Array, weights: Array | None) -> Score:
        return _mean_score(predicted == truth, weights)

    def sample(self, logits: Array, rng: np.random.Generator) -> tuple[Array, float]:
        edges = softmax(logits, axis=1)[:, :-1].cumsum(axis=1)
        return (edges < rng.random((len(logits), 1))).sum(axis=1, dtype=np.intp), 1


class LogisticLog(Loss):
    name, classifies = "logistic_log", True

    def score(self, truth: Array, predicted: Array, weights: Array | None) -> Score:
        return _mean_score(((predicted > 0.5) == truth).all(axis=1), weights)

    def sample(self, logits: Array, rng: np.random.Generator) -> tuple[Array, float]:
        mean = expit(logits)
        return _around(mean, mean * (1 - mean), rng)


class SquaredError(Loss):
    """Fits the mean."""

    name = "squared_error"

    def held_out(self, y: Array, predicted: Array) -> Array:
        return np.square(y - predicted)

    def sample(self, logits: Array, rng: np.random.Generator) -> tuple[Array, float]:
        return _around(logits, 1, rng)


class AbsoluteError(Loss):
    """Fits the median."""

    name, resists_outliers = "absolute_error", True
    degree = 1

    def held_out(self, y: Array, predicted: Array) -> Array:
        return np.abs(y - predicted)

    def sample(self, logits: Array, rng: np.random.Generator) -> tuple[Array, float]:
        return _around(logits, 1, rng)[0], 1


class Huber(Loss):
    """Squared up to `huber_delta` and absolute beyond, so that outliers pull less."""

    name, parameter = "huber", "huber_delta"
    resists_outliers = True

    def held_out(self, y: Array, predicted: Array) -> Array:
        return huber(self.value, y - predicted)


class Quantile(Loss):
    """The pinball loss, which fits each level in `quantile`."""

    name, resists_outliers = "quantile", True
    parameter = "quantile"
    degree = 1

    def held_out(self, y: Array, predicted: Array) -> Array:
        return (y - predicted) * (np.asarray(self.value) - (y < predicted))

    def targets(self, y: Array) -> Array:
        if not np.ndim(self.value):
            return y
        if y.shape[1] > 1:
            raise ValueError(f"A list of levels in quantile is for one target, not {y.shape[1]}.")
        return y.repeat(len(self.value), axis=1)

    def score(self, truth: Array, predicted: Array, weights: Array | None) -> Score:
        """D² of the pinball loss, averaged over the outputs."""
        if np.ndim(self.value):
            predicted = np.take_along_axis(predicted, uncrossing(predicted, self.value), axis=1)
        levels = np.broadcast_to(self.value, truth.shape[1])
        scores = [
            d2_pinball_score(y, column, sample_weight=weights, alpha=level)
            for y, column, level in zip(truth.T, predicted.T, levels, strict=True)
        ]
        return Score(float(np.mean(scores)))


def uncrossing(outputs: Array, levels: Any) -> Array:
    """For each row and level, which output to give it so that no quantiles cross.

    Sorting them never raises the pinball loss (Chernozhukov, Fernández-Val and Galichon, 2010).
    """
    return outputs.argsort(axis=1)[:, np.argsort(np.argsort(np.asarray(levels)))]


class Poisson(Loss):
    """For counts. Like the next two it predicts through an exponential."""

    name, degree = "poisson", 1

    def held_out(self, y: Array, predicted: Array) -> Array:
        return 2 * (xlogy(y, y / predicted) - y + predicted)

    def targets(self, y: Array) -> Array:
        return self._require(y.min() >= 0, "not negative", y)

    def sample(self, logits: Array, rng: np.random.Generator) -> tuple[Array, float]:
        mean = np.exp(logits)
        return _around(mean, mean, rng)


class Gamma(Loss):
    """For positive amounts, whose errors grow with their size."""

    name, degree = "gamma", 0

    def held_out(self, y: Array, predicted: Array) -> Array:
        return 2 * (np.log(predicted / y) + y / predicted - 1)

    def targets(self, y: Array) -> Array:
        return self._require(y.min() > 0, "positive", y)


class Tweedie(Loss):
    """For amounts that are often 0. Its variance follows the mean to the `tweedie_power`."""

    name = "tweedie"
    parameter = "tweedie_power"

    @property
    def core_name(self) -> str:
        return {1: Poisson.name, 2: Gamma.name}.get(self.value, self.name)

    @property
    def degree(self) -> float:
        return 2 - self.value

    def held_out(self, y: Array, predicted: Array) -> Array:
        if self.value in (1, 2):
            return REGRESSION_LOSSES[self.core_name]().held_out(y, predicted)
        a, b = 1 - self.value, 2 - self.value
        return 2 * (np.maximum(y, 0) ** b / (a * b) - y * predicted**a / a + predicted**b / b)

    def targets(self, y: Array) -> Array:
        if self.value >= 2:
            return self._require(y.min() > 0, f"positive at tweedie_power={self.value}", y)
        return self._require(self.value <= 0 or y.min() >= 0, "not negative", y)


class NotFiniteError(ValueError):
    """A loss function returned NaN or infinity for finite outputs."""


class CustomLoss(Loss):
    """The user's function, which is `value`: (y, outputs) -> (each row's loss, its gradient)."""

    name, is_custom = "custom", True

    def core_parameters(self, n_outputs: int) -> None:
        return None

    def reported_share(self, n_outputs: int) -> float:
        return 1

    def score(self, truth: Array, predicted: Array, weights: Array | None) -> Score:
        return _mean_score(-self.of_rows(truth, np.arange(len(truth)), predicted)[0], weights)

    def of_rows(self, y: Array, rows: Array, outputs: Array) -> tuple[Array, Array]:
        """Call the function on arrays of its own, and check what it returns."""
        if not is_finite(outputs):  # training has diverged, and will say so
            return np.full(len(rows), np.nan), np.zeros(outputs.shape)
        try:
            result = self.value(y.take(rows, axis=0), outputs.astype(y.dtype))
        except Exception as error:
            raise ValueError(f"{self} raised {error!r}.") from error
        try:
            losses, gradient = (np.asarray(part, np.float64, "C") for part in result)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self} must return two arrays: losses and gradients.") from error
        if (losses.shape, gradient.shape) != (rows.shape, outputs.shape):
            raise ValueError(
                f"{self} must return losses of shape {rows.shape} and gradients of shape "
                f"{outputs.shape}, but returned {losses.shape} and {gradient.shape}. The width of "
                "the outputs is n_outputs, which by default is that of y."
            )
        if not (is_finite(losses) and is_finite(gradient)):
            part = "a gradient" if is_finite(losses) else "a loss"
            raise NotFiniteError(f"{self} returned {part} that is NaN or infinite.")
        return losses, gradient

    def __str__(self) -> str:
        return f"The loss function {getattr(self.value, '__name__', self.value)}"


REGRESSION_LOSSES: dict[str, type[Loss]] = {
    loss.name: loss
    for loss in (SquaredError, AbsoluteError, Huber, Quantile, Poisson, Gamma, Tweedie)
}
_BY_LINK = {loss.link: loss for loss in (SoftmaxLog(), LogisticLog(), SquaredError(), Poisson())}


def loss_with_link(link: Any) -> Loss:
    """Prediction needs no more of a loss than its link."""
    if not isinstance(link, str) or link not in _BY_LINK:
        raise ValueError(f"out_activation_ cannot be {link!r}.")
    return _BY_LINK[link]
