"""`weight_decay`, `frozen_layers`, `hidden_activations` and `with_classes`."""

import copy

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from problems import ARRAYS, arrays_of, bits, problem, small
from scipy import sparse
from sklearn.exceptions import NotFittedError

X, y = problem()


def test_adam_with_weight_decay_follows_adamw():
    X, y = problem("number", rows=40, features=3)
    options = {"hidden_layer_sizes": (4,), "activation": "tanh", "alpha": 0, "batch_size": "full"}
    model = small("number", learning_rate=lambda _: 0, max_iter=1, **options).fit(X, y)
    arrays = {
        name: [a.astype(float) for a in getattr(model, name)] for name in ("coefs_", "intercepts_")
    }
    weights = arrays["coefs_"] + arrays["intercepts_"]
    m, v = ([0 * w for w in weights] for _ in range(2))

    def loss():
        return reference.LOSSES["squared_error"](reference.logits(arrays, X, "tanh"), y[:, None])

    for t in range(1, 21):
        gradients = [reference.finite_differences(lambda: loss().mean(), w) for w in weights]
        for i, (w, g) in enumerate(zip(weights, gradients, strict=True)):
            w *= 1 - 0.01 * 3 * (w.ndim == 2)
            m[i], v[i] = 0.9 * m[i] + 0.1 * g, 0.999 * v[i] + 0.001 * g**2
            w -= 0.01 * m[i] / (1 - 0.9**t) / (np.sqrt(v[i] / (1 - 0.999**t)) + 1e-8)
    model = small("number", learning_rate_init=0.01, weight_decay=3, max_iter=20, **options)
    model.set_params(n_iter_no_change=99).fit(X, y)
    for got, want in zip(model.coefs_ + model.intercepts_, weights, strict=True):
        assert_allclose(got, want, atol=2e-5)


@pytest.mark.parametrize("solver", ["adam", "sgd", "hogwild", "natural"])
def test_weight_decay_shrinks_coefs_alone(solver):
    options = {"solver": solver, "batch_size": 300, "max_iter": 1, "batch_norm": True}
    start = small(learning_rate=lambda _: 0, **options).fit(X, y)
    plain = small(learning_rate_init=0.01, **options).fit(X, y)
    decayed = small(learning_rate_init=0.01, weight_decay=5, **options).fit(X, y)
    for first, without, got in zip(start.coefs_, plain.coefs_, decayed.coefs_, strict=True):
        assert_allclose(got, without - 0.05 * first, atol=1e-6)
    assert bits(decayed)[3:] == bits(plain)[3:]


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs", "hogwild", "natural"])
@pytest.mark.parametrize("frozen", [1, 2])
@pytest.mark.parametrize("rows", [X, 100 * X + 1e5, sparse.csr_array(X * (X > 1.7))])
def test_frozen_layers_keep_their_bits(solver, frozen, rows):
    model = small(solver=solver, batch_norm=True, warm_start=True, alpha=1).fit(rows, y)
    features, last = model.hidden_activations(rows, frozen - 1), model.coefs_[-1]
    model.set_params(frozen_layers=frozen, weight_decay=0.1 * (solver != "lbfgs"))
    if solver != "lbfgs":
        model.partial_fit(rows[:99], y[:99])
    model.fit(rows[99:], 3 - y[99:])
    assert_array_equal(model.hidden_activations(rows, frozen - 1), features)
    assert (model.coefs_[-1] != last).any()


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "natural"])
def test_training_above_a_frozen_layer_is_training_on_its_outputs(solver):
    model = small(batch_norm=True, activation="tanh").fit(X, y)
    head, features = copy.deepcopy(model), model.hidden_activations(X, 0)
    for name in ARRAYS:
        setattr(head, name, getattr(head, name)[1:])
    head.n_features_in_ = 17
    options = {"warm_start": True, "solver": solver, "alpha": 0.5}
    head.set_params(hidden_layer_sizes=(9,), **options).fit(features, y)
    model.set_params(frozen_layers=1, **options).fit(X, y)
    assert_allclose(model.predict_proba(X), head.predict_proba(features), atol=1e-4)
    assert model.loss_ == pytest.approx(head.loss_, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frozen_layers": 3}, "frozen_layers=3"),
        ({"frozen_layers": -1}, "frozen_layers"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"weight_decay": 1, "solver": "lbfgs"}, "lbfgs.*weight_decay"),
    ],
)
def test_what_is_impossible_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        small(**options).fit(X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hidden_activations_are_what_prediction_sees(dtype):
    model = small(batch_norm=True, dropout=0.5, activation="silu").fit(100 * X, y)
    rows = dtype(100 * X)
    last = model.hidden_activations(rows)
    assert (last.dtype, model.hidden_activations(rows, 0).shape) == (dtype, (300, 17))
    assert_array_equal(last, model.hidden_activations(rows, 1))
    want = reference.logits(arrays_of(model), rows, "silu")
    assert_allclose(last @ model.coefs_[-1] + model.intercepts_[-1], want, atol=1e-5)
    for layer in (2, -3, 0.0):
        with pytest.raises(ValueError, match="2 hidden layers"):
            model.hidden_activations(rows, layer)
    with pytest.raises(NotFittedError):
        small().hidden_activations(rows)


@pytest.mark.parametrize("hidden", [(17, 9), ()])
@pytest.mark.parametrize(
    ("old", "new"), [("abcd", "xdab"), ("ab", "abc"), ("abcd", "db"), ("bc", "abc"), ("ab", "ba")]
)
def test_known_classes_keep_their_odds(old, new, hidden):
    rows = 100 * X + 500
    model = small(hidden_layer_sizes=hidden).fit(rows, np.array(list(old))[y % len(old)])
    before, other = bits(model), model.with_classes(list(new))
    assert other.classes_.tolist() == sorted(new)
    shared = sorted(set(old) & set(new))

    def odds(model):
        logs = model.predict_log_proba(rows)[:, np.searchsorted(model.classes_, shared)]
        return np.diff(logs)

    assert_allclose(odds(other), odds(model), atol=1e-4)
    assert other.predict_proba(rows).mean(axis=0).min() > 0.01  # fresh weights suit the inputs
    labels = other.classes_[y % len(new)]
    other.set_params(learning_rate_init=0.02, max_iter=60, warm_start=True).fit(rows, labels)
    assert other.score(rows, labels) > 0.65
    assert bits(model) == before


def test_with_classes_for_labels_and_mistakes():
    model = small().fit(*problem("multilabel"))
    wider = model.with_classes(range(6))
    assert_allclose(wider.predict_proba(X)[:, :4], model.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="columns"):
        model.with_classes([1, 5])
    with pytest.raises(ValueError, match="two classes"):
        small().fit(X, y).with_classes([1])
    with pytest.raises(NotFittedError):
        small().with_classes([0, 1])


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_warm_start_takes_data_that_lacks_classes(class_weight):
    model = small(warm_start=True, class_weight=class_weight, learning_rate_init=0.02, max_iter=30)
    some = (y == 1) | (y == 3)
    assert model.fit(X, y).fit(X[some], y[some]).score(X[some], y[some]) > 0.95
    assert model.predict_proba(X).shape == (300, 4)


def test_freezing_without_warm_start_gets_a_warning():
    with pytest.warns(UserWarning, match="warm_start.*random weights"):
        small().fit(X, y).set_params(frozen_layers=1).fit(X, y)
