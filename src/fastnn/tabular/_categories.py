"""Group the spellings of each category, and give it a code."""

from collections import Counter
from typing import Any

from fastnn._arrays import Array
from fastnn.tabular._text import fold, label, tidy

OWN_CATEGORY = 10  # rows that make a spelling a category of its own, as "aa" beside "AA"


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
