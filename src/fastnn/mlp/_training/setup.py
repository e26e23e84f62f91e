"""Sets up one call's working memory: the rows, a copy of the weights, the trainer, the solver."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fastnn._arrays import Array, LazyRows
from fastnn._core.nn.training import Trainer, plan_batches
from fastnn._core.runtime.shuffle import shuffle
from fastnn.mlp._data.feed import Feed, Rows, Source
from fastnn.mlp._data.inputs import InputFormat, check_entries, take_rows
from fastnn.mlp._data.scaling import Scaling, Statistics, scaling_for, without_outliers
from fastnn.mlp._data.targets import Targets
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import SOLVERS, Solver
from fastnn.mlp._training.state import Data, TrainingState
from fastnn.mlp._training.validation import Evaluation, evaluate, hold_out
from fastnn.mlp._weights import Weights, check_shapes, initialize, is_finite, load


class Setup:
    """Draws from the random stream in scikit-learn's order: weights, then the split.

    `train_epoch` and `validate` are how the rows are reached. Rows that lie elsewhere, as Dask's
    do, override those two.
    """

    def __init__(
        self, settings: Settings, data: Data, state: TrainingState, may_hold_out: bool = True
    ) -> None:
        self.settings, self.start, self.inputs = settings, state, data.inputs
        self.solver_class = SOLVERS[settings.solver]
        rng, n_rows = state.rng, len(data.targets.values)
        self.stops_early = settings.early_stopping and self.solver_class.takes_batches
        holds_out = may_hold_out and self.stops_early and data.validation is None

        split = None
        if settings.preprocess is not None and self.inputs.preprocess is None:
            # The weights' shapes depend on what this learns, so here the split comes first.
            split = hold_out(settings, data.targets, rng) if holds_out else None
            self.inputs = _with_fitted_preprocess(settings, data, split[0] if split else None)
        source = Source(self.inputs, data.X)

        self.weights = self._allocate(source, data, n_rows)
        if state.arrays is None:
            initialize(self.weights.arrays, settings, rng, self.solver_class.touched_only)
        self.rows, self.held = np.arange(n_rows), None
        if holds_out:
            self.rows, self.held = split or hold_out(settings, data.targets, rng)
        self.n_rows, self.batch_size = len(self.rows), settings.batch_rows(len(self.rows))

        self.scaling = state.scaling or self._new_scaling(source, data.targets)
        if not self.scaling.fits(source.n_features, data.n_outputs):
            raise ValueError(
                "The model's standardisation does not fit this data. To start afresh, call fit "
                "without warm_start."
            )
        self.feed = Feed(source, self.scaling, data.targets)
        if state.arrays is not None:
            self._load(state)
        self._validation = self._validation_rows(data)
        self.validates = self._validation is not None

        self.key = state.key
        if self.key is None and (any(settings.dropout_rates) or settings.augment is not None):
            self.key = int(rng.randint(2**63, dtype=np.int64))
        self.network = self.weights.network(settings)
        self.solver = self.new_solver()
        self.solver.trainer.steps = state.steps, state.updates
        self.solver.resume(state.solver_slots)
        # Each epoch shuffles the last one's order, so `partial_fit` does too.
        if settings.shuffle and state.order is not None and len(state.order) == self.n_rows:
            self.rows = state.order.astype(np.intp)

    def new_solver(self) -> Solver:
        trainer = Trainer(self.network, self.weights.slots, self.key or 0)
        return self.solver_class(self.settings, self.weights, trainer, self.feed, self.batch_size)

    def train_epoch(self, rate: float, epoch: int) -> float:
        """Shuffle the rows, train on them, and return their mean loss."""
        settings, rows = self.settings, self.rows
        if settings.shuffle:
            shuffle(rows, self.start.rng)
        share = settings.loss.reported_share(self.weights.units[-1])
        total, done = 0.0, 0
        chunks = self.feed.chunks(rows, self.batch_size, settings.normalizes, self.key or 0, epoch)
        for data, order in chunks:
            count = len(data if order is None else order)
            loss, penalty = self.solver.train(data, order, rows[done : done + count], rate)
            total += loss * share + penalty
            done += count
        return total / len(rows)

    def validate(self) -> Evaluation:
        assert self._validation is not None
        chunks, targets = self._validation
        return evaluate(self.network, self.settings.loss, chunks(), targets)

    def state(self, is_final: bool = False) -> TrainingState:
        """The state as it stands, with a copy of the model's arrays."""
        arrays = self.scaling.folded(self.weights.copies(is_final and self.solver.touched_only))
        frozen = self.settings.frozen_layers
        if frozen and self.start.arrays:  # not even rounded
            old = self.start.arrays
            arrays = {
                name: [*map(np.array, old[name][:frozen]), *new[frozen:]]
                for name, new in arrays.items()
            }
        steps, updates = self.solver.trainer.steps if self.solver.takes_batches else (0, 0)
        order = None
        if self.settings.incremental:
            order = self.rows.astype(np.min_scalar_type(self.n_rows))
        return self.start._replace(
            key=self.key,
            steps=steps or self.start.steps,
            updates=updates,
            solver_slots=self.solver.state(),
            order=order,
            arrays=arrays,
            scaling=self.scaling,
        )

    def _allocate(self, source: Source, data: Data, n_rows: int) -> Weights:
        settings, kind = self.settings, self.solver_class
        batch_size = settings.batch_rows(n_rows) if kind.takes_batches else n_rows
        _, block_rows = plan_batches(n_rows, batch_size, settings.normalizes, kind.touched_only)
        check_entries(source.X, block_rows)
        units = [source.n_features, *settings.hidden_layer_sizes, data.n_outputs]
        n_slots = kind.count_slots(settings, sums_blocks=block_rows < batch_size)
        return Weights(units, settings.batch_norm, n_slots)

    def _new_scaling(self, source: Source, targets: Targets) -> Scaling:
        if not self.settings.standardize:
            return Scaling()
        if targets.weights is not None and not targets.weights.any():  # of a first `partial_fit`
            targets = targets._replace(weights=None)
        if self.held is not None:  # only the training rows count
            weights = np.ones(len(targets.values), np.float32)
            weights = weights if targets.weights is None else targets.weights.copy()
            weights[self.held] = 0
            targets = targets._replace(weights=weights)
        return decide_scaling(self.settings, scaling_statistics(self.settings, source, targets))

    def _load(self, state: TrainingState) -> None:
        assert state.arrays is not None
        if "bn_scales_" in state.arrays and not self.settings.batch_norm:
            raise ValueError(
                "The model was fitted with batch_norm=True. To train it on without, use "
                "fold_batch_norm()."
            )
        arrays = state.arrays
        if self.scaling.names:
            check_shapes(self.weights.arrays, arrays)
            arrays = self.scaling.unfolded(arrays)
        load(self.weights.arrays, arrays)
        if not is_finite(self.weights.slots[0]):
            raise ValueError("The model's fitted arrays contain NaN or infinity.")

    def _validation_rows(self, data: Data) -> tuple[Callable[[], Iterable[Rows]], Targets] | None:
        """A function that gives the validation rows in chunks, and their targets."""
        if self.held is not None:
            X, targets = data.X, self.feed.targets.take(self.held)
            if not isinstance(X, LazyRows):
                whole = [self.feed.plain(self.held)]
                return lambda: whole, targets
        elif data.validation is not None:
            X, targets = data.validation[0], self.scaling.targets(data.validation[1])
        else:
            return None

        def chunks() -> Iterator[Rows]:
            done = 0
            for table, divisor in self.inputs.plain_tables(X, self.held):
                own = targets.take(slice(done, done + table.shape[0]))
                yield self.scaling.dataset(table, divisor, own), None
                done += table.shape[0]

        if isinstance(X, LazyRows):
            return chunks, targets
        whole = list(chunks())
        return lambda: whole, targets


def scaling_statistics(settings: Settings, source: Source, targets: Targets) -> Statistics:
    y = None if settings.loss.classifies else targets.values
    if settings.loss.resists_outliers:
        y = without_outliers(targets)
    return source.statistics(y, targets.weights, always=settings.standardize != "auto")


def decide_scaling(settings: Settings, statistics: Statistics) -> Scaling:
    always, has_log_link = settings.standardize != "auto", settings.loss.link == "exp"
    return scaling_for(statistics, always, has_log_link, is_sample=settings.incremental)


def _with_fitted_preprocess(settings: Settings, data: Data, rows: Array | None) -> InputFormat:
    inputs = data.inputs.with_preprocess(settings.preprocess)
    X, y = (data.X, data.y) if rows is None else (take_rows(data.X, rows), take_rows(data.y, rows))
    return inputs._replace(preprocess=inputs.preprocess.fit(inputs.preprocess_input(X), y))
