"""Learning-rate schedules. A schedule gives each epoch's rate, and says when training is over."""

import math
from collections.abc import Callable

from fastnn._rules import real
from fastnn.mlp.parameters import Parameters

SMALLEST_RATE = 1e-6
LADDER = [2.0**-rung for rung in range(25)]
SETBACK = 1.2  # a trial's loss over that of a lower rate, beyond noise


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
    """Go down a halving ladder until training is merely slow, then up while the loss falls.

    A rate far too high can reach a low loss by luck, so once the loss has halved, nothing above a
    setback counts.
    """
    losses: list[float] = []
    for rate in LADDER:
        losses.append(loss_after_trial(rate))
        last, halfway = losses[-4:], (min(losses) + initial_loss) / 2
        if len(last) == 4 and last == sorted(last) and halfway < last[3] < initial_loss:
            break
    best = len(losses) - 1
    for rung in reversed(range(best)):
        if losses[rung] > SETBACK * losses[best] and losses[best] < initial_loss / 2:
            break
        if losses[rung] < losses[best]:
            best = rung
    if not math.isfinite(losses[best]):
        raise ValueError("learning_rate_init='auto' found no stable rate. Scale X and y.")
    return LADDER[best]
