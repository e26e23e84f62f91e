"""Trains an ensemble's networks on one table, with batches and epochs that suit its size."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from fastnn._arrays import Array
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._estimator import check_parameters
from fastnn.tabular._rows import subset

STEPS = 32  # in an epoch, unless the batch would be outside these sizes:
SMALLEST_BATCH, LARGEST_BATCH = 16, 256
MANY_ROWS = 2**16  # past which the steps in all grow no more, down to one epoch
SIDE_BY_SIDE_INPUTS = 2**14  # a network with no more trains on a thread of its own


class Rows(NamedTuple):
    X: Any
    y: Array
    weights: Array | None

    def take(self, rows: Array) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        return Rows(subset(self.X, rows), self.y[rows], weights)


def network_for(estimator: Any, candidate: dict[str, Any], n_rows: int, seed: int) -> Any:
    """Return an unfitted network for a table of so many rows."""
    network = clone(estimator).set_params(**candidate, random_state=seed, progress=False)
    check_parameters(network)
    if isinstance(network.dropout, tuple | list):
        network.dropout = _for_last_layers(network.dropout, np.size(network.hidden_layer_sizes))
    if network.batch_size == "auto":
        network.batch_size = min(max(n_rows // STEPS, SMALLEST_BATCH), LARGEST_BATCH)
        if "max_iter" in candidate:
            # Past the largest batch, the steps in all grow with the square root of the rows.
            rows = math.sqrt(STEPS * network.batch_size * min(n_rows, MANY_ROWS))
            network.max_iter = max(round(network.max_iter * rows / n_rows), 1)
    return network


def _for_last_layers(rates: Any, n_layers: int) -> tuple[float, ...]:
    """Add or remove leading zeros. The network refuses rates that are still too many."""
    rates = list(rates)
    while len(rates) > n_layers and rates[0] == 0:
        del rates[0]
    return (0,) * (n_layers - len(rates)) + tuple(rates)


def train(network: Any, data: Rows) -> Any:
    if not isinstance(network.batch_size, str):
        network.batch_size = min(network.batch_size, len(data.y))
    return network.fit(*data)


def each(function: Callable[[Any], Any], jobs: list[Any], data: Rows) -> list[Any]:
    """Small steps do not pay for a team's barriers, so small networks train side by side."""
    if data.X.shape[1] <= SIDE_BY_SIDE_INPUTS:
        return parallel_map(function, jobs)
    return [function(job) for job in jobs]
