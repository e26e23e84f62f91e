"""`partial_fit`, `warm_start`, and calls that fail."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import bits, images, problem, small
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastnn import PCA, MLPRegressor
from fastnn.augment import Flip

X, y = problem()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "sgd", "shuffle": False},
        {"solver": "sgd", "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 9, "n_iter_no_change": 1},
        {"learning_rate": lambda epoch: 0.01 / (1 + epoch)},
        {"learning_rate_init": "auto", "class_weight": {0: 2}},
        {"batch_norm": True, "dropout": 0.3, "input_dropout": 0.1, "init": "he"},
        {"augment": Flip(), "preprocess": PCA(7)},
    ],
)
def test_five_partial_fits_are_five_epochs(options):
    X, y = images()
    whole, parts = (small(max_iter=5, batch_size=32, **options) for _ in range(2))
    for _ in range(5):
        parts.partial_fit(X, y, classes=[2, 0, 1])
    assert bits(parts) == bits(whole.fit(X, y))
    assert (parts.loss_curve_, parts.t_) == (whole.loss_curve_, whole.t_)


def test_partial_fit_takes_batches_that_lack_classes():
    model = small(learning_rate_init=0.01).partial_fit(X[y == 3], y[y == 3], classes=range(4))
    assert model.predict_proba(X).shape == (300, 4)
    with pytest.raises(ValueError, match="first call"):
        small().partial_fit(X, y)


def test_changed_parameters_and_arrays_take_effect():
    model = small(solver="adam").fit(X, y)
    model.set_params(solver="sgd", momentum=0, learning_rate_init=1e-30)
    model.coefs_[0][:] = 0.5
    model.intercepts_[2] = [1, 2, 3, 4]
    model.partial_fit(X, y)
    assert_array_equal(model.coefs_[0], 0.5)
    assert_array_equal(model.intercepts_[2], [1, 2, 3, 4])
    assert (model.set_params(learning_rate_init=0.1).partial_fit(X, y).coefs_[0] != 0.5).any()


def test_warm_start_on_grown_data_trains_to_convergence_again():
    X, y = problem(rows=900)
    model = small(warm_start=True, max_iter=999, learning_rate_init=0.01, tol=1e-3)
    first = model.fit(X[:60], y[:60]).n_iter_
    model.fit(X, y)
    assert 15 < model.n_iter_ < 999 and model.score(X, y) > 0.99
    assert len(model.loss_curve_) == first + model.n_iter_
    assert bits(model) != bits(clone(model).fit(X, y))


def test_a_fresh_fit_forgets_the_last_one_and_nothing_else():
    model = small(batch_norm=True, preprocess=PCA(3), early_stopping=True).fit(*images())
    model.note_ = "the user's"
    model.set_params(batch_norm=False, preprocess=None, early_stopping=False).fit(X, y)
    want = small().fit(X, y)
    assert (bits(model), model.t_) == (bits(want), want.t_)
    assert {n for n in vars(model).keys() ^ vars(want).keys() if n.endswith("_")} == {"note_"}


LATE_NAN = np.vstack([X[:-1], np.full((1, 20), np.nan)])


@pytest.mark.parametrize("method", ["fit", "warm fit", "partial_fit"])
@pytest.mark.parametrize(
    ("options", "data"),
    [
        ({}, (LATE_NAN, y)),
        ({}, (X, y[1:])),
        ({"alpha": -1}, (X, y)),
        ({"learning_rate_init": 1e38}, (X, y)),
        ({"learning_rate": lambda epoch: 0.1 if epoch < 2 else -1}, (X, y)),
    ],
)
def test_a_failed_call_changes_nothing(method, options, data):
    model = small(batch_norm=True, dropout=0.2, batch_size=20, warm_start=method == "warm fit")
    parameters, before = model.get_params(), pickle.dumps(model.fit(X, y))
    with pytest.raises(ValueError):
        getattr(model.set_params(**options), method.removeprefix("warm "))(*data)
    assert pickle.dumps(model.set_params(**parameters)) == before


def test_a_failed_first_fit_leaves_the_model_unfitted():
    model = small()
    with pytest.raises(ValueError, match="NaN"):
        model.fit(LATE_NAN, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("options", "data", "cause"),
    [
        ({"hidden_layer_sizes": (17, 8)}, (X, y), "hidden_layer_sizes"),
        ({"batch_norm": False}, (X, y), "fold_batch_norm"),
        ({}, (X[:, 1:], y), "features"),
        ({}, (X, y + 1), "classes"),
    ],
)
def test_carrying_on_needs_the_same_network(options, data, cause):
    model = small(batch_norm=True, warm_start=True).fit(X, y).set_params(**options)
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=cause):
            method(*data)


@pytest.mark.parametrize("kind", ["number", "counts"])
@pytest.mark.parametrize("rate", [1, 30, 1e6])
def test_divergence_is_an_error_that_names_the_epoch(kind, rate):
    X, y = problem(kind)
    model = small(kind, solver="sgd", learning_rate_init=rate, max_iter=50, standardize=False)
    with pytest.raises(ValueError, match=r"diverged in epoch \d+.*lower learning_rate_init"):
        model.fit(100 * X if kind == "number" else 10 * X, y)


def test_divergence_with_early_stopping_keeps_the_best_epoch():
    X, y = problem("number")
    model = MLPRegressor(solver="sgd", early_stopping=True, random_state=0)
    model.set_params(learning_rate=lambda epoch: 0.01 if epoch < 4 else 1e9)
    with pytest.warns(ConvergenceWarning, match="diverged in epoch 5"):
        model.fit(X, y, X_val=X, y_val=y)
    assert model.score(X, y) == pytest.approx(max(model.validation_scores_[:4]), abs=1e-6)
    assert np.isnan(model.validation_scores_[4]) and len(model.loss_curve_) == model.n_iter_ == 5
    assert np.isfinite(model.loss_)
    model.set_params(early_stopping=False, learning_rate="constant").partial_fit(X, y)
    assert model.loss_ < model.loss_curve_[0]
