"""Which texts are one category, and each category's code."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from fastnn._arrays import Array
from fastnn.tabular._text import MISSING, fold, label, tidy

OWN_CATEGORY = 10  # rows that make a spelling a category of its own, as "aa" beside "AA"


class Categories(NamedTuple):
    labels: list[str]  # sorted
    counts: Array
    codes: dict[str, int]  # by each training spelling, and by what the spellings fold to


def learn_categories(
    values: list[Any], cells: list[Any], counts: Array, min_frequency: int, limit: int | None
) -> Categories:
    """From a column's distinct values, their tidy forms, and how many rows have each."""
    spellings = [cell if type(cell) is str else label(cell) for cell in cells]
    keys, rows = list(map(fold, spellings)), Counter[str]()
    by_key = dict.fromkeys(keys, 0)
    for key, count in zip(keys, counts.tolist(), strict=True):
        by_key[key] += count
    key_of, typed = {}, {}
    for value, spelling, key, count in zip(values, spellings, keys, counts.tolist(), strict=True):
        if by_key[key] >= min_frequency:  # which leaves little of an ID
            rows[spelling] += count
            key_of[spelling] = key
            if type(value) is str and value != spelling:
                typed[value] = spelling

    usual: dict[str, str] = {}  # the commonest spelling of each key
    label_of = {}
    for spelling in _commonest_first(rows):
        first = usual.setdefault(key_of[spelling], spelling)
        label_of[spelling] = spelling if rows[spelling] >= OWN_CATEGORY else first
    totals = dict.fromkeys(label_of.values(), 0)
    for spelling, name in label_of.items():
        totals[name] += rows[spelling]

    labels = sorted([n for n in _commonest_first(totals) if totals[n] >= min_frequency][:limit])
    positions = {name: code for code, name in enumerate(labels)}
    names = usual | {value: label_of[spelling] for value, spelling in typed.items()} | label_of
    codes = {text: positions[name] for text, name in names.items() if name in positions}
    return Categories(labels, np.array([totals[name] for name in labels]), codes)


def code_of(value: Any, codes: dict[str, int]) -> int:
    """A value's code, in whatever type or spelling it comes, or -1."""
    if type(value) is str and value in codes:
        return codes[value]
    text = label(tidy(value))
    return codes[text] if text in codes else codes.get(fold(text), -1)


def are_all_new(found: list[int], codes: dict[str, int]) -> bool:
    return -1 in found and set(found) <= {-1, codes.get(MISSING)}


def _commonest_first(counts: dict[str, int]) -> list[str]:
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)  # ties stay in order
