"""From the numbers and categories of a table to the input of a network."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from columns import FLAGS, MOMENTS, WORDS, frame
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn.tabular import TableEncoder, tabular_pipeline


def test_new_and_rare_categories_are_zeros():
    encoder = TableEncoder(max_categories=2).fit(frame(list("aaabbbccd")))
    assert encoder.transform(frame([*"bcdz", None])).tolist() == [[0, 1]] + [[0, 0]] * 4


def test_dtypes_may_differ_at_prediction():
    train = pd.DataFrame(
        {
            "code": pd.Categorical([1, 1, 2, 2]),
            "number": [1, 2, 3, 4],
            "word": list("aabb"),
            "day": pd.Series(MOMENTS),
            "empty": np.nan,
        }
    )
    encoder = TableEncoder().fit(train)
    new = {"code": [2.0], "number": [None], "word": [np.nan], "day": [np.nan], "empty": ["text"]}
    for library in (pd, pl):
        ones = encoder.transform(library.DataFrame(new))[0] != 0
        assert encoder.get_feature_names_out()[ones].tolist() == [
            *(f"day_{part}_missing" for part in ("time", "day_of_year", "weekday", "hour")),
            "code_2",
        ]


def test_an_id_column_leaves_no_trace():
    X = pd.DataFrame({"id": [f"user{i}" for i in range(100_000)], "x": np.arange(100_000) % 2})
    encoder = TableEncoder()
    assert encoder.fit_transform(X).shape == (100_000, 1)
    assert len(pickle.dumps(encoder)) < 2000


def test_many_categories_give_a_sparse_matrix():
    X = pd.DataFrame({"flag": np.arange(400) % 2, "word": [f"w{i % 200:03}" for i in range(400)]})
    out = TableEncoder().fit_transform(X)
    assert sparse.issparse(out)
    assert out.dtype == np.float32
    assert_array_equal(out.toarray()[:, 1:], np.tile(np.eye(200), (2, 1)))


def test_frame_output():
    X = pd.DataFrame({"a": FLAGS, "b": WORDS})
    with sklearn.config_context(transform_output="pandas"):
        out = TableEncoder().fit_transform(X)
    assert list(out) == ["a", "a_missing", "b_<missing>", "b_a", "b_b"]


@parametrize_with_checks([TableEncoder()])
def test_conventions(estimator, check):
    check(estimator)


def test_whole_numbers_that_repeat_are_also_categories():
    code = np.arange(160) % 20
    X = np.c_[code, code + 0.5, np.arange(160), code % 17]
    encoder = TableEncoder(whole_numbers=True).fit(X)
    assert list(encoder.whole_numbers_) == [0]
    assert encoder.get_feature_names_out()[-20:].tolist() == [f"x0_{i}" for i in range(20)]
    new = np.tile([[19], [0], [3.5], [99], [np.nan]], 4)
    assert_array_equal(encoder.transform(new)[:, -20:], new[:, :1] == np.arange(20))


@pytest.mark.filterwarnings("error")
def test_the_whitened_block():
    X = np.random.default_rng(0).normal(size=(500, 3)) @ [[1, 1, 0], [0, 1, 9], [0, 0, 5]] + 1e9
    encoder = TableEncoder(whiten=True).fit(X)
    z = (X - X.mean(axis=0)) / X.std(axis=0)
    values, axes = np.linalg.eigh(np.cov(z.T))
    expected = z @ axes / np.sqrt(values + 0.01) @ axes.T
    assert_allclose(encoder.transform(X)[:, -3:], expected.clip(-4, 4), atol=1e-4)
    odd = np.array([[np.inf, -1e308, np.nan], [1e308, 0, 1], [np.nan] * 3])
    assert np.abs(encoder.transform(odd)).max() <= 4
    assert np.abs(encoder.fit_transform(odd)).max() <= 4


def test_target_means_shrink_and_do_not_leak():
    rng = np.random.default_rng(0)
    codes, noise = rng.integers(500, size=(2, 4000)), rng.normal(size=4000)
    effect = rng.normal(size=500)[codes[0]]
    X, y = np.char.add("w", codes.T.astype(str)), effect + noise
    encoder = TableEncoder(target="numbers", max_total_categories=1)
    trained, later = encoder.fit_transform(X, y), encoder.transform(X)
    assert encoder.get_feature_names_out()[0] == "x0_mean0"
    assert later.shape[1] == 2  # The second column tells nothing, so it gets no means.
    assert (
        abs(np.corrcoef(trained[:, 0], noise)[0, 1]) < 0.05 < np.corrcoef(later[:, 0], noise)[0, 1]
    )
    assert np.corrcoef(trained[:, 0], effect)[0, 1] > 0.9


def test_targets_without_weight_are_not_used():
    X, y = frame([f"w{i % 20}" for i in range(200)]), np.arange(200.0) % 20
    weights = np.arange(200) < 100
    model = tabular_pipeline("regressor", 0, max_iter=1).set_params(model__candidates=())
    first, second = (
        model.fit(X, each, weights)[0].transform(X) for each in (y, np.where(weights, y, -y))
    )
    assert "_mean0" in model[0].get_feature_names_out()[0]
    assert_array_equal(first, second)
