"""Fit and apply fastnn's estimators on Dask arrays, on a cluster or on Dask's local scheduler."""

import copy
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastnn._common.estimator import check_parameters, fitting
from fastnn._common.pipelines import steps_of
from fastnn._common.rules import NONE, integer
from fastnn.distributed import _local_sgd
from fastnn.distributed._inputs import (
    aligned,
    apply_to_frame,
    as_graph,
    is_frame,
    named_columns,
    rows_of,
)
from fastnn.distributed._tasks import apply_to_block, as_block, merged, on_one_thread
from fastnn.mlp._base import BaseMLP
from fastnn.mlp._data.inputs import InputFormat
from fastnn.mlp._solvers import SOLVERS
from fastnn.preprocessing._protocol import Moments, Transformer, block_moments, fit_merged

__all__ = ["fit", "predict", "predict_proba", "transform"]

Model = TypeVar("Model")


def fit(
    estimator: Model,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    replicas: int | None = None,
    rounds_per_epoch: int = 8,
) -> Model:
    """Fit an estimator in place and return it, on the current client or else the local scheduler.

    A transformer takes one pass, and equals its one-machine fit. An MLP trains by local SGD: the
    rows are dealt into shards, replicas train on one shard each, and their results are averaged.
    The fitted estimator is an ordinary one, which needs no Dask.

    Parameters
    ----------
    estimator : estimator
        One of fastnn's MLPs or transformers, or a Pipeline of them.
    X : Dask array of shape (n_samples, n_features), or an image stack
        Its blocks may be NumPy arrays or CSR matrices. A frame of numbers will do too.
    y, sample_weight : Dask array or array-like, optional
        For the MLP. Their chunks need not match those of X.
    replicas : int, optional
        The copies of an MLP that train side by side. By default one for each worker, or one with
        no cluster. Set it to get the same model from any cluster.
    rounds_per_epoch : int, default=8
        How often the replicas are averaged. It rises where a shard would be larger than both a
        block and 16 MB, and falls where one would hold less than four batches.

    Examples
    --------
    >>> import dask.array as da
    >>> from fastnn import StandardScaler
    >>> fit(StandardScaler(), da.arange(6, chunks=2)[:, None]).mean_
    array([2.5])
    """
    (NONE | integer(1)).check(replicas, "replicas", "distributed.fit")
    integer(1).check(rounds_per_epoch, "rounds_per_epoch", "distributed.fit")
    steps = _checked_steps(estimator)
    interrupt = None
    if steps and isinstance(steps[-1], BaseMLP):
        rows, y, weights = aligned(X, y, sample_weight)
    elif sample_weight is None:
        rows = as_graph(rows_of(X))
    else:
        raise ValueError("On Dask, sample_weight is for an MLP, and the estimator has none.")
    with ExitStack() as undo:  # a new scaler must not feed the old network
        for step in steps:
            undo.enter_context(fitting(step))
        undo.enter_context(named_columns(steps[0], X))
        for step in steps:
            if isinstance(step, BaseMLP):
                interrupt = _local_sgd.fit(
                    step, rows, y, weights, replicas, rounds_per_epoch, _fit_preprocess
                )
            else:
                _fit_transformer(step, rows)
                rows = transform(step, rows)
    if interrupt is not None:  # the epochs so far are kept
        raise interrupt
    return estimator


def transform(estimator: Any, X: Any) -> Any:
    """Return a lazy Dask array of ``estimator.transform``, applied to each block of rows.

    Parameters
    ----------
    estimator : estimator
        A fitted transformer or Pipeline. Later changes to it do not reach the result.
    X : Dask array, or a Dask, pandas or polars frame

    Examples
    --------
    >>> import dask.array as da
    >>> from fastnn import MinMaxScaler
    >>> X = da.arange(3, chunks=2)[:, None]
    >>> transform(fit(MinMaxScaler(), X), X).compute().tolist()
    [[0.0], [0.5], [1.0]]
    """
    return _blockwise(copy.deepcopy(estimator).transform, X)


def predict(estimator: Any, X: Any) -> Any:
    """Return a lazy Dask array of ``estimator.predict``. See `transform`."""
    return _blockwise(copy.deepcopy(estimator).predict, X)


def predict_proba(estimator: Any, X: Any) -> Any:
    """Return a lazy Dask array of ``estimator.predict_proba``. See `transform`."""
    return _blockwise(copy.deepcopy(estimator).predict_proba, X)


def _checked_steps(estimator: Any) -> list:
    """Everything that is to be fitted, in order, so that a mistake shows before any work."""
    steps = [step for _, step in steps_of(estimator)]
    for step in steps or [estimator]:
        _check_step(step)
    if any(isinstance(step, BaseMLP) for step in steps[:-1]):
        raise TypeError("An MLP must be the last step of its Pipeline.")
    return steps


def _check_step(estimator: Any) -> None:
    if not isinstance(estimator, (BaseMLP, Transformer)):
        raise TypeError(
            "distributed.fit takes fastnn's MLPs, its transformers and Pipelines of them, "
            f"got {estimator!r}."
        )
    check_parameters(estimator)
    for name in ("batch_size", "svd_solver"):
        if getattr(estimator, name, None) == "full":
            _refuse_whole_data(estimator, name)
    if isinstance(estimator, BaseMLP):
        if not SOLVERS[estimator.solver].takes_batches:
            _refuse_whole_data(estimator, "solver")
        if estimator.preprocess is not None:
            _checked_steps(estimator.preprocess)


def _refuse_whole_data(estimator: Any, name: str) -> NoReturn:
    raise ValueError(
        f"{name}={getattr(estimator, name)!r} needs all rows at once, and distributed.fit has "
        "X in blocks."
    )


def _fit_transformer(transformer: Transformer, X: Any) -> None:
    # With map_blocks, Dask fuses this with the task that makes the block, and never stores that.
    parts = X.map_blocks(partial(_moments, clone(transformer)), meta=np.empty(0, object))
    total = merged(_merge, list(parts.to_delayed().ravel()))
    if total is None:
        raise ValueError("X has no rows.")
    fit_merged(transformer, total, X.shape[1:])


def _moments(transformer: Transformer, block: Any) -> Moments | None:
    return on_one_thread(block_moments, transformer, block) if block.shape[0] else None


def _merge(first: Moments | None, second: Moments | None) -> Moments | None:
    if first is None or second is None:
        return first or second
    return first.merge(second)


def _fit_preprocess(inputs: InputFormat, X: Any) -> None:
    fit(inputs.preprocess, _blockwise(inputs._replace(preprocess=None).preprocess_input, X))


def _blockwise(function: Any, X: Any) -> Any:
    if is_frame(X):
        return apply_to_frame(function, X)
    X = rows_of(X)
    # A row of zeros shows the result's shape and type, and any mistake, with no block computed.
    row = np.zeros((1, *X.shape[1:]), X.dtype)
    result = function(sparse.csr_array(row) if sparse.issparse(X._meta) else row)
    empty = as_block(result)[:0]
    return X.map_blocks(
        partial(apply_to_block, function, empty),
        drop_axis=list(range(1, X.ndim)),
        new_axis=list(range(1, empty.ndim)),
        chunks=(X.chunks[0], *empty.shape[1:]),
        meta=empty,
    )
