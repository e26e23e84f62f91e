"""Decides from a whole column what kind it is, and reads later columns as that kind."""

from typing import Any

import numpy as np

from fastnn._warnings import warn
from fastnn.tabular._columns import Column, Parsed
from fastnn.tabular._dates import parse_dates
from fastnn.tabular._numbers import parse_numbers
from fastnn.tabular._text import MARKERS, TEXT, is_missing, label

FEW_VALUES = 32  # up to here, a category says all that numbers in several units would
_PARSERS = {"number": parse_numbers, "date": parse_dates}


def decide(column: Column) -> tuple[str, Parsed | None]:
    """Return "number" or "date", perhaps with " as text", and the values; or another kind."""
    if column.is_typed:
        if np.isnat(column.values).all():
            return "unused", None
        kind = "date" if column.values.dtype.kind == "M" else "number"
        return kind, _PARSERS[kind](column)
    cells = column.cells
    if all(cell is None for cell in cells):
        return "unused", None
    for kind, parse in () if column.is_categorical else _PARSERS.items():
        if len(cells) > 1000:  # a part can show that too many are strays
            part = Column(column.name, cells[: len(cells) // 8])
            if not _are_few(len(_parse(parse, part, None).unread), len(cells)):
                continue
        parsed = _parse(parse, column, None)
        values = parsed.parts[0]
        n_read = len(np.unique(values[~np.isnan(values)]))
        strays = {label(cells[i]) for i in parsed.unread}
        if n_read and _are_few(len(strays), n_read) and not _are_codes(column, parsed, n_read):
            _trust(column, parsed, kind)
            has_text = any(type(cell) is str and cell.lower() not in MARKERS for cell in cells)
            return f"{kind} as text" if has_text or strays else kind, parsed
    return "category", None


def parse_as(kind: str, column: Column, spelling: dict[str, Any]) -> Parsed:
    """Read a column as its training values were read."""
    noun = kind.split()[0]
    return _trust(column, _parse(_PARSERS[noun], column, spelling), noun)


def words_of(column: Column, parsed: Parsed) -> dict[int, str]:
    """What the values say that their numbers do not, by their place."""
    return parsed.notes | {i: label(column.cells[i]) for i in parsed.unread}


def check_strays(column: Column, kind: str, parsed: Parsed, strays: list[int]) -> None:
    """Refuse values that are neither of the column's kind nor common words, unless few."""
    if not strays:
        return
    noun, units = kind.split()[0], parsed.spelling.get("units")
    example = min(repr(column.cells[i]) for i in strays)[:50]
    held = f"{noun}s in {' or '.join(map(repr, units))}" if units else f"{noun}s"
    n_others = sum(cell is not None for cell in column.cells) - len(strays)
    if not (kind.endswith("as text") and _are_few(len(strays), n_others)):
        raise ValueError(
            f"Column {column.name!r} is read as {held}, as its training values were, but it "
            f"holds {example}."
        )
    warn(
        f"Column {column.name!r} is read as {held}, so {column.counts[strays].sum()} of its "
        f"values, such as {example}, count as missing.",
    )


def has_missing(column: Column) -> bool:
    if column.is_typed:
        return bool(np.isnat(column.values).any())
    return any(not isinstance(value, TEXT) and is_missing(value) for value in column.values)


def _parse(parse: Any, column: Column, known: dict[str, Any] | None) -> Parsed:
    try:
        return parse(column, known)
    except OverflowError:
        raise ValueError(f"Column {column.name!r} holds a number too large for float64.") from None


def _trust(column: Column, parsed: Parsed, noun: str) -> Parsed:
    if parsed.doubt:
        raise ValueError(f"Column {column.name!r} holds {noun}s, but {parsed.doubt}.")
    return parsed


def _are_few(n_strays: int, n_others: int) -> bool:
    """Of distinct values: a tenth, or a quarter if that is no more than five."""
    return n_strays <= max(n_others / 9, min(n_others / 3, 5))


def _are_codes(column: Column, parsed: Parsed, n_values: int) -> bool:
    """Whether the numbers are parts of names: "24D" and "89A", "<40" and "≥40", or "02100"."""
    repeats = column.counts.sum() / n_values
    if np.nanmax(np.abs(parsed.parts[0])) >= 2**53:  # float64 would merge such runs of digits
        runs = [cell for cell in column.cells if type(cell) is str and cell.isdecimal()]
        if len(runs) > n_values:
            return True
    if len(parsed.spelling.get("units", ())) > 1:
        return n_values <= FEW_VALUES or repeats >= 8
    if n_values <= min(FEW_VALUES, 2 * len(set(parsed.notes.values()))):
        return True
    return parsed.spelling.pop("padded", False) and repeats >= 2
