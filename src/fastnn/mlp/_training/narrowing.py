"""`partial_fit` at the cost of its rows, for sparse Adam, which steps only on their features.

The call trains a narrow model, of just those features' rows of the first layer and of the solver's
state. When that has succeeded, the rows are written back into the whole model's arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastnn._arrays import Array
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import SOLVERS, SparseAdam
from fastnn.mlp._training.loop import train
from fastnn.mlp._training.setup import Setup
from fastnn.mlp._training.state import Data, Hooks, Result, TrainingState
from fastnn.mlp._weights import Arrays

# Past these it is as quick to copy the whole model.
FEWEST_FEATURES = 1000
LARGEST_SHARE = 0.5  # of the features, that the rows reach


def can_narrow(settings: Settings, data: Data, state: TrainingState) -> bool:
    X, scaling = data.X, state.scaling
    if not (settings.incremental and SOLVERS[settings.solver] is SparseAdam and state.solver_slots):
        return False
    if settings.preprocess is not None or settings.frozen_layers:
        return False
    if scaling is None or scaling.x_offset is not None:
        return False
    if not sparse.issparse(X) or X.shape[1] < FEWEST_FEATURES:
        return False
    if not 0 < len(_features_of(X)) < LARGEST_SHARE * X.shape[1]:
        return False
    shape = X.shape[1], (*settings.hidden_layer_sizes, data.n_outputs)[0]
    return scaling.fits(X.shape[1], data.n_outputs) and all(
        type(W) is np.ndarray and W.shape == shape and W.dtype.kind == "f" and W.flags.writeable
        for W in _first_layers(state)
    )


def train_narrowed(
    settings: Settings, data: Data, state: TrainingState, finish: Callable[[Result], None]
) -> Result:
    """Train, and hand the whole model's result to `finish`."""
    X, scaling = data.X, state.scaling
    assert scaling is not None
    features = _features_of(X)
    columns = np.empty(X.shape[1], X.indices.dtype)
    columns[features] = np.arange(len(features))
    X = sparse.csr_array(
        (X.data[: X.nnz], columns[X.indices[: X.nnz]], X.indptr), (X.shape[0], len(features))
    )
    whole = _first_layers(state)
    before = [W[features] for W in whole]
    if scaling.x_scale is not None:
        scaling = scaling._replace(x_scale=scaling.x_scale[features])
    narrow = _with_first_layers(state, before)._replace(scaling=scaling)
    result = train(Setup(settings, data._replace(X=X), narrow), Hooks())
    after = _first_layers(result.state)
    result = result._replace(
        state=_with_first_layers(result.state, whole)._replace(scaling=state.scaling)
    )
    try:
        _write(whole, features, after)
        finish(result)
    except BaseException:  # Ctrl-C
        _write(whole, features, before)
        raise
    return result


def _features_of(X: Any) -> Array:
    is_used = np.zeros(X.shape[1], bool)
    is_used[X.indices[: X.nnz]] = True
    return np.flatnonzero(is_used)


def _first_layers(state: TrainingState) -> list[Any]:
    """The model's, and that of each slot of the solver. None stands for one that is missing."""
    groups: list[Any] = [state.arrays, *state.solver_slots]
    return [next(iter(arrays.get("coefs_", ())), None) for arrays in groups]


def _with_first_layers(state: TrainingState, layers: list[Array]) -> TrainingState:
    groups: list[Arrays] = [state.arrays or {}, *state.solver_slots]
    arrays, *slots = (
        arrays | {"coefs_": [W, *arrays["coefs_"][1:]]}
        for arrays, W in zip(groups, layers, strict=True)
    )
    return state._replace(arrays=arrays, solver_slots=slots)


def _write(layers: list[Array], features: Array, rows: list[Array]) -> None:
    for W, values in zip(layers, rows, strict=True):
        W[features] = values
