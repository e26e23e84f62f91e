"""Held-out rows keep a model honest: on copies, groups, time, few rows, rare events and codes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, LeavePOut, TimeSeriesSplit
from sklearn.multioutput import MultiOutputClassifier

from fastnn import tabular_pipeline
from fastnn.tabular import TableEncoder
from fastnn.tabular._held_out import Splitter
from fastnn.tabular._targets import weighted


def recipe(task, **settings):
    """The recipe without its larger candidates, which only cost time on these noisy tables."""
    model = tabular_pipeline(task, 0, **settings)
    return model.set_params(model__candidates=model[1].candidates[:3], model__n_networks=3)


def normal(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(rows, columns))


def folds_of(X, y, cv=None):
    return Splitter(X, weighted(y), np.random.default_rng(0), cv=cv).split([X]).folds


@pytest.mark.parametrize("copies", [1, 2, 4])
def test_copies_of_rows_do_no_harm(copies):
    rng, X = normal(5600, 8)
    y = rng.random(len(X)) < expit(X[:, 0] + X[:, 1] / 2)
    X = pd.DataFrame(X).add_prefix("x").assign(id=[f"id{i}" for i in range(len(X))])
    model = recipe("classifier").fit(pd.concat([X[:600]] * copies), np.tile(y[:600], copies))
    assert metrics.log_loss(y[600:], model.predict_proba(X[600:])) < 0.605
    assert model[0].kinds_[-1] == "unused"


@pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_copies_stay_on_one_side(kind):
    rng, X = normal(300, 11)
    if kind is not sparse.csr_array:
        X[:, 0], X[::3, 1] = 1e18, np.nan
    rows = rng.integers(300, size=700)
    folds = folds_of(kind(X[rows]), rows % 3)
    assert_array_equal(np.sort(np.concatenate([test for _, test in folds])), np.arange(700))
    assert not any(set(rows[train]) & set(rows[test]) for train, test in folds)


def test_rows_that_are_equal_by_nature_are_not_copies():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(400, 3))
    for y in (X[:, 0], rng.integers(2, size=400)):
        assert all(len(np.unique(X[train], axis=0)) == 8 for train, _ in folds_of(X, y))


@pytest.mark.parametrize("cv", [None, GroupKFold()])
def test_patients_with_ten_rows_each(cv):
    rng, traits = normal(1300, 6)
    patients = np.arange(1300).repeat(10)
    X = pd.DataFrame(traits[patients, :5]).add_prefix("trait")
    X = X.assign(dose=rng.normal(size=len(X)), name=[f"P{i}" for i in patients])
    y = X.trait0 + X.trait1 / 2 + X.dose + traits[patients, 5] + 0.3 * rng.normal(size=len(X))
    model = recipe("regressor", cv=cv).fit(X[:3000], y[:3000], groups=X.name[:3000])
    error = metrics.mean_squared_error(y[3000:], model.predict(X[3000:]))
    assert model.score(X[3000:], y[3000:]) > 0.61  # The truth has 0.68.
    assert model[1].validation_loss_ == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize(
    ("cv", "groups", "cause"),
    [
        (None, [1] * 20, "at least two groups"),
        (None, [1, 2], "inconsistent numbers"),
        (GroupKFold(), None, "'groups'"),
        ("time", None, "Expected.*cv"),
        ([([], [0])], None, "no rows to train on"),
        ([([0], [20])], None, "does not fit the 20 rows"),
        ([([True], [False])], None, "does not fit the 20 rows"),
        (LeavePOut(5), None, "more than 1000 splits"),
        (None, np.eye(20), "one label for each row"),
    ],
)
def test_bad_groups_or_splits(cv, groups, cause):
    _, X = normal(20, 2)
    with pytest.raises(ValueError, match=cause):
        recipe("regressor", cv=cv).fit(X, X[:, 0], groups=groups)


def test_a_time_series_split_learns_the_last_year():
    rng, levels = normal(20, 1)
    month, shop = np.arange(66).repeat(20), np.tile(np.arange(20), 66)
    dates = pd.date_range("2015-01-01", periods=66, freq="MS")
    X = pd.DataFrame({"month": dates[month], "shop": [f"s{i}" for i in shop]})
    y = month + 10 * np.sin(month * np.pi / 6) + 10 * levels[shop, 0] + rng.normal(0, 3, len(X))
    past, early = month < 60, month < 48
    split = recipe("regressor", cv=TimeSeriesSplit()).fit(X[past], y[past])
    held = recipe("regressor").fit(
        X[early], y[early], X_val=X[past & ~early], y_val=y[past & ~early]
    )
    errors = [metrics.root_mean_squared_error(y[~past], m.predict(X[~past])) for m in (split, held)]
    assert errors[0] < 0.6 * errors[1]


def test_target_means_come_from_the_past():
    y = np.arange(600.0)[:, None]
    for train, test in folds_of(y, y, cv=TimeSeriesSplit()):
        assert train.max() < max(test.min(), 100)  # The first hundred rows have no past.


@pytest.mark.parametrize(
    "loss", ["log_loss", "squared_error", "absolute_error", "poisson", "gamma"]
)
def test_noise_gives_about_the_constant(loss):
    rng, X = normal(4100, 10)
    y = rng.random(len(X)) < 0.3 if loss == "log_loss" else rng.gamma(1, size=len(X))
    if loss == "log_loss":
        predicted = recipe("classifier").fit(X[:100], y[:100]).predict_proba(X[100:])[:, 1]
    else:
        predicted = recipe("regressor", loss=loss).fit(X[:100], y[:100]).predict(X[100:])
    name = {"log_loss": loss, "poisson": "mean_poisson_deviance", "gamma": "mean_gamma_deviance"}
    metric = getattr(metrics, name.get(loss, f"mean_{loss}"))
    constant = (np.median if loss == "absolute_error" else np.mean)(y[:100])
    assert metric(y[100:], predicted) < 1.03 * metric(y[100:], np.full(4000, constant))


def test_300_rows_give_about_a_logistic_regressions_log_loss():
    rng, X = normal(10_300, 20)
    y = rng.random(len(X)) < expit(X[:, 0] - X[:, 1] - 1)
    model = recipe("classifier").fit(X[:300], y[:300])
    linear = LogisticRegression().fit(X[:300], y[:300])
    ours, theirs = (metrics.log_loss(y[300:], m.predict_proba(X[300:])) for m in (model, linear))
    assert ours < 1.03 * theirs
    assert model[1].baseline_loss_ == pytest.approx(
        metrics.log_loss(y[:300], [y[:300].mean()] * 300)
    )


def test_a_band_covers_its_share():
    covered = []
    for seed in range(3):
        rng, X = normal(3300, 8, seed)
        y = X[:, 0] + rng.normal(size=len(X))
        model = recipe("regressor", loss="quantile", quantile=[0.05, 0.95]).fit(X[:300], y[:300])
        low, high = model.predict(X[300:]).T
        covered.append(np.mean((low <= y[300:]) & (y[300:] <= high)))
    assert 0.87 < np.mean(covered) < 0.93


def test_rare_claims():
    rng, X = normal(60_000, 8)
    y = rng.gamma(rng.poisson(0.05 * np.exp(0.4 * X[:, 0])), 2000)
    predicted = recipe("regressor", loss="tweedie").fit(X[:10_000], y[:10_000]).predict(X[10_000:])
    assert metrics.d2_tweedie_score(y[10_000:], predicted, power=1.5) > 0.01
    assert predicted.mean() == pytest.approx(y[:10_000].mean(), rel=0.05)


def test_a_balanced_rare_class():
    rng, X = normal(120_000, 5)
    y = rng.random(len(X)) < expit(X[:, 0] - 7)
    model = recipe("classifier", class_weight="balanced").fit(X[:20_000], y[:20_000])
    assert metrics.recall_score(y[20_000:], model.predict(X[20_000:])) > 0.5


@pytest.fixture(scope="module")
def credit():
    rng = np.random.default_rng(0)
    income, branch, job = rng.integers(50, 250, 4000), *rng.integers([[40], [4]], size=(2, 4000))
    X = pd.DataFrame({"income": income * 1.0, "branch": branch, "job": [f"j{i}" for i in job]})
    y = rng.random(len(X)) < expit((100 - income) / 60 + rng.normal(size=40)[branch] + job / 3 - 1)
    return recipe("classifier").fit(X, y), X


def test_only_a_code_is_a_category(credit):
    model, X = credit
    assert model[0].kinds_ == ["number", "code", "category"]
    risk = model.predict_proba(X)[:, 1]
    assert_allclose(model.predict_proba(X.assign(income=X.income + 0.01))[:, 1], risk, atol=1e-3)
    curve = partial_dependence(model, X[:500], ["income"], grid_resolution=30)["average"][0]
    assert np.abs(np.diff(curve, 2)).max() < 0.02
    assert curve.mean() == pytest.approx(risk[:500].mean(), abs=0.02)


@pytest.mark.filterwarnings("ignore:Column 'job' has only")
@pytest.mark.parametrize("new", [{"job": "other"}, {"branch": 20.5}])
def test_a_new_category_gets_an_average_answer(credit, new):
    model, X = credit
    mean = model.predict_proba(X)[:, 1].mean()
    assert model.predict_proba(X.assign(**new))[:, 1].mean() == pytest.approx(mean, abs=0.04)


def test_a_model_keeps_only_the_labels_that_it_uses():
    rng, X = normal(2000, 200)
    X = pd.DataFrame(X).add_prefix("x")
    X["email"] = [f"user{i}@example.com" for i in rng.integers(900, size=len(X))]
    model = recipe("regressor", max_iter=2).fit(X, X.x0)
    assert b"example.com" not in pickle.dumps(model)
    assert_array_equal(model.predict(X.drop(columns="email")), model.predict(X))
    few = TableEncoder(target="numbers", max_categories=5).fit(X[["x1", "email"]], X.x0)
    assert len(few.reader_.labels_[0]) == 5


def test_rounding_noise_is_no_signal():
    rng, X = normal(1000, 1)
    X = np.c_[50 + X, rng.choice([0.3, float(np.float32(0.3))], 1000)]
    model = recipe("regressor").fit(X, X[:, 0])
    assert_array_equal(model.predict(X + np.array([0, 0.01])), model.predict(X))


def test_validation_weights():
    rng, X = normal(600, 2)
    y = X[:, 0] + rng.normal(size=600)
    model = recipe("regressor").fit(X[:200], y[:200], X_val=X[200:400], y_val=y[200:400])
    y[400:] = -y[400:]
    weights = {"sample_weight_val": 7 * (np.arange(400) < 200)}
    again = clone(model).fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:], **weights)
    assert_array_equal(again.predict(X), model.predict(X))


def test_a_validation_target_that_missed_a_transformation_is_refused():
    rng, X = normal(400, 2)
    y = np.exp(10 + X[:, 0] + rng.normal(size=400))
    model = TransformedTargetRegressor(recipe("regressor"), func=np.log, inverse_func=np.exp)
    with pytest.raises(ValueError, match="y_val is on quite another scale"):
        model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    model.fit(X[:300], y[:300], X_val=X[300:], y_val=np.log(y[300:]))


def test_a_validation_set_of_later_rows_is_welcome():
    time = np.arange(400.0)[:, None]
    model = recipe("regressor").fit(
        time[:200], time[:200, 0], X_val=time[200:], y_val=time[200:, 0]
    )
    assert model.score(time[:200], time[:200, 0]) > 0.9


def test_several_labels_a_row():
    _, X = normal(200, 2)
    with pytest.raises(ValueError, match="MultiOutputClassifier"):
        recipe("classifier").fit(X, X > 0)
    assert MultiOutputClassifier(recipe("classifier")).fit(X, X > 0).score(X, X > 0) > 0.9


def test_callbacks_are_called():
    callback = pytest.importorskip("sklearn.callback")
    _, X = normal(100, 2)
    model, monitor = recipe("regressor"), callback.ScoringMonitor(scoring="r2")
    expected = model.fit(X, X[:, 0]).score(X, X[:, 0])
    model.set_callbacks(monitor).fit(X, X[:, 0])
    assert [row["r2"] for row in monitor.get_logs().data] == [expected]


def test_a_very_common_row_is_no_copy():
    ages = np.random.default_rng(3).choice([*map(str, range(1, 90)), *["<1", "90+"] * 11], 600)
    y = np.array([{"<1": 120, "90+": -30}.get(age) or int(age) for age in ages])
    X = np.column_stack([ages, y > 50]).astype(object)
    model = tabular_pipeline("regressor", random_state=0).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.98
