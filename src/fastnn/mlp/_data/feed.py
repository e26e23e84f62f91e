"""Hands the training rows to a solver, a chunk at a time."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from fastnn._arrays import Array, LazyRows, key_of
from fastnn._core.nn.dataset import Dataset, copy_rows
from fastnn._core.nn.training import plan_batches
from fastnn._core.runtime.buffers import empty_floats
from fastnn.mlp._data.inputs import InputFormat, count_chunk_rows, take_rows
from fastnn.mlp._data.scaling import Scaling, Statistics, statistics_of
from fastnn.mlp._data.targets import Targets

COPY_BYTES = 40 << 20  # of column-major data, rewritten as rows at one time
IMAGE_BYTES = 1 << 22  # of images, augmented at one time

Rows = tuple[Dataset, Array | None]  # and the order to read them in


class Source:
    """The network's training input: one table, or else rows that are made a chunk at a time."""

    def __init__(self, inputs: InputFormat, X: Any) -> None:
        self.inputs, self.X, self.divisor = inputs, X, 1
        self.is_table = inputs.augment is None and not isinstance(X, LazyRows)
        if self.is_table:
            self.X, self.divisor = inputs.table(X)
            self.n_features = self.X.shape[1]
            self.chunk_rows = COPY_BYTES // (4 * self.n_features)
        else:
            self.n_features = self.plain_table(np.arange(1))[0].shape[1]
            is_lazy = inputs.augment is None
            self.chunk_rows = count_chunk_rows(X) if is_lazy else IMAGE_BYTES // X[0].nbytes

    def plain_table(self, rows: Array) -> tuple[Any, int]:
        """A copy of some rows without augmentation, and what to divide it by."""
        if self.is_table:
            return self.X[rows], self.divisor
        return self.inputs.table(self.inputs.centred(take_rows(self.X, rows)))

    def table(self, rows: Array, key: int) -> tuple[Any, int]:
        """The same, augmented with that key."""
        if self.inputs.augment is None:
            return self.plain_table(rows)
        return self.inputs.table(self.inputs.augment._draw(self.X, key, rows))

    def statistics(self, y: Array | None, weights: Array | None, always: bool) -> Statistics:
        """Unless `always`, bytes that are divided down to [0, 1] are not looked at."""

        def of(table: Any, divisor: int, rows: Any) -> Statistics:
            own_y, own_weights = (None if a is None else a[rows] for a in (y, weights))
            table = table if always or divisor == 1 else None
            return statistics_of(table, divisor, own_y, own_weights)

        if self.is_table:
            return of(self.X, self.divisor, slice(None))
        chunks = np.array_split(np.arange(len(self.X)), -(-len(self.X) // max(1, self.chunk_rows)))
        return reduce(Statistics.merge, (of(*self.plain_table(rows), rows) for rows in chunks))


class Feed:
    """The training rows and their targets, standardised, in any order."""

    def __init__(self, source: Source, scaling: Scaling, targets: Targets) -> None:
        self.source, self.scaling, self.targets = source, scaling, scaling.targets(targets)
        self.data: Dataset | None = None
        # A shuffled row of column-major data costs a cache miss for each value.
        self.transposes = source.is_table and _is_column_major(source.X)
        if source.is_table:
            X = source.X
            if self.transposes and len(X) <= source.chunk_rows:
                X, self.transposes = self._as_rows(None, empty_floats(X.shape)), False
            self.data = scaling.dataset(X, source.divisor, self.targets)

    def plain(self, rows: Array) -> Rows:
        """Some rows without augmentation."""
        if self.data is not None:
            return self.data, rows
        return self.scaling.dataset(*self.source.plain_table(rows), self.targets.take(rows)), None

    def chunks(
        self, order: Array, batch_size: int, batch_norm: bool, key: int, epoch: int
    ) -> Iterator[Rows]:
        """The rows in that order. Each chunk is a whole number of batches."""
        source = self.source
        if self.data is not None and (not self.transposes or batch_size > source.chunk_rows):
            yield self.data, order
            return
        height = max(1, source.chunk_rows // batch_size) * batch_size
        batches, _ = plan_batches(len(order), batch_size, batch_norm)
        pieces = np.split(order, range(height, batches * batch_size, height))
        if not source.is_table:
            draws = key_of(key + (epoch << 64), "augment")
            for rows in pieces:
                yield (
                    self.scaling.dataset(*source.table(rows, draws), self.targets.take(rows)),
                    None,
                )
            return
        buffer = empty_floats((max(map(len, pieces)), source.n_features))
        for rows in pieces:
            ascending = np.sort(rows)
            table = self._as_rows(ascending, buffer[: len(rows)])
            data = self.scaling.dataset(table, source.divisor, self.targets.take(ascending))
            yield data, np.searchsorted(ascending, rows)

    def _as_rows(self, rows: Array | None, out: Array) -> Array:
        X = self.source.X
        if self.scaling.x_scale is None or np.can_cast(X.dtype, np.float32):
            return copy_rows(X, rows, out)
        # These are not to be rounded to float32 before they are centred.
        return np.ascontiguousarray(X if rows is None else X.T.take(rows, axis=1).T)


def _is_column_major(X: Any) -> bool:
    return isinstance(X, np.ndarray) and min(X.shape) > 1 and abs(X.strides[1]) > abs(X.strides[0])
