"""Runs an exported model on the example's rows, and compares its outputs with the model's."""

from typing import Any

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array
from fastnn._common.extras import require
from fastnn.export._graph import Graph

TOLERANCE = 1e-3  # of an output's spread: far above rounding, and far below a lost step
RELATIVE_TOLERANCE = 1e-4  # of the value itself, for an output with a large offset
LEAST_TOLERANCE = 1e-5  # for an output that is nearly 0 throughout
SPREAD_QUANTILES = (0.05, 0.95)  # an output's spread lies between these, so outliers do not count
FATAL_ONLY = 4  # a level of ONNX Runtime's log. Its errors reach the caller as exceptions.
ROWS_AT_ONCE = 1024  # which bounds the memory for hidden layers and one-hot columns


def session_of(exported: Any) -> Any:
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = FATAL_ONLY
    return runtime.InferenceSession(
        exported.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def check_agreement(exported: Any, graph: Graph, expected: list[Any]) -> None:
    """`expected` holds the model's result for the example, then its probabilities if it has any."""
    session = session_of(exported)
    n_rows = len(next(iter(graph.examples.values())))
    differs = []
    for start in range(0, n_rows, ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        results = session.run(None, {name: x[rows] for name, x in graph.examples.items()})
        first, *others = (_table(values, rows) for values in expected)
        wrong = _differs(_table(results[0]), first)
        for probabilities in others:
            is_multilabel = first.shape[1] > 1
            wrong &= ~_is_at_boundary(probabilities, graph.threshold, is_multilabel)
            wrong |= _differs(_table(results[1]), probabilities, spread=1)
        differs.append(wrong)
    wrong_rows = np.flatnonzero(np.concatenate(differs))
    found = np.setdiff1d(wrong_rows, list(graph.unchecked))
    if len(found):
        raise ValueError(
            f"Its output differs from the model's on {len(found)} of the example's rows. "
            f"The first is at position {found[0]}."
        )


def _table(values: Any, rows: slice = slice(None)) -> Array:
    """Return some rows of an output as a dense 2-D array."""
    if isinstance(values, list):  # the probabilities of each of several targets
        return np.hstack([part[rows] for part in values])
    part = values.tocsr()[rows].toarray() if sparse.issparse(values) else np.asarray(values)[rows]
    return part.reshape(len(part), -1)


def _differs(result: Array, wanted: Array, spread: float = 0) -> Array:
    if result.shape != wanted.shape:
        return np.ones(len(wanted), bool)
    if result.dtype.kind != "f":
        return np.any(result != wanted, axis=1)
    wanted = wanted.astype(np.float64)
    tolerance = max(TOLERANCE * (spread or _spread_of(wanted)), LEAST_TOLERANCE)
    close = np.isclose(result, wanted, rtol=RELATIVE_TOLERANCE, atol=tolerance, equal_nan=True)
    return ~np.all(close, axis=1)


def _spread_of(values: Array) -> float:
    """The widest column's spread. Equal rows have none, so their size stands in for it."""
    finite = np.where(np.isfinite(values), values, 0)
    low, high = np.quantile(finite, SPREAD_QUANTILES, axis=0, method="nearest")
    return (high - low).max() or np.abs(high).max()


def _is_at_boundary(probabilities: Array, threshold: float, is_multilabel: bool) -> Array:
    """Whether rounding can change a row's label: a class is at `threshold`, or the top two tie."""
    is_top = probabilities > probabilities.max(axis=1, keepdims=True) - TOLERANCE
    ties = (is_top.sum(axis=1) > 1) & (not is_multilabel)
    return ties | np.any(np.abs(probabilities - threshold) < TOLERANCE, axis=1)
