"""Transformers and prediction as one would write them by hand, in NumPy, PyTorch and compiled JAX.

They check nothing, and compute in X's dtype, whereas fastnn takes its statistics in float64.
`xp` is the array library.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import linalg, sparse

from bench.compare import jax_peer, torch_peer
from bench.compare.timing import Call


def standardised(xp: Any, X: Any) -> Any:
    X = X - X.mean(0)
    squares = np.einsum("ij,ij->j", X, X) if xp is np else (X * X).sum(0)
    X *= xp.where(squares > 0, squares / len(X), 1) ** -0.5
    return X


def in_unit_range(xp: Any, X: Any) -> Any:
    low, high = xp.amin(X, 0), xp.amax(X, 0)
    X = X - low
    X *= 1 / xp.where(high > low, high - low, 1)
    return X


def whitened(xp: Any, X: Any, components: int | None = None, eigh: Any = None) -> tuple[Any, Any]:
    """Return the scores and the axes, from the scatter matrix or from a smaller Gram matrix."""
    X, is_wide = X - X.mean(0), X.shape[1] > len(X)
    squares, vectors = (eigh or xp.linalg.eigh)(X @ X.T if is_wide else X.T @ X)
    first = -components if components else 0
    squares, vectors = xp.clip(squares[first:], 1e-20, None), vectors[:, first:]
    if is_wide:  # the vectors are the scores, but a PCA must have its axes to transform other rows
        return vectors * (len(X) - 1) ** 0.5, (vectors * squares**-0.5).T @ X
    return X @ (vectors * (squares / (len(X) - 1)) ** -0.5), vectors


def whitened_by_subset(X: Any, components: int) -> tuple[Any, Any]:
    """The same with SciPy, which can find just the eigenvectors that are wanted."""
    side = min(X.shape)
    subset = side - components, side - 1
    eigh = partial(linalg.eigh, subset_by_index=subset, overwrite_a=True, check_finite=False)
    return whitened(np, as_floats(X), components, eigh)


BY_NAME: dict[str, Callable] = {
    "StandardScaler": standardised,
    "MinMaxScaler": in_unit_range,
    "PCA": whitened,
}


def as_floats(X: Any) -> np.ndarray:
    array = np.asarray(X)
    return array.astype(np.result_type(array.dtype, np.float32), copy=False)


def in_jax(compiled: Callable[[Any], jax.Array], X: Any) -> Call:
    """JAX holds a C-order float array from the start. Other input is converted in each call."""
    floats = as_floats(X)
    precision = jax.enable_x64 if floats.dtype == np.float64 else nullcontext
    with precision():
        held = jnp.asarray(X) if floats is X and X.flags.c_contiguous else None

    def call() -> jax.Array:
        with precision():
            return jax.block_until_ready(compiled(as_floats(X) if held is None else held))

    return call


def transformers(name: str, X: Any, **options: Any) -> dict[str, Call]:
    transform = partial(BY_NAME[name], **options)
    peers = {
        "NumPy": lambda: transform(np, as_floats(X)),
        "PyTorch": lambda: transform(torch, torch.from_numpy(as_floats(X))),
        "JAX": in_jax(jax.jit(partial(transform, jnp)), X),
    }
    if options.get("components"):
        peers["SciPy"] = partial(whitened_by_subset, X, **options)
    return peers


def predictors(model: Any, X: Any) -> dict[str, Call]:
    """A ReLU network's `predict_proba`. It runs in float64 if X is float64, as fastnn's does."""
    rows = (lambda X: X) if sparse.issparse(X) else as_floats
    coefs = [w.astype(rows(X).dtype) for w in model.coefs_]
    intercepts = [b.astype(rows(X).dtype) for b in model.intercepts_]

    def in_numpy() -> np.ndarray:
        x = rows(X)
        for w, b in zip(coefs, intercepts, strict=True):
            x = x @ w
            x += b
            if w is not coefs[-1]:
                np.maximum(x, 0, out=x)
        x = np.exp(x - x.max(axis=1, keepdims=True))
        return x / x.sum(axis=1, keepdims=True)

    if sparse.issparse(X):
        return {"NumPy": in_numpy}
    in_torch = torch_peer.predictor(coefs, intercepts)
    return {
        "NumPy": in_numpy,
        "PyTorch": lambda: in_torch(torch.from_numpy(as_floats(X))),
        "JAX": in_jax(jax_peer.predictor(coefs, intercepts), X),
    }
