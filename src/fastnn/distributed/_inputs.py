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
from fastnn._common.estimator import check_columns
from fastnn._common.frames import as_frame, decoded, numbers_in, values_in
from fastnn._common.pipelines import steps_of
from fastnn.distributed._row_order import check_row_order
from fastnn.distributed._tasks import DaskArray, apply_to_block, as_block, da, dask, is_dask_frame

PARTITION_VALUES = 1 << 22  # in each partition that a frame in memory is cut into


def is_frame(X: object) -> bool:
    return hasattr(X, "columns") and getattr(X, "ndim", 2) == 2  # a Dask series has columns too


def rows_of(X: Any, optimize: bool = True) -> DaskArray:
    """Return X as a Dask array, each of whose blocks holds whole rows."""
    if is_frame(X):
        X = _as_array(X, optimize)
    elif not isinstance(X, dask.array.Array):
        X = da.asarray(X)
    if X.ndim < 2 or any(math.isnan(size) for size in X.shape[1:]):
        raise ValueError(f"X must have rows of a known width, got shape {X.shape}.")
    whole_rows = dict.fromkeys(range(1, X.ndim), -1)
    return X.rechunk(whole_rows, method="tasks")


def as_graph(array: Any) -> DaskArray:
    """Return a Dask array as a plain graph, if `array.query-planning` made it an expression."""
    if isinstance(array, DaskArray):
        return array
    name, *_ = next(dask.core.flatten(array.__dask_keys__()))
    return DaskArray(array.__dask_graph__(), name, array.chunks, meta=array._meta)


def aligned(X: Any, y: Any, weights: Any) -> tuple[DaskArray, DaskArray | None, DaskArray | None]:
    """Return X, y and the weights with the same, known chunks of rows.

    They stay in one unoptimised graph. Dask's optimiser would repeat a shuffle or a join for each
    of them, and each repetition would give the rows in another order.
    """
    check_row_order([values for values in (X, y, weights) if values is not None])
    X = as_graph(rows_of(X, optimize=False))
    if math.isnan(X.shape[0]):
        X = _with_known_blocks(X)
    return X, _chunked_like(X, y, "y"), _chunked_like(X, weights, "sample_weight")


def _chunked_like(X: DaskArray, values: Any, name: str) -> DaskArray | None:
    if values is None:
        return None
    if is_frame(values) and _width_of(values) == 1:  # it may hold labels, which are no numbers
        values = values.iloc[:, 0] if is_dask_frame(values) else _in_memory(values)[:, 0]
    if is_dask_frame(values):
        values = _with_known_blocks(_as_array(values, optimize=False))
    elif not dask.is_dask_collection(values):
        values = da.from_array(np.asarray(_block_values(values)), chunks=-1)
    elif values.ndim:
        values = _with_known_blocks(as_graph(values))
    if values.shape[:1] != X.shape[:1]:
        raise ValueError(f"X has {X.shape[0]} rows, but {name} has shape {values.shape}.")
    return values.rechunk((X.chunks[0], *values.shape[1:]), method="tasks")


def _with_known_blocks(array: DaskArray) -> DaskArray:
    """Read the blocks' lengths and dtypes. Dask's own dtype is often a guess from the first."""
    describe = dask.delayed(lambda block: (block.shape[0], block.dtype))
    first_blocks = array.to_delayed().reshape(array.numblocks[0], -1)[:, 0]  # of each row of blocks
    found = dask.compute(*map(describe, first_blocks))
    lengths = tuple(length for length, _ in found)
    dtypes = [dtype for length, dtype in found if length]
    dtype = np.result_type(*dtypes) if dtypes else array.dtype
    cast = partial(dask.array.chunk.astype, astype_dtype=dtype, copy=False)
    return array.map_blocks(cast, chunks=(lengths, *array.chunks[1:]), meta=cast(array._meta))


def _in_memory(X: object) -> nw.DataFrame:
    if (frame := as_frame(X)) is None:
        raise TypeError(f"X must be a Dask frame or one in memory, got a {type(X).__name__}.")
    return frame


def _width_of(frame: Any) -> int:
    """Not counting an index that an Arrow table holds as a column."""
    return len(frame.columns if is_dask_frame(frame) else _in_memory(frame).columns)


def _as_array(frame: Any, optimize: bool) -> DaskArray:
    """Each block keeps the dtype that its own values have."""
    width = (_width_of(frame),) if is_frame(frame) else ()
    empty = np.empty((0, *width), np.float32)
    return _map_partitions(_block_values, frame, empty, optimize)


def _block_values(part: Any) -> Any:
    if (frame := as_frame(part)) is not None:
        return numbers_in(frame)
    part = decoded(nw.to_native(part, pass_through=True))
    return values_in(part) if nw.dependencies.is_into_series(part) else part


def apply_to_frame(function: Callable[[Any], Any], frame: Any) -> DaskArray:
    """Return a lazy array of the function's results, where it gets each block as a frame."""
    if is_dask_frame(frame):
        first_row = frame.head(1, npartitions=-1)
    else:
        first_row = _in_memory(frame).head(1).to_native()
    result = function(copy.deepcopy(first_row))
    empty = as_block(result)[:0]
    return _map_partitions(partial(apply_to_block, function, empty), frame, empty, optimize=True)


def _map_partitions(
    function: Callable[[Any], Any], frame: Any, empty: Any, optimize: bool
) -> DaskArray:
    """Stack the function's results for a frame's partitions. `empty` shows their type."""
    apply = dask.delayed(function)
    blocks = [
        da.from_delayed(apply(partition), (n_rows, *empty.shape[1:]), meta=empty)
        for partition, n_rows in _partitions(frame, optimize)
    ]
    return da.concatenate(blocks)


def _partitions(frame: Any, optimize: bool) -> list[tuple[Any, float]]:
    """Return each lazy partition with its number of rows, which is NaN if it is unknown."""
    if is_dask_frame(frame):
        return [(part, np.nan) for part in frame.to_delayed(optimize_graph=optimize)]
    frame = _in_memory(frame)
    step = PARTITION_VALUES // frame.shape[1] + 1
    parts = [frame[top : top + step] for top in range(0, max(1, len(frame)), step)]
    return [(dask.delayed(part.to_native(), traverse=False), len(part)) for part in parts]


@contextmanager
def named_columns(first_step: BaseEstimator, X: Any) -> Iterator[None]:
    """Check and record X's column names as a plain `fit` would, around a fit on bare arrays."""
    if not is_frame(X):
        yield
        return
    header = X._meta if is_dask_frame(X) else X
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
