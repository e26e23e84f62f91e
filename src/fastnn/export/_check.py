"""Runs an exported model, and refuses it if it does not agree with the original."""

from typing import Any

import numpy as np
from scipy import sparse

from fastnn._arrays import Array
from fastnn._extras import require
from fastnn.export._graph import Graph

TOLERANCE = 1e-3  # of an output's spread: far above rounding, and far below a lost step
ODD_ROWS = 0.1  # the share that may differ, since rounding tips near ties and trees' splits


def session_of(exported: Any) -> Any:
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(
        exported.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def check_agreement(exported: Any, graph: Graph, expected: list[Any]) -> None:
    try:
        results = session_of(exported).run(None, graph.examples)
    except Exception as error:  # the runtime's errors share no base
        raise _refusal(graph, f"ONNX Runtime cannot run the graph. {error}") from error
    for output, result, wanted in zip(exported.graph.output, results, expected, strict=False):
        if isinstance(wanted, list):  # the probabilities of each of several targets
            result, wanted = np.hstack(result), np.hstack(wanted)
        wanted = wanted.toarray() if sparse.issparse(wanted) else np.asarray(wanted)
        odd = _odd_rows(result, wanted.reshape(len(wanted), -1))
        odd[list(graph.unchecked)] = False
        if odd.mean() > ODD_ROWS:
            raise _refusal(
                graph,
                f"the graph's {output.name!r} differs from the model's on {odd.sum()} of the "
                f"example's first {len(odd)} rows.",
            )


def _refusal(graph: Graph, cause: str) -> ValueError:
    suspects = ", ".join(dict.fromkeys(graph.borrowed))
    hint = f" skl2onnx converted these steps: {suspects}." if suspects else ""
    return ValueError(f"The model cannot be exported to ONNX: {cause}{hint}")


def _odd_rows(result: Array, wanted: Array) -> Array:
    if result.size != wanted.size:
        return np.ones(len(wanted), bool)
    result = result.reshape(wanted.shape)
    if result.dtype.kind != "f":
        return (result != wanted).any(axis=1)
    wanted = wanted.astype(np.float64)
    finite = np.where(np.isfinite(wanted), wanted, 0)
    # One row has no spread.
    spread = np.ptp(finite, axis=0).max() or np.abs(finite).max() or 1
    close = np.isclose(result, wanted, 1e-4, max(TOLERANCE * spread, 1e-5), equal_nan=True)
    return np.asarray(~close.all(axis=1))
