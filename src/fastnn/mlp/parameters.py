"""The MLPs' parameters: the rule for each, and the combinations that cannot work."""

import math
from typing import Any

import numpy as np

from fastnn import init
from fastnn._estimator import Estimator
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

ACTIVATIONS = ("identity", "relu", "leaky_relu", "logistic", "tanh", "gelu", "silu")
SCHEDULES = ("constant", "invscaling", "adaptive", "cosine", "halving")
LINKED_LOSSES = {"softmax": "softmax_log", "logistic": "logistic_log", "exp": "poisson"}

RULES = {
    "hidden_layer_sizes": integer(1) | sequence_of(integer(1)),
    "activation": one_of(*ACTIVATIONS),
    "solver": one_of("adam", "sgd", "lbfgs", "hogwild", "natural"),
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
}


class Parameters(Estimator):
    """The settings and fitted attributes that the pieces of training read and write."""

    hidden_layer_sizes: Any
    activation: str
    solver: str
    alpha: float
    batch_size: int | str
    learning_rate: Any
    learning_rate_init: float | str
    power_t: float
    max_iter: int
    shuffle: bool
    random_state: Any
    tol: float
    verbose: int
    warm_start: bool
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
    max_fun: int
    batch_norm: bool
    dropout: Any
    input_dropout: float
    input_l1: float
    init: Any
    bias_init: float | None
    augment: Transform | None
    preprocess: Any
    progress: bool | str
    loss: str

    coefs_: list[Any]
    intercepts_: list[Any]
    out_activation_: str
    n_outputs_: int
    n_layers_: int
    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    learning_rate_init_: float
    learning_rate_curve_: list[float]
    best_loss_: Any
    validation_scores_: Any
    best_validation_score_: Any
    validation_loss_curve_: list[float]
    preprocess_: Any
    _training: dict[str, Any]
    # These defaults serve a model whose fitted arrays were set by hand.
    _image_shape: tuple[int, ...] | None = None
    _byte_divisor: int | None = None
    _preprocesses_images = False

    @property
    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        return [int(size) for size in sizes] if np.iterable(sizes) else [int(sizes)]

    @property
    def _dropout_rates(self) -> list[float]:
        """The rate at each layer's input."""
        rates = (
            self.dropout if np.iterable(self.dropout) else [self.dropout] * len(self._hidden_sizes)
        )
        return [self.input_dropout, *rates]

    @property
    def _loss_name(self) -> str:
        """The core's name for the loss, which also fixes the output's link function."""
        if self.out_activation_ == "identity":
            return "absolute_error" if self.loss == "absolute_error" else "squared_error"
        if self.out_activation_ not in LINKED_LOSSES:
            raise ValueError(f"out_activation_ cannot be {self.out_activation_!r}.")
        return LINKED_LOSSES[self.out_activation_]

    @property
    def _reported_share(self) -> float:
        """scikit-learn reports errors averaged over outputs, though it descends on their sum."""
        return 1 / self.n_outputs_ if self.out_activation_ == "identity" else 1

    def _check_combinations(self, incremental: bool) -> None:
        n_rates, n_hidden = len(self._dropout_rates) - 1, len(self._hidden_sizes)
        if n_rates != n_hidden:
            raise ValueError(
                f"dropout has {n_rates} rates, but hidden_layer_sizes has {n_hidden} layers."
            )
        if self.solver == "lbfgs":
            for name in ("dropout", "input_dropout", "augment"):
                if np.any(getattr(self, name)):
                    raise ValueError(
                        f"solver='lbfgs' needs the same loss at each call, and {name} makes it "
                        "random."
                    )
        if self.input_l1 and self.solver in ("lbfgs", "natural"):
            raise ValueError(f"solver={self.solver!r} needs a smooth loss, and input_l1 has kinks.")
        if self.solver == "hogwild" and self.batch_size == "full":
            raise ValueError("solver='hogwild' needs many batches, not batch_size='full'.")
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        if incremental and self.learning_rate in ("cosine", "halving"):
            raise ValueError(
                f"partial_fit does not support learning_rate={self.learning_rate!r}, which plans "
                "a whole fit. Pass a callable instead."
            )
