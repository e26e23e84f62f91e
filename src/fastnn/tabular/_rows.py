"""The encoded rows of a table, made when they are asked for."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastnn._arrays import Array, Floats, LazyRows, block_slices

BLOCK_VALUES = 2**19  # So many are encoded at a time, so that the parts stay in cache.


def subset(X: Any, rows: Array) -> Any:
    """Return X[rows], which is lazy if X is. The rows must ascend."""
    if len(rows) == X.shape[0]:
        return X
    if isinstance(X, LazyRows):
        return LazyRows(lambda some: X.take(rows[some]), (len(rows), X.shape[1]))
    return X[rows]


def blocks_of(X: Any, n_outputs: int) -> Iterator[Any]:
    """Yield rows for a network, few enough that neither they nor their outputs take much memory."""
    is_lazy = isinstance(X, LazyRows)
    blocks = block_slices(X.shape[0], 8 * BLOCK_VALUES // max(n_outputs, X.shape[1] * is_lazy, 1))
    if is_lazy:
        return (X.take(np.arange(rows.start, rows.stop)) for rows in blocks)
    return (X[rows] if len(blocks) > 1 else X for rows in blocks)


def write_dense(parts: list[Floats], outputs: Array, out: Floats) -> None:
    """Write the parts side by side, and then a 1 at each of a row's `outputs` that is not -1."""
    start = 0
    for part in parts:
        out[:, start : start + part.shape[1]] = part
        start += part.shape[1]
    out[:, start:] = 0
    rows, columns = (outputs >= 0).nonzero()
    out[rows, start + outputs[rows, columns]] = 1


def as_sparse(parts: list[Floats], outputs: Array, width: int) -> sparse.csr_matrix:
    """Return what `write_dense` writes."""
    values = np.hstack([*parts, outputs >= 0], dtype=np.float32)
    start = values.shape[1] - outputs.shape[1]
    columns = np.empty(values.shape, np.int32)
    columns[:, :start], columns[:, start:] = np.arange(start), start + outputs
    places = np.flatnonzero(values != 0)
    starts = places.searchsorted(np.arange(len(values) + 1) * values.shape[1])
    entries = (values.take(places), columns.take(places), starts)
    return sparse.csr_matrix(entries, (len(values), width))
