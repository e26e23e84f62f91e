"""`predict_proba` of one trained network, with the same weights in every contender."""

from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import onnx.utils
import onnxruntime
import torch
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from sklearn import neural_network

import fastnn
from bench.compare import array_peers, jax_peer, torch_peer
from bench.compare.inputs import inputs
from bench.compare.recipe import Recipe
from bench.compare.timing import THREADS, Call, Row, race

NETWORKS = [(784, 256, 128, 10), (54, 128, 64, 10)]
ROWS = {"1 row": 1, "256 rows": 256, "60,000 rows": 60_000}


def with_onnx_runtime(model: neural_network.MLPClassifier, X: np.ndarray) -> Call:
    graph = to_onnx(model, X[:1], options={"zipmap": False})
    graph = onnx.shape_inference.infer_shapes(graph)
    without_labels = onnx.utils.Extractor(graph).extract_model(["X"], ["probabilities"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(without_labels.SerializeToString(), options)
    return partial(session.run, ["probabilities"], {"X": X})


def with_torch(model: neural_network.MLPClassifier, X: np.ndarray) -> Call:
    predict_proba = torch_peer.predictor(model.coefs_, model.intercepts_)
    return partial(predict_proba, torch.from_numpy(X))


def with_jax(model: neural_network.MLPClassifier, X: np.ndarray) -> Call:
    predict_proba, x = jax_peer.predictor(model.coefs_, model.intercepts_), jnp.asarray(X)
    return lambda: predict_proba(x).block_until_ready()


def recipe_for(widths: tuple[int, ...]) -> Recipe:
    return Recipe(widths, batch_size=128, solver="adam", rate=1e-3)


@cache
def trained(widths: tuple[int, ...]) -> tuple[fastnn.MLPClassifier, np.ndarray, np.ndarray]:
    X, y = inputs(widths, 60_000)
    model = fastnn.MLPClassifier(max_iter=3, **recipe_for(widths).fastnn_parameters())
    return model.fit(X, y), X, y


def predict_proba(widths: tuple[int, ...], rows: int, dtype: type) -> Row:
    ours, X, y = trained(widths)
    theirs = neural_network.MLPClassifier(max_iter=1, **recipe_for(widths).sklearn_parameters())
    theirs.fit(X[:1000], y[:1000])
    theirs.coefs_ = [w.astype(dtype) for w in ours.coefs_]
    theirs.intercepts_ = [b.astype(dtype) for b in ours.intercepts_]
    X = X[:rows].astype(dtype, copy=False)
    peers = {"scikit-learn": partial(theirs.predict_proba, X)}
    if dtype == np.float32:
        peers |= {
            "PyTorch": with_torch(theirs, X),
            "JAX": with_jax(theirs, X),
            "ONNX Runtime": with_onnx_runtime(theirs, X),
        }
    else:
        peers |= array_peers.predictors(theirs, X)
    tolerance = 1e-4 if dtype == np.float32 else 1e-13
    return race(
        partial(ours.predict_proba, X),
        peers,
        lambda result: assert_allclose(result, theirs.predict_proba(X), rtol=0, atol=tolerance),
        finals=6,
    )


TABLES = {
    f"{title}, {'-'.join(map(str, widths))}": {
        case: partial(predict_proba, widths, rows, dtype) for case, rows in ROWS.items()
    }
    for title, dtype in {"Prediction": np.float32, "Float64 prediction": np.float64}.items()
    for widths in NETWORKS
}
