"""Makes a fitted model of weights that were trained elsewhere, for `from_weights`."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from fastnn._common.arrays import Array, readable
from fastnn._core.nn.network import BATCH_NORM_EPS
from fastnn.mlp._fitted import FittedMLP
from fastnn.mlp._network import NORMS, Network

Model = TypeVar("Model", bound=FittedMLP)
_IDENTITY_NORM = (1, 0, 0, 1 - BATCH_NORM_EPS)  # in the order of NORMS


def checked_layers(coefs: Iterable[Any], intercepts: Iterable[Any]) -> tuple[list, list]:
    """Finite copies, whose shapes make a network."""
    coefs = [_own_copy(w, f"coefs[{i}]") for i, w in enumerate(coefs)]
    intercepts = [_own_copy(b, f"intercepts[{i}]") for i, b in enumerate(intercepts)]
    shapes, biases = [w.shape for w in coefs], [b.shape for b in intercepts]
    is_whole = shapes and all(len(shape) == 2 and min(shape) > 0 for shape in shapes)
    is_chain = is_whole and all(first[1] == second[0] for first, second in pairwise(shapes))
    if not is_chain or biases != [shape[1:] for shape in shapes]:
        raise ValueError(
            f"coefs of shapes {shapes} and intercepts of shapes {biases} do not make a network. "
            "Each layer needs (n_inputs, n_outputs), the transpose of PyTorch's, and (n_outputs,)."
        )
    return coefs, intercepts


def model_with(kind: type[Model], coefs: list, intercepts: list, parameters: dict) -> Model:
    """A model of checked layers, with no scaling. Its class says what the outputs mean."""
    sizes = tuple(len(b) for b in intercepts[:-1])
    defaults: dict[str, Any] = {"hidden_layer_sizes": sizes, "warm_start": True}
    parameters = defaults | parameters
    model = kind(**parameters)
    model._check_parameters()
    if tuple(np.ravel(given := parameters["hidden_layer_sizes"])) != sizes:
        raise ValueError(f"hidden_layer_sizes is {given}, but coefs have hidden layers {sizes}.")
    if model.preprocess is not None:
        raise ValueError("from_weights cannot fit preprocess. Put a fitted one in a Pipeline.")
    arrays = {"coefs_": coefs, "intercepts_": intercepts}
    if model.batch_norm:
        for name, value in zip(NORMS, _IDENTITY_NORM, strict=True):
            arrays[name] = [np.full_like(b, value) for b in intercepts[:-1]]
    model._network = Network(arrays)
    model.n_outputs_ = len(intercepts[-1])
    model.__dict__.update(n_features_in_=len(coefs[0]), n_layers_=len(coefs) + 1)
    return model


def _own_copy(values: Any, name: str) -> Array:
    array = readable(values, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array.astype(np.float64 if array.dtype == np.float64 else np.float32, order="C")
