"""Data frames on Dask, whose columns keep their names and types."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from fastnn._estimator import check_columns
from fastnn._pipelines import steps_of
from fastnn.distributed._tasks import apply_to_block, as_block, da, dask

BLOCK_VALUES = 1 << 22  # of a frame that is not Dask's own


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def as_array(values: Any) -> Any:
    """A Dask array of an array, a frame or a series."""
    if not hasattr(values, "iloc") and not hasattr(values, "to_dask_array"):
        return da.asarray(np.asarray(values) if is_frame(values) else values)
    dtypes = values.dtypes if values.ndim == 2 else [values.dtype]
    values = values.astype(np.result_type(*map(_numpy_dtype, dtypes)))
    if dask.is_dask_collection(values):
        return values.to_dask_array()
    return da.from_array(
        values.to_numpy(), chunks=(BLOCK_VALUES // len(dtypes) + 1, -1)[: values.ndim]
    )


def _numpy_dtype(dtype: Any) -> np.dtype:
    """Nullable numbers have one. Strings and categories become objects."""
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else np.dtype(object)


def _first_row(frame: Any) -> Any:
    return frame.head(1, npartitions=-1) if dask.is_dask_collection(frame) else frame.head(1)


def apply_to_frame(function: Callable[[Any], Any], frame: Any) -> Any:
    """A lazy array of the function's results, where it gets each block as a frame."""
    empty = as_block(function(copy.deepcopy(_first_row(frame))))[:0]
    if dask.is_dask_collection(frame):
        blocks = [(part, np.nan) for part in frame.to_delayed()]
    else:
        step = BLOCK_VALUES // frame.shape[1] + 1
        rows = getattr(frame, "iloc", frame)
        parts = [rows[top : top + step] for top in range(0, len(frame), step)]
        blocks = [(dask.delayed(part, traverse=False), len(part)) for part in parts]
    apply = dask.delayed(partial(apply_to_block, function, empty))
    return da.concatenate(
        [da.from_delayed(apply(part), (n, *empty.shape[1:]), meta=empty) for part, n in blocks]
    )


@contextmanager
def named_columns(first_step: Any, X: Any) -> Iterator[None]:
    """The block fits on arrays. Around it, check and record X's names as a plain `fit` would."""
    if not is_frame(X):
        yield
        return
    header = X._meta if dask.is_dask_collection(X) else X.head(0)
    if getattr(first_step, "warm_start", False) and hasattr(first_step, "n_features_in_"):
        check_columns(first_step, header, reset=False)
    probe = clone(first_step)
    check_columns(probe, header, reset=True)
    _set_names(first_step, None)
    yield
    _set_names(first_step, getattr(probe, "feature_names_in_", None))


def _set_names(step: Any, names: Any) -> None:
    vars(step).pop("feature_names_in_", None)
    if names is not None:
        step.feature_names_in_ = names
    if hasattr(step, "preprocess_"):  # a copy, so that a failed fit can put the old one back
        step.preprocess_ = copy.deepcopy(step.preprocess_)
        _set_names(steps_of(step.preprocess_)[0][1], names)
