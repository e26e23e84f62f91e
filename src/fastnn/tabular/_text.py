"""Tidy a cell's text, and give equal values the same label."""

import math
import unicodedata
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np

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
