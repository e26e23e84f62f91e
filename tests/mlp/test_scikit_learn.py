"""The MLPs beside scikit-learn's, and inside its tools."""

import inspect
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from problems import problem
from scipy import sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastnn
from fastnn import MLPClassifier, MLPRegressor, StandardScaler


def follow(kind, csr=None, weighted=False, scoring=None, **parameters):
    name = "MLPClassifier" if kind in ("classes", "binary", "multilabel") else "MLPRegressor"
    X, y = problem(kind, rows=1300, features=60, density=csr or 1)
    X = sparse.csr_matrix(X) if csr else X
    weights = np.random.default_rng(0).random(len(y), np.float32) if weighted else None
    parameters = {"hidden_layer_sizes": (33, 9), "max_iter": 5, "random_state": 0} | parameters
    if weighted:  # scikit-learn divides a smaller batch by its own weight, which is biased
        weights, parameters["batch_size"] = weights / weights.mean(), len(y)
    ours = getattr(fastnn, name)(**parameters, scoring=scoring).fit(X, y, weights)
    theirs = getattr(neural_network, name)(**parameters).fit(X, y, weights)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-4, atol=1e-5)
    for attribute in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    method = "predict_proba" if name == "MLPClassifier" else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=5e-3)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=5e-3)
    return ours, theirs


@pytest.mark.parametrize("solver", ["sgd", "adam"])
class TestLossCurve:
    @pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
    def test_activations(self, solver, activation):
        follow("classes", solver=solver, activation=activation)

    @pytest.mark.parametrize("kind", ["binary", "multilabel", "number", "numbers"])
    @pytest.mark.parametrize("weighted", [False, True])
    def test_targets(self, solver, kind, weighted):
        follow(kind, weighted=weighted, solver=solver, alpha=0.1)

    def test_poisson(self, solver):
        follow("counts", solver=solver, loss="poisson")

    @pytest.mark.parametrize("schedule", ["invscaling", "adaptive"])
    def test_schedules(self, solver, schedule):
        follow("classes", solver=solver, learning_rate=schedule, tol=1, n_iter_no_change=1)

    @pytest.mark.parametrize("density", [0.03, 0.4])
    def test_csr(self, solver, density):
        follow("classes", csr=density, solver=solver)

    @pytest.mark.parametrize("size", [1, 77, 1200])
    def test_batch_sizes(self, solver, size):
        # Over thousands of steps, rounding would flip a ReLU and part the two paths.
        options = {"activation": "tanh", "max_iter": 2, "nesterovs_momentum": False}
        follow("classes", solver=solver, batch_size=size, **options)

    @pytest.mark.parametrize("kind", ["classes", "binary", "multilabel", "numbers"])
    def test_early_stopping_by_the_score_alone(self, solver, kind):
        options = {"early_stopping": True, "scoring": "r2" if kind == "numbers" else "accuracy"}
        ours, theirs = follow(kind, solver=solver, **options)
        assert_allclose(ours.validation_scores_, theirs.validation_scores_, atol=1e-4)
        assert ours.best_loss_ is None


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_lbfgs_takes_the_same_path(kind):
    name = "MLPClassifier" if kind == "classes" else "MLPRegressor"
    X, y = problem(kind, rows=700)
    ours, theirs = (
        getattr(module, name)(solver="lbfgs", alpha=1, max_iter=6, random_state=0).fit(X, y)
        for module in (fastnn, neural_network)
    )
    assert ours.n_iter_ == 6
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-3)
    assert not hasattr(ours, "partial_fit")


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_signature_starts_with_scikit_learns(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]
        for cls in (getattr(fastnn, name), getattr(neural_network, name))
    )
    # None stands for the solver's own rate, which is scikit-learn's for its solvers.
    theirs = [(*p[:2], None) if p[0] == "learning_rate_init" else p for p in theirs]
    assert ours[: len(theirs)] == theirs


def expected_failures(model):
    """test_weighting.py checks that a weight is a repeated row over fewer steps of L-BFGS."""
    if model.batch_norm:
        reason = "mini-batch statistics and dropout masks count rows, not weights"
    elif model.solver == "lbfgs":
        reason = "L-BFGS magnifies float32's rounding, which depends on the order of the rows"
    else:
        return {}
    kinds = ("dense", "sparse")
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@parametrize_with_checks(
    [
        MLPClassifier(max_iter=100),
        MLPRegressor(max_iter=100),
        MLPClassifier(solver="lbfgs", max_iter=30),
        MLPClassifier(batch_norm=True, dropout=0.1, solver="sgd", learning_rate_init=0.1),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check, monkeypatch):
    if "sample_weight_equivalence" in check.func.__name__:
        estimator = clone(estimator).set_params(alpha=0)  # which is divided by the number of rows
        # Its own tolerance of 1e-7 is float32's rounding, which Adam would meet only by luck.
        is_close = partial(estimator_checks.assert_allclose_dense_sparse, rtol=2e-6)
        monkeypatch.setattr(estimator_checks, "assert_allclose_dense_sparse", is_close)
    check(estimator)


@pytest.mark.parametrize(
    "labels", [["c", "a", "b", "zz"], [-5, 2**40, 0, 7], [1.0, 4.0, 2.0, 9.0], [3, 200, 0, 7]]
)
@pytest.mark.parametrize("held", [np.asarray, list, pd.Series, pd.Categorical])
def test_any_labels(labels, held):
    X, numbers = problem()
    y = np.array(labels)[numbers]
    model = MLPClassifier(learning_rate_init=0.02, random_state=0).fit(X, held(y))
    assert model.classes_.tolist() == sorted(labels)
    assert_array_equal(model.predict(X), y)


def test_validation_set_is_transformed_in_a_pipeline():
    X, y = problem()
    X, model = 50 * X + 1000, MLPClassifier(max_iter=4, random_state=0)
    scaled = StandardScaler().fit(X[:200]).transform(X)
    want = model.fit(
        scaled[:200], y[:200], X_val=scaled[200:], y_val=y[200:]
    ).validation_loss_curve_
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        pipeline.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    assert model.validation_loss_curve_ == want


def test_grid_search():
    search = GridSearchCV(MLPClassifier(max_iter=30), {"learning_rate_init": [1e-7, 1e-2]}, cv=2)
    assert search.fit(*problem()).best_params_ == {"learning_rate_init": 1e-2}
