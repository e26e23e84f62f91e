"""The engine: a model's weights, the core's trainer and the solver, ready to take steps.

It is slow to build and quick to run, so an estimator keeps it between calls of `partial_fit`. It
is only a cache: all that it knows is also in the estimator's attributes, and it holds no rows.
"""

import reprlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fastnn._common.arrays import Array, require_memory
from fastnn._core.nn.checks import is_finite
from fastnn._core.nn.training import Trainer
from fastnn._core.runtime.shuffle import random_integer, shuffle
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._data.source import Source
from fastnn.mlp._network import Arrays
from fastnn.mlp._scaling import Scaling, Standardizer
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import SOLVERS, Solver
from fastnn.mlp._training.state import History, TrainingState
from fastnn.mlp._weights import Weights, load


def layout_for(settings: Settings, sizes: Sequence[int]) -> tuple[list[int], bool, int]:
    """The arguments of `Weights`, for so many inputs and outputs. Refuses what cannot fit."""
    solver = SOLVERS[settings.solver]
    units, n_slots = (
        [sizes[0], *settings.hidden_layer_sizes, sizes[1]],
        solver.count_slots(settings),
    )
    slot_bytes = 4 * sum(inputs * outputs for inputs, outputs in pairwise(units))
    n_bytes = (n_slots + 2) * slot_bytes + solver.count_own_bytes(units)
    require_memory(n_bytes, f"A network with layers of {reprlib.repr(units)}, under {solver.name},")
    return units, settings.batch_norm, n_slots


def weights_with(layout: tuple, arrays: Arrays) -> Weights:
    """A new buffer that holds a model's arrays, which the user may have changed."""
    weights = Weights(*layout)
    if "bn_scales_" in arrays and "bn_scales_" not in weights.arrays:
        raise ValueError(
            "The model was fitted with batch_norm=True. To train it on without, use "
            "fold_batch_norm()."
        )
    load(weights.arrays, arrays)
    if not is_finite(weights.slots[0]):
        raise ValueError("The model's fitted arrays contain NaN or infinity.")
    return weights


class Engine:
    def __init__(
        self,
        settings: Settings,
        state: TrainingState,
        history: History,
        weights: Weights,
        scaling: Scaling,
    ) -> None:
        self.settings, self.state, self.history = settings, state, history
        self.weights, self.scaling = weights, scaling
        self.view = weights.for_training(settings)
        self.loss_share = settings.loss.reported_share(weights.units[-1])

        always, loss = settings.standardize != "auto", settings.loss
        self.x_standardizer = Standardizer(False, always, tames=not always)
        # Squared error chases a wild target whatever its scale, so that scale has to hold it.
        self.y_standardizer = Standardizer(True, always, loss.resists_outliers, loss.link == "exp")

        if state.key is None and (any(settings.dropout_rates) or settings.augment is not None):
            state.key, state.sequence = random_integer(state.sequence, 63)
        self.solver = self.new_solver()
        self.solver.trainer.steps = state.steps, state.updates
        self.solver.resume(state.solver_slots)

    def new_solver(self) -> Solver:
        trainer = Trainer(self.view, self.weights.slots, self.state.key or 0)
        return SOLVERS[self.settings.solver](self.settings, self.weights, trainer)

    def features_of(self, source: Source) -> Array | None:
        """Those of sparse rows, if the solver steps on no others. They bound a backup's cost."""
        is_centred = self.scaling.x.offset is not None
        if is_centred or not (source.is_sparse and source.is_table and self.solver.touched_only):
            return None
        columns = np.sort(source.X.indices[: source.X.nnz])  # np.unique takes ten times as long
        return columns[np.diff(columns, prepend=-1) > 0].astype(np.intp)

    def next_order(self, n_rows: int) -> Array:
        """Each epoch shuffles the last one's order, as in scikit-learn's `fit`."""
        state, old = self.state, self.state.order
        if n_rows == 1 or not self.settings.shuffle:
            state.order = None
            return np.arange(n_rows)
        has_order = old is not None and len(old) == n_rows
        state.order = np.array(old, np.intp) if has_order else np.arange(n_rows)
        state.sequence = shuffle(state.order, state.sequence)
        return state.order

    def train_epoch(self, feed: Feed, rate: float) -> float:
        """Shuffle the rows, train on them, and return their mean loss."""
        order, total = self.next_order(feed.n_rows), 0.0
        order = order if feed.rows is None else feed.rows[order]
        for batches in feed.batches(order, self.state.key or 0, len(self.history.losses)):
            loss, penalty = self.solver.train(feed, batches, rate)
            total += loss * self.loss_share + penalty
        return total / feed.n_rows

    def note_steps(self) -> None:
        """Bring the state up to date with the solver."""
        self.state.steps, self.state.updates = self.solver.trainer.steps
        self.state.solver_slots = self.solver.state()


class Backup:
    """All that training changes in an engine. It undoes a failed call, or an unfinished epoch.

    `features` are the only rows of the first layer that can change, if that is known.
    """

    def __init__(
        self, engine: Engine, features: Array | None = None, saves_slots: bool = True
    ) -> None:
        self.engine, self.features = engine, features
        self.slots = engine.weights.saved(features) if saves_slots else None
        self.state = vars(engine.state).copy()
        self.loss, self.lengths = engine.history.loss, list(map(len, engine.history.curves))

    def restore(self) -> None:
        """Afterwards the model is whole, but only a new engine may train it on."""
        engine = self.engine
        if self.slots is not None:
            engine.weights.restore(self.features, self.slots)
        vars(engine.state).update(self.state)
        engine.history.loss = self.loss
        for curve, length in zip(engine.history.curves, self.lengths, strict=True):
            del curve[length:]
