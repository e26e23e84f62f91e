"""Export to ONNX. Needs the ``onnx`` extra.

`_graph.convert` turns an estimator into nodes. Each other module registers a family of
estimators with it, and `_skl2onnx` takes the rest.
"""

import json
from typing import Any

from sklearn.base import is_classifier

from fastnn._extras import require
from fastnn.export import (  # noqa: F401
    _categories,
    _composites,
    _networks,
    _skl2onnx,
    _tables,
    _targets,
    _transformers,
)
from fastnn.export._check import check_agreement
from fastnn.export._graph import Graph, convert_step
from fastnn.export._inputs import Columns, whole_input
from fastnn.export._skl2onnx import register_converters
from fastnn.tabular._columns import frame_of

__all__ = ["register_converters", "to_onnx"]

CHECKED_ROWS = 200


def to_onnx(model: Any, X_example: Any) -> Any:
    """Return a fitted estimator or Pipeline as an ONNX model.

    The result is run on the example's first rows, and refused if it does not agree with the model.

    Parameters
    ----------
    model : estimator or Pipeline
        Of fastnn's estimators, and any of scikit-learn's that skl2onnx converts.
    X_example : array-like or data frame
        One or more rows or images. The input `X` takes their shape, with any number of rows, and
        their dtype if that is float64, uint8, int32 or int64. Otherwise it takes float32.
        A table model, or a Pipeline that picks columns by name, has instead an input of shape
        (n, 1) for each column that it uses: float64 numbers or seconds since 1970, or strings.

    Returns
    -------
    onnx.ModelProto
        With the outputs `label` and `probabilities` for a classifier, or else one output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastnn import MLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> exported = to_onnx(MLPClassifier(learning_rate="cosine").fit(X, y), X)
    >>> [output.name for output in exported.graph.output]
    ['label', 'probabilities']
    """
    register_converters()
    graph, rows = Graph(), X_example[:CHECKED_ROWS]
    by_column = _composites.takes_columns(model, rows)
    x = Columns.of(graph, frame_of(rows)) if by_column else whole_input(graph, rows)
    # These also raise the model's own errors: it is not fitted, or the example does not suit it.
    methods = ["predict", "predict_proba"] if hasattr(model, "predict") else ["transform"]
    expected = [getattr(model, name)(rows) for name in methods if hasattr(model, name)]

    outputs = convert_step(type(model).__name__, model, x)
    names = ["label", "probabilities"] if is_classifier(model) else ["variable"]
    if len(outputs) > len(names):  # clusters and outliers
        names = ["label", "scores"]
    exported = graph.model(dict(zip(names, outputs, strict=False)))
    if not by_column and hasattr(rows, "columns"):
        columns = json.dumps(list(map(str, frame_of(rows).labels or ())))
        require("onnx.helper", "onnx").set_model_props(exported, {"columns": columns})
    check_agreement(exported, graph, expected)
    return exported
