"""Local SGD on Dask: replicas of an MLP train on a shard each, and are then averaged.

A round is one graph of pure tasks that starts from the client's copy of the model. So Dask can
repeat whatever a lost worker held, with the same result.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from fastnn._arrays import Array, check_weights, readable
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
from fastnn.mlp._base import BaseMLP
from fastnn.mlp._callbacks import Watchers, with_callbacks
from fastnn.mlp._data.feed import Source
from fastnn.mlp._data.inputs import InputFormat, check_stack, is_stack
from fastnn.mlp._data.scaling import Statistics
from fastnn.mlp._data.targets import (
    ClassTotals,
    Encoder,
    check_targets,
    find_classes,
    require_targets,
    sorted_classes,
)
from fastnn.mlp._fitting import FitCall
from fastnn.mlp._losses import Score
from fastnn.mlp._settings import Settings
from fastnn.mlp._training.loop import train
from fastnn.mlp._training.setup import Setup, decide_scaling, scaling_statistics
from fastnn.mlp._training.state import Data, Hooks, Result, TrainingState
from fastnn.mlp._training.validation import OVERFLOWED, Evaluation, evaluate
from fastnn.mlp._weights import Arrays, load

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
            return dask.delayed(function)(*arguments)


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
        share = other.rows / (self.rows + other.rows)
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

    settings: Settings
    inputs: InputFormat
    encoder: Encoder

    def read(self, shard: list) -> Data:
        X, y, weights = protected(shard[0]), *shard[1:]
        if is_stack(X):
            X = check_stack(X, self.inputs.augment)
        elif not sparse.issparse(X):
            X = readable(X, "X")
        return Data(X, y, self.encoder(y, weights), self.encoder.n_outputs, self.inputs)


@with_callbacks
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
    require_targets(y, model)
    call = FitCall(model)
    n_held = math.ceil(call.settings.validation_fraction * len(X)) * call.settings.early_stopping
    if len(X) <= n_held or (call.settings.early_stopping and n_held < 2):
        raise ValueError(f"X has {len(X)} rows, too few to train on or to hold some out.")
    totals = _count_classes(model, y, weights)

    # Each round's graph holds the model, so that Dask can repeat the round from it.
    large_graphs = dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})
    with call.rewinding(), large_graphs:
        places, layout = _plan(call, X, n_held, replicas, rounds)
        pieces = layout.pieces(X, y, weights)
        homes = list(islice(cycle(places), len(pieces)))
        tasks = [home.task(shard_of, *lazy) for home, lazy in zip(homes, pieces, strict=True)]
        # Shards stay on their workers, in memory or spilled to disk.
        shards = list(map(Shard, homes, dask.persist(*tasks, optimize_graph=False)))
        shards, held, sizes = shards[: layout.shards], shards[layout.shards :], layout.sizes()

        # The client sets the model up on one shard, which is also where "auto" tries its rates.
        first_X, first_y, first_weights = shards[0].rows.compute()
        data = call.read(protected(first_X), first_y, first_weights, totals)
        settings, state = call.settings, call.state
        if settings.preprocess is not None and call.fresh:
            data = data._replace(inputs=data.inputs.with_preprocess(settings.preprocess))
            fit_preprocess(data.inputs, _stacked(shards, sizes, X))
        # A task needs none of the user's functions, which may not pickle.
        plain = settings._replace(learning_rate="constant", init=None, scoring=None)
        job = Job(plain._replace(early_stopping=False), data.inputs, call.encoder)
        lazy_job = dask.delayed(job, traverse=False)
        if settings.standardize and state.scaling is None:
            parts = [
                place.task(_statistics, lazy_job, rows, place.threads) for place, rows in shards
            ]
            state = state._replace(
                scaling=decide_scaling(settings, merged(Statistics.merge, parts))
            )

        by_round = [shards[i : i + len(places)] for i in range(0, len(shards), len(places))]
        setup = Rounds(settings, data, state, lazy_job, by_round, held, sum(sizes))
        scorer, watchers = call.scorer(), Watchers(call, None, (X, y, weights), None)
        score = scorer and partial(setup.score, scorer, call.model_after)
        result = train(setup, Hooks(score, watchers.after_epoch))
        watchers.after_fit(result)
    call.finish(result)
    return result.interrupt


def _count_classes(model: BaseMLP, y: Any, weights: Any) -> ClassTotals:
    """Check all targets. Return a classifier's classes, and the total weight of each."""
    blocks = blocks_of(y)
    pairs = zip(
        blocks, [None] * len(blocks) if weights is None else blocks_of(weights), strict=True
    )
    count = dask.delayed(partial(_block_totals, is_classifier(model)))
    totals = merged(_added, [count(*pair) for pair in pairs])
    if not any(totals.values()):
        raise ValueError("Every weight in sample_weight is zero.")
    classes = sorted_classes(np.array(list(totals), y.dtype))
    return ClassTotals(classes, np.array([totals[label] for label in classes.tolist()]))


def _block_totals(classifies: bool, y: Array, weights: Array | None) -> dict[Any, float]:
    y = check_targets(y, None, numeric=not classifies)
    weights = check_weights(weights, len(y))
    if classifies and y.ndim == 1:
        classes, numbers = find_classes(y)
        return dict(zip(classes.tolist(), np.bincount(numbers, weights).tolist(), strict=True))
    return {0: len(y) if weights is None else float(weights.max())}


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
    least = LEAST_BATCHES * call.settings.batch_rows(n_rows)
    replicas = min(replicas or len(workers), max(1, n_rows // least))
    sharers = math.ceil(replicas / len(workers))
    places = [Placement(address, max(1, count // sharers)) for address, count in workers] * sharers

    most = max(*X.chunks[0], SHARD_BYTES * len(X) / X.nbytes, least)
    rounds = max(min(rounds, n_rows // (replicas * least)), math.ceil(n_rows / (replicas * most)))
    held_shards = math.ceil(n_held / most)
    if call.scorer() is None:  # a scorer such as AUC needs many rows together
        held_shards = max(held_shards, min(replicas, n_held // least))
    seed = int(call.state.rng.randint(2**31))
    return places[:replicas], ShardLayout(len(X), n_held, replicas * rounds, held_shards, seed)


def _stacked(shards: list[Shard], sizes: list[int], like: Any) -> Any:
    blocks = [
        da.from_delayed(shard.rows[0], (size, *like.shape[1:]), meta=like._meta)
        for shard, size in zip(shards, sizes, strict=True)
    ]
    return da.concatenate(blocks)


class Rounds(Setup):
    """The usual set-up, on one shard, with each epoch and validation handed to the workers."""

    def __init__(
        self,
        settings: Settings,
        data: Data,
        state: TrainingState,
        job: Any,
        rounds: list[list[Shard]],
        held: list[Shard],
        n_rows: int,
    ) -> None:
        super().__init__(settings, data, state, may_hold_out=False)
        self.job, self.rounds, self.held_shards = job, rounds, held
        self.n_rows, self.validates = n_rows, bool(held)

    def train_epoch(self, rate: float, epoch: int) -> float:
        rng, total = self.start.rng, 0.0
        if self.settings.shuffle:
            rng.shuffle(self.rounds)  # type: ignore[arg-type]
        for shards in self.rounds:
            state, seeds = self._lazy_state(epoch), rng.randint(2**31, size=len(shards)).tolist()
            replicas = [
                place.task(_train_replica, self.job, state, rows, rate, seed, place.threads)
                for (place, rows), seed in zip(shards, seeds, strict=True)
            ]
            average = merged(Replica.merge, replicas)
            load(self.weights.arrays, average.arrays)
            self.solver.trainer.steps = average.steps
            self.solver.resume(average.solver_state)
            total += average.loss * average.rows
            if not np.isfinite(self.weights.slots[0]).all():
                return math.nan
        return total / self.n_rows

    def validate(self) -> Evaluation:
        """Its results are means over the shards."""
        if not np.isfinite(self.weights.slots[0]).all():
            return OVERFLOWED
        loss, score, error = self._mean_over_held(_evaluate, self.job, self._lazy_state(0))
        return Evaluation(loss, Score(score, error / math.sqrt(len(self.held_shards))))

    def score(
        self, scorer: Callable[..., float], model_after: Callable, result: Result, _: Any
    ) -> float:
        model = dask.delayed(model_after(result), traverse=False)
        return self._mean_over_held(_score, dask.delayed(scorer, traverse=False), model)[0]

    def _lazy_state(self, epoch: int) -> Any:
        state = self.state()._replace(rng=None, key=None, epochs=epoch)  # type: ignore[arg-type]
        return dask.delayed(state, traverse=False)

    def _mean_over_held(self, function: Callable[..., Array], *arguments: Any) -> list[float]:
        """`function` returns its results times a shard's weight, and then that weight."""
        shards = self.held_shards
        parts = [place.task(function, *arguments, rows, place.threads) for place, rows in shards]
        *sums, weight = merged(np.add, parts)
        if not weight:
            raise ValueError("Every weight in the held-out rows is zero.")
        return [float(total / weight) for total in sums]


def _statistics(job: Job, shard: list, threads: int) -> Statistics:
    with own_threads(threads):
        data = job.read(shard)
        return scaling_statistics(job.settings, Source(job.inputs, data.X), data.targets)


def _train_replica(
    job: Job, state: TrainingState, shard: list, rate: float, seed: int, threads: int
) -> Replica:
    with own_threads(threads):
        setup = Setup(
            job.settings, job.read(shard), state._replace(rng=np.random.RandomState(seed))
        )
        if not job.settings.shuffle:  # a shard's rows may be sorted, so they get one fixed shuffle
            setup.rows = np.random.default_rng(0).permutation(setup.n_rows)
        loss, solver = setup.train_epoch(rate, state.epochs), setup.solver
    return Replica(setup.n_rows, loss, solver.trainer.steps, setup.weights.arrays, solver.state())


def _evaluate(job: Job, state: TrainingState, shard: list, threads: int) -> Array:
    with own_threads(threads):
        data = job.read(shard)
        if not (weight := _weight_of(len(data.y), data.targets.weights)):
            return np.zeros(4)
        setup = Setup(job.settings, data, state._replace(key=0))
        rows = [setup.feed.plain(setup.rows)]
        loss, score = evaluate(setup.network, job.settings.loss, rows, setup.feed.targets)
    return weight * np.array([loss, *score, 1])


def _score(scorer: Callable[..., float], model: BaseMLP, shard: list, threads: int) -> Array:
    X, y, weights = shard
    if not (weight := _weight_of(len(y), weights)):
        return np.zeros(2)
    with own_threads(threads):
        return weight * np.array([scorer(model, protected(X), y, weights), 1])


def _weight_of(n_rows: int, weights: Array | None) -> float:
    return n_rows if weights is None else float(weights.sum(dtype=np.float64))
