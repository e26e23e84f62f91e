"""The parameters of one call, checked and frozen. Training reads these, never the estimator."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastnn.mlp._activations import ACTIVATIONS, Activation
from fastnn.mlp._losses import Loss

AUTO_BATCH_SIZE = 200
DEFAULT_RATE = 0.001


class Settings(NamedTuple):
    hidden_layer_sizes: tuple[int, ...]
    activation: Activation
    loss: Loss
    batch_norm: bool
    dropout: tuple[float, ...]
    input_dropout: float
    init: Any
    bias_init: float | None
    frozen_layers: int

    solver: str
    precision: str
    alpha: float
    input_l1: float
    weight_decay: float
    batch_size: int | str
    shuffle: bool
    momentum: float
    nesterovs_momentum: bool
    beta_1: float
    beta_2: float
    epsilon: float

    learning_rate: str | Callable[[int], float]
    learning_rate_init: float | str
    power_t: float
    max_iter: int
    max_fun: int
    tol: float
    n_iter_no_change: float
    early_stopping: bool
    validation_fraction: float
    scoring: Any

    augment: Any
    preprocess: Any
    standardize: bool | str
    verbose: int
    progress: bool | str
    incremental: bool  # one epoch that carries on from the last call, as `partial_fit` takes

    @property
    def dropout_rates(self) -> tuple[float, ...]:
        """The rate at each layer's input."""
        return self.input_dropout, *self.dropout

    @property
    def normalizes(self) -> bool:
        return bool(self.batch_norm and self.hidden_layer_sizes)

    def batch_rows(self, n_rows: int) -> int:
        if isinstance(self.batch_size, str):
            return n_rows if self.batch_size == "full" else min(AUTO_BATCH_SIZE, n_rows)
        return min(int(self.batch_size), n_rows)


def settings_of(parameters: Mapping[str, Any], loss: Loss, incremental: bool) -> Settings:
    """From parameters that have each passed their rule. Refuses those that clash."""
    sizes, dropout = parameters["hidden_layer_sizes"], parameters["dropout"]
    sizes = tuple(map(int, sizes if np.iterable(sizes) else [sizes]))
    derived = {
        "hidden_layer_sizes": sizes,
        "dropout": tuple(dropout) if np.iterable(dropout) else (dropout,) * len(sizes),
        "activation": ACTIVATIONS[parameters["activation"]],
        "epsilon": max(parameters["epsilon"], 1e-37),  # anything smaller is 0 in float32
        "loss": loss,
        "incremental": incremental,
    }
    settings = Settings._make(map({**parameters, **derived}.__getitem__, Settings._fields))
    if len(settings.dropout) != len(sizes):
        raise ValueError(
            f"dropout has {len(dropout)} rates, but hidden_layer_sizes has {len(sizes)} layers."
        )
    if settings.frozen_layers > len(sizes):
        raise ValueError(
            f"frozen_layers={settings.frozen_layers} leaves nothing to train: the network has "
            f"{len(sizes)} hidden layers before its output layer."
        )
    if incremental and settings.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True.")
    if incremental and settings.learning_rate in ("cosine", "halving"):
        raise ValueError(
            f"partial_fit does not support learning_rate={settings.learning_rate!r}, which plans "
            "a whole fit. Pass a callable instead."
        )
    return settings
