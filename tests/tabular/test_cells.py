"""Awkward cells: free text, strays, near misses of dates and numbers, and very long values."""

import decimal
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastnn import tabular_pipeline
from fastnn.tabular import _numbers
from fastnn.tabular._reader import TableReader
from fastnn.tabular._text import MAX_CELL, tidy

pytestmark = pytest.mark.filterwarnings("error")

COUNTS = [str(n) for n in range(50)]
TIMES = pd.Series(pd.date_range("2019-02-07 17:45", periods=90, freq="101h"))
DAYS = TIMES.dt.strftime("%m/%d/%Y").tolist()


def frame(values):
    return pd.DataFrame({"x": np.arange(len(values), dtype=float), "culprit": values})


def numbers(values, reader=None):
    return (reader.read if reader else TableReader().fit_read)(frame(values)).numbers[:, 1:]


def sentences(n_rows, n_words, words=tuple(f"word{k}" for k in range(500)), space=" "):
    rng = np.random.default_rng(0)
    return [space.join(row) for row in rng.choice(words, (n_rows, n_words))]


@pytest.mark.parametrize(
    "texts",
    [
        sentences(400, 30) + sentences(20, 30),
        sentences(400, 6) + sentences(20, 6),
        sentences(200, 30) * 2,
        sentences(400, 40, [chr(0x4E00 + k) for k in range(500)], space=""),
    ],
    ids=["reviews", "short reviews", "a table given twice", "Chinese"],
)
def test_free_text_is_left_out_and_not_stored(texts):
    with pytest.warns(UserWarning, match=r"'culprit' is free text.*A text column.*recipes.md"):
        reader = TableReader().fit(frame(texts))
    assert reader.kinds_ == ["number", "unused"]
    assert texts[0].encode() not in pickle.dumps(reader)


def test_only_stock_phrases_and_gaps_are_kept_of_free_text():
    with pytest.warns(UserWarning, match="free text"):
        reader = TableReader().fit(frame(sentences(200, 30) * 2 + ["No comment", None] * 10))
    assert reader.labels_ == [["<missing>", "No comment"]]


def test_names_of_several_words_are_categories():
    for names in (sentences(100, 5) * 3, pd.Categorical(sentences(100, 30) * 2)):
        assert len(TableReader().fit(frame(names)).labels_[0]) == 100


def outcome(reader, X):
    """The table that is read, with its codes as further numbers, or None if it is refused."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.hstack(reader.read(X))
    except ValueError:
        return None


LATER_NUMBERS = ["7", "1255 - 1375", "1,234", "1.234", "1,234.5", "12 lb", "$3", "<1", "2h 5m", "?"]
LATER_DATES = ["03/04/2020", "03/25/2020", "25.03.2020", "04.03.20", "45/03/05", "Mar-20", "Mar-99"]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("train", "later"),
    [
        (range(50), LATER_NUMBERS),
        (COUNTS, LATER_NUMBERS),
        ([*COUNTS, "1,000.5", "900 - 950", "<1", "<1"], LATER_NUMBERS),
        ([f"{n},5 kg" for n in COUNTS], ["1.234", "1,234", "2,5", "7 kg", "7 lb", "about 7"]),
        (TIMES, LATER_DATES),
        (DAYS, [*LATER_DATES, "25/03/2020", "soon"]),
    ],
)
def test_a_row_is_read_alike_alone_and_in_any_batch(train, later, library):
    with warnings.catch_warnings(action="ignore"):
        reader = TableReader().fit(pd.DataFrame({"c": train}))
    alone = {text: outcome(reader, library({"c": [text]})) for text in later}
    read = [text for text in later if alone[text] is not None]
    batch = outcome(reader, library({"c": read * 40}))
    assert_array_equal(batch, np.vstack([alone[text] for text in read * 40]))
    for refused in set(later) - set(read):
        assert outcome(reader, library({"c": [*read * 40, refused]})) is None


def test_a_model_predicts_a_row_with_a_stray_alone():
    X = frame([*map(str, range(1000, 1099)), "1255 - 1375"])
    with pytest.warns(UserWarning, match="1255 - 1375"):
        model = tabular_pipeline("regressor", random_state=0).fit(X[["culprit"]], X.x)
        assert model.predict(X[-1:]) == pytest.approx(model.predict(X)[-1], rel=1e-5)


@pytest.mark.parametrize("train", [range(50), COUNTS, DAYS, TIMES, ["a", "b"] * 25])
def test_a_column_that_has_become_empty_is_named(train):
    reader = TableReader().fit(frame(train))
    with pytest.warns(UserWarning, match="'culprit' has only gaps"):
        reader.read(frame([np.nan] * 100))
    reader.read(frame([np.nan] * 5))
    reader.read(frame([None] * 99 + [train[0]]))


def test_a_column_that_was_nearly_empty_may_be_empty():
    TableReader().fit(frame([1, 2] + [np.nan] * 98)).read(frame([np.nan] * 100))


def test_durations_in_words():
    texts = ["2h 50m", "19h", "45m", "1d 2h", "1 hr 5 mins", "2 Hours, 1 second", "3m20s", "0:30"]
    seconds = [10_200, 68_400, 2700, 93_600, 3900, 7201, 200, 1800]
    assert numbers(texts)[:, 0].tolist() == seconds
    reader = TableReader().fit(frame(texts))
    assert [numbers([text], reader).item() for text in texts] == seconds
    with pytest.warns(UserWarning, match="5s 20ms"):
        assert np.isnan(numbers(["5s 20ms"], reader)).all()


@pytest.mark.parametrize("share", [0.01, 0.3])
def test_numbers_that_repeat_may_have_a_second_unit(share):
    rng = np.random.default_rng(0)
    clean, is_gas = rng.integers(100, 300, 4000) / 10, rng.random(4000) < share
    texts = [f"{x} {'km/kg' if gas else 'kmpl'}" for x, gas in zip(clean, is_gas, strict=True)]
    table = TableReader().fit_read(frame(texts))
    assert_array_equal(table.numbers[:, 1], clean)
    assert_array_equal(table.codes[:, 0] == 0, is_gas)


@pytest.mark.parametrize(
    "form", ["%F %H.%M", "%FT%H,%M", "%F %H:%M.%S", "%F-05:00", "%F+01:00", "%F-0500"]
)
def test_a_near_miss_of_iso_8601_is_unread_and_said_so(form):
    texts = TIMES.dt.strftime(form).tolist()
    with pytest.warns(UserWarning, match="'culprit' is not read as dates"):
        assert TableReader().fit(frame(texts)).kinds_[1] == "unused"
    with pytest.warns(UserWarning, match=r"'culprit'.*count as missing"):
        assert np.isnan(numbers(texts[:1], TableReader().fit(frame(DAYS)))).all()


def test_sas_timestamps_in_every_month():
    assert_array_equal(numbers(TIMES.dt.strftime("%d%b%y:%X").str.upper()), numbers(TIMES))


@pytest.mark.parametrize("n_days", [2, 20, 100])
def test_a_short_year_that_may_come_first_is_refused(n_days):
    with pytest.raises(ValueError, match=r"'culprit'.*order of day and month"):
        numbers(pd.date_range("2020-03-05", periods=n_days).strftime("%y-%m-%d"))


@pytest.mark.parametrize("power", ["10⁶", "2²", "10⁻³", "101₂"])
def test_a_raised_or_lowered_digit_is_no_digit(power):
    with pytest.warns(UserWarning, match=r"'culprit'.*1 of its values"):
        assert np.isnan(numbers([*COUNTS, power])[-1]).all()


def test_the_decimal_context_does_not_matter():
    _numbers._marks.cache_clear()
    with decimal.localcontext(prec=6, Emax=5, traps=[decimal.Inexact, decimal.Rounded]):
        assert numbers(["6,373,247.26", "1,000.5"]).tolist() == [[6_373_247.26], [1000.5]]


def test_only_the_start_of_a_long_cell_is_read():
    accents = "e" + "\u0301\u0316" * 50_000
    assert tidy(accents) == tidy(accents[:MAX_CELL]) != tidy(accents[: MAX_CELL - 1])
    assert TableReader().fit_read(frame([accents, "a"] * 2)).codes[:, 0].tolist() == [1, 0, 1, 0]


WITHOUT_PANDAS = """
import sys

class Refuse:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Refuse())
import numpy as np, pyarrow as pa
from fastnn import tabular_pipeline

k = np.arange(200)
X = pa.table({
    "size": pa.array(k % 7, mask=k == 3),
    "word": pa.array(["a", "b"] * 100).dictionary_encode(),
    "when": pa.array(k * 10**13 + 1, pa.timestamp("ns", "Europe/Paris")),
})
model = tabular_pipeline("classifier", random_state=0).fit(X, X["word"])
assert model.predict(X).tolist() == ["a", "b"] * 100
assert model.predict(X.to_batches()[0].slice(3, 1)).tolist() == ["b"]
"""


def test_an_arrow_table_needs_no_pandas():
    subprocess.run([sys.executable, "-c", WITHOUT_PANDAS], check=True)


@pytest.mark.parametrize(
    ("kind", "spelling", "texts", "expected"),
    [
        ("number as text", {}, ["10⁶", "1,234", "999"], [106, 1234, 999]),
        ("number as text", {"mark": "."}, ["12,5", "1,234"], [12.5, 1.234]),
        ("number as text", {"units": ["hh:mm"]}, ["2h 50m", "1h", "0:01"], [np.nan, np.nan, 60]),
        ("date as text", {}, ["1970-01-01 01.00", "01OCT22:10:00:00"], [3600, np.nan]),
        ("date as text", {}, ["02/01/1970", "13/01/1970"], [86_400, 12 * 86_400]),
        ("date as text", {}, ["13/01/00"], [947_721_600]),
    ],
)
def test_format_2_reads_as_it_did(kind, spelling, texts, expected):
    state = {"kinds_": [kind], "spellings_": {0: spelling}, "n_features_in_": 1, "columns_": None}
    state |= {"number_columns_": [0] * (4 if "date" in kind else 1), "is_of_format_1_": False}
    state |= {name: [] for name in ("category_columns_", "labels_", "counts_", "codes_")}
    reader = TableReader()
    reader.__setstate__(state | {"_format": 2, "_names": list(state)})
    assert_array_equal(outcome(reader, [[text] for text in texts])[:, 0], expected)
