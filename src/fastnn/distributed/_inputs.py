"""Turns the user's arrays and data frames into Dask arrays that are chunked by rows."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, clone

from fastnn._common.arrays import Array
from fastnn._common.estimator import as_frame, check_columns, numbers_in
from fastnn._common.pipelines import steps_of
from fastnn.distributed._tasks import DaskArray, apply_to_block, as_block, da, dask

BLOCK_VALUES = 1 << 22  # in each block of a frame that is in memory
# The tasks that begin Dask's shuffles and joins, whose rows arrive in another order at each run.
SHUFFLE_TASKS = ("shuffle-partition", "shuffle-transfer", "hash-join-transfer")


def is_frame(X: object) -> bool:
    return hasattr(X, "columns") and getattr(X, "ndim", 2) == 2  # a Dask series has columns too


def rows_of(X: Any, optimize: bool = True) -> DaskArray:
    """Return X as a Dask array, each of whose blocks holds whole rows."""
    X = _as_array(X, optimize) if is_frame(X) else da.asarray(X)
    if X.ndim < 2 or any(math.isnan(size) for size in X.shape[1:]):
        raise ValueError(f"X must have rows of a known width, got shape {X.shape}.")
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1), method="tasks")


def aligned(X: Any, y: Any, weights: Any) -> tuple[DaskArray, DaskArray | None, DaskArray | None]:
    """Return X, y and the weights with the same, known chunks of rows.

    They stay in one unoptimised graph. Dask's optimiser would repeat a shuffle or a join for each
    of them, and each repetition would give the rows in another order.
    """
    given = [values for values in (X, y, weights) if values is not None]
    if not all(map(_is_dask_frame, given)) and len(set(map(_shuffles, given))) > 1:
        raise ValueError(
            "X, y or sample_weight comes from a Dask shuffle or join that the others do not share, "
            "so their rows would not match. Pass columns of one Dask frame, or persist it first."
        )
    X = rows_of(X, optimize=False)
    X = _with_known_blocks(X) if math.isnan(X.shape[0]) else X
    return X, _chunked_like(X, y, "y"), _chunked_like(X, weights, "sample_weight")


def _shuffles(values: Any) -> frozenset:
    graph = values.__dask_graph__() if dask.is_dask_collection(values) else ()
    return frozenset(key for key in graph if dask.utils.key_split(key) in SHUFFLE_TASKS)


def _chunked_like(X: DaskArray, values: Any, name: str) -> DaskArray | None:
    if values is None:
        return None
    if not dask.is_dask_collection(values):
        values = da.from_array(np.asarray(_block_values(values)), chunks=-1)
    elif values.ndim:
        values = _with_known_blocks(_as_array(values, False) if _is_dask_frame(values) else values)
    if values.shape[:1] != X.shape[:1]:
        raise ValueError(f"X has {X.shape[0]} rows, but {name} has shape {values.shape}.")
    return values.rechunk((X.chunks[0], *values.shape[1:]), method="tasks")


def _with_known_blocks(array: DaskArray) -> DaskArray:
    """Read the blocks' lengths and dtypes. Dask's own dtype is often a guess from the first."""
    describe = dask.delayed(lambda block: (block.shape[0], block.dtype))
    blocks = array.to_delayed().reshape(array.numblocks[0], -1)[:, 0]
    found = dask.compute(*map(describe, blocks))
    dtype = np.result_type(*[dtype for rows, dtype in found if rows] or [array.dtype])
    chunks = (tuple(rows for rows, _ in found), *array.chunks[1:])
    cast = partial(dask.array.chunk.astype, astype_dtype=dtype, copy=False)
    return array.map_blocks(cast, chunks=chunks, meta=cast(array._meta))


def _is_dask_frame(values: object) -> bool:
    return hasattr(values, "to_dask_array")  # or a series


def _in_memory(X: object) -> nw.DataFrame:
    if (frame := as_frame(X)) is None:
        raise TypeError(f"X must be a Dask frame or one in memory, got a {type(X).__name__}.")
    return frame


def _as_array(frame: Any, optimize: bool) -> DaskArray:
    """Each block keeps the dtype that its own values have."""
    width = (len(frame.columns),) if is_frame(frame) else ()
    empty = np.empty((0, *width), np.float32)
    return _map_parts(_block_values, frame, empty, optimize)


def _block_values(part: Any) -> Any:
    if (frame := as_frame(part)) is not None:
        return numbers_in(frame)
    series = nw.from_native(part, series_only=True, pass_through=True)
    return series.to_numpy() if isinstance(series, nw.Series) else part


def apply_to_frame(function: Callable[[Any], Any], frame: Any) -> DaskArray:
    """Return a lazy array of the function's results, where it gets each block as a frame."""
    if _is_dask_frame(frame):
        first_row = frame.head(1, npartitions=-1)
    else:
        first_row = _in_memory(frame).head(1).to_native()
    empty = as_block(function(copy.deepcopy(first_row)))[:0]
    return _map_parts(partial(apply_to_block, function, empty), frame, empty, optimize=True)


def _map_parts(function: Callable[[Any], Any], frame: Any, empty: Any, optimize: bool) -> DaskArray:
    """Stack the function's results for a frame's partitions. `empty` shows their type."""
    if _is_dask_frame(frame):
        parts = [(part, np.nan) for part in frame.to_delayed(optimize_graph=optimize)]
    else:
        frame = _in_memory(frame)
        step = BLOCK_VALUES // frame.shape[1] + 1
        slices = [frame[top : top + step] for top in range(0, max(1, len(frame)), step)]
        parts = [(dask.delayed(part.to_native(), traverse=False), len(part)) for part in slices]
    apply = dask.delayed(function)
    return da.concatenate(
        [da.from_delayed(apply(part), (n, *empty.shape[1:]), meta=empty) for part, n in parts]
    )


@contextmanager
def named_columns(first_step: BaseEstimator, X: Any) -> Iterator[None]:
    """Check and record X's column names as a plain `fit` would, around a fit on bare arrays."""
    if not is_frame(X):
        yield
        return
    header = X._meta if _is_dask_frame(X) else X
    if getattr(first_step, "warm_start", False) and hasattr(first_step, "n_features_in_"):
        check_columns(first_step, header, reset=False)
    probe = clone(first_step)
    check_columns(probe, header, reset=True)
    _set_names(first_step, None)
    yield
    _set_names(first_step, getattr(probe, "feature_names_in_", None))


def _set_names(step: BaseEstimator, names: Array | None) -> None:
    vars(step).pop("feature_names_in_", None)
    if names is not None:
        step.feature_names_in_ = names
    if hasattr(step, "preprocess_"):  # a copy, so that a failed fit can put the old one back
        step.preprocess_ = copy.deepcopy(step.preprocess_)
        _set_names(steps_of(step.preprocess_)[0][1], names)
