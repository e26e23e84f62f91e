"""What is not a table, or not a target, is refused in words that say what to do."""

from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pytest

from fastnn import tabular_pipeline

FRAME = pd.DataFrame({"size": range(60), "town": ["Oslo", "Rome"] * 30})


@pytest.mark.parametrize(
    "X",
    [
        "table.csv",
        Path("table.csv"),
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
        pl.from_pandas(FRAME).lazy(),
        dd.from_pandas(FRAME, 2),
    ],
    ids=lambda X: type(X).__name__,
)
def test_what_is_no_table_is_named(X):
    with pytest.raises(TypeError, match=f"2-D array, got {type(X).__name__}"):
        tabular_pipeline("classifier").fit(X, FRAME["town"])


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_null_among_polars_labels_is_named(dtype):
    y = pl.Series("label", ["a", "b", None] * 20, dtype)
    with pytest.raises(ValueError, match="'label' has missing values"):
        tabular_pipeline("classifier").fit(FRAME, y)


@pytest.mark.parametrize("task", ["classifier", "regressor"])
@pytest.mark.parametrize(
    "y",
    [
        [1, 2, None] * 20,
        ["1", "2", float("nan")] * 20,
        pd.Series([1, 2, None] * 20, dtype="Int64"),
        pd.Series([True, False, None] * 20, dtype="boolean"),
        pd.Series(["1", "2", None] * 20, dtype="string"),
        pd.Series([1, 2, None] * 20, dtype="category"),
        pd.Series(pd.to_datetime(["2020", "2021", None] * 20)),
        pl.Series([True, False, None] * 20),
        pl.Series([1, 2, None] * 20).to_arrow(),
    ],
)
def test_a_missing_target_of_any_type_is_refused(task, y):
    with pytest.raises(ValueError, match="target y has missing values"):
        tabular_pipeline(task).fit(FRAME, y)


@pytest.mark.parametrize("y", [FRAME["town"], ["$1.50", "$2"] * 30])
@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
def test_text_is_no_target_for_a_regressor(y, loss):
    with pytest.raises(ValueError, match="y holds text"):
        tabular_pipeline("regressor", loss=loss).fit(FRAME, y)
