"""Sets up one call to `fit` or `partial_fit`: the rows, the working weights and the trainer."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastnn._core.nn.training import Trainer
from fastnn.mlp.feed import Feed
from fastnn.mlp.inputs import check_entries, fit_preprocess
from fastnn.mlp.natural import Natural
from fastnn.mlp.parameters import Parameters
from fastnn.mlp.solvers import Adam, Hogwild, Momentum, Solver
from fastnn.mlp.stopping import Validation, hold_out
from fastnn.mlp.targets import Targets
from fastnn.mlp.weights import Weights, initialize, load

AUTO_BATCH_SIZE = 200
SOLVERS: dict[str, type[Solver]] = {
    "sgd": Momentum,
    "adam": Adam,
    "hogwild": Hogwild,
    "natural": Natural,
}


def new_state(model: Parameters, steps: int) -> dict[str, Any]:
    """What training keeps between calls, beside the fitted attributes, as each `fit` starts it."""
    return {
        "rng": check_random_state(model.random_state),
        "key": None,  # of dropout and augmentation
        "steps": steps,
        "solver": model.solver,
        "updates": 0,
        "solver_slots": [],
        "rate_factor": 1.0,
        "stale_epochs": 0,
        "order": None,  # of `partial_fit`'s last rows
    }


class Problem:
    """Draws from the random stream in scikit-learn's order: weights, then the split."""

    def __init__(
        self, model: Parameters, X: Any, y: Any, targets: Targets, *, fresh: bool, holds_out: bool
    ) -> None:
        self.model, self.targets = model, targets
        state = model._training
        rng = state["rng"]
        n_rows = len(targets.values)
        split = None
        if model.preprocess is not None and "preprocess_" not in vars(model):
            # The weights' shapes depend on what this learns, so here the split comes first.
            split = hold_out(model, targets, rng) if holds_out else None
            model.preprocess_ = fit_preprocess(model, X, y, split[0] if split else None)
        self.feed = Feed(model, X, targets)

        units = [self.feed.n_features, *model._hidden_sizes, model.n_outputs_]
        model.n_layers_ = len(units)
        batch_norm = bool(model.batch_norm and model._hidden_sizes)
        batch_size = n_rows if model.solver == "lbfgs" else self._batch_size(n_rows)
        is_whole = batch_norm or model.solver == "hogwild"
        check_entries(self.feed.X, is_whole * (batch_size + 1))  # a lone last row may join it
        n_slots = 2
        if model.solver != "lbfgs":
            n_slots = SOLVERS[model.solver].count_slots(batch_size, batch_norm)
        self.weights = Weights(units, model.batch_norm, n_slots)
        if fresh:
            initialize(self.weights.arrays, model, rng)
        else:
            self._load()

        self.rows = np.arange(n_rows)
        self.validation: Validation | None = None
        if holds_out:
            self.rows, held = split or hold_out(model, targets, rng)
            held.sort()
            self.validation = Validation(*self.feed.plain(held), targets.take(held))
        self.batch_size = self._batch_size(len(self.rows))

        if state["key"] is None and (any(model._dropout_rates) or model.augment is not None):
            state["key"] = int(rng.randint(2**63, dtype=np.int64))
        self.key = state["key"] or 0
        self.network = self.weights.network(model)
        self.trainer = Trainer(self.network, self.weights.slots, self.key)
        self.trainer.steps = state["steps"], state["updates"]

    def solver(self, trainer: Trainer) -> Solver:
        kind = SOLVERS[self.model.solver]
        return kind(self.model, self.weights, trainer, self.feed, self.batch_size)

    def _batch_size(self, n_rows: int) -> int:
        size = self.model.batch_size
        if isinstance(size, str):
            return n_rows if size == "full" else min(AUTO_BATCH_SIZE, n_rows)
        return min(int(size), n_rows)

    def _load(self) -> None:
        if "bn_scales_" in vars(self.model) and not self.model.batch_norm:
            raise ValueError(
                "The model was fitted with batch_norm=True. To train it on without, use "
                "fold_batch_norm()."
            )
        load(self.weights.arrays, self.model.__dict__)
        if not np.isfinite(self.weights.slots[0]).all():
            raise ValueError("The model's fitted arrays contain NaN or infinity.")

    def warn_of_clipped_batch(self) -> None:
        size = self.model.batch_size
        if not isinstance(size, str) and size > self.batch_size:
            warnings.warn(
                f"batch_size={size} is larger than the {self.batch_size} training rows, and is "
                "clipped to them.",
                stacklevel=2,
            )
