"""Watches the losses: validation, patience, the best epoch, and divergence."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split

from fastnn._arrays import Array
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import Network
from fastnn._core.nn.prediction import Overflow, predict
from fastnn.mlp.parameters import Parameters
from fastnn.mlp.targets import Targets
from fastnn.mlp.weights import Weights

RUNAWAY = 1e4  # a loss so many times the targets' size, with a weight this large, has diverged


class Validation(NamedTuple):
    data: Dataset
    rows: Array | None
    targets: Targets  # of those rows

    def evaluate(self, model: Parameters, network: Network) -> tuple[float, float]:
        """Return the loss, without L2, and the estimator's score. NaN if the outputs overflow."""
        truth, weights = self.targets
        output = "argmax" if truth.ndim == 1 else "linked"
        try:
            predicted, losses = predict(network, self.data, output, self.rows, True)
        except Overflow:
            return math.nan, math.nan
        total = len(truth) if weights is None else weights.sum(dtype=np.float64)
        loss = float(losses.sum() / total) * model._reported_share
        if not is_classifier(model):
            return loss, _r2(truth, predicted, weights)
        right = predicted == truth if truth.ndim == 1 else ((predicted > 0.5) == truth).all(axis=1)
        return loss, float(np.average(right, weights=weights))


def _r2(truth: Array, predicted: Array, weights: Array | None) -> float:
    """scikit-learn's `r2_score`, whose checks take longer than a small epoch."""
    truth = truth.astype(np.float64)
    residual = np.average((truth - predicted) ** 2, axis=0, weights=weights)
    spread = np.average((truth - np.average(truth, 0, weights)) ** 2, axis=0, weights=weights)
    unexplained = np.divide(residual, spread, out=(residual > 0) * 1.0, where=spread > 0)
    return float(1 - unexplained.mean())


def hold_out(model: Parameters, targets: Targets, rng: np.random.RandomState) -> list[Array]:
    """Training and validation rows, drawn as scikit-learn's MLP draws them."""
    binary = is_classifier(model) and model.n_outputs_ == 1
    train, held = train_test_split(
        np.arange(len(targets.values)),
        test_size=model.validation_fraction,
        stratify=targets.values[:, 0] > 0 if binary else None,
        random_state=rng,
    )
    if len(held) < 2:
        raise ValueError(
            "The validation set is too small: it needs 2 rows. Raise validation_fraction, or "
            "pass X_val and y_val."
        )
    if targets.weights is not None and not all(targets.weights[r].any() for r in (train, held)):
        raise ValueError(
            "The split for early_stopping left one side with sample weights that are all zero. "
            "Drop the rows of weight zero, or pass X_val and y_val."
        )
    return [train, held]


def count_stale(model: Parameters, stale_epochs: int, score: float | None) -> int:
    """Record an epoch's result. Return how many epochs in a row have gained less than `tol`."""
    if score is None:
        gained = model.loss_ <= model.best_loss_ - model.tol
        model.best_loss_ = min(model.best_loss_, model.loss_)
    else:
        gained = score >= model.best_validation_score_ + model.tol
        model.best_validation_score_ = max(model.best_validation_score_, score)
        model.validation_scores_.append(score)
    return 0 if gained else stale_epochs + 1


def has_diverged(loss: float, weights: Weights, targets: Targets) -> bool:
    largest = np.maximum(weights.slots[0].max(), -weights.slots[0].min())
    if not (math.isfinite(loss) and math.isfinite(largest)):
        return True
    return bool(
        loss > RUNAWAY
        and np.abs(weights.slots[0, : weights.coefs_size]).max() > RUNAWAY
        and loss > RUNAWAY * np.square(targets.values, dtype=np.float64).mean()
    )
