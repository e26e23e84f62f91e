"""The columns of a pandas or polars frame or an array, as NumPy arrays. Imports neither library."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastnn._arrays import Array


class Column(NamedTuple):
    name: Any  # the frame's label for it, or its position
    values: Array  # real numbers, microsecond datetime64 (UTC) or timedelta64, or objects
    is_categorical: bool = False  # by its dtype


def columns_of(X: Any) -> list[Column]:
    if sparse.issparse(X):
        raise TypeError(
            "X is sparse, not a table. MLPClassifier and MLPRegressor take it as it is."
        )
    if hasattr(type(X), "get_columns"):
        columns = [_from_polars(series) for series in X.get_columns()]
    elif hasattr(X, "iloc") and X.ndim == 2:
        columns = [_from_pandas(series) for _, series in X.items()]
    else:
        X = X if isinstance(X, np.ndarray) else np.asarray(X, object)
        X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        columns = [Column(i, _plain(values)) for i, values in enumerate(X.T)]
    if not (columns and len(columns[0].values)):
        raise ValueError(f"X has shape {X.shape}, but needs at least one row and one column.")
    return columns


def target_columns(y: Any) -> list[Column]:
    """The columns of a series, a frame or an array. Those of an array have no name."""
    if hasattr(type(y), "columns"):
        return columns_of(y)
    if hasattr(y, "to_frame"):
        return [_from_pandas(y) if hasattr(y, "iloc") else _from_polars(y)]
    y = np.atleast_1d(y if isinstance(y, np.ndarray) else np.asarray(y, object))
    return [Column(None, _plain(y.ravel()))]


def _plain(values: Array) -> Array:
    if values.dtype.kind in "Mm":
        return values.astype(f"{values.dtype.kind}8[us]")
    return values if values.dtype.kind in "biuf" else values.astype(object, copy=False)


def _from_pandas(series: Any) -> Column:
    dtype = series.dtype
    if dtype.name.startswith("period"):
        values = _plain(series.dt.to_timestamp().to_numpy())
    elif isinstance(dtype, np.dtype):
        values = _plain(series.to_numpy())
    elif dtype.kind in "biuf":
        values = series.to_numpy(np.float64, na_value=np.nan)
    elif dtype.kind in "Mm":
        values = series.to_numpy(f"{dtype.kind}8[us]")
    else:  # through objects, since integer categories with a gap would become floats
        values = np.asarray(series.array.astype(object))
    return Column(series.name, values, dtype.name == "category")


def _from_polars(series: Any) -> Column:
    dtype = series.dtype.base_type().__name__
    if series.dtype.is_numeric() or dtype == "Boolean":
        values = series.cast(float).to_numpy()
    elif dtype in ("Date", "Datetime", "Duration"):
        values = _plain(series.to_numpy())
    else:
        values = np.fromiter(series.to_list(), object, len(series))
    return Column(series.name, values, dtype in ("Categorical", "Enum"))
