"""When training has stopped gaining, which epoch to keep, and when it has diverged."""

import math

import numpy as np

from fastnn._arrays import Floats
from fastnn.mlp._data.targets import Targets
from fastnn.mlp._solvers import Solver
from fastnn.mlp._training.validation import Evaluation
from fastnn.mlp._weights import Weights, is_finite

TIE = 0.5  # scores within so many standard errors cannot be told apart
RUNAWAY = 1e4  # a loss so many times the targets' size, with a weight this large, has diverged


class Best:
    """The least of some losses so far."""

    def __init__(self, tol: float, value: float = math.inf, has_units: bool = False) -> None:
        """A loss that `has_units` may be tiny throughout, so below 1 its `tol` is relative."""
        self.tol, self.value, self.has_units = tol, value, has_units

    def gains(self, loss: float) -> bool:
        """Record a loss, and say whether it beats all before it by `tol`."""
        gained = loss <= self.value - self.tol
        if self.has_units:
            gained |= loss < self.value - self.tol * abs(self.value)
        self.value = min(self.value, loss)
        return gained


class EarlyStopping:
    """Accuracy can stay flat while a network learns, so the loss has a say beside the score.

    Among the epochs whose scores cannot be told from the best, the least loss is kept.
    """

    def __init__(self, tol: float, by_score_alone: bool) -> None:
        self.least_error = Best(tol, has_units=by_score_alone)  # an error is minus a score
        self.least_loss = Best(tol)
        self.by_score_alone = by_score_alone
        self.kept: Evaluation | None = None
        self.weights: Floats | None = None

    def gains(self, evaluation: Evaluation) -> bool:
        """Record an epoch, and say whether it is worth waiting for more."""
        by_score = self.least_error.gains(-evaluation.score.value)
        by_loss = self.least_loss.gains(evaluation.loss)
        return by_score or (by_loss and not self.by_score_alone)

    def keeps(self, evaluation: Evaluation, weights: Weights) -> bool:
        """Keep a copy of the recorded epoch's weights, if it is the best so far."""
        kept, score = self.kept, evaluation.score
        if kept is not None:
            least_good = -self.least_error.value - TIE * score.error
            has_less_loss = evaluation.loss < kept.loss and not self.by_score_alone
            if score.value < least_good or not (has_less_loss or kept.score.value < least_good):
                return False
        self.kept, self.weights = evaluation, weights.slots[0].copy()
        return True


def has_diverged(loss: float, solver: Solver, targets: Targets) -> bool:
    weights = solver.weights
    if not (math.isfinite(loss) and is_finite(solver.watched())):
        return True
    return bool(
        loss > RUNAWAY
        and np.abs(weights.slots[0, : weights.coefs_size]).max() > RUNAWAY
        and loss > RUNAWAY * np.square(targets.values, dtype=np.float64).mean()
    )
