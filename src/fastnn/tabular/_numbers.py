"""Numbers as people write them: "1,234.5", "1.234,5 €", "(12)", "36 kg", "90+".

A text's *pattern* has 1 for each digit but a leading zero. A million amounts have a few dozen
patterns, so Babel judges the patterns, and `float` converts the texts.
"""

import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import time, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastnn._arrays import Array
from fastnn.tabular._columns import Column, Parsed
from fastnn.tabular._dates import DAY, clock_of
from fastnn.tabular._text import MARKERS, NUMBERS

SECONDS = "hh:mm"  # the unit of durations and times of day
MAX_UNITS = 8  # with more, the text is something like an address
# A bare number could be in this unit or in ones: 12% is 12 or 0.12.
FACTORS = frozenset({"%", "‰", "k", "m", "b", "mn", "bn", "thousand", "million", "billion"})

_UNREAD = "?"  # in place of a unit, for what is no number
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_LOCALES = {".": ("en_US", "en_IN"), ",": ("de_DE",)}  # by decimal mark
_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’"  # between thousands
_LEADING_ZERO = re.compile(r"0(?<![\d.,'’]0)(?<!\d 0)")
_MINUS = str.maketrans("−–", "--")
_MASK = str.maketrans("0123456789\0", "11111111110") | _MINUS
_AMOUNT = re.compile(
    r"(?P<bound>[<>≤≥~≈]=?)?(?P<before>[^\d.,]{0,8}+(?:(?<=rs|kr)\. ?)?)"
    r"(?P<numeral>[.,]?\d++(?:[.,'’ ]\d++)*+\.?(?:e[+-]?\d++)?)"
    r"(?P<after>\D{0,16}+(?:(?<=m)1)?)"
)
_SIGN = "[$¢£¥฿₠-₿]"
_CURRENCY = re.compile(
    rf"(?:us|r|c|ca|a|au|nz|hk|s|mx)?{_SIGN}|kr\.?|rs\.?|zł"
    r"|usd|eur|gbp|jpy|chf|cny|cad|aud|nzd|inr|sek|nok|dkk|pln|czk|brl|mxn|zar|krw|sgd|hkd"
)
_UNIT = re.compile(rf"[%‰]|°?(?:(?:[^\W\d]|{_SIGN})++[/ ]?){{0,2}}[1.]?")  # 1: as in m²
# pandas writes "-1 days +02:00:00" and Python "-1 day, 2:00:00": only the days are negative.
_CLOCK = re.compile(r"(-|-?\d{1,6} days?,? \+?)?\d{1,3}:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?")


class Layout(NamedTuple):
    """Of the texts of one pattern."""

    numeral: slice
    marks: str  # the decimal marks under which the numeral is well formed
    sign: int
    unit: str
    is_bound: bool
    has_mark: bool
    is_padded: bool  # with zeros, as a code is


def parse_numbers(column: Column, known: dict[str, Any] | None = None) -> Parsed:
    """Read numbers, in the `known` spelling of the training column if there is one."""
    bounds: list[int] = []
    spelling: dict[str, Any] = {}
    if column.is_typed:
        values, doubt = column.values, ""
        numbers = (values - values.dtype.type(0, "us")) / np.timedelta64(1, "s")
        present = np.flatnonzero(~np.isnat(values)).tolist()
        units = {SECONDS if values.dtype.kind == "m" else _UNREAD: present}
    else:
        numbers = np.full(len(column.values), np.nan)
        units, texts = _convert_objects(column.cells, numbers)
        bounds, spelling, doubt = _convert_texts(column.cells, texts, numbers, units, known)

    unread = units.pop(_UNREAD, [])
    units = {unit: places for unit, places in units.items() if places}
    _join_days(numbers, units, known)
    allowed = _units_of(units) if known is None else known.get("units", [""])
    notes = {i: column.cells[i] for i in bounds}
    for unit, places in units.items():
        if not accepts(allowed, unit):
            unread += places
        elif unit in allowed[1:]:
            notes = dict.fromkeys(places, f"<{unit or 'no unit'}>") | notes
    numbers[unread] = np.nan
    if allowed != [""]:
        spelling["units"] = allowed
    if known and "open" in known:
        doubt = doubt or _contradiction(numbers, known["open"])
    return Parsed([numbers], spelling, unread, notes, doubt)


def _join_days(numbers: Array, units: dict[str, list[int]], known: dict[str, Any] | None) -> None:
    """Give durations one unit. pandas writes those of a batch as "3 days" if all are whole days."""
    wanted = units if known is None else known.get("units", ())
    if SECONDS in wanted and (places := units.pop("day", None)):
        numbers[places] *= DAY
        units[SECONDS] = units.get(SECONDS, []) + places
    elif SECONDS not in wanted and "day" in wanted and (places := units.pop(SECONDS, None)):
        numbers[places] /= DAY
        units["day"] = units.get("day", []) + places


def accepts(allowed: list[str], unit: str) -> bool:
    """Whether a column that was fitted with those units can take a number in this one."""
    if unit in allowed or len(allowed) > 1:
        return unit in allowed
    return _is_currency(unit) if allowed == [""] else not unit and allowed[0] not in FACTORS


def _convert_objects(cells: list[Any], numbers: Array) -> tuple[dict[str, list[int]], list[int]]:
    """Fill in what is not text. Return the places of each unit, and those of the texts."""
    units, texts = defaultdict(list), []
    for i, cell in enumerate(cells):
        if type(cell) is str:
            texts.append(i)
        elif isinstance(cell, timedelta | np.timedelta64 | time):
            numbers[i] = seconds_of(cell)
            units[SECONDS].append(i)
        elif cell is not None:
            if not isinstance(cell, NUMBERS):
                units[_UNREAD].append(i)
                continue
            numbers[i] = cell
            units[""].append(i)
    return units, texts


def seconds_of(value: Any) -> float:
    """Of a duration, or since midnight."""
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    second = timedelta(seconds=1) if isinstance(value, timedelta) else np.timedelta64(1, "s")
    return float(value / second)


def _convert_texts(
    cells: list[Any],
    places: list[int],
    numbers: Array,
    units: dict[str, list[int]],
    known: dict[str, Any] | None,
) -> tuple[list[int], dict[str, Any], str]:
    """Fill in the numbers and add to `units`. Return the bounds, the spelling and any doubt."""
    joined = _LEADING_ZERO.sub("\0", "\n".join([cells[i] for i in places])).translate(_MASK)
    groups = defaultdict(list)
    for i, pattern in zip(places, joined.split("\n"), strict=False):
        groups[pattern].append(i)

    amounts = []
    for pattern, group in groups.items():
        word = pattern.lower()
        match = len(word) == len(pattern) and _AMOUNT.fullmatch(word)
        if layout := match and _layout(match):
            amounts.append((layout, group))
        elif word in _WORDS:
            numbers[group] = _WORDS[word]
            units[""] += group
        elif match := _CLOCK.fullmatch(word):
            for i in group:
                clock = _duration_or_time(cells[i], len(match[1] or ""))
                numbers[i] = math.nan if clock is None else seconds_of(clock)
                units[_UNREAD if clock is None else SECONDS].append(i)
        elif word not in MARKERS:
            units[_UNREAD] += group

    spelling, doubt = _decimal_mark(cells, amounts, known)
    bounds = []
    for layout, group in amounts:
        mark = layout.marks if len(layout.marks) == 1 else spelling.get("mark", ".")
        numerals = "\n".join([cells[i][layout.numeral] for i in group])
        numerals = numerals.translate(
            str.maketrans(mark + "−–", ".--", _OTHER_MARK[mark] + _SPACERS)
        )
        numbers[group] = layout.sign * np.array(numerals.split("\n"), np.float64)
        units[layout.unit] += group
        bounds += group if layout.is_bound else []
    if any(layout.is_padded for layout, _ in amounts):
        spelling["padded"] = True
    return bounds, spelling, doubt


def _duration_or_time(text: str, start: int) -> timedelta | time | None:
    """Before `start` is a minus sign, a count of days, or nothing."""
    if text[-1].isalpha():  # AM or PM
        return None if start else clock_of(text)
    hours, minutes, *seconds = map(float, text[start:].split(":"))
    clock = timedelta(hours=hours, minutes=minutes, seconds=sum(seconds))
    if start > 1:
        return timedelta(int(text.split()[0].translate(_MINUS))) + clock
    return -clock if start else clock


def _layout(match: re.Match[str]) -> Layout | None:
    before, numeral, after = match.group("before", "numeral", "after")
    prefix, suffix = before.strip("+-( "), after.strip("+-) ")
    bracketed = "(" in before
    if prefix:  # "$5" and "USD 5" are amounts, and "A5" and "USD5" are names
        is_amount = _is_currency(prefix) and not before[-1].isalpha()
        has_unit = is_amount and (not suffix or (suffix.isalpha() and suffix in FACTORS))
    else:
        has_unit = bool(_UNIT.fullmatch(suffix)) and not (suffix and after.startswith("-"))
    if not (has_unit and bracketed == (")" in after) and (marks := _marks(numeral))):
        return None
    unit = (suffix or prefix).removesuffix(".")
    return Layout(
        slice(*match.span("numeral")),
        marks,
        -1 if bracketed or "-" in before or after.endswith("-") else 1,
        unit.removesuffix("s") if len(unit) > 2 else unit,  # "1 year", "2 years"
        bool(match["bound"]) or "+" in after,
        "." in numeral or "," in numeral,
        match[0].startswith("01") and match[0].isdecimal(),
    )


@lru_cache(1024)
def _marks(numeral: str) -> str:
    """The decimal marks under which a pattern's numeral is well formed."""
    if numeral.isdecimal():
        return ".,"
    from babel.numbers import parse_decimal

    marks = ""
    for mark, locales in _LOCALES.items():
        grouped = re.sub(f"[{_SPACERS}]", _OTHER_MARK[mark], numeral)
        if grouped == numeral or _OTHER_MARK[mark] not in numeral:  # one way of grouping
            for locale in locales:
                with suppress(ValueError, ArithmeticError):
                    parse_decimal(grouped, locale, strict=True)
                    marks += mark
                    break
    return marks


def _is_currency(unit: str) -> bool:
    return bool(_CURRENCY.fullmatch(unit))


def _decimal_mark(
    cells: list[Any], amounts: list[tuple[Layout, list[int]]], known: dict[str, Any] | None
) -> tuple[dict[str, Any], str]:
    """Decide what "1,234" and "1.234" mean, from the values that leave no choice."""
    sure = {layout.marks for layout, _ in amounts if len(layout.marks) == 1}
    open_ = [
        cells[i][layout.numeral]
        for layout, group in amounts
        if layout.has_mark and len(layout.marks) == 2
        for i in group
    ]
    if len(sure) == 1:
        return {"mark": sure.pop()}, ""
    if not open_:
        return {}, ""
    doubt = (
        f"it is open whether {min(open_)!r} has a decimal mark or a thousands separator. Convert "
        "the column to numbers, as with read_csv(decimal=..., thousands=...)"
    )
    written = {"," if "," in numeral else "." for numeral in open_}
    if sure or len(written) > 1:
        return {}, doubt
    mark = written.pop()
    if known and "mark" in known:
        return {"mark": known["mark"]}, ""
    # Beside "999", the writer of "1.200" is not one who keeps three decimals.
    bare = [cells[i][a.numeral] for a, group in amounts if not a.has_mark for i in group]
    if any(numeral.strip("0") for numeral in bare):
        hundreds = {numeral for numeral in bare if len(numeral) == 3}  # one may be a placeholder
        if mark == "," or (len(hundreds) > 1 and any(numeral.endswith("0") for numeral in open_)):
            return {"mark": _OTHER_MARK[mark]}, ""
        return {}, doubt if known is None else ""
    # All have the mark, so the readings differ by a factor alone, until another spelling comes.
    return {"mark": ".", "open": mark}, doubt if known is not None and mark == "," else ""


def _contradiction(numbers: Array, mark: str) -> str:
    """Whether numbers show that the training column meant the other thing by its `mark`."""
    numbers = np.abs(numbers[np.isfinite(numbers)])
    whole = numbers == np.rint(numbers)
    if not (whole & (numbers >= 1000) if mark == "." else ~whole & (numbers < 1000)).any():
        return ""
    return (
        f"every training value was like '12{mark}345', which was read as "
        f"{'12.345' if mark == '.' else '12345'}, and these values are on the other scale. Convert "
        "the column to numbers, and fit again"
    )


def _units_of(units: dict[str, list[int]]) -> list[str]:
    """The column's units, the usual one first. One that a single value has is a slip."""
    counts = Counter({unit: len(places) for unit, places in units.items()})
    ranked = sorted(counts, key=lambda unit: (-counts[unit], unit))
    ranked = ranked[:1] + [unit for unit in ranked[1:MAX_UNITS] if counts[unit] > 1]
    named = [unit for unit in ranked if unit]
    return named if len(named) == 1 and _is_currency(named[0]) else ranked or [""]
