"""The parts of the docstring that both MLPs have."""

from collections.abc import Mapping
from typing import TypeVar

from fastnn._losses import REGRESSION_LOSSES
from fastnn.mlp._settings import ACTIVATIONS
from fastnn.mlp._solvers import SOLVERS

T = TypeVar("T", bound=type)

PARAMETERS = """hidden_layer_sizes : int or sequence of int, default=(100,)
        The units in each hidden layer.
    activation : str, default="relu"
        {activations}.
    solver : str, default="adam"
        {solvers}
    alpha : float, default=1e-4
        The L2 penalty on `coefs_`, which is divided by the batch's size.
    batch_size : int, "auto" or "full", default="auto"
        "auto" is 200, or all rows if there are fewer. "full" is plain gradient descent.
    learning_rate : str or callable, default="constant"
        "invscaling" and "adaptive" are scikit-learn's, and Adam ignores them. "cosine" falls to 0
        over `max_iter` epochs, and runs them all unless `early_stopping` is set. "halving" halves
        after each epoch that gains less than `tol`, and stops below 1e-6. A callable maps the
        0-based epoch to the rate.
    learning_rate_init : float or "auto", default=1e-3
        "auto" tries a halving ladder of rates for a few steps each, and takes the largest that
        trains stably: the loss is still better than at lower rates, and the units stay alive.
        The default stands for 0.01 with "natural", and for "auto" with "hogwild".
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
        Whether `fit` starts from the present weights. It then finishes a fit that was stopped.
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
        Whether to train on standardised X (after `preprocess`) and regression targets. "auto" does
        so unless they are near unit scale already, and keeps the zeros of images. Sparse X, and y
        under a log link, are scaled but not centred. In `partial_fit` the scale follows the stream.
    scoring : str, callable or None, default=None
        What fills `validation_scores_` and picks the epoch: "loss" (negated, so that more is
        better), or a scikit-learn scorer or its name. None is the estimator's `score`.
    weight_decay : float, default=0.0
        Each step shrinks `coefs_` by this times the learning rate, as AdamW does. Not for "lbfgs".
    frozen_layers : int, default=0
        So many first layers stay as they are, with their BatchNorm, and cost no backward pass.
    precision : {{"float32", "mixed"}}, default="float32"
        "mixed" lets training's dense products round their operands to 16 bits, if this CPU is
        faster for it, as `fastnn.show_config` tells. Sums, weights and prediction keep their
        types. Not for "lbfgs"."""

ATTRIBUTES = """coefs_, intercepts_ : list of ndarray
        Each layer's weights and biases, from raw X to raw y. Changes to them take effect. They are
        float32, but for a first or last layer that `standardize` has been folded into.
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
