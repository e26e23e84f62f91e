"""The network's training input, whether that is a table, images to augment or lazy rows."""

from collections.abc import Iterable
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array, block_slices
from fastnn._common.rows import pieces_of, take_rows
from fastnn.mlp._data.inputs import InputFormat, count_chunk_rows, is_lazy
from fastnn.preprocessing._protocol import Moments, moments_of

COPY_BYTES = 40 << 20  # of column-major data, rewritten as rows at one time
IMAGE_BYTES = 1 << 22  # of images, augmented at one time


class Source:
    """One table, or else rows that are made a chunk at a time."""

    def __init__(self, inputs: InputFormat, X: Any) -> None:
        self.inputs, self.X = inputs, X
        self.is_table = inputs.augment is None and not is_lazy(X)
        if self.is_table:
            self.X, self.divisor = table, _ = inputs.table(X)
        else:
            table, self.divisor = self.plain_table(np.arange(1))
        self.n_features, self.is_sparse = table.shape[1], not isinstance(table, np.ndarray)

    @cached_property
    def chunk_rows(self) -> int:
        if is_lazy(self.X):
            return count_chunk_rows(self.X)
        rows = (
            COPY_BYTES // (4 * self.n_features)
            if self.is_table
            else IMAGE_BYTES // self.X[0].nbytes
        )
        return max(1, rows)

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

    def take(self, rows: Array) -> Any:
        """Some rows as the network sees them, before they are standardised."""
        parts = map(self.plain_table, pieces_of(rows, self.chunk_rows))
        tables = [table if divisor == 1 else table / divisor for table, divisor in parts]
        return sparse.vstack(tables, "csr") if self.is_sparse else np.concatenate(tables)

    def plain_tables(self) -> Iterable[tuple[Any, slice]]:
        """All rows likewise, a chunk at a time, with each chunk's place among them."""
        if self.is_table and self.divisor == 1:
            return [(self.X, slice(None))]
        chunks = block_slices(len(self.X), self.chunk_rows)
        return ((self.take(np.arange(rows.start, rows.stop)), rows) for rows in chunks)

    def moments(self, weights: Array | None) -> Moments:
        parts = (
            moments_of(table, None if weights is None else weights[rows])
            for table, rows in self.plain_tables()
        )
        return reduce(Moments.merge, parts)
