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


def fold(text: str) -> str:
    """Return a key that is equal for "North." and "north", or for "02" and "2.0"."""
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

    Return the sorted labels, and the code of each spelling and `fold` key.
    """
    spellings = [cell if type(cell) is str else label(cell) for cell in cells]
    keys, rows, typed = list(map(fold, spellings)), Counter[str](), {}
    by_key = dict.fromkeys(keys, 0)
    for key, count in zip(keys, counts.tolist(), strict=True):
        by_key[key] += count
    for value, spelling, key, count in zip(values, spellings, keys, counts.tolist(), strict=True):
        if by_key[key] >= min_frequency:  # This skips nearly all of a column of IDs.
            rows[spelling] += count
            typed[value if type(value) is str else spelling] = spelling

    usual: dict[str, str] = {}  # the commonest spelling of each key
    label_of, totals = {}, Counter[str]()
    for spelling in _commonest_first(rows):
        first = usual.setdefault(fold(spelling), spelling)
        label_of[spelling] = spelling if rows[spelling] >= OWN_CATEGORY else first
        totals[label_of[spelling]] += rows[spelling]

    labels = sorted([n for n in _commonest_first(totals) if totals[n] >= min_frequency][:limit])
    positions = {name: code for code, name in enumerate(labels)}
    names = usual | {value: label_of[spelling] for value, spelling in typed.items()} | label_of
    return labels, {text: positions[name] for text, name in names.items() if name in positions}


def code_of(value: Any, codes: dict[str, int]) -> int:
    """Return a value's code, in whatever type or spelling it comes, or -1."""
    if type(value) is str and value in codes:
        return codes[value]
    text = label(tidy(value))
    return codes[text] if text in codes else codes.get(fold(text), -1)


def _commonest_first(counts: dict[str, int]) -> list[str]:
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)  # ties stay in order
