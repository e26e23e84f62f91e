"""`predict_proba` of one trained network, with the same weights in every contender.

Also a few rows through a PCA, alone and before a network.
"""

from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import onnx.utils
import onnxruntime
import torch
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from sklearn import decomposition, neural_network
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

import fastnn
from bench.compare import array_peers, jax_peer, torch_peer
from bench.compare.inputs import inputs
from bench.compare.recipe import Recipe
from bench.compare.timing import THREADS, Call, Row, race

NETWORKS = [(784, 256, 128, 10), (54, 128, 64, 10)]
ROWS = {"1 row": 1, "256 rows": 256, "60,000 rows": 60_000}
FEW_ROWS = {"1 row": 1, "32 rows": 32}
# Columns, components and the network's other layers. Nothing was tuned on the last two.
REDUCED = [(784, 100, 256, 128, 10), (1152, 72, 100, 20), (411, 37, 128, 64, 7)]


def with_onnx_runtime(model: BaseEstimator, X: np.ndarray) -> Call:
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


def in_scikit_learn(
    ours: fastnn.MLPClassifier, X: np.ndarray, y: np.ndarray, dtype: type
) -> neural_network.MLPClassifier:
    """The same network. X is what its first layer takes."""
    theirs = neural_network.MLPClassifier(ours.hidden_layer_sizes, max_iter=1)
    theirs.fit(X[:1000], y[:1000])
    theirs.coefs_ = [w.astype(dtype) for w in ours.coefs_]
    theirs.intercepts_ = [b.astype(dtype) for b in ours.intercepts_]
    return theirs


def predict_proba(widths: tuple[int, ...], rows: int, dtype: type) -> Row:
    ours, X, y = trained(widths)
    theirs = in_scikit_learn(ours, X, y, dtype)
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


def served(widths: tuple[int, ...], in_pipeline: bool, rows: int) -> Row:
    """ONNX Runtime runs skl2onnx's graph of the same PCA and network."""
    X, y = inputs(widths, 5000)
    pca = fastnn.PCA(widths[1])
    network = fastnn.MLPClassifier(widths[2:-1], max_iter=3, random_state=0)
    if in_pipeline:
        ours = make_pipeline(pca, network).fit(X, y)
    else:
        ours = network.set_params(preprocess=pca).fit(X, y)
        pca = network.preprocess_
    their_pca = decomposition.PCA(widths[1]).fit(X[:200])
    their_pca.mean_, their_pca.components_ = np.float32(pca.mean_), np.float32(pca.components_)
    theirs = make_pipeline(their_pca, in_scikit_learn(network, pca.transform(X), y, np.float32))
    X = X[:rows]
    peers = {
        "scikit-learn": partial(theirs.predict_proba, X),
        "ONNX Runtime": with_onnx_runtime(theirs, X),
    }
    return race(
        partial(ours.predict_proba, X),
        peers,
        lambda result: assert_allclose(result, peers["ONNX Runtime"]()[0], rtol=0, atol=1e-4),
        finals=3,
    )


def projected(widths: tuple[int, ...], rows: int) -> Row:
    X, _ = inputs(widths, 5000)
    pca = fastnn.PCA(widths[1]).fit(X)
    mean, W = np.float32(pca.mean_), np.ascontiguousarray(pca.components_.T, np.float32)
    X = X[:rows]
    expected = (X - pca.mean_) @ pca.components_.T
    return race(
        partial(pca.transform, X),
        {"NumPy": lambda: (X - mean) @ W},
        lambda scores: assert_allclose(scores, expected, rtol=0, atol=1e-4),
        finals=3,
    )


TABLES = {
    f"{title}, {'-'.join(map(str, widths))}": {
        case: partial(predict_proba, widths, rows, dtype) for case, rows in ROWS.items()
    }
    for title, dtype in {"Prediction": np.float32, "Float64 prediction": np.float64}.items()
    for widths in NETWORKS
}
TABLES |= {
    title: {
        f"{'-'.join(map(str, widths))}, {case}": partial(served, widths, in_pipeline, rows)
        for widths in REDUCED
        for case, rows in FEW_ROWS.items()
    }
    for title, in_pipeline in {
        "Serving with a PCA as `preprocess`": False,
        "Serving with a PCA in a Pipeline": True,
    }.items()
}
TABLES["`PCA.transform` of a few rows"] = {
    f"{widths[0]} to {widths[1]} columns, {case}": partial(projected, widths, rows)
    for widths in REDUCED
    for case, rows in FEW_ROWS.items()
}
