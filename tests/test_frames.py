"""Every estimator reads a data frame of numbers alike, whichever library it comes from."""

import datetime

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from fastnn import PCA, MLPRegressor, StandardScaler
from fastnn._common.arrays import NotNumbersError

LIBRARIES = [
    pd.DataFrame,
    pl.DataFrame,
    pa.table,
    pa.record_batch,
    lambda data: nw.from_native(pl.DataFrame(data)),
]
COLUMNS = {"a": [1.5, 2.0, 4.0], "b": [True, False, True], "c": [3, 1, 7]}
VALUES = np.array(list(COLUMNS.values())).T


@pytest.mark.filterwarnings("error:X .* feature names")
@pytest.mark.parametrize("held", LIBRARIES)
def test_columns_are_read_by_name(held):
    scaler = StandardScaler().fit(held(COLUMNS))
    assert scaler.feature_names_in_.tolist() == list(COLUMNS)
    expected = StandardScaler().fit_transform(VALUES)
    np.testing.assert_array_equal(scaler.transform(held(COLUMNS)), expected, strict=True)
    with pytest.raises(ValueError, match="same order"):
        scaler.transform(held(dict(reversed(COLUMNS.items()))))


@pytest.mark.parametrize("held", LIBRARIES)
@pytest.mark.parametrize("model", [StandardScaler(), PCA(), MLPRegressor()], ids=repr)
@pytest.mark.parametrize(
    "value", [datetime.datetime(2020, 1, 1), datetime.date(2020, 1, 1), datetime.timedelta(1), "x"]
)
def test_dates_and_strings_are_refused(held, model, value):
    for others in (COLUMNS, {"a": COLUMNS["a"]}, {}):
        with pytest.raises(NotNumbersError, match="real numbers"):
            model.fit(held(others | {"when": [value] * 3}), [1, 2, 3])


@pytest.mark.parametrize("held", [*LIBRARIES, lambda data: pd.DataFrame(data).convert_dtypes()])
@pytest.mark.parametrize("others", [{}, COLUMNS])
@pytest.mark.parametrize("column", [[1, None, 2], [True, None, False]])
def test_a_missing_value_is_nan(held, others, column):
    result = StandardScaler().fit_transform(held(others | {"gaps": column}))
    np.testing.assert_array_equal(np.abs(result[:, -1]), [1, np.nan, 1])


def test_a_sparse_frame_stays_sparse():
    frame = pd.DataFrame(VALUES).astype(pd.SparseDtype(float, 0))
    assert sparse.issparse(StandardScaler(with_mean=False).fit_transform(frame))
