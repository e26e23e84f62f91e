"""Frames on Dask keep their column names, their values, and each row's target and weight."""

import os
import subprocess
import sys

import dask
import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dask_problems import in_blocks, mlp, reordered
from problems import problem
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from fastnn import (
    PCA,
    MLPRegressor,
    StandardScaler,
    distributed,
    tabular_pipeline,
)
from fastnn.distributed import _shuffle


def as_dask(frame):
    return dd.from_pandas(frame, npartitions=3)


@pytest.mark.filterwarnings("error:X .* feature names")
@pytest.mark.parametrize(
    "held", [pd.DataFrame, as_dask, pl.from_pandas, pa.table, pa.record_batch, nw.from_native]
)
@pytest.mark.parametrize(
    "model",
    [mlp(warm_start=True), mlp(preprocess=PCA(9)), make_pipeline(StandardScaler(), mlp())],
)
def test_frames_keep_their_column_names(model, held):
    X, y = problem(rows=600)
    frame = pd.DataFrame(X).add_prefix("c").astype({"c0": "Float32"})
    model = distributed.fit(clone(model), held(frame), as_dask(pd.Series(y, dtype="Int64")))
    assert model.feature_names_in_.tolist() == list(frame) and model.classes_.dtype == np.int64
    found = distributed.predict_proba(model, held(frame)).compute()
    np.testing.assert_allclose(found, model.predict_proba(frame), atol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        distributed.predict(model, held(frame.iloc[:, ::-1]))
    if getattr(model, "warm_start", False):
        with pytest.raises(ValueError, match="same order"):
            distributed.fit(model, held(frame.iloc[:, ::-1]), y)
        assert distributed.fit(model, held(frame), y).feature_names_in_.tolist() == list(frame)


@pytest.mark.parametrize("held", [pd.DataFrame, as_dask])
def test_a_table_model_predicts_on_dates_and_strings(held):
    days = pd.date_range("2020-01-01", periods=60, freq="5D")
    frame = pd.DataFrame({"day": days, "word": ["a", "b", None] * 20, "size": np.arange(60.0)})
    model = tabular_pipeline("classifier", random_state=0).fit(frame, days.month > 6)
    np.testing.assert_array_equal(
        distributed.predict(model, held(frame)).compute(), model.predict(frame)
    )


@pytest.fixture
def shards(monkeypatch):
    """The X, y and weights of each shard that a fit makes."""
    made, original = [], _shuffle._joined

    def watched(parts):
        made.append((joined := original(parts))[1:])
        return joined

    monkeypatch.setattr(_shuffle, "_joined", watched)
    return made


@pytest.mark.parametrize("how", ["merge", "shuffle", "set_index", "unseeded"])
@pytest.mark.parametrize("as_array", [False, True])
def test_rows_keep_their_targets_and_weights(how, as_array, shards):
    frame = reordered(how)[["a", "b", "y", "w"]]
    X, y, weights = frame[["a", "b"]], frame.y, frame.w
    if as_array:
        array = frame.to_dask_array()
        X, y, weights = array[:, :2], array[:, 2], array[:, 3]
    distributed.fit(mlp(MLPRegressor, max_iter=1), X, y, sample_weight=weights)
    X, y, weights = map(np.concatenate, zip(*shards, strict=True))
    assert len(set(y)) == 800
    np.testing.assert_array_equal([y, weights], [2 * X[:, 0], X[:, 0] ** 2])


def test_separate_runs_of_a_shuffle_are_refused_until_it_is_persisted():
    def separate_inputs(frame):
        X = frame[["a", "b"]]
        return [(X.values, frame.y.values), (X, frame.y.compute()), (X.compute(), frame.y)]

    lazy = reordered("shuffle")
    half_persisted = [(lazy[["a"]].persist(), lazy.y), (lazy[["a"]], lazy.y.persist())]
    for X, y in separate_inputs(reordered("merge")) + half_persisted:
        with pytest.raises(ValueError, match="persist"):
            distributed.fit(mlp(MLPRegressor), X, y)
    frame = reordered("merge").persist()
    for X, y in separate_inputs(frame):
        assert distributed.fit(mlp(MLPRegressor), X, y).loss_ < 0.05


@pytest.mark.parametrize("held", [lambda values: values.persist(), lambda values: values.compute()])
def test_inputs_that_were_persisted_apart_need_indexes_in_the_same_order(held):
    first, second = reordered("unseeded").persist(), reordered("unseeded").persist()
    X = first[["a"]].persist()
    with pytest.raises(ValueError, match="same labels in different orders"):
        distributed.fit(mlp(MLPRegressor), X, held(second.y))
    with pytest.raises(ValueError, match="same labels in different orders"):
        distributed.fit(mlp(MLPRegressor), X, held(first.y), sample_weight=held(second.w))
    other_partitions = first.y.repartition(npartitions=3)
    other_labels = first.y.reset_index(drop=True)
    for y in first.y, other_partitions, other_labels:
        assert distributed.fit(mlp(MLPRegressor), X, held(y)).loss_ < 0.05


@pytest.mark.parametrize("held", [pd.DataFrame, as_dask, pl.from_pandas, pa.table])
@pytest.mark.parametrize("labels", [["01", "02"], [10**18, 10**18 + 1]])
def test_a_frame_of_one_column_keeps_its_labels(labels, held):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = pd.DataFrame({"y": np.where(X[:, 0] > 0, *labels)}).convert_dtypes()
    model = distributed.fit(mlp(), in_blocks(X), held(y))
    assert model.classes_.tolist() == labels
    assert model.predict([[3, 0], [-3, 0]]).tolist() == labels


@pytest.mark.parametrize(
    "held",
    [
        lambda labels: labels,
        lambda labels: pa.table({"y": labels}),
        lambda labels: as_dask(pd.Series(pd.arrays.ArrowExtensionArray(labels))),
    ],
)
def test_a_null_in_an_arrow_dictionary_is_no_label(held):
    labels = pa.array(["a", "b", None] * 100).dictionary_encode()
    with pytest.raises(ValueError, match="missing value"):
        distributed.fit(mlp(), in_blocks(np.ones((300, 2))), held(labels))


def test_an_index_that_arrow_stored_is_neither_a_feature_nor_a_target():
    frame = pd.DataFrame({"a": np.linspace(-1, 1, 600)}).sample(frac=1, random_state=0)
    X, y = pa.table(frame), pa.table(frame.gt(0).astype(str))
    model = distributed.fit(mlp(), X, y)
    assert X.num_columns == y.num_columns == 2 and model.feature_names_in_.tolist() == ["a"]
    assert np.mean(distributed.predict(model, X).compute() == y["a"].to_numpy()) > 0.9


@pytest.mark.skipif(dask.__version__ < "2026", reason="needs Dask's array expressions")
def test_query_planning_changes_no_result():
    """Dask reads that setting once, at import."""
    script = """
import dask.array as da, dask.dataframe as dd, numpy as np, pandas as pd
from sklearn.pipeline import make_pipeline
from fastnn import PCA, MLPClassifier, StandardScaler, distributed

values = np.random.default_rng(0).normal(size=(900, 4))
X, frame = da.from_array(values, (300, 2)), dd.from_pandas(pd.DataFrame(values), 3)
mlp = MLPClassifier(16, preprocess=PCA(), learning_rate_init=0.01, max_iter=5, random_state=0)
model = distributed.fit(make_pipeline(StandardScaler(), mlp), X, X[:, 0] > 0)
print((distributed.predict(model, X) == (X[:, 0] > 0)).mean().compute() > 0.9)
print(distributed.predict_proba(model, X).compute().std())
print(distributed.fit(PCA(), X).explained_variance_)
distributed.fit(model, frame, frame[0] > 0, sample_weight=X[:, 1] ** 2)
print(distributed.predict_proba(model, frame).compute().std())
"""
    planned, plain = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            env=os.environ | {"DASK_ARRAY__QUERY_PLANNING": setting},
            text=True,
        )
        for setting in ("True", "False")
    )
    assert planned == plain and planned.startswith("True")


@pytest.mark.parametrize("later", [[1.5, 2.75], pd.array([1.5, 2.75], "Float64")])
def test_no_value_is_cast_to_a_guessed_dtype(later, shards):
    parts = [pd.DataFrame({"a": [1, 2], "b": 1}), pd.DataFrame({"a": later, "b": True})]
    frame = dd.from_map(lambda i: parts[i], [0, 1], enforce_metadata=False)
    assert frame.dtypes["a"] == np.int64
    assert distributed.fit(StandardScaler(), frame).mean_.tolist() == [1.8125, 1]
    guessed = frame.a.map_partitions(lambda part: np.array(part.tolist())).astype(np.int64)
    for X, y in [(frame, frame.a), (np.array([[1], [2], [1.5], [2.75]]), guessed)]:
        shards.clear()
        distributed.fit(mlp(MLPRegressor, max_iter=1), X, y, sample_weight=y)
        X, y, weights = shards[-1]
        assert X[:, 0].tolist() == y.tolist() == weights.tolist() == [1, 2, 1.5, 2.75]


def test_the_gaps_of_a_left_join_are_missing_values():
    left, right = pd.DataFrame({"g": range(9)}), pd.DataFrame({"g": range(6), "n": range(6)})
    for dtype in ("int64", "Int64"):
        frame = as_dask(left).merge(as_dask(right.astype({"n": dtype})), on="g", how="left")
        assert distributed.fit(StandardScaler(), frame).mean_.tolist() == [4, 2.5]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_labels_in_a_dask_series_may_be_text(dtype):
    X, y = problem(rows=600)
    labels = pd.Series(np.array(["a", "bb", "ccc", "d"])[y], dtype=dtype)
    model = distributed.fit(mlp(), in_blocks(X), as_dask(labels))
    assert model.classes_.tolist() == ["a", "bb", "ccc", "d"] and model.score(X, labels) > 0.8


@pytest.mark.filterwarnings("ignore::polars.exceptions.PerformanceWarning")
def test_a_lazy_polars_frame_is_refused():
    frame = pl.DataFrame({"a": [1.0, 2.0]})
    scaler = StandardScaler().fit(frame)
    for function in (distributed.fit, distributed.transform):
        with pytest.raises(TypeError, match="got a LazyFrame"):
            function(scaler, frame.lazy())
