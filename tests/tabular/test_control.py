"""Losses, weights, a validation set and parameters, each of which must take effect."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import d2_pinball_score, mean_poisson_deviance
from sklearn.preprocessing import StandardScaler

from fastnn import MLPClassifier, MLPRegressor, tabular_pipeline
from fastnn.tabular import EnsembleRegressor

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.uniform(-1, 1, 3000), "word": RNG.choice(["a", "b"], 3000)})
NOISE = RNG.normal(size=3000)
SMALL = {"hidden_layer_sizes": (32,), "max_iter": 20}


def networks(model):
    return model[-1].estimators_


def test_an_outlying_target():
    truth = 100 + 10 * X.x
    y = (truth + NOISE).set_axis(X.index + 5000)
    y[5123] = 999_999
    with pytest.warns(UserWarning, match=r"row 5123 is 999999.*loss='huber'"):
        tabular_pipeline("regressor", 0, **SMALL | {"max_iter": 1}).fit(X, y)
    with warnings.catch_warnings(action="error"):
        model = tabular_pipeline("regressor", 0, loss="huber", **SMALL).fit(X, y)
        tabular_pipeline("regressor", 0, **SMALL | {"max_iter": 1}).fit(X, np.exp(2 * NOISE))
    assert np.median(np.abs(model.predict(X) - truth)) < 0.5


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_a_log_link(loss):
    mean = 50 * np.exp(2 * X.x)
    y = np.random.default_rng(0).poisson(mean) + (loss == "gamma") / 100
    model = tabular_pipeline("regressor", 0, **SMALL)
    model.set_params(model__estimator__loss=loss).fit(X, y)
    assert np.median(np.abs(model.predict(X) / mean - 1)) < 0.05


def test_quantiles():
    y, levels = 1e6 + X.x + (2 + X.x) * NOISE, [0.1, 0.5, 0.9]
    model = tabular_pipeline("regressor", 0, loss="quantile", quantile=levels, **SMALL).fit(X, y)
    predicted = model.predict(X)
    assert_allclose((y.to_numpy()[:, None] < predicted).mean(axis=0), levels, atol=0.03)
    assert (np.diff(predicted) >= 0).all()
    scores = [d2_pinball_score(y, p, alpha=a) for p, a in zip(predicted.T, levels, strict=True)]
    assert model.score(X, y) == pytest.approx(np.mean(scores), abs=1e-6)


def test_candidates_are_judged_by_the_loss_on_the_validation_set():
    x, y = X[["x"]].to_numpy(), np.random.default_rng(0).poisson(np.exp(X.x))
    network = MLPRegressor("poisson", (8,), learning_rate="cosine", max_iter=5)
    model = EnsembleRegressor(network, [{"alpha": 1e3}, {}], n_networks=1, random_state=0)
    model.set_params(refit=False).fit(x[:2000], y[:2000], X_val=x[2000:], y_val=y[2000:])
    expected = mean_poisson_deviance(y[2000:], model.predict(x[2000:]))
    assert model.validation_errors_[model.choices_[0]] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("task", ["classifier", "regressor"])
def test_a_validation_set_decides_the_choice(task):
    y = 100 + 7 * (X.x > 0)
    model = tabular_pipeline(task, 0, **SMALL)
    model[1].candidates = [{"alpha": 1e4}, {"alpha": 0}]
    model.fit(X[:500], y[:500], X_val=X[500:], y_val=y[500:])
    assert model[1].validation_loss_ < model[1].baseline_loss_ / 4
    assert 0 in {network.alpha for network in networks(model)}
    model.fit(X[:500], y[:500], X_val=X[500:], y_val=207 - y[500:])
    assert model[1].validation_loss_ == pytest.approx(model[1].baseline_loss_, rel=0.01)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"X_val": X}, "together"),
        ({"X_val": X, "y_val": [True]}, "3000 rows, but y_val has 1"),
        ({"X_val": X[:1], "y_val": ["other"]}, "other"),
        ({"X_val": X[:1], "y_val": [None]}, "y_val has missing"),
        ({"X_val": X[["word"]], "y_val": X.x > 0}, "'x'"),
    ],
)
def test_a_bad_validation_set(given, cause):
    with pytest.raises(ValueError, match=cause):
        tabular_pipeline("classifier").fit(X, X.x > 0, **given)


def test_class_weights_reach_the_networks_and_the_choice():
    y = np.where(NOISE > 1.3, "rare", "usual")
    model = tabular_pipeline("classifier", 0, class_weight="balanced", **SMALL).fit(X, y)
    assert_allclose(model.predict_proba(X).mean(axis=0), 0.5, atol=0.05)
    assert model[1].validation_errors_.min() == pytest.approx(np.log(2), abs=0.02)


def test_each_way_to_pass_sample_weights():
    y, weights = NOISE[:300] > 0, 1 + 8 * (NOISE[:300] > 0)
    model = tabular_pipeline("classifier", 0, **SMALL).set_params(model__candidates=())
    expected = model.fit(X[:300], y, weights).predict_proba(X)
    assert expected[:, 1].mean() > 0.8
    assert_array_equal(
        model.fit(X[:300], y, model__sample_weight=weights).predict_proba(X), expected
    )
    model.steps.insert(1, ("same", StandardScaler(with_mean=False, with_std=False)))
    assert_allclose(model.fit(X[:300], y, weights).predict_proba(X), expected, atol=1e-6)
    with sklearn.config_context(enable_metadata_routing=True):
        model[1].set_fit_request(sample_weight=False)
        model[2].set_fit_request(sample_weight=True)
        assert_allclose(model.fit(X[:300], y, weights).predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_iter", 1),
        ("max_iter", 40),
        ("input_l1", 0.0),
        ("hidden_layer_sizes", (5,)),
        ("hidden_layer_sizes", (5, 4, 3)),
        ("activation", "relu"),
    ],
)
@pytest.mark.parametrize(
    ("task", "prefix"),
    [("classifier", "model__estimator__"), ("regressor", "model__estimator__")],
)
def test_no_candidate_overrides_a_parameter(task, prefix, name, value):
    model = clone(tabular_pipeline(task, 0).set_params(**{prefix + name: value}))
    assert repr(model) == repr(tabular_pipeline(task, 0, **{name: value}))
    model.fit(X[:40], X.x[:40] > 0)
    assert {getattr(network, name) for network in networks(model)} == {value}
    assert name != "max_iter" or networks(model)[0].n_iter_ == value


def test_which_settings_leave_the_candidates():
    def keys(**params):
        model = tabular_pipeline("classifier")[1].set_params(**params)
        return {key for candidate in model.candidates for key in candidate}

    assert keys(**tabular_pipeline("classifier")[1].get_params()) == keys()
    assert keys() - keys(estimator=MLPClassifier((7,))) == {"hidden_layer_sizes"}
    assert keys(candidates=[{"alpha": 1, "tol": 1}], estimator__alpha=2) == {"tol"}


def test_an_unknown_parameter():
    with pytest.raises(ValueError, match="loss"):
        tabular_pipeline("classifier", loss="huber")
    with pytest.raises(ValueError, match="'loss' parameter"):
        tabular_pipeline("regressor", loss="hubert").fit(X, NOISE)


def test_trials_end_where_they_stop_helping():
    model = tabular_pipeline("regressor", 0).fit(X[:300], X.x[:300] + NOISE[:300])
    errors = model[1].validation_errors_
    assert np.isfinite(errors[0]) and np.isinf(errors[-1])


def test_without_refit_the_trials_are_the_networks():
    network = MLPRegressor(learning_rate="cosine", max_iter=2)
    model = EnsembleRegressor(network, [{"alpha": 1e4}, {}], n_networks=2, random_state=0)
    for refit, rows in (("auto", 3000), (False, 2400)):
        model.set_params(refit=refit).fit(X[["x"]], X.x)
        assert [each.t_ for each in model.estimators_] == [2 * rows] * 2


def test_one_progress_bar(capsys):
    tabular_pipeline("classifier", 0, progress=True, **SMALL).fit(X[:50], X.x[:50] > 0)
    shown = capsys.readouterr().err
    assert "network" in shown and "epoch" not in shown


QUICK_RECIPE = {"model__candidates": [{"max_iter": 30}], "model__n_networks": 1}


def test_screening_serves_every_target():
    X = np.random.default_rng(0).normal(size=(700, 130))
    encoder = tabular_pipeline("regressor")["encoder"].fit(X, X[:, :10])
    assert encoder.kinds_[:10] == ["number"] * 10
    band = tabular_pipeline("regressor", loss="quantile")["encoder"]
    assert band.fit(X, 2 * X[:, 0] + np.exp(X[:, 1] / 2) * X[::-1, 2]).kinds_[1] == "number"


def test_predicted_claims_add_up():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    y = rng.poisson(0.03 * np.exp(X[:, 0] / 2)) * rng.gamma(1, 1000, 4000)
    model = tabular_pipeline("regressor", 0, loss="tweedie")
    model.fit(X[:2000], y[:2000])
    assert model.predict(X[:2000]).mean() == pytest.approx(y[:2000].mean(), rel=0.05)
    assert model.predict(X[2000:]).mean() == pytest.approx(y[:2000].mean(), rel=0.2)
    with pytest.raises(ValueError, match=r"y has -1\b"):
        model.fit(X[:100], [-1] + [500] * 99)


def test_a_weights_unit_and_a_weightless_target_change_nothing():
    X = np.random.default_rng(0).normal(size=(200, 2))
    weights = np.arange(200) % 3
    model = tabular_pipeline("regressor").set_params(**QUICK_RECIPE)
    model.set_params(model__estimator__random_state=3)
    want = model.fit(X, X[:, 0], weights).predict(X)
    model.fit(X, np.where(weights, X[:, 0], -1e20), weights * 2.0**-20)
    np.testing.assert_array_equal(model.predict(X), want)
