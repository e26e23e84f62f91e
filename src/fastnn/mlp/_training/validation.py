"""Holding rows out, the loss and score on them, and early stopping by those."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from fastnn._common.arrays import Array
from fastnn._common.losses import OVERFLOWED, Evaluation
from fastnn._common.rows import pieces_of
from fastnn._core.nn.network import NetworkView
from fastnn._core.nn.prediction import Overflow, predict
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._data.inputs import is_lazy
from fastnn.mlp._data.schema import Targets
from fastnn.mlp._network import Arrays
from fastnn.mlp._settings import Settings
from fastnn.mlp._weights import copies

TIE = 0.5  # scores within so many standard errors cannot be told apart


def weighted_rows(targets: Targets) -> Array | None:
    """The rows whose weight is not 0, or None for all."""
    weights = targets.weights
    return None if weights is None or weights.all() else np.flatnonzero(weights)


def hold_out(
    settings: Settings, targets: Targets, rng_for_split: Callable[[int], np.random.RandomState]
) -> tuple[Array, Array]:
    """Return the rows to train on and those held out, as scikit-learn draws them."""
    values, rows = targets.values, weighted_rows(targets)
    rows = np.arange(len(values)) if rows is None else rows
    n_held = math.ceil(settings.validation_fraction * len(rows))
    if not 2 <= n_held < len(rows):
        raise ValueError(
            f"The validation set is too small or too large: it needs 2 rows, and has {n_held} of "
            f"the {len(rows)} whose weight is not zero. Change validation_fraction, or pass X_val "
            "and y_val."
        )
    is_binary = settings.loss.classifies and values.shape[1:] == (1,)
    train, held = train_test_split(
        rows,
        test_size=settings.validation_fraction,
        stratify=values[rows, 0] > 0 if is_binary else None,
        random_state=rng_for_split(len(rows)),
    )
    return train, np.sort(held)


class Validation:
    """Some rows of a feed, without augmentation. Lazy ones are made again for each evaluation."""

    def __init__(self, feed: Feed, rows: Array) -> None:
        self.feed, self.rows, self.targets = feed, rows, feed.targets.take(rows)
        self.chunks = None if is_lazy(feed.source.X) else [feed.plain(rows)]

    def __call__(self, network: NetworkView) -> Evaluation:
        feed, loss, (truth, weights) = self.feed, self.feed.settings.loss, self.targets
        chunks = self.chunks or map(feed.plain, pieces_of(self.rows, feed.source.chunk_rows))
        output = "argmax" if truth.ndim == 1 else "linked"
        try:
            parts = [
                predict(network, data, output, rows, not loss.is_custom) for data, rows in chunks
            ]
        except Overflow:
            return OVERFLOWED
        if loss.is_custom:  # the core cannot compute it, but its score is minus its mean
            score = loss.score(truth, np.concatenate(parts), weights)
            return Evaluation(-score.value, score)
        predicted, losses = map(np.concatenate, zip(*parts, strict=True))
        total = len(truth) if weights is None else weights.sum(dtype=np.float64)
        mean = float(losses.sum() / total) * loss.reported_share(truth[0].size)
        return Evaluation(mean, loss.score(truth, predicted, weights))


class EarlyStopping(NamedTuple):
    """Accuracy can stay flat while a network learns, so the loss has a say beside the score.

    Among the epochs whose scores cannot be told from the best, the one of least loss is kept. A
    scorer's standard error is not known, so there only equal scores are ties.
    """

    best_score: float = -math.inf
    least_loss: float = math.inf
    # Of the epoch that is kept:
    epoch: int | None = None  # counted from 1
    score: float | None = None
    loss: float = math.inf
    arrays: Arrays | None = None

    def gains(self, evaluation: Evaluation, settings: Settings) -> bool:
        """Whether an epoch beats all before it by `tol`."""
        has_better_score = evaluation.score.value >= self.best_score + settings.tol
        return has_better_score or evaluation.loss <= self.least_loss - settings.tol

    def after(self, evaluation: Evaluation, epoch: int, arrays: Arrays) -> "EarlyStopping":
        loss, (score, error) = evaluation
        best, least = max(self.best_score, score), min(self.least_loss, loss)
        if self.score is not None:
            worst_tie = best - TIE * error
            if score < worst_tie or not (loss < self.loss or self.score < worst_tie):
                return self._replace(best_score=best, least_loss=least)
        return EarlyStopping(best, least, epoch, score, loss, copies(arrays))
