"""The MLPs' parameters: the rule for each, and the settings that they make together."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastnn import init
from fastnn._losses import Loss
from fastnn._rules import (
    BOOLEAN,
    CALLABLE,
    NONE,
    RANDOM_STATE,
    Rule,
    integer,
    one_of,
    real,
    sequence_of,
)
from fastnn.augment import Transform
from fastnn.mlp._settings import ACTIVATIONS, AUTO_BATCH_SIZE, DEFAULT_RATE, SCHEDULES, Settings
from fastnn.mlp._solvers import SOLVERS

RULES = {
    "hidden_layer_sizes": integer(1) | sequence_of(integer(1)),
    "activation": one_of(*ACTIVATIONS),
    "solver": one_of(*SOLVERS),
    "alpha": real(0),
    "batch_size": one_of("auto", "full") | integer(1),
    "learning_rate": one_of(*SCHEDULES) | CALLABLE,
    "learning_rate_init": real(0, ends="()") | one_of("auto"),
    "power_t": real(0),
    "max_iter": integer(1),
    "shuffle": BOOLEAN,
    "random_state": RANDOM_STATE,
    "tol": real(0),
    "verbose": BOOLEAN | integer(0),
    "warm_start": BOOLEAN,
    "momentum": real(0, 1, "[]"),
    "nesterovs_momentum": BOOLEAN,
    "early_stopping": BOOLEAN,
    "validation_fraction": real(0, 1),
    "beta_1": real(0, 1),
    "beta_2": real(0, 1),
    "epsilon": real(0, ends="()"),
    "n_iter_no_change": integer(1) | Rule("inf", lambda n: isinstance(n, float) and n == math.inf),
    "max_fun": integer(1),
    "batch_norm": BOOLEAN,
    "dropout": real(0, 1) | sequence_of(real(0, 1)),
    "input_dropout": real(0, 1),
    "input_l1": real(0, 1e38),
    "init": NONE | one_of(*init.__all__) | CALLABLE,
    "bias_init": NONE | real(-1e38, 1e38),
    "augment": NONE | Rule("a fastnn.augment transform", lambda t: isinstance(t, Transform)),
    "preprocess": NONE
    | Rule("a transformer", lambda t: hasattr(t, "fit") and hasattr(t, "transform")),
    "progress": one_of("auto") | BOOLEAN,
    "standardize": one_of("auto") | BOOLEAN,
    "scoring": NONE | Rule("'loss' or a scorer's name", lambda s: isinstance(s, str)) | CALLABLE,
    "weight_decay": real(0, 1e38),
    "frozen_layers": integer(0),
    "precision": one_of("float32", "mixed"),
}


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
    solver.check(settings)
    return settings
