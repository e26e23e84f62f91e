"""Export to ONNX, through skl2onnx's registry of converters. Needs the ``onnx`` extra."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from fastnn._arrays import Array
from fastnn._extras import require
from fastnn._pipelines import steps_of
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp.fitted import input_format
from fastnn.preprocessing import PCA, ZCA, MeanSubtractor, MinMaxScaler, StandardScaler
from fastnn.preprocessing._protocol import affine_of, product_dtype

__all__ = ["register_converters", "to_onnx"]

OPSETS = {"": 18, "ai.onnx.ml": 3}
_TRANSFORMERS = (MeanSubtractor, MinMaxScaler, StandardScaler, PCA, ZCA)
_NETWORKS = (MLPClassifier, MLPRegressor)
_FLOAT32_OPERATORS = ("Imputer", "SVMClassifier", "SVMRegressor")
_TENSOR_TYPES = {
    "float32": "FloatTensorType",
    "float64": "DoubleTensorType",
    "uint8": "UInt8TensorType",
    "int32": "Int32TensorType",
    "int64": "Int64TensorType",
    "object": "StringTensorType",
}


def to_onnx(model: Any, X_example: Any) -> Any:
    """Return a fitted estimator or Pipeline as an ONNX model.

    Parameters
    ----------
    model : estimator or Pipeline
        Of fastnn's estimators, and any of scikit-learn's that skl2onnx converts.
    X_example : array-like
        One or more rows or images. The input `X` takes their shape, with any number of rows, and
        their dtype if that is float64, uint8, int32 or int64. Otherwise it takes float32.

    Returns
    -------
    onnx.ModelProto
        With the outputs `label` and `probabilities` for a classifier, or else one output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> exported = to_onnx(MLPClassifier(learning_rate="cosine").fit(X, y), X)
    >>> [output.name for output in exported.graph.output]
    ['label', 'probabilities']
    """
    register_converters()
    first = X_example[:1]
    example = np.asarray(first)
    if example.dtype.kind not in "biuf" or example.ndim < 2:
        raise ValueError(
            f"X_example must be dense rows of numbers, got {type(first).__name__} of dtype "
            f"{example.dtype} and shape {example.shape}."
        )
    # The model's own errors: it is not fitted, or the example does not suit it.
    (model.predict if hasattr(model, "predict") else model.transform)(first)
    steps = steps_of(model, type(model).__name__)
    try:
        return _convert(steps, example)
    except Exception:  # converters raise all kinds, and none says where it stands
        for count, (name, step) in enumerate(steps, 1):
            try:
                _convert(steps[:count], example)
            except Exception as error:
                raise ValueError(
                    f"The step {name!r}, {step!r}, cannot be exported to ONNX: "
                    + str(error).partition("\n")[0]
                ) from error
        raise


def register_converters() -> None:
    """Teach skl2onnx fastnn's estimators, for use with its own functions. `to_onnx` calls this.

    Examples
    --------
    >>> import skl2onnx
    >>> register_converters()
    >>> X = np.eye(3, dtype=np.float32)
    >>> len(skl2onnx.to_onnx(PCA(2).fit(X), X, target_opset=18).graph.output)
    1
    """
    register = require("skl2onnx", "onnx").update_registered_converter
    writers = (
        dict.fromkeys(_TRANSFORMERS, _write_transformer)
        | dict.fromkeys(_NETWORKS, _write_network)
        | {_Rows: _write_rows, _Cast: _write_cast}
    )
    for kind, write in writers.items():
        # A Pipeline passes zipmap on to its classifier. Ours never makes a map.
        options = {"zipmap": [True, False]} if kind is MLPClassifier else None
        register(kind, f"Fastnn{kind.__name__}", _set_types, write, parser=_parse, options=options)


def _convert(steps: list[tuple[str, Any]], example: Array) -> Any:
    dtype = example.dtype if example.dtype.name in _TENSOR_TYPES else np.dtype(np.float32)
    parts, casts = [step for _, step in steps], []
    if dtype.kind != "f" and not isinstance(parts[0], _TRANSFORMERS + _NETWORKS):
        casts = [_Cast(np.float64)]  # skl2onnx's converters want floats
    kind = _tensor(dtype, *example.shape[1:])
    exported = _convert_parts(casts + parts, kind)
    if _needs_float32(exported):
        exported = _convert_parts([_Cast(np.float32), *parts], kind)
    return exported


def _convert_parts(parts: list, kind: Any) -> Any:
    pipeline = Pipeline([(f"step{i}", part) for i, part in enumerate(parts)])
    return require("skl2onnx", "onnx").convert_sklearn(
        pipeline,
        "fastnn",
        [("X", kind)],
        target_opset=OPSETS,
        options={id(pipeline): {"zipmap": False}} if is_classifier(pipeline) else None,
    )


def _needs_float32(exported: Any) -> bool:
    """Whether float64 reaches an operator that ONNX Runtime has for float32 alone."""
    onnx = require("onnx", "onnx")
    graph = onnx.shape_inference.infer_shapes(exported).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    return any(
        node.op_type in _FLOAT32_OPERATORS and types.get(node.input[0]) == onnx.TensorProto.DOUBLE
        for node in graph.node
    )


def _tensor(dtype: Any, *item_shape: int | None) -> Any:
    types = require("skl2onnx.common.data_types", "onnx")
    return getattr(types, _TENSOR_TYPES[np.dtype(dtype).name])([None, *item_shape])


def _dtype_of(variable: Any) -> np.dtype:
    dtypes = {kind: dtype for dtype, kind in _TENSOR_TYPES.items()}
    return np.dtype(dtypes[type(variable.type).__name__])


def _item_shape(variable: Any) -> tuple:
    """The shape of one row or image. After scikit-learn's steps, its width is found late."""
    return tuple(variable.type.shape[1:]) or (None,)


def _outputs_of(model: Any, inputs: list) -> dict[str, Any]:
    """The names and types of a step's outputs."""
    (variable,) = inputs
    dtype: type = np.float32
    shape = _item_shape(variable)
    if isinstance(model, MLPClassifier):
        width = model.n_outputs_
        label = _tensor(np.int64, width) if _is_multilabel(model) else _tensor(_labels(model).dtype)
        return {"label": label, "probabilities": _tensor(dtype, max(2, width))}
    if isinstance(model, MLPRegressor):
        shape = (model.n_outputs_,)
    elif isinstance(model, _Cast):
        dtype = model.dtype
    elif isinstance(model, _Rows):
        dtype, pixels = _rows_dtype(variable), model.pixels(shape)
        shape = shape if None in shape else (math.prod(shape) if pixels is None else len(pixels),)
    elif not isinstance(model, MeanSubtractor):
        shape = affine_of(model).shift.shape
    return {"variable": _tensor(dtype, *shape)}


def _parse(scope: Any, model: Any, inputs: list, custom_parsers: Any = None) -> list:
    if isinstance(model, _NETWORKS):
        parse = require("skl2onnx._parse", "onnx").parse_sklearn  # documented under this name
        for _, step in [("", _Rows(model)), *steps_of(getattr(model, "preprocess_", None))]:
            inputs = parse(scope, step, inputs, custom_parsers=custom_parsers)
            for variable in inputs:  # it took them for the graph's outputs
                variable.init_status(is_leaf=False)
    operator = scope.declare_local_operator(f"Fastnn{type(model).__name__}", model)
    operator.inputs = inputs
    for name, kind in _outputs_of(model, inputs).items():
        operator.outputs.append(scope.declare_local_variable(name, kind))
    return operator.outputs


def _set_types(operator: Any) -> None:
    kinds = _outputs_of(operator.raw_operator, operator.inputs).values()
    for output, kind in zip(operator.outputs, kinds, strict=True):
        output.type = kind


class _Graph:
    """Writes nodes. A value is a name, or an array that becomes a constant."""

    def __init__(self, scope: Any, container: Any) -> None:
        self.scope, self.container = scope, container
        self.code_of = require("onnx.helper", "onnx").np_dtype_to_tensor_dtype

    def __call__(self, kind: str, *values: Any, out: Any = None, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in values]
        result = out.full_name if out else self.scope.get_unique_variable_name(kind)
        name = self.scope.get_unique_operator_name(kind)
        self.container.add_node(kind, names, result, name=name, **attributes)
        return result

    def constant(self, values: Any) -> str:
        array, name = np.asarray(values), self.scope.get_unique_variable_name("constant")
        self.container.add_initializer(name, self.code_of(array.dtype), array.shape, array.ravel())
        return name

    def cast(self, value: str, dtype: Any, out: Any = None) -> str:
        return self("Cast", value, out=out, to=self.code_of(np.dtype(dtype)))


def _write_transformer(scope: Any, operator: Any, container: Any) -> None:
    """Like the transformer itself, this centres in float64."""
    model, node = operator.raw_operator, _Graph(scope, container)
    shape = _item_shape(operator.inputs[0]) if isinstance(model, MeanSubtractor) else None
    form = affine_of(model, shape)
    x = node.cast(operator.inputs[0].full_name, np.float64)
    x = node("Sub", x, form.offset.reshape(shape or -1))
    if form.matrix is not None:
        dtype = product_dtype(model)
        factors = [form.matrix * form.scale, *([] if form.rotation is None else [form.rotation])]
        if len(factors) == 2 and 2 * len(form.scale) > len(form.matrix):
            factors = [factors[0] @ factors[1]]
        x = node.cast(x, dtype)
        for factor in factors:
            x = node("MatMul", x, factor.astype(dtype))
    elif (form.scale != 1).any():
        x = node("Mul", x, form.scale)
    if form.shift.any():
        x = node("Add", node.cast(x, np.float64), form.shift)
    low, high, reach = form.bounds
    if reach:
        for bound, past, limit in ((low, "Less", low - reach), (high, "Greater", high + reach)):
            x = node("Where", node("Xor", node(past, x, bound), node(past, x, limit)), bound, x)
    node.cast(x, np.float32, operator.outputs[0])


@dataclass(eq=False)
class _Cast(BaseEstimator):
    """A step that changes the dtype. skl2onnx's own hides the rank from a ColumnTransformer."""

    dtype: type


def _write_cast(scope: Any, operator: Any, container: Any) -> None:
    (x,), (out,) = operator.inputs, operator.outputs
    _Graph(scope, container).cast(x.full_name, operator.raw_operator.dtype, out)


@dataclass(eq=False)
class _Rows:
    """The step that makes float rows of an MLP's input: it crops, flattens and scales bytes."""

    model: Any

    def pixels(self, shape: tuple[int, ...]) -> Array | None:
        """Each value's place in the flattened image, or -1 for padding. None without a crop."""
        if self.model.augment is None:
            return None
        places = np.arange(1, math.prod(shape) + 1, dtype="<u4").reshape(*shape, 1)
        planes = np.moveaxis(places.view(np.uint8), -1, 0)  # an image for each byte
        centred = input_format(self.model).centred(planes)
        return None if centred is planes else 256 ** np.arange(4) @ centred.reshape(4, -1) - 1


def _rows_dtype(variable: Any) -> type:
    return np.float32 if _dtype_of(variable) in (np.float32, np.uint8) else np.float64


def _write_rows(scope: Any, operator: Any, container: Any) -> None:
    step, node, floats = (
        operator.raw_operator,
        _Graph(scope, container),
        _rows_dtype(operator.inputs[0]),
    )
    dtype, shape = _dtype_of(operator.inputs[0]), _item_shape(operator.inputs[0])
    x = node.cast(operator.inputs[0].full_name, floats)
    if len(shape) > 1:
        x = node("Flatten", x, axis=1)
    if (pixels := step.pixels(shape)) is not None:
        x = node("Mul", node("Gather", x, pixels, axis=1), (pixels >= 0).astype(floats))
    divisor = input_format(step.model).divisor(np.empty((0,) * (1 + len(shape)), dtype))
    if divisor != 1:
        x = node("Div", x, floats(divisor))
    node("Identity", x, out=operator.outputs[0])


def _is_multilabel(model: Any) -> bool:
    return model.out_activation_ == "logistic" and model.n_outputs_ > 1


def _labels(model: Any) -> Array:
    classes = np.asarray(model.classes_)
    if classes.dtype.kind in "uf" and np.abs(classes).max() >= 2**63:
        raise ValueError("Its labels do not fit int64.")
    return classes.astype(object if classes.dtype.kind in "OU" else np.int64)


def _activate(node: _Graph, activation: str, z: str) -> str:
    if activation == "silu":
        return node("Mul", z, node("Sigmoid", z))
    if activation == "gelu":  # an operator of its own only from opset 20
        erf = node("Erf", node("Div", z, np.float32(math.sqrt(2))))
        return node("Mul", node("Mul", z, node("Add", erf, np.float32(1))), np.float32(0.5))
    if activation == "leaky_relu":
        return node("LeakyRelu", z, alpha=0.01)
    kinds = {"identity": "Identity", "relu": "Relu", "logistic": "Sigmoid", "tanh": "Tanh"}
    return node(kinds[activation], z)


def _write_network(scope: Any, operator: Any, container: Any) -> None:
    model, node = operator.raw_operator.fold_batch_norm(), _Graph(scope, container)
    z = node.cast(operator.inputs[0].full_name, np.float32)
    for i, layer in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        x = _activate(node, model.activation, z) if i else z
        z = node("Gemm", x, *(np.asarray(array, np.float32) for array in layer))
    if not is_classifier(model):
        node("Exp" if model.out_activation_ == "exp" else "Identity", z, out=operator.outputs[0])
        return
    label, probabilities = operator.outputs
    if model.n_outputs_ == 1:
        z = node("Concat", node("Neg", z), z, axis=1)
    if model.out_activation_ == "softmax":
        node("Softmax", z, out=probabilities, axis=1)
    else:
        node("Sigmoid", z, out=probabilities)
    if _is_multilabel(model):
        node.cast(node("Greater", z, np.float32(0)), np.int64, label)
    else:
        labels = np.resize(_labels(model), max(2, model.n_outputs_))  # there may be one class
        node("Gather", labels, node("ArgMax", z, axis=1, keepdims=0), out=label)
