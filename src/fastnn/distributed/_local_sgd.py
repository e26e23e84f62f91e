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
from scipy import sparse
from sklearn.base import is_classifier

from fastnn._common.arrays import Array, check_weights, readable
from fastnn._common.labels import check_targets, find_classes, require_targets, sorted_classes
from fastnn._common.losses import OVERFLOWED, Evaluation, Score
from fastnn._core.runtime.team import max_threads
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
from fastnn.mlp import _protocol as mlp
from fastnn.mlp._protocol import Arrays, BaseMLP, Engine, FitCall
from fastnn.preprocessing._scaling import Totals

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


@dataclass(frozen=True)
class Job:
    """What a task needs to make training data of a shard."""

    settings: mlp.Settings
    inputs: mlp.InputFormat
    encoder: mlp.Encoder

    def read(self, shard: list) -> tuple[mlp.Source, mlp.Targets]:
        X, y, weights = protected(shard[0]), *shard[1:]
        if mlp.is_stack(X):
            X = mlp.check_stack(X, self.inputs.augment)
        elif not sparse.issparse(X):
            X = readable(X, "X")
        return mlp.Source(self.inputs, X), self.encoder(y, weights)

    def set_up(self, start: tuple, shard: list, seed: int) -> tuple[Engine, mlp.Feed]:
        """The weights are divided by the mean of all shards', which the state has."""
        state, fitted = replace(start[0], rng=np.random.RandomState(seed)), start[1]
        source, targets = self.read(shard)
        engine = Engine(self.settings, state, fitted, (source.n_features, self.encoder.n_outputs))
        rows, _ = mlp.split_rows(self.settings, state, targets, holds_out=False)
        return engine, engine.feed(source, targets, rows, Totals(1, state.mean_weight or 1, {}))


def fit(
    model: BaseMLP,
    X: Any,
    y: Any,
    weights: Any,
    replicas: int | None,
    rounds: int,
    fit_preprocess: Callable[[mlp.InputFormat, Any], None],
) -> KeyboardInterrupt | None:
    """Fit on Dask arrays that have the same chunks of rows. Return a Ctrl-C that cut it short."""
    require_targets(y, model)
    # Each round's graph holds the model, so that Dask can repeat the round from it.
    large_graphs = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
    with FitCall(model) as call, dask.config.set(large_graphs):
        n_held = math.ceil(call.settings.validation_fraction * len(X))
        n_held *= call.settings.early_stopping
        if len(X) <= n_held or (call.settings.early_stopping and n_held < 2):
            raise ValueError(f"X has {len(X)} rows, too few to train on or to hold some out.")
        classes = _count_classes(model, y, weights)
        call.start(len(X))
        places, layout = _plan(call, X, n_held, replicas, rounds)
        pieces = layout.pieces(X, y, weights)
        homes = list(islice(cycle(places), len(pieces)))
        tasks = [home.task(shard_of, *lazy) for home, lazy in zip(homes, pieces, strict=True)]
        # Shards stay on their workers, in memory or spilled to disk.
        shards = list(map(Shard, homes, dask.persist(*tasks, optimize_graph=False)))
        shards, held = shards[: layout.shards], shards[layout.shards :]

        # The client sets the model up on one shard, which is also where "auto" tries its rates.
        first_X, first_y, first_weights = shards[0].rows.compute()
        first_X, targets = call.read(protected(first_X), first_y, first_weights, classes)
        settings, inputs = call.settings, call.schema.inputs
        if settings.preprocess is not None and not call.known:
            inputs = inputs.with_own_preprocess()
            fit_preprocess(inputs, _stacked(shards, layout.sizes(), X))
            call.schema = call.schema._replace(inputs=inputs)
        # A task needs none of these functions of the user's, which may not pickle.
        plain = replace(settings, learning_rate="constant", init=None, scoring=None)
        job = dask.delayed(Job(plain, inputs, call.schema.encoder), traverse=False)
        is_new = settings.standardize and not call.known
        parts = [place.task(_totals, job, is_new, rows) for place, rows in shards]
        if not (totals := merged(Totals.merge, parts)).n_rows:
            raise ValueError("Every weight in sample_weight is zero, on the training rows.")

        source = call.ready_engine(first_X)
        rows, _ = mlp.split_rows(settings, call.state, targets, holds_out=False)
        feed = call.engine.feed(source, targets, rows, totals)
        feed.n_rows = totals.n_rows
        by_round = [shards[i : i + len(places)] for i in range(0, len(shards), len(places))]
        workers, scorer = Rounds(call.engine, job, by_round, held), call.scorer()
        score = scorer and (lambda: workers.score(scorer, call.model_so_far()))
        hooks = mlp.Hooks(workers.validate if held else None, score, None, workers.train_epoch)
        mlp.train_watched(call, feed, hooks, (X, y, weights))
        call.finish()
    return call.engine.history.interrupt


def _count_classes(model: BaseMLP, y: Any, weights: Any) -> mlp.ClassTotals:
    """Check all targets. Return a classifier's classes, and the total weight of each."""
    pairs = zip_longest(blocks_of(y), [] if weights is None else blocks_of(weights))
    count = dask.delayed(partial(_block_totals, is_classifier(model)))
    totals = merged(_added, [count(*pair) for pair in pairs])
    classes = sorted_classes(np.array(list(totals), y.dtype))
    return mlp.ClassTotals(classes, np.array([totals[label] for label in classes.tolist()]))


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
    call: FitCall, X: Any, n_held: int, replicas: int | None, rounds: int
) -> tuple[list[Placement], ShardLayout]:
    """Return the replicas' places, and a layout with a shard for each of them in each round."""
    try:
        client = distributed.get_client()
    except ValueError:
        workers: list[tuple[Any, int]] = [(None, max_threads())]
    else:
        client.wait_for_workers(1)
        workers = sorted(client.nthreads().items())
    n_rows = len(X) - n_held
    least = LEAST_BATCHES * min(call.settings.batch_size, n_rows)
    replicas = min(replicas or len(workers), max(1, n_rows // least))
    sharers = math.ceil(replicas / len(workers))
    places = [Placement(address, max(1, count // sharers)) for address, count in workers] * sharers

    most = max(*X.chunks[0], SHARD_BYTES * len(X) / X.nbytes, least)
    rounds = max(min(rounds, n_rows // (replicas * least)), math.ceil(n_rows / (replicas * most)))
    held_shards = math.ceil(n_held / most)
    if call.scorer() is None:  # a scorer such as AUC needs many rows together
        held_shards = max(held_shards, min(replicas, n_held // least))
    seed = int(call.state.rng_for_split(len(X)).randint(2**31))
    return places[:replicas], ShardLayout(len(X), n_held, replicas * rounds, held_shards, seed)


def _stacked(shards: list[Shard], sizes: list[int], like: Any) -> Any:
    blocks = [
        da.from_delayed(shard.rows[0], (size, *like.shape[1:]), meta=like._meta)
        for shard, size in zip(shards, sizes, strict=True)
    ]
    return da.concatenate(blocks)


class Rounds(NamedTuple):
    """Hands each epoch and validation of the client's engine to the workers."""

    engine: Engine
    job: Any
    rounds: list[list[Shard]]
    held_shards: list[Shard]

    def train_epoch(self, feed: mlp.Feed, rate: float) -> float:
        engine, total = self.engine, 0.0
        for shards in (self.rounds[i] for i in engine.next_order(len(self.rounds))):
            start, seeds = self._lazy_model(), engine.state.rng.randint(2**31, size=len(shards))
            replicas = [
                place.task(_train_replica, self.job, start, rows, rate, seed)
                for (place, rows), seed in zip(shards, seeds.tolist(), strict=True)
            ]
            average = merged(Replica.merge, replicas)
            mlp.load(engine.weights.arrays, average.arrays)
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
        loss, score, error = self._mean_over_held(_evaluate, self.job, self._lazy_model())
        return Evaluation(loss, Score(score, error / math.sqrt(len(self.held_shards))))

    def score(self, scorer: Callable[..., float], model: Any) -> float:
        lazy = [dask.delayed(part, traverse=False) for part in (scorer, model)]
        return self._mean_over_held(_score, *lazy)[0]

    def _lazy_model(self) -> Any:
        """The state and the attributes that a replica starts from. It keeps the scaling."""
        engine, weights = self.engine, self.engine.weights
        engine.fold()
        state = replace(engine.state, key=None, order=None, summaries=None, early=())
        epochs = {"loss_curve_": engine.history.curves[0]}  # their number keys the augmentation
        fitted = weights.raw | weights.scaling.attributes() | epochs
        return dask.delayed((state, fitted), traverse=False)

    def _mean_over_held(self, function: Callable[..., list[float]], *arguments: Any) -> list[float]:
        parts = [
            home.task(_weighted, function, rows, *arguments) for home, rows in self.held_shards
        ]
        if not np.any(sums := merged(np.add, parts)):
            raise ValueError("Every weight in the held-out rows is zero.")
        return (sums[1:] / sums[0]).tolist()


def _totals(job: Job, needs_moments: bool, shard: list) -> Totals:
    source, (y, weights) = job.read(shard)
    n_rows = len(y) if weights is None else int(np.count_nonzero(weights))
    moments = mlp.moments_for(job.settings, source, y, weights) if needs_moments else {}
    return Totals(n_rows, _weight_of(shard), moments)


def _train_replica(job: Job, start: tuple, shard: list, rate: float, seed: int) -> Replica:
    engine, feed = job.set_up(start, shard, seed)
    if not job.settings.shuffle:  # a shard's rows may be sorted, so they get one fixed shuffle
        feed.rows = np.random.default_rng(0).permutation(feed.all_rows())
    loss, solver = engine.train_epoch(feed, rate) if feed.n_rows else 0, engine.solver
    return Replica(feed.n_rows, loss, solver.trainer.steps, engine.weights.arrays, solver.state())


def _evaluate(job: Job, start: tuple, shard: list) -> list[float]:
    engine, feed = job.set_up(start, shard, 0)
    loss, score = mlp.Validation(feed, feed.all_rows())(engine.network)
    return [loss, *score]


def _score(scorer: Callable[..., float], model: BaseMLP, shard: list) -> list[float]:
    return [scorer(model, protected(shard[0]), *shard[1:])]


def _weighted(function: Callable[..., list[float]], shard: list, *arguments: Any) -> Array | float:
    """The shard's weight, and then the function's results times that weight."""
    weight = _weight_of(shard)
    return weight and weight * np.array([1, *function(*arguments, shard)])


def _weight_of(shard: list) -> float:
    return len(shard[1]) if shard[2] is None else float(shard[2].sum(dtype=np.float64))
