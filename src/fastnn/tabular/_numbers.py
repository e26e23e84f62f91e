"""Parse numbers as people write them: "1,234.5", "1.234,5 €", "(12)", "36 kg", "90+".

A text's *pattern* is the text with 1 for each digit but a leading zero: "$2,450" has "$1,111". A
million amounts have a few dozen patterns, so Babel checks those, and NumPy converts the texts.
"""

import decimal
import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import time, timedelta
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from babel.numbers import parse_decimal

from fastnn._common.arrays import Array
from fastnn.tabular._columns import Column, Parsed, Spelling
from fastnn.tabular._dates import DAY, clock_of
from fastnn.tabular._text import MARKERS, NUMBERS, OWN_CATEGORY, commonest_first, label

SECONDS = "hh:mm"  # the unit of durations and times of day
MAX_UNITS = 8  # with more, the text is something like an address
# Beside these units a bare number is ambiguous, since 12% could be written 12 or 0.12.
FACTORS = frozenset({"%", "‰", "k", "m", "b", "mn", "bn", "thousand", "million", "billion"})

_WORD, _OBJECT = "?", "??"  # in place of a unit, for text and other values that are no numbers
SECONDS_IN = {"day": DAY, "d": DAY} | dict.fromkeys(("h", "hr", "hour"), 3600)
SECONDS_IN |= dict.fromkeys(("m", "min", "minute"), 60) | dict.fromkeys(("s", "sec", "second"), 1)
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_LOCALES = {"en_US": ".", "en_IN": ".", "de_DE": ","}  # with their decimal marks
# Babel computes in the current decimal context, which the user's program may have narrowed.
_DECIMALS = decimal.Context(400, Emin=-999, Emax=999, traps=[decimal.InvalidOperation])
_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’"  # between thousands
_LEADING_ZERO = re.compile(r"0(?<![\d.,'’]0)(?<!\d 0)")
_BARE = re.compile(r"\d+(?:[.,]\d+)?")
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
_TERM = re.compile(rf"(\d{{1,9}}) ?(?!ms)({'|'.join(SECONDS_IN)})s?(?![a-z]),? ?")  # of "2h 50m"


class Layout(NamedTuple):
    """Where the texts of one pattern have their number, and what stands around it."""

    numeral: slice
    marks: str  # the decimal marks under which the numeral is well formed
    sign: int
    unit: str
    is_bound: bool


Amounts = tuple[Layout, list[int]]  # with the positions of the texts that have it
Units = dict[str, list[int]]  # the positions of the values in each unit


class Numerals:
    """What the numerals of a column show about its decimal mark: is "1,234" over a thousand?"""

    def __init__(self, cells: list[Any], amounts: list[Amounts]) -> None:
        self.cells, self.amounts = cells, amounts
        # The marks that some numeral leaves no doubt of, as "1,5" does of the comma.
        self.sure = {layout.marks for layout, _ in amounts if len(layout.marks) == 1}

    @cached_property
    def well_formed(self) -> set[str]:
        """The numerals that are well formed under either mark."""
        amounts = ((layout, group) for layout, group in self.amounts if len(layout.marks) == 2)
        return {self.cells[i][layout.numeral] for layout, group in amounts for i in group}

    @cached_property
    def unclear(self) -> set[str]:
        """Those of them whose value depends on the mark."""
        return {numeral for numeral in self.well_formed if "." in numeral or "," in numeral}

    def may_be_thousands(self) -> bool:
        """Someone who writes "999" and "1.200" is grouping thousands, and not padding decimals."""
        if any("," in numeral for numeral in self.unclear):
            return True
        hundreds = [numeral for numeral in self.well_formed - self.unclear if len(numeral) == 3]
        # One of them may be a placeholder.
        return len(hundreds) > 1 and any(numeral.endswith("0") for numeral in self.unclear)

    def learn_mark(self) -> tuple[Spelling, str]:
        """Return the spelling of these training values, and any doubt."""
        if len(self.sure) == 1:
            return Spelling(mark=min(self.sure)), ""
        if not self.unclear:
            return Spelling(), ""
        written = {"," if "," in numeral else "." for numeral in self.unclear}
        if not self.sure and len(written) == 1:
            (mark,) = written
            if not any(numeral.strip("0") for numeral in self.well_formed - self.unclear):
                # Every value has the mark, so a wrong guess only scales the whole column.
                return Spelling(mark=".", guessed=mark), ""
            if self.may_be_thousands():
                return Spelling(mark=_OTHER_MARK[mark]), ""
        return Spelling(), self._doubt()

    def doubt_under(self, known: Spelling) -> str:
        """The other values of a batch can refute the training mark, but never replace it."""
        if not self.unclear:
            return ""
        is_refuted = not self.sure <= {known.mark or "."}
        return self._doubt() if is_refuted or (not known.mark and self.may_be_thousands()) else ""

    def _doubt(self) -> str:
        return (
            f"the training values do not settle whether {min(self.unclear)!r} has a decimal mark "
            "or a thousands separator. Convert the column, as with read_csv(decimal=..., "
            "thousands=...)"
        )


def parse_numbers(column: Column, known: Spelling | None) -> Parsed:
    """Return the number in each value. Without a `known` spelling, learn that too."""
    numbers, units, amounts = sort_cells(column)
    cells = [] if column.is_temporal else column.cells
    numerals = Numerals(cells, amounts)
    spelling, doubt = (known, numerals.doubt_under(known)) if known else numerals.learn_mark()
    for layout, group in amounts:
        numbers[group] = _convert([cells[i] for i in group], layout, spelling)

    words, foreign = units.pop(_WORD, []), units.pop(_OBJECT, [])
    _join_durations(numbers, units, known)
    if not known:
        twins = _twins(column, numbers) if amounts else ()
        spelling = replace(spelling, units=_units_of(units), twins=twins)
    notes: dict[int, str] = {}
    for unit, places in units.items():
        if not _accepts(spelling.units, unit):
            foreign += places
        elif unit in spelling.units[1:]:
            notes |= dict.fromkeys(places, f"<{unit or 'no unit'}>")
    notes |= {i: cells[i] for layout, group in amounts if layout.is_bound for i in group}
    if twin_set := set(spelling.twins):  # The brackets keep `fold` from merging them.
        notes |= {i: f"<{cell}>" for i, cell in enumerate(cells) if cell in twin_set}
    numbers[words + foreign] = np.nan
    if known and known.guessed:
        doubt = _doubt_of_guess(numbers, known.guessed) or doubt
    return Parsed([numbers], spelling, words + foreign, foreign, notes, doubt)


def _doubt_of_guess(numbers: Array, guessed: str) -> str:
    """Training took "12.345" for a fraction under 1000, or "12,345" for a whole number above it."""
    sizes = np.abs(numbers[np.isfinite(numbers)])
    is_whole, is_large = sizes % 1 == 0, sizes >= 1000
    is_other_scale = is_whole & is_large if guessed == "." else ~is_whole & ~is_large
    if not is_other_scale.any():
        return ""
    return (
        f"every training value was like '12{guessed}345', and these values are on the other "
        "scale. Convert the column to numbers, and fit again"
    )


def _twins(column: Column, numbers: Array) -> tuple[str, ...]:
    """Return the common spellings that equal a commoner one as a number, as "3.10" does "3.1"."""
    common = np.flatnonzero(column.counts >= OWN_CATEGORY).tolist()
    by_number = defaultdict[float, Counter[str]](Counter)
    for i in common:
        if type(cell := column.cells[i]) is str and _BARE.fullmatch(cell):
            by_number[numbers[i]][cell] += column.counts[i]
    twins: list[str] = []
    for rows in by_number.values():
        # "5" beside "5.0" shows nothing, as programs write integers in both ways.
        if sum(not text.isdecimal() for text in rows) > 1:
            twins += commonest_first(rows)[1:]
    return tuple(sorted(twins))


def _join_durations(numbers: Array, units: Units, known: Spelling | None) -> None:
    """Give durations one unit, since a column may have "3 days" or "19h" beside "2h 50m"."""
    wanted = known.units if known else units
    if SECONDS in wanted:
        kept_apart = known.units if known else ()
        for unit in (units.keys() & SECONDS_IN).difference(kept_apart):
            numbers[units[unit]] *= SECONDS_IN[unit]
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


def sort_cells(column: Column) -> tuple[Array, Units, list[Amounts]]:
    """Return each value's number, the units, and the amounts.

    An amount's number is still NaN, as it depends on the decimal mark.
    """
    units: Units = defaultdict(list)
    if column.is_temporal:
        values = column.values
        unit = SECONDS if values.dtype.kind == "m" else _OBJECT
        units[unit] = np.flatnonzero(~np.isnat(values)).tolist()
        return (values - values.dtype.type(0, "us")) / np.timedelta64(1, "s"), units, []

    cells, texts = column.cells, []
    numbers = np.full(len(cells), np.nan)
    for i, (cell, value) in enumerate(zip(cells, column.values, strict=True)):
        if type(cell) is str:
            if cell != value and _POWER.search(label(value)):
                units[_WORD].append(i)
            else:
                texts.append(i)
        elif isinstance(cell, timedelta | np.timedelta64 | time):
            numbers[i] = seconds_of(cell)
            units[SECONDS].append(i)
        elif isinstance(cell, NUMBERS):
            numbers[i] = _float_of(cell, column)
            units[""].append(i)
        elif cell is not None:
            units[_OBJECT].append(i)

    amounts = []
    for pattern, group in _by_pattern(cells, texts).items():
        word = pattern.lower()
        # A few letters get longer in lower case, which would move the numeral.
        match = _AMOUNT.fullmatch(word) if len(word) == len(pattern) else None
        if match and (layout := _layout(match)):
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
        elif word and not _TERM.sub("", word):
            for i in group:
                terms = _TERM.findall(cells[i].lower())
                numbers[i] = sum(int(count) * SECONDS_IN[unit] for count, unit in terms)
            units[SECONDS] += group
        elif word not in MARKERS:
            units[_WORD] += group
    return numbers, units, amounts


def _float_of(number: Any, column: Column) -> float:
    try:
        return float(number)
    except OverflowError:
        raise ValueError(f"Column {column.name!r} holds a number too large for float64.") from None


def _by_pattern(cells: list[Any], places: list[int]) -> dict[str, list[int]]:
    """Group the texts at `places`. They are masked as one string, which is far quicker."""
    joined = "\n".join([cells[i] for i in places])
    patterns = _LEADING_ZERO.sub("\0", joined).translate(_MASK).split("\n")
    groups = defaultdict(list)
    for i, pattern in zip(places, patterns, strict=False):
        groups[pattern].append(i)
    return groups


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
    if not has_unit or bracketed != (")" in after):
        return None
    marks = _marks(numeral)
    if not marks:
        return None
    unit = (suffix or prefix).removesuffix(".")
    is_negative = bracketed or "-" in before or after.endswith("-")
    return Layout(
        numeral=slice(*match.span("numeral")),
        marks=marks,
        sign=-1 if is_negative else 1,
        unit=unit.removesuffix("s") if len(unit) > 2 else unit,  # "1 year", "2 years"
        is_bound=bool(match["bound"]) or "+" in after,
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


def _units_of(units: Units) -> tuple[str, ...]:
    """Return the column's units, the usual one first. One that a single value has is a typo."""
    if not units:
        return ("",)
    usual, *others = commonest_first({unit: len(places) for unit, places in units.items()})
    kept = [usual, *(unit for unit in others[: MAX_UNITS - 1] if len(units[unit]) > 1)]
    named = [unit for unit in kept if unit]
    is_one_currency = len(named) == 1 and _CURRENCY.fullmatch(named[0])  # "$5" beside "5"
    return tuple(named if is_one_currency else kept)
