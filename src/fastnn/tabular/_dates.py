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
from fastnn.tabular._columns import Column, Parsed, Spelling
from fastnn.tabular._text import is_blank

DATE_PARTS = ("time", "day_of_year", "weekday", "hour")
DAY = 86_400

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_Days = dict[str, date]  # by their text
_HOURS_EAST = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
_HOURS_EAST |= {"PDT": -7, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}

# `fromisoformat` would take "17.45" for 17:00:00.45, and a date's offset "-05:00" for a time.
_MISREAD_AS_ISO = re.compile(r"\d{4}-?\d\d-?\d\d(?:\D\d\d(?::\d\d)?[.,]|\+|-\d\d:?\d\d$)")
_UNREAD_IN_FORMAT_2 = re.compile(r"\d\d?OCT\d\d:")  # It took this T for the one before a time.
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
_SERIAL = re.compile(r"\d+(?:\.\d+)?")  # how a spreadsheet stores a date
NUMERIC_DAY = re.compile(rf"{_YEAR}([-/.])\d\d\1\d\d|\d\d?([-/.])\d\d?\2{_YEAR}")


def parse_dates(column: Column, known: Spelling | None) -> Parsed:
    """Return the DATE_PARTS of each value."""
    offsets: Array  # seconds east of UTC, or NaN without a zone
    strays: list[int] = []
    if column.is_temporal and column.values.dtype.kind == "M":
        seconds = (column.values - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        zones, spelling, doubt = [column.zone], known or Spelling(), ""
        offsets = utc_offsets(seconds, column.zone) if column.zone else seconds * np.nan
    else:
        times, spelling, doubt = _datetimes(column.cells, known)
        strays = [i for i, t in enumerate(times) if not (t or is_blank(column.cells[i]))]
        seconds = np.array([timestamp(t) if t else math.nan for t in times])
        offsets = np.array([_offset(t) if t and t.tzinfo else math.nan for t in times])
        zones = [t.tzinfo for t in times if t and t.tzinfo]

    seen = np.unique(offsets[~np.isnan(seconds)])
    if not known:
        names = {getattr(z, "key", None) or getattr(z, "zone", None) for z in zones}  # or pytz's
        name = names.pop() if len(names) == 1 else None
        unnamed = () if name else tuple(seen[~np.isnan(seen)].tolist())
        spelling = replace(spelling, zone=name, offsets=unnamed)
    if zone := zone_of(spelling):
        offsets = utc_offsets(seconds, zone)
    parts = date_parts(seconds, seconds + np.nan_to_num(offsets))
    foreign = [i for i in strays if type(c := column.cells[i]) is not str or _SERIAL.fullmatch(c)]
    return Parsed(parts, spelling, strays, foreign, {}, doubt or _zone_doubt(seen, spelling))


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
    unread = _UNREAD_IN_FORMAT_2 if known and known.is_of_format_2 else _MISREAD_AS_ISO
    cells = [None if type(cell) is str and unread.match(cell) else cell for cell in cells]
    times = list(map(datetime_of, cells))
    pieces = {
        i: _day_and_clock(cell)
        for i, cell in enumerate(cells)
        if type(cell) is str and not times[i] and len(cell) < 64
    }
    days, spelling, doubt = _days({day for day, _ in pieces.values()}, known)
    clocks = cache(clock_of)
    for i, (text, clock) in pieces.items():
        if (day := days.get(text)) and (time_of_day := clocks(clock)):
            times[i] = datetime.combine(day, time_of_day)
    return times, spelling, doubt


def _days(texts: set[str], known: Spelling | None) -> tuple[dict[str, date | None], Spelling, str]:
    """Return the date of each text that is one, their spelling, and any doubt."""
    days: dict[str, date | None] = {}
    by_separator, months = defaultdict(list), {}
    for text in sorted(texts):
        if match := _DAY_IN_ANY_ORDER.fullmatch(text):
            by_separator[match[match.lastindex or 0]].append(text)
        elif _PLAIN_DAY.fullmatch(text):
            days[text] = _plain_day(text)
        elif match := _QUARTER.fullmatch(text):
            year, quarter = int(match[1] or match[4]), int(match[2] or match[3])
            days[text] = date(year, 3 * quarter - 2, 1)
        elif (match := _SHORT_MONTH.fullmatch(text)) and (
            month := _plain_day(f"{match[1]} 20{match[2]}")
        ):
            days[text] = months[text] = month

    orders, doubt = {}, ""
    unclear = [text for text, month in months.items() if "-" in text and 0 < month.year % 100 < 32]
    # Training values settle the spelling together. Each later value is judged on its own.
    together = not known or known.is_of_format_2
    are_months = known.short_months if known else _fill_their_range(months)
    if unclear and not (are_months or (together and len(unclear) < len(months))):
        doubt = (
            f"no training value shows whether {unclear[0]!r} ends in a year or a day. Convert the "
            "column, as with pd.to_datetime(..., format='%b-%y') or astype('category')"
        )
    for separator, group in by_separator.items():
        for some in [group] if together else [[text] for text in group]:
            orders[separator], found, why = _order(some, separator, known)
            days |= found
            doubt = doubt or why
    short = {text: day for text, day in days.items() if day and not re.search(r"\d{4}", text)}
    spelling = known or Spelling(orders=orders, short_months=bool(months))
    if short and not known:
        # Two digits name a year from 1950 on, unless that splits a run of years.
        years = np.unique([day.year for day in short.values()])
        first = min(range(1930, 1970), key=lambda y: (np.ptp((years - y) % 100), abs(y - 1950)))
        spelling = replace(spelling, first_year=first)
    first = spelling.first_year
    days |= {text: day.replace(first + (day.year - first) % 100) for text, day in short.items()}
    return days, spelling, doubt


def _fill_their_range(months: _Days) -> bool:
    """Days such as "Jan-20", read as months, would leave gaps in their range or include a "-01"."""
    run = {12 * month.year + month.month for month in months.values()}
    return bool(run) and 2 * len(run) > max(run) - min(run) and "-01" not in "".join(months)


def _day_and_clock(text: str) -> tuple[str, str]:
    day, *clock = _BEFORE_CLOCK.split(text, 1)
    if clock and text[-5] == " " and (match := _YEAR_LAST.fullmatch(clock[0])):
        return day + match[2], match[1]
    return day, clock[0] if clock else "00:00"


def _order(texts: list[str], separator: str, known: Spelling | None) -> tuple[str, _Days, str]:
    """Return the order of day, month and year that fits the texts, their dates, and any doubt."""
    read = {
        order: {text: day for text in texts if (day := _ordered_day(text, separator, order))}
        for order in ("mdy", "dmy", "ymd")
    }
    # Nearly any dd/mm/yy is a valid yy/mm/dd too. That rare order is a rival only if it reads
    # more of the texts, or puts them at least as close together in time.
    rival = max(read["mdy"], read["dmy"], key=len)
    learnt = known and known.orders.get(separator)
    if learnt != "ymd" and 0 < len(read["ymd"]) <= len(rival):
        ymd, other = (np.ptp([d.toordinal() for d in x.values()]) for x in (read["ymd"], rival))
        if ymd > other or (known and known.is_of_format_2):
            del read["ymd"]
    best = learnt or max(read, key=lambda order: len(read[order]))
    for days in read.values():
        differing = [text for text, day in days.items() if day != read[best].get(text, day)]
        if others := [text for text in days if text not in read[best]]:
            doubt = f"{others[0]!r} has day and month in another order than the training dates"
        elif differing and not learnt and len(days) == len(read[best]):
            doubt = f"no training value shows the order of day and month in {differing[0]!r}"
        else:
            continue
        # Any order will do now, since the dates only show what kind of column this is.
        remedy = "Convert the column to dates, as with pd.to_datetime(..., format=...)"
        return best, read["mdy"] | read["dmy"] | days, f"{doubt}. {remedy}"
    return best, read[best], ""


def _ordered_day(text: str, separator: str, order: str) -> date | None:
    long_year = len(text.rpartition(separator)[2]) == 4
    fields = [f"%{field}" for field in (order.replace("y", "Y") if long_year else order)]
    with suppress(ValueError):
        return datetime.strptime(text, separator.join(fields)).date()
    return None


def _plain_day(text: str) -> date | None:
    with suppress(ValueError, ArithmeticError):
        day = parse(text, default=datetime(4, 1, 1)).date()
        return day if day.year > 4 else None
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
