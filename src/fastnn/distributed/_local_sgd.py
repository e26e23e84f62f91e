"""Local SGD on Dask: replicas of an MLP train on a shard each, and are then averaged.

A round is one graph of pure tasks that starts from the client's copy of the model. So Dask can
repeat whatever a lost worker held, with the same result.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from fastnn._arrays import Array
from fastnn._core.runtime.team import max_threads
from fastnn.distributed._shuffle import Deal, shard_of
from fastnn.distributed._tasks import (
    blocks_of,
    da,
    dask,
    distributed,
    merged,
    own_threads,
    protected,
)
from fastnn.mlp import epochs
from fastnn.mlp.base import BaseMLP
from fastnn.mlp.inputs import check_inputs, plain_data
from fastnn.mlp.problem import AUTO_BATCH_SIZE, Problem
from fastnn.mlp.state import rewound_on_failure
from fastnn.mlp.stopping import Validation
from fastnn.mlp.targets import check_targets, check_weights, class_weights, find_classes
from fastnn.mlp.weights import Arrays, load, network_of

SHARD_BYTES = 16e6  # a shard may be this large, or as large as a block
LEAST_BATCHES = 4  # in a shard


class Seat(NamedTuple):
    """Where a replica trains."""

    address: str | None
    threads: int

    def task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A task that goes to another worker only if this one is lost."""
        place = {"workers": [self.address], "allow_other_workers": True} if self.address else {}
        with dask.annotate(**place):
            return dask.delayed(function)(*arguments)


class Shard(NamedTuple):
    seat: Seat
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


def fit(
    model: Any,
    X: Any,
    y: Any,
    weights: Any,
    replicas: int | None,
    rounds: int,
    fit_preprocess: Callable[[BaseMLP, Any], Any],
) -> None:
    """Fit on Dask arrays that have the same chunks of rows."""
    if y is None:
        check_targets(y, model, numeric=False)
    with model._fitting(), rewound_on_failure(model):
        fresh = model._starts_afresh(incremental=False)
        model._start_state(incremental=False)
        n_held = math.ceil(model.validation_fraction * len(X)) if model.early_stopping else 0
        if len(X) <= n_held or (model.early_stopping and n_held < 2):
            raise ValueError(f"X has {len(X)} rows, too few to train on or to hold some out.")
        classes, totals = _count_classes(model, y, weights)

        seats, deal = _plan(model, X, n_held, replicas, rounds)
        pieces = deal.pieces(X, y, weights)
        homes = list(islice(cycle(seats), len(pieces)))
        tasks = [seat.task(shard_of, *lazy) for seat, lazy in zip(homes, pieces, strict=True)]
        # Shards stay on their workers, in memory or spilled to disk.
        shards = list(map(Shard, homes, dask.persist(*tasks, optimize_graph=False)))
        shards, held, sizes = shards[: deal.shards], shards[deal.shards :], deal.sizes()

        # The client sets the model up on one shard, which is also where "auto" tries its rates.
        first_X, first_y, first_weights = shards[0].rows.compute()
        first_X = check_inputs(model, protected(first_X), reset=fresh)
        if model.preprocess is not None and fresh:
            model.preprocess_ = fit_preprocess(model, _stacked(shards, sizes, X))
        targets = model._learn_targets(
            first_y, first_weights, fresh, incremental=True, classes=classes
        )
        if getattr(model, "class_weight", None) == "balanced":
            numbers = np.searchsorted(model.classes_, classes)
            model._class_weights = class_weights("balanced", model.classes_, numbers, totals)
        problem = Problem(model, first_X, first_y, targets, fresh=fresh, holds_out=False)
        if held:
            problem.validation = _HeldOut(problem, held)  # type: ignore[assignment]
        by_round = [shards[i : i + len(seats)] for i in range(0, len(shards), len(seats))]
        # Each round's graph holds the model, so that Dask can repeat the round from it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            epochs.train(problem, False, partial(_Rounds, by_round, sum(sizes)))
        model.__dict__.update(problem.weights.copies())


def _count_classes(model: BaseMLP, y: Any, weights: Any) -> tuple[Array, Array]:
    """Check all targets. Return a classifier's classes, and the total weight of each."""
    blocks = blocks_of(y)
    pairs = zip(
        blocks, [None] * len(blocks) if weights is None else blocks_of(weights), strict=True
    )
    count = dask.delayed(partial(_block_totals, is_classifier(model)))
    totals = merged(_added, [count(*pair) for pair in pairs])
    if not any(totals.values()):
        raise ValueError("Every weight in sample_weight is zero.")
    classes = sorted(totals)
    return np.array(classes, y.dtype), np.array([totals[label] for label in classes])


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
    model: BaseMLP, X: Any, n_held: int, replicas: int | None, rounds: int
) -> tuple[list[Seat], Deal]:
    """Return the replicas' seats, and how to deal a shard for each of them in each round."""
    try:
        client = distributed.get_client()
    except ValueError:
        workers: list[tuple[Any, int]] = [(None, max_threads())]
    else:
        client.wait_for_workers(1)
        workers = sorted(client.nthreads().items())
    n_rows = len(X) - n_held
    batch = AUTO_BATCH_SIZE if isinstance(model.batch_size, str) else model.batch_size
    least = LEAST_BATCHES * batch
    replicas = min(replicas or len(workers), max(1, n_rows // least))
    sharers = math.ceil(replicas / len(workers))
    seats = [Seat(address, max(1, threads // sharers)) for address, threads in workers] * sharers

    most = max(*X.chunks[0], SHARD_BYTES * len(X) / X.nbytes, least)
    rounds = max(min(rounds, n_rows // (replicas * least)), math.ceil(n_rows / (replicas * most)))
    held_shards = max(math.ceil(n_held / most), min(replicas, n_held // least))
    seed = int(model._training["rng"].randint(2**31))
    return seats[:replicas], Deal(len(X), n_held, replicas * rounds, held_shards, seed)


def _stacked(shards: list[Shard], sizes: list[int], like: Any) -> Any:
    blocks = [
        da.from_delayed(shard.rows[0], (size, *like.shape[1:]), meta=like._meta)
        for shard, size in zip(shards, sizes, strict=True)
    ]
    return da.concatenate(blocks)


def _snapshot(problem: Problem, **training: Any) -> Any:
    """The model as it stands, for tasks to read."""
    model = copy.copy(problem.model)
    model.__dict__.update(problem.weights.copies(), learning_rate="constant", init=None)
    model._training = {**model._training, "rng": None, **training}
    return dask.delayed(model, traverse=False)


class _Rounds(epochs.Loop):
    """The epoch loop, with its pass over the rows handed to the workers."""

    def __init__(self, rounds: list[list[Shard]], n_rows: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.rounds, self.n_rows = rounds, n_rows

    def _train(self, rate: float) -> float:
        problem, rng, total = self.problem, self.model._training["rng"], 0.0
        if self.model.shuffle:
            rng.shuffle(self.rounds)
        for shards in self.rounds:
            steps, updates = problem.trainer.steps
            model = _snapshot(
                problem, steps=steps, updates=updates, solver_slots=self.solver.state(), key=None
            )
            seeds = rng.randint(2**31, size=len(shards)).tolist()
            replicas = [
                seat.task(_train_replica, model, rows, rate, seed, seat.threads)
                for (seat, rows), seed in zip(shards, seeds, strict=True)
            ]
            average = merged(Replica.merge, replicas)
            load(problem.weights.arrays, average.arrays)
            problem.trainer.steps = average.steps
            self.solver.resume(average.solver_state)
            total += average.loss * average.rows
            if not np.isfinite(problem.weights.slots[0]).all():
                return math.nan
        return total / self.n_rows


def _train_replica(model: BaseMLP, shard: list, rate: float, seed: int, threads: int) -> Replica:
    model, (X, y, weights) = copy.copy(model), shard
    model._training = {**model._training, "rng": np.random.RandomState(seed)}
    with own_threads(threads):
        X = check_inputs(model, protected(X), reset=False)
        targets = model._validation_targets(y, weights)
        problem = Problem(model, X, y, targets, fresh=False, holds_out=False)
        solver = problem.solver(problem.trainer)
        solver.resume(model._training["solver_slots"])
        # A shard's rows may be sorted, so they get one fixed shuffle at the least.
        rows = problem.rows if model.shuffle else np.random.default_rng(0).permutation(len(y))
        loss = epochs.one_pass(problem, solver, rows, rate)
    return Replica(len(y), loss, problem.trainer.steps, problem.weights.arrays, solver.state())


class _HeldOut(NamedTuple):
    """A `Validation` whose rows stay on the workers. Its results are means over the shards."""

    problem: Problem
    shards: list[Shard]

    def evaluate(self, *_: Any) -> tuple[float, float]:
        if not np.isfinite(self.problem.weights.slots[0]).all():
            return math.nan, math.nan
        model = _snapshot(self.problem)
        parts = [seat.task(_evaluate, model, rows, seat.threads) for seat, rows in self.shards]
        loss, score, weight = merged(np.add, parts)
        if not weight:
            raise ValueError("Every weight in the held-out rows is zero.")
        return float(loss / weight), float(score / weight)


def _evaluate(model: BaseMLP, shard: list, threads: int) -> Array:
    X, y, weights = shard
    targets = model._validation_targets(y, weights)
    weight = len(y) if targets.weights is None else targets.weights.sum(dtype=np.float64)
    if not weight:
        return np.zeros(3)
    with own_threads(threads):
        data = plain_data(model, check_inputs(model, protected(X), reset=False), targets)
        results = Validation(data, None, targets).evaluate(model, network_of(model.__dict__, model))
    return weight * np.array([*results, 1])
