"""Frames as users have them."""

from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from columns import DAYS, FLAGS, MOMENTS, WORDS, frame
from numpy.testing import assert_array_equal

from fastnn.tabular import PiecewiseLinearEncoder, TableEncoder
from fastnn.tabular._reader import Table, TableReader

NUMBERS = [3, 1, None, 20, 1, 7]
SPANS = [n and timedelta(seconds=n) for n in NUMBERS]


@pytest.fixture(autouse=True, params=[0, 100], ids=["many rows", "few rows"])
def few_rows(request, monkeypatch):
    monkeypatch.setattr("fastnn.tabular._columns.MOST_ROWS_AS_LISTS", request.param)


def as_read(values):
    return TableReader().fit_read(frame(values)).numbers


def floats(*columns):
    return np.array(columns, np.float64).T


@pytest.mark.parametrize(
    "values",
    [
        NUMBERS,
        *(
            pd.Series(NUMBERS, dtype=t)
            for t in ("f4", "Int8", "UInt64", "Float32", "O", "int8[pyarrow]")
        ),
        pd.Series(NUMBERS, dtype="Sparse[float]"),
        *(
            pl.Series(NUMBERS).cast(t)
            for t in (pl.Int16, getattr(pl, "Int128", pl.Int64), pl.Decimal(9, 2), pl.String)
        ),
        [pd.NA if n is None else Decimal(n) for n in NUMBERS],
        [" " if n is None else f"{n}.0" for n in NUMBERS],
        [n and time(0, 0, n) for n in NUMBERS],
        pl.Series([n and time(0, 0, n) for n in NUMBERS]),
        SPANS,
        pd.Series(SPANS),
        pd.Series(SPANS, dtype="duration[us][pyarrow]"),
        [n and f"00:00:{n:02}" for n in NUMBERS],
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
        pd.Series(
            ["2", "1", None, "2", "1", None],
            dtype=pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())),
        ),
        pd.Series(WORDS, dtype=pd.ArrowDtype(pa.string())),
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
        pd.Series(MOMENTS).dt.tz_localize("UTC"),
        pd.Series(MOMENTS, dtype="timestamp[us][pyarrow]"),
        pl.Series(MOMENTS),
        pl.Series(MOMENTS).dt.replace_time_zone("UTC"),
    ],
)
def test_dates(values):
    seconds = [moment and moment.replace(tzinfo=UTC).timestamp() for moment in MOMENTS]
    parts = floats(seconds, [61, 365, None, 64], [4, 2, None, 0], [6.5, 6.5, None, 6.5])
    assert_array_equal(as_read(values), parts)


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        pl.Series(DAYS),
        [d and str(d) for d in DAYS],
        *(pd.Series(DAYS, dtype=f"date{bits}[pyarrow]") for bits in (32, 64)),
    ],
)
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
        pd.Series([[1], [2]], dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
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


TABLE = {"Size": NUMBERS, "word": WORDS, "id": list("uvwxyz"), "flag": FLAGS}


def assert_same(table, expected):
    assert_array_equal(table.numbers, expected.numbers)
    assert_array_equal(table.codes, expected.codes)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "new",
    [
        TABLE,
        dict(reversed(TABLE.items())),
        {"extra": WORDS} | TABLE,
        {name: values for name, values in TABLE.items() if name != "id"},
        {f" {name.upper()}": values for name, values in reversed(TABLE.items())},
    ],
)
def test_columns_are_matched_by_label(library, new):
    reader = TableReader()
    expected = reader.fit_read(pd.DataFrame(TABLE))
    assert_same(reader.read(library(new)), expected)


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [2020, "a", 1.5, ("b", 1)]])
def test_labels_need_not_be_text(labels):
    X, reader = pd.DataFrame(TABLE).set_axis(labels, axis=1), TableReader()
    expected = reader.fit_read(X)
    assert_same(reader.read(X.iloc[:, ::-1]), expected)
    assert_same(reader.read(X.iloc[:, ::-1].rename(columns=str)), expected)


@pytest.mark.parametrize("names", [["word", "flag"], ["Size", "word", "Size", "flag"]])
def test_a_lost_or_doubled_column_is_named(names):
    X = pd.DataFrame(TABLE)
    with pytest.raises(ValueError, match=r"several of \['Size'\]"):
        TableReader().fit(X).read(X[names])


def test_an_array_is_matched_by_position():
    X, reader = pd.DataFrame(TABLE), TableReader()
    expected = reader.fit_read(X)
    with pytest.warns(UserWarning, match="feature names"):
        assert_same(reader.read(X.to_numpy()), expected)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_row_alone_is_read_as_in_its_table(library):
    columns = TABLE | {"day": [*MOMENTS, *MOMENTS[:2]], "age": ["<1", "5", "6", "<1", "7", None]}
    X, reader = library.DataFrame(columns), TableReader()
    whole = reader.fit_read(X)
    for i in range(len(X)):
        row = reader.read(library.DataFrame({name: [v[i]] for name, v in columns.items()}))
        assert_same(row, Table(whole.numbers[[i]], whole.codes[[i]]))


def test_float64_columns_are_not_copied():
    X = pd.DataFrame(np.eye(200))
    assert np.shares_memory(TableReader().fit_read(X).numbers, X.to_numpy())


def test_format_1_reads_as_it_did():
    state = {
        "kinds_": ["number as text", "date as text", "date", "category"],
        "n_features_in_": 4,
        "one_hot_": [["02", "North", "north"]],
        "numbers_": PiecewiseLinearEncoder().fit(np.eye(9)),
    }
    encoder = TableEncoder()
    encoder.__setstate__(state | {"_format": 1, "_names": list(state)})
    tokyo = datetime(1970, 1, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo"))
    rows = [["1,234", "03/25/2020", tokyo, " North"], [" 2.5", "1970-01-02 ", None, "north"]]
    table = encoder.reader_.read([*rows, ["90+", None, None, 2]])
    assert_array_equal(
        table.numbers[:, [0, 1, 8]], floats([None, 2.5, None], [None, 86400, None], [3, None, None])
    )
    assert table.codes.tolist() == [[-1], [2], [-1]]


def test_codes_too_long_for_float64_stay_apart():
    codes = [[str(8944500000000000000 + k % 30)] for k in range(120)]
    encoded = TableEncoder().fit_transform(codes)
    assert encoded.shape[1] == 30 and (encoded.sum(axis=0) == 4).all()


def test_an_amount_may_have_a_currency_and_a_factor():
    amounts = TableEncoder().fit_transform([[f"${n}K"] for n in range(100, 200)])
    assert (amounts == TableEncoder().fit_transform([[n] for n in range(100, 200)])).all()
