"""From a raw frame to a compact table of numbers and category codes."""

from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from fastnn._arrays import Array
from fastnn._estimator import Estimator, check_columns
from fastnn._warnings import warn
from fastnn.tabular import _format_1
from fastnn.tabular._categories import are_all_new, code_of, learn_categories
from fastnn.tabular._columns import Column, Frame, Parsed, frame_of
from fastnn.tabular._dates import DATE_PARTS
from fastnn.tabular._kinds import check_strays, decide, parse_as, words_of
from fastnn.tabular._numbers import accepts
from fastnn.tabular._text import MISSING, label, tidy

EXPECTED_KNOWN = 20  # rows of known categories that a batch should have had, to warn of none
_WIDTHS = {"number": 1, "date": len(DATE_PARTS)}


class Table(NamedTuple):
    numbers: Array  # float64 (n, p), in any memory order, with NaN where one is missing
    codes: Array  # int32 (n, q): a position in that column's labels, or -1 for any other value


class TableReader(Estimator):
    """Learn how each column of a table is spelled, and read tables that way.

    Parameters
    ----------
    min_frequency : int, default=2
        The fewest training rows that give a category a code.
    max_categories : int or None, default=None
        The most codes for a column, which go to its commonest categories.

    Attributes
    ----------
    kinds_ : list of str
        How each column is read.
    number_columns_, category_columns_ : list of int
        The position in X of the column behind each of the p numbers and the q categories.
    labels_ : list of list of str
        The sorted labels of each of the q categories.
    counts_ : list of ndarray
        How many training rows had each label.
    codes_ : list of dict
        For each of the q categories, the code of each known spelling.
    spellings_ : dict
        By a column's position, what was learnt of its numbers or dates: the decimal "mark", the
        "units", the "orders" of day and month, the "first_year" that two digits name, whether
        it has "short_months" such as Jan-20, and the time "zone" or the "offsets" from UTC.
    columns_ : list of str or None
        The frame's labels.
    is_of_format_1_ : bool
        Whether it comes from a model stored in format 1, and reads as that did.
    n_rows_ : int
        How many training rows there were.
    """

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
        self._learn_labels(frame)
        self.is_of_format_1_ = False
        self.kinds_ = ["number"] * frame.n_columns
        self.spellings_: dict[int, dict[str, Any]] = {}
        self.category_columns_: list[int] = []
        self.labels_: list[list[str]] = []
        self.counts_: list[Array] = []
        self.codes_: list[dict[str, int]] = []

        plain, block = _plain_numbers(frame, np.flatnonzero(frame.are_numbers()))
        empty = np.isnan(np.fmax.reduce(block, axis=0))
        for i in plain[empty]:
            self.kinds_[i] = "unused"
        parts, codes = {}, []
        for i in np.setdiff1d(np.arange(frame.n_columns), plain).tolist():
            parts[i], found = self._learn_column(i, frame.column(i))
            codes += found
        if set(self.kinds_) == {"unused"}:
            raise ValueError(
                f"X has no column to learn from: each of {frame.labels or 'its columns'} is empty, "
                f"or has no value that occurs min_frequency={self.min_frequency} times."
            )
        self.number_columns_ = _number_columns(self.kinds_)
        if empty.any():
            plain, block = plain[~empty], block[:, ~empty]
        return self._table(plain, block, parts, codes)

    def read(self, X: Any) -> Table:
        """Return the table."""
        frame = frame_of(X)
        places = self._places(frame)
        numeric = np.array(self.number_columns_, np.intp)
        in_bulk = frame.are_numbers()[places] & (np.bincount(numeric, minlength=len(places)) == 1)
        for i, spelling in self.spellings_.items():
            in_bulk[i] &= "open" not in spelling and _takes_bare_numbers(spelling)
        plain = np.flatnonzero(in_bulk)
        taken, block = _plain_numbers(frame, places[plain])
        if len(taken) < len(plain):
            plain, in_bulk[:] = taken, False

        parts, codes = {}, []
        categories = {i: j for j, i in enumerate(self.category_columns_)}
        for i in sorted({*numeric[~in_bulk[numeric]].tolist(), *categories}):
            if in_bulk[i]:  # so it has none of its words
                codes.append(np.full(frame.n_rows, -1, np.int32))
            elif self.kinds_[i] == "category":
                codes.append(self._read_category(frame.column(places[i]), categories[i]))
            else:
                known = self.codes_[categories[i]] if i in categories else {}
                parts[i], found = self._read_numbers(i, frame.column(places[i]), known)
                codes += found
        return self._table(plain, block, parts, codes)

    def keep(self, table: Table, columns: Array, labels: list[Array]) -> Table:
        """Forget all but the marked columns of X and labels, and return what is left of `table`."""
        left = [j for j, i in enumerate(self.category_columns_) if columns[i] and labels[j].any()]
        codes = np.empty((len(table.codes), len(left)), np.int32, order="F")
        for place, j in enumerate(left):
            kept = labels[j]
            new = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)  # by the old code
            codes[:, place] = new[table.codes[:, j]]
            self.labels_[j] = [name for code, name in enumerate(self.labels_[j]) if kept[code]]
            self.counts_[j] = self.counts_[j][kept]
            self.codes_[j] = {key: int(new[c]) for key, c in self.codes_[j].items() if kept[c]}
        for name in ("category_columns_", "labels_", "counts_", "codes_"):
            setattr(self, name, [getattr(self, name)[j] for j in left])
        numbers = columns[self.number_columns_]
        for i in np.flatnonzero(~columns).tolist():
            self.kinds_[i] = "unused"
            self.spellings_.pop(i, None)
        self.number_columns_ = _number_columns(self.kinds_)
        return Table(table.numbers if numbers.all() else table.numbers[:, numbers], codes)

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

    def _learn_labels(self, frame: Frame) -> None:
        self.n_rows_, self.n_features_in_ = frame.n_rows, frame.n_columns
        self.columns_ = frame.labels and list(map(label, frame.labels))
        self.__dict__.pop("feature_names_in_", None)
        if frame.labels and all(isinstance(name, str) for name in frame.labels):
            self.feature_names_in_ = np.array(frame.labels, object)

    def _places(self, frame: Frame) -> Array:
        """Where each training column is in the frame. One that is not used need not be there."""
        given, wanted = frame.labels, self.columns_
        if given and given == wanted:
            return np.arange(frame.n_columns)
        unlabelled = list(range(frame.n_columns))
        numbered = wanted and sorted(wanted) == sorted(map(str, range(len(wanted))))
        if not (given and wanted) or (given == unlabelled and not numbered):
            check_columns(self, frame.X, reset=False)
            return np.arange(frame.n_columns)
        given = list(map(label, given))
        if given == wanted:
            return np.arange(frame.n_columns)
        places = _matches(wanted, given)
        lost = [
            name
            for name, place, kind in zip(wanted, places, self.kinds_, strict=True)
            if place < 0 and kind != "unused"
        ]
        if lost:
            raise ValueError(
                f"X must have one column of each name that fit saw, but has none or several of "
                f"{lost!r:.300}. Its columns are {given!r:.300}."
            )
        return np.array(places)

    def _learn_column(self, i: int, column: Column) -> tuple[list[Array], list[Array]]:
        """Return its numbers and its codes, each as a list of columns."""
        self.kinds_[i], parsed = decide(column)
        if parsed:
            if parsed.spelling:
                self.spellings_[i] = parsed.spelling
            words = words_of(column, parsed)
            texts = list(words.values())
            codes = self._learn_category(i, texts, texts, column.counts[list(words)])
            return _spread(column, self.kinds_[i], parsed, codes)
        if self.kinds_[i] == "category":
            if self._learn_category(i, column.values, column.cells, column.counts):
                return [], [self._read_category(column, -1)]
            self.kinds_[i] = "unused"
        return [], []

    def _learn_category(
        self, i: int, values: list[Any], cells: list[Any], counts: Array
    ) -> dict[str, int]:
        found = learn_categories(values, cells, counts, self.min_frequency, self.max_categories)
        if found.labels:
            self.category_columns_.append(i)
            self.labels_.append(found.labels)
            self.counts_.append(found.counts)
            self.codes_.append(found.codes)
        return found.codes

    def _read_numbers(
        self, i: int, column: Column, codes: dict[str, int]
    ) -> tuple[list[Array], list[Array]]:
        kind = self.kinds_[i]
        if self.is_of_format_1_:
            return [part[column.rows] for part in _format_1.numbers_of(column, kind)], []
        return _spread(column, kind, parse_as(kind, column, self.spellings_.get(i, {})), codes)

    def _read_category(self, column: Column, j: int) -> Array:
        values = column.cells if column.is_typed else column.values
        found = [self.code(value, j) for value in values]
        codes = np.array(found, np.int32)[column.rows]
        if -1 in found and not column.is_typed and not column.is_categorical:
            column.check_scalars()
        if len(codes) >= EXPECTED_KNOWN and are_all_new(found, self.codes_[j]):
            self._warn_of_new(column, j, int((codes < 0).sum()))
        return codes

    def _warn_of_new(self, column: Column, j: int, n_new: int) -> None:
        known = [name for name in self.labels_[j] if name != MISSING]
        if known and n_new * self._known_share(j) >= EXPECTED_KNOWN:
            example = next(value for value in column.values if self.code(value, j) < 0)
            warn(
                f"Column {column.name!r} has none of the categories that fit saw, so it tells the "
                f"model nothing. It holds {example!r:.50}, where fit saw {known[0]!r:.50}.",
            )

    def _known_share(self, j: int) -> float:
        """Of the training rows with a value, those whose category has a code."""
        if self.is_of_format_1_:
            return 0.2
        gaps = self.counts_[j][self.labels_[j].index(MISSING)] if MISSING in self.labels_[j] else 0
        return (self.counts_[j].sum() - gaps) / (self.n_rows_ - gaps)

    def _table(
        self, plain: Array, block: Array, parts: dict[int, list[Array]], codes: list[Array]
    ) -> Table:
        """From the `block` of the `plain` columns, and the other columns' numbers and codes."""
        numbers, n_rows = block, len(block)
        if len(plain) < len(self.number_columns_):
            sources = np.array(self.number_columns_)
            numbers = np.empty((n_rows, len(sources)), order="F")
            numbers[:, sources.searchsorted(plain)] = block
            for i, columns in parts.items():
                for place, values in enumerate(columns, int(sources.searchsorted(i))):
                    numbers[:, place] = values
        return Table(numbers, np.array(codes, np.int32).reshape(-1, n_rows).T)


def reader_of_format_1(state: dict[str, Any]) -> TableReader:
    """Take out of a fitted TableEncoder's state of format 1 what says how it read."""
    reader = TableReader()
    for name in ("kinds_", "n_features_in_", "feature_names_in_"):
        if name in state:
            setattr(reader, name, state.pop(name))
    reader.is_of_format_1_ = True
    reader.columns_ = list(getattr(reader, "feature_names_in_", ())) or None
    reader.spellings_ = {}
    reader.number_columns_ = _number_columns(reader.kinds_)
    reader.category_columns_ = [i for i, kind in enumerate(reader.kinds_) if kind == "category"]
    reader.labels_ = state.pop("one_hot_") or []
    reader.codes_ = [{name: code for code, name in enumerate(names)} for names in reader.labels_]
    return reader


def _number_columns(kinds: list[str]) -> list[int]:
    return [i for i, kind in enumerate(kinds) for _ in range(_WIDTHS.get(kind.split()[0], 0))]


def _plain_numbers(frame: Frame, places: Array) -> tuple[Array, Array]:
    """Return the places and their numbers, or none of them if one must be named as too large."""
    with suppress(OverflowError):
        if len(places):
            return places, frame.numbers(places)
    return places[:0], np.empty((frame.n_rows, 0))


def _takes_bare_numbers(spelling: dict[str, Any]) -> bool:
    units = spelling.get("units", [""])
    return accepts(units, "") and "" not in units[1:]


def _spread(
    column: Column, kind: str, parsed: Parsed, codes: dict[str, int]
) -> tuple[list[Array], list[Array]]:
    """From each value's numbers and word to each row's numbers and, if it has `codes`, code."""
    found = np.full(len(column.values), -1, np.int32)
    if codes:
        for i, word in words_of(column, parsed).items():
            found[i] = code_of(word, codes)
    check_strays(column, kind, parsed, [i for i in parsed.unread if found[i] < 0])
    return [part[column.rows] for part in parsed.parts], [found[column.rows]] if codes else []


def _matches(wanted: list[str], given: list[str]) -> list[int]:
    """Each name's place: as it is, or else in another case or spacing. -1 if not just one."""
    places = [-1] * len(wanted)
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
