"""Deals the rows of all blocks into shards, as a seeded graph of Dask tasks.

Indexing a Dask array by a permutation would hold an index for each row on the client, and make a
task for each pair of blocks. Here the rows travel in stages, each of which is linear in the blocks.
"""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._arrays import Array
from fastnn.distributed._tasks import blocks_of, dask

BRANCHES = 16  # of a stage

Rows = list[Any]  # each row's shard number, then X, y and the sample weights or None


class Deal(NamedTuple):
    """Rows go to the shards in turn, like cards, so each shard gets its share of every block."""

    n_rows: int
    n_held: int  # rows for validation, whose shards come last
    shards: int
    held_shards: int
    seed: int

    def sizes(self) -> list[int]:
        """Of the training shards."""
        return [len(range(i, self.n_rows - self.n_held, self.shards)) for i in range(self.shards)]

    def numbered(self, edges: tuple[int, int], *columns: Any) -> Rows:
        """Choose the shard of each row of a block."""
        start, stop = edges
        held = np.arange(start * self.n_held // self.n_rows, stop * self.n_held // self.n_rows)
        first = start - start * self.n_held // self.n_rows
        trained = np.arange(first, first + stop - start - len(held))
        numbers = np.append(trained % self.shards, self.shards + held % max(1, self.held_shards))
        np.random.default_rng([self.seed, 0, start]).shuffle(numbers)
        return [numbers, *(c.tocsr() if sparse.issparse(c) else c for c in columns)]

    def pieces(self, arrays: list) -> list[list]:
        """Return the lazy pieces of each shard, for Dask arrays with the same chunks of rows."""
        edges = list(pairwise(accumulate(filter(None, arrays[0].chunks[0]), initial=0)))
        columns = [[None] * len(edges) if a is None else blocks_of(a) for a in arrays]
        parts = [dask.delayed(self.numbered)(*block) for block in zip(edges, *columns, strict=True)]
        return _route(parts, 0, self.shards + self.held_shards)

    def shard(self, *pieces: Rows) -> list:
        """Return a shard's X, y and sample weights, in a random order."""
        numbers, *columns = _joined(*pieces)
        order = np.random.default_rng([self.seed, 1, numbers[0]]).permutation(len(numbers))
        return _taken(columns, order)


def _route(parts: list, first: int, stop: int) -> list[list]:
    """Send the rows of the parts on towards the shards from `first` up to `stop`."""
    if stop - first == 1:
        return [parts]
    branches = min(BRANCHES, stop - first)
    ranges = list(pairwise(first + (stop - first) * i // branches for i in range(branches + 1)))
    cuts = [dask.delayed(_cut)(part, ranges) for part in parts]
    shards = []
    for branch, (low, high) in enumerate(ranges):
        with dask.annotate(priority=1):  # or a cut is spilled whole, and read back for each piece
            pieces = [cut[branch] for cut in cuts]
        if high - low > 1:  # back to the size of a block
            starts = range(0, len(pieces), branches)
            pieces = [dask.delayed(_joined)(*pieces[i : i + branches]) for i in starts]
        shards += _route(pieces, low, high)
    return shards


def _cut(rows: Rows, ranges: list[tuple[int, int]]) -> list[Rows]:
    return [_taken(rows, np.flatnonzero((low <= rows[0]) & (rows[0] < top))) for low, top in ranges]


def _taken(columns: list, index: Array) -> list:
    return [None if column is None else column[index] for column in columns]


def _joined(*parts: Rows) -> Rows:
    def stacked(blocks: tuple) -> Any:
        if sparse.issparse(blocks[0]):
            return sparse.vstack(blocks, format="csr")
        return None if blocks[0] is None else np.concatenate(blocks)

    return [stacked(blocks) for blocks in zip(*parts, strict=True)]
