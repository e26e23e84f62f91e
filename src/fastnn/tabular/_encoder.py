"""TableEncoder."""

from collections import Counter
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastnn._arrays import Array
from fastnn._estimator import Estimator
from fastnn._rules import NONE, Rule, integer
from fastnn.tabular._columns import Column, columns_of
from fastnn.tabular._kinds import DATE_PARTS, kind_of, labels_of, numbers_of
from fastnn.tabular._piecewise import PiecewiseLinearEncoder

SPARSE_BELOW = 1 / 16  # the density under which the output is CSR


class TableEncoder(TransformerMixin, Estimator):
    """Turn a raw pandas or polars frame, or an array, into a network's input.

    Numbers, booleans, durations and the parts of dates go to `numbers`. Categories and other
    text are one-hot encoded, with "missing" as a category, and rare or new ones as all zeros.
    The output is float32: an array, or a CSR matrix if many categories make it nearly all zeros.

    Parameters
    ----------
    numbers : transformer or None, default=None
        Encodes the numbers, which may be NaN or infinite. None is `PiecewiseLinearEncoder()`.
    min_frequency : int, default=2
        The fewest training rows that give a category its own output.
    max_categories : int, default=256
        The most outputs for a column, which go to its commonest categories.

    Attributes
    ----------
    kinds_ : list of str
        How each column is read: "number", "date", "number as text", "date as text", "category",
        or "unused" if it was empty or had only rare categories, as an ID has.
    numbers_ : transformer or None
        The fitted `numbers`, if there are any.
    one_hot_ : OneHotEncoder or None
        The encoder of the categories, if there are any.

    Examples
    --------
    >>> X = [[1.5, "red", "id1"], [None, "red", "id2"], [2.5, None, "id3"], [1.5, None, "id4"]]
    >>> encoder = TableEncoder().fit(X)
    >>> encoder.kinds_
    ['number', 'category', 'unused']
    >>> encoder.get_feature_names_out(["size", "colour", "id"]).tolist()
    ['size', 'size_missing', 'colour_<missing>', 'colour_red']
    """

    _rules = {  # noqa: RUF012
        "numbers": NONE | Rule("a transformer", lambda t: hasattr(t, "fit_transform")),
        "min_frequency": integer(1),
        "max_categories": integer(1),
    }

    def __init__(
        self, numbers: Any = None, *, min_frequency: int = 2, max_categories: int = 256
    ) -> None:
        self.numbers = numbers
        self.min_frequency = min_frequency
        self.max_categories = max_categories

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, and its quantiles or categories."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the encoded rows."""
        return self._encode(*self._fit(X))

    def transform(self, X: Any) -> Any:
        """Return the encoded rows."""
        check_is_fitted(self)
        columns = self._columns(X, reset=False)
        labels = [labels_of(column) for column, _ in self._of_kind(columns, "category")]
        return self._encode(self._numbers_of(columns), labels)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the outputs' names: those of the numbers, then those of the categories."""
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        numbers = []
        for name, kind in self._of_kind(columns, "number", "date"):
            numbers += [f"{name}_{part}" for part in DATE_PARTS] if "date" in kind else [name]
        categories = [name for name, _ in self._of_kind(columns, "category")]
        parts = ((self.numbers_, numbers), (self.one_hot_, categories))
        return np.concatenate([part.get_feature_names_out(names) for part, names in parts if names])

    def _columns(self, X: Any, *, reset: bool) -> list[Column]:
        columns = columns_of(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return columns

    def _of_kind(self, items: Any, *kinds: str) -> list[tuple[Any, str]]:
        """Pair an item for each column with its kind, and keep those of these kinds."""
        return [pair for pair in zip(items, self.kinds_, strict=True) if pair[1].startswith(kinds)]

    def _numbers_of(self, columns: list[Column]) -> Array:
        pairs = self._of_kind(columns, "number", "date")
        return np.array([part for pair in pairs for part in numbers_of(*pair)], np.float64).T

    def _fit(self, X: Any) -> tuple[Array, list[list[str]]]:
        """Return the numbers and the labels that were read on the way."""
        with self._fitting():
            columns = self._columns(X, reset=True)
            self.kinds_ = [kind_of(column) for column in columns]
            labels, categories = [], []
            for i, _ in self._of_kind(range(len(columns)), "category"):
                column = labels_of(columns[i])
                if common := self._common(column):
                    labels.append(column)
                    categories.append(common)
                else:
                    self.kinds_[i] = "unused"
            if set(self.kinds_) == {"unused"}:
                raise ValueError(
                    f"X has no column to learn from: each of {[c.name for c in columns]} is empty, "
                    f"or has no value that occurs min_frequency={self.min_frequency} times."
                )
            numbers = self._numbers_of(columns)
            self.numbers_: Any = None
            if numbers.size:
                encoder = PiecewiseLinearEncoder() if self.numbers is None else clone(self.numbers)
                self.numbers_ = _with_plain_output(encoder).fit(numbers)
            self.one_hot_ = _one_hot(categories)
        return numbers, labels

    def _common(self, labels: list[str]) -> list[str]:
        counts = [pair for pair in Counter(labels).items() if pair[1] >= self.min_frequency]
        counts.sort(key=lambda pair: (-pair[1], pair[0]))
        return sorted(label for label, _ in counts[: self.max_categories])

    def _encode(self, numbers: Array, labels: list[list[str]]) -> Any:
        if self.numbers_ is None:
            dense = np.empty((len(labels[0]), 0), np.float32)
        else:
            dense = self.numbers_.transform(numbers).astype(np.float32, copy=False)
        if self.one_hot_ is None:
            return dense
        ones = self.one_hot_.transform(np.array(labels, object).T)
        start, width = dense.shape[1], dense.shape[1] + ones.shape[1]
        if start + len(labels) < SPARSE_BELOW * width:
            return sparse.hstack([sparse.csr_matrix(dense), ones], "csr")
        out = np.zeros((ones.shape[0], width), np.float32)
        out[:, :start] = dense
        rows, places = ones.nonzero()
        out[rows, start + places] = 1
        return out

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if state.get("one_hot_"):  # scikit-learn's own state changes between its versions
            state["one_hot_"] = [column.tolist() for column in self.one_hot_.categories_]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "one_hot_" in state:
            self.one_hot_ = _one_hot(state["one_hot_"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _one_hot(categories: list[list[str]] | None) -> Any:
    if not categories:
        return None
    encoder = OneHotEncoder(categories=categories, handle_unknown="ignore", dtype=np.float32)
    first_row = np.array([[common[0] for common in categories]], object)
    return _with_plain_output(encoder).fit(first_row)


def _with_plain_output(transformer: Any) -> Any:
    """The parts give arrays, even if scikit-learn is configured to give frames."""
    if hasattr(transformer, "set_output"):
        transformer.set_output(transform="default")
    return transformer
