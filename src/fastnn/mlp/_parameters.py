"""The MLPs' parameters: their rules, their shared docstring, and the settings that they make."""

import math
import sys
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, TypeVar

import numpy as np

from fastnn import init
from fastnn._common.estimator import Estimator, with_parameters
from fastnn._common.losses import REGRESSION_LOSSES, Loss
from fastnn._common.rules import (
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
from fastnn.mlp._settings import ACTIVATIONS, FIELDS, Settings
from fastnn.mlp._solvers import SOLVERS

SCHEDULES = ("constant", "invscaling", "adaptive", "cosine", "halving")
AUTO_BATCH_SIZE = 200
LAYER_SIZES = integer(1) | sequence_of(integer(1))
ACTIVATION = one_of(*ACTIVATIONS)
_INFINITY = Rule("inf", lambda n: isinstance(n, float) and n == math.inf)
_TRANSFORM = Rule("a fastnn.augment transform", lambda t: isinstance(t, Transform))
_TRANSFORMER = Rule("a transformer", lambda t: hasattr(t, "fit") and hasattr(t, "transform"))
_SCORER = Rule("'loss' or a scorer's name", lambda s: isinstance(s, str))
_RATE = NONE | real(0, ends="()") | one_of("auto")
T = TypeVar("T", bound=type)


@with_parameters
class SharedParameters(Estimator):
    """scikit-learn's come first, in its order."""

    _: KW_ONLY
    solver: str = parameter(one_of(*SOLVERS), default="adam")
    alpha: float = parameter(real(0), default=0.0001)
    batch_size: int | str = parameter(one_of("auto", "full") | integer(1), default="auto")
    learning_rate: Any = parameter(one_of(*SCHEDULES) | CALLABLE, default="constant")
    learning_rate_init: float | str | None = parameter(_RATE, default=None)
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
    normalizes = bool(parameters["batch_norm"] and sizes)
    derived = {
        "batch_size": int(batch_size) if has_own_size else named_size,
        "warns_of_size": has_own_size,
        "learning_rate_init": solver.default_rate if rate is None else rate,
        "normalizes": normalizes,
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


# The parts of the docstring that both MLPs have.
PARAMETERS = """hidden_layer_sizes : int or sequence of int, default=(100,)
        The units in each hidden layer.
    activation : str, default="relu"
        {activations}.
    solver : str, default="adam"
        {solvers}
    alpha : float, default=1e-4
        The L2 penalty on `coefs_`, which is divided by the batch's size.
    batch_size : int, "auto" or "full", default="auto"
        "auto" is 200, or all rows if there are fewer. "full" is plain gradient descent. With
        `batch_norm`, an epoch's batches are of nearly equal size, as close to this as may be.
    learning_rate : str or callable, default="constant"
        "invscaling" and "adaptive" are scikit-learn's, and Adam ignores them. "cosine" falls to 0
        over `max_iter` epochs, and runs them all unless `early_stopping` is set. "halving" halves
        after each epoch that gains less than `tol`, and stops below 1e-6. A callable maps the
        0-based epoch to the rate.
    learning_rate_init : float, "auto" or None, default=None
        None is the solver's own: 0.01 for "natural", "auto" for "hogwild", and otherwise 0.001.
        "auto" tries a halving ladder of rates for a few steps each, and takes the largest that
        trains stably: the loss is still better than at lower rates, and the units stay alive.
    power_t : float, default=0.5
        The exponent of "invscaling".
    max_iter : int, default=200
        The most epochs, or L-BFGS iterations.
    shuffle : bool, default=True
        Whether to shuffle the rows each epoch.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the batches, the validation split, dropout and augmentation.
    tol : float, default=1e-4
        The least gain in loss or validation score that counts.
    verbose : bool, default=False
        Whether to print each epoch's loss.
    warm_start : bool, default=False
        Whether `fit` starts from the present weights. On the same data, it then finishes a fit that
        was stopped.
    momentum : float, default=0.9
        For "sgd" and "natural".
    nesterovs_momentum : bool, default=True
        For "sgd" and "natural".
    early_stopping : bool, default=False
        Whether to stop on the validation score, and keep the best epoch.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out, unless `fit` gets `X_val`.
    beta_1, beta_2, epsilon : float, default=0.9, 0.999, 1e-8
        For Adam and its kin.
    n_iter_no_change : int, default=10
        The epochs without a gain to put up with.
    max_fun : int, default=15000
        The most loss evaluations, for "lbfgs".
    batch_norm : bool, default=False
        Whether to put BatchNorm before each hidden activation.
    dropout : float or sequence of float, default=0.0
        The chance of dropping a hidden unit: one for all layers, or one for each.
    input_dropout : float, default=0.0
        The chance of dropping an input.
    input_l1 : float, default=0.0
        An L1 penalty on the first layer's weights, which pulls those of useless inputs towards 0.
        It is added to the batch's mean loss, undivided, and is not counted in `loss_curve_`. Not
        for "lbfgs" or "natural".
    init : str, callable or None, default=None
        None is scikit-learn's. Otherwise a name in `fastnn.init`, or a function
        ``f(fan_in, fan_out, *, seed)``; biases then start at 0.
    bias_init : float or None, default=None
        A constant for all initial biases.
    augment : fastnn.augment transform or None, default=None
        Drawn afresh each epoch, for training alone. X is then an image stack.
    preprocess : transformer or None, default=None
        Cloned and fitted on the plain training rows, then applied after `augment`, to validation
        data, and in prediction. It gets images flattened, unless it takes stacks as
        `MeanSubtractor` does.
    progress : "auto" or bool, default="auto"
        A progress bar. "auto" shows it in a terminal or notebook once a fit has run for 2 s.
    standardize : "auto" or bool, default="auto"
        Whether to train on standardised X (after `preprocess`) and regression targets. "auto"
        ignores and clips outliers in X, keeps the relative sizes of prepared columns such as PCA's,
        and leaves data near unit scale alone. True is a plain standard scaler. Sparse X, and y
        under a log link, are not centred. In a stream the scale follows the running moments.
    scoring : str, callable or None, default=None
        What fills `validation_scores_` and picks the epoch: "loss" (negated, so that more is
        better), or a scikit-learn scorer or its name. None is the estimator's `score`. The
        validation loss breaks ties, and training goes on while either improves.
    weight_decay : float, default=0.0
        Each step shrinks `coefs_` by this times the learning rate, as AdamW does. Not for "lbfgs".
    frozen_layers : int, default=0
        So many first layers stay as they are, with their BatchNorm, and cost no backward pass.
    precision : {{"float32", "mixed"}}, default="float32"
        "mixed" lets training's dense products round their operands to 16 bits, if this CPU is
        faster for it, as `fastnn.show_config` tells. Sums, weights and prediction keep their
        types. Not for "lbfgs"."""

ATTRIBUTES = """coefs_, intercepts_ : list of ndarray
        Each layer's weights and biases, from raw X to raw y within the clipping limits. Assigning
        to them takes effect, and fixes the scaling. On a model with a scaling they are read-only
        arrays, and float64 in the layers that it is folded into.
    standardized_ : tuple of str
        What training standardises: "X", "y", both or neither. Losses are then in those units.
    bn_scales_, bn_offsets_, bn_means_, bn_variances_ : list of ndarray
        BatchNorm's parameters and running statistics, with `batch_norm`.
    loss_, best_loss_ : float
        The last and the least training loss. The least is None with `early_stopping`.
    loss_curve_, learning_rate_curve_ : list of float
        The training loss and the rate of each epoch. Not for "lbfgs".
    validation_loss_curve_ : list of float
        The validation loss of each epoch, without L2, if there is a validation set.
    validation_scores_ : list of float or None
        The validation score of each epoch, with `early_stopping` or `scoring`.
    best_epoch_, best_validation_score_ : int, float or None
        The epoch of the last call that `early_stopping` kept, counted from 1, and its score.
    learning_rate_init_ : float
        The initial rate used.
    preprocess_ : transformer
        The fitted `preprocess`.
    n_iter_, t_ : int
        The epochs of the last fit or `partial_fit`, and the rows seen in all.
    n_layers_, n_outputs_, n_features_in_ : int
        The network's size.
    out_activation_ : str
        The output layer's function.
    feature_names_in_ : ndarray of str
        The column names, if X had them."""


def with_shared_sections(estimator: T) -> T:
    if estimator.__doc__:  # not under python -OO
        activations = ", ".join(f'"{name}"' for name in ACTIVATIONS)
        estimator.__doc__ = estimator.__doc__.format(
            parameters=PARAMETERS.format(activations=activations, solvers=_listed(SOLVERS)),
            attributes=ATTRIBUTES,
            losses=_listed(REGRESSION_LOSSES),
        )
    return estimator


def _listed(records: Mapping[str, type]) -> str:
    """A line for each, from the first line of its own docstring."""
    lines = [f'- "{name}": {str(kind.__doc__).splitlines()[0]}' for name, kind in records.items()]
    return "\n        ".join(lines)
