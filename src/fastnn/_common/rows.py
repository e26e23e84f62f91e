"""Takes, splits and samples the rows of anything that users pass as X or y."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array, LazyRows, block_slices
from fastnn._common.frames import decoded_values

NETWORK_VALUES = 2**22  # in a block of rows that a network gets, or in its outputs


def take_rows(X: Any, rows: Array) -> Any:
    """Of an array, a sparse matrix, lazy rows, a frame, a series or a list."""
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if hasattr(X, "take") and not isinstance(X, np.ndarray):
        return X.take(rows)
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]


def subset(X: Any, rows: Array) -> Any:
    """Return X[rows], which is lazy if X is. The rows must ascend."""
    if len(rows) == X.shape[0]:
        return X
    if isinstance(X, LazyRows):
        return LazyRows(lambda some: X.take(rows[some]), (len(rows), X.shape[1]))
    return X[rows]


def network_blocks(X: Any, n_outputs: int) -> Iterator[Any]:
    """Yield rows for a network, few enough that neither they nor their outputs take much memory."""
    is_lazy = isinstance(X, LazyRows)
    row_values = max(n_outputs, X.shape[1]) if is_lazy else n_outputs  # only lazy rows are made
    blocks = block_slices(X.shape[0], NETWORK_VALUES // max(row_values, 1))
    if is_lazy:
        return (X.take(np.arange(rows.start, rows.stop)) for rows in blocks)
    return (X[rows] if len(blocks) > 1 else X for rows in blocks)


def pieces_of(rows: Array, size: int) -> list[Array]:
    return [rows[part] for part in block_slices(len(rows), size)]


def sample_of(X: Any, n_values: int) -> Array | None:
    """About so many values, in evenly spaced flat rows. None if they are not numbers."""
    try:
        X = X if hasattr(X, "shape") else np.asarray(X)
        step = math.prod(X.shape) // n_values + 1
        rows: Any = (
            X[::step] if type(X) is np.ndarray else take_rows(X, np.arange(0, X.shape[0], step))
        )
        rows = rows.toarray() if sparse.issparse(rows) else decoded_values(rows)
        rows = np.asarray(rows, np.float64)
        return rows.reshape(len(rows), -1)
    except (TypeError, ValueError, IndexError):
        return None
