"""Tables whose signal is easy to lose, or whose encoding is large."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import peak_bytes
from scipy import sparse

from fastnn import MLPClassifier, tabular_pipeline
from fastnn.tabular import EnsembleClassifier, TableEncoder, _encoder

QUICK = {"max_iter": 10, "hidden_layer_sizes": (16,), "activation": "relu"}


def words(codes):
    return np.char.add("w", codes.astype(str))


def held_out_score(model, X, y):
    n = len(y) * 3 // 4
    return model.fit(X[:n], y[:n]).score(X[n:], y[n:])


@pytest.mark.parametrize("spelled", [words, np.asarray], ids=["text", "whole numbers"])
def test_a_thousand_postcodes(spelled):
    rng = np.random.default_rng(0)
    codes = rng.integers(1000, size=12_000)
    X = pd.DataFrame({"postcode": spelled(10_000 + codes), "x": rng.normal(size=len(codes))})
    y = rng.normal(size=1000)[codes] + 0.3 * X.x
    assert held_out_score(tabular_pipeline("regressor", 0, **QUICK), X, y) > 0.97


def test_more_categories_than_there_are_outputs():
    rng = np.random.default_rng(0)
    codes = rng.integers(2000, size=(20_000, 10))
    y = rng.normal(size=2000)[codes[:, 7]]
    model = tabular_pipeline("regressor", 0, **QUICK).set_params(encoder__max_total_categories=50)
    assert held_out_score(model, pd.DataFrame(words(codes)), y) > 0.95
    assert model[0].n_features_out_ == 50 + 1  # Only one column's means predict anything.


def test_a_rare_class_that_one_category_marks():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(10_000, 8))).add_prefix("x")
    X["word"] = words(rng.integers(10, size=len(X)))
    y = np.where(X.x0 + rng.normal(size=len(X)) > 0, "a", "b")
    rare = np.arange(0, len(X), 186)
    X.loc[rare, "word"], y[rare] = "mark", "c"
    model = tabular_pipeline("classifier", 0).fit(X[:5000], y[:5000])
    assert (y[:5000] == "c").sum() == 27
    assert (model.predict(X.iloc[rare[27:]]) == "c").mean() > 0.9


def test_a_small_difference_of_two_columns():
    common, gap = np.random.default_rng(0).normal(size=(2, 2000))
    X = np.c_[common, common + 0.03 * gap]
    model = tabular_pipeline("regressor", 0, **QUICK | {"max_iter": 30})
    assert held_out_score(model, X, gap) > 0.95


def test_four_useful_columns_among_many():
    X = np.random.default_rng(0).normal(size=(2000, 500))
    y = X[:, 10] * X[:, 499] + np.sin(2 * X[:, 2]) + (X[:, 3] > 0) > 0.5
    model = tabular_pipeline("classifier", 0, **QUICK | {"max_iter": 20})
    assert held_out_score(model, X, y) > 0.9
    kept = np.flatnonzero(np.equal(model[0].kinds_, "number"))
    assert {2, 3, 10, 499} <= set(kept) and len(kept) < 8


def test_many_weak_columns_all_stay():
    X = np.random.default_rng(0).normal(size=(1500, 300))
    encoder = TableEncoder(target="numbers").fit(X, X.sum(axis=1) + 5 * X[:, 0])
    assert len(encoder.kept_numbers_) == 300


def test_useless_categories_leave_a_wide_table():
    codes = np.random.default_rng(0).integers(3, size=(600, 200))
    encoder = TableEncoder(target="classes").fit(words(codes), codes[:, 5] == 1)
    names = encoder.get_feature_names_out().tolist()
    assert "x5_w1" in names and len(names) < 10


@pytest.mark.parametrize("n_numbers", [12, 13, 40])
def test_one_more_number_does_not_make_the_encoding_dense(n_numbers):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(words(rng.integers(200, size=(1500, 50)))).add_prefix("t")
    X = X.join(pd.DataFrame(rng.normal(size=(1500, n_numbers))).add_prefix("x"))
    encoder = TableEncoder(tabular_pipeline("regressor")[0].numbers)
    assert sparse.issparse(encoder.fit_transform(X))


@pytest.mark.parametrize("n_categories", [3, 1000], ids=["dense", "sparse"])
def test_a_large_encoding_is_never_held(n_categories, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(40_000, 16))).add_prefix("x")
    X = X.assign(**{name: words(rng.integers(n_categories, size=len(X))) for name in "ab"})
    y = np.sin(2 * X.x0)
    model = tabular_pipeline("regressor", 0, **QUICK | {"max_iter": 3})
    model.set_params(model__n_networks=1, model__candidates=[{}, {"alpha": 1}])
    monkeypatch.setattr(_encoder, "HELD_BYTES", 0)
    whole = 4 * len(X) * 1024
    assert peak_bytes(lambda: model.fit(X, y)) < whole / 2
    assert peak_bytes(lambda: model.predict(X)) < whole / 2
    assert model.score(X, y) > 0.9
    assert_allclose(
        model.predict(X)[-99:], model[1].predict(model[0].transform(X[-99:])), atol=1e-6
    )


def test_labels_of_many_classes_come_in_blocks():
    y = np.arange(1000).repeat(2)
    network = MLPClassifier((4,), learning_rate="cosine", max_iter=1)
    model = EnsembleClassifier(network, n_networks=2, random_state=0).fit(y[:, None] / 500, y)
    X = np.linspace(0, 2, 60_000, dtype=np.float32)[:, None]
    assert peak_bytes(lambda: model.predict(X)) < 4 * len(X) * 1000 / 2
    assert_array_equal(model.predict(X)[::500], model.predict_proba(X[::500]).argmax(axis=1))
