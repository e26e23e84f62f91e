"""The parts of the docstring that both MLPs have."""

from typing import TypeVar

T = TypeVar("T", bound=type)

PARAMETERS = """hidden_layer_sizes : int or sequence of int, default=(100,)
        The units in each hidden layer.
    activation : str, default="relu"
        "relu", "identity", "logistic", "tanh", "leaky_relu" (slope 0.01), "gelu" or "silu".
    solver : {"adam", "sgd", "lbfgs", "hogwild", "natural"}, default="adam"
        "hogwild" is lock-free parallel SGD for sparse input. It ignores `momentum`, and is the
        one solver whose bits vary from run to run. "natural" is Kronecker-factored natural
        gradient.
    alpha : float, default=1e-4
        The L2 penalty on `coefs_`, which is divided by the batch's size (or total weight).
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
        Whether `fit` starts from the present weights.
    momentum : float, default=0.9
        For "sgd" and "natural".
    nesterovs_momentum : bool, default=True
        For "sgd" and "natural".
    early_stopping : bool, default=False
        Whether to stop on the validation score, and keep the best epoch.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out, unless `fit` gets `X_val`.
    beta_1, beta_2, epsilon : float, default=0.9, 0.999, 1e-8
        For "adam".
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
        A progress bar. "auto" shows it in a terminal or notebook once a fit has run for 2 s."""

ATTRIBUTES = """coefs_, intercepts_ : list of ndarray
        Each layer's float32 weights and biases. Changes to them take effect.
    bn_scales_, bn_offsets_, bn_means_, bn_variances_ : list of ndarray
        BatchNorm's parameters and running statistics, with `batch_norm`.
    loss_, best_loss_ : float
        The last and the least training loss. The least is None with `early_stopping`.
    loss_curve_, learning_rate_curve_ : list of float
        The training loss and the rate of each epoch. Not for "lbfgs".
    validation_loss_curve_ : list of float
        The validation loss of each epoch, without L2, if there is a validation set.
    validation_scores_ : list of float or None
        The validation score of each epoch, with `early_stopping`.
    best_validation_score_ : float or None
        The score of the epoch that `early_stopping` kept.
    learning_rate_init_ : float
        The initial rate used.
    preprocess_ : transformer
        The fitted `preprocess`.
    n_iter_, t_ : int
        The epochs of the last call, and the rows seen in all.
    n_layers_, n_outputs_, n_features_in_ : int
        The network's size.
    out_activation_ : str
        The output layer's function.
    feature_names_in_ : ndarray of str
        The column names, if X had them."""


def with_shared_sections(estimator: T) -> T:
    if estimator.__doc__:  # not under python -OO
        estimator.__doc__ = estimator.__doc__.format(parameters=PARAMETERS, attributes=ATTRIBUTES)
    return estimator
