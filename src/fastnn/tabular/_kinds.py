"""Decide a training column's kind, and read later columns as that kind.

A *stray* is a value that is not of its column's kind, such as "unknown" among numbers.
"""

import re
from dataclasses import replace

import numpy as np

from fastnn._arrays import Array
from fastnn._warnings import warn
from fastnn.tabular._columns import Column, Parsed, Spelling
from fastnn.tabular._dates import NUMERIC_DAY, parse_dates
from fastnn.tabular._numbers import parse_numbers
from fastnn.tabular._text import OWN_CATEGORY, is_blank, label

FEW_VALUES = 32  # up to here, a category says all that numbers in several units would
# Thai, Japanese and Chinese have no spaces, so three of their characters count as a word.
_WORD = re.compile("[\u0e00-\u0e7f\u3040-\u9fff]{1,3}|[^ \u0e00-\u0e7f\u3040-\u9fff]+")


def decide(column: Column) -> tuple[str, Parsed | None]:
    """Return "number" or "date", perhaps with " as text", and the values; or another kind."""
    if column.is_temporal:
        kind = "date" if column.values.dtype.kind == "M" else "number"
        return ("unused", None) if np.isnat(column.values).all() else (kind, parse(kind, column))
    cells = column.cells
    if all(cell is None for cell in cells):
        return "unused", None
    for kind in () if column.is_categorical else ("number", "date"):
        if len(cells) > 1000:  # An eighth of the values can already show too many strays.
            part = Column(column.name, cells[: len(cells) // 8])
            if not _are_few(len(parse(kind, part).strays), len(cells)):
                continue
        parsed = parse(kind, column)
        values = parsed.parts[0]
        n_read = len(np.unique(values[~np.isnan(values)]))
        strays = {label(cells[i]) for i in parsed.strays}
        if n_read and _are_few(len(strays), n_read) and not _are_codes(column, parsed, n_read):
            has_text = strays or any(type(cell) is str and not is_blank(cell) for cell in cells)
            parsed.spelling = replace(parsed.spelling, has_strays=bool(strays))
            return f"{kind} as text" if has_text else kind, parsed
    return "category", None


def parse(kind: str, column: Column, known: Spelling | None = None) -> Parsed:
    """Read a column in the `known` spelling or, in training, learn the spelling too."""
    try:
        return (parse_dates if kind.startswith("date") else parse_numbers)(column, known)
    except OverflowError:
        raise ValueError(f"Column {column.name!r} holds a number too large for float64.") from None


def check_reading(column: Column, kind: str, parsed: Parsed, strays: list[int]) -> None:
    """Refuse an ambiguous reading, or an unexpected stray. Warn that others count as missing.

    Each value is judged on its own, so that a row's answer does not depend on its batch.
    """
    units = " or ".join(map(repr, parsed.spelling.units))
    held = f"Column {column.name!r} is read as {kind.split()[0]}s"
    held += f" in {units}" if any(parsed.spelling.units) else ""
    if parsed.doubt:
        raise ValueError(f"{held}, but {parsed.doubt}.")
    # Any column of text may get a stray word, but not a value in another unit or of another type.
    unexpected = {*strays} & {*parsed.foreign} if kind.endswith("as text") else strays
    if unexpected and not parsed.spelling.has_strays:
        example = column.cells[min(unexpected)]
        raise ValueError(f"{held}, as its training values were, but it holds {example!r:.50}.")
    if strays:
        example, n_rows = column.cells[strays[0]], column.counts[strays].sum()
        warn(f"{held}, so {n_rows} of its values, such as {example!r:.50}, count as missing.")


def category_counts(column: Column) -> Array:
    """Return the rows of each value, but 0 for free text. Warn of that, and of unread dates."""
    counts, cells = column.counts.copy(), [] if column.is_categorical else column.cells
    texts = [i for i, cell in enumerate(cells) if type(cell) is str]
    sample = [cells[i] for i in texts[:: len(texts) // 1000 + 1]]
    dates = [text for text in sample if NUMERIC_DAY.match(text)]
    if 2 * len(dates) > len(sample):
        warn(
            f"Column {column.name!r} is not read as dates, since the spelling of {dates[0]!r:.50} "
            "is unknown. Convert it, as with pd.to_datetime(..., format=...) or astype('category')."
        )
    elif len(rare := [i for i in texts if counts[i] < OWN_CATEGORY]) >= OWN_CATEGORY:
        # Names of films or products have several words too, but they are short and they repeat.
        words = np.median([len(_WORD.findall(cells[i])) for i in rare[:: len(rare) // 1000 + 1]])
        if words >= 20 or (words >= 4 and 4 * (counts[rare] == 1).sum() > 3 * counts[rare].sum()):
            counts[rare] = 0
            warn(
                f"Column {column.name!r} is free text, which is left out. To learn from it, see "
                '"A text column" in docs/recipes.md.'
            )
    return counts


def _are_few(n_strays: int, n_others: int) -> bool:
    """Whether strays are at most a tenth of the distinct values, or a quarter and at most five."""
    return n_strays <= max(n_others / 9, min(n_others / 3, 5))


def _are_codes(column: Column, parsed: Parsed, n_values: int) -> bool:
    """Whether the numbers are parts of names: "24D" and "89A", "<40" and "≥40", or "02100"."""
    repeats = column.counts.sum() / n_values
    runs = [cell for cell in column.cells if type(cell) is str and cell.isdecimal()]
    if len(runs) > n_values and np.nanmax(np.abs(parsed.parts[0])) >= 2**53:
        return True  # float64 would merge such long runs of digits.
    units, n_noted = parsed.spelling.units, column.counts[list(parsed.notes)].sum()
    if len(units) > 1 and 10 * n_noted > column.counts.sum():  # The other units are not rare.
        return n_values <= FEW_VALUES or (repeats >= 8 and max(map(len, units)) == 1)
    if n_values <= min(FEW_VALUES, 2 * len(set(parsed.notes.values()))):
        return True
    return repeats >= 2 and any(run[0] == "0" and len(run) > 1 for run in runs)
