"""Tells what kind of column some values make, and reads them as that kind."""

import math
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np

from fastnn._arrays import Array
from fastnn.tabular._columns import Column

MISSING = "<missing>"  # the label of a missing category
DATE_PARTS = ("time", "day_of_year", "weekday", "hour")
SAMPLE = 200  # distinct values that decide whether text holds numbers or dates
READABLE_SHARE = 0.9  # of those; the rest, such as "?" or "n/a", then count as missing

_TEXT = (str, bytes)
_NUMBERS: Any = (float, int, Real, Decimal, np.bool_)
_LABELS = (*_TEXT, *_NUMBERS, date, time, timedelta, np.datetime64, Enum, UUID)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = np.timedelta64(1, "s")
_DAY = 86_400
_UNREADABLE = (TypeError, ValueError, OverflowError)


def kind_of(column: Column) -> str:
    """Return "number", "date", either with " as text", "category", or "unused" if it is empty."""
    values = column.values
    if values.dtype != object:
        return "unused" if np.isnan(values).all() else "date" if _holds_dates(values) else "number"
    present = [value for value in _distinct(column) if not is_missing(value)]
    if not present:
        return "unused"
    if not column.is_categorical:
        sample = present[:: math.ceil(len(present) / SAMPLE)]
        for kind, read in (("number", _number), ("date", _seconds)):
            if sum(_can(read, value) for value in sample) >= READABLE_SHARE * len(sample):
                has_text = any(isinstance(value, _TEXT) for value in present)
                return f"{kind} as text" if has_text else kind
    return "category"


def numbers_of(column: Column, kind: str) -> list[Array]:
    """Return a column of numbers, or one for each of DATE_PARTS, with NaN where it is missing."""
    values, wants_dates = column.values, kind.startswith("date")
    if values.dtype == object:
        values = _read_objects(column, kind, _seconds if wants_dates else _number)
    elif _holds_dates(values) != wants_dates and not np.isnan(values).all():
        raise _mismatch(column, kind, f"values of type {values.dtype}")
    elif _holds_dates(values):
        values = (values - np.datetime64(0, "us")) / _SECOND
    elif values.dtype.kind == "m":
        values = values / _SECOND
    return _date_parts(values.astype(np.float64)) if wants_dates else [values]


def labels_of(column: Column) -> list[str]:
    """Return each value as text. Equal numbers of different types get the same label."""
    labels = {value: _label(value, column) for value in _distinct(column)}
    if column.values.dtype != object:
        return [labels.get(value, MISSING) for value in column.values.tolist()]  # NaN is no key
    return list(map(labels.__getitem__, column.values.tolist()))


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN, NaT, pandas' NA or blank text."""
    if isinstance(value, _TEXT):
        return not value.strip()
    try:
        return value is None or bool(value != value)
    except TypeError:  # NA is neither equal nor unequal
        return True


def has_missing(column: Column) -> bool:
    if column.values.dtype != object:
        return bool(np.isnan(column.values).any())
    return any(is_missing(v) and not isinstance(v, _TEXT) for v in _distinct(column))


def _holds_dates(values: Array) -> bool:
    return values.dtype.kind == "M"


def _distinct(column: Column) -> dict[Any, None]:
    try:
        return dict.fromkeys(column.values.tolist())
    except TypeError:
        culprit = next(value for value in column.values if not _can(hash, value))
        raise _unusable(column, culprit) from None


def _can(read: Callable[[Any], Any], value: Any) -> bool:
    try:
        read(value)
    except _UNREADABLE:
        return False
    return True


def _read_objects(column: Column, kind: str, read: Callable[[Any], float]) -> Array:
    items = column.values.tolist()
    if read is _number and set(map(type, items)) <= {float, int, bool, type(None)}:
        try:
            return np.array(items, np.float64)
        except OverflowError:
            raise _mismatch(column, kind, "one too large for float64") from None

    def convert(value: Any) -> float:
        try:
            return math.nan if is_missing(value) else read(value)
        except _UNREADABLE:
            if kind.endswith("as text") and isinstance(value, _TEXT):
                return math.nan
            raise _mismatch(column, kind, f"{value!r:.50}") from None

    numbers = {value: convert(value) for value in _distinct(column)}
    return np.fromiter(map(numbers.__getitem__, items), np.float64, len(items))


def _number(value: Any) -> float:
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / (timedelta(seconds=1) if isinstance(value, timedelta) else _SECOND))
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, _TEXT + _NUMBERS):
        return float(value)
    raise TypeError


def _seconds(value: Any) -> float:
    """Since 1970. A date with no zone is taken to be in UTC."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    elif isinstance(value, str):
        value = datetime.fromisoformat(value.strip())
    if not isinstance(value, datetime):
        value = datetime.combine(value, time())
    return ((value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH).total_seconds()


def _date_parts(seconds: Array) -> list[Array]:
    days, rest = np.divmod(seconds, _DAY)
    dates = np.nan_to_num(days).astype(np.int64).astype("M8[D]")
    day_of_year = np.where(np.isnan(days), np.nan, (dates - dates.astype("M8[Y]")).astype(int) + 1)
    return [seconds, day_of_year, (days + 3) % 7, rest / 3600]  # Monday is 0


def _label(value: Any, column: Column) -> str:
    if is_missing(value):
        return MISSING
    if isinstance(value, str):
        return str.__str__(value)  # a plain str, from a subclass too
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, _NUMBERS) and not isinstance(value, np.timedelta64):
        return str(int(value)) if abs(value) != math.inf and value == int(value) else str(value)
    if not (isinstance(value, _LABELS) or column.is_categorical):
        raise _unusable(column, value)
    return str(value)


def _unusable(column: Column, value: Any) -> TypeError:
    return TypeError(
        f"Column {column.name!r} holds a {type(value).__name__}, {value!r:.50}. Each value of the "
        "argument must be a string, a number, a boolean or a date. Convert the column, or drop it."
    )


def _mismatch(column: Column, kind: str, found: str) -> ValueError:
    return ValueError(
        f"Column {column.name!r} is read as {kind.split()[0]}s, as most of its training values "
        f"were, but it holds {found}."
    )
