"""Local SGD on Dask: replicas of an MLP train on a shard each, and are then averaged.

A round is one graph of pure tasks that starts from the client's copy of the model. So Dask can
repeat whatever a lost worker held, with the same result.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from fastnn._common.arrays import Array
from fastnn._common.frames import check_weights
from fastnn._common.labels import check_targets, find_classes, sorted_classes
from fastnn._common.losses import OVERFLOWED, Evaluation, Score
from fastnn._core.runtime.shuffle import random_integer
from fastnn._core.runtime.team import max_threads
from fastnn.distributed._replicas import Job, Replica, Start
from fastnn.distributed._shuffle import ShardLayout, shard_of
from fastnn.distributed._tasks import (
    blocks_of,
    da,
    dask,
    distributed,
    merged,
    own_threads,
    protected,
)
from fastnn.mlp._base import BaseMLP
from fastnn.mlp._call import Call
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._data.inputs import InputFormat
from fastnn.mlp._data.rows import Totals
from fastnn.mlp._data.schema import ClassTotals
from fastnn.mlp._fitting import fit_model
from fastnn.mlp._network import Network
from fastnn.mlp._samples import Samples, scorer_of
from fastnn.mlp._scaling import Scaling, Units
from fastnn.mlp._settings import Settings
from fastnn.mlp._training.engine import Engine
from fastnn.mlp._training.loop import Hooks
from fastnn.mlp._weights import load
from fastnn.preprocessing._protocol import Moments

SHARD_BYTES = 16e6  # a shard may be this large, or as large as a block
LEAST_BATCHES = 4  # in a shard


class Placement(NamedTuple):
    """The worker on which a replica trains, and its share of that worker's threads."""

    address: str | None
    threads: int

    def task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A task that goes to another worker only if this one is lost."""
        place = {"workers": [self.address], "allow_other_workers": True} if self.address else {}
        with dask.annotate(**place):
            return dask.delayed(_on_threads)(self.threads, function, *arguments)


def _on_threads(count: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with own_threads(count):
        return function(*arguments)


class Shard(NamedTuple):
    place: Placement
    rows: Any  # lazy X, y and sample weights


def fit(
    model: BaseMLP,
    X: Any,
    y: Any,
    weights: Any,
    replicas: int | None,
    rounds: int,
    fit_preprocess: Callable[[InputFormat, Any], None],
) -> KeyboardInterrupt | None:
    """Fit on Dask arrays that have the same chunks of rows. Return a Ctrl-C that cut it short."""
    samples = DaskSamples(X, y, weights, replicas=replicas, rounds=rounds, fit_on=fit_preprocess)
    # Each round's graph holds the model, so that Dask can repeat the round from it.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return fit_model(model, samples, incremental=False)


@dataclass(kw_only=True)
class DaskSamples(Samples):
    replicas: int | None
    rounds: int
    fit_on: Callable[[InputFormat, Any], None]  # fits `preprocess` on a Dask array

    def at_hand(
        self, model: Any, settings: Settings, rng_for_split: Callable[[int], np.random.RandomState]
    ) -> "FirstShard":
        """Deal the rows into shards, which stay on their workers, and fetch the first."""
        n_rows = len(self.X)
        n_held = math.ceil(settings.validation_fraction * n_rows) * settings.early_stopping
        if n_rows <= n_held or (settings.early_stopping and n_held < 2):
            raise ValueError(f"X has {n_rows} rows, too few to train on or to hold some out.")
        classes = _count_classes(model, self.y, self.weights)
        seed = int(rng_for_split(n_rows).randint(2**31))
        places, layout = _plan(self, settings, n_held, seed)
        pieces = layout.pieces(self.X, self.y, self.weights)
        homes = list(islice(cycle(places), len(pieces)))
        tasks = [home.task(shard_of, *lazy) for home, lazy in zip(homes, pieces, strict=True)]
        shards = list(map(Shard, homes, dask.persist(*tasks, optimize_graph=False)))
        X, y, weights = shards[0].rows.compute()
        return FirstShard(
            protected(X),
            y,
            weights,
            classes=classes,
            whole=self,
            shards=shards[: layout.shards],
            held_shards=shards[layout.shards :],
            sizes=layout.sizes(),
            n_replicas=len(places),
        )


@dataclass(kw_only=True)
class FirstShard(Samples):
    """The client sets the model up on one shard. What needs all rows is asked of the workers."""

    whole: DaskSamples
    shards: list[Shard]  # that train
    held_shards: list[Shard]
    sizes: list[int]  # of the shards that train
    n_replicas: int

    def holds_out(self, settings: Settings) -> bool:
        return False

    def fit_preprocess(self, inputs: InputFormat, X: Any, train: Array | None) -> None:
        like = self.whole.X
        blocks = [
            da.from_delayed(shard.rows[0], (size, *like.shape[1:]), meta=like._meta)
            for shard, size in zip(self.shards, self.sizes, strict=True)
        ]
        self.whole.fit_on(inputs, da.concatenate(blocks))

    def totals(self, call: Call) -> Totals:
        job, is_pending = _lazy_job(call), call.engine.scaling.is_pending
        parts = [place.task(Job.totals, job, is_pending, rows) for place, rows in self.shards]
        if not (totals := merged(Totals.merge, parts)).n_rows:
            raise ValueError("Every weight in sample_weight is zero, on the training rows.")
        return totals

    def whole_moments(self, call: Call) -> Moments:
        job, shards = _lazy_job(call), self.shards + self.held_shards
        return merged(Moments.merge, [place.task(Job.whole_moments, job, r) for place, r in shards])

    def hooks(self, call: Call, feed: Feed) -> Hooks:
        step = self.n_replicas
        by_round = [self.shards[i : i + step] for i in range(0, len(self.shards), step)]
        workers = Rounds(call.engine, _lazy_job(call), by_round, self.held_shards)
        scorer = scorer_of(call)
        score = scorer and (lambda: workers.score(scorer, call.model_so_far()))
        return Hooks(workers.validate if self.held_shards else None, score, workers.train_epoch)


def _lazy_job(call: Call) -> Any:
    """A task needs none of the user's functions that are left out here, which may not pickle."""
    plain = replace(call.engine.settings, learning_rate="constant", init=None, scoring=None)
    return dask.delayed(Job(plain, call.schema.inputs, call.schema.encoder), traverse=False)


def _count_classes(model: BaseMLP, y: Any, weights: Any) -> ClassTotals:
    """Check all targets. Return a classifier's classes, and the total weight of each."""
    pairs = zip_longest(blocks_of(y), [] if weights is None else blocks_of(weights))
    count = dask.delayed(partial(_block_totals, is_classifier(model)))
    totals = merged(_added, [count(*pair) for pair in pairs])
    classes = sorted_classes(np.array(list(totals), y.dtype))
    return ClassTotals(classes, np.array([totals[label] for label in classes.tolist()]))


def _block_totals(classifies: bool, y: Array, weights: Array | None) -> dict[Any, float]:
    y = check_targets(y, None, numeric=not classifies)
    weights = check_weights(weights, len(y), np.float64)
    if classifies and y.ndim == 1:
        classes, numbers = find_classes(y)
        return dict(zip(classes.tolist(), np.bincount(numbers, weights).tolist(), strict=True))
    return {0: 0}  # there are no classes to count


def _added(first: dict[Any, float], second: dict[Any, float]) -> dict[Any, float]:
    return {label: first.get(label, 0) + second.get(label, 0) for label in first | second}


def _plan(
    samples: DaskSamples, settings: Settings, n_held: int, seed: int
) -> tuple[list[Placement], ShardLayout]:
    """Return the replicas' places, and a layout with a shard for each of them in each round."""
    try:
        client = distributed.get_client()
    except ValueError:
        workers: list[tuple[Any, int]] = [(None, max_threads())]
    else:
        client.wait_for_workers(1)
        workers = sorted(client.nthreads().items())
    X = samples.X
    n_rows = len(X) - n_held
    fewest_rows = LEAST_BATCHES * min(settings.batch_size, n_rows)  # in a shard
    most_rows = max(*X.chunks[0], SHARD_BYTES * len(X) / X.nbytes, fewest_rows)

    replicas = min(samples.replicas or len(workers), max(1, n_rows // fewest_rows))
    sharers = math.ceil(replicas / len(workers))  # of one worker's threads
    places = [Placement(address, max(1, count // sharers)) for address, count in workers] * sharers

    rounds = min(samples.rounds, n_rows // (replicas * fewest_rows))
    rounds = max(rounds, math.ceil(n_rows / (replicas * most_rows)))
    held_shards = math.ceil(n_held / most_rows)
    if settings.scoring in (None, "loss"):  # a scorer such as AUC needs many rows together
        held_shards = max(held_shards, min(replicas, n_held // fewest_rows))
    return places[:replicas], ShardLayout(len(X), n_held, replicas * rounds, held_shards, seed)


class Rounds(NamedTuple):
    """Hands each epoch and validation of the client's engine to the workers."""

    engine: Engine
    job: Any
    rounds: list[list[Shard]]
    held_shards: list[Shard]

    def train_epoch(self, feed: Feed, rate: float) -> float:
        engine, total = self.engine, 0.0
        for shards in (self.rounds[i] for i in engine.next_order(len(self.rounds))):
            start, replicas = self._lazy_model(), []
            for place, rows in shards:
                seed, engine.state.sequence = random_integer(engine.state.sequence, 31)
                replicas.append(place.task(Job.train, self.job, start, rate, seed, rows))
            average = merged(Replica.merge, replicas)
            load(engine.weights.arrays, average.arrays)
            engine.solver.trainer.steps = average.steps
            engine.solver.resume(average.solver_state)
            total += average.loss * average.rows
            if not np.isfinite(engine.weights.slots[0]).all():
                return math.nan
            engine.note_steps()
        return total / feed.n_rows

    def validate(self, _: object) -> Evaluation:
        """Its results are means over the shards."""
        if not np.isfinite(self.engine.weights.slots[0]).all():
            return OVERFLOWED
        loss, score, error = self._mean_over_held(Job.evaluate, self.job, self._lazy_model())
        return Evaluation(loss, Score(score, error / math.sqrt(len(self.held_shards))))

    def score(self, scorer: Callable[..., float], model: Any) -> float:
        lazy = [dask.delayed(part, traverse=False) for part in (scorer, model)]
        return self._mean_over_held(_score, *lazy)[0]

    def _lazy_model(self) -> Any:
        """What a replica starts from. It needs only the units of the scaling, which it keeps."""
        engine, (x, y, *_) = self.engine, self.engine.scaling
        scaling = Scaling(Units(x.offset, x.factor, x.limit), Units(y.offset, y.factor))
        state = replace(engine.state, key=None, order=None, early=())
        start = Start(Network(engine.weights.arrays, scaling), state, engine.history.losses)
        return dask.delayed(start, traverse=False)

    def _mean_over_held(self, function: Callable[..., list[float]], *arguments: Any) -> list[float]:
        parts = [
            home.task(_times_weight, function, rows, *arguments) for home, rows in self.held_shards
        ]
        if not np.any(sums := merged(np.add, parts)):
            raise ValueError("Every weight in the held-out rows is zero.")
        return (sums[1:] / sums[0]).tolist()


def _score(scorer: Callable[..., float], model: BaseMLP, shard: list) -> list[float]:
    return [scorer(model, protected(shard[0]), *shard[1:])]


def _times_weight(
    function: Callable[..., list[float]], shard: list, *arguments: Any
) -> Array | float:
    """The shard's weight, and then the function's results times that weight."""
    weight = _weight_of(shard)
    return weight and weight * np.array([1, *function(*arguments, shard)])


def _weight_of(shard: list) -> float:
    return len(shard[1]) if shard[2] is None else float(shard[2].sum(dtype=np.float64))
