"""Learning rates, and when training stops."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import bits, problem, small
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

X, y = problem()
each_solver = pytest.mark.parametrize("solver", ["sgd", "adam"])


@each_solver
def test_cosine_runs_every_epoch_without_a_warning(solver):
    model = small(solver=solver, learning_rate="cosine", max_iter=15, tol=10, n_iter_no_change=1)
    with warnings.catch_warnings(action="error"):
        model.fit(X, y)
    assert_allclose(model.learning_rate_curve_, 1e-3 * (1 + np.cos(np.pi * np.arange(15) / 15)) / 2)
    replayed = small(
        solver=solver, learning_rate=model.learning_rate_curve_.__getitem__, max_iter=15, tol=0
    )
    assert bits(replayed.fit(X, y)) == bits(model)


@each_solver
def test_a_callable_gives_the_rate_that_is_used(solver):
    called = small(solver=solver, learning_rate=lambda epoch: np.float64(0.02)).fit(X, y)
    assert bits(called) == bits(small(solver=solver, learning_rate_init=0.02).fit(X, y))


@pytest.mark.parametrize("rate", [-1, np.nan, np.inf, None, "0.1"])
def test_a_callable_must_give_a_rate(rate):
    with pytest.raises(ValueError, match="learning_rate"):
        small(learning_rate=lambda epoch: rate).fit(X, y)


@each_solver
def test_halving_follows_each_epoch_without_a_gain(solver):
    model = small(
        solver=solver, learning_rate="halving", learning_rate_init=0.03, tol=0.02, max_iter=500
    )
    with warnings.catch_warnings(action="error"):
        model.fit(X, y)
    losses, rates = np.array(model.loss_curve_), np.array(model.learning_rate_curve_)
    gained = losses <= np.minimum.accumulate([np.inf, *losses[:-1]]) - 0.02
    assert gained[1:].any()
    assert_allclose(rates[1:] / rates[:-1], np.where(gained, 1, 0.5)[:-1])
    assert 1e-6 <= rates[-1] < 2e-6


def test_adaptive_divides_by_five_and_stops():
    model = small(solver="sgd", learning_rate="adaptive", tol=9, n_iter_no_change=1, max_iter=99)
    rates = sorted(set(model.fit(X, y).learning_rate_curve_), reverse=True)
    assert_allclose(rates, 1e-3 / 5.0 ** np.arange(6))


def test_patience_and_the_warning_at_max_iter():
    assert small(tol=9, n_iter_no_change=4, max_iter=99).fit(X, y).n_iter_ == 6
    with pytest.warns(ConvergenceWarning, match="Maximum iterations"):
        assert small(tol=9, n_iter_no_change=np.inf, max_iter=30).fit(X, y).n_iter_ == 30


@pytest.mark.parametrize("schedule", ["cosine", "halving"])
def test_partial_fit_refuses_a_planned_schedule(schedule):
    with pytest.raises(ValueError, match=schedule):
        small(learning_rate=schedule).partial_fit(X, y, classes=range(4))


def test_a_finished_cosine_does_not_shrink_a_later_schedule():
    model = small(solver="sgd", learning_rate="cosine").fit(X, y)
    model.set_params(learning_rate="adaptive").partial_fit(X, y)
    assert model.learning_rate_curve_[-1] == 1e-3


@each_solver
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("kind", ["classes", "number"])
def test_auto_rate_trains_and_equals_the_rate_that_it_found(solver, batch_norm, kind):
    X, y = problem(kind)
    options = {"solver": solver, "batch_norm": batch_norm, "max_iter": 60}
    model = small(kind, learning_rate_init="auto", batch_size=50, **options).fit(X, y)
    assert np.log2(model.learning_rate_init_) % 1 == 0
    assert model.score(X, y) > 0.9
    fixed = small(kind, learning_rate_init=model.learning_rate_init_, batch_size=50, **options)
    assert bits(fixed.fit(X, y)) == bits(model)


@each_solver
@pytest.mark.parametrize("seed", [3, 4, 5])
def test_auto_rate_on_unscaled_data_neither_diverges_nor_kills_the_units(solver, seed):
    X, y = load_wine(return_X_y=True)
    model = small(solver=solver, learning_rate_init="auto", batch_size=50, random_state=seed)
    model.set_params(hidden_layer_sizes=100, max_iter=40).fit(X, y)
    assert len(np.unique(model.predict_proba(X), axis=0)) > len(X) / 2


def test_auto_rate_when_few_rows_have_weight():
    X, y = problem(rows=3000)
    model = small(learning_rate_init="auto", batch_size=2, max_iter=1)
    assert np.isfinite(model.fit(X, y, np.arange(3000) < 3).loss_)


def test_full_batch_is_one_step_an_epoch():
    X, y = problem(rows=700)
    assert bits(small(batch_size="full").fit(X, y)) == bits(small(batch_size=700).fit(X, y))
    with pytest.warns(UserWarning, match="clipped"):
        small(batch_size=701).fit(X, y)
