"""The columns of a pandas or polars frame or an array. Imports neither library."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from os import PathLike
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastnn._arrays import Array
from fastnn.tabular._text import SCALARS, tidy

FEW_ROWS = 16  # up to here, converting a whole frame costs less than taking its columns out
_PLAIN = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_}


@dataclass
class Column:
    """``values[rows]`` is the column, so that each distinct value is read once."""

    name: Any  # the frame's label for it, or its position
    values: Any  # a list, or an array of microsecond datetime64 (UTC) or timedelta64
    rows: Any = ...
    is_categorical: bool = False  # by its dtype
    zone: tzinfo | None = None  # of datetime64 values

    @property
    def is_typed(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @cached_property
    def cells(self) -> list[Any]:
        """The tidy values."""
        if self.is_typed:
            return self.values.tolist()
        if not self.is_categorical:
            self.check_scalars()
        return list(map(tidy, self.values))

    @cached_property
    def counts(self) -> Array:
        """How many rows have each value."""
        if self.rows is ...:
            return np.ones(len(self.values), np.intp)
        return np.bincount(self.rows, minlength=len(self.values))

    def check_scalars(self) -> None:
        strange = {kind for kind in set(map(type, self.values)) if not issubclass(kind, SCALARS)}
        for value in self.values if strange else ():
            if type(value) in strange and (hasattr(value, "__len__") or tidy(value) is not None):
                raise TypeError(
                    f"Column {self.name!r} holds a {type(value).__name__}, {value!r:.50}. Each "
                    "value of the argument must be a string, a number, a boolean or a date. "
                    "Convert the column, or drop it."
                )


@dataclass
class Parsed:
    """A column's values, read as numbers or as dates."""

    parts: list[Array]  # each has a number for each value
    spelling: dict[str, Any]  # what the next reading of this column must know
    unread: list[int]  # the values that are something else
    notes: dict[int, str]  # what some values say beside their number: a bound, or a unit
    doubt: str = ""  # why the reading cannot be trusted


class Frame:
    """A 2-D array, and what the frames of each library have in common with it."""

    labels: list[Any] | None = None

    def __init__(self, X: Any) -> None:
        self.X = X
        self.n_rows, self.n_columns = X.shape

    def are_numbers(self) -> Array:
        """Which columns hold only real numbers and gaps, so that `numbers` can take them."""
        if self.X.dtype != object:
            return np.full(self.n_columns, self.X.dtype.kind in "biuf")
        return np.array([_are_plain(values) for values in self.X.T])

    def numbers(self, positions: Array) -> Array:
        """Return those columns as float64, without a copy if they are all of X."""
        return self.take(positions).astype(np.float64, copy=False)

    def column(self, i: int) -> Column:
        return _from_array(i, self.X[:, i])

    def take(self, positions: Array) -> Any:
        whole = np.array_equal(positions, np.arange(self.n_columns))
        return self.X if whole else self._columns_at(positions)

    def _columns_at(self, positions: Array) -> Any:
        return self.X[:, positions]


class PandasFrame(Frame):
    labels: list[Any]

    def __init__(self, X: Any) -> None:
        super().__init__(X)
        self.labels, self.dtypes = np.asarray(X.columns).tolist(), X.dtypes.tolist()

    def are_numbers(self) -> Array:
        found = np.array([dtype.kind in "biuf" for dtype in self.dtypes])
        for i in np.flatnonzero(~found).tolist():
            if isinstance(self.dtypes[i], np.dtypes.ObjectDType):
                few = self.n_rows <= FEW_ROWS
                found[i] = _are_plain(self._objects[:, i] if few else self.X.iloc[:, i].to_numpy())
        return found

    def numbers(self, positions: Array) -> Array:
        if self.n_rows <= FEW_ROWS and len(positions) < self.n_columns:
            with suppress(TypeError):  # NA
                return self._objects[:, positions].astype(np.float64)
        part = self.take(positions)
        if all(isinstance(self.dtypes[i], np.dtype) for i in positions.tolist()):
            return part.to_numpy(np.float64)  # which needs no copy
        return part.to_numpy(np.float64, na_value=np.nan)

    def column(self, i: int) -> Column:
        name, dtype = self.labels[i], self.dtypes[i]
        if self.n_rows <= FEW_ROWS and dtype.kind in "OU" and not hasattr(dtype, "freq"):
            return Column(name, self._objects[:, i].tolist(), ..., _is_categorical(dtype))
        return _from_pandas(name, self.X.iloc[:, i])

    def _columns_at(self, positions: Array) -> Any:
        return self.X.take(positions, axis=1)

    @cached_property
    def _objects(self) -> Array:
        return self.X.to_numpy(object)


class PolarsFrame(Frame):
    labels: list[Any]

    def __init__(self, X: Any) -> None:
        super().__init__(X)
        self.labels, self.polars = X.columns, sys.modules["polars"]

    def are_numbers(self) -> Array:
        return np.array(
            [dtype.is_numeric() or dtype == self.polars.Boolean for dtype in self.X.dtypes]
        )

    def numbers(self, positions: Array) -> Array:
        if self.n_rows <= FEW_ROWS:
            places = positions.tolist()
            return np.array([[row[i] for i in places] for row in self.X.rows()], np.float64)
        return self.take(positions).cast(self.polars.Float64).to_numpy()

    def column(self, i: int) -> Column:
        return _from_polars(self.labels[i], self.X.to_series(i))

    def _columns_at(self, positions: Array) -> Any:
        return self.X[:, positions.tolist()]


def frame_of(X: Any) -> Frame:
    if sparse.issparse(X):
        raise TypeError(
            "X is sparse, not a table. MLPClassifier and MLPRegressor take it as it is."
        )
    if _is_no_table(X):
        raise TypeError(
            "X must be a pandas or polars DataFrame, an Arrow table or a 2-D array, got "
            f"{type(X).__name__}. Load or collect it first. Rows that are dicts go in "
            "pd.DataFrame(rows)."
        )
    frame: Frame
    if hasattr(type(X), "get_columns"):
        frame = PolarsFrame(X)
    elif hasattr(type(X), "column_names"):  # an Arrow table
        frame = PandasFrame(X.to_pandas())
    elif hasattr(X, "iloc") and X.ndim == 2:
        frame = PandasFrame(X)
    else:
        X = X if isinstance(X, np.ndarray) else np.asarray(X, object)
        frame = Frame(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))
    if not (frame.n_rows and frame.n_columns):
        raise ValueError(f"X has shape {X.shape}, but needs at least one row and one column.")
    return frame


def _is_no_table(X: Any) -> bool:
    """Whether it is a path, a record, a list of records, or a lazy frame of polars or Dask."""
    first = X[0] if isinstance(X, list) and X else None
    is_lazy = hasattr(type(X), "collect") or hasattr(type(X), "to_dask_array")
    return is_lazy or isinstance(X, str | PathLike | Mapping) or isinstance(first, Mapping)


def target_columns(y: Any) -> list[Column]:
    """The columns of a series, a frame or an array. Those of an array have no name."""
    if hasattr(type(y), "columns"):
        frame = frame_of(y)
        return [frame.column(i) for i in range(frame.n_columns)]
    if hasattr(y, "to_frame"):
        return [(_from_pandas if hasattr(y, "iloc") else _from_polars)(y.name, y)]
    y = np.atleast_1d(y if isinstance(y, np.ndarray) else np.asarray(y, object))
    return [_from_array(None, y.ravel())]


def _are_plain(values: Array) -> bool:
    return _PLAIN.issuperset(map(type, values))


def _from_array(name: Any, values: Array, zone: tzinfo | None = None) -> Column:
    if values.dtype.kind in "Mm":
        return Column(name, values.astype(f"{values.dtype.kind}8[us]"), zone=zone)
    if values.dtype.kind in "biuf":
        distinct, rows = np.unique(values, return_inverse=True)
        return Column(name, distinct.tolist(), rows)
    return _from_list(name, values.tolist())


def _from_list(name: Any, items: list[Any]) -> Column:
    try:
        places = {value: i for i, value in enumerate(dict.fromkeys(items))}
    except TypeError:
        return Column(name, items)  # whose `cells` name the culprit
    return Column(name, list(places), np.fromiter(map(places.get, items), np.intp, len(items)))


def _from_pandas(name: Any, series: Any) -> Column:
    dtype = series.dtype
    if hasattr(dtype, "freq"):  # periods
        return _from_array(name, series.dt.to_timestamp().to_numpy())
    if isinstance(dtype, np.dtype) and dtype.kind in "Mm":
        return _from_array(name, series.to_numpy())
    if dtype.name.startswith(("datetime64", "timestamp")):
        values = series.to_numpy("M8[us]", na_value=np.datetime64("NaT", "us"))
        return _from_array(name, values, series.dt.tz)
    try:
        rows, distinct = series.array.factorize()
    except (TypeError, NotImplementedError):  # lists and the like
        return _from_list(name, series.tolist())
    values = np.asarray(distinct.astype(object)).tolist()
    if (gaps := rows < 0).any():
        rows, values = np.where(gaps, len(values), rows), [*values, None]
    return Column(name, values, rows, _is_categorical(dtype))


def _is_categorical(dtype: Any) -> bool:
    return hasattr(dtype, "categories") or hasattr(getattr(dtype, "pyarrow_dtype", 0), "ordered")


def _from_polars(name: Any, series: Any) -> Column:
    dtype = series.dtype.base_type().__name__
    if dtype in ("Date", "Datetime", "Duration"):
        zone = getattr(series.dtype, "time_zone", None)
        return _from_array(name, series.to_numpy(), ZoneInfo(zone) if zone else None)
    is_categorical = dtype in ("Categorical", "Enum")
    if len(series) <= FEW_ROWS:
        return Column(name, series.to_list(), ..., is_categorical)
    if not (is_categorical or dtype == "String"):
        return _from_list(name, series.to_list())
    series = series.cast(str)
    distinct = series.unique()
    rows = series.replace_strict(distinct, np.arange(len(distinct))).to_numpy()
    return Column(name, distinct.to_list(), rows, is_categorical)
