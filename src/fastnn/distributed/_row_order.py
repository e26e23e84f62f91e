"""Refuses X, y and weights that hold the same rows in different orders.

Each run of a Dask shuffle or join gives its rows in another order. So inputs agree only if they
come from one run.
"""

from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn._common.extras import require
from fastnn.distributed._tasks import dask, is_dask_frame

# A task of each of Dask's shuffles and joins, whose key is the same wherever that step is shared.
SHUFFLE_TASKS = ("diskshuffle", "shuffle-transfer", "hash-join-transfer")
REMEDY = "Pass columns of one Dask frame, or persist that whole frame first."


def check_row_order(inputs: list) -> None:
    if len(set(map(_shuffles_of, inputs))) > 1:
        raise ValueError(
            "X, y or sample_weight comes from a Dask shuffle or join that the others do not share, "
            f"so their rows would not match. {REMEDY}"
        )
    # An input that was persisted or computed has lost its history, but its index shows its order.
    indexed = [values for values in inputs if hasattr(values, "loc")]
    if any(map(is_dask_frame, indexed)) and not set.intersection(*map(_tasks_of, indexed)):
        _check_indexes(indexed)


def _tasks_of(values: Any) -> set:
    if is_dask_frame(values):  # its own graph is optimised, unlike the one that training runs
        values = values.to_delayed(optimize_graph=False)[0]
    return set(values.__dask_graph__()) if dask.is_dask_collection(values) else set()


def _shuffles_of(values: Any) -> frozenset:
    return frozenset(key for key in _tasks_of(values) if dask.utils.key_split(key) in SHUFFLE_TASKS)


def _check_indexes(frames: list) -> None:
    """Indexes with different labels say nothing, so those rows are matched by position."""
    orders: dict[int, int] = {}
    for sums in dask.compute(*map(_partition_sums, frames)):
        labels, order = _checksums(sums)
        if orders.setdefault(labels, order) != order:
            raise ValueError(
                "The indexes of X, y or sample_weight hold the same labels in different orders, so "
                f"their rows would not match. {REMEDY} To match rows by position, pass y.values."
            )


def _partition_sums(frame: Any) -> list:
    if not is_dask_frame(frame):
        return [_index_sums(frame.index)]
    indexes = frame.index.to_delayed(optimize_graph=False)
    return list(map(dask.delayed(_index_sums), indexes))


def _index_sums(index: Any) -> tuple[int, int, int]:
    """Return n, Σ hᵢ and Σ i·hᵢ, modulo 2⁶⁴, for the hashes h of the n labels."""
    hashes: Array = require("pandas", "dask").util.hash_pandas_object(index).to_numpy()
    positions = np.arange(len(hashes), dtype=np.uint64)
    return len(hashes), int(hashes.sum()), int(hashes @ positions)


def _checksums(partition_sums: list[tuple[int, int, int]]) -> tuple[int, int]:
    """Return Σ hᵢ and Σ i·hᵢ over a whole index. Only the second depends on its order."""
    start = labels = order = 0
    for n_rows, total, weighted_total in partition_sums:
        labels += total
        order += weighted_total + start * total
        start += n_rows
    return labels % 2**64, order % 2**64
