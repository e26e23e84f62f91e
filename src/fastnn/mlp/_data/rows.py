"""One call's rows, checked and divided into those that train and those that validate."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array, block_slices
from fastnn.mlp._data.schema import Targets
from fastnn.mlp._data.source import Source
from fastnn.mlp._settings import Settings
from fastnn.preprocessing._protocol import Moments, moments_of

CHECKSUM_VALUES = 1 << 20  # made contiguous at one time


@dataclass(slots=True)
class Totals:
    """What a call needs to know of all its training rows. Those of several blocks merge."""

    n_rows: int  # whose weight is not 0
    weight: float
    moments: dict[str, Moments]  # of "X" and "y", if their scaling is still to be decided

    def merge(self, other: "Totals") -> "Totals":
        moments = {name: own.merge(other.moments[name]) for name, own in self.moments.items()}
        return Totals(self.n_rows + other.n_rows, self.weight + other.weight, moments)


@dataclass(slots=True)  # quicker to make than a named tuple
class Rows:
    source: Source
    targets: Targets
    train: Array | None  # the numbers of the rows that train, or None for all
    held: Array | None = None  # and of those that are held out. A row of weight 0 is in neither.
    validation: "Rows | None" = None  # the user's own set

    def with_weights_over(self, mean: float) -> "Rows":
        values, weights = self.targets
        return self if weights is None else replace(self, targets=Targets(values, weights / mean))

    def training_weights(self) -> Array | None:
        """Each row's weight, with 0 for those that do not train. None if all count alike."""
        if self.train is None:
            return self.targets.weights
        weights = np.zeros(len(self.targets.values))
        weights[self.train] = (
            1 if self.targets.weights is None else self.targets.weights[self.train]
        )
        return weights

    def totals(self, settings: Settings, with_moments: bool) -> Totals:
        n_rows = len(self.targets.values if self.train is None else self.train)
        weights, moments = self.training_weights(), {}
        if with_moments and settings.scales_inputs(self.source.divisor):
            moments["X"] = self.source.moments(weights)
        if with_moments and settings.scales_targets:
            moments["y"] = moments_of(self.targets.values, weights)
        return Totals(n_rows, n_rows if weights is None else float(weights.sum()), moments)

    def whole_moments(self) -> Moments:
        """Of X, where each row counts once unless its weight is 0."""
        weights = self.targets.weights
        return self.source.moments(None if weights is None else np.sign(weights))

    def checksum(self) -> int:
        total = 0 if self.validation is None else self.validation.checksum()
        for table, _ in self.source.plain_tables():
            parts = (table.data, table.indices, table.indptr) if sparse.issparse(table) else [table]
            total = checksum(parts, total)
        return checksum((part for part in self.targets if part is not None), total)


def checksum(arrays: Iterable[Any], total: int) -> int:
    """Add the arrays' values to a CRC-32, whatever their order in memory."""
    for array in arrays:
        for rows in block_slices(len(array), CHECKSUM_VALUES * len(array) // max(array.size, 1)):
            total = zlib.crc32(np.ascontiguousarray(array[rows]).data, total)
    return total
