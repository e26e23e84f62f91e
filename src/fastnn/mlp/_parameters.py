"""The MLPs' parameters: the rule for each."""

import math

from fastnn import init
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
from fastnn.mlp._activations import ACTIVATIONS
from fastnn.mlp._solvers import SOLVERS
from fastnn.mlp._training.schedules import SCHEDULES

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
