"""What a worker does with one shard of rows: sum it up, train a replica on it, or validate."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastnn._common.arrays import readable
from fastnn._core.runtime.shuffle import random_state_for, sequence_of
from fastnn.distributed._tasks import protected
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._data.inputs import InputFormat, check_stack, is_stack
from fastnn.mlp._data.rows import Rows, Totals
from fastnn.mlp._data.schema import Encoder
from fastnn.mlp._data.source import Source
from fastnn.mlp._network import Arrays, Network
from fastnn.mlp._settings import Settings
from fastnn.mlp._training.engine import Engine, layout_for, weights_with
from fastnn.mlp._training.state import History, TrainingState
from fastnn.mlp._training.validation import Validation, weighted_rows
from fastnn.preprocessing._protocol import Moments


@dataclass
class Replica:
    rows: int
    loss: float
    steps: tuple[int, int]
    arrays: Arrays
    solver_state: list[Arrays]

    def merge(self, other: "Replica") -> "Replica":
        """Average by row count. BatchNorm's variances also gain the spread of its means."""
        share = other.rows / max(1, self.rows + other.rows)
        with np.errstate(all="ignore"):  # the loop reports divergence
            arrays = _mixed(self.arrays, other.arrays, share)
            for i, variances in enumerate(arrays.get("bn_variances_", ())):
                gap = self.arrays["bn_means_"][i] - other.arrays["bn_means_"][i]
                variances += share * (1 - share) * gap**2
            states = zip(self.solver_state, other.solver_state, strict=True)
            return Replica(
                self.rows + other.rows,
                (1 - share) * self.loss + share * other.loss,
                max(self.steps, other.steps),
                arrays,
                [_mixed(first, second, share) for first, second in states],
            )


def _mixed(first: Arrays, second: Arrays, share: float) -> Arrays:
    if not (first and second):  # a solver that saw only weightless rows has measured nothing
        return first or second
    return {
        name: [a + share * (b - a) for a, b in zip(group, second[name], strict=True)]
        for name, group in first.items()
    }


class Start(NamedTuple):
    """The client's model, as a round finds it."""

    network: Network
    state: TrainingState
    losses: list[float]  # their number keys the augmentation


@dataclass(frozen=True)
class Job:
    """What a task needs to make training data of a shard, which is X, y and the sample weights."""

    settings: Settings
    inputs: InputFormat
    encoder: Encoder

    def totals(self, with_moments: bool, shard: list) -> Totals:
        return self._read(shard).totals(self.settings, with_moments)

    def whole_moments(self, shard: list) -> Moments:
        return self._read(shard).whole_moments()

    def train(self, start: Start, rate: float, seed: int, shard: list) -> Replica:
        engine, feed = self._set_up(start, seed, shard)
        if not self.settings.shuffle:  # a shard's rows may be sorted, so they get one fixed shuffle
            feed.rows = np.random.default_rng(0).permutation(feed.all_rows())
        loss = engine.train_epoch(feed, rate) if feed.n_rows else 0
        solver = engine.solver
        return Replica(
            feed.n_rows, loss, solver.trainer.steps, engine.weights.arrays, solver.state()
        )

    def evaluate(self, start: Start, shard: list) -> list[float]:
        engine, feed = self._set_up(start, 0, shard)
        loss, score = Validation(feed, feed.all_rows())(engine.view)
        return [loss, *score]

    def _read(self, shard: list) -> Rows:
        X, y, weights = protected(shard[0]), *shard[1:]
        if is_stack(X):
            X = check_stack(X, self.inputs.augment)
        elif not sparse.issparse(X):
            X = readable(X, "X")
        targets = self.encoder(y, weights)
        return Rows(Source(self.inputs, X), targets, weighted_rows(targets))

    def _set_up(self, start: Start, seed: int, shard: list) -> tuple[Engine, Feed]:
        """The weights are divided by the mean of all shards', which the state has."""
        state = replace(start.state, sequence=sequence_of(random_state_for(seed)))
        mean = (state.mean_sample_weight or 1) * (state.mean_weight or 1)
        rows = self._read(shard).with_weights_over(mean)
        arrays, scaling = start.network
        layout = layout_for(self.settings, (rows.source.n_features, self.encoder.n_outputs))
        history = History({"loss_curve_": start.losses}, in_place=False)
        engine = Engine(self.settings, state, history, weights_with(layout, arrays), scaling)
        return engine, Feed(rows, scaling, self.settings)
