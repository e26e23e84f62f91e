"""A table is read alike from pandas, Arrow-backed pandas, polars and Arrow."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastnn import MLPClassifier, MLPRegressor, StandardScaler, tabular_pipeline
from fastnn.tabular import TableEncoder
from fastnn.tabular._columns import MOST_ROWS_AS_LISTS, MOST_ROWS_IN_A_DICT

pytestmark = pytest.mark.filterwarnings("error", "ignore:A column-vector y")

MANY_ROWS = MOST_ROWS_IN_A_DICT + 1
WITH_GAPS = np.arange(MANY_ROWS) % 5  # The columns below have no row 4.
DAYS = pd.date_range("2020-03-27 10:30", periods=4, freq="31h")
WORDS = ["north", "South", "02100", "None"]
FLOATS = np.array([0.1, 0.2, 1.5, -3], np.float32)
# Four values for each dtype. Parquet keeps all of these.
STORED = {
    "float": pd.Series(FLOATS),
    "integer": pd.Series([3, -1, 2**40, 0], dtype="Int64"),
    "boolean": pd.Series([True, False, True, True], dtype="boolean"),
    "text": pd.Series(WORDS),
    "amount": pd.Series(["$1,200.50", "$3.00", "n/a", "($7.25)"]),
    "category": pd.Series(WORDS, dtype="category"),
    "time": pd.Series(DAYS),
    "zoned time": pd.Series(DAYS.tz_localize("Europe/Paris")),
    "day": pd.Series(DAYS.date),
    "duration": pd.Series(DAYS - DAYS[1]),
    "period": pd.Series(DAYS.to_period("D")),
}
# Parquet gives these back as plain columns, or cannot hold them.
DICTIONARIES = {
    "floats": pd.Series(FLOATS, dtype="category"),
    "integers": pd.Series([3, -1, 2**60 + 1, 2**60], dtype="category"),
    "times": pd.Series(DAYS, dtype="category"),
    "clocks": pd.Series(DAYS.time, dtype="category"),
    "bands": pd.Series(pd.cut([1, 3, 5, 7], [0, 2, 4, 6, 8])),
}


@st.composite
def frames(draw, columns):
    """Some of the columns, with gaps or without, in a shuffled frame."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    n_rows = draw(st.sampled_from([MOST_ROWS_AS_LISTS, 200, MANY_ROWS]))
    frame = {}
    for name in draw(st.lists(st.sampled_from(list(columns)), min_size=1, unique=True)):
        first = -1 if draw(st.booleans()) else 0  # The row -1 does not exist, so it is a gap.
        frame[name] = columns[name].reindex(rng.integers(first, 4, n_rows)).array
    index_name = draw(st.sampled_from([None, "id"]))
    return pd.DataFrame(frame).rename_axis(index_name).sample(frac=1, random_state=0)


def through_parquet(frame):
    """The frame as each library reads it from pandas' file."""
    stored = frame.to_parquet(row_group_size=1000)
    table = pq.read_table(io.BytesIO(stored))
    yield table
    yield table.combine_chunks().to_batches()[0]
    yield pd.read_parquet(io.BytesIO(stored), dtype_backend="pyarrow")
    if "period" not in frame or hasattr(pl, "Extension"):  # Older polars loses the type.
        # polars does not tell that a column with a name was the index.
        in_polars = pl.read_parquet(io.BytesIO(stored)).drop("id", strict=False)
        yield in_polars
        yield pa.table(in_polars)  # whose text is in views


def through_arrow(frame):
    table = pa.Table.from_pandas(frame)
    yield table
    yield pd.DataFrame({name: pd.arrays.ArrowExtensionArray(table[name]) for name in frame})


def assert_encoded_alike(frame, others):
    encoder = TableEncoder()
    expected = encoder.fit_transform(frame)
    for other in others:
        again = TableEncoder()
        assert_array_equal(again.fit_transform(other), expected)
        assert_array_equal(again.get_feature_names_out(), encoder.get_feature_names_out())
        for rows in (slice(None), slice(5, 6), slice(19)):
            assert_array_equal(encoder.transform(other[rows]), expected[rows])
            assert_array_equal(again.transform(frame[rows]), expected[rows])


@settings(max_examples=10, derandomize=True, deadline=None, phases=[Phase.generate])
@given(frames(STORED))
@example(pd.DataFrame(STORED).reindex(WITH_GAPS).reset_index(drop=True))
def test_each_library_gives_the_same_encoding_through_parquet(frame):
    assert_encoded_alike(frame, through_parquet(frame))


@settings(max_examples=10, derandomize=True, deadline=None, phases=[Phase.generate])
@given(frames(STORED | DICTIONARIES))
@example(pd.DataFrame(DICTIONARIES).reindex(WITH_GAPS).reset_index(drop=True))
def test_arrows_dictionaries_give_the_same_encoding(frame):
    assert_encoded_alike(frame, through_arrow(frame))


def dictionary(values):
    return pa.chunked_array([pa.array(values).dictionary_encode()])


def in_pandas(column):
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


AS_FRAME = [lambda column: pa.table({"c": column}), lambda column: in_pandas(column).to_frame("c")]
AS_TARGET = [lambda column: column, lambda column: column.chunk(0), in_pandas, *AS_FRAME]


@pytest.mark.parametrize("held", AS_TARGET)
@pytest.mark.parametrize(
    ("model", "values"),
    [
        (MLPClassifier(), ["a", "b"]),
        (MLPClassifier(), [1, 2]),
        (MLPRegressor(), [1.5, 2]),
        (tabular_pipeline("classifier"), ["a", "b"]),
        (tabular_pipeline("regressor"), [1, 2]),
    ],
)
def test_a_null_in_a_dictionary_is_a_missing_target(held, model, values):
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.eye(3), held(dictionary([*values, None])))


@pytest.mark.parametrize("held", AS_TARGET[:3])
@pytest.mark.parametrize(
    "model",
    [
        MLPClassifier(tol=1),
        MLPRegressor(tol=1),
        MLPRegressor("quantile", tol=1),
        tabular_pipeline("classifier"),
        tabular_pipeline("regressor"),
    ],
)
def test_a_null_in_a_dictionary_is_refused_in_weights_and_scores(held, model):
    X, y = np.eye(20), np.arange(20) % 2 + 1
    whole, with_gap = held(dictionary(y)), held(dictionary([*y[:-1].tolist(), None]))
    assert model.fit(X, y).score(X, whole, whole) == model.score(X, y, y)
    for call in (model.fit, model.score):
        with pytest.raises(ValueError, match="NaN"):
            call(X, y, sample_weight=with_gap)
    with pytest.raises(ValueError, match="NaN"), np.errstate(invalid="ignore"):
        model.score(X, with_gap)


@pytest.mark.parametrize("held", AS_FRAME)
@pytest.mark.parametrize("values", [[1, None, 2], [1.5, None, 2.5], [False, None, True]])
def test_a_null_in_a_dictionary_is_missing_for_a_scaler(held, values):
    X, scaler = held(dictionary(values)), StandardScaler()
    assert_array_equal(scaler.fit_transform(X)[:, 0], [-1, np.nan, 1])
    assert np.isnan(scaler.inverse_transform(X)[:, 0]).tolist() == [False, True, False]


@pytest.mark.parametrize("name", ["period", "times", "bands"])
def test_a_scaler_refuses_from_arrow_what_it_refuses_from_pandas(name):
    frame = (STORED | DICTIONARIES)[name].to_frame("c")
    for X in (frame, *through_arrow(frame)):
        with pytest.raises(ValueError, match="real numbers"):
            StandardScaler().fit(X)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "double[pyarrow]", object])
def test_a_nullable_gap_beside_a_categorical_column(dtype):
    X = pd.DataFrame({"a": pd.array([0, pd.NA, 1], dtype), "b": pd.Categorical([None, 3, 5])})
    assert_array_equal(StandardScaler().fit_transform(X), [[-1, np.nan], [np.nan, -1], [1, 1]])


SHUFFLED = pd.DataFrame({"x": np.arange(40.0) % 7}).sample(frac=1, random_state=0)


@pytest.mark.parametrize("model", [StandardScaler(), TableEncoder()], ids=repr)
def test_a_stored_index_is_left_out(model):
    expected = model.fit_transform(SHUFFLED)
    for X in through_parquet(SHUFFLED):
        assert_array_equal(model.fit(X).transform(X), expected)
        assert model.feature_names_in_.tolist() == ["x"]


@pytest.mark.parametrize("model", [StandardScaler(), TableEncoder()], ids=repr)
@pytest.mark.parametrize("name", ["id", "__index_level_0__"])
def test_a_model_that_was_fitted_on_the_index_still_gets_it(model, name):
    expected = model.fit_transform(SHUFFLED.assign(**{name: SHUFFLED.index}))
    table = pa.Table.from_pandas(SHUFFLED.rename_axis(name))
    assert_array_equal(model.transform(table), expected)


def test_a_network_leaves_a_stored_index_out_of_each_input():
    table = pa.Table.from_pandas(SHUFFLED)
    model = MLPRegressor(early_stopping=True, tol=0.1).fit(table, table, X_val=table, y_val=table)
    assert model.n_features_in_ == model.n_outputs_ == 1


@pytest.mark.parametrize("n_rows", [9, MANY_ROWS])
@pytest.mark.parametrize("name", ["^x$", "*", "c"])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (["a", "b", None], pl.String),
        (["a", "b", None], pl.Categorical),
        (["a", "b", None], pl.Object),
        ([dt.date(2020, 1, 1), dt.date(2021, 5, 6), None], pl.Date),
        ([1, 5, None], pl.Int8),
        ([1, 5, None], pl.Object),
        ([1, 5, None], pl.Decimal(9, 2)),
        ([1, 5, None], getattr(pl, "Int128", pl.Int64)),
    ],
    ids=repr,
)
def test_polars_names_and_dtypes(values, dtype, name, n_rows):
    values = (values * n_rows)[:n_rows]
    plain = pd.DataFrame({"n": np.arange(n_rows), name: values, "flag": True})
    columns = [pl.Series("n", np.arange(n_rows)), pl.Series(name, values, dtype)]
    X = pl.DataFrame([*columns, pl.Series("flag", [True] * n_rows)])
    assert_encoded_alike(plain, [X])
    if values[0] == 1:
        assert_array_equal(StandardScaler().fit_transform(X), StandardScaler().fit_transform(plain))


@pytest.mark.parametrize("labels", [DAYS[:2].as_unit("ns"), DAYS[:2], DAYS[:2] - DAYS[0]])
def test_datetimes_as_column_labels(labels):
    X = pd.DataFrame({"size": range(40), "word": WORDS * 10})
    expected = TableEncoder().fit_transform(X)
    X.columns = labels
    assert_array_equal(TableEncoder().fit(X).transform(X.iloc[:, ::-1]), expected)
    StandardScaler().fit(X.iloc[:, :1]).transform(X.iloc[:, :1])
