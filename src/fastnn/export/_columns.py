"""TableReader as a graph. Its inputs are float64 numbers, seconds since 1970, and strings."""

from datetime import tzinfo

import numpy as np

from fastnn._common.arrays import Array
from fastnn._common.warnings import warn
from fastnn.export._graph import Tensor
from fastnn.export._inputs import Columns
from fastnn.tabular._columns import Spelling
from fastnn.tabular._dates import DAY, utc_offsets, zone_of
from fastnn.tabular._reader import TableReader
from fastnn.tabular._text import MISSING

_DAYS_TO_1970 = 719_162  # from the year 1, which began on a Monday
_ZONE_YEARS = (-70, 130)  # The graph knows the changes of the clocks from 1900 to 2100.
_UNKNOWN = "<unknown>"


def read(
    reader: TableReader, x: Columns, numbers: Array, categories: Array
) -> tuple[list[Tensor], list[Tensor]]:
    """Return a tensor for each of the chosen numbers, and the codes of each chosen category."""
    table, graph = reader.read(x.rows()), x.graph
    names = reader.columns_ or x.names
    sources = np.array(reader.number_columns_, np.intp)
    category_of = {reader.category_columns_[j]: j for j in categories}  # by the column of X
    parts: dict[int, Tensor] = {}
    codes = {}
    for i in sorted({*sources[numbers].tolist(), *category_of}):
        name, kind = names[i], reader.kinds_[i]
        if kind == "category":
            j = category_of[i]
            texts = ["" if text == MISSING else text for text in reader.labels_[j]]
            example = np.array([*texts, _UNKNOWN], object)[table.codes[:, [j]]]
            codes[j] = graph.input(name, example).lookup(_spellings(reader, j), -1)
            continue
        first = int(sources.searchsorted(i))
        value = graph.input(name, table.numbers[:, [first]])
        own = _date_parts(value, reader.spellings_[i], name) if "date" in kind else [value]
        parts.update(enumerate(own, first))
        if i in category_of:
            j = category_of[i]
            warn(
                f"The input {name!r} takes plain numbers, so the graph cannot be given "
                f"{reader.labels_[j]!r:.100}, which the model tells apart.",
            )
            graph.unchecked.update(np.flatnonzero(table.codes[:, j] >= 0).tolist())
            codes[j] = value.op("IsNaN").astype(np.int64) * 0 - 1  # -1 for each row
    return [parts[k] for k in numbers], [codes[j] for j in categories]


def _spellings(reader: TableReader, j: int) -> dict[str, int]:
    """The code of each training spelling, of its other letter cases, and of Python's literals."""
    texts = [*reader.codes_[j], "", "nan", "None", "<NA>", "True", "False"]
    for text in reader.labels_[j]:
        texts += [text.lower(), text.upper(), text.title()]
        if text.isdecimal():  # as it comes from a column of floats
            texts.append(f"{text.lstrip('0') or 0}.0")
    codes = {text: reader.code(text, j) for text in texts}
    return {text: code for text, code in codes.items() if code >= 0}


def _date_parts(seconds: Tensor, spelling: Spelling, name: str) -> list[Tensor]:
    local = seconds + _DAYS_TO_1970 * DAY  # positive, for the remainders
    if zone := zone_of(spelling):
        first, instants, jumps = _clock_changes(zone)
        local = local + first
        if len(instants):
            local = (
                local + seconds.op("GreaterOrEqual", instants).astype(np.float64) @ jumps[:, None]
            )
    elif spelling.offsets:
        raise ValueError(
            f"The column {name!r} had several offsets from UTC, so seconds do not give its local "
            "hour. Convert it to one time zone, and fit again."
        )
    rest = local % DAY
    days = (local - rest) / DAY
    # The calendar repeats after 400 years. The last century of those has a day more than the
    # others, as has the last year of four.
    day = _within(_within(days % 146_097, 36_524) % 1461, 365)
    return [seconds, day + 1, days % 7, rest / 3600]


def _within(days: Tensor, length: int) -> Tensor:
    """The day within one of four periods, of which the last is a day longer."""
    return days % length + days.op("GreaterOrEqual", 4 * length).astype(np.float64) * length


def _clock_changes(zone: tzinfo) -> tuple[float, Array, Array]:
    """Return the zone's first offset from UTC, and when and by how much it changes."""
    days = np.arange(*np.multiply(_ZONE_YEARS, 365), dtype=np.float64) * DAY
    offsets = utc_offsets(days, zone)
    (changes,) = np.nonzero(np.diff(offsets))
    before, after = days[changes], days[changes + 1]
    while (after - before > 1).any():  # bisect
        middle = (before + after) // 2
        is_before = utc_offsets(middle, zone) == offsets[changes]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return offsets[0], after, np.diff(offsets)[changes]
