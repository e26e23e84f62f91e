"""The ensembles, and the whole recipe."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from problems import outputs, problem
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from fastnn import MLPClassifier, MLPRegressor, tabular_pipeline
from fastnn._common.stored import FORMAT
from fastnn.mlp._training import loop
from fastnn.tabular import EnsembleClassifier, EnsembleRegressor, _candidates

TASKS = ("classifier", "regressor")
QUICK = {"hidden_layer_sizes": 16, "learning_rate": "cosine", "learning_rate_init": 0.03}
CANDIDATES = [{"max_iter": 4}, {"max_iter": 5}]


def messy(rows, task, seed=0):
    """A frame, and a target that needs a step in a number, a category, a weekday and a gap."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "id": [f"{seed}-row{i}" for i in range(rows)],
            "amount": rng.lognormal(0, 4, rows),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "day": np.datetime64("2020-01-01") + rng.integers(0, 999, rows).astype("m8[D]"),
            "age": np.where(rng.random(rows) < 0.3, np.nan, rng.integers(18, 80, rows)),
            "constant": 5,
            "empty": np.nan,
        }
    )
    score = 1 * (X.amount > 1) + (X.colour == "red") + (X.day.dt.day_of_week > 4) + X.age.isna()
    y = score.map(lambda n: "high" if n > 1 else "low") if task == "classifier" else 1e9 + score
    return X, y.rename("outcome")


@pytest.fixture(scope="module", params=TASKS)
def fitted(request):
    X, y = messy(600, request.param)
    return tabular_pipeline(request.param, random_state=0).fit(X, y), X, y


def test_learns_a_messy_frame(fitted):
    model = fitted[0]
    assert model.score(*messy(500, TASKS[not is_classifier(model)], seed=1)) > 0.95


def test_polars_and_one_thread_give_the_same_bits(fitted):
    model, X, y = fitted
    other = pl.DataFrame({name: column.tolist() for name, column in X.items()})
    with threadpool_limits(1):
        again = clone(model).fit(other, pl.Series(y.tolist()))
    assert_array_equal(outputs(again, other), outputs(model, X))


def test_large_tables_train_in_turn_to_the_same_bits(monkeypatch):
    X, y = problem("number")
    model = EnsembleRegressor(MLPRegressor(**QUICK), CANDIDATES, random_state=0)
    expected = model.fit(X, y).predict(X)
    monkeypatch.setattr(_candidates, "SIDE_BY_SIDE_INPUTS", 0)
    assert_array_equal(model.fit(X, y).predict(X), expected)


def test_storage(fitted, tmp_path):
    model, X, _ = fitted
    joblib.dump(model, tmp_path / "model")
    data = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=data)
    assert all(name.startswith("fastnn.") for name in trusted)
    for loaded in (
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model"),
        skops.io.loads(data, trusted=trusted),
    ):
        assert_array_equal(outputs(loaded, X), outputs(model, X))
    assert model.__getstate__()["_format"] == model[0].__getstate__()["_format"] == FORMAT


def test_a_failed_fit_leaves_the_model(fitted):
    model, X, y = fitted
    before = outputs(model, X)
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit(X.assign(amount=-X.amount), y[:50])
    assert_array_equal(outputs(model, X), before)


def test_ctrl_c_stops_all_networks_and_leaves_the_model(fitted, monkeypatch):
    model, X, y = fitted
    before, calls = outputs(model, X), []

    def interrupted(*_):
        calls.append(1)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "next_rate", interrupted)
    with threadpool_limits(1), pytest.raises(KeyboardInterrupt):
        model.fit(X.assign(amount=-X.amount), y)
    assert len(calls) == 1
    assert_array_equal(outputs(model, X), before)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("y", "name"),
    [
        (pd.Series([1, None, 2], name="price"), "'price'"),
        (pd.Series([1, None, 2], dtype="Int8", name="price"), "'price'"),
        (pd.Series(["a", None, "b"], dtype="category", name="price"), "'price'"),
        (pd.DataFrame({"price": [1, None, 2]}), "'price'"),
        (pl.Series("price", ["a", None, "b"]), "'price'"),
        (["a", np.nan, "b"], "y"),
        (np.array([1, np.nan, 2]), "y"),
    ],
)
def test_a_missing_target_is_named(task, y, name):
    with pytest.raises(ValueError, match=f"target {name} has missing"):
        tabular_pipeline(task).fit([[1], [2], [3]], y)


@pytest.mark.filterwarnings("error")
def test_thirty_rows_and_a_class_with_one():
    x = np.arange(30.0)[:, None]
    y = ["low"] * 15 + ["high"] * 14 + ["lone"]
    model = tabular_pipeline("classifier", random_state=0).fit(x, y)
    assert model.classes_.tolist() == ["high", "lone", "low"]
    assert model.predict([[3], [20]]).tolist() == ["low", "high"]
    assert_allclose(model.predict_proba(x).sum(axis=1), 1, atol=1e-6)
    assert tabular_pipeline("regressor", random_state=0).fit(x, x[:, 0] ** 2).score(x, x**2) > 0.98


def test_the_fewest_rows():
    assert tabular_pipeline("classifier", 0).fit([[1], [2]], [7, 9]).predict([[2]]).tolist() == [9]
    assert tabular_pipeline("regressor", 0).fit([[1]], [1e-9]).predict([[5]]).tolist() == [1e-9]


@pytest.mark.parametrize("task", TASKS)
def test_rows_without_weight_do_not_count(task):
    x = np.tile([0, 1], 60)[:, None]
    y, weights = np.where(np.arange(120) < 40, x[:, 0], 1 - x[:, 0]), np.arange(120) < 40
    model = tabular_pipeline(task, random_state=0).fit(x, y, model__sample_weight=weights)
    assert_allclose(model.predict([[0], [1]]), [0, 1], atol=0.1)


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]])
def test_class_weights_go_by_label(labels):
    X, y = np.zeros((100, 1)), np.tile(labels, 50)
    network = MLPClassifier(**QUICK, max_iter=20, class_weight={labels[0]: 9})
    model = EnsembleClassifier(network, n_networks=1, random_state=0).fit(X, y)
    assert_allclose(model.predict_proba(X[:1]), [[0.9, 0.1]], atol=0.05)


def test_noise_gets_stronger_regularisation_than_signal():
    *columns, noise = np.random.default_rng(1).normal(size=(4, 300))
    X, y = np.transpose(columns), columns[0] * columns[1] + columns[2]
    clean, noisy = (
        tabular_pipeline("regressor", random_state=0).fit(X, target)[-1]
        for target in (y, y + 2 * noise)
    )
    assert clean.validation_errors_.argmin() > noisy.validation_errors_.argmin()
    assert min(network.input_l1 for network in noisy.estimators_) >= 2e-3


def test_grid_search():
    model = tabular_pipeline("classifier", 0).set_params(model__candidates=(), model__n_networks=1)
    grid = {"encoder__numbers__n_bins": [4], "model__estimator__alpha": [1e4, 0]}
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(*messy(200, "classifier"))
    assert search.best_params_["model__estimator__alpha"] == 0


def test_a_wrong_task():
    with pytest.raises(ValueError, match="'classifier', 'regressor'"):
        tabular_pipeline("classification")


def test_arrays_need_no_frame_library():
    program = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import fastnn

X = [[1, "a"], [2, "a"], [None, "b"]]
fastnn.tabular_pipeline("classifier").fit(X, [0, 1, 0]).predict(X)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@parametrize_with_checks(
    [
        EnsembleClassifier(MLPClassifier(**QUICK), CANDIDATES, n_networks=2),
        EnsembleRegressor(MLPRegressor(**QUICK), CANDIDATES, n_networks=2),
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "repeated rows fall into other batches"
        for kind in ("dense", "sparse")
    },
)
def test_conventions(estimator, check):
    check(estimator)
