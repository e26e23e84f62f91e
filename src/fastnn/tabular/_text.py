"""Tidy a cell's text, give equal values the same label, and each category a code."""

import math
import unicodedata
from collections import Counter
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np

from fastnn._common.arrays import Array

MISSING = "<missing>"  # the label of a missing category
MAX_CELL = 1000  # characters that are read; Unicode normalisation can take quadratic time
TEXT = (str, bytes)
NUMBERS: Any = (float, int, Real, Decimal, np.bool_)
SCALARS = (*TEXT, *NUMBERS, date, time, timedelta, np.datetime64, Enum, UUID)

# What people and programs write for "no value", in lower case.
MARKERS = frozenset(
    {"na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "none", "missing", MISSING, "\\n"}
    | {"?", "-", "--", "–", "—", ".", ".."}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
_SYNONYMS = {"true": "1", "yes": "1", "false": "0", "no": "0"} | dict.fromkeys(MARKERS, MISSING)
OWN_CATEGORY = 10  # rows that make a spelling a category of its own, as "aa" beside "AA"


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN, NaT, pandas' NA or blank text."""
    if isinstance(value, TEXT):
        return not value.strip()
    try:
        return value is None or bool(value != value)
    except TypeError:  # NA is neither equal nor unequal
        return True


def is_blank(cell: object) -> bool:
    """Whether a tidy value is missing, or a marker such as "n/a"."""
    return cell is None or (type(cell) is str and cell.lower() in MARKERS)


def tidy(value: Any) -> Any:
    """Return text in one Unicode form, with no stray or invisible spaces; None for no value."""
    if not isinstance(value, TEXT):
        return None if is_missing(value) else value
    text = (value if type(value) is str else label(value)).strip()[:MAX_CELL]
    if not (text.isascii() and text.isprintable()):
        text = " ".join(unicodedata.normalize("NFKC", text).split())
        if not text.isprintable():
            text = "".join(c for c in text if unicodedata.category(c) not in ("Cc", "Cf"))
    return " ".join(text.split()) or None


def label(value: Any) -> str:
    """Return a value as text. Equal numbers of different types get the same label."""
    if is_missing(value):
        return MISSING
    if isinstance(value, str):
        return str.__str__(value)  # a plain str, from a subclass too
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, NUMBERS) and not isinstance(value, np.timedelta64):
        return str(int(value)) if abs(value) != math.inf and value == int(value) else str(value)
    return str(value)


def fold_case(text: str) -> str:
    """Return a key that is equal for "North." and "north"."""
    return text.casefold().removesuffix(".") or text


def fold(text: str) -> str:
    """Return a wider key, which is also equal for "02" and "2.0", or "yes" and "True".

    That of every word for a gap is MISSING.
    """
    text = text.casefold()
    if text.isdecimal():  # too long for a float, perhaps
        return text.lstrip("0") or "0"
    if text[0] in "0123456789+-.":
        with suppress(ValueError):
            if abs(number := float(text)) < 2**53:
                return label(number)
        text = text.removesuffix(" 00:00:00")  # a date that arrives as a datetime
    return _SYNONYMS.get(text) or text.removesuffix(".")


def learn_categories(
    values: list[Any], cells: list[Any], counts: Array, min_frequency: int, limit: int | None
) -> tuple[list[str], dict[str, int]]:
    """Learn from a column's distinct values, their tidy forms, and how many rows have each.

    Return the sorted labels, and the code of each text that `code_of` may look up. A common
    spelling is a label of its own. A rare one joins a label that differs from it only in case
    or, failing that, the commonest spelling of its `fold`.
    """
    rows, spelling_of = _count_spellings(values, cells, counts.tolist(), min_frequency)
    by_case: dict[str, str] = {}
    by_fold: dict[str, str] = {}
    by_spelling: dict[str, str] = {}
    totals = Counter[str]()
    for spelling in commonest_first(rows):
        commonest = by_fold.setdefault(fold(spelling), spelling)
        if rows[spelling] >= OWN_CATEGORY:
            name = spelling
            by_case.setdefault(fold_case(spelling), name)
        else:
            name = by_case.get(fold_case(spelling), commonest)
        by_spelling[spelling] = name
        totals[name] += rows[spelling]

    frequent = [name for name in commonest_first(totals) if totals[name] >= min_frequency]
    labels = sorted(frequent[:limit])
    positions = {name: code for code, name in enumerate(labels)}
    by_value = {value: by_spelling[spelling] for value, spelling in spelling_of.items()}
    names = by_fold | by_case | by_value | by_spelling  # The more exact key wins.
    return labels, {text: positions[name] for text, name in names.items() if name in positions}


def _count_spellings(
    values: list[Any], cells: list[Any], counts: list[int], min_frequency: int
) -> tuple[dict[str, int], dict[str, str]]:
    """Return the rows of each tidy spelling, and the spelling of each text as it was typed."""
    spellings = [cell if type(cell) is str else label(cell) for cell in cells]
    keys = list(map(fold, spellings))
    key_rows = dict.fromkeys(keys, 0)
    for key, count in zip(keys, counts, strict=True):
        key_rows[key] += count
    rows, spelling_of = Counter[str](), {}
    for value, spelling, key, count in zip(values, spellings, keys, counts, strict=True):
        if key_rows[key] >= min_frequency:  # This skips nearly all of a column of IDs.
            rows[spelling] += count
            spelling_of[value if type(value) is str else spelling] = spelling
    return rows, spelling_of


def code_of(value: Any, codes: dict[str, int]) -> int:
    """Return a value's code, in whatever type or spelling it comes, or -1.

    The nearest spelling wins, so "none" is the category "None" before it is a gap.
    """
    if type(value) is str and value in codes:
        return codes[value]
    text = label(tidy(value))
    if text in codes:
        return codes[text]
    if (key := fold_case(text)) in codes:
        return codes[key]
    return codes.get(fold(text), -1)


def commonest_first(counts: dict[str, int]) -> list[str]:
    """Return the texts, with ties in alphabetical order."""
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)
