"""From the numbers and categories of a table to the input of a network."""

import pickle
from datetime import date, datetime, time

import numpy as np
import pandas as pd
import polars as pl
import sklearn
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn.tabular import TableEncoder

FLAGS = [True, False, None, True, True, False]
WORDS = ["b", "a", None, "b", "a", None]
DAYS = [date(2024, 3, 1), date(1969, 12, 31), None, date(2024, 3, 4)]
MOMENTS = [day and datetime.combine(day, time(6, 30)) for day in DAYS]


def frame(values):
    if isinstance(values, pd.Series | pl.Series):
        return values.to_frame("c")
    return np.array(values, object)[:, None]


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
