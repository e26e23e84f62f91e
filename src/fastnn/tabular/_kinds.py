"""Decides from a column's training values whether it holds numbers, dates, labels or free text.

What the training rows show to be a label stays a label. A *stray* is a value that is not of its
column's kind, such as "unknown" among numbers.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn._common.warnings import warn
from fastnn.tabular._columns import Column, Parsed, Spelling
from fastnn.tabular._dates import DATE_PARTS, NUMERIC_DAY, parse_dates
from fastnn.tabular._numbers import FACTORS, parse_numbers
from fastnn.tabular._text import OWN_CATEGORY, is_blank, label

SAMPLE = 1000  # So many distinct values are enough to show what a column is not.
# Strays may be a tenth of the distinct values, or a quarter if that is at most five.
VALUES_FOR_A_STRAY, VALUES_FOR_A_FIRST_STRAY, FIRST_STRAYS = 9, 3, 5
FEW_VALUES = 32  # Up to here, a category says all that a number would.
FEW_LABELS = 10  # So few may be labels, however much they look like numbers.
LABEL_REPEATS = 2  # A label has so many rows, on average,
SEAT_REPEATS = 8  # or so many if it is one of many such as "24D".
COMMON_UNITS = 10  # A second unit is common if one row in so many has it.
# Free text has many words, or has several and mostly occurs once.
MANY_WORDS, SEVERAL_WORDS, MOSTLY = 20, 4, 0.75

# Thai, Japanese and Chinese have no spaces, so three of their characters count as a word.
_WORD = re.compile("[\u0e00-\u0e7f\u3040-\u9fff]{1,3}|[^ \u0e00-\u0e7f\u3040-\u9fff]+")


def decide(column: Column) -> tuple[str, Parsed | None]:
    """Return "number" or "date", perhaps with " as text", and the values; or another kind."""
    if column.is_temporal:
        if np.isnat(column.values).all():
            return "unused", None
        kind = "date" if column.values.dtype.kind == "M" else "number"
        return kind, parse(kind, column)
    if all(cell is None for cell in column.cells):
        return "unused", None
    if column.is_categorical:
        return "category", None
    for kind in ("number", "date"):
        if parsed := _parsed_if_it_is(kind, column):
            has_text = any(type(cell) is str and not is_blank(cell) for cell in column.cells)
            return f"{kind} as text" if has_text or parsed.strays else kind, parsed
    return "category", None


def parse(kind: str, column: Column, known: Spelling | None = None) -> Parsed:
    """Read a column in the `known` spelling or, in training, learn the spelling too."""
    if kind.startswith("date"):
        return parse_dates(column, known)
    return parse_numbers(column, known)


def number_columns(kinds: list[str]) -> list[int]:
    """Return the column of each number that columns of these kinds give."""
    widths = {"number": 1, "date": len(DATE_PARTS)}
    return [i for i, kind in enumerate(kinds) for _ in range(widths.get(kind.split()[0], 0))]


def _parsed_if_it_is(kind: str, column: Column) -> Parsed | None:
    cells = column.cells
    if len(cells) > SAMPLE:  # An eighth of the values can already show too many strays.
        part = Column(column.name, cells[: len(cells) // 8])
        if not _are_few(len(parse(kind, part).strays), len(cells)):
            return None
    parsed = parse(kind, column)
    values = parsed.parts[0]
    n_values = len(np.unique(values[~np.isnan(values)]))
    n_strays = len({label(cells[i]) for i in parsed.strays})
    if not n_values or not _are_few(n_strays, n_values) or _are_labels(column, parsed, n_values):
        return None
    may_be_labels = kind == "number" and n_values <= FEW_LABELS and _repeat(column, values)
    parsed.spelling = replace(parsed.spelling, has_strays=n_strays > 0, may_be_labels=may_be_labels)
    return parsed


def _are_few(n_strays: int, n_others: int) -> bool:
    first = min(n_others / VALUES_FOR_A_FIRST_STRAY, FIRST_STRAYS)
    return n_strays <= max(first, n_others / VALUES_FOR_A_STRAY)


def _are_labels(column: Column, parsed: Parsed, n_values: int) -> bool:
    """Whether the column's `n_values` distinct numbers are only parts of names."""
    n_rows, units = column.counts.sum(), parsed.spelling.units
    are_few, repeats = n_values <= FEW_VALUES, n_rows / n_values
    runs = [cell for cell in column.cells if type(cell) is str and cell.isdecimal()]

    # Runs of digits so long that float64 would merge them.
    if len(runs) > n_values and np.nanmax(np.abs(parsed.parts[0])) >= 2**53:
        return True
    # "24D" and "89A".
    n_noted = column.counts[list(parsed.notes)].sum()
    if len(units) > 1 and COMMON_UNITS * n_noted > n_rows:
        return are_few or (repeats >= SEAT_REPEATS and max(map(len, units)) == 1)
    # "3.1" and "3.10", or "<40" and "≥40".
    if are_few and (parsed.spelling.twins or n_values <= 2 * len(set(parsed.notes.values()))):
        return True
    # "1A" or "0_no".
    if are_few and _repeat(column, parsed.parts[0]) and _ends_a_name(units[0], column.cells):
        return True
    # "02100".
    return repeats >= LABEL_REPEATS and any(run[0] == "0" and len(run) > 1 for run in runs)


def _repeat(column: Column, numbers: Array) -> bool:
    """Whether the values that are numbers have as many rows as labels would."""
    return bool(column.counts[~np.isnan(numbers)].mean() >= LABEL_REPEATS)


def _ends_a_name(unit: str, cells: list[Any]) -> bool:
    """Whether what the parser took for a unit is more likely the rest of a name."""
    is_letter = len(unit) == 1 and unit.isalpha() and unit not in FACTORS
    return "_" in unit or (is_letter and not any(" " in label(cell) for cell in cells))


def category_counts(column: Column) -> Array:
    """Return the rows of each value, but 0 for free text. Warn of that, and of unread dates."""
    counts = column.counts.copy()
    if column.is_categorical:
        return counts
    cells = column.cells
    texts = [i for i, cell in enumerate(cells) if type(cell) is str]
    rare = [i for i in texts if counts[i] < OWN_CATEGORY]
    sample = _sample(cells, texts)
    dates = [text for text in sample if NUMERIC_DAY.match(text)]
    if 2 * len(dates) > len(sample):
        warn(
            f"Column {column.name!r} is not read as dates, since the spelling of {dates[0]!r:.50} "
            "is unknown. Convert it, as with pd.to_datetime(..., format=...) or astype('category')."
        )
    elif len(rare) >= OWN_CATEGORY and _is_free_text(_sample(cells, rare), counts[rare]):
        counts[rare] = 0
        warn(
            f"Column {column.name!r} is free text, which is left out. To learn from it, see "
            '"A text column" in docs/recipes.md.'
        )
    return counts


def _is_free_text(texts: list[str], counts: Array) -> bool:
    """Names of films or products have several words too, but they are short and they repeat."""
    n_words = np.median([len(_WORD.findall(text)) for text in texts])
    seldom_repeats = (counts == 1).sum() > MOSTLY * counts.sum()
    return n_words >= MANY_WORDS or (n_words >= SEVERAL_WORDS and seldom_repeats)


def _sample(cells: list[Any], places: list[int]) -> list[Any]:
    return [cells[i] for i in places[:: len(places) // SAMPLE + 1]]
