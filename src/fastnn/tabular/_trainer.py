"""Trains an ensemble's networks on one table, with batches and epochs that suit its size."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from fastnn._arrays import Array
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.team import max_threads
from fastnn._estimator import check_parameters
from fastnn.tabular._rows import subset
from fastnn.tabular._targets import Targets

STEPS = 32  # An epoch has so many steps, unless the batch would be outside these sizes:
SMALLEST_BATCH, LARGEST_BATCH = 16, 256
MANY_ROWS = 2**16  # More rows get no more steps in all, down to one epoch.
SIDE_BY_SIDE_INPUTS = 2**14  # A network with no more inputs trains on a thread of its own.

Job = tuple[dict[str, Any], int, Array]  # a candidate, a seed, and the rows to train on


class Trainer:
    """Trains clones of `estimator` on rows of X, and gives each one's loss to `advance`."""

    def __init__(
        self, estimator: Any, X: Any, targets: Targets, n_rows: int, advance: Callable
    ) -> None:
        self.estimator, self.X, self.targets, self.n_rows = estimator, X, targets, n_rows
        self.advance, self.one_at_a_time = advance, threading.Lock()

    def train(self, jobs: list[Job]) -> list[Any]:
        """Small steps do not pay for a team's barriers, so small networks train side by side."""
        each: Any = parallel_map if self.X.shape[1] <= SIDE_BY_SIDE_INPUTS else map
        return list(each(self._train_one, jobs))

    def in_turn(
        self, candidates: list[dict[str, Any]], seeds: list[int], folds: Sequence[Array]
    ) -> Iterator[list[Any]]:
        """Yield each candidate's networks, one for each fold of training rows.

        Spare threads train the next candidates ahead of need, which changes no result.
        """
        jobs = [
            (candidate, seed + k, rows)
            for candidate, seed in zip(candidates, seeds, strict=False)
            for k, rows in enumerate(folds)
        ]
        step = len(folds) * max(max_threads() // len(folds), 1)
        for start in range(0, len(jobs), step):
            networks = self.train(jobs[start : start + step])
            yield from (networks[i : i + len(folds)] for i in range(0, len(networks), len(folds)))

    def _train_one(self, job: Job) -> Any:
        candidate, seed, rows = job
        network = _network_for(self.estimator, candidate, self.n_rows, seed)
        y = self.targets.values
        if is_classifier(network):  # The targets' weights include those of the classes.
            network.class_weight = None
            firsts = np.unique(y, return_index=True)[1]  # Each class needs an output, so a row.
            rows = np.union1d(rows, np.delete(firsts, y[rows]))
        y, weights = self.targets.take(rows)
        if not isinstance(network.batch_size, str):
            network.batch_size = min(network.batch_size, int(np.count_nonzero(weights)))
        y = y.ravel() if y.size == len(y) else y
        network.fit(subset(self.X, rows), y, weights if np.ptp(weights) else None)
        with self.one_at_a_time:
            self.advance(network.loss_)
        return network


def _network_for(estimator: Any, candidate: dict[str, Any], n_rows: int, seed: int) -> Any:
    """Return an unfitted network for a table of so many rows."""
    network = clone(estimator).set_params(**candidate, random_state=seed, progress=False)
    check_parameters(network)
    if isinstance(network.dropout, tuple | list):  # The rates are for the last layers.
        n_layers, rates = np.size(network.hidden_layer_sizes), np.trim_zeros(network.dropout, "f")
        network.dropout = (0,) * (n_layers - len(rates)) + tuple(rates) if n_layers else 0.0
    if network.batch_size == "auto":
        network.batch_size = min(max(n_rows // STEPS, SMALLEST_BATCH), LARGEST_BATCH)
        if "max_iter" in candidate:
            # Past the largest batch, the steps in all grow with the square root of the rows.
            rows = (STEPS * network.batch_size * min(n_rows, MANY_ROWS)) ** 0.5
            network.max_iter = max(round(network.max_iter * rows / n_rows), 1)
    return network
