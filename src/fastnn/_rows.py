"""Counts, takes and samples the rows of anything that users pass as X or y."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastnn._arrays import Array, block_slices


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Array) -> Any:
    """Of an array, a sparse matrix, lazy rows, a frame, a series or a list."""
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if hasattr(X, "take") and not isinstance(X, np.ndarray):
        return X.take(rows)
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]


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
        rows = np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)
        return rows.reshape(len(rows), -1)
    except (TypeError, ValueError, IndexError):
        return None
