"""Trains an ensemble's candidates, with batches and epochs that suit the table."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from fastnn._common.arrays import Array
from fastnn._common.estimator import check_parameters
from fastnn._common.rows import subset
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.team import max_threads
from fastnn.tabular._targets import WeightedTargets

STEPS = 32  # An epoch has so many steps, unless the batch would be outside these sizes:
SMALLEST_BATCH, LARGEST_BATCH = 16, 256
MANY_ROWS = 2**16  # More rows get no more steps in all, down to one epoch.
SIDE_BY_SIDE_INPUTS = 2**14  # A network with no more inputs trains on a thread of its own.

Candidate = dict[str, Any]  # parameters to set on the ensemble's estimator


class Job(NamedTuple):
    candidate: Candidate
    seed: int
    rows: Array  # to train on


class CandidateTrainer:
    """Trains clones of `estimator` on rows of X, and gives each one's loss to `advance`."""

    def __init__(self, estimator: Any, X: Any, targets: WeightedTargets, advance: Callable) -> None:
        self.estimator, self.X, self.targets, self.advance = estimator, X, targets, advance
        self.n_rows = int(np.count_nonzero(targets.weights))
        self.one_at_a_time = threading.Lock()

    def train(self, jobs: list[Job]) -> list[Any]:
        """Small steps do not pay for a team's barriers, so small networks train side by side."""
        if self.X.shape[1] <= SIDE_BY_SIDE_INPUTS:
            return list(parallel_map(self._train_one, jobs))
        return [self._train_one(job) for job in jobs]

    def in_turn(
        self, candidates: list[Candidate], seeds: list[int], folds: Sequence[Array]
    ) -> Iterator[list[Any]]:
        """Yield each candidate's networks, one for each fold of training rows.

        Spare threads train the next candidates ahead of need, which changes no result.
        """
        jobs = [
            Job(candidate, seed + k, rows)
            for candidate, seed in zip(candidates, seeds, strict=False)
            for k, rows in enumerate(folds)
        ]
        n_folds = len(folds)
        at_once = n_folds * max(max_threads() // n_folds, 1)
        for start in range(0, len(jobs), at_once):
            networks = self.train(jobs[start : start + at_once])
            for first in range(0, len(networks), n_folds):
                yield networks[first : first + n_folds]

    def _train_one(self, job: Job) -> Any:
        network, rows = self._network_for(job), job.rows
        if is_classifier(network):
            network.class_weight = None  # The targets' weights include those of the classes.
            rows = _with_every_class(rows, self.targets.values)
        y, weights = self.targets.take(rows)
        if not isinstance(network.batch_size, str):
            network.batch_size = min(network.batch_size, int(np.count_nonzero(weights)))
        if y.size == len(y):
            y = y.ravel()
        are_equal = np.ptp(weights) == 0
        network.fit(subset(self.X, rows), y, None if are_equal else weights)
        with self.one_at_a_time:
            self.advance(network.loss_)
        return network

    def _network_for(self, job: Job) -> Any:
        network = clone(self.estimator)
        network.set_params(**job.candidate, random_state=job.seed, progress=False)
        check_parameters(network)
        if isinstance(network.dropout, tuple | list):
            network.dropout = _for_last_layers(network.dropout, np.size(network.hidden_layer_sizes))
        if network.batch_size == "auto":
            network.batch_size = min(max(self.n_rows // STEPS, SMALLEST_BATCH), LARGEST_BATCH)
            if "max_iter" in job.candidate:
                # Past the largest batch, the steps in all grow with the square root of the rows.
                epoch_rows = (STEPS * network.batch_size * min(self.n_rows, MANY_ROWS)) ** 0.5
                network.max_iter = max(round(network.max_iter * epoch_rows / self.n_rows), 1)
        return network


def _with_every_class(rows: Array, classes: Array) -> Array:
    """Add the first row of each class that `rows` lack, so that it gets an output."""
    firsts = np.unique(classes, return_index=True)[1]
    return np.union1d(rows, np.delete(firsts, classes[rows]))


def _for_last_layers(rates: Any, n_layers: int) -> Any:
    """Return a dropout rate for each layer, of which the last have the given ones."""
    if not n_layers:
        return 0.0
    rates = np.trim_zeros(rates, "f")
    return (0,) * (n_layers - len(rates)) + tuple(rates)
