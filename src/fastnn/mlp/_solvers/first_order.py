"""The solvers whose whole step is an update rule of the core, in _core/nn/optimizers.pxd."""

from functools import cached_property

from fastnn._common.arrays import Array
from fastnn._core.nn.checks import is_finite
from fastnn._core.nn.training import Optimizer, count_state_slots
from fastnn.mlp._data.feed import Batches, Feed
from fastnn.mlp._network import Arrays
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers.base import LossSums, Solver


class FirstOrder(Solver):
    @classmethod
    def optimizer(cls, settings: Settings, rate: float) -> Optimizer:
        """The rule and its own settings. `record` adds the penalties."""
        raise NotImplementedError

    @classmethod
    def count_states(cls, settings: Settings) -> int:
        return count_state_slots(cls.optimizer(settings, 0).rule)

    @cached_property
    def record(self) -> Optimizer:
        settings = self.settings
        return self.optimizer(settings, 0)._replace(
            alpha=settings.alpha,
            input_l1=settings.input_l1,
            weight_decay=settings.weight_decay,
            lock_free=self.lock_free,
            touched_only=self.touched_only,
        )

    def train(self, feed: Feed, batches: Batches, rate: float) -> LossSums:
        if rate != self.record.rate:
            self.record = self.record._replace(rate=rate)
        return self.trainer.train(batches.data, batches.order, batches.size, self.record)

    def state(self) -> list[Arrays]:
        # An adaptive rule, which has an epsilon, keeps squared gradients last and divides by them.
        if self.record.epsilon and not is_finite(self._watched_squares):
            raise ValueError(f"{self.name}'s squared gradients overflow float32. Scale X and y.")
        return self.states

    @cached_property
    def _watched_squares(self) -> Array:
        return self.watched(len(self.states))


class Adam(FirstOrder):
    """Kingma and Ba's, in scikit-learn's form."""

    name = "adam"
    ignored_schedules = ("invscaling", "adaptive")  # as in scikit-learn

    @classmethod
    def optimizer(cls, settings: Settings, rate: float) -> Optimizer:
        return Optimizer("adam", rate, settings.beta_1, settings.beta_2, settings.epsilon)

    def watched(self, slot: int) -> Array:
        """A step is bounded by the rate, so `coefs_` stay finite while the squared gradients do.

        Sparse Adam's first layer is too large to search, and cannot fail without the later ones.
        """
        if slot == 0 and self.record.rate < 1e20:
            return self._all_but_coefs
        return self.weights.slots[slot, self.weights.first_layer_size * self.touched_only :]

    @cached_property
    def _all_but_coefs(self) -> Array:
        return self.weights.slots[0, self.weights.coefs_size :]


class SparseAdam(Adam):
    """Adam for text and other wide, sparse X: it steps only on the features that a batch holds."""

    name = "sparse_adam"
    touched_only = True


class SGD(FirstOrder):
    """Stochastic gradient descent with `momentum`."""

    name = "sgd"

    @classmethod
    def optimizer(cls, settings: Settings, rate: float) -> Optimizer:
        rule = "nesterov" if settings.nesterovs_momentum else "momentum"
        return Optimizer(rule, rate, settings.momentum)


class Hogwild(FirstOrder):
    """Lock-free parallel SGD for sparse input, without momentum. Results vary from run to run."""

    name = "hogwild"
    lock_free = touched_only = True
    default_rate = "auto"

    @classmethod
    def check(cls, settings: Settings) -> None:
        if settings.loss.is_custom:
            raise ValueError(
                "solver='hogwild' cannot take a loss function, which its threads would wait for. "
                "Use sparse_adam."
            )

    @classmethod
    def optimizer(cls, settings: Settings, rate: float) -> Optimizer:
        return Optimizer("descent", rate)

    def train(self, feed: Feed, batches: Batches, rate: float) -> LossSums:
        loss, _ = super().train(feed, batches, rate)
        # A step never sees all the weights, so the penalty is that of the last ones.
        penalty = self.weights.penalty(self.settings.alpha, self.settings.frozen_layers)
        return loss, penalty * max(1, len(batches.rows) / batches.size)
