"""Parse dates as people write them, with their time zones.

A text is split into its day and its time of day, and each distinct part is parsed once.
"""

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from dateutil.parser import parse

from fastnn._common.arrays import Array
from fastnn.tabular._columns import FIRST_YEAR, Column, Parsed, Spelling
from fastnn.tabular._text import is_blank

DATE_PARTS = ("time", "day_of_year", "weekday", "hour")
DAY = 86_400
LONGEST_DATE = 63  # characters
FIRST_YEARS = range(FIRST_YEAR - 20, FIRST_YEAR + 20)  # where the years of two digits may begin

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_NO_YEAR = datetime(4, 1, 1)  # what dateutil fills a date up from; a leap year
_Days = dict[str, date]  # by their text
_HOURS_EAST = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
_HOURS_EAST |= {"PDT": -7, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}

# `fromisoformat` would take "17.45" for 17:00:00.45, and a date's offset "-05:00" for a time.
_MISREAD_AS_ISO = re.compile(r"\d{4}-?\d\d-?\d\d(?:\D\d\d(?::\d\d)?[.,]|\+|-\d\d:?\d\d$)")
_BEFORE_CLOCK = re.compile(r"(?:,? (?:at )?|(?<=\d)T|:)(?=\d\d?(?::\d\d| ?[AaPp][Mm]))")
_YEAR = r"(?:1[5-9]|2[0-2])\d\d"
_YEAR_LAST = re.compile(rf"(.+)( {_YEAR})")  # as in "Wed Mar 25 10:00:00 2020"
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# dateutil also finds dates in "1-2", "May" and "1.2.3", so it sees only these.
_PLAIN_DAY = re.compile(
    rf"\d{{4}}([-/.])\d\d?\1\d\d?|{_YEAR}[-/]\d\d?|\d\d?[-/]{_YEAR}"
    rf"|(?=.*(?:{_MONTH}))(?=.*(?:{_YEAR}|\d\D+\d\d))"
    rf"(?:\d++(?:st|nd|rd|th)?|(?:{_MONTH}|mon|tue|wed|thu|fri|sat|sun|of)[a-z]*+|[ ,./-]){{2,12}}",
    re.IGNORECASE,
)
_QUARTER = re.compile(rf"({_YEAR})[ -]?[Qq]([1-4])|[Qq]([1-4])[ /-]({_YEAR})")
_SHORT_MONTH = re.compile(rf"((?:{_MONTH})[a-z]*)(?:-| ?['’])(\d\d)", re.IGNORECASE)
_DAY_IN_ANY_ORDER = re.compile(
    r"\d\d?([-/.])\d\d?\1\d{4}|\d\d?([-/])\d\d?\2\d\d|\d\d(\.)\d\d\.\d\d"
)
_LONG_YEAR = re.compile(r"\d{4}")
_SERIAL = re.compile(r"\d+(?:\.\d+)?")  # how a spreadsheet stores a date
NUMERIC_DAY = re.compile(rf"{_YEAR}([-/.])\d\d\1\d\d|\d\d?([-/.])\d\d?\2{_YEAR}")


def parse_dates(column: Column, known: Spelling | None) -> Parsed:
    """Return the DATE_PARTS of each value. Without a `known` spelling, learn that too."""
    offsets: Array  # seconds east of UTC, or NaN without a zone
    strays: list[int] = []
    if column.is_temporal and column.values.dtype.kind == "M":
        spelling, doubt = known or Spelling(), ""
        seconds = (column.values - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        offsets = utc_offsets(seconds, column.zone) if column.zone else seconds * np.nan
        zones = [column.zone]
    else:
        times, spelling, doubt = _datetimes(column.cells, known)
        strays = [i for i, t in enumerate(times) if not (t or is_blank(column.cells[i]))]
        seconds = np.array([timestamp(t) if t else math.nan for t in times])
        offsets = np.array([_offset(t) if t and t.tzinfo else math.nan for t in times])
        zones = [t.tzinfo for t in times if t and t.tzinfo]

    seen = np.unique(offsets[~np.isnan(seconds)])
    if not known:
        spelling = _with_zone(spelling, zones, seen)
    if zone := zone_of(spelling):
        offsets = utc_offsets(seconds, zone)
    parts = date_parts(seconds, seconds + np.nan_to_num(offsets))
    foreign = [i for i in strays if not _is_word(column.cells[i])]
    return Parsed(parts, spelling, strays, foreign, {}, doubt or _zone_doubt(seen, spelling))


def _with_zone(spelling: Spelling, zones: list[Any], offsets: Array) -> Spelling:
    """Note the name of the training values' one zone or, failing that, their offsets."""
    # zoneinfo calls the name `key`, and pytz `zone`.
    names = {getattr(zone, "key", None) or getattr(zone, "zone", None) for zone in zones}
    if len(names) == 1 and None not in names:
        return replace(spelling, zone=names.pop())
    return replace(spelling, offsets=tuple(offsets[~np.isnan(offsets)].tolist()))


def _is_word(cell: object) -> bool:
    return type(cell) is str and not _SERIAL.fullmatch(cell)


def date_parts(seconds: Array, local: Array) -> list[Array]:
    """Return DATE_PARTS, from the seconds since 1970 in UTC and on the local clock."""
    days, rest = np.divmod(local, DAY)
    dates = np.nan_to_num(days).astype(np.int64).astype("M8[D]")
    day_of_year = np.where(np.isnan(days), np.nan, (dates - dates.astype("M8[Y]")).astype(int) + 1)
    return [seconds, day_of_year, (days + 3) % 7, rest / 3600]  # Monday is 0


def timestamp(when: datetime) -> float:
    """Seconds since 1970, with no zone taken as UTC."""
    return (when - (_UTC_EPOCH if when.tzinfo else _EPOCH)).total_seconds()


def datetime_of(value: object) -> datetime | None:
    """Convert a date of any type, or ISO 8601 text."""
    if isinstance(value, str):
        try:  # It runs for each value, where `suppress` would be slow.
            return datetime.fromisoformat(value)
        except ValueError:
            return None
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    if isinstance(value, datetime):
        return value
    return datetime.combine(value, time()) if isinstance(value, date) else None


def zone_of(spelling: Spelling) -> tzinfo | None:
    """The one zone that the training column was in, if any."""
    if spelling.zone:
        return ZoneInfo(spelling.zone)
    return timezone(timedelta(seconds=spelling.offsets[0])) if len(spelling.offsets) == 1 else None


def utc_offsets(seconds: Array, zone: tzinfo) -> Array:
    """How far ahead of UTC the zone's clocks are at each instant."""

    def at(instants: Array) -> Array:
        instants = instants.clip(-6e10, 2.5e11).tolist()  # the years that datetime has
        return np.array(
            [_offset((_UTC_EPOCH + timedelta(seconds=s)).astimezone(zone)) for s in instants]
        )

    seconds = np.nan_to_num(seconds)
    days, rows = np.unique(seconds // DAY * DAY, return_inverse=True)
    first = at(days)
    offsets, changing = first[rows], (first != at(days + DAY))[rows]
    offsets[changing] = at(seconds[changing])
    return offsets


def _offset(when: Any) -> float:
    return when.utcoffset().total_seconds()


def _zone_doubt(offsets: Array, spelling: Spelling) -> str:
    is_zoned = spelling.zone or spelling.offsets
    if not is_zoned and not np.isnan(offsets).all():
        found = "a time zone, and the training values had none"
    elif is_zoned and np.isnan(offsets).any():
        found = f"no time zone, beside training values with one ({zone_of(spelling) or 'several'})"
    elif is_zoned and not zone_of(spelling) and not np.isin(offsets, spelling.offsets).all():
        found = "an offset from UTC that no training value had, so their local hour is unknown"
    else:
        return ""
    return f"it has times with {found}. Convert them with dt.tz_localize or dt.tz_convert"


def _datetimes(
    cells: list[Any], known: Spelling | None
) -> tuple[list[datetime | None], Spelling, str]:
    """Return each cell's datetime or None, their spelling, and any doubt."""
    cells = [None if type(cell) is str and _MISREAD_AS_ISO.match(cell) else cell for cell in cells]
    times = list(map(datetime_of, cells))
    pieces = {
        i: day_and_clock(cell)
        for i, cell in enumerate(cells)
        if type(cell) is str and not times[i] and len(cell) <= LONGEST_DATE
    }
    days, spelling, doubt = _days({day for day, _ in pieces.values()}, known)
    clocks = cache(clock_of)
    for i, (text, clock) in pieces.items():
        if (day := days.get(text)) and (time_of_day := clocks(clock)):
            times[i] = datetime.combine(day, time_of_day)
    return times, spelling, doubt


def _days(texts: set[str], known: Spelling | None) -> tuple[_Days, Spelling, str]:
    """Return the date of each text that is one, their spelling, and any doubt.

    Training values settle the spelling together. Each later value is judged on its own.
    """
    plain, months, by_separator = sort_days(texts)
    days, orders = plain | months, {}
    doubt = _doubt_of_months(months, known)
    for separator, group in by_separator.items():
        learnt = known.orders.get(separator) if known else None
        for some in [[text] for text in group] if known else [group]:
            readings = readings_of(some, separator)
            if learnt != "ymd" and _year_is_not_first(readings):
                del readings["ymd"]
            orders[separator], found, doubt_of_order = best_order(readings, learnt)
            days |= found
            doubt = doubt or doubt_of_order

    short = {text: day for text, day in days.items() if not _LONG_YEAR.search(text)}
    spelling = known or Spelling(
        orders=orders, short_months=bool(months), first_year=_first_year(short)
    )
    first = spelling.first_year
    for text, day in short.items():
        days[text] = day.replace(year=first + (day.year - first) % 100)
    return days, spelling, doubt


def sort_days(texts: set[str]) -> tuple[_Days, _Days, dict[str, list[str]]]:
    """Return the plain dates, the months such as "Mar-20", and the texts such as "03/04/20".

    The last are not dates yet, as their order is open. They go by their separator.
    """
    plain, months, by_separator = {}, {}, defaultdict(list)
    for text in sorted(texts):
        if match := _DAY_IN_ANY_ORDER.fullmatch(text):
            separator = match[1] or match[2] or match[3]
            by_separator[separator].append(text)
        elif _PLAIN_DAY.fullmatch(text):
            if day := _plain_day(text):
                plain[text] = day
        elif match := _QUARTER.fullmatch(text):
            year, quarter = int(match[1] or match[4]), int(match[2] or match[3])
            plain[text] = date(year, 3 * quarter - 2, 1)
        elif match := _SHORT_MONTH.fullmatch(text):
            month = _plain_day(f"{match[1]} 20{match[2]}")
            if month:
                months[text] = month
    return plain, months, by_separator


def _first_year(short: _Days) -> int:
    """Two digits name a year from FIRST_YEAR on, unless that splits a run of years."""
    if not short:
        return FIRST_YEAR
    years = np.unique([day.year for day in short.values()])

    def span_and_distance(first: int) -> tuple[int, int]:
        return np.ptp((years - first) % 100), abs(first - FIRST_YEAR)

    return min(FIRST_YEARS, key=span_and_distance)


def unclear_months(months: _Days) -> list[str]:
    """Return the texts such as "Mar-20", whose number could also be a day."""
    return [text for text, month in months.items() if "-" in text and 1 <= month.year % 100 <= 31]


def _doubt_of_months(months: _Days, known: Spelling | None) -> str:
    unclear = unclear_months(months)
    if known:
        are_months = known.short_months
    else:
        are_months = len(unclear) < len(months) or _fill_their_range(months)
    if are_months or not unclear:
        return ""
    return (
        f"no training value shows whether {unclear[0]!r} ends in a year or a day. Convert the "
        "column, as with pd.to_datetime(..., format='%b-%y') or astype('category')"
    )


def _fill_their_range(months: _Days) -> bool:
    """Days such as "Jan-20", read as months, would leave gaps in their range or include a "-01"."""
    run = {12 * month.year + month.month for month in months.values()}
    return bool(run) and 2 * len(run) > max(run) - min(run) and "-01" not in "".join(months)


def day_and_clock(text: str) -> tuple[str, str]:
    """Split a text into its day and its time of day."""
    day, *clock = _BEFORE_CLOCK.split(text, 1)
    if clock and text[-5] == " " and (match := _YEAR_LAST.fullmatch(clock[0])):
        return day + match[2], match[1]
    return day, clock[0] if clock else "00:00"


def readings_of(texts: list[str], separator: str) -> dict[str, _Days]:
    """For each order of day, month and year, return the texts that are dates in it."""
    return {
        order: {text: day for text in texts if (day := _ordered_day(text, separator, order))}
        for order in ("mdy", "dmy", "ymd")
    }


def _year_is_not_first(readings: dict[str, _Days]) -> bool:
    """Nearly any dd/mm/yy is a valid yy/mm/dd too.

    That rare order counts only if it reads more of the texts, or puts them at least as close
    together in time.
    """
    rare, usual = readings["ymd"], max(readings["mdy"], readings["dmy"], key=len)
    return 0 < len(rare) <= len(usual) and _span(rare) > _span(usual)


def _span(days: _Days) -> timedelta:
    return max(days.values()) - min(days.values())


def best_order(readings: dict[str, _Days], learnt: str | None) -> tuple[str, _Days, str]:
    """Return the order that was `learnt` or else reads the most, its dates, and any doubt."""
    best = learnt or max(readings, key=lambda order: len(readings[order]))
    dates = readings[best]
    for rival in readings.values():
        only_there = [text for text in rival if text not in dates]
        differing = [text for text, day in rival.items() if day != dates.get(text, day)]
        if only_there:
            doubt = f"{only_there[0]!r} has day and month in another order than the training dates"
        elif differing and not learnt and len(rival) == len(dates):
            doubt = f"no training value shows the order of day and month in {differing[0]!r}"
        else:
            continue
        # Any order will do now, since the dates only show what kind of column this is.
        remedy = "Convert the column to dates, as with pd.to_datetime(..., format=...)"
        return best, readings["mdy"] | readings["dmy"] | rival, f"{doubt}. {remedy}"
    return best, dates, ""


def _ordered_day(text: str, separator: str, order: str) -> date | None:
    long_year = len(text.rpartition(separator)[2]) == 4
    fields = [f"%{field}" for field in (order.replace("y", "Y") if long_year else order)]
    with suppress(ValueError):
        return datetime.strptime(text, separator.join(fields)).date()
    return None


def _plain_day(text: str) -> date | None:
    with suppress(ValueError, ArithmeticError):
        day = parse(text, default=_NO_YEAR).date()
        return day if day.year > _NO_YEAR.year else None
    return None


def clock_of(text: str) -> time | None:
    """Parse a time of day, with its zone if it has one."""
    text = re.sub(r" ?(?:UTC|GMT)(?=[+-])", "", text.upper())  # dateutil would flip the sign
    text = text.replace(".M.", "M")  # dateutil would take the M of "a.m." for a zone
    with suppress(ValueError):
        return time.fromisoformat(text.replace(" UTC", "Z"))
    with suppress(ValueError):  # This common form is seven times as slow in dateutil.
        return datetime.strptime(text, "%I:%M:%S %p").time()
    with suppress(ValueError, ArithmeticError):
        when = parse(text, default=_EPOCH, tzinfos=_named_offset)
        if when.date() == _EPOCH.date():
            zone = when.tzinfo and timezone(when.utcoffset())
            return when.time().replace(tzinfo=zone)
    return None


def _named_offset(name: str | None, offset: int | None) -> int | None:
    if offset is not None or name is None:
        return offset
    if name not in _HOURS_EAST:
        raise ValueError(name)
    return 3600 * _HOURS_EAST[name]
