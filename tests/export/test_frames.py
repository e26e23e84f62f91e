"""A data frame of numbers, as the example of a model that takes one array."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from fastnn import MLPRegressor
from fastnn.export import to_onnx


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_booleans_and_nullable_numbers_are_one_input_with_named_columns(convert):
    sizes = np.arange(40)
    frame = pd.DataFrame({"size": sizes / 9, "big": sizes > 9, "n": pd.array(sizes % 3, "Int64")})
    X = convert(frame)
    model = MLPRegressor(learning_rate="cosine", max_iter=3).fit(X, sizes)
    exported = to_onnx(model, X)
    assert json.loads(exported.metadata_props[0].value) == ["size", "big", "n"]
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    (result,) = session.run(None, {"X": frame.to_numpy(float)})
    assert_allclose(result[:, 0], model.predict(X), rtol=1e-12)


def test_a_stored_index_is_no_part_of_the_input():
    X = pa.table(pd.DataFrame({"size": np.arange(40.0)}).sample(frac=1, random_state=0))
    exported = to_onnx(MLPRegressor(learning_rate="cosine", max_iter=3).fit(X, X["size"]), X)
    assert json.loads(exported.metadata_props[0].value) == ["size"]
