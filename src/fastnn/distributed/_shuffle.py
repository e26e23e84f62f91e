"""Deals the rows of all blocks into shards, as a seeded graph of Dask tasks.

Indexing a Dask array by a permutation would hold an index for each row on the client, and make a
task for each pair of blocks. Here the rows travel in stages, each of which is linear in the blocks.
A stage copies each row once, and no task holds more than twice a block, so that Dask can spill
the rest in time.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn.distributed._tasks import DaskArray, blocks_of, dask

BRANCHES = 24  # the most pieces that one stage cuts a block into
ROUNDING = 1e-9  # of a root or a logarithm, which must not raise a whole number to the next

Piece = list[Any]  # for some rows: their shard numbers, X, y, and the sample weights or None
Ranges = list[tuple[int, int]]  # of shard numbers


class ShardLayout(NamedTuple):
    """Rows go to the shards in turn, like cards, so each shard gets its share of every block."""

    n_rows: int
    n_held: int  # rows for validation, whose shards come last
    shards: int
    held_shards: int
    seed: int

    def sizes(self) -> list[int]:
        """Return the number of rows in each training shard."""
        return [len(range(i, self.n_rows - self.n_held, self.shards)) for i in range(self.shards)]

    def pieces(self, X: DaskArray, y: DaskArray | None, weights: DaskArray | None) -> list[list]:
        """Return the lazy pieces of each shard, for Dask arrays with the same chunks of rows."""
        ranges = _branches(0, self.shards + self.held_shards)
        lengths = [length for length in X.chunks[0] if length]
        edges = list(pairwise(accumulate(lengths, initial=0)))
        columns = [[None] * len(edges) if a is None else blocks_of(a) for a in (X, y, weights)]
        cut = dask.delayed(partial(self._cut_block, ranges))
        cuts = [cut(*block) for block in zip(edges, *columns, strict=True)]
        return _route(cuts, ranges)

    def _cut_block(self, ranges: Ranges, edges: tuple[int, int], *columns: Any) -> list[Piece]:
        """Choose the shard of each row of a block, and cut it for the first stage."""
        start, stop = edges
        # The block's places among all held rows, and among all training rows.
        held_start = start * self.n_held // self.n_rows
        held_stop = stop * self.n_held // self.n_rows
        held = np.arange(held_start, held_stop)
        trained = np.arange(start - held_start, stop - held_stop)
        numbers = np.append(trained % self.shards, self.shards + held % max(1, self.held_shards))
        np.random.default_rng([self.seed, start]).shuffle(numbers)
        indexable = [column.tocsr() if sparse.issparse(column) else column for column in columns]
        return _cut(ranges, [numbers, *indexable])


def shard_of(*pieces: Piece) -> list:
    """Return a shard's X, y and sample weights, in the order of the blocks."""
    return _joined(pieces)[1:]


def _branches(first: int, stop: int) -> Ranges:
    """Split a range of shards into even parts, so as to reach single shards in few stages."""
    count = stop - first
    stages = max(1, math.ceil(math.log(count, BRANCHES) - ROUNDING))
    branches = math.ceil(count ** (1 / stages) - ROUNDING)
    return list(pairwise(first + count * i // branches for i in range(branches + 1)))


def _route(cuts: list, ranges: Ranges) -> list[list]:
    """Send each piece of the cuts on towards the shards of its range."""
    shards = []
    for branch, (low, high) in enumerate(ranges):
        with dask.annotate(priority=1):  # else Dask spills a cut, and rereads it for each piece
            pieces = [cut[branch] for cut in cuts]
        if high - low == 1:
            shards.append(pieces)
            continue
        finer = _branches(low, high)
        size = len(ranges)  # so many pieces add up to about a block
        cut_again = dask.delayed(partial(_cut, finer))
        recut = [cut_again(*pieces[i : i + size]) for i in range(0, len(pieces), size)]
        shards += _route(recut, finer)
    return shards


def _cut(ranges: Ranges, *parts: Piece) -> list[Piece]:
    return [_joined([_within(part, *limits) for part in parts]) for limits in ranges]


def _within(rows: Piece, low: int, high: int) -> Piece:
    index = np.flatnonzero((low <= rows[0]) & (rows[0] < high))
    return [None if column is None else column[index] for column in rows]


def _joined(parts: Sequence[Piece]) -> Piece:
    def stacked(blocks: tuple) -> Any:
        if len(blocks) == 1 or blocks[0] is None:
            return blocks[0]
        if sparse.issparse(blocks[0]):
            return sparse.vstack(blocks, "csr")
        return np.concatenate(blocks)

    return [stacked(blocks) for blocks in zip(*parts, strict=True)]
