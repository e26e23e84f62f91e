"""How the models of format 1 read their columns, and go on reading them.

They know Python's spelling of numbers and ISO dates, take other text as missing, work in UTC,
and match categories letter for letter.
"""

import math
from datetime import time, timedelta
from typing import Any

import numpy as np

from fastnn._arrays import Array
from fastnn.tabular._columns import Column
from fastnn.tabular._dates import date_parts, moment_of, timestamp
from fastnn.tabular._numbers import seconds_of
from fastnn.tabular._text import NUMBERS, TEXT, is_missing


def numbers_of(column: Column, kind: str) -> list[Array]:
    """Return a number for each value, or each of the parts of its date."""
    is_date = kind.startswith("date")

    def convert(value: Any) -> float:
        try:
            return math.nan if is_missing(value) else _seconds(value) if is_date else _number(value)
        except (TypeError, ValueError, OverflowError):
            if kind.endswith("as text") and isinstance(value, TEXT):
                return math.nan
            raise ValueError(
                f"Column {column.name!r} is read as {kind.split()[0]}s, as most of its training "
                f"values were, but it holds {value!r:.50}."
            ) from None

    values = column.values.tolist() if column.is_typed else column.values
    numbers = np.array(list(map(convert, values)), np.float64)
    return date_parts(numbers, numbers) if is_date else [numbers]


def _number(value: Any) -> float:
    if isinstance(value, timedelta | np.timedelta64 | time):
        return seconds_of(value)
    if isinstance(value, TEXT + NUMBERS):
        return float(value)
    raise TypeError


def _seconds(value: Any) -> float:
    if moment := moment_of(value.strip() if isinstance(value, str) else value):
        return timestamp(moment)
    raise ValueError
