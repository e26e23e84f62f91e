"""Frames as users have them."""

import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn.tabular import TableEncoder

NUMBERS = [3, 1, None, 20, 1, 7]
FLAGS = [True, False, None, True, True, False]
WORDS = ["b", "a", None, "b", "a", None]
DAYS = [date(2024, 3, 1), date(1969, 12, 31), None, date(2024, 3, 4)]
MOMENTS = [day and datetime.combine(day, time(6, 30)) for day in DAYS]
SPANS = [n and timedelta(seconds=n) for n in NUMBERS]


def frame(values):
    if isinstance(values, pd.Series | pl.Series):
        return values.to_frame("c")
    return np.array(values, object)[:, None]


def as_read(values):
    """The numbers or the ones that the encoder makes of a column."""
    return TableEncoder(FunctionTransformer()).fit_transform(frame(values))


def floats(*columns):
    return np.array(columns, np.float32).T


@pytest.mark.parametrize(
    "values",
    [
        NUMBERS,
        *(pd.Series(NUMBERS, dtype=t) for t in ("f4", "Int8", "UInt64", "Float32", "O")),
        pd.Series(NUMBERS, dtype="Sparse[float]"),
        *(pl.Series(NUMBERS).cast(t) for t in (pl.Int16, pl.Int128, pl.Decimal(9, 2), pl.String)),
        [pd.NA if n is None else Decimal(n) for n in NUMBERS],
        [" " if n is None else f"{n}.0" for n in NUMBERS],
        [n and time(0, 0, n) for n in NUMBERS],
        pl.Series([n and time(0, 0, n) for n in NUMBERS]),
        SPANS,
        pd.Series(SPANS),
        pl.Series(SPANS),
    ],
)
def test_numbers(values):
    assert_array_equal(as_read(values), floats(NUMBERS))


@pytest.mark.parametrize(
    "values", [FLAGS, pd.Series(FLAGS), pd.Series(FLAGS, dtype="boolean"), pl.Series(FLAGS)]
)
def test_booleans(values):
    assert_array_equal(as_read(values), floats(FLAGS))


@pytest.mark.parametrize(
    "values",
    [
        WORDS,
        ["b", "a", np.nan, "b", "a", pd.NA],
        [b"b", b"a", b"", b"b", b"a", pd.NaT],
        ["b", 99.0, None, "b", 99, ""],
        *(pd.Series(WORDS, dtype=t) for t in (None, "O", "string", "category")),
        pd.Series([2, 1, None, 2, 1, None], dtype="category"),
        pd.cut(pd.Series([2, 1, None, 2, 1, None]), 2),
        *(pl.Series(WORDS, dtype=t) for t in (pl.String, pl.Categorical, pl.Enum(["a", "b"]))),
    ],
)
def test_categories(values):
    groups = {tuple(np.flatnonzero(column)) for column in as_read(values).T}
    assert groups == {(0, 3), (1, 4), (2, 5)}


@pytest.mark.parametrize(
    "values",
    [
        MOMENTS,
        [moment and moment.isoformat() for moment in MOMENTS],
        [moment and moment.replace(tzinfo=UTC) for moment in MOMENTS],
        [np.datetime64(moment, "ns") for moment in MOMENTS],
        *(pd.Series(MOMENTS, dtype=t) for t in ("M8[ns]", "M8[s]")),
        pd.Series(MOMENTS).astype(object),
        pd.Series(MOMENTS).dt.to_period("min"),
        pd.Series(MOMENTS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pl.Series(MOMENTS),
        pl.Series(MOMENTS).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
    ],
)
def test_dates(values):
    seconds = [moment and moment.replace(tzinfo=UTC).timestamp() for moment in MOMENTS]
    parts = floats(seconds, [61, 365, None, 64], [4, 2, None, 0], [6.5, 6.5, None, 6.5])
    assert_array_equal(as_read(values), parts)


@pytest.mark.parametrize("values", [DAYS, pl.Series(DAYS), [d and str(d) for d in DAYS]])
def test_days(values):
    assert_array_equal(as_read(values)[:, 2:], floats([4, 2, None, 0], [0, 0, None, 0]))


def test_markers_among_numbers_in_text_are_missing():
    assert_array_equal(as_read([*map(str, range(30)), "?"]), floats([*range(30), None]))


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


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([[1], [2]]),
        pd.Series([{"a": 1}, "b"]),
        pd.Series([(1, 2), (1, 2)]),
        pd.Series([1j, 2j]),
        pd.Series([object(), None]),
        pd.Series([10**400, 1] * 2 + list(range(30)), dtype=object),
        pl.Series([[1], [2]]),
        pl.Series([{"a": 1}, {"a": 2}]),
        pd.Series([None, None]),
        pd.Series(["only", "rare"]),
    ],
)
def test_an_unusable_column_is_named(values):
    with pytest.raises((TypeError, ValueError), match="'culprit'"):
        TableEncoder().fit(values.to_frame("culprit"))


@pytest.mark.parametrize(
    ("train", "new"), [(NUMBERS, WORDS), (NUMBERS, MOMENTS), (MOMENTS, NUMBERS), (MOMENTS, WORDS)]
)
def test_a_column_that_changes_its_kind_is_named(train, new):
    encoder = TableEncoder().fit(pd.DataFrame({"culprit": train}))
    with pytest.raises(ValueError, match="'culprit'"):
        encoder.transform(pd.DataFrame({"culprit": new}))


def test_reordered_columns_are_refused():
    X = pd.DataFrame({"a": NUMBERS, "b": WORDS})
    with pytest.raises(ValueError, match="same order"):
        TableEncoder().fit(X).transform(X[["b", "a"]])


def test_frame_output():
    X = pd.DataFrame({"a": FLAGS, "b": WORDS})
    with sklearn.config_context(transform_output="pandas"):
        out = TableEncoder().fit_transform(X)
    assert list(out) == ["a", "a_missing", "b_<missing>", "b_a", "b_b"]


@parametrize_with_checks([TableEncoder()])
def test_conventions(estimator, check):
    check(estimator)
