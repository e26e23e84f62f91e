"""Parse numbers as people write them: "1,234.5", "1.234,5 €", "(12)", "36 kg", "90+".

A text's *pattern* is the text with 1 for each digit but a leading zero: "$2,450" has "$1,111". A
million amounts have a few dozen patterns, so Babel checks those, and NumPy converts the texts.
"""

import decimal
import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import time, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from babel.numbers import parse_decimal

from fastnn._common.arrays import Array
from fastnn.tabular._columns import Column, Parsed, Spelling
from fastnn.tabular._dates import DAY, clock_of
from fastnn.tabular._text import MARKERS, NUMBERS, label

SECONDS = "hh:mm"  # the unit of durations and times of day
MAX_UNITS = 8  # with more, the text is something like an address
# Beside these units a bare number is ambiguous, since 12% could be written 12 or 0.12.
FACTORS = frozenset({"%", "‰", "k", "m", "b", "mn", "bn", "thousand", "million", "billion"})

_WORD, _OBJECT = "?", "??"  # in place of a unit, for text and other values that are no numbers
_SECONDS_IN = {"day": DAY, "d": DAY} | dict.fromkeys(("h", "hr", "hour"), 3600)
_SECONDS_IN |= dict.fromkeys(("m", "min", "minute"), 60) | dict.fromkeys(("s", "sec", "second"), 1)
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_LOCALES = {"en_US": ".", "en_IN": ".", "de_DE": ","}  # with their decimal marks
# Babel computes in the current decimal context, which the user's program may have narrowed.
_DECIMALS = decimal.Context(400, Emin=-999, Emax=999, traps=[decimal.InvalidOperation])
_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’"  # between thousands
_LEADING_ZERO = re.compile(r"0(?<![\d.,'’]0)(?<!\d 0)")
_POWER = re.compile(r"\d[¹²³⁰-₎]")  # Tidying turns "10⁶" into "106".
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
_TERM = re.compile(rf"(\d{{1,9}}) ?(?!ms)({'|'.join(_SECONDS_IN)})s?(?![a-z]),? ?")  # of "2h 50m"


class Layout(NamedTuple):
    """Where the texts of one pattern have their number, and what stands around it."""

    numeral: slice
    marks: str  # the decimal marks under which the numeral is well formed
    sign: int
    unit: str
    is_bound: bool


Amounts = tuple[Layout, list[int]]  # with the positions of the texts that have it


def parse_numbers(column: Column, known: Spelling | None) -> Parsed:
    """Return the number in each value."""
    amounts: list[Amounts] = []
    spelling, doubt = known or Spelling(), ""
    if column.is_temporal:
        values = column.values
        numbers = (values - values.dtype.type(0, "us")) / np.timedelta64(1, "s")
        present = np.flatnonzero(~np.isnat(values)).tolist()
        units = {SECONDS if values.dtype.kind == "m" else _OBJECT: present}
    else:
        numbers = np.full(len(column.values), np.nan)
        units, amounts = _sort_cells(column, numbers, spelling)
        spelling, doubt = _decimal_mark(column.cells, amounts, known)
        for layout, group in amounts:
            numbers[group] = _convert([column.cells[i] for i in group], layout, spelling)

    words, foreign = units.pop(_WORD, []), units.pop(_OBJECT, [])
    _join_durations(numbers, units, known)
    spelling = known or replace(spelling, units=_units_of(units))
    notes = {i: column.cells[i] for layout, group in amounts if layout.is_bound for i in group}
    for unit, places in units.items():
        if not _accepts(spelling.units, unit):
            foreign += places
        elif unit in spelling.units[1:]:
            notes = dict.fromkeys(places, f"<{unit or 'no unit'}>") | notes
    numbers[words + foreign] = np.nan
    if known and known.guessed:
        # "12.345" was guessed to be a fraction under 1000, and "12,345" a whole number above it.
        sizes = np.abs(numbers[np.isfinite(numbers)])
        is_whole, is_large = sizes % 1 == 0, sizes >= 1000
        if (is_whole & is_large if known.guessed == "." else ~is_whole & ~is_large).any():
            doubt = (
                f"every training value was like '12{known.guessed}345', and these values are on "
                "the other scale. Convert the column to numbers, and fit again"
            )
    return Parsed([numbers], spelling, words + foreign, foreign, notes, doubt)


def _join_durations(numbers: Array, units: dict[str, list[int]], known: Spelling | None) -> None:
    """Give durations one unit, since a column may have "3 days" or "19h" beside "2h 50m"."""
    wanted = known.units if known else units
    if SECONDS in wanted:
        for unit in units.keys() & ({"day"} if known and known.is_of_format_2 else _SECONDS_IN):
            numbers[units[unit]] *= _SECONDS_IN[unit]
            units[SECONDS] = units.get(SECONDS, []) + units.pop(unit)
    elif "day" in wanted and SECONDS in units:
        numbers[units[SECONDS]] /= DAY
        units["day"] = units.get("day", []) + units.pop(SECONDS)


def _accepts(allowed: tuple[str, ...], unit: str) -> bool:
    """Whether a column that was fitted with those units can take a number in this one."""
    if allowed == ("",):
        return not unit or bool(_CURRENCY.fullmatch(unit))
    return unit in allowed or (not unit and len(allowed) == 1 and allowed[0] not in FACTORS)


def seconds_of(value: Any) -> float:
    """Return the length of a duration, or the time since midnight."""
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    second = timedelta(seconds=1) if isinstance(value, timedelta) else np.timedelta64(1, "s")
    return float(value / second)


def _sort_cells(
    column: Column, numbers: Array, spelling: Spelling
) -> tuple[dict[str, list[int]], list[Amounts]]:
    """Return the positions of each unit, and the amounts. Fill in the other cells' `numbers`."""
    cells, units, places = column.cells, defaultdict[str, list[int]](list), list[int]()
    for i, (cell, value) in enumerate(zip(cells, column.values, strict=True)):
        if type(cell) is str:
            is_power = cell != value and _POWER.search(label(value)) and not spelling.is_of_format_2
            (units[_WORD] if is_power else places).append(i)
        elif isinstance(cell, timedelta | np.timedelta64 | time):
            numbers[i] = seconds_of(cell)
            units[SECONDS].append(i)
        elif isinstance(cell, NUMBERS):
            numbers[i] = cell
            units[""].append(i)
        elif cell is not None:
            units[_OBJECT].append(i)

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
            units[layout.unit] += group
        elif word in _WORDS:
            numbers[group] = _WORDS[word]
            units[""] += group
        elif match := _CLOCK.fullmatch(word):
            for i in group:
                clock = _duration_or_time(cells[i], len(match[1] or ""))
                numbers[i] = math.nan if clock is None else seconds_of(clock)
                units[_WORD if clock is None else SECONDS].append(i)
        elif word and not _TERM.sub("", word) and not spelling.is_of_format_2:
            for i in group:
                terms = _TERM.findall(cells[i].lower())
                numbers[i] = sum(int(count) * _SECONDS_IN[unit] for count, unit in terms)
            units[SECONDS] += group
        elif word not in MARKERS:
            units[_WORD] += group
    return units, amounts


def _convert(texts: list[str], layout: Layout, spelling: Spelling) -> Array:
    mark = layout.marks if len(layout.marks) == 1 else spelling.mark or "."
    plain = str.maketrans(mark + "−–", ".--", _OTHER_MARK[mark] + _SPACERS)
    numerals = "\n".join([text[layout.numeral] for text in texts]).translate(plain)
    return layout.sign * np.array(numerals.split("\n"), np.float64)


def _duration_or_time(text: str, start: int) -> timedelta | time | None:
    """Parse the clock time at `start`, which may follow a minus sign or a count of days."""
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
        is_amount = _CURRENCY.fullmatch(prefix) and not before[-1].isalpha()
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
    )


@lru_cache(1024)
def _marks(numeral: str) -> str:
    """The decimal marks under which a pattern's numeral is well formed."""
    if numeral.isdecimal():
        return ".,"
    marks = ""
    for locale, mark in _LOCALES.items():
        grouped = re.sub(f"[{_SPACERS}]", _OTHER_MARK[mark], numeral)
        if mark not in marks and (grouped == numeral or _OTHER_MARK[mark] not in numeral):
            with suppress(ValueError, ArithmeticError), decimal.localcontext(_DECIMALS):
                parse_decimal(grouped, locale, strict=True)
                marks += mark
    return marks


def _decimal_mark(
    cells: list[Any], amounts: list[Amounts], known: Spelling | None
) -> tuple[Spelling, str]:
    """Decide what "1,234" and "1.234" mean, from the training values that leave no choice."""
    sure = {layout.marks for layout, _ in amounts if len(layout.marks) == 1}
    if len(sure) == 1 and (not known or known.is_of_format_2):
        return replace(known or Spelling(), mark=sure.pop()), ""
    either = [cells[i][a.numeral] for a, group in amounts if len(a.marks) == 2 for i in group]
    unclear = [numeral for numeral in either if "." in numeral or "," in numeral]
    if not unclear:
        return known or Spelling(), ""
    written = {"," if "," in numeral else "." for numeral in unclear}
    doubt = (
        f"the training values do not settle whether {min(unclear)!r} has a decimal mark or a "
        "thousands separator. Convert the column, as with read_csv(decimal=..., thousands=...)"
    )
    # Someone who writes "999" and "1.200" is grouping thousands, and not padding decimals.
    bare = set(either) - set(unclear)
    hundreds = {numeral for numeral in bare if len(numeral) == 3}  # one may be a placeholder
    may_group = "," in written or (len(hundreds) > 1 and any(n.endswith("0") for n in unclear))
    if known and (known.mark or not known.is_of_format_2):
        # The other values of a batch can refute the training mark, but never replace it.
        is_settled = sure <= {known.mark or "."} and (known.mark or not may_group)
        return known, "" if is_settled else doubt
    if sure or len(written) > 1:
        return Spelling(), doubt
    mark = written.pop()
    if not any(numeral.strip("0") for numeral in bare):
        # Every value has the mark, so a wrong guess only scales the whole column.
        return Spelling(mark=".", guessed=mark), doubt if known and mark == "," else ""
    if may_group:
        return Spelling(mark=_OTHER_MARK[mark]), ""
    return Spelling(), "" if known else doubt


def _units_of(units: dict[str, list[int]]) -> tuple[str, ...]:
    """Return the column's units, the usual one first. One that a single value has is a typo."""
    ranked = sorted(units, key=lambda unit: (-len(units[unit]), unit))
    ranked = ranked[:1] + [unit for unit in ranked[1:MAX_UNITS] if len(units[unit]) > 1]
    named = [unit for unit in ranked if unit]
    return tuple(named if len(named) == 1 and _CURRENCY.fullmatch(named[0]) else ranked or [""])
