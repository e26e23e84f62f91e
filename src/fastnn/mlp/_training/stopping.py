"""When training has stopped gaining, which epoch to keep, and when it has diverged."""

import math

import numpy as np

from fastnn._arrays import Floats
from fastnn.mlp._data.targets import Targets
from fastnn.mlp._training.validation import Evaluation
from fastnn.mlp.weights import Weights

RUNAWAY = 1e4  # a loss so many times the targets' size, with a weight this large, has diverged


class Best:
    """The least of some losses so far."""

    def __init__(self, tol: float, value: float = math.inf) -> None:
        self.tol, self.value = tol, value

    def gains(self, loss: float) -> bool:
        """Record a loss, and say whether it beats all before it by `tol`."""
        gained = loss <= self.value - self.tol
        self.value = min(self.value, loss)
        return gained


class EarlyStopping:
    def __init__(self, tol: float, by_score_alone: bool) -> None:
        self.score, self.loss, self.by_score_alone = Best(tol), Best(tol), by_score_alone
        self.kept: Evaluation | None = None
        self.weights: Floats | None = None

    def gains(self, evaluation: Evaluation) -> bool:
        return self.score.gains(-evaluation.score.value)

    def keeps(self, evaluation: Evaluation, weights: Weights) -> bool:
        """Keep a copy of this epoch's weights, if it is the best so far."""
        if self.kept is not None and not evaluation.score.value > self.kept.score.value:
            return False
        self.kept, self.weights = evaluation, weights.slots[0].copy()
        return True


def has_diverged(loss: float, weights: Weights, targets: Targets) -> bool:
    largest = np.maximum(weights.slots[0].max(), -weights.slots[0].min())
    if not (math.isfinite(loss) and math.isfinite(largest)):
        return True
    return bool(
        loss > RUNAWAY
        and np.abs(weights.slots[0, : weights.coefs_size]).max() > RUNAWAY
        and loss > RUNAWAY * np.square(targets.values, dtype=np.float64).mean()
    )
