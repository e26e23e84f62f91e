"""What the training rows show to be a label stays a label."""

import pickle
from datetime import datetime, time, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastnn import tabular_pipeline
from fastnn.tabular import TableEncoder
from fastnn.tabular._columns import Spelling
from fastnn.tabular._reader import TableReader

pytestmark = pytest.mark.filterwarnings("error")


def frame(values):
    return pd.DataFrame({"c": pd.Series(values, dtype=object)})


def fitted(values):
    return pickle.loads(pickle.dumps(TableReader().fit(frame(values))))


def labels(reader, values):
    return [[*reader.labels_[0], None][code] for code in reader.read(frame(values)).codes[:, 0]]


@pytest.mark.parametrize(
    ("train", "new"),
    [(["0_no"], "1_yes"), (["1A", "2A", "3A"], "1B"), ([f"{n}c" for n in range(30)], "4d")],
)
def test_a_name_that_starts_with_a_digit_is_a_category(train, new):
    reader = fitted(train * 20)
    assert reader.kinds_ == ["category"]
    assert labels(reader, [train[0], new]) == [train[0], None]


@pytest.mark.parametrize("unit", [" months", "GB", " g", "K", "%", ""])
def test_a_few_numbers_with_a_unit_are_still_numbers(unit):
    reader = fitted([f"8{unit}", f"16{unit}"] * 20)
    assert reader.read(frame([f"12{unit}"])).numbers.tolist() == [[12]]


@pytest.mark.parametrize("train", [["1", "2"], ["0 no"], ["1B", "2B"], ["1 star", "2 stars"]])
@pytest.mark.parametrize("new", ["3A", "1 yes", "1_x", "10:30", "other"])
def test_a_column_of_few_values_refuses_no_label(train, new):
    reader = fitted(train * 20)
    with pytest.warns(UserWarning, match="count as missing"):
        assert np.isnan(reader.read(frame([new])).numbers).all()


@pytest.mark.parametrize(
    ("train", "new"), [([f"{n} kg" for n in range(11)], "5 lb"), (["5%", "10%"], 0.05)]
)
def test_many_values_or_another_type_still_refuse_another_unit(train, new):
    with pytest.raises(ValueError, match="as its training values were"):
        fitted(train * 20).read(frame([new]))


@pytest.mark.parametrize("n_gaps", [15, 100])
def test_a_known_category_comes_before_a_word_for_a_gap(n_gaps):
    reader = fitted(["None", "Mild", "Severe"] * 30 + [None] * n_gaps + ["NONE"] * 3)
    assert labels(reader, ["None", "none", "NONE", " none."]) == ["None"] * 4
    assert labels(reader, [None, "", "n/a"]) == ["<missing>"] * 3


def test_a_known_category_comes_before_a_synonym():
    reader = fitted(["0"] * 50 + ["No"] * 20 + ["NA"] * 20 + [None] * 30)
    assert labels(reader, ["no", "NO", 0, "na"]) == ["No", "No", "0", "NA"]


@pytest.mark.parametrize("twins", [["3.1", "3.10"], ["250.0", "250.00"], ["3,1", "3,10"]])
def test_two_common_spellings_of_a_number_are_two_categories(twins):
    reader = fitted([*twins, "4", "5"] * 10)
    assert reader.kinds_ == ["category"]
    assert labels(reader, twins) == twins


def test_among_many_numbers_they_stay_apart_and_stay_numbers():
    twins = ["250.0", "250.00", "250"]
    X = frame([f"{n}.5" for n in range(200, 300)] + twins * 50)
    y = (X.c == "250.00") + 2 * (X.c == "250")
    model = tabular_pipeline("classifier", 0, max_iter=20).fit(X, y)
    assert model["encoder"].kinds_ == ["number as text"]
    assert model.predict(frame(twins)).tolist() == [0, 1, 2]
    assert model["encoder"].reader_.read(frame(twins)).numbers.tolist() == [[250]] * 3


@pytest.mark.parametrize("texts", [["5", "5.0", "6"] * 20, ["2.5"] * 20 + ["2.50"] * 9 + ["3"]])
def test_an_integer_with_a_point_or_a_rare_spelling_is_the_same_number(texts):
    expected = TableEncoder().fit_transform(frame(texts).astype(float))
    assert_array_equal(TableEncoder().fit_transform(frame(texts)), expected)


def stored_in_format_3(reader):
    state = {name: value for name, value in vars(reader).items() if name != "old_format_"}
    state["is_of_format_1_"] = False
    opened = TableReader()
    opened.__setstate__(state | {"_format": 3, "_names": list(state)})
    return pickle.loads(pickle.dumps(opened))


def test_format_3_finds_categories_as_it_did():
    reader = stored_in_format_3(fitted(["none"] * 20 + [None] * 30))
    assert labels(reader, ["none", "None"]) == ["none", "<missing>"]


@pytest.mark.parametrize(
    ("value", "kind", "stored_label"),
    [
        (0.1, pa.float32(), "0.1"),
        (3e20, pa.float64(), "3e+20"),
        (time(1, 2), pa.time64("us"), "01:02:00.000000"),
        (timedelta(seconds=5), pa.duration("us"), "5000000"),
        (datetime(2020, 1, 2), pa.timestamp("ms", "Europe/Berlin"), "2020-01-02 01:00:00.000+0100"),
    ],
)
def test_format_3_finds_the_values_of_a_long_arrow_dictionary(value, kind, stored_label):
    reader = fitted(["other", None] * 20)
    reader.labels_, reader.codes_ = (
        [[stored_label, "<missing>"]],
        [{stored_label: 0, "<missing>": 1}],
    )
    column = pa.DictionaryArray.from_arrays([0, None] * 1601, pa.array([value], kind))
    codes = stored_in_format_3(reader).read(pa.table({"c": column})).codes
    assert codes.ravel().tolist() == [0, 1] * 1601


def test_a_model_of_format_2_that_was_stored_again_in_format_3():
    reader = fitted(["1.5", "2.5"])
    reader.spellings_ = [Spelling(mark=".")]
    vars(reader.spellings_[0])["is_of_format_2"] = True
    assert stored_in_format_3(reader).read(frame(["10⁶"])).numbers.tolist() == [[106]]
