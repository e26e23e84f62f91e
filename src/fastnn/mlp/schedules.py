"""Learning-rate schedules. A schedule gives each epoch's rate, and says when training is over."""

import math
from collections.abc import Callable

from fastnn._rules import real
from fastnn.mlp.parameters import Parameters

SMALLEST_RATE = 1e-6
LADDER = [2.0**-rung for rung in range(25)]


class Schedule:
    """`factor` scales the initial rate, and is all that `partial_fit` needs to carry on."""

    def __init__(self, model: Parameters, factor: float) -> None:
        self.model, self.factor, self.kind = model, factor, model.learning_rate
        if model.solver == "adam" and self.kind in ("invscaling", "adaptive"):
            self.kind = "constant"  # as in scikit-learn
        if self.kind == "constant":
            self.factor = 1.0

    def rate(self, epoch: int) -> float:
        if callable(self.kind):
            rate = self.kind(epoch)
            real(0).check(rate, "result", "learning_rate")
            return float(rate)
        if self.kind == "cosine":
            self.factor = (1 + math.cos(math.pi * epoch / self.model.max_iter)) / 2
        return self.model.learning_rate_init_ * self.factor

    def advance(self, stale_epochs: int) -> tuple[int, bool]:
        """After an epoch: the count of epochs without a gain to go on from, and whether to stop."""
        model = self.model
        exhausted = stale_epochs > model.n_iter_no_change
        if self.kind == "invscaling":
            self.factor = (model.t_ + 1.0) ** -model.power_t
        elif self.kind == "adaptive" and exhausted and self.rate(0) > SMALLEST_RATE:
            self.factor /= 5
            return 0, False
        elif self.kind == "halving" and stale_epochs:
            self.factor /= 2
            if self.rate(0) < SMALLEST_RATE:
                return stale_epochs, True
        if self.kind in ("cosine", "halving") and not model.early_stopping:
            return stale_epochs, False
        return stale_epochs, exhausted


def largest_stable_rate(loss_after_trial: Callable[[float], float], initial_loss: float) -> float:
    """Go down a halving ladder, to the first rate that gains and that half of it does not beat.

    Too high a rate can also settle, with dead units, so each rung is compared with all below it
    until they only get worse.
    """
    losses: list[float] = []
    for rate in LADDER:
        losses.append(loss_after_trial(rate))
        recent = losses[-4:]
        if len(recent) == 4 and recent[0] < recent[1] < recent[2] < recent[3] < initial_loss:
            break
    best = min(losses)
    if not math.isfinite(best):
        raise ValueError("learning_rate_init='auto' found no stable rate. Scale X and y.")
    return LADDER[losses.index(best)]
