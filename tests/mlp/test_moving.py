"""Weights in and out: `from_weights`, `to_sklearn` and the classifier's `input_gradient`."""

import pickle
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import neural_network, preprocessing
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from fastnn import (
    PCA,
    ZCA,
    MeanSubtractor,
    MinMaxScaler,
    MLPClassifier,
    MLPRegressor,
    StandardScaler,
)
from fastnn.augment import Flip, RandomCrop
from fastnn.export import to_onnx, to_sklearn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

Z = np.random.default_rng(0).normal(size=(200, 4))
X = Z * [1, 30, 0.02, 5] + [0, 100, 1, -20]
TARGETS = {
    "two classes": np.where(Z[:, 0] > Z[:, 1], "yes", "no"),
    "several classes": Z[:, :3].argmax(axis=1) * 10,
    "two labels": (Z[:, :2] > 0).astype(int),
    "several labels": (Z[:, :3] > 0).astype(int),
    "one target": 50 + 9 * Z[:, 0] * Z[:, 1],
    "several targets": Z[:, :2] * [40, 0.1] + 7,
}
QUICK = {"hidden_layer_sizes": (6, 5), "max_iter": 5, "batch_size": 20, "random_state": 0}
each_task = pytest.mark.parametrize("task", TARGETS)


def kind_for(task):
    return MLPRegressor if "target" in task else MLPClassifier


def layers(*units, dtype=np.float64):
    rng = np.random.default_rng(1)
    coefs = [rng.normal(size=units[i : i + 2]).astype(dtype) for i in range(len(units) - 1)]
    return coefs, [rng.normal(size=n).astype(dtype) for n in units[1:]]


def moved(old, task, **parameters):
    if "target" not in task:
        parameters["classes"] = TARGETS[task] if "labels" in task else old.classes_
    return kind_for(task).from_weights(old.coefs_, old.intercepts_, **parameters)


def assert_same(new, old, rows):
    if hasattr(old, "predict_proba"):
        assert_array_equal(new.predict(rows), old.predict(rows), strict=True)
        assert_allclose(new.predict_proba(rows), old.predict_proba(rows), rtol=0, atol=1e-5)
    else:
        assert_allclose(new.predict(rows), old.predict(rows), rtol=0, atol=1e-5)


@each_task
def test_from_scikit_learn_and_back(task):
    old = getattr(neural_network, kind_for(task).__name__)(activation="tanh", **QUICK)
    old.fit(Z, TARGETS[task])
    new = moved(old, task, **old.get_params())
    back = to_sklearn(new)
    assert type(back) is type(old)
    for model in (new, pickle.loads(pickle.dumps(new)), back):
        assert_same(model, old, Z)
        for name in ("n_features_in_", "n_outputs_", "n_layers_", "out_activation_"):
            assert getattr(model, name) == getattr(old, name)
    assert back.partial_fit(Z, TARGETS[task]).t_ >= len(Z)


@each_task
def test_to_scikit_learn_and_back_with_scaling_and_batch_norm(task):
    model = kind_for(task)(batch_norm=True, **QUICK).fit(X, TARGETS[task])
    assert "X" in model.standardized_
    assert_same(to_sklearn(model), model, X)
    assert_same(moved(to_sklearn(model), task), model, X)


@each_task
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_given_weights_train_on_with_no_scaling(task, method):
    old = kind_for(task)(**QUICK).fit(Z, TARGETS[task])
    new = moved(old, task, max_iter=2, learning_rate_init=1e-4)
    to_onnx(new, Z)  # which checks its own result
    getattr(new, method)(X, TARGETS[task])
    assert new.standardized_ == ()
    assert 0 < np.abs(new.coefs_[0] - old.coefs_[0]).max() < 1e-3


@pytest.mark.parametrize("classes", [["b", "a"], ["a", "b"], ["c", "a", "b"]])
def test_each_class_keeps_its_output(classes):
    coefs, intercepts = layers(4, len(classes))
    model = MLPClassifier.from_weights(coefs, intercepts, classes=classes)
    logits = Z @ coefs[0] + intercepts[0]
    assert_array_equal(model.predict(Z), np.array(classes)[logits.argmax(axis=1)])
    assert_allclose(model.predict_proba(Z), softmax(logits, axis=1)[:, np.argsort(classes)])
    assert model.with_classes([*classes, "d"]).predict_proba(Z).shape[1] == len(classes) + 1


def test_a_lone_output_is_the_second_given_class():
    model = MLPClassifier.from_weights([[[1]]], [[0]], classes=["yes", "no"])
    assert model.predict([[2], [-2]]).tolist() == ["no", "yes"]


def test_several_labels_may_be_sparse():
    model = MLPClassifier.from_weights(*layers(4, 3), classes=sparse.eye_array(3))
    assert (model.out_activation_, model.classes_.tolist()) == ("logistic", [0, 1, 2])


@pytest.mark.parametrize(("given", "kept"), ["dd", "ff", "ef", "lf"])
def test_weights_are_copied(given, kept):
    coefs, intercepts = layers(4, 3, 1, dtype=given)
    model = MLPRegressor.from_weights(coefs, intercepts)
    for own, theirs in zip(model.coefs_ + model.intercepts_, coefs + intercepts, strict=True):
        assert own.dtype == kept
        assert not np.shares_memory(own, theirs)


@pytest.mark.parametrize("units", [(4, 6, 5, 1), (4, 1)])
def test_batch_norm_starts_as_the_identity(units):
    model = MLPRegressor.from_weights(*layers(*units), batch_norm=True)
    assert_same(model, MLPRegressor.from_weights(*layers(*units)), Z)
    assert model.partial_fit(Z, Z[:, 0]).t_ == len(Z)


def test_the_loss_says_what_the_outputs_mean():
    coefs, intercepts = layers(4, 2)
    sums = Z @ coefs[0] + intercepts[0]
    counts = MLPRegressor.from_weights(coefs, intercepts, loss="poisson")
    assert_allclose(counts.predict(Z), np.exp(sums))
    levels = MLPRegressor.from_weights(coefs, intercepts, loss="quantile", quantile=[0.1, 0.9])
    assert_allclose(levels.predict(Z), np.sort(sums))
    own = MLPRegressor.from_weights(coefs, intercepts, loss=lambda y, z: (z.sum(1), z * 0 + 1))
    assert own.partial_fit(Z, Z[:, 0]).n_outputs == 2


W, B = layers(4, 6, 3)


@pytest.mark.parametrize(
    ("coefs", "intercepts", "parameters", "message"),
    [
        ([w.T for w in W], B, {}, r"shapes \[\(6, 4\), \(3, 6\)\].*transpose"),
        ([W[0], W[1][:5]], B, {}, "do not make a network"),
        (W, B[:1], {}, r"intercepts of shapes \[\(6,\)\]"),
        (W[0], B[0], {}, "do not make a network"),
        ([], [], {}, "do not make a network"),
        ([W[0], W[1] * np.nan], B, {}, r"coefs\[1\] contains NaN"),
        (W, [B[0] * np.inf, B[1]], {}, r"intercepts\[0\] contains NaN or infinity"),
        (W, B, {"hidden_layer_sizes": 7}, "hidden_layer_sizes is 7"),
        (W, B, {"n_outputs": 2}, "n_outputs is 2"),
        (W, B, {"loss": "quantile", "quantile": [0.1, 0.9]}, "quantile is"),
        (W, B, {"preprocess": PCA()}, "preprocess"),
        (W, B, {"activation": "step"}, "activation"),
    ],
)
def test_wrong_weights_are_named(coefs, intercepts, parameters, message):
    with pytest.raises(ValueError, match=message):
        MLPRegressor.from_weights(coefs, intercepts, **parameters)


@pytest.mark.parametrize(
    "classes", [[0, 1], [0, 1, 1], [0, 1, 2, 2], range(4), [], 3, np.eye(2), [[0, 1, 2]]]
)
def test_wrong_classes_are_named(classes):
    with pytest.raises(ValueError, match=r"(?s)classes=.* last layer's 3 outputs"):
        MLPClassifier.from_weights(W, B, classes=classes)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "quantile"])
@pytest.mark.parametrize(
    "step", [MinMaxScaler((-1, 2)), MeanSubtractor(), PCA(3, whiten=True), ZCA()], ids=str
)
def test_steps_and_links_are_folded(step, loss):
    mlp = MLPRegressor(loss, preprocess=make_pipeline(StandardScaler(), PCA(2)), **QUICK)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = make_pipeline(step, "passthrough", mlp).fit(frame, 30 * np.exp(Z[:, 0]))
    assert to_sklearn(model).feature_names_in_.tolist() == list("abcd")
    assert_same(to_sklearn(model), model, frame)


IMAGES = np.random.default_rng(2).random((200, 6, 6))


def test_images_become_flat_rows():
    model = MLPRegressor(augment=Flip(), preprocess=MeanSubtractor(), **QUICK).fit(IMAGES, Z[:, 0])
    flat = IMAGES.reshape(200, -1)
    assert_allclose(to_sklearn(model).predict(flat), model.predict(IMAGES), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (MLPRegressor(activation="gelu", **QUICK), X, "activation='gelu'"),
        (MLPRegressor("quantile", quantile=[0.1, 0.9], **QUICK), X, "levels in quantile"),
        (MLPRegressor(preprocess=MinMaxScaler(clip=True), **QUICK), X, "clipping of MinMaxScaler"),
        (make_pipeline(preprocessing.Normalizer(), MLPRegressor(**QUICK)), X, "Normalizer"),
        (MLPRegressor(augment=RandomCrop(4, 4), **QUICK), IMAGES, "crop"),
        (MLPRegressor(**QUICK), (IMAGES * 255).astype(np.uint8), "uint8 images"),
        (make_pipeline(StandardScaler(), PCA()), X, "MLPs, got PCA"),
    ],
)
def test_what_scikit_learn_cannot_express_is_named(model, rows, message):
    model.fit(rows, Z[:, 0])
    with pytest.raises(ValueError, match=message):
        to_sklearn(model)


@pytest.mark.filterwarnings("error")
def test_many_classes_and_no_hidden_layer():
    names = np.array([f"class {i}" for i in range(30)], object)
    model = MLPClassifier.from_weights(*layers(4, 30), classes=names)
    assert_same(to_sklearn(model), model, Z)
    model.classes_ = model.classes_[::-1]
    with pytest.raises(ValueError, match="not sorted"):
        to_sklearn(model)


def test_to_sklearn_needs_a_fitted_model():
    with pytest.raises(NotFittedError):
        to_sklearn(MLPClassifier())


@pytest.fixture(scope="module")
def pipeline():
    mlp = MLPClassifier(batch_norm=True, **QUICK)
    return make_pipeline(StandardScaler(), PCA(3), mlp).fit(X, TARGETS["several classes"])


def test_the_result_predicts_without_fastnn(pipeline):
    program = (
        "import pickle, sys; sys.modules['fastnn'] = None; model, X = pickle.load(sys.stdin.buffer)"
        "; pickle.dump(model.predict(X), sys.stdout.buffer)"
    )
    given = pickle.dumps((to_sklearn(pipeline), X))
    output = subprocess.check_output([sys.executable, "-c", program], input=given)
    assert_array_equal(pickle.loads(output), pipeline.predict(X))


def test_the_result_passes_through_skl2onnx(pipeline):
    rows = X.astype(np.float32)
    exported = skl2onnx.to_onnx(to_sklearn(pipeline), rows[:1], options={"zipmap": False})
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    labels, probabilities = session.run(None, {"X": rows})
    assert_array_equal(labels, pipeline.predict(rows))
    assert_allclose(probabilities, pipeline.predict_proba(rows), atol=1e-5)


@pytest.mark.parametrize("task", ["two classes", "several classes", "several labels"])
@pytest.mark.parametrize("more", [{}, {"batch_norm": True}, {"preprocess": PCA(3)}], ids=str)
def test_the_gradient_of_the_logits(task, more):
    model = MLPClassifier(activation="tanh", **QUICK, **more).fit(X, TARGETS[task])
    assert model.standardized_ == ("X",)
    rows, steps = X[:9], np.diag(1e-5 * X.std(axis=0))

    def logits(x):
        return model.hidden_activations(x) @ model.coefs_[-1]

    slopes = [(logits(rows + h) - logits(rows - h)) / (2 * h.sum()) for h in steps]
    expected = np.stack(slopes, axis=-1).squeeze()
    assert_allclose(model.input_gradient(rows), expected, rtol=1e-5, atol=1e-7)
