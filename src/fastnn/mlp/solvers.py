"""The mini-batch solvers. Each takes one step for each batch of some rows."""

from fastnn._arrays import Array
from fastnn._core.dataset import Dataset
from fastnn._core.training import Trainer, sums_gradient
from fastnn.mlp.parameters import Parameters
from fastnn.mlp.weights import Weights


class Solver:
    n_states: int  # slots after the weights that `partial_fit` carries on

    def __init__(self, model: Parameters, weights: Weights, trainer: Trainer, batch_size: int):
        self.model, self.weights, self.trainer, self.batch_size = (
            model,
            weights,
            trainer,
            batch_size,
        )

    @classmethod
    def count_slots(cls, batch_size: int, batch_norm: bool) -> int:
        return 1 + cls.n_states + sums_gradient(batch_size, batch_norm)

    def train(self, data: Dataset, order: Array | None, rate: float) -> tuple[float, float]:
        """Return the sums over the rows of their batch's loss and L2 penalty."""
        raise NotImplementedError


class Momentum(Solver):
    n_states = 1

    def train(self, data: Dataset, order: Array | None, rate: float) -> tuple[float, float]:
        model = self.model
        rule = "nesterov" if model.nesterovs_momentum else "momentum"
        return self.trainer.train(
            data, order, self.batch_size, rule, rate, model.alpha, model.momentum
        )


class Adam(Solver):
    n_states = 2

    def train(self, data: Dataset, order: Array | None, rate: float) -> tuple[float, float]:
        model = self.model
        epsilon = max(model.epsilon, 1e-37)  # anything smaller is 0 in the step
        return self.trainer.train(
            data,
            order,
            self.batch_size,
            "adam",
            rate,
            model.alpha,
            model.beta_1,
            model.beta_2,
            epsilon,
        )


class Hogwild(Solver):
    """Each thread steps on its own batches against shared weights, with no locks."""

    n_states = 0

    @classmethod
    def count_slots(cls, batch_size: int, batch_norm: bool) -> int:
        return 1

    def train(self, data: Dataset, order: Array | None, rate: float) -> tuple[float, float]:
        alpha = self.model.alpha
        loss, _ = self.trainer.train(
            data, order, self.batch_size, "descent", rate, alpha, lock_free=True
        )
        # A step never sees all the weights, so the penalty is that of the last ones.
        n_rows = len(data if order is None else order)
        return loss, self.weights.penalty(alpha) * n_rows / min(self.batch_size, n_rows)


SOLVERS: dict[str, type[Solver]] = {"sgd": Momentum, "adam": Adam, "hogwild": Hogwild}
