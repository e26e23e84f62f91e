"""From a raw frame to a compact table of numbers and category codes.

A training column's kind is decided once, in `_kinds`, and later columns are read as that kind.
"""

from collections import Counter
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from fastnn._common.arrays import Array
from fastnn._common.estimator import Estimator, check_columns
from fastnn._common.warnings import warn
from fastnn.tabular import _old_formats
from fastnn.tabular._columns import Column, Frame, Parsed, Spelling, frame_of
from fastnn.tabular._dates import DATE_PARTS
from fastnn.tabular._kinds import category_counts, decide, number_columns, parse
from fastnn.tabular._text import MISSING, code_of, label, learn_categories, tidy

EXPECTED_KNOWN = 20  # A batch that should have so many known values, and has none, gets a warning.
_Read = tuple[list[Array], list[Array]]  # the numbers and the codes that one column of X gives


class Table(NamedTuple):
    numbers: Array  # float64 (n, p), in any memory order, with NaN where one is missing
    codes: Array  # int32 (n, q): a position in that column's labels, or -1 for any other value


class TableReader(Estimator):
    """Learn how each column of a table is spelled, and read tables that way.

    A category gets a code if it has `min_frequency` training rows, and is among its column's
    `max_categories` commonest. A table has p numbers and q categories.
    """

    columns_: list[str] | None  # the frame's labels
    old_format_: int | None  # that of an earlier version, if it was fitted by one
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
        self.old_format_ = None
        self.n_features_in_ = frame.n_columns
        self.columns_ = list(map(label, frame.labels)) if frame.labels else None
        self.__dict__.pop("feature_names_in_", None)
        if frame.labels and all(isinstance(name, str) for name in frame.labels):
            self.feature_names_in_ = np.array(frame.labels, object)
        self.kinds_ = ["number"] * frame.n_columns
        self.spellings_ = [Spelling()] * frame.n_columns
        self.category_columns_, self.labels_, self.codes_ = [], [], []

        self.is_plain_ = frame.are_numbers()
        block = frame.numbers(np.flatnonzero(self.is_plain_))
        is_empty = np.isnan(np.fmax.reduce(block, axis=0))
        if is_empty.any():  # `decide` will call such a column unused.
            self.is_plain_[self.is_plain_] = ~is_empty
            block = block[:, ~is_empty]
        others = np.flatnonzero(~self.is_plain_).tolist()
        read = {i: self._learn_column(i, frame.column(i)) for i in others}
        if set(self.kinds_) == {"unused"}:
            raise ValueError(
                f"X has no column to learn from: each of {frame.labels or 'its columns'} is empty, "
                f"or has no value that occurs min_frequency={self.min_frequency} times."
            )
        self.number_columns_ = number_columns(self.kinds_)
        table = self._join(self.is_plain_, block, read)
        self.known_shares_ = self._known_shares(table)
        return table

    def read(self, X: Any) -> Table:
        """Return the table."""
        if self.old_format_ == 3:
            X = _old_formats.table_of_format_3(X)
        frame = frame_of(X, by_name=bool(self.columns_), by_value=True)
        places = self._places(frame)
        is_plain = self.is_plain_ & frame.are_numbers()[places]
        used = {*self.number_columns_, *self.category_columns_}
        others = [i for i in np.flatnonzero(~is_plain).tolist() if i in used]
        read = {i: self._read_column(i, frame.column(int(places[i]))) for i in others}
        table = self._join(is_plain, frame.numbers(places[is_plain]), read)
        for i in self._uninformative(table):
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
            new_codes = np.where(kept, np.cumsum(kept) - 1, -1)
            new_codes = np.append(new_codes, -1)  # for the old code -1
            codes[:, place] = new_codes[table.codes[:, j]]
            self.labels_[j] = [name for code, name in enumerate(self.labels_[j]) if kept[code]]
            self.codes_[j] = {
                text: int(new_codes[code]) for text, code in self.codes_[j].items() if kept[code]
            }
        self.category_columns_ = [self.category_columns_[j] for j in left]
        self.labels_ = [self.labels_[j] for j in left]
        self.codes_ = [self.codes_[j] for j in left]
        numbers = columns[self.number_columns_]
        self.kinds_ = np.where(columns, self.kinds_, "unused").tolist()
        self.is_plain_ = self.is_plain_ & columns
        self.number_columns_ = number_columns(self.kinds_)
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
        if self.old_format_:
            return _old_formats.old_code_of(value, self.codes_[j], self.old_format_)
        return code_of(value, self.codes_[j])

    def _places(self, frame: Frame) -> Array:
        """Where each training column is in the frame. One that is not used need not be there."""
        given, wanted = frame.labels, self.columns_
        # pandas numbers the columns of a frame that has no labels.
        is_numbered = given == list(range(frame.n_columns))
        if is_numbered and wanted and set(wanted) != set(map(str, range(len(wanted)))):
            given = None
        if not (given and wanted):
            check_columns(self, frame.X, reset=False)
            return np.arange(frame.n_columns)
        if given != wanted:  # Most labels are plain text already, and this saves a row's time.
            given = list(map(label, given))
        if given == wanted:
            return np.arange(frame.n_columns)
        places = _matches(wanted, given)
        lost = [wanted[i] for i in np.flatnonzero(places < 0) if self.kinds_[i] != "unused"]
        if lost:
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
        if self.kinds_[i] == "unused":
            return [], []
        return self._read_column(i, column, parsed)

    def _learn_category(self, i: int, values: list[Any], cells: list[Any], counts: Array) -> None:
        labels, codes = learn_categories(
            values, cells, counts, self.min_frequency, self.max_categories
        )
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
        if self.old_format_ == 1:
            parts = _old_formats.numbers_of_format_1(kind, column)
            return [part[column.rows] for part in parts], []
        if self.old_format_ == 2:
            parsed = _old_formats.parse_as_format_2(kind, column, self.spellings_[i])
        elif parsed is None:
            parsed = parse(kind, column, self.spellings_[i])
        codes = np.full(len(column.values), -1, np.int32)
        if j is not None:
            for place, word in parsed.words(column).items():
                codes[place] = self.code(word, j)
        unknown = [place for place in parsed.strays if codes[place] < 0]
        _check_reading(column, kind, parsed, unknown)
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

    def _uninformative(self, table: Table) -> list[int]:
        """The columns of X that have no known value in `table`, though they should have many."""
        n_rows = len(table.numbers)
        if n_rows < EXPECTED_KNOWN:
            return []
        suspects = n_rows * self.known_shares_ >= EXPECTED_KNOWN
        first_rows = Table(table.numbers[:EXPECTED_KNOWN], table.codes[:EXPECTED_KNOWN])
        for rows in (first_rows, table):  # The first rows nearly always settle it.
            if suspects.any():
                suspects &= self._known_shares(rows) == 0
        return np.flatnonzero(suspects).tolist()

    _upgrade = staticmethod(_old_formats.upgrade_reader)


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


def _check_reading(column: Column, kind: str, parsed: Parsed, strays: list[int]) -> None:
    """Refuse an ambiguous reading, or an unexpected stray. Warn that others count as missing.

    Each value is judged on its own, so that a row's answer does not depend on its batch.
    """
    held = f"Column {column.name!r} is read as {kind.split()[0]}s"
    if any(parsed.spelling.units):
        held += " in " + " or ".join(map(repr, parsed.spelling.units))
    if parsed.doubt:
        raise ValueError(f"{held}, but {parsed.doubt}.")
    if not strays:
        return
    if unexpected := _unexpected(column, kind, parsed, strays):
        example = column.cells[min(unexpected)]
        raise ValueError(f"{held}, as its training values were, but it holds {example!r:.50}.")
    example, n_rows = column.cells[strays[0]], column.counts[strays].sum()
    warn(f"{held}, so {n_rows} of its values, such as {example!r:.50}, count as missing.")


def _unexpected(column: Column, kind: str, parsed: Parsed, strays: list[int]) -> set[int]:
    """Return the strays that nothing in the training column was like."""
    if parsed.spelling.has_strays:
        return set()
    if not kind.endswith("as text"):
        return set(strays)
    # Any column of text may get a word, but not a value in another unit or of another type.
    foreign = set(strays) & set(parsed.foreign)
    if parsed.spelling.may_be_labels:
        return {i for i in foreign if type(column.cells[i]) is not str}
    return foreign
