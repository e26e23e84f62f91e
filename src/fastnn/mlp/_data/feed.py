"""Hands the training rows to a solver, a chunk at a time."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array, key_of
from fastnn._common.losses import CustomLoss
from fastnn._common.rows import pieces_of, take_rows
from fastnn._core.nn.dataset import Dataset, copy_rows
from fastnn._core.nn.standardize import standardized
from fastnn._core.nn.training import plan_batches
from fastnn._core.runtime.buffers import empty_floats
from fastnn.mlp._data.inputs import InputFormat, count_chunk_rows, is_lazy
from fastnn.mlp._data.schema import Targets
from fastnn.mlp._settings import Settings
from fastnn.preprocessing._moments import Moments, moments_of
from fastnn.preprocessing._scaling import FENCE, Scaling

COPY_BYTES = 40 << 20  # of column-major data, rewritten as rows at one time
IMAGE_BYTES = 1 << 22  # of images, augmented at one time

Chunk = tuple[Dataset, Array | None]  # and the order to read its rows in


class Source:
    """The network's training input: one table, or else rows that are made a chunk at a time."""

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

    def moments(self, weights: Array | None) -> Moments:
        if self.is_table and self.divisor == 1:
            return moments_of(self.X, weights)
        chunks = pieces_of(np.arange(len(self.X)), self.chunk_rows)
        parts = (moments_of(self.take(r), None if weights is None else weights[r]) for r in chunks)
        return reduce(Moments.merge, parts)


class Feed:
    """Rows and their targets, standardised, in any order. `rows` picks those that train."""

    def __init__(
        self,
        source: Source,
        values: Array,
        weights: Array | None,
        rows: Array | None,
        scaling: Scaling,
        settings: Settings,
    ) -> None:
        loss = settings.loss
        self.source, self.rows, self.scaling, self.settings = source, rows, scaling, settings
        self.n_rows = len(values if rows is None else rows)
        self.batch_size = min(self.n_rows, settings.batch_size)
        self.limit = (
            FENCE * self.batch_size**0.5
        )  # a wild cell adds at most FENCE² to a mean square
        self.alpha = settings.alpha  # the solver divides it by a batch's rows
        if not (loss.classifies or loss.is_custom):
            # A stream's scale takes a few rows to widen, and meanwhile a wild target is clipped.
            is_clipped = settings.incremental and settings.standardize
            values = standardized(values, *scaling.y, self.limit if is_clipped else np.inf)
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
        offset, factors = self.scaling.x.offset, self.scaling.x_factors
        return Dataset(table, truth, weights, divisor, offset, factors, self.limit)

    def plain(self, rows: Array) -> Chunk:
        """Some rows without augmentation."""
        if self.data is not None:
            return self.data, rows
        return self.dataset(*self.source.plain_table(rows), self.targets.take(rows)), None

    def chunks(self, order: Array, key: int, epoch: int) -> Iterable[tuple[Chunk, Array]]:
        """The rows in that order, with their numbers. Each chunk is a whole number of batches."""
        if self.data is None or (self.transposes and self.batch_size <= self.source.chunk_rows):
            return self._made_chunks(order, key, epoch)
        return [((self.data, order), order)]

    def _made_chunks(self, order: Array, key: int, epoch: int) -> Iterator[tuple[Chunk, Array]]:
        source, batch_size = self.source, self.batch_size
        height = max(1, source.chunk_rows // batch_size) * batch_size
        batches, _ = plan_batches(len(order), batch_size, self.settings.normalizes)
        pieces = np.split(order, range(height, batches * batch_size, height))
        if not source.is_table:
            draws = key_of(key + (epoch << 64), "augment")
            for rows in pieces:
                yield (
                    (self.dataset(*source.table(rows, draws), self.targets.take(rows)), None),
                    rows,
                )
            return
        buffer = empty_floats((max(map(len, pieces)), source.n_features))
        for rows in pieces:
            ascending = np.sort(rows)
            table = self._as_rows(ascending, buffer[: len(rows)])
            data = self.dataset(table, source.divisor, self.targets.take(ascending))
            yield (data, np.searchsorted(ascending, rows)), rows

    def _as_rows(self, rows: Array | None, out: Array) -> Array:
        X = self.source.X
        if self.scaling.x.scale is None or np.can_cast(X.dtype, np.float32):
            return copy_rows(X, rows, out)
        # These are not to be rounded to float32 before they are centred.
        return np.ascontiguousarray(X if rows is None else X.T.take(rows, axis=1).T)
