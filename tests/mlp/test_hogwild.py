import pickle

import numpy as np
import pytest
import reference
from problems import bits, problem, small
from scipy import sparse
from sklearn.base import clone
from threadpoolctl import threadpool_limits


def hogwild(kind="classes", **options):
    defaults = {"hidden_layer_sizes": (20,), "batch_size": 8, "learning_rate_init": 0.1}
    return small(kind, solver="hogwild", **defaults | {"max_iter": 2} | options)


def at_the_start(model, X, y):
    return clone(model).set_params(learning_rate=lambda _: 0, max_iter=1).fit(X, y)


def twin_epoch(model, X, y, weights):
    """Train a float64 copy of a ReLU classifier's arrays in place, and return the mean loss."""
    arrays, (first, second) = model.coefs_ + model.intercepts_, model.coefs_
    total, size, rate = 0, model.batch_size, model.learning_rate_init
    for rows in np.split(np.arange(len(y)), range(size, len(y), size)):
        loss, gradients = reference.relu_classifier(arrays, X[rows], y[rows], weights[rows])
        total += len(rows) * loss
        l2, touched = model.alpha / len(rows), X[rows].any(axis=0)[:, None]
        for array, gradient, decay in zip(arrays, gradients, (l2 * touched, l2, 0, 0), strict=True):
            array -= rate * (gradient + decay * array)
    return total / len(y) + model.alpha / size / 2 * ((first**2).sum() + (second**2).sum())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("density", [0.01, 0.1])
@pytest.mark.parametrize(("units", "batch_size"), [(20, 1), (70, 8), (131, 600)])
def test_one_thread_follows_its_twin(form, density, units, batch_size):
    X, y = problem(rows=701, features=150, density=density)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = hogwild(hidden_layer_sizes=(units,), batch_size=batch_size, alpha=0.01, shuffle=False)
    twin = at_the_start(model.set_params(learning_rate_init=0.03), X, y)
    for arrays in (twin.coefs_, twin.intercepts_):
        arrays[:] = [array.astype(float) for array in arrays]
    with threadpool_limits(1):
        model.fit(form(X), y, weights)
    curve = [twin_epoch(twin, X, y, weights / weights.mean()) for _ in range(2)]
    np.testing.assert_allclose(model.loss_curve_, curve, rtol=1e-4)
    pairs = zip(model.coefs_ + model.intercepts_, twin.coefs_ + twin.intercepts_, strict=True)
    for ours, its in pairs:
        np.testing.assert_allclose(ours, its, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("threads", [1, 3])
def test_only_touched_rows_move(form, threads):
    X, y = problem(rows=2000, features=400, density=0.02)
    X[:, ::3] = 0
    model = hogwild(alpha=0.1)
    with threadpool_limits(threads):
        moved = model.fit(form(X), y).coefs_[0] != at_the_start(model, X, y).coefs_[0]
    np.testing.assert_array_equal(moved.any(axis=1), X.any(axis=0))


@pytest.mark.parametrize(
    ("kind", "options"),
    [("classes", {}), ("classes", {"batch_norm": True, "dropout": 0.1}), ("numbers", {})],
)
def test_threads_learn_as_one_does(kind, options):
    X, y = problem(kind, rows=8000, features=200, density=0.03)
    model = hogwild(kind, **options)
    model.set_params(batch_size=16, max_iter=10, learning_rate="cosine")
    scores = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            scores.append(model.fit(sparse.csr_array(X), y).score(X, y))
    assert scores[1] > scores[0] - 0.03 > 0.85


def test_threads_take_each_batch_once():
    # With no hidden layer and a feature for each row, a step is all that its rows ever get.
    X, y = sparse.eye_array(20_000, format="csr"), np.full(20_000, 1e3)
    model = hogwild("number", hidden_layer_sizes=(), alpha=0, max_iter=1)
    model.set_params(learning_rate_init=8e-7, init=lambda *shape, seed: np.zeros(shape))
    with threadpool_limits(3):
        np.testing.assert_allclose(
            model.set_params(standardize=False).fit(X, y).coefs_[0], 1e-4, rtol=0.01
        )


def test_partial_fit_carries_on_and_momentum_is_ignored():
    X, y = problem(density=0.05)
    X, pieces = sparse.csr_array(X), hogwild(dropout=0.2, momentum=0)
    with threadpool_limits(1):
        for _ in range(2):
            pieces = pickle.loads(pickle.dumps(pieces.partial_fit(X, y, classes=range(4))))
        assert bits(pieces) == bits(hogwild(dropout=0.2).fit(X, y))


@pytest.mark.parametrize("row", [0, 1500, 2999])
def test_any_thread_reports_nan(row):
    X, y = problem(rows=3000, features=200, density=0.02)
    X[row, 0] = np.nan
    with threadpool_limits(3), pytest.raises(ValueError, match="NaN"):
        hogwild(shuffle=False).fit(sparse.csr_array(X), y)


def test_a_full_batch_is_refused():
    with pytest.raises(ValueError, match=r"solver='hogwild'.*batch_size='full'"):
        hogwild(batch_size="full").fit(*problem())
