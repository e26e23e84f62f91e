"""The MLPs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn._core.nn.targets import needs_float64
from fastnn.export._graph import Tensor, concat, convert, convert_step, erf
from fastnn.export._inputs import Columns, floats_of, numbers_of
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp._attributes import network_of
from fastnn.mlp._prediction import input_format
from fastnn.mlp._scaling import Units

FLOAT32_OFFSET = 32  # in scales, past which float32 loses too many digits to subtract it

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda z: z,
    "relu": lambda z: z.op("Relu"),
    "leaky_relu": lambda z: z.op("Max", z * 0.01),
    "logistic": lambda z: z.op("Sigmoid"),
    "tanh": lambda z: z.op("Tanh"),
    # ONNX Runtime fuses the first form into a kernel that up to version 1.30 lacks float64.
    "silu": lambda z: z * z.op("Sigmoid") if z.dtype == np.float32 else z / ((-z).op("Exp") + 1),
    "gelu": lambda z: z * (erf(z / math.sqrt(2)) + 1) * 0.5,  # an operator only from opset 20
    "exp": lambda z: z.op("Exp"),
}


@convert.register
def _regressor(model: MLPRegressor, x: Any) -> list[Tensor]:
    rows = _rows(model, x)
    y = _ACTIVATIONS[model.out_activation_](_last_layer(model, rows))
    if isinstance(levels := getattr(model, "quantiles_", None), np.ndarray):  # never crossing
        y = y.sorted().take(np.argsort(np.argsort(levels)))
    return [_raw(y, network_of(model).scaling.y)]


@convert.register
def _classifier(model: MLPClassifier, x: Any) -> list[Tensor]:
    rows = _rows(model, x)
    z = _last_layer(model, rows)
    if model.out_activation_ == "softmax":
        return [most_probable(z, model.classes_), z.op("Softmax", axis=1)]
    if model.n_outputs_ > 1:  # several labels
        return [z.op("Greater", 0).astype(np.int64), z.op("Sigmoid")]
    z = concat([-z, z])
    return [most_probable(z, np.resize(model.classes_, 2)), z.op("Sigmoid")]  # there may be one


def most_probable(scores: Tensor, classes: Array) -> Tensor:
    classes = np.asarray(classes)
    if classes.dtype == object:
        classes = np.array(classes.tolist())
    if classes.dtype.kind in "uf" and np.abs(classes).max() >= 2**63:
        raise ValueError("Its labels do not fit int64.")
    labels = scores.graph.constant(classes, object if classes.dtype.kind in "OU" else np.int64)
    return labels.op("Gather", scores.op("ArgMax", axis=1, keepdims=0)).shaped()


def _last_layer(model: Any, rows: Tensor) -> Tensor:
    """The outputs before their activation, in standardised units."""
    network = network_of(model).without_batch_norm(np.float64)
    z = _standardized(rows, network.scaling.x)
    layers = zip(network.arrays["coefs_"], network.arrays["intercepts_"], strict=True)
    for i, (weights, bias) in enumerate(layers):
        a = _ACTIVATIONS[model.activation](z) if i else z
        z = a.op("Gemm", weights, bias).shaped(len(bias))
    return z


def _standardized(rows: Tensor, units: Units) -> Tensor:
    if units.factor is None:
        return rows
    x = rows
    if units.offset is not None:
        is_far = np.abs(units.offset * units.factor).max() > FLOAT32_OFFSET
        x = (x.astype(np.float64) if is_far else x) - units.offset
    x = x * units.factor
    return (x.clip(-units.limit, units.limit) if units.limit < math.inf else x).astype(rows.dtype)


def _raw(y: Tensor, units: Units) -> Tensor:
    if units.factor is None:
        return y
    y = (y.astype(np.float64) if needs_float64(units.offset, units.factor) else y) / units.factor
    return y if units.offset is None else y + units.offset


def _rows(model: Any, x: Any) -> Tensor:
    """The first layer's input: cropped, flat, with bytes scaled, and after `preprocess`."""
    inputs = input_format(model)
    preprocess = inputs.preprocess
    if not (isinstance(x, Columns) and preprocess is not None):
        x = numbers_of(x)
        shape, divisor = x.shape, inputs.divisor(np.empty((0,) * (1 + len(x.shape)), x.dtype))
        x = floats_of(x)
        if len(shape) > 1:
            x = x.op("Flatten", axis=1).shaped(math.prod(shape))
        if inputs.augment is not None and (pixels := _cropped(inputs, shape)) is not None:
            x = x.take(pixels) * (pixels >= 0)
        if divisor != 1:
            x = x / divisor
    return x if preprocess is None else floats_of(convert_step("preprocess", preprocess, x)[-1])


def _cropped(inputs: Any, shape: tuple[int, ...]) -> Array | None:
    """Each value's place in the flattened image, or -1 for padding. None without a crop."""
    places = np.arange(1, math.prod(shape) + 1, dtype="<u4").reshape(*shape, 1)
    planes = np.moveaxis(places.view(np.uint8), -1, 0)  # an image for each byte
    centred = inputs.centred(planes)
    return None if centred is planes else 256 ** np.arange(4) @ centred.reshape(4, -1) - 1
