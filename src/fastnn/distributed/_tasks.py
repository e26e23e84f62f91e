"""What fastnn's Dask tasks share: the optional imports, work on a block, and the merging tree."""

import copy
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fastnn._common.blas import own_threads
from fastnn._common.extras import require

dask = require("dask", "dask")
# Arrays that are plain graphs. With `array.query-planning`, those of `dask.array` are expressions,
# which cannot be taken apart into blocks.
da = require("dask.array.core", "dask")
distributed = require("distributed", "dask")

FAN_IN = 4  # parts that one task merges

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
else:
    DaskArray = da.Array


def is_dask_frame(values: object) -> bool:
    return hasattr(values, "to_dask_array")  # or a series


def on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """For blockwise work, where Dask already runs a task on each of a worker's threads."""
    with own_threads(1):
        return function(*arguments)


def apply_to_block(function: Callable[[Any], Any], empty: Any, block: Any) -> Any:
    """Return the function's result for a block, or `empty` if the block has no rows."""
    if not block.shape[0]:
        return empty
    return as_block(on_one_thread(function, protected(block)))


def as_block(result: Any) -> Any:
    """Convert the frame that `set_output` may give, since a Dask array cannot hold one."""
    return result if sparse.issparse(result) else np.asarray(result)


def merged(merge: Callable[[Any, Any], Any], parts: list) -> Any:
    """Compute the parts and merge them in a tree, whose shape does not depend on the scheduler."""
    while len(parts) > 1:
        groups = [parts[i : i + FAN_IN] for i in range(0, len(parts), FAN_IN)]
        parts = [dask.delayed(_merge_all)(merge, *group) for group in groups]
    return parts[0].compute()


def _merge_all(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    """The parts are separate arguments, since for a list Dask would optimise its whole graph."""
    return reduce(merge, parts)


def protected(block: Any) -> Any:
    """Other tasks read this block too, so `copy=False` must not write to it."""
    if not isinstance(block, np.ndarray):
        return copy.deepcopy(block)
    view = block.view()
    view.flags.writeable = False
    return view


def blocks_of(array: DaskArray) -> list:
    """Return the lazy blocks that hold rows, of an array that is chunked by rows alone.

    The graph is not optimised, since that would give X and y a copy each of the tasks they share.
    """
    blocks = array.to_delayed(optimize_graph=False).ravel()
    return [block for block, rows in zip(blocks, array.chunks[0], strict=True) if rows]
