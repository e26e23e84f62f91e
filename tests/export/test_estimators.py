"""Exported networks, transformers and Pipelines of them."""

import sys

import numpy as np
import pandas as pd
import pytest
from exporting import check, run
from problems import bits, images, problem, small
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVR

from fastnn import PCA, ZCA, MeanSubtractor, MinMaxScaler, MLPClassifier, StandardScaler
from fastnn.augment import Compose, Flip, RandomCrop
from fastnn.export import to_onnx
from fastnn.mlp._settings import ACTIVATIONS

X, y = problem()


def test_the_main_recipe():
    X, y = load_digits(return_X_y=True)
    X = np.float32(X / 16)
    mlp = MLPClassifier((256, 128), batch_norm=True, dropout=0.2, solver="sgd", random_state=0)
    mlp.set_params(learning_rate="cosine", learning_rate_init=0.1, batch_size=128, max_iter=5)
    before = bits(make_pipeline(pca := PCA(40, whiten=True), mlp).fit(X, y)[-1])
    check(make_pipeline(pca, mlp), X)
    assert bits(mlp) == before
    assert "BatchNormalization" not in str(to_onnx(mlp, X[:, :40]).graph.node)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations(activation, dtype):
    assert check(small(activation=activation, batch_norm=True).fit(X, y), 3 * X.astype(dtype))


def test_float64_input_is_computed_in_float64():
    rows = X.astype(float)
    model = make_pipeline(ZCA(), small("number", activation="tanh")).fit(rows, y)
    assert check(model, rows, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "gamma"},
        {"loss": "tweedie"},
        {"loss": "huber"},
        {"loss": "quantile", "quantile": 0.9},
        {"loss": "quantile", "quantile": [0.9]},
        {"loss": "quantile", "quantile": [0.5, 0.51, 0.49]},
    ],
    ids=str,
)
@pytest.mark.parametrize("scale", [1, 1e5])
def test_losses(options, scale):
    model = small("number", **options).fit(X, scale * np.exp(problem("number")[1]))
    assert check(model, X, atol=2e-5 * scale)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("rows", [X + np.float32(2**20), X.astype(float) + 1.7e9, 1e3 * X])
def test_standardize_keeps_its_digits(rows, batch_norm):
    assert check(small(batch_norm=batch_norm).fit(rows, y), rows)
    model = small("number", batch_norm=batch_norm).fit(rows, 1.7e9 + 100 * np.float64(y))
    assert check(model, rows, rtol=2 * np.finfo(rows.dtype).eps, atol=1e-3)


@pytest.mark.parametrize("kind", ["binary", "multilabel", "number", "numbers", "counts"])
@pytest.mark.parametrize("sizes", [(), (17, 9)])
def test_targets(kind, sizes):
    check(small(kind, hidden_layer_sizes=sizes).fit(*problem(kind)), X)


@pytest.mark.parametrize(
    "labels", ["abcé", "abab", "aaaa", [-5, 2**40, 0, 7], [1.0, 4.0, 2.0, 9.0]]
)
def test_labels(labels):
    check(small().fit(X, np.array(list(labels))[y]), X)


TRANSFORMERS = [
    MeanSubtractor(),
    MeanSubtractor(per="global"),
    StandardScaler(),
    StandardScaler(with_mean=False),
    MinMaxScaler((-1, 1)),
    MinMaxScaler(clip=True),
    PCA(3),
    PCA(whiten=True),
    ZCA(eps=0.1),
]


@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=str)
@pytest.mark.parametrize(
    "X",
    [X, X + np.float32(2**22), X.astype(float) + 1.7e9, np.int64(9 * X), X[:8]],
    ids=["float32", "far off", "timestamps", "integers", "wide"],
)
def test_transformers(transformer, X):
    assert check(clone(transformer).fit(X[: len(X) // 2]), X)


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.Binarizer(),
        *map(preprocessing.Normalizer, ("l1", "l2", "max")),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.MaxAbsScaler().set_params(
            **{"clip": True} if hasattr(preprocessing.MaxAbsScaler(), "clip") else {}
        ),
        KNNImputer(),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scikit_learns_transformers_at_zero_and_past_their_range(step, dtype):
    check(clone(step).fit(X), np.vstack([X[:9], 3 * X[:9], 0 * X[:1]], dtype=dtype))


def test_whitening_that_needs_float64():
    X = np.float32(load_breast_cancer().data)
    X[:, 1] = X[:, 0] + X[:, 1] / 1e4
    check(PCA(whiten=True).fit(X), X)


@pytest.mark.parametrize("clip", [False, True])
def test_min_max_keeps_its_range_and_passes_nan(clip):
    scaler = MinMaxScaler((0.1, 0.7), clip=clip).fit(X)
    (got,) = run(scaler, np.vstack([X, X[:1] * np.nan]))
    assert 0.1 <= float(got[:-1].min()) < float(got[:-1].max()) <= 0.7
    assert np.isnan(got[-1]).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"augment": Flip(), "preprocess": PCA(8, whiten=True)},
        {"augment": RandomCrop(3, 4), "preprocess": MeanSubtractor(per="channel")},
        {"augment": Compose([RandomCrop(8, 4, padding=2), RandomCrop(9, 7, 3, "reflect")])},
        {"preprocess": make_pipeline(preprocessing.MaxAbsScaler(), "passthrough", ZCA(eps=0.1))},
    ],
)
@pytest.mark.parametrize("shape", [(6, 5), (12, 10, 3)])
def test_image_stacks(options, shape):
    X, y = images(shape=shape)
    model = small(**options).fit(X, y)
    check(model, X)
    check(model, X / 255)


def test_a_stack_through_a_pipeline():
    X, y = images(shape=(6, 5, 3))
    model = make_pipeline(MeanSubtractor(per="channel"), small(init="gaussian")).fit(X, y)
    check(model, X)
    check(model[0], X)


def test_flat_bytes_keep_their_meaning():
    X, y = images()
    flat = X.reshape(len(X), -1)
    check(small(init="gaussian").fit(flat, y), flat)
    check(small().fit(X, y), flat)


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(), preprocessing.RobustScaler(), PCA(5), small()],
        [preprocessing.StandardScaler(), small("number")],
        [StandardScaler(), SelectKBest(k=5), "passthrough", make_pipeline(ZCA(), small())],
        [PCA(5), LogisticRegression()],
        [ZCA(), Ridge()],
        [PCA(6), make_column_transformer((ZCA(), [0, 1]), remainder="passthrough"), small()],
        [SVR()],
        [small(preprocess=make_pipeline(SimpleImputer(), PCA(5)))],
        [make_column_transformer((PCA(2), [0, 1, 2]), (MinMaxScaler(), [3, 4])), small()],
    ],
)
@pytest.mark.parametrize("X", [X, X.astype(float), np.int32(4 * X)], ids=lambda X: X.dtype.name)
def test_pipelines_mixed_with_scikit_learn(steps, X):
    check(make_pipeline(*steps).fit(X, y), X)


def test_float64_is_kept_until_it_is_centred():
    timestamps = X.astype(float) + 1.7e9
    for steps in ([StandardScaler(), SimpleImputer()], [preprocessing.StandardScaler()]):
        check(make_pipeline(*steps, small()).fit(timestamps, y), timestamps)
    check(small(preprocess=PCA()).fit(timestamps, y), timestamps)


def test_a_frame_is_one_input():
    frame = pd.DataFrame(X).add_prefix("c")
    check(make_pipeline(StandardScaler(), small()).fit(frame, y), frame)


class Unknown(preprocessing.RobustScaler):
    pass


@pytest.mark.parametrize("step", [Unknown(), preprocessing.FunctionTransformer(np.sin)])
def test_a_step_that_cannot_be_exported_is_named(step):
    model = Pipeline([("first", PCA()), ("odd", step), ("last", small())]).fit(X, y)
    with pytest.raises(ValueError, match=f"step 'odd', {type(step).__name__}"):
        to_onnx(model, X)
    with pytest.raises(ValueError, match=f"step 'preprocess', {type(step).__name__}"):
        to_onnx(small(preprocess=step).fit(X, y), X)


def test_bad_arguments(monkeypatch):
    with pytest.raises(NotFittedError):
        to_onnx(small(), X)
    model = small().fit(X, y)
    for example, cause in ((X[:, 1:], "features"), (X[0], "rows"), (sparse.csr_array(X), "dense")):
        with pytest.raises(ValueError, match=cause):
            to_onnx(model, example)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[onnx\]"'):
        to_onnx(model, X)


def test_labels_beyond_int64_are_refused():
    X, y = problem()
    with pytest.raises(ValueError, match="labels do not fit int64"):
        to_onnx(small().fit(X, y.astype(np.uint64) + np.uint64(2**63)), X)
