"""Learning-rate schedules. A schedule gives each epoch's rate, and says when training is over."""

import math

from fastnn._rules import real
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import SOLVERS

SCHEDULES = ("constant", "invscaling", "adaptive", "cosine", "halving")
SMALLEST_RATE = 1e-6


class Schedule:
    """`factor` scales the initial rate."""

    def __init__(self, settings: Settings, initial_rate: float, factor: float) -> None:
        self.settings, self.initial_rate, self.kind = settings, initial_rate, settings.learning_rate
        if self.kind in SOLVERS[settings.solver].ignored_schedules:
            self.kind = "constant"
        self.factor = 1.0 if self.kind == "constant" else factor

    @property
    def lasting_factor(self) -> float:
        """All that `partial_fit` needs to carry on."""
        return self.factor if self.kind in ("invscaling", "adaptive") else 1.0

    def rate(self, epoch: int) -> float:
        if callable(self.kind):
            rate = self.kind(epoch)
            real(0).check(rate, "result", "learning_rate")
            return float(rate)
        if self.kind == "cosine":
            self.factor = (1 + math.cos(math.pi * epoch / self.settings.max_iter)) / 2
        return self.initial_rate * self.factor

    def advance(self, stale_epochs: int, rows_seen: int) -> tuple[int, bool]:
        """After an epoch: the count of epochs without a gain to go on from, and whether to stop."""
        settings = self.settings
        exhausted = stale_epochs > settings.n_iter_no_change
        if self.kind == "invscaling":
            self.factor = (rows_seen + 1.0) ** -settings.power_t
        elif self.kind == "adaptive" and exhausted and self.rate(0) > SMALLEST_RATE:
            self.factor /= 5
            return 0, False
        elif self.kind == "halving" and stale_epochs:
            self.factor /= 2
            if self.rate(0) < SMALLEST_RATE:
                return stale_epochs, True
        if self.kind in ("cosine", "halving") and not settings.early_stopping:
            return stale_epochs, False
        return stale_epochs, exhausted
