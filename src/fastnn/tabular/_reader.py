"""From a raw frame to a compact table of numbers and category codes."""

from collections import Counter
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import validate_data

from fastnn._arrays import Array
from fastnn._estimator import Estimator
from fastnn.tabular._columns import Column, columns_of
from fastnn.tabular._kinds import DATE_PARTS, kind_of, labels_of, numbers_of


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
        columns = self._columns(X, reset=True)
        self.kinds_ = [kind_of(column) for column in columns]
        self.labels_, self.counts_ = [], []
        for i in self.category_columns_:
            counts = Counter(labels_of(columns[i]))
            common = [label for label in counts if counts[label] >= self.min_frequency]
            common.sort(key=lambda label: (-counts[label], label))
            if labels := sorted(common[: self.max_categories]):
                self.labels_.append(labels)
                self.counts_.append(np.array([counts[label] for label in labels]))
            else:
                self.kinds_[i] = "unused"
        if set(self.kinds_) == {"unused"}:
            raise ValueError(
                f"X has no column to learn from: each of {[c.name for c in columns]} is empty, "
                f"or has no value that occurs min_frequency={self.min_frequency} times."
            )
        return self.read(X)

    def read(self, X: Any) -> Table:
        """Return the table."""
        columns = self._columns(X, reset=False)
        n_rows = len(columns[0].values)
        sources = dict.fromkeys(self.number_columns_)
        numbers = [part for i in sources for part in numbers_of(columns[i], self.kinds_[i])]
        codes = np.empty((len(self.labels_), n_rows), np.int32)
        for row, i, labels in zip(codes, self.category_columns_, self.labels_, strict=True):
            known = {label: code for code, label in enumerate(labels)}
            row[:] = [known.get(label, -1) for label in labels_of(columns[i])]
        return Table(np.array(numbers, np.float64).reshape(-1, n_rows).T, codes.T)

    def names(self, input_features: Any = None) -> tuple[list[str], list[str]]:
        """Return the names of the p numbers and of the q categories."""
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        numbers = []
        for i in dict.fromkeys(self.number_columns_):
            name = columns[i]
            numbers += [f"{name}_{p}" for p in DATE_PARTS] if "date" in self.kinds_[i] else [name]
        return numbers, [columns[i] for i in self.category_columns_]

    @property
    def number_columns_(self) -> list[int]:
        widths = {"number": 1, "date": len(DATE_PARTS)}
        return [i for i, k in enumerate(self.kinds_) for _ in range(widths.get(k.split()[0], 0))]

    @property
    def category_columns_(self) -> list[int]:
        return [i for i, kind in enumerate(self.kinds_) if kind == "category"]

    def _columns(self, X: Any, *, reset: bool) -> list[Column]:
        columns = columns_of(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return columns


def reader_of_format_1(state: dict[str, Any]) -> TableReader:
    """Take out of a fitted TableEncoder's state of format 1 what says how it read."""
    reader = TableReader()
    for name in ("kinds_", "n_features_in_", "feature_names_in_"):
        if name in state:
            setattr(reader, name, state.pop(name))
    reader.labels_ = state.pop("one_hot_") or []
    return reader
