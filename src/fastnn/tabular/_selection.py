"""Calibrates the candidates and chooses among them, from their outputs on held-out rows.

A network's outputs z, before any softmax or exponential, are calibrated to

    c + gain * (z - c) + shift

where c is the best constant's. The gain is the inverse of a temperature, and at 0 it leaves the
constant. The shift makes counts and amounts add up, and quantiles cover their share of the targets.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from fastnn._common.arrays import Array, require_memory
from fastnn.tabular._targets import WeightedTargets

LARGEST_GAIN = 2
LEAST_PROBABILITY = 1e-4  # so that one row cannot decide
TINY = 1e-37  # stands for 0 in a logarithm
GAIN_TOLERANCE = 2e-3
CLEARLY_WORSE = 1.01  # times the least held-out loss
LUCK = 5  # On pure noise, the best of several candidates often has this much evidence.
LEAST_TRUST = 0.1  # So much of the gain always stays, so that the predictions still rank the rows.
OUTPUT_COPIES = 4  # of a classifier's held-out outputs, which its calibration holds at once


class Trial(NamedTuple):
    """A candidate's calibration, which is gain * z + offset, and its held-out predictions."""

    gain: float
    offset: Array
    predictions: Array
    network: Any  # that of the first fold
    raw_loss: float  # before calibration, which would hide overfitting

    def calibrate(self, network: Any) -> None:
        """Fold it into the last layer, so that prediction and export need not know of it."""
        *coefs, last = network.coefs_
        *intercepts, biases = network.intercepts_
        # Two classes share one output, which is the difference of their logits.
        offset = self.offset if len(self.offset) == len(biases) else np.diff(self.offset)
        network.coefs_ = [*coefs, (self.gain * last).astype(last.dtype)]
        network.intercepts_ = [*intercepts, (self.gain * biases + offset).astype(biases.dtype)]


class Judge:
    """Judges predictions for the `held` targets by a regression's `loss`, or else by log loss."""

    def __init__(self, train: WeightedTargets, held: WeightedTargets, loss: Any) -> None:
        self.regression_loss = loss
        self.link = loss.link if loss else "softmax"
        self.levels = loss.value if loss and loss.name == "quantile" else None
        self.y = loss.targets(held.values) if loss else held.values
        self.weights = held.weights
        counted = train.take(np.flatnonzero(train.weights))
        self.range = counted.values.min(axis=0), counted.values.max(axis=0)  # of the predictions
        if loss is None:
            constant = np.bincount(train.values, train.weights) / train.weights.sum()
            n_rows, n_classes = len(self.y), len(constant)
            purpose = f"Calibrating {n_classes:,} classes on {n_rows:,} held-out rows"
            require_memory(OUTPUT_COPIES * 8.0 * n_rows * n_classes, purpose)
        elif loss.resists_outliers:  # For Huber's loss the median is only near the best.
            levels = 0.5 if self.levels is None else self.levels
            constant = _quantiles(loss.targets(counted.values), levels, counted.weights)
        else:
            constant = np.average(counted.values, axis=0, weights=counted.weights)
        self.constant = self._outputs(constant)
        self.baseline = self._predictions(np.tile(self.constant, (len(self.y), 1)))

    def loss(self, predictions: Array, units: Any = 1) -> float:
        if self.regression_loss is None:
            losses = -np.log(predictions.clip(LEAST_PROBABILITY))
        else:
            losses = self.regression_loss.held_out(self.y, predictions)
        return float(np.mean(units * np.average(losses, axis=0, weights=self.weights)))

    def trial(self, networks: list[Any], inputs: list[Any]) -> Trial:
        """Find the calibration with the least loss, from each fold's network and held-out rows."""
        method = "predict" if self.regression_loss else "predict_proba"
        parts = [getattr(each, method)(X) for each, X in zip(networks, inputs, strict=True)]
        z = self._outputs(np.concatenate(parts, dtype=np.float64).reshape(len(self.y), -1))
        del parts

        baseline_loss = self.loss(self.baseline)
        n_rows = self.weights.sum() ** 2 / np.square(self.weights).sum()  # the effective number

        def loss_with(gain: float) -> float:
            return self.loss(self._predictions(gain * z + self._offset(z, gain)))

        def cost_of(gain: float) -> float:
            """A gain of 0 costs as much as one more row, so that a few rows cannot move it far."""
            return loss_with(gain) + baseline_loss / n_rows * (gain - 1) ** 2

        options = {"xatol": GAIN_TOLERANCE}
        best_gain = float(minimize_scalar(cost_of, bounds=(0, LARGEST_GAIN), options=options).x)
        # The evidence against the constant is about χ²(1) on noise. Weak evidence shrinks the gain.
        ratio = baseline_loss / max(loss_with(best_gain), TINY)
        evidence = n_rows * (ratio - 1) * (1 if self.regression_loss else 2 * baseline_loss)
        trust = max(1 - (LUCK / max(evidence, LUCK)) ** 2, LEAST_TRUST)
        gain = best_gain * trust
        offset = self._offset(z, gain)
        predictions = self._predictions(gain * z + offset)
        return Trial(gain, offset, predictions, networks[0], self.loss(self._predictions(z)))

    def picks(self, trials: list[Trial], count: int) -> list[int]:
        """Pick, one at a time and repeats allowed, the candidate that gives the best average."""
        chosen: list[int] = []
        total = np.zeros_like(self.baseline)
        for size in range(1, count + 1):
            losses = [self.loss((total + each.predictions) / size) for each in trials]
            chosen.append(int(np.argmin(losses)))
            total += trials[chosen[-1]].predictions
        return chosen

    def is_past_the_best(self, trials: list[Trial], count: int) -> bool:
        """Whether the loss has begun to rise, and the last candidate adds nothing to the average.

        The first candidate may be of another family, such as a linear one, so it sets no trend.
        """
        losses = [each.raw_loss for each in trials[1:]]
        is_rising = len(losses) > 1 and losses[-1] > max(losses[-2], CLEARLY_WORSE * min(losses))
        return is_rising and len(trials) - 1 not in self.picks(trials, count)

    def _outputs(self, predicted: Array) -> Array:
        return predicted if self.link == "identity" else np.log(predicted.clip(TINY))

    def _predictions(self, z: Array) -> Array:
        """Of a classifier's probabilities, the loss needs only that of the true class."""
        if self.link == "softmax":
            return np.take_along_axis(softmax(z, axis=1), self.y[:, None], axis=1)
        return np.exp(z) if self.link == "exp" else z.clip(*self.range)

    def _offset(self, z: Array, gain: float) -> Array:
        offset = (1 - gain) * self.constant
        return offset + self._shift(gain * z + offset)

    def _shift(self, z: Array) -> Any:
        if self.link == "exp":  # The targets' mean is 1, so each total gets one more average row.
            wanted = np.einsum("i,ik->k", self.weights, self.y)
            found = np.einsum("i,ik->k", self.weights, np.exp(z))
            return np.log((wanted.clip(0) + 1) / (found + 1))
        if self.levels is None:
            return 0
        # The factor leaves a band open even if only one row is held out.
        return _quantiles(self.y - z, self.levels, self.weights) * len(z) / (len(z) + 2)


def _quantiles(values: Array, levels: Any, weights: Array) -> Array:
    """For each column, the point that a new value falls under with the probability in `levels`.

    As in conformal prediction, it falls under the k-th least of n with probability k / (n + 1).
    """
    points = []
    for column, level in zip(values.T, np.broadcast_to(levels, values.shape[1]), strict=True):
        order = column.argsort()
        chances = weights[order].cumsum() / (weights.sum() + weights.mean())
        points.append(np.interp(level, chances, column[order]))
    return np.array(points)
