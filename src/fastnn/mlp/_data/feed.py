"""Hands the training rows to a solver, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastnn._common.arrays import Array, key_of
from fastnn._common.losses import CustomLoss
from fastnn._core.nn.dataset import Dataset, copy_rows
from fastnn._core.nn.targets import standardized_targets
from fastnn._core.runtime.buffers import empty_floats
from fastnn.mlp._data.rows import Rows
from fastnn.mlp._data.schema import Targets
from fastnn.mlp._scaling import Scaling
from fastnn.mlp._settings import Settings


@dataclass(slots=True)
class Batches:
    """Some rows to step on, `size` at a time."""

    data: Dataset
    order: Array | None  # in which to read its rows
    rows: Array  # the feed's numbers for them
    size: int


class Feed:
    """Rows and their targets, standardised, in any order. The weights must have a mean of 1."""

    def __init__(self, rows: Rows, scaling: Scaling, settings: Settings) -> None:
        source, (values, weights) = rows.source, rows.targets
        self.source, self.rows, self.scaling, self.settings = source, rows.train, scaling, settings
        self.n_rows = len(values if self.rows is None else self.rows)
        self.batch_size = min(self.n_rows, settings.batch_size)
        if settings.scales_targets:
            values = standardized_targets(values, scaling.y.offset, scaling.y.factor)
        self.targets = Targets(values, None if weights is None else weights.astype(np.float32))
        self.data: Dataset | None = None
        if not source.is_table:
            return
        X = source.X
        # A shuffled row of column-major data costs a cache miss for each value.
        is_strided = not (source.is_sparse or X.flags.c_contiguous) and min(X.shape) > 1
        self.transposes = is_strided and abs(X.strides[1]) > abs(X.strides[0])
        if self.transposes and len(X) <= source.chunk_rows:
            X, self.transposes = self._as_rows(None, empty_floats(X.shape)), False
        self.data = self.dataset(X, source.divisor, self.targets)

    def all_rows(self) -> Array:
        return np.arange(len(self.targets.values)) if self.rows is None else self.rows

    def dataset(self, table: Any, divisor: int, targets: Targets) -> Dataset:
        """The core standardises each row as it reads it. The targets must be so already."""
        (values, weights), loss = targets, self.settings.loss
        truth = partial(loss.of_rows, values) if isinstance(loss, CustomLoss) else values
        x = self.scaling.x
        return Dataset(table, truth, weights, divisor, x.offset, x.factor, x.limit)

    def plain(self, rows: Array) -> tuple[Dataset, Array | None]:
        """Some rows without augmentation, and the order to read them in."""
        if self.data is not None:
            return self.data, rows
        return self.dataset(*self.source.plain_table(rows), self.targets.take(rows)), None

    def batches(self, order: Array, key: int, epoch: int) -> Iterator[Batches]:
        """An epoch's rows, in that order."""
        data, size = self.data, self.batch_size
        runs = _equal_batches(order, size) if self.settings.normalizes else [(order, size)]
        for rows, size in runs:
            if data is None or (self.transposes and size <= self.source.chunk_rows):
                yield from self._chunks(rows, size, key, epoch)
            else:
                yield Batches(data, rows, rows, size)

    def _chunks(self, order: Array, size: int, key: int, epoch: int) -> Iterator[Batches]:
        """Make the rows a whole number of batches at a time."""
        source = self.source
        height = max(1, source.chunk_rows // size) * size
        pieces = np.split(order, range(height, len(order), height))
        if not source.is_table:
            draws = key_of(key + (epoch << 64), "augment")
            for rows in pieces:
                data = self.dataset(*source.table(rows, draws), self.targets.take(rows))
                yield Batches(data, None, rows, size)
            return
        buffer = empty_floats((len(pieces[0]), source.n_features))
        for rows in pieces:
            ascending = np.sort(rows)
            table = self._as_rows(ascending, buffer[: len(rows)])
            data = self.dataset(table, source.divisor, self.targets.take(ascending))
            yield Batches(data, np.searchsorted(ascending, rows), rows, size)

    def _as_rows(self, rows: Array | None, out: Array) -> Array:
        X = self.source.X
        if self.scaling.x.factor is None or np.can_cast(X.dtype, np.float32):
            return copy_rows(X, rows, out)
        # These are not to be rounded to float32 before they are centred.
        return np.ascontiguousarray(X if rows is None else X.T.take(rows, axis=1).T)


def _equal_batches(order: Array, wanted: int) -> list[tuple[Array, int]]:
    """Runs of rows, each with its batches' size. A tiny last batch would upset BatchNorm."""
    count = max(1, (len(order) + (wanted - 1) // 2) // wanted)
    size, n_larger = divmod(len(order), count)
    cut = n_larger * (size + 1)
    return [(order[:cut], size + 1), (order[cut:], size)] if cut else [(order, size)]
