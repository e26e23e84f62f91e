"""Exported table models, from raw columns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exporting import check, run, session_of
from numpy.testing import assert_allclose
from problems import problem, small
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from stored.make import FOLDER

from fastnn.export import to_onnx
from fastnn.tabular import (
    EnsembleClassifier,
    EnsembleRegressor,
    PiecewiseLinearEncoder,
    TableEncoder,
    tabular_pipeline,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
)


def table(seed, rows=400):
    rng = np.random.default_rng(seed)
    times = pd.Series(pd.to_datetime(rng.integers(1.5e9, 1.7e9, rows), unit="s"))
    frame = pd.DataFrame(
        {
            "size (m²)": rng.lognormal(3, 1, rows),
            "stamp": 1.7e9 + rng.normal(size=rows),
            "store": rng.integers(30 + 5 * seed, size=rows),
            "flag": pd.array(rng.random(rows) < 0.3, "boolean"),
            "town": rng.choice(["Köln", "Oslo", "Rome", "Bern"][: 3 + seed], rows),
            "zip": [f"{n:05}" for n in rng.integers(40 + 5 * seed, size=rows)],
            "day": times,
            "local": times.dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
            "constant": 1.0,
        }
    )
    y = (
        np.log(frame["size (m²)"])
        + frame["store"] % 3
        + (frame["town"] == "Oslo")
        + times.dt.hour / 9
    )
    frame = frame.mask(rng.random(frame.shape) < 0.05 + 0.05 * seed)
    return frame.assign(id=[f"id{seed}-{i}" for i in range(rows)]), y


(X, y), (NEW, _) = table(0), table(1)
NEW.loc[:3, "size (m²)"] = NEW.loc[4:7, "store"] = [np.inf, -np.inf, 1e308, 2.5]


@pytest.mark.parametrize(
    ("task", "target"),
    [
        ("classifier", np.array(["low", "mid", "high"])[np.digitize(y, [4.5, 6])]),
        ("classifier", y > 5),
        ("regressor", 1.7e9 + y),
        ("regressor", np.c_[y, -y]),
    ],
)
def test_table_models(task, target):
    model = tabular_pipeline(task, random_state=0, hidden_layer_sizes=(16, 8), max_iter=10)
    model.fit(X, target)
    assert check(model, NEW.iloc[:, ::-1], rtol=0, atol=1e-4)
    inputs = session_of(to_onnx(model, X)).get_inputs()
    assert [x.name for x in inputs] == list(X.columns[:-1])
    assert [x.name for x in inputs if x.type != "tensor(double)"] == ["town", "zip"]
    assert {tuple(x.shape) for x in inputs} == {(None, 1)}


@pytest.mark.parametrize("task", ["classifier", "regressor"])
def test_a_model_of_format_1(task):
    model, columns, *_ = pickle.loads((FOLDER / f"format_1/tabular_{task}.pickle").read_bytes())
    check(model, pd.DataFrame(columns))


@pytest.mark.parametrize("columns", [["town"], ["stamp"], ["store", "zip"], list(X)])
@pytest.mark.parametrize(
    "options", [{}, {"whole_numbers": True, "whiten": True, "target": "numbers"}]
)
def test_encoders(columns, options):
    check(TableEncoder(**options).fit(X[columns], y), NEW[columns])


def test_a_wide_table_has_inputs_only_for_the_columns_that_it_keeps():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(300, 200))).add_prefix("c")
    wide = wide.assign(**{f"word{i}": rng.choice(list("abc"), 300) for i in range(9)})
    encoder = TableEncoder(target="numbers").fit(wide, wide["c7"] + (wide["word5"] == "a"))
    check(encoder, wide)
    assert {"c7", "word5"} <= {x.name for x in to_onnx(encoder, wide).graph.input}
    assert len(to_onnx(encoder, wide).graph.input) < 150


def test_an_encoder_with_scikit_learns_steps():
    picker = make_column_transformer((TableEncoder(SimpleImputer()), ["town", "flag"]))
    check(make_pipeline(picker, small("number")).fit(X, y), NEW)


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin", "Australia/Lord_Howe"])
def test_the_parts_of_dates(zone):
    ends = [
        pd.date_range(f"{year}-12-30", periods=99, freq="1h") for year in (1900, 1999, 2000, 2024)
    ]
    changes = [
        pd.date_range(day, periods=200, freq="15min") for day in ("2021-03-27", "2021-10-02")
    ]
    times = pd.Series(np.concatenate([*ends, *changes]))
    times = times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times
    frame = pd.DataFrame({"time": times})
    check(TableEncoder(SimpleImputer()).fit(frame), frame, rtol=2e-7)


def test_spelled_columns_take_their_values():
    spelled = pd.DataFrame(
        {
            "size (m²)": X["size (m²)"].map("{:,.2f} €".format, na_action="ignore"),
            "day": X["day"].dt.strftime("%d.%m.%Y %H:%M:%S"),
            "town": X["town"].replace({"Rome": " Rome"}),
        }
    )
    encoder = TableEncoder().fit(spelled)
    clean = X[list(spelled)].round({"size (m²)": 2}).assign(town=X["town"].str.upper())
    for example in (spelled, pl.from_pandas(spelled)):
        assert_allclose(run(encoder, clean, example)[0], encoder.transform(spelled), atol=1e-6)


def test_an_array_has_numbered_inputs():
    rows = X[["stamp", "id", "town"]].to_numpy()
    assert [x.name for x in to_onnx(TableEncoder().fit(rows), rows).graph.input] == ["x0", "x2"]


def test_what_the_inputs_cannot_say_is_named():
    ages = pd.DataFrame({"age": [*map(str, range(1, 40)), *["<1"] * 20]})
    with pytest.warns(UserWarning, match="'age'.*'<1'"):
        check(TableEncoder().fit(ages), ages[:39], example=ages)
    offsets = X[["local"]].astype(str)
    with pytest.raises(ValueError, match="'local' had several offsets"):
        to_onnx(TableEncoder().fit(offsets), offsets)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_parts_by_themselves(dtype):
    rows, classes = problem()
    rows, numbers = rows.astype(dtype), problem("number")[1]
    assert check(PiecewiseLinearEncoder().fit(rows), 2 * rows)
    assert check(EnsembleClassifier(small(), random_state=0).fit(rows, classes), rows)
    # Far rows reach the ends of the targets' range.
    assert check(EnsembleRegressor(small("number"), random_state=0).fit(rows, numbers), 30 * rows)
