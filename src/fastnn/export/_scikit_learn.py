"""An MLP, with the steps before it, as scikit-learn's own."""

from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator

from fastnn._common.arrays import Array
from fastnn._common.pipelines import steps_of
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp._attributes import network_of
from fastnn.mlp._prediction import checked_view, input_format, require_fitted
from fastnn.preprocessing._protocol import Transformer, affine_of

ACTIVATIONS = ("identity", "logistic", "relu", "tanh")  # that scikit-learn has


def to_sklearn(model: BaseEstimator) -> BaseEstimator:
    """Return scikit-learn's own MLP that predicts the same on raw X, within the clipping limits.

    The scaling, BatchNorm and each transformer are folded into its weights. What it cannot express
    gets a ValueError that names it.

    Parameters
    ----------
    model : MLPClassifier, MLPRegressor or Pipeline
        Fitted. A Pipeline has fastnn's scalers, PCA or ZCA, and ends in one of its MLPs.

    Returns
    -------
    sklearn.neural_network.MLPClassifier or sklearn.neural_network.MLPRegressor
        With float64 weights, and none of the model's training settings. It does not need fastnn.
    """
    *steps, mlp = [step for _, step in steps_of(model)] or [model]
    _check_expressible(mlp)
    network, link = network_of(mlp).without_batch_norm(np.float64), mlp.out_activation_
    coefs, intercepts = network.raw_coefs(link), network.raw_intercepts(link)
    inner_steps = [step for _, step in steps_of(input_format(mlp).preprocess)]
    for step in reversed(steps + inner_steps):
        coefs[0], intercepts[0] = _layer_before(step, coefs[0], intercepts[0])

    result = _fitted_like(mlp, len(coefs[0]), tuple(len(b) for b in intercepts[:-1]))
    result.coefs_, result.intercepts_ = coefs, intercepts
    if hasattr(first := [*steps, mlp][0], "feature_names_in_"):
        result.feature_names_in_ = first.feature_names_in_.copy()
    return result


def _fitted_like(mlp: Any, n_features: int, sizes: tuple[int, ...]) -> Any:
    """A step on one made-up row is the public way to set up scikit-learn's private state."""
    shared = {"hidden_layer_sizes": sizes, "activation": mlp.activation, "random_state": 0}
    X, y = np.zeros((1, n_features)), np.ones((1, mlp.n_outputs_) if mlp.n_outputs_ > 1 else 1)
    if isinstance(mlp, MLPRegressor):
        loss = "poisson" if mlp.out_activation_ == "exp" else "squared_error"
        return neural_network.MLPRegressor(loss=loss, **shared).partial_fit(X, y)
    classes = np.asarray(mlp.classes_)
    if (classes[1:] < classes[:-1]).any():
        raise _inexpressible("classes_ that are not sorted")
    is_multilabel = mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1
    y = y if is_multilabel else classes[:1]
    # Each class twice, or scikit-learn warns that most of the labels are unique.
    return neural_network.MLPClassifier(**shared).partial_fit(X, y, classes=classes.repeat(2))


def _check_expressible(mlp: Any) -> None:
    if not isinstance(mlp, MLPClassifier | MLPRegressor):
        raise ValueError(f"to_sklearn needs one of fastnn's MLPs, got {type(mlp).__name__}.")
    require_fitted(mlp)
    checked_view(mlp, np.float64)
    inputs = input_format(mlp)
    if mlp.activation not in ACTIVATIONS:
        raise _inexpressible(f"activation={mlp.activation!r}")
    if np.size(getattr(mlp, "quantiles_", 0)) > 1:
        raise _inexpressible("a list of levels in quantile, which are sorted so as not to cross")
    if inputs.fitted_on_byte_images:
        raise _inexpressible("a fit on uint8 images, which are divided by 255")
    image = np.zeros((1, *(inputs.image_shape or ())), np.float32)
    if inputs.augment is not None and (image.ndim == 1 or inputs.centred(image) is not image):
        raise _inexpressible(f"a crop in augment={inputs.augment}")


def _layer_before(step: Any, weights: Array, bias: Array) -> tuple[Array, Array]:
    """From a layer that reads a transformer's output to the same layer on its input."""
    if not isinstance(step, Transformer):
        raise _inexpressible(f"{type(step).__name__}, which is not a scaler, PCA or ZCA of fastnn")
    form = affine_of(step)
    if form.bounds[2] == np.inf:
        raise _inexpressible(f"the clipping of {step}")
    bias = bias + form.shift @ weights
    weights = form.scale[:, None] * (weights if form.rotation is None else form.rotation @ weights)
    weights = weights if form.matrix is None else form.matrix @ weights
    return weights, bias - form.offset @ weights


def _inexpressible(what: str) -> ValueError:
    return ValueError(f"scikit-learn's MLP cannot express {what}. Use to_onnx instead.")
