"""Dates as people write them, and their time zones.

A text is cut into its day and its clock time, since a million timestamps have few of either.
"""

import math
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from fastnn._arrays import Array
from fastnn.tabular._columns import Column, Parsed
from fastnn.tabular._text import MARKERS

DATE_PARTS = ("time", "day_of_year", "weekday", "hour")
DAY = 86_400

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_ORDERS = ("mdy", "dmy", "ymd")
_HOURS_EAST = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
_HOURS_EAST |= {"PDT": -7, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}

_BEFORE_CLOCK = re.compile(r"(?:,? (?:at )?|T|:)(?=\d\d?(?::\d\d| ?[AaPp][Mm]))")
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


def parse_dates(column: Column, known: dict[str, Any] | None = None) -> Parsed:
    """Read dates, in the `known` spelling of the training column if there is one."""
    offsets: Array  # seconds east of UTC, or NaN without a zone
    unread: list[int] = []
    learnt: dict[str, Any] = {}
    if column.is_typed and column.values.dtype.kind == "M":
        seconds = (column.values - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        zones, doubt = [column.zone], ""
        offsets = utc_offsets(seconds, column.zone) if column.zone else seconds * np.nan
    else:
        moments, learnt, doubt = _moments(column.cells, known)
        unread = [
            i
            for i, (moment, cell) in enumerate(zip(moments, column.cells, strict=True))
            if not (moment or cell is None or (type(cell) is str and cell.lower() in MARKERS))
        ]
        seconds = np.array([timestamp(m) if m else math.nan for m in moments])
        offsets = np.array([_offset(m) if m and m.tzinfo else math.nan for m in moments])
        zones = [m.tzinfo for m in moments if m and m.tzinfo]

    seen = np.unique(offsets[~np.isnan(seconds)])
    spelling = _zone_of(seen, zones) | learnt if known is None else known
    if zone := zone_of(spelling):
        offsets = utc_offsets(seconds, zone)
    parts = date_parts(seconds, seconds + np.nan_to_num(offsets))
    return Parsed(parts, spelling, unread, {}, doubt or _zone_doubt(seen, spelling))


def date_parts(seconds: Array, local: Array) -> list[Array]:
    """DATE_PARTS, from the seconds since 1970 in UTC and on the local clock."""
    days, rest = np.divmod(local, DAY)
    dates = np.nan_to_num(days).astype(np.int64).astype("M8[D]")
    day_of_year = np.where(np.isnan(days), np.nan, (dates - dates.astype("M8[Y]")).astype(int) + 1)
    return [seconds, day_of_year, (days + 3) % 7, rest / 3600]  # Monday is 0


def timestamp(moment: datetime) -> float:
    """Seconds since 1970, with no zone taken as UTC."""
    return (moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)).total_seconds()


def moment_of(value: Any) -> datetime | None:
    """Of a date of any type, or of ISO 8601 text."""
    if isinstance(value, str):
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            return None
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    if isinstance(value, datetime):
        return value
    return datetime.combine(value, time()) if isinstance(value, date) else None


def zone_of(spelling: dict[str, Any]) -> tzinfo | None:
    """The one zone that the training column was in, if any."""
    if "zone" in spelling:
        return ZoneInfo(spelling["zone"])
    offsets = spelling.get("offsets", ())
    return timezone(timedelta(seconds=offsets[0])) if len(offsets) == 1 else None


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


def _offset(moment: Any) -> float:
    return moment.utcoffset().total_seconds()


def _zone_of(offsets: Array, zones: list[Any]) -> dict[str, Any]:
    """A zone's name, or else the offsets that the values came with."""
    names = {getattr(zone, "key", None) or getattr(zone, "zone", None) for zone in zones}  # pytz's
    if len(names) == 1 and None not in names:
        return {"zone": names.pop()}
    return {} if np.isnan(offsets).all() else {"offsets": offsets[~np.isnan(offsets)].tolist()}


def _zone_doubt(offsets: Array, spelling: dict[str, Any]) -> str:
    zoned = "zone" in spelling or "offsets" in spelling
    if zoned and np.isnan(offsets).any():
        zone = spelling.get("zone") or zone_of(spelling) or "offsets from UTC"
        return (
            f"it has times with no time zone, beside training values with one ({zone}). Give "
            "them all their zone, as with dt.tz_localize"
        )
    if not zoned and not np.isnan(offsets).all():
        return (
            "it has times with a time zone, and the training values had none. Convert them to "
            "the training values' zone and remove it, as with dt.tz_localize(None)"
        )
    if zoned and not zone_of(spelling) and not np.isin(offsets, spelling["offsets"]).all():
        return (
            "the training values had several offsets from UTC, and these have another, so their "
            "local hour is unknown. Convert them to their own time zone"
        )
    return ""


def _moments(
    cells: list[Any], known: dict[str, Any] | None
) -> tuple[list[Any], dict[str, Any], str]:
    """Each cell's datetime or None, what was learnt of their spelling, and any doubt."""
    is_training, known = known is None, known or {}
    moments = list(map(moment_of, cells))
    pieces = {
        i: _day_and_clock(cell)
        for i, cell in enumerate(cells)
        if type(cell) is str and not moments[i] and len(cell) < 64
    }
    days: dict[str, date | None] = {}
    by_separator, months = defaultdict(list), {}
    for text in {day for day, _ in pieces.values()}:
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
    if months and "short_months" not in known and not _show_years(months, is_training):
        doubt = (
            f"no value shows whether {min(months)!r} ends in a year or a day. Convert the column, "
            "as with pd.to_datetime(..., format='%b-%y') or astype('category')"
        )
    for separator, texts in sorted(by_separator.items()):
        orders[separator], why = _order(
            sorted(texts), separator, known.get("orders", {}).get(separator)
        )
        # With a doubt, any order will do: the days only show that the column is one of dates.
        for order in _ORDERS if why else [orders[separator]]:
            days |= {text: day for text in texts if (day := _ordered_day(text, separator, order))}
        doubt = doubt or why
    learnt: dict[str, Any] = {"orders": orders} if orders else {}
    learnt |= {"short_months": True} if months else {}
    if short := {text: day for text, day in days.items() if day and not re.search(r"\d{4}", text)}:
        years = {day.year % 100 for day in short.values()}
        first = learnt["first_year"] = known.get("first_year") or _first_year(years)
        days |= {text: day.replace(first + (day.year - first) % 100) for text, day in short.items()}

    clocks = cache(clock_of)
    for i, (text, clock) in pieces.items():
        if (day := days.get(text)) and (time_of_day := clocks(clock)):
            moments[i] = datetime.combine(day, time_of_day)
    return moments, learnt, doubt


def _show_years(months: dict[str, date], is_whole_column: bool) -> bool:
    """Whether texts such as "Jan-20" cannot be days of the year."""
    years = {month.year % 100 for month in months.values()}
    if not years <= set(range(1, 32)) or any("-" not in text for text in months):
        return True
    # Days that filled half of such a run of months would have a first of the month among them.
    run = {12 * month.year + month.month for month in months.values()}
    return is_whole_column and 1 not in years and 2 * len(run) > max(run) - min(run)


def _first_year(years: set[int]) -> int:
    """The start of the hundred years that two digits name: 1950, unless that splits a run."""

    def span(first: int) -> int:
        return int(np.ptp([(year - first) % 100 for year in years]))

    return min(range(1930, 1970), key=lambda first: (span(first), abs(first - 1950)))


def _day_and_clock(text: str) -> tuple[str, str]:
    day, *clock = _BEFORE_CLOCK.split(text, 1)
    if clock and text[-5] == " " and (match := _YEAR_LAST.fullmatch(clock[0])):
        return day + match[2], match[1]
    return day, clock[0] if clock else "00:00"


def _order(texts: list[str], separator: str, known: str | None) -> tuple[str, str]:
    """The one order of day, month and year in which all of the texts are dates, or a doubt."""
    read = {
        order: {text: day for text in texts if (day := _ordered_day(text, separator, order))}
        for order in _ORDERS
    }
    # Nearly any dd/mm/yy is a yy/mm/dd too, which is rare: it takes a month's worth of days.
    n_days = {order: len({day.day for day in days.values()}) for order, days in read.items()}
    rival = max(len(read["mdy"]), len(read["dmy"]))
    if known != "ymd" and len(read["ymd"]) <= rival and n_days["ymd"] <= max(n_days["dmy"], 27):
        del read["ymd"]
    best = known or max(read, key=lambda order: len(read[order]))
    remedy = "Convert the column to dates, as with pd.to_datetime(..., format=...)"
    for days in read.values():
        if others := [text for text in days if text not in read[best]]:
            beside = "training dates" if known else "other dates"
            return (
                best,
                f"{others[0]!r} has day and month in another order than the {beside}. {remedy}",
            )
        differing = [text for text, day in days.items() if day != read[best][text]]
        if differing and not known and len(days) == len(read[best]):
            return best, f"no value shows the order of day and month in {differing[0]!r}. {remedy}"
    return best, ""


def _ordered_day(text: str, separator: str, order: str) -> date | None:
    long_year = len(text.rpartition(separator)[2]) == 4
    fields = [f"%{field}" for field in (order.replace("y", "Y") if long_year else order)]
    try:
        return datetime.strptime(text, separator.join(fields)).date()
    except ValueError:
        return None


def _plain_day(text: str) -> date | None:
    from dateutil.parser import parse

    with suppress(ValueError, ArithmeticError):
        day = parse(text, default=datetime(4, 1, 1)).date()
        return day if day.year > 4 else None
    return None


def clock_of(text: str) -> time | None:
    """A time of day, with its zone if it has one."""
    text = re.sub(r" ?(?:UTC|GMT)(?=[+-])", "", text.upper())  # dateutil would turn the sign
    text = text.replace(".M.", "M")  # and take the M of "a.m." for a zone
    with suppress(ValueError):
        return time.fromisoformat(text.replace(" UTC", "Z"))
    with suppress(ValueError):  # a day has 86,400 of these, and dateutil takes seven times as long
        return datetime.strptime(text, "%I:%M:%S %p").time()
    from dateutil.parser import parse

    with suppress(ValueError, ArithmeticError):
        moment = parse(text, default=_EPOCH, tzinfos=_named_offset)
        if moment.date() == _EPOCH.date():
            zone = moment.tzinfo and timezone(moment.utcoffset())
            return moment.time().replace(tzinfo=zone)
    return None


def _named_offset(name: str | None, offset: int | None) -> int | None:
    if offset is not None or name is None:
        return offset
    if name not in _HOURS_EAST:
        raise ValueError(name)
    return 3600 * _HOURS_EAST[name]
