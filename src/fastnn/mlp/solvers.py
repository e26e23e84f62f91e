"""The mini-batch solvers. Each takes one step for each batch of some rows."""

import math

from fastnn._arrays import Array
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.training import Optimizer, Trainer, plan_batches
from fastnn.mlp.feed import Feed
from fastnn.mlp.parameters import Parameters
from fastnn.mlp.weights import Arrays, Weights, load

Sums = tuple[float, float]  # over the rows, of their batch's loss and L2 penalty


class Solver:
    n_states: int  # slots after the weights that `partial_fit` carries on

    def __init__(
        self, model: Parameters, weights: Weights, trainer: Trainer, feed: Feed, batch_size: int
    ) -> None:
        self.model, self.weights, self.trainer = model, weights, trainer
        self.feed, self.batch_size = feed, batch_size

    @classmethod
    def count_slots(cls, batch_size: int, batch_norm: bool) -> int:
        return 1 + cls.n_states + (plan_batches(batch_size, batch_size, batch_norm)[1] < batch_size)

    def train(self, data: Dataset, order: Array | None, rows: Array, rate: float) -> Sums:
        """Train on `data` in that order. `rows` are the same rows, as the feed numbers them."""
        raise NotImplementedError

    def state(self) -> list[Arrays]:
        """What `resume` needs, as plain arrays."""
        return [self.weights.views(1 + i) for i in range(self.n_states)]

    def resume(self, state: list[Arrays]) -> None:
        for slot, stored in zip(range(1, 1 + self.n_states), state, strict=False):
            load(self.weights.views(slot), stored)


class Momentum(Solver):
    n_states = 1

    def train(self, data: Dataset, order: Array | None, rows: Array, rate: float) -> Sums:
        model = self.model
        rule = "nesterov" if model.nesterovs_momentum else "momentum"
        return self.trainer.train(
            data,
            order,
            self.batch_size,
            Optimizer(rule, rate, model.momentum, 0, 0, model.alpha, model.input_l1),
        )


class Adam(Solver):
    n_states = 2

    def train(self, data: Dataset, order: Array | None, rows: Array, rate: float) -> Sums:
        model = self.model
        epsilon = max(model.epsilon, 1e-37)  # anything smaller is 0 in the step
        return self.trainer.train(
            data,
            order,
            self.batch_size,
            Optimizer(
                "adam", rate, model.beta_1, model.beta_2, epsilon, model.alpha, model.input_l1
            ),
        )

    def state(self) -> list[Arrays]:
        if self.weights.slots[2].max() == math.inf:  # such a weight has stopped, for good
            raise ValueError("Adam's squared gradients overflow float32. Scale X and y.")
        return super().state()


class Hogwild(Solver):
    """Each thread steps on its own batches against shared weights, with no locks."""

    n_states = 0

    @classmethod
    def count_slots(cls, batch_size: int, batch_norm: bool) -> int:
        return 1

    def train(self, data: Dataset, order: Array | None, rows: Array, rate: float) -> Sums:
        alpha = self.model.alpha
        loss, _ = self.trainer.train(
            data,
            order,
            self.batch_size,
            Optimizer("descent", rate, alpha=alpha, input_l1=self.model.input_l1, lock_free=True),
        )
        # A step never sees all the weights, so the penalty is that of the last ones.
        return loss, self.weights.penalty(alpha) * len(rows) / min(self.batch_size, len(rows))
