"""The MLPs' parameters: the rule for each, and the settings that they make together."""

import math
import sys
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from fastnn import init
from fastnn._estimator import Estimator, with_parameters
from fastnn._losses import Loss
from fastnn._rules import (
    BOOLEAN,
    CALLABLE,
    NONE,
    RANDOM_STATE,
    Rule,
    integer,
    one_of,
    parameter,
    real,
    sequence_of,
)
from fastnn.augment import Transform
from fastnn.mlp._settings import (
    ACTIVATIONS,
    AUTO_BATCH_SIZE,
    DEFAULT_RATE,
    FIELDS,
    SCHEDULES,
    Settings,
)
from fastnn.mlp._solvers import SOLVERS

LAYERS, ACTIVATION = integer(1) | sequence_of(integer(1)), one_of(*ACTIVATIONS)
_INFINITY = Rule("inf", lambda n: isinstance(n, float) and n == math.inf)
_TRANSFORM = Rule("a fastnn.augment transform", lambda t: isinstance(t, Transform))
_TRANSFORMER = Rule("a transformer", lambda t: hasattr(t, "fit") and hasattr(t, "transform"))
_SCORER = Rule("'loss' or a scorer's name", lambda s: isinstance(s, str))


@with_parameters
class SharedParameters(Estimator):
    """scikit-learn's come first, in its order."""

    _: KW_ONLY
    solver: str = parameter(one_of(*SOLVERS), default="adam")
    alpha: float = parameter(real(0), default=0.0001)
    batch_size: int | str = parameter(one_of("auto", "full") | integer(1), default="auto")
    learning_rate: Any = parameter(one_of(*SCHEDULES) | CALLABLE, default="constant")
    learning_rate_init: float | str = parameter(real(0, ends="()") | one_of("auto"), default=0.001)
    power_t: float = parameter(real(0), default=0.5)
    max_iter: int = parameter(integer(1), default=200)
    shuffle: bool = parameter(BOOLEAN, default=True)
    random_state: Any = parameter(RANDOM_STATE, default=None)
    tol: float = parameter(real(0), default=0.0001)
    verbose: int = parameter(BOOLEAN | integer(0), default=False)
    warm_start: bool = parameter(BOOLEAN, default=False)
    momentum: float = parameter(real(0, 1, "[]"), default=0.9)
    nesterovs_momentum: bool = parameter(BOOLEAN, default=True)
    early_stopping: bool = parameter(BOOLEAN, default=False)
    validation_fraction: float = parameter(real(0, 1), default=0.1)
    beta_1: float = parameter(real(0, 1), default=0.9)
    beta_2: float = parameter(real(0, 1), default=0.999)
    epsilon: float = parameter(real(0, ends="()"), default=1e-08)
    n_iter_no_change: float = parameter(integer(1) | _INFINITY, default=10)
    max_fun: int = parameter(integer(1), default=15000)
    batch_norm: bool = parameter(BOOLEAN, default=False)
    dropout: Any = parameter(real(0, 1) | sequence_of(real(0, 1)), default=0.0)
    input_dropout: float = parameter(real(0, 1), default=0.0)
    input_l1: float = parameter(real(0, 1e38), default=0.0)
    init: Any = parameter(NONE | one_of(*init.__all__) | CALLABLE, default=None)
    bias_init: float | None = parameter(NONE | real(-1e38, 1e38), default=None)
    augment: Any = parameter(NONE | _TRANSFORM, default=None)
    preprocess: Any = parameter(NONE | _TRANSFORMER, default=None)
    progress: bool | str = parameter(one_of("auto") | BOOLEAN, default="auto")
    standardize: bool | str = parameter(one_of("auto") | BOOLEAN, default="auto")
    scoring: Any = parameter(NONE | _SCORER | CALLABLE, default=None)
    weight_decay: float = parameter(real(0, 1e38), default=0.0)
    frozen_layers: int = parameter(integer(0), default=0)
    precision: str = parameter(one_of("float32", "mixed"), default="float32")


def settings_of(parameters: Mapping[str, Any], loss: Loss, incremental: bool) -> Settings:
    """From parameters that have each passed their rule. Refuses those that clash."""
    sizes, dropout = parameters["hidden_layer_sizes"], parameters["dropout"]
    sizes = tuple(map(int, sizes if np.iterable(sizes) else [sizes]))
    solver, schedule = SOLVERS[parameters["solver"]], parameters["learning_rate"]
    rate, batch_size = parameters["learning_rate_init"], parameters["batch_size"]
    named_size = AUTO_BATCH_SIZE if batch_size == "auto" and solver.takes_batches else sys.maxsize
    has_own_size = solver.takes_batches and not isinstance(batch_size, str)
    if batch_size == "full" and solver.touched_only:
        raise ValueError(f"solver={solver.name!r} needs batches. For batch_size='full', use adam.")
    derived = {
        "batch_size": int(batch_size) if has_own_size else named_size,
        "warns_of_size": has_own_size,
        "learning_rate_init": solver.default_rate if rate == DEFAULT_RATE else rate,
        "normalizes": (normalizes := bool(parameters["batch_norm"] and sizes)),
        "whole_batches": normalizes or solver.touched_only or loss.is_custom,
        "learning_rate": "constant" if schedule in solver.ignored_schedules else schedule,
        "early_stopping": parameters["early_stopping"] and solver.takes_batches,
        "hidden_layer_sizes": sizes,
        "dropout": tuple(dropout) if np.iterable(dropout) else (dropout,) * len(sizes),
        "epsilon": max(parameters["epsilon"], 1e-37),  # anything smaller is 0 in float32
        "loss": loss,
        "incremental": incremental,
    }
    settings = Settings(*map({**parameters, **derived}.__getitem__, FIELDS))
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
    solver.check(settings)
    return settings
