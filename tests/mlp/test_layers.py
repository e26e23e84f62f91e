"""Initial weights, BatchNorm, dropout, and the methods that read the network."""

from functools import partial

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from problems import arrays_of, bits, images, outputs, problem, small
from scipy import sparse
from scipy.special import log_expit, log_softmax
from sklearn.preprocessing import QuantileTransformer

from fastnn import PCA, ZCA, MinMaxScaler, StandardScaler, init
from fastnn.augment import Flip, RandomCrop

X, y = problem()


def untrained(**options):
    options = {"hidden_layer_sizes": (400, 300), "solver": "sgd", "max_iter": 1} | options
    return small(learning_rate=lambda epoch: 0, **options).fit(X, y)


@pytest.mark.parametrize(
    ("draw", "variance"),
    [
        ("gaussian", 1e-4),
        ("lecun", 1 / 400),
        ("he", 2 / 400),
        ("xavier", 2 / 700),
        ("sparse", 1e-4 * 10 / 400),
        (partial(init.gaussian, std=0.5), 0.25),
    ],
)
def test_init(draw, variance):
    model = untrained(init=draw)
    assert model.coefs_[1].var() == pytest.approx(variance, rel=0.08)
    assert not np.concatenate(model.intercepts_).any()
    assert bits(untrained(init=draw)) == bits(model) != bits(untrained(init=draw, random_state=1))


@pytest.mark.parametrize("draw", [None, "he"])
def test_bias_init_changes_the_biases_alone(draw):
    model = untrained(init=draw, bias_init=0.25)
    assert_array_equal(np.concatenate(model.intercepts_), 0.25)
    assert_array_equal(model.coefs_[2], untrained(init=draw).coefs_[2])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"init": lambda a, b, seed: np.zeros((b, a))}, "init must return"),
        ({"init": lambda a, b, seed: np.full((a, b), np.nan)}, "init must return"),
        ({"init": "glorot"}, "'init'"),
        ({"dropout": 1}, "'dropout'"),
        ({"dropout": [0.1]}, "dropout has 1 rates"),
        ({"hidden_layer_sizes": (3, 0)}, "hidden_layer_sizes"),
        ({"solver": "lbfgs", "dropout": 0.1}, "dropout.*not random"),
        ({"batch_norm": True, "batch_size": 1}, "no variance"),
    ],
)
def test_impossible_parameters(options, cause):
    with pytest.raises(ValueError, match=cause):
        small(**options).fit(X, y)


def test_each_dropout_rate_acts_in_training_alone():
    plain = untrained()
    rates = [{"dropout": (0.5, 0)}, {"dropout": (0, 0.5)}, {"dropout": 0.5}, {"input_dropout": 0.5}]
    models = [untrained(**options) for options in rates]
    assert len({model.loss_ for model in (plain, *models)}) == 5
    assert untrained(dropout=[0.5, 0.5]).loss_ == models[2].loss_
    for model in models:
        assert_array_equal(model.predict_proba(X), plain.predict_proba(X))


def test_running_statistics_start_from_the_first_batch():
    model = untrained(batch_norm=True, batch_size="full")
    sums = X.astype(float) @ model.coefs_[0] + model.intercepts_[0]
    assert_allclose(model.bn_means_[0], sums.mean(axis=0), atol=1e-6)
    assert_allclose(model.bn_variances_[0], sums.var(axis=0, ddof=1), rtol=1e-5)


@pytest.mark.parametrize(("rows", "sizes"), [(101, [11] + [10] * 9), (26, [9, 9, 8]), (15, [15])])
def test_batch_norms_batches_are_of_nearly_equal_size(rows, sizes):
    X, y = problem("number", rows=rows)
    options = {"batch_norm": True, "shuffle": False, "standardize": False}
    model = small("number", batch_size=10, **options).partial_fit(X, y)
    parts = small("number", batch_size="full", **options)
    for batch in np.split(np.arange(rows), np.cumsum(sizes)[:-1]):
        parts.partial_fit(X[batch], y[batch])
    assert bits(parts) == bits(model)
    with pytest.raises(ValueError, match="no variance"):
        model.set_params(batch_size="auto").partial_fit(X[:1], y[:1])


@pytest.mark.parametrize("kind", ["classes", "counts"])
@pytest.mark.parametrize("sizes", [(), (17, 9)])
def test_fold_batch_norm(kind, sizes):
    X, y = problem(kind)
    model = small(kind, hidden_layer_sizes=sizes, batch_norm=True, learning_rate_init=0.03)
    before = bits(model.fit(X + 3, y))
    plain = model.fold_batch_norm()
    assert bits(model) == before
    assert not plain.batch_norm and not hasattr(plain, "bn_means_")
    assert_allclose(outputs(plain, X + 3), outputs(model, X + 3), rtol=1e-4, atol=1e-6)
    assert np.isfinite(plain.partial_fit(X + 3, y).loss_)


@pytest.mark.parametrize("kind", ["classes", "binary", "multilabel"])
def test_log_probabilities_stay_finite(kind):
    model = small().fit(*problem(kind))
    assert_allclose(model.predict_log_proba(X), np.log(model.predict_proba(X)), atol=1e-6)
    assert not model.predict_proba(1e4 * X).all()
    z = reference.logits(arrays_of(model), 1e4 * X, "relu")
    z = np.hstack([-z, z]) if kind == "binary" else z
    want = log_softmax(z, axis=1) if kind == "classes" else log_expit(z)
    assert_allclose(model.predict_log_proba(1e4 * X), want, rtol=1e-5, atol=0.02)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
@pytest.mark.parametrize("kind", ["numbers", "counts"])
def test_input_gradient(activation, kind):
    X, y = problem(kind)
    model = small(kind, activation=activation, batch_norm=True, dropout=0.3).fit(X, y)
    link, points = np.exp if kind == "counts" else np.array, X[:3].astype(float)

    def twin(output):
        return link(reference.logits(arrays_of(model), points, activation))[:, output].sum()

    slopes = [reference.finite_differences(partial(twin, i), points) for i in range(y[0].size)]
    got = model.input_gradient(points)
    assert_allclose(got, np.stack(slopes, axis=1).squeeze(), rtol=1e-3, atol=1e-5)
    assert_array_equal(model.input_gradient(sparse.csr_array(points)), got)


@pytest.mark.parametrize(
    "preprocess", [None, StandardScaler(), MinMaxScaler(), PCA(5, whiten=True), ZCA()], ids=str
)
def test_input_gradient_through_bytes_and_preprocess(preprocess):
    X, y = images()
    model = small("number", activation="identity", augment=Flip(), preprocess=preprocess).fit(X, y)
    gradient = model.input_gradient(X[:1])
    assert gradient.shape == (1, 6, 5) and gradient.dtype == np.float32
    change = (gradient * (X[1:].astype(float) - X[0])).sum(axis=(1, 2))  # the model is linear
    assert_allclose(change, model.predict(X[1:]) - model.predict(X[:1]), atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"augment": RandomCrop(3, 3)},
        {"preprocess": MinMaxScaler(clip=True)},
        {"preprocess": QuantileTransformer(n_quantiles=5)},
    ],
)
def test_input_gradient_refuses_what_it_cannot_follow(options):
    X, y = images()
    with pytest.raises(ValueError, match="cannot differentiate"):
        small("number", **options).fit(X, y).input_gradient(X)


def test_lbfgs_converges_with_batch_norm():
    X, y = problem()
    first, last = (small(solver="lbfgs", batch_norm=True, max_iter=n).fit(X, y) for n in (1, 60))
    assert last.loss_ < 0.01
    assert (first.intercepts_[0] == last.intercepts_[0]).all()  # their gradient is 0


@pytest.mark.parametrize("pays", [False, True])
def test_mixed_precision_applies_where_it_pays(pays, monkeypatch):
    monkeypatch.setattr("fastnn._core.nn.precision.mixed_pays", lambda: pays)
    X, y = problem(rows=600, features=100)
    exact, mixed = (
        small(hidden_layer_sizes=(96,), precision=precision).fit(X, y)
        for precision in ("float32", "mixed")
    )
    assert (bits(mixed) == bits(exact)) != pays
    assert mixed.loss_ == pytest.approx(exact.loss_, rel=0.01)
    with pytest.raises(ValueError, match=r"lbfgs.*mixed"):
        small(solver="lbfgs", precision="mixed").fit(X, y)
