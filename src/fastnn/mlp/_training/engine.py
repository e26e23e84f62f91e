"""The engine: a model's weights, the core's trainer and the solver, ready to take steps.

It is slow to build and quick to run, so an estimator keeps it between calls of `partial_fit`. It
is only a cache: all that it knows is also in the estimator's attributes, and it holds no rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn._core.nn.standardize import summary_with
from fastnn._core.nn.training import Trainer
from fastnn._core.runtime.shuffle import Bookmark, shuffle
from fastnn.mlp._data.feed import Feed, Source
from fastnn.mlp._data.schema import Targets
from fastnn.mlp._scaling import FirstRows
from fastnn.mlp._scaling import Standardizer as Rule
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import SOLVERS, Solver
from fastnn.mlp._training.state import History, TrainingState
from fastnn.mlp._weights import Weights, initialize, load
from fastnn.preprocessing._moments import Moments, moments_of
from fastnn.preprocessing._scaling import (
    Scaling,
    Standardizer,
    Totals,
    Units,
    is_stream,
    scaling_of,
)


class Engine:
    def __init__(
        self,
        settings: Settings,
        state: TrainingState,
        fitted: Mapping[str, Any],
        sizes: tuple[int, int],
        last: "Engine | None" = None,
    ) -> None:
        """`fitted` holds a model's attributes, or none. `sizes` counts the inputs and outputs.

        The `last` engine's buffer is used again if only parameters have changed since.
        """
        self.settings, self.state = settings, state
        self.history = History(fitted, in_place=last is not None)
        units = [sizes[0], *settings.hidden_layer_sizes, sizes[1]]
        layout = units, settings.batch_norm, SOLVERS[settings.solver].count_slots(settings)
        self.is_scaled = bool(fitted)  # else the first rows decide
        if last and state.solver_slots and last.weights.holds(layout, fitted):
            self.weights: Weights = last.weights
        elif fitted:
            self.weights = Weights(*layout)
            self.weights.load(fitted, scaling_of(fitted), settings.loss.link)
            if last and not last.weights.holds(last.weights.layout, fitted):
                state.has_given_weights = True
        else:
            self.weights = Weights(*layout)
            initialize(self.weights.arrays, settings, state.rng)
        if state.latest is not None:
            load(self.weights.arrays, state.latest)
            state.latest = None
        self.network = self.weights.network(settings)
        self.loss_share = settings.loss.reported_share(sizes[1])
        self.needs_key = any(settings.dropout_rates) or settings.augment is not None
        self.follows = settings.standardize and not state.unfinished
        self.features: Array | None = None  # the first layer's rows that this call can change
        self._start_solver()

    def new_solver(self) -> Solver:
        trainer = Trainer(self.network, self.weights.slots, self.state.key or 0)
        return SOLVERS[self.settings.solver](self.settings, self.weights, trainer)

    def _start_solver(self) -> None:
        self.solver = self.new_solver()
        self.solver.trainer.steps = self.state.steps, self.state.updates
        self.solver.resume(self.state.solver_slots)

    def features_of(self, source: Source) -> Array | None:
        """Those of sparse rows, if the solver steps on no others. They bound a call's cost."""
        is_centred = self.weights.scaling.x.offset is not None
        if is_centred or not (self.solver.touched_only and source.is_table):
            return None
        columns = np.sort(source.X.indices[: source.X.nnz])  # np.unique takes ten times as long
        return columns[np.diff(columns, prepend=-1) > 0].astype(np.intp)

    def feed(
        self, source: Source, targets: Targets, rows: Array | None, totals: Totals | None = None
    ) -> Feed:
        """Weight and standardise a call's rows. `totals` are of all rows, if these are a part.

        Sample weights are divided by their mean over all training rows so far, never by a batch's
        own. So they have no unit, and a batch's gradient is unbiased for the weighted loss's.
        """
        settings, state, (values, weights) = self.settings, self.state, targets
        n_rows = len(values if rows is None else rows)
        total: float = n_rows
        if weights is not None or state.mean_weight != 1:
            total = n_rows if weights is None else weights[... if rows is None else rows].sum()
            self._average_weight(*(totals[:2] if totals else (n_rows, float(total))))
        if weights is not None or state.mean_weight not in (1, None):
            weights = (np.ones(len(values)) if weights is None else weights) / (
                state.mean_weight or 1
            )
        counted = weights  # towards the scaling, which only the training rows do
        if rows is not None:
            counted = np.zeros(len(values))
            counted[rows] = 1 if weights is None else weights[rows]

        if state.summaries and self.follows:
            self._follow(source, values, counted)
        elif not self.is_scaled or state.summaries == {}:
            self._standardize(source, values, counted, totals or Totals(n_rows, total, {}))
        if self.needs_key and state.key is None:  # after the draws that scikit-learn makes too
            state.key = int(state.rng.randint(2**63, dtype=np.int64))
            self._start_solver()
        feed = Feed(source, values, weights, rows, self.weights.scaling, settings)
        if total > n_rows:
            # Heavy rows in one batch weaken L2 as repeated rows would, until they fill a batch.
            feed.alpha *= feed.batch_size / min(total, settings.batch_size)
        return feed

    def _average_weight(self, n_rows: int, weight: float) -> None:
        state = self.state
        before = state.rows_seen if self.settings.incremental and state.mean_weight else 0
        if n_rows:
            state.mean_weight = (before * (state.mean_weight or 0) + weight) / (before + n_rows)

    def _standardize(self, source: Source, y: Array, weights: Array | None, totals: Totals) -> None:
        """Decide the scaling from a model's first rows. If none has weight, the next call does."""
        self.is_scaled, self.state.summaries = True, {} if self.settings.standardize else None
        if not (self.settings.standardize and totals.n_rows):
            return
        moments = totals.moments or moments_for(self.settings, source, y, weights)
        shares, units, summaries = np.ones(len(y)) if weights is None else weights, {}, {}
        for name, take in ("X", source.take), ("y", y.__getitem__):
            if name in moments:
                rule = standardizer(name, self.settings, source.is_sparse)
                own = moments[name]
                own = own if own.rows == totals.n_rows else replace(own, rows=totals.n_rows)
                units[name.lower()], summaries[name] = rule.first(own, take, shares)
        if "X" in moments and not self.settings.incremental:
            whole = None if weights is None else partial(source.moments, None)
            rows = FirstRows(
                moments["X"], totals.n_rows, source.take, shares, source.is_sparse, whole
            )
            always = self.settings.standardize != "auto"
            offset, factor, *_ = Rule(False, always, not always).first(rows, is_stream=False)
            units["x"] = Units(offset, None if factor is None else 1 / factor)
        self.state.summaries = summaries or None
        self.weights.set_scaling(Scaling(**units), self.settings.loss.link)

    def _follow(self, source: Source, y: Array, weights: Array | None) -> None:
        """A warm start keeps the scaling of X, unless that has only a stream's rows behind it."""
        settings, state, old = self.settings, self.state, self.weights.scaling
        tables, summaries, new = {"X": source.X, "y": y}, dict(state.summaries or {}), old
        is_kept = settings.frozen_layers or not (
            settings.incremental or is_stream(summaries.get("X"))
        )
        if is_kept or not (source.is_table and source.divisor == 1):
            del tables["X"]
        if settings.loss.is_custom:
            del tables["y"]
        steps = state.steps + 10_000 * state.has_given_weights  # those may be trained already
        for name, summary in summaries.items():
            if (table := tables.get(name)) is None:
                continue
            is_dense = type(table) is np.ndarray
            added = (
                summary_with(summary, table, weights) if summary is not None and is_dense else None
            )
            if added is not None:  # the usual case: all is within its limits
                summaries[name] = added
                continue
            units = getattr(old, name.lower())
            rule = standardizer(name, settings, source.is_sparse and units.offset is None)
            revised, summaries[name] = rule.followed(units, summary, table, weights, steps)
            new = new if revised is units else replace(new, **{name.lower(): revised})
        state.summaries = summaries
        if new is not old:
            self.weights.rescale(new, settings.loss.link, steps)

    def next_order(self, n_rows: int) -> Array:
        """Each epoch shuffles the last one's order, as in scikit-learn's `fit`."""
        state, old = self.state, self.state.order
        if n_rows == 1 or not self.settings.shuffle:
            state.order = None
            return np.arange(n_rows)
        has_order = old is not None and len(old) == n_rows
        state.order = np.array(old, np.intp) if has_order else np.arange(n_rows)
        shuffle(state.order, state.rng)
        return state.order

    def train_epoch(self, feed: Feed, rate: float) -> float:
        """Shuffle the rows, train on them, and return their mean loss."""
        order, total = self.next_order(feed.n_rows), 0.0
        order = order if feed.rows is None else feed.rows[order]
        for chunk, rows in feed.chunks(order, self.state.key or 0, len(self.history.curves[0])):
            loss, penalty = self.solver.train(feed, chunk, rows, rate)
            total += loss * self.loss_share + penalty
        return total / feed.n_rows

    def note_steps(self) -> None:
        """Bring the state up to date with the solver."""
        state, solver = self.state, self.solver
        (state.steps, state.updates), state.solver_slots = solver.trainer.steps, solver.state()

    def fold(self) -> None:
        self.weights.fold(self.settings.frozen_layers, self.features)


class Backup:
    """All that training changes in an engine. It undoes a failed call, or an unfinished epoch."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.slots = engine, engine.weights.saved(engine.features)
        self.state, self.bookmark = vars(engine.state).copy(), Bookmark(engine.state.rng)
        self.loss, self.lengths = engine.history.loss, list(map(len, engine.history.curves))

    def restore(self) -> None:
        """Afterwards the model is whole, but only a new engine may train it on."""
        engine = self.engine
        engine.weights.restore(engine.features, self.slots)
        vars(engine.state).update(self.state)
        self.bookmark.rewind()
        engine.history.loss = self.loss
        for curve, length in zip(engine.history.curves, self.lengths, strict=True):
            del curve[length:]


def moments_for(
    settings: Settings, source: Source, y: Array, weights: Array | None
) -> dict[str, Moments]:
    """Of what may be standardised. Under "auto", that is not bytes divided down to [0, 1]."""
    moments = {}
    if settings.standardize != "auto" or source.divisor == 1:
        moments["X"] = source.moments(weights)
    if not (settings.loss.classifies or settings.loss.is_custom):
        moments["y"] = moments_of(y, weights)
    return moments


def standardizer(name: str, settings: Settings, is_sparse: bool) -> Standardizer:
    """Squared error chases a wild target whatever its scale, so it needs a scale that holds it."""
    always, loss = settings.standardize != "auto", settings.loss
    if name == "X":
        return Standardizer(name, always, settings.incremental, is_sparse=is_sparse)
    trims, has_log_link = loss.resists_outliers, loss.link == "exp"
    return Standardizer(name, always, settings.incremental, trims, has_log_link=has_log_link)
