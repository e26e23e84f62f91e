"""From a raw frame to a compact table of numbers and category codes.

A training column's kind is decided once, and later columns are read as that kind. A *stray* is a
value that is not of its column's kind, such as "unknown" among numbers.
"""

import re
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from fastnn._common.arrays import Array
from fastnn._common.estimator import Estimator, check_columns
from fastnn._common.warnings import warn
from fastnn.tabular._columns import Column, Frame, Parsed, Spelling, frame_of
from fastnn.tabular._dates import DATE_PARTS, NUMERIC_DAY, parse_dates
from fastnn.tabular._numbers import parse_numbers
from fastnn.tabular._old_formats import numbers_of_format_1, upgrade_format_2
from fastnn.tabular._text import (
    MISSING,
    OWN_CATEGORY,
    code_of,
    is_blank,
    label,
    learn_categories,
    tidy,
)

EXPECTED_KNOWN = 20  # A batch that should have so many known values, and has none, gets a warning.
_WIDTHS = {"number": 1, "date": len(DATE_PARTS)}
_Read = tuple[list[Array], list[Array]]  # the numbers and the codes that one column of X gives
FEW_VALUES = 32  # up to here, a category says all that numbers in several units would
# Thai, Japanese and Chinese have no spaces, so three of their characters count as a word.
_WORD = re.compile("[\u0e00-\u0e7f\u3040-\u9fff]{1,3}|[^ \u0e00-\u0e7f\u3040-\u9fff]+")


class Table(NamedTuple):
    numbers: Array  # float64 (n, p), in any memory order, with NaN where one is missing
    codes: Array  # int32 (n, q): a position in that column's labels, or -1 for any other value


class TableReader(Estimator):
    """Learn how each column of a table is spelled, and read tables that way.

    A category gets a code if it has `min_frequency` training rows, and is among its column's
    `max_categories` commonest. A table has p numbers and q categories.
    """

    columns_: list[str] | None  # the frame's labels
    # For each column of X:
    kinds_: list[str]
    spellings_: list[Spelling]
    is_plain_: Array  # whether its dtype was numeric, so that it needed no parsing
    known_shares_: Array  # the share of its training rows that had a known value
    # For each of the p numbers:
    number_columns_: list[int]  # its column of X
    # For each of the q categories:
    category_columns_: list[int]  # its column of X
    labels_: list[list[str]]  # sorted
    codes_: list[dict[str, int]]  # the code of each known spelling

    def __init__(self, *, min_frequency: int = 2, max_categories: int | None = None) -> None:
        self.min_frequency = min_frequency
        self.max_categories = max_categories

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind and categories."""
        self.fit_read(X)
        return self

    def fit_read(self, X: Any) -> Table:
        """Fit, and return the table."""
        frame = frame_of(X)
        self.n_features_in_, self.is_of_format_1_ = frame.n_columns, False
        self.columns_ = frame.labels and list(map(label, frame.labels))
        self.__dict__.pop("feature_names_in_", None)
        if frame.labels and all(isinstance(name, str) for name in frame.labels):
            self.feature_names_in_ = np.array(frame.labels, object)
        self.kinds_, self.spellings_ = ["number"] * frame.n_columns, [Spelling()] * frame.n_columns
        self.category_columns_, self.labels_, self.codes_ = [], [], []

        self.is_plain_ = frame.are_numbers()
        block = frame.numbers(np.flatnonzero(self.is_plain_))
        if (empty := np.isnan(np.fmax.reduce(block, axis=0))).any():
            self.is_plain_[self.is_plain_], block = ~empty, block[:, ~empty]
        others = np.flatnonzero(~self.is_plain_).tolist()
        read = {i: self._learn_column(i, frame.column(i)) for i in others}
        if set(self.kinds_) == {"unused"}:
            raise ValueError(
                f"X has no column to learn from: each of {frame.labels or 'its columns'} is empty, "
                f"or has no value that occurs min_frequency={self.min_frequency} times."
            )
        self.number_columns_ = _number_columns(self.kinds_)
        table = self._join(self.is_plain_, block, read)
        self.known_shares_ = self._known_shares(table)
        return table

    def read(self, X: Any) -> Table:
        """Return the table."""
        frame = frame_of(X, self.columns_ or (), by_value=True)
        places = self._places(frame)
        is_plain = self.is_plain_ & frame.are_numbers()[places]
        used = {*self.number_columns_, *self.category_columns_}
        others = [i for i in np.flatnonzero(~is_plain).tolist() if i in used]
        read = {i: self._read_column(i, frame.column(int(places[i]))) for i in others}
        table = self._join(is_plain, frame.numbers(places[is_plain]), read)
        for i in self._uninformative(table) if frame.n_rows >= EXPECTED_KNOWN else ():
            column = frame.column(int(places[i]))
            warn(
                f"Column {column.name!r} has only gaps or new values, such as "
                f"{column.values[0]!r:.50}, so it tells the model nothing. In fit, "
                f"{self.known_shares_[i]:.0%} of its values were known."
            )
        return table

    def keep(self, table: Table, columns: Array, labels: list[Array]) -> Table:
        """Forget all but the marked columns of X and labels, and return what is left of `table`."""
        left = [j for j, i in enumerate(self.category_columns_) if columns[i] and labels[j].any()]
        codes = np.empty((len(table.codes), len(left)), np.int32, order="F")
        for place, j in enumerate(left):
            kept = labels[j]
            new = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)  # by the old code
            codes[:, place] = new[table.codes[:, j]]
            self.labels_[j] = [name for code, name in enumerate(self.labels_[j]) if kept[code]]
            self.codes_[j] = {key: int(new[c]) for key, c in self.codes_[j].items() if kept[c]}
        for name in ("category_columns_", "labels_", "codes_"):
            setattr(self, name, [getattr(self, name)[j] for j in left])
        numbers = columns[self.number_columns_]
        self.kinds_ = np.where(columns, self.kinds_, "unused").tolist()
        self.is_plain_ = self.is_plain_ & columns
        self.number_columns_ = _number_columns(self.kinds_)
        table = Table(table.numbers if numbers.all() else table.numbers[:, numbers], codes)
        self.known_shares_ = self._known_shares(table)
        return table

    def names(self, input_features: Any = None) -> tuple[list[str], list[str]]:
        """Return the names of the p numbers and of the q categories."""
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        numbers = []
        for i in dict.fromkeys(self.number_columns_):
            name = columns[i]
            numbers += [f"{name}_{p}" for p in DATE_PARTS] if "date" in self.kinds_[i] else [name]
        return numbers, [columns[i] for i in self.category_columns_]

    def code(self, value: Any, j: int) -> int:
        """Return a value's code in the category j, or -1."""
        if self.is_of_format_1_:
            return self.codes_[j].get(label(value), -1)
        return code_of(value, self.codes_[j])

    def _places(self, frame: Frame) -> Array:
        """Where each training column is in the frame. One that is not used need not be there."""
        given, wanted = frame.labels, self.columns_
        # pandas numbers the columns of a frame that has no labels.
        if given and wanted and given == list(range(frame.n_columns)):
            given = given if set(wanted) == set(map(str, range(len(wanted)))) else None
        if not (given and wanted):
            check_columns(self, frame.X, reset=False)
            return np.arange(frame.n_columns)
        if given == wanted or (given := list(map(label, given))) == wanted:
            return np.arange(frame.n_columns)
        places = _matches(wanted, given)
        if lost := [wanted[i] for i in np.flatnonzero(places < 0) if self.kinds_[i] != "unused"]:
            raise ValueError(
                f"X must have one column of each name that fit saw, but has none or several of "
                f"{lost!r:.300}. Its columns are {given!r:.300}."
            )
        return places

    def _learn_column(self, i: int, column: Column) -> _Read:
        self.kinds_[i], parsed = decide(column)
        if parsed:
            self.spellings_[i] = parsed.spelling
            words = parsed.words(column)
            texts = list(words.values())
            self._learn_category(i, texts, texts, column.counts[list(words)])
        elif self.kinds_[i] == "category":
            self._learn_category(i, column.values, column.cells, category_counts(column))
            self.kinds_[i] = "category" if i in self.category_columns_ else "unused"
        return ([], []) if self.kinds_[i] == "unused" else self._read_column(i, column, parsed)

    def _learn_category(self, i: int, values: list[Any], cells: list[Any], counts: Array) -> None:
        limits = self.min_frequency, self.max_categories
        labels, codes = learn_categories(values, cells, counts, *limits)
        if labels:
            self.category_columns_.append(i)
            self.labels_.append(labels)
            self.codes_.append(codes)

    def _read_column(self, i: int, column: Column, parsed: Parsed | None = None) -> _Read:
        kind = self.kinds_[i]
        j = self.category_columns_.index(i) if i in self.category_columns_ else None
        if kind == "category" and j is not None:
            values = column.cells if column.is_temporal else column.values
            found = [self.code(value, j) for value in values]
            if -1 in found:
                column.check_scalars()
            return [], [np.array(found, np.int32)[column.rows]]
        if self.is_of_format_1_:
            return [part[column.rows] for part in numbers_of_format_1(column, kind)], []
        parsed = parsed or parse(kind, column, self.spellings_[i])
        codes = np.full(len(column.values), -1, np.int32)
        if j is not None:
            for place, word in parsed.words(column).items():
                codes[place] = self.code(word, j)
        check_reading(column, kind, parsed, [place for place in parsed.strays if codes[place] < 0])
        numbers = [part[column.rows] for part in parsed.parts]
        return numbers, [] if j is None else [codes[column.rows]]

    def _join(self, is_plain: Array, block: Array, read: dict[int, _Read]) -> Table:
        """Join the `block` of the plain columns to the other columns' numbers and codes."""
        numbers, n_rows = block, len(block)
        if block.shape[1] < len(self.number_columns_):
            numbers = np.empty((n_rows, len(self.number_columns_)), order="F")
            in_block = is_plain[self.number_columns_]
            numbers[:, in_block] = block
            parsed = [part for parts, _ in read.values() for part in parts]
            for place, part in zip(np.flatnonzero(~in_block), parsed, strict=True):
                numbers[:, place] = part
        codes = [part for _, parts in read.values() for part in parts]
        return Table(numbers, np.array(codes, np.int32).reshape(-1, n_rows).T)

    def _known_shares(self, table: Table) -> Array:
        """For each column of X, the share of rows with a number, a date or a known category."""
        shares = np.zeros(self.n_features_in_)
        gaps = np.array([codes.get(MISSING, -1) for codes in self.codes_], np.int32)
        shares[self.category_columns_] = ((table.codes >= 0) & (table.codes != gaps)).mean(axis=0)
        shares[self.number_columns_] = 1 - np.isnan(table.numbers).mean(axis=0)
        return shares

    def _uninformative(self, table: Table) -> Array:
        """The columns of X that have no known value in `table`, though they should have many."""
        first = Table(table.numbers[:EXPECTED_KNOWN], table.codes[:EXPECTED_KNOWN])
        found = len(table.numbers) * self.known_shares_ >= EXPECTED_KNOWN
        for rows in (first, table):  # The first rows nearly always settle it.
            found &= found.any() and self._known_shares(rows) == 0
        return np.flatnonzero(found)

    @staticmethod
    def _upgrade(state: dict[str, Any], version: int) -> None:
        if version <= 2 and "kinds_" in state:
            upgrade_format_2(state)


def _number_columns(kinds: list[str]) -> list[int]:
    return [i for i, kind in enumerate(kinds) for _ in range(_WIDTHS.get(kind.split()[0], 0))]


def _matches(wanted: list[str], given: list[str]) -> Array:
    """Find each name as it is, or else in another case or spacing. None or several give -1."""
    places = np.full(len(wanted), -1)
    for key in (str, lambda name: label(tidy(name)).casefold()):
        ours, theirs = list(map(key, wanted)), list(map(key, given))
        n_ours, n_theirs = Counter(ours), Counter(theirs)
        where = {name: place for place, name in enumerate(theirs)}
        for i, name in enumerate(ours):
            if places[i] < 0 and n_ours[name] == n_theirs[name] == 1:
                places[i] = where[name]
        if -1 not in places:
            break
    return places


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


def reader_of_format_1(state: dict[str, Any]) -> TableReader:
    """Move the reader's attributes out of a fitted TableEncoder's state of format 1."""
    reader = TableReader()
    for name in state.keys() & {"kinds_", "n_features_in_", "feature_names_in_"}:
        setattr(reader, name, state.pop(name))
    reader.is_of_format_1_ = True
    reader.columns_ = list(getattr(reader, "feature_names_in_", ())) or None
    reader.number_columns_ = _number_columns(reader.kinds_)
    reader.category_columns_ = [i for i, kind in enumerate(reader.kinds_) if kind == "category"]
    reader.labels_ = state.pop("one_hot_") or []
    reader.codes_ = [{name: code for code, name in enumerate(names)} for names in reader.labels_]
    upgrade_format_2(reader.__dict__)
    return reader
