import copy
import pickle

import numpy as np
import pytest
import reference
from problems import bits, problem, small
from scipy import sparse
from threadpoolctl import threadpool_limits

from fastnn._core.runtime import team
from fastnn.mlp import _weights as weights
from fastnn.mlp._call import Call
from fastnn.mlp._training.engine import Engine

CLASSES = range(4)


def sparse_adam(kind="classes", **options):
    defaults = {"hidden_layer_sizes": (20,), "batch_size": 8, "max_iter": 2}
    return small(kind, solver="sparse_adam", **defaults | options)


def twin_curve(model, arrays, X, y, weights):
    """Train float64 arrays of a ReLU classifier in place, and return each epoch's loss."""
    first, second = arrays[:2]
    means, squares = ([np.zeros_like(a) for a in arrays] for _ in range(2))
    curve, step, rate, size = [], 0, model.learning_rate_init_, model.batch_size
    for _ in range(model.max_iter):
        total = 0
        for rows in np.split(np.arange(len(y)), range(size, len(y), size)):
            loss, gradients = reference.relu_classifier(arrays, X[rows], y[rows], weights[rows])
            l2, touched, step = model.alpha / len(rows), X[rows].any(axis=0), step + 1
            penalty = l2 / 2 * ((first[touched] ** 2).sum() + (second**2).sum())
            total += len(rows) * (penalty + loss)
            for i, (w, g, m, v) in enumerate(zip(arrays, gradients, means, squares, strict=True)):
                at = touched if i == 0 else ...
                decay = rate * model.weight_decay * w[at] * (i < 2)
                w[at], m[at], v[at] = reference.adam_step(
                    w[at], g[at], m[at], v[at], step, rate, 0.9, 0.999, model.epsilon, l2 * (i < 2)
                )
                w[at] -= decay
        curve.append(total / len(y))
    return curve


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("features", "density"), [(150, 0.1), (150, 0.01), (2100, 0.002)])
@pytest.mark.parametrize(("units", "batch_size"), [(20, 1), (70, 8), (131, 600)])
def test_it_follows_its_twin(form, features, density, units, batch_size):
    # With this seed no ReLU's input is within rounding of 0, where the two paths would part.
    rows = 40 * batch_size if batch_size < 9 else 701
    X, y = problem(rows=rows, features=features, density=density, seed=3)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = sparse_adam(hidden_layer_sizes=(units,), batch_size=batch_size, shuffle=False)
    model.set_params(standardize=False)
    model.set_params(alpha=0.01, weight_decay=0.1, epsilon=1e-5, learning_rate=lambda _: 0)
    start = [a.astype(float) for a in model.fit(X, y).coefs_ + model.intercepts_]
    model.set_params(learning_rate="constant").fit(form(X), y, weights)
    curve = twin_curve(model, start, X, y, weights / weights.mean())
    np.testing.assert_allclose(model.loss_curve_, curve, rtol=1e-5)
    for ours, its in zip(model.coefs_ + model.intercepts_, start, strict=True):
        np.testing.assert_allclose(ours, its, atol=1e-5)


def test_with_no_zeros_it_is_adam():
    X, y = problem()
    model = sparse_adam(dropout=0.1)
    assert bits(model.fit(X, y)) == bits(model.set_params(solver="adam").fit(X, y))


@pytest.mark.parametrize("features", [7, 300, 2100])
@pytest.mark.parametrize(
    "extras", [{}, {"batch_norm": True, "input_dropout": 0.3, "input_l1": 1e-3}]
)
def test_threads_and_storage_change_no_bit(features, extras):
    X, y = problem(features=features, density=0.02)
    model = sparse_adam(hidden_layer_sizes=(130, 40), batch_size=100, **extras)
    model.set_params(standardize=False)  # which treats dense and sparse rows differently
    team.measure_only(1)

    def fitted(form, threads):
        with threadpool_limits(threads):
            return bits(model.fit(form(X), y)), model.loss_curve_

    for form in (np.asarray, sparse.csr_array):
        want = fitted(form, 1)
        assert want[0] == fitted(np.asarray, 1)[0]
        assert [fitted(form, threads) for threads in (2, 3, 16)] == [want] * 3


def test_a_stored_zero_touches_nothing():
    X, y = problem(features=400, density=0.02)
    stored = sparse.csr_array(X)
    stored.data[::3] = 0
    assert bits(sparse_adam().fit(stored, y)) == bits(sparse_adam().fit(stored.toarray(), y))


def test_a_frozen_first_layer_stays():
    X, y = problem(features=600, density=0.02)
    model = sparse_adam(warm_start=True).fit(sparse.csr_array(X), y)
    before = bits(model)
    model.set_params(frozen_layers=1).fit(sparse.csr_array(X), y)
    assert bits(model)[0] == before[0] and bits(model)[1] != before[1]


def test_a_full_batch_is_refused():
    with pytest.raises(ValueError, match=r"solver='sparse_adam'.*batch_size='full'"):
        sparse_adam(batch_size="full").fit(*problem())


def test_a_first_layer_that_overflows_is_refused():
    X, y = problem("number", features=400, density=0.02)
    X[-1, 0] = 1e30
    with pytest.raises(ValueError, match=r"diverged|overflow"):
        sparse_adam("number", standardize=False, shuffle=False).fit(sparse.csr_array(X), y)


def test_a_large_layer_is_drawn_alike_on_any_threads_and_kept_whole(monkeypatch):
    monkeypatch.setattr(weights, "LARGE", 1000)
    X, y = problem(rows=16, features=30_000, density=0.001)
    X, model = sparse.csr_array(X), sparse_adam(hidden_layer_sizes=(75,), learning_rate_init=1e-9)
    model.set_params(standardize=False)
    with threadpool_limits(1):
        alone = bits(model.fit(X, y))
    with threadpool_limits(3):
        assert bits(model.fit(X, y)) == alone
    draws = model.coefs_[0] / np.sqrt(6 / 30_075)
    assert (draws.min(), draws.max(), draws.var()) == pytest.approx((-1, 1, 1 / 3), abs=1e-3)
    assert len(np.unique(draws[:, :3], axis=0)) == len(draws)
    stored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(stored.predict_proba(X), model.predict_proba(X))


def stream(kind="classes"):
    """Batches that each reach few of the features."""
    X, y = problem(kind, rows=100, features=3000, density=0.004)
    return [(sparse.csr_array(X[top : top + 20]), y[top : top + 20]) for top in range(0, 100, 20)]


def everything(model):
    state = model._training
    slots = [a.tobytes() for slot in state["solver_slots"] for a in slot["coefs_"]]
    return bits(model), slots, model.t_, state["updates"], state["sequence"].tobytes()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("classes", {"dropout": 0.2}),
        ("classes", {"batch_norm": True, "batch_size": 10}),
        ("classes", {"hidden_layer_sizes": ()}),
        ("number", {"standardize": True}),
    ],
)
def test_partial_fit_on_the_rows_it_needs_is_that_on_all(kind, options, monkeypatch):
    def streamed():
        model = sparse_adam(kind, epsilon=1e-5, **options)
        for X, y in stream(kind):
            model.partial_fit(X, y, **{"classes": CLASSES} if kind == "classes" else {})
        return model

    narrow = streamed()
    monkeypatch.setattr(Engine, "features_of", lambda *_: None)
    whole = streamed()
    assert narrow.loss_curve_ == pytest.approx(whole.loss_curve_, rel=1e-5)
    assert (narrow.n_features_in_, narrow.t_) == (whole.n_features_in_, whole.t_)
    pairs = zip(narrow.coefs_ + narrow.intercepts_, whole.coefs_ + whole.intercepts_, strict=True)
    for ours, its in pairs:
        np.testing.assert_allclose(ours, its, atol=1e-5)


@pytest.mark.parametrize("failure", ["NaN", "divergence", "Ctrl-C"])
def test_a_failed_partial_fit_leaves_the_model_as_it_was(failure, monkeypatch):
    (X, y), (later, later_y) = stream()[:2]
    model = sparse_adam(standardize=False).partial_fit(X, y, classes=CLASSES)
    before = everything(model)

    def interrupt(*_):
        raise KeyboardInterrupt

    if failure == "Ctrl-C":
        monkeypatch.setattr(Call, "progress", interrupt)
    else:
        later.data[-1] = np.nan if failure == "NaN" else 1e38
    with pytest.raises(KeyboardInterrupt if failure == "Ctrl-C" else ValueError):
        model.partial_fit(later, later_y)
    assert everything(model) == before


def test_partial_fit_goes_on_from_stored_and_read_only_arrays():
    (X, y), later = stream()[:2]
    model = sparse_adam().partial_fit(X, y, classes=CLASSES)
    stored, locked = pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    locked._network.arrays["coefs_"][0].flags.writeable = False
    assert everything(stored.partial_fit(*later)) == everything(model.partial_fit(*later))
    np.testing.assert_allclose(locked.partial_fit(*later).coefs_[0], model.coefs_[0], atol=1e-5)
