"""Holding rows out, and the loss and score on them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from fastnn._arrays import Array
from fastnn._core.nn.network import Network
from fastnn._core.nn.prediction import Overflow, predict
from fastnn.mlp._data.feed import Rows
from fastnn.mlp._data.targets import Targets
from fastnn.mlp._losses import Loss, Score
from fastnn.mlp._settings import Settings


class Evaluation(NamedTuple):
    loss: float  # without L2
    score: Score


OVERFLOWED = Evaluation(math.nan, Score(math.nan))


def evaluate(network: Network, loss: Loss, chunks: Iterable[Rows], targets: Targets) -> Evaluation:
    """`targets` are those of the chunks' rows, one chunk after the other."""
    truth, weights = targets
    output = "argmax" if truth.ndim == 1 else "linked"
    try:
        parts = [predict(network, data, output, order, True) for data, order in chunks]
    except Overflow:
        return OVERFLOWED
    predicted, losses = map(np.concatenate, zip(*parts, strict=True))
    total = len(truth) if weights is None else weights.sum(dtype=np.float64)
    mean = float(losses.sum() / total) * loss.reported_share(truth[0].size)
    return Evaluation(mean, loss.score(truth, predicted, weights))


def hold_out(settings: Settings, targets: Targets, rng: np.random.RandomState) -> list[Array]:
    """Training and validation rows, drawn as scikit-learn's MLP draws them."""
    binary = settings.loss.classifies and targets.values.shape[1:] == (1,)
    train, held = train_test_split(
        np.arange(len(targets.values)),
        test_size=settings.validation_fraction,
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
    return [train, np.sort(held)]
