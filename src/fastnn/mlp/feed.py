"""Hands the training rows to a solver, a chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastnn._arrays import Array, key_of
from fastnn._core.nn.dataset import Dataset, copy_rows
from fastnn._core.runtime.buffers import empty_floats
from fastnn.mlp.inputs import plain_data, table_of
from fastnn.mlp.parameters import Parameters
from fastnn.mlp.targets import Targets

COPY_BYTES = 40 << 20  # of column-major data, rewritten as rows at one time
IMAGE_BYTES = 1 << 22  # of images, augmented at one time


def _is_column_major(X: Any) -> bool:
    return isinstance(X, np.ndarray) and min(X.shape) > 1 and abs(X.strides[1]) > abs(X.strides[0])


class Feed:
    """The training rows, in any order: read in place if possible, else a chunk at a time."""

    def __init__(self, model: Parameters, X: Any, targets: Targets) -> None:
        self.model, self.X, self.targets = model, X, targets
        self.data: Dataset | None = None
        if model.augment is not None:
            first = X[:1].copy()  # preprocess may work in place
            self.n_features = table_of(model, model.augment._centre(first))[0].shape[1]
            self.chunk_rows = IMAGE_BYTES // X[0].nbytes
            return
        self.X, self.divisor = table_of(model, X)
        self.n_features = self.X.shape[1]
        self.chunk_rows = COPY_BYTES // (4 * self.n_features)
        # A shuffled row of column-major data costs a cache miss for each value.
        self.in_place = not _is_column_major(self.X)
        if not self.in_place and self.X.shape[0] <= self.chunk_rows:
            self.X, self.in_place = copy_rows(self.X, None, empty_floats(self.X.shape)), True
        self.data = Dataset(self.X, *targets, self.divisor)

    def plain(self, rows: Array) -> tuple[Dataset, Array | None]:
        """Some rows without augmentation."""
        if self.data is not None:
            return self.data, rows
        return plain_data(self.model, self.X[rows], self.targets.take(rows)), None

    def table(self, rows: Array, key: int) -> tuple[Any, int]:
        """A copy of some rows, augmented with that key, and what to divide it by."""
        if self.model.augment is None:
            return self.X[rows], self.divisor
        return table_of(self.model, self.model.augment._draw(self.X, key, rows))

    def chunks(
        self, order: Array, batch_size: int, key: int, epoch: int
    ) -> Iterator[tuple[Dataset, Array | None]]:
        """Yield data and the order to read it in. Each chunk is a whole number of batches."""
        if self.data is not None and (self.in_place or batch_size > self.chunk_rows):
            yield self.data, order
            return
        height = max(1, self.chunk_rows // batch_size) * batch_size
        # A lone last row stays with the chunk before it, as BatchNorm needs.
        pieces = np.split(order, range(height, len(order) - 1, height))
        if self.model.augment is not None:
            draws = key_of(key + (epoch << 64), "augment")
            for rows in pieces:
                table, divisor = self.table(rows, draws)
                yield Dataset(table, *self.targets.take(rows), divisor), None
            return
        buffer = empty_floats((height + 1, self.n_features))
        for rows in pieces:
            ascending = np.sort(rows)
            table = copy_rows(self.X, ascending, buffer[: len(rows)])
            data = Dataset(table, *self.targets.take(ascending), self.divisor)
            yield data, np.searchsorted(ascending, rows)
