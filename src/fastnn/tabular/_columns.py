"""The columns of a data frame or an array. Narwhals reads pandas, polars and Arrow alike."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from functools import cached_property
from os import PathLike
from types import EllipsisType
from typing import Any
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastnn._common.arrays import Array
from fastnn._common.frames import (
    as_series,
    is_plain_number,
    native_frame,
    values_in,
    without_stored_index,
)
from fastnn.tabular._text import SCALARS, is_missing, label, tidy

MOST_ROWS_AS_LISTS = 32  # Converting such a frame whole costs less than taking its columns out.
MOST_ROWS_IN_A_DICT = 3200  # Up to here, a dict finds distinct texts sooner than polars or Arrow.
FIRST_YEAR = 1950  # that two digits name, unless the training values say otherwise
_PLAIN = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_}


@dataclass
class Column:
    """A column as ``values[rows]``, so that each distinct value is parsed only once."""

    name: Hashable  # the frame's label for it, or its position
    values: Any  # a list, or an array of microsecond datetime64 (UTC) or timedelta64
    rows: Array | EllipsisType = ...
    is_categorical: bool = False  # by its dtype
    is_temporal: bool = False  # whether the dtype is one of dates or of durations
    zone: tzinfo | None = None  # of datetime64 values

    @cached_property
    def cells(self) -> list[Any]:
        """The values, with text tidied and None for a missing one."""
        if self.is_temporal:
            return self.values.tolist()
        self.check_scalars()
        return list(map(tidy, self.values))

    @cached_property
    def counts(self) -> Array:
        """How many rows have each value."""
        if self.rows is ...:
            return np.ones(len(self.values), np.intp)
        return np.bincount(self.rows, minlength=len(self.values))

    def check_scalars(self) -> None:
        """Refuse lists, dicts and other objects. A categorical dtype may hold any with a hash."""
        if self.is_temporal:
            return
        allowed: Any = Hashable if self.is_categorical else SCALARS
        strange = {kind for kind in set(map(type, self.values)) if not issubclass(kind, allowed)}
        if not strange:
            return
        for value in self.values:
            # None and pandas' NA are of strange types too.
            if type(value) in strange and (hasattr(value, "__len__") or not is_missing(value)):
                raise TypeError(
                    f"Column {self.name!r} holds a {type(value).__name__}, {value!r:.50}. Each "
                    "value of the argument must be a string, a number, a boolean or a date. "
                    "Convert the column, or drop it."
                )


@dataclass(frozen=True)
class Spelling:
    """How a training column wrote its numbers or dates. It settles how later values are read."""

    has_strays: bool = False  # whether some values were not of the column's kind
    # Numbers:
    mark: str | None = None  # the decimal mark
    guessed: str | None = None  # "," or ".", if every value was like "1,234" or "1.234"
    units: tuple[str, ...] = ("",)  # the usual one first; "" is a bare number
    twins: tuple[str, ...] = ()  # as "3.10", if it was common beside a commoner "3.1"
    may_be_labels: bool = False  # whether there were so few values that no text is refused
    # Dates:
    orders: dict[str, str] = field(default_factory=dict)  # by separator, as {"/": "dmy"}
    first_year: int = FIRST_YEAR  # of the hundred that two digits name
    short_months: bool = False  # whether "Jan-20" is a month of 2020
    zone: str | None = None  # the time zone's name
    offsets: tuple[float, ...] = ()  # seconds east of UTC, if the zone has no name


@dataclass
class Parsed:
    """A column's distinct values, read as numbers or as dates."""

    parts: list[Array]  # each has a number for each value
    spelling: Spelling
    strays: list[int]  # the positions of the values that are something else
    foreign: list[int]  # the strays that are no mere words, but of another type or unit
    notes: dict[int, str]  # what a value says beside its number: a bound, second unit or twin
    doubt: str  # why the reading is ambiguous, if it is

    def words(self, column: Column) -> dict[int, str]:
        """Return the notes and the strays, by the positions of their values."""
        return self.notes | {i: label(column.cells[i]) for i in self.strays}


class Frame:
    """A 2-D array, read by column."""

    labels: list[Any] | None = None

    def __init__(self, X: Any) -> None:
        self.X = X
        self.n_rows, self.n_columns = X.shape

    def are_numbers(self) -> Array:
        """Which columns hold only real numbers and gaps, so that `numbers` can take them."""
        return np.array([_are_numbers(values) for values in self.X.T])

    def numbers(self, positions: Array) -> Array:
        """Return those columns as float64, without a copy if they are all of X."""
        return self.take(positions).astype(np.float64, copy=False)

    def column(self, i: int) -> Column:
        return _from_array(i, self.X[:, i])

    def take(self, positions: Array) -> Any:
        """Return those columns, in X's own type."""
        return _take(self.X, positions)


class NamedFrame(Frame):
    """A data frame, read by column."""

    def __init__(self, X: Any, by_value: bool) -> None:
        super().__init__(X)
        is_pandas = nw.dependencies.is_pandas_dataframe(X)
        self.repeats_a_label = is_pandas and not X.columns.is_unique
        self.labels: list[Any] = _labels_of(X) if is_pandas else self.frame.columns
        self.lists: list[Any] = []  # the columns of a frame of few rows, as Python objects
        is_short = self.n_rows <= MOST_ROWS_AS_LISTS
        if by_value and is_short and not nw.dependencies.is_pyarrow_table(X):
            with suppress(NotImplementedError):  # pandas cannot convert all of Arrow's types
                rows = X.to_numpy(object).tolist() if is_pandas else self.frame.rows()
                self.lists = list(zip(*rows, strict=True))

    @cached_property
    def frame(self) -> nw.DataFrame[Any]:
        """Narwhals refuses a repeated label, so then the columns go by their positions."""
        X = self.X.set_axis(range(self.n_columns), axis=1) if self.repeats_a_label else self.X
        return nw.from_native(X, eager_only=True)

    @cached_property
    def dtypes(self) -> list[Any]:
        return self.frame.schema.dtypes()

    def are_numbers(self) -> Array:
        if self.lists:
            return np.array([_PLAIN.issuperset(map(type, values)) for values in self.lists])
        found = np.zeros(self.n_columns, bool)
        for i, dtype in enumerate(self.dtypes):
            if isinstance(dtype, nw.Object | nw.Unknown):  # pandas' sparse columns are unknown
                found[i] = _are_numbers(values_in(self._series(i)))
            else:
                found[i] = dtype.is_numeric() or isinstance(dtype, nw.Boolean)
        return found

    def numbers(self, positions: Array) -> Array:
        places = positions.tolist()
        if self.lists:
            columns = [self.lists[i] for i in places]
        elif places and all(is_plain_number(self.dtypes[i]) for i in places):
            return np.asarray(_take(self.frame, positions), np.float64)
        else:
            columns = [values_in(self._series(i)) for i in places]
        return np.array(columns, np.float64).reshape(-1, self.n_rows).T

    def column(self, i: int) -> Column:
        if self.lists and str in map(type, self.lists[i]):
            return Column(self.labels[i], list(self.lists[i]))
        return _from_series(self.labels[i], self._series(i))

    def take(self, positions: Array) -> Any:
        return _take(self.frame, positions).to_native()

    def _series(self, i: int) -> nw.Series[Any]:
        name: Any = i if self.repeats_a_label else self.labels[i]
        return self.frame.get_column(name)


def frame_of(X: Any, *, by_name: bool = False, by_value: bool = False) -> Frame:
    """Check that X is a table in memory.

    `by_name` says that the caller picks its columns by their names, so a stored index can stay.
    `by_value` saves time where the dtypes do not matter.
    """
    if sparse.issparse(X):
        raise TypeError("X is sparse, not a table. Give it to MLPClassifier or MLPRegressor.")
    is_lazy = hasattr(type(X), "collect") or hasattr(type(X), "to_dask_array")
    first = X[0] if isinstance(X, list) and X else X
    if is_lazy or isinstance(X, str | PathLike) or isinstance(first, Mapping):
        raise TypeError(
            "X must be a pandas or polars DataFrame, an Arrow table or a 2-D array, got "
            f"{type(X).__name__}. Load or collect it first. Rows that are dicts go in "
            "pd.DataFrame(rows)."
        )
    native = native_frame(X)
    if native is None:
        X = X if isinstance(X, np.ndarray) else np.asarray(X, object)
        return Frame(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))
    if not by_name:
        native = without_stored_index(native)
    if 0 in native.shape:
        raise ValueError(f"X has shape {native.shape}, but needs at least one row and one column.")
    return NamedFrame(native, by_value)


def _labels_of(X: Any) -> list[Any]:
    """Return a pandas frame's labels. NumPy is quicker, but would make integers of datetimes."""
    labels = np.asarray(X.columns)
    return list(X.columns) if labels.dtype.kind in "Mm" else labels.tolist()


def _take(table: Any, positions: Array) -> Any:
    is_whole = np.array_equal(positions, np.arange(table.shape[1]))
    return table if is_whole else table[:, positions.tolist()]


def _are_numbers(values: Array) -> bool:
    if values.dtype == object and _PLAIN.issuperset(map(type, values)):
        with suppress(OverflowError):  # The parser names a column with such a large integer.
            values = values.astype(np.float64)
    return values.dtype.kind in "biuf"


def _from_array(name: Hashable, values: Array, zone: tzinfo | None = None) -> Column:
    if values.dtype.kind in "Mm":
        return Column(name, values.astype(f"{values.dtype.kind}8[us]"), is_temporal=True, zone=zone)
    if values.dtype.kind in "biuf":
        distinct, rows = np.unique(values, return_inverse=True)
        return Column(name, distinct.tolist(), rows)
    return Column(name, *_distinct(values.tolist()))


def _distinct(items: list[Any]) -> tuple[list[Any], Array | EllipsisType]:
    try:
        places = {value: i for i, value in enumerate(dict.fromkeys(items))}
    except TypeError:  # `Column.check_scalars` names the unhashable value.
        return items, ...
    return list(places), np.fromiter(map(places.get, items), np.intp, len(items))


def _from_series(name: Hashable, series: nw.Series[Any]) -> Column:
    is_categorical = isinstance(series.dtype, nw.Categorical | nw.Enum)
    series = as_series(series)
    if not is_categorical and (column := _temporal_column(name, series)):
        return column
    return Column(name, *_distinct_in(series), is_categorical)


def _temporal_column(name: Hashable, series: nw.Series[Any]) -> Column | None:
    """Return a column of dates, durations or periods, or None for any other."""
    native, dtype = series.to_native(), series.dtype
    is_pandas = series.implementation.is_pandas()
    if isinstance(dtype, nw.Date | nw.Datetime | nw.Duration):
        zone = None
        if zone_name := getattr(dtype, "time_zone", None):
            zone = native.dt.tz if is_pandas else _zone_named(zone_name)
        return _from_array(name, series.to_numpy(), zone)
    if is_pandas and hasattr(native.dtype, "freq"):  # Narwhals has no periods.
        return _from_array(name, native.dt.to_timestamp().to_numpy())
    return None


def _distinct_in(series: nw.Series[Any]) -> tuple[list[Any], Array | EllipsisType]:
    """Return what `_distinct` does, in the quickest way that the series' library has."""
    is_text = isinstance(series.dtype, nw.String | nw.Categorical | nw.Enum)
    with suppress(TypeError, NotImplementedError):  # as for lists, and Arrow's string views
        if series.implementation.is_pandas():
            rows, distinct = series.to_native().array.factorize(use_na_sentinel=False)
            return np.asarray(distinct.astype(object)).tolist(), rows
        if is_text and len(series) > MOST_ROWS_IN_A_DICT:
            texts = series.cast(nw.String)
            values = texts.unique().to_list()
            rows = texts.replace_strict(values, range(len(values)), return_dtype=nw.Int32)
            return values, rows.to_numpy()
    return _distinct(series.to_list())


def _zone_named(name: str) -> tzinfo | None:
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
