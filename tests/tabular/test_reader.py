"""Frames as users have them."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from fastnn.tabular._reader import TableReader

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
    return TableReader().fit_read(frame(values)).numbers


def floats(*columns):
    return np.array(columns, np.float64).T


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
    codes = TableReader().fit_read(frame(values)).codes[:, 0]
    groups = {tuple(np.flatnonzero(codes == code)) for code in range(3)}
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
        TableReader().fit(values.to_frame("culprit"))


@pytest.mark.parametrize(
    ("train", "new"), [(NUMBERS, WORDS), (NUMBERS, MOMENTS), (MOMENTS, NUMBERS), (MOMENTS, WORDS)]
)
def test_a_column_that_changes_its_kind_is_named(train, new):
    reader = TableReader().fit(pd.DataFrame({"culprit": train}))
    with pytest.raises(ValueError, match="'culprit'"):
        reader.read(pd.DataFrame({"culprit": new}))


def test_reordered_columns_are_refused():
    X = pd.DataFrame({"a": NUMBERS, "b": WORDS})
    with pytest.raises(ValueError, match="same order"):
        TableReader().fit(X).read(X[["b", "a"]])
