"""Export to ONNX, which needs the ``onnx`` extra, or to scikit-learn's own MLPs.

`_graph.convert` turns an estimator into nodes. The modules that are imported whole each register a
family of estimators with it, and `_skl2onnx` takes the rest.
"""

import copy
import json
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from fastnn._common.pipelines import steps_of
from fastnn.export import (  # noqa: F401
    _composites,
    _networks,
    _skl2onnx,
    _tables,
    _transformed_target,
    _transformers,
)
from fastnn.export._check import check_agreement
from fastnn.export._graph import Graph, StepError, blaming, convert_step
from fastnn.export._inputs import Columns, whole_input
from fastnn.export._scikit_learn import to_sklearn
from fastnn.export._skl2onnx import register_converters
from fastnn.tabular._columns import frame_of

__all__ = ["register_converters", "to_onnx", "to_sklearn"]


def to_onnx(model: BaseEstimator, X_example: Any) -> Any:
    """Return a fitted estimator or Pipeline as an ONNX model.

    The result is run on every row of the example. If it differs from the model on any, by more
    than rounding, a ValueError names the step at fault.

    Parameters
    ----------
    model : estimator or Pipeline
        Of fastnn's estimators and, with the ``skl2onnx`` extra, most of scikit-learn's.
    X_example : array-like or data frame
        One or more rows or images, which give the input `X` its shape and dtype. A table model,
        or a Pipeline that picks columns by name, has instead an input for each column that it uses.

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
    graph, by_column = Graph(), _composites.takes_columns(model, X_example)
    x = Columns.of(graph, frame_of(X_example)) if by_column else whole_input(graph, X_example)
    # These also raise the model's own errors: it is not fitted, or the example does not suit it.
    # Each gets a copy, which a step with copy=False may overwrite.
    methods = ["predict", "predict_proba"] if hasattr(model, "predict") else ["transform"]
    expected = [getattr(model, m)(copy.deepcopy(X_example)) for m in methods if hasattr(model, m)]

    outputs = convert_step(type(model).__name__, model, x)
    names = ["label", "probabilities"] if is_classifier(model) else ["variable"]
    if len(outputs) > len(names):  # clusters and outliers
        names = ["label", "scores"]
    exported = graph.model(dict(zip(names, outputs, strict=False)))
    if isinstance(x, Columns):
        x.check_unique(graph.examples)
    elif hasattr(X_example, "columns"):
        columns = json.dumps(list(map(str, frame_of(X_example).labels or ())))
        exported.metadata_props.add(key="columns", value=columns)

    *earlier, last = steps_of(model, type(model).__name__) or [("passthrough", model)]
    try:
        with blaming(*last):
            check_agreement(exported, graph, expected)
    except StepError:
        if earlier:  # if the fault lies before the last step, this names it instead
            to_onnx(Pipeline(earlier), X_example)
        raise
    return exported
