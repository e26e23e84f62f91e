"""How the models stored in formats 1 and 2 read their columns, and go on reading them."""

import math
from contextlib import suppress
from datetime import time, timedelta
from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn.tabular._columns import Column, Spelling
from fastnn.tabular._dates import date_parts, datetime_of, timestamp
from fastnn.tabular._numbers import seconds_of
from fastnn.tabular._text import MISSING, NUMBERS, TEXT, is_missing


def upgrade_format_2(state: dict[str, Any]) -> None:
    """Bring a fitted TableReader's attributes up to date. Each spelling used to be a dict."""
    kinds, old = np.array(state["kinds_"]), state.get("spellings_", {})
    state["is_plain_"] = (kinds == "number") & ~np.isin(np.arange(len(kinds)), list(old))
    state["known_shares_"] = np.zeros(len(kinds))
    counts, n_rows = state.pop("counts_", None), state.pop("n_rows_", None)
    for j, i in enumerate(state["category_columns_"]):
        known = np.not_equal(state["labels_"][j], MISSING)
        # Format 1 kept no counts, so there a fifth is a cautious guess.
        state["known_shares_"][i] = counts[j] @ known / n_rows if counts else 0.2 * known.any()
    state["spellings_"] = []
    for i, kind in enumerate(kinds):
        fields: Any = {k: tuple(v) if type(v) is list else v for k, v in old.get(i, {}).items()}
        fields["guessed"], _ = fields.pop("open", None), fields.pop("padded", None)
        state["spellings_"].append(Spelling("text" in kind, is_of_format_2=True, **fields))


def numbers_of_format_1(column: Column, kind: str) -> list[Array]:
    """Format 1 knew Python's spelling of numbers and ISO dates, and worked in UTC."""
    is_date = kind.startswith("date")

    def convert(value: Any) -> float:
        if is_date:
            if when := datetime_of(value.strip() if isinstance(value, str) else value):
                return timestamp(when)
        elif isinstance(value, timedelta | np.timedelta64 | time):
            return seconds_of(value)
        elif isinstance(value, TEXT + NUMBERS):
            with suppress(ValueError, OverflowError):
                return float(value)
        if kind.endswith("as text") and isinstance(value, TEXT):
            return math.nan
        raise ValueError(
            f"Column {column.name!r} is read as {kind.split()[0]}s, as most of its training "
            f"values were, but it holds {value!r:.50}."
        )

    values = column.cells if column.is_temporal else column.values
    numbers = np.array([math.nan if is_missing(v) else convert(v) for v in values], np.float64)
    return date_parts(numbers, numbers) if is_date else [numbers]
