"""The bridge to skl2onnx, in both directions.

skl2onnx converts the estimators that have no converter here. Where one of those holds an estimator
of ours, as bagging does, skl2onnx calls back for it.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import CalibratedClassifierCV

from fastnn import mlp, preprocessing, tabular
from fastnn._common.extras import require
from fastnn._common.pipelines import parts_of
from fastnn.export._check import session_of
from fastnn.export._graph import OPSETS, Graph, Tensor, concat, convert, convert_step
from fastnn.export._inputs import Columns, Input

_PUBLIC = [vars(part)[name] for part in (preprocessing, mlp, tabular) for name in part.__all__]
_OURS = [kind for kind in _PUBLIC if isinstance(kind, type)]


@convert.register(object)
def _by_skl2onnx(model: BaseEstimator, x: Input) -> list[Tensor]:
    register_converters()
    parts = parts_of(model)
    if any(isinstance(part, CalibratedClassifierCV) and part.method != "sigmoid" for part in parts):
        raise ValueError("skl2onnx follows only method='sigmoid' exactly.")
    if isinstance(x, Columns):
        x = concat(x.tensors())
    if x.shape == (None,):
        x = x.shaped(getattr(model, "n_features_in_", None))
    if x.dtype.kind not in "fO":
        x = x.astype(np.float64)
    # scikit-learn's trees round their input to float32. In float64, skl2onnx imitates that wrongly,
    # and never returns from a split on missing values.
    if any("tree_" in vars(part) for part in parts):
        x = x.astype(np.float32)
    try:
        part = _converted(model, x)
    except Exception:
        if x.dtype != np.float64:
            raise
        x = x.astype(np.float32)  # many of ONNX's operators for models take only float32
        part = _converted(model, x)

    graph = x.graph
    graph.functions |= {function.name: function for function in part.functions}
    part = graph.onnx.compose.add_prefix_graph(part.graph, graph.new_name() + "/")
    graph.node("Identity", [x.name], part.input[0].name)
    graph.nodes += part.node
    graph.constants += part.initializer
    outputs = [_output(graph, info) for info in part.output]
    if is_classifier(model) and not hasattr(model, "predict_proba"):
        return outputs[:1]  # the second output holds scores, which are no probabilities
    return outputs


def _converted(model: BaseEstimator, x: Tensor) -> Any:
    exported = require("skl2onnx", "skl2onnx").convert_sklearn(
        model,
        "fastnn",
        [("X", _tensor_type(x))],
        target_opset=OPSETS,
        options={id(model): {"zipmap": False}} if is_classifier(model) else None,
    )
    session_of(exported)  # fails if the runtime lacks an operator for this dtype
    return exported


def _output(graph: Graph, info: Any) -> Tensor:
    if info.type.HasField("sequence_type"):
        element_type = info.type.sequence_type.elem_type.tensor_type.elem_type
        return Tensor(graph, info.name, None, (element_type,))
    kind = info.type.tensor_type
    shape = tuple(size.dim_value or None for size in kind.shape.dim[1:])
    x = Tensor(graph, info.name, graph.dtype_of(kind.elem_type), shape)
    return x if shape else x.op("Reshape", graph.constant([-1])).shaped()  # some are (n, 1)


def register_converters() -> None:
    """Teach skl2onnx fastnn's estimators, for use with its own functions.

    Examples
    --------
    >>> import skl2onnx
    >>> register_converters()
    >>> X = np.eye(3, dtype=np.float32)
    >>> len(skl2onnx.to_onnx(preprocessing.PCA(2).fit(X), X, target_opset=18).graph.output)
    1
    """
    register = require("skl2onnx", "skl2onnx").update_registered_converter
    for kind in _OURS:
        # Containers pass zipmap on to their classifiers. Ours never make a map.
        options = {"zipmap": [True, False]} if hasattr(kind, "predict_proba") else None
        register(kind, f"Fastnn{kind.__name__}", _set_types, _write, parser=_parse, options=options)


def _tensor_type(x: Tensor) -> Any:
    types = require("skl2onnx.common.data_types", "skl2onnx")
    ((_, of_dtype),) = types.guess_data_type(np.empty(1, x.dtype))
    return type(of_dtype)([None, *x.shape])


def _ours(model: BaseEstimator, inputs: list[Any], prefix: str = "") -> list[Tensor]:
    """The outputs of one of our estimators, in a graph of their own."""
    graph = Graph(prefix)
    (variable,) = inputs
    dtype = graph.dtype_of(variable.type.to_onnx_type().tensor_type.elem_type)
    shape = tuple(variable.type.shape[1:]) or (None,)  # skl2onnx may not know the width yet
    x = Tensor(graph, variable.full_name, dtype, shape)
    return convert_step(type(model).__name__, model, x)


def _parse(scope: Any, model: Any, inputs: list[Any], custom_parsers: Any = None) -> list[Any]:
    """Meta-estimators skip their parts' parsers, so this must add no step of its own."""
    operator = scope.declare_local_operator(f"Fastnn{type(model).__name__}", model)
    operator.inputs = inputs
    names = ["label", "probabilities"] if is_classifier(model) else ["variable"]
    for name, x in zip(names, _ours(model, inputs), strict=True):
        operator.outputs.append(scope.declare_local_variable(name, _tensor_type(x)))
    return operator.outputs


def _set_types(operator: Any) -> None:
    results = _ours(operator.raw_operator, operator.inputs)
    for output, x in zip(operator.outputs, results, strict=True):
        output.type = _tensor_type(x)


def _write(scope: Any, operator: Any, container: Any) -> None:
    prefix = scope.get_unique_variable_name("fastnn")
    results = _ours(operator.raw_operator, operator.inputs, prefix)
    graph = results[0].graph
    for output, x in zip(operator.outputs, results, strict=True):
        graph.node("Identity", [x.name], output.full_name)
    for constant in graph.constants:
        container.add_initializer(constant.name, constant.data_type, constant.dims, constant)
    for node in graph.nodes:
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            op_domain=node.domain,
            op_version=OPSETS[node.domain] if node.domain else None,
            name=scope.get_unique_operator_name(node.op_type),
            **{a.name: graph.onnx.helper.get_attribute_value(a) for a in node.attribute},
        )
