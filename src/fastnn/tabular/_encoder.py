"""TableEncoder."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array
from fastnn._estimator import Estimator
from fastnn._rules import NONE, Rule, integer
from fastnn.tabular._display import ShowsColumns
from fastnn.tabular._piecewise import PiecewiseLinearEncoder
from fastnn.tabular._reader import Table, TableReader, reader_of_format_1

SPARSE_BELOW = 1 / 16  # the density under which the output is CSR


class TableEncoder(ShowsColumns, TransformerMixin, Estimator):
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
    reader_ : TableReader
        Reads the columns. Its `labels_` are the categories.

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
        return self._encode(self._fit(X))

    def transform(self, X: Any) -> Any:
        """Return the encoded rows."""
        check_is_fitted(self)
        return self._encode(self.reader_.read(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the outputs' names: those of the numbers, then those of the categories."""
        check_is_fitted(self)
        numbers, categories = self.reader_.names(input_features)
        names = list(self.numbers_.get_feature_names_out(numbers)) if numbers else []
        for name, labels in zip(categories, self.reader_.labels_, strict=True):
            names += [f"{name}_{label}" for label in labels]
        return np.array(names, object)

    @property
    def kinds_(self) -> list[str]:
        return self.reader_.kinds_

    @property
    def n_features_in_(self) -> int:
        return self.reader_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.reader_.feature_names_in_

    def _fit(self, X: Any) -> Table:
        with self._fitting():
            self.reader_ = TableReader(
                min_frequency=self.min_frequency, max_categories=self.max_categories
            )
            table = self.reader_.fit_read(X)
            self.numbers_: Any = None
            if table.numbers.size:
                encoder = PiecewiseLinearEncoder() if self.numbers is None else clone(self.numbers)
                self.numbers_ = _with_plain_output(encoder).fit(table.numbers)
        return table

    def _encode(self, table: Table) -> Any:
        n_rows, n_categories = table.codes.shape
        if self.numbers_ is None:
            dense = np.empty((n_rows, 0), np.float32)
        else:
            dense = self.numbers_.transform(table.numbers).astype(np.float32, copy=False)
        if not n_categories:
            return dense
        starts = np.cumsum([0, *map(len, self.reader_.labels_)])
        rows, columns = np.nonzero(table.codes >= 0)
        places = starts[columns] + table.codes[rows, columns]
        start, width = dense.shape[1], dense.shape[1] + starts[-1]
        if start + n_categories < SPARSE_BELOW * width:
            ones = (np.ones(len(rows), np.float32), (rows, places))
            parts = [sparse.csr_matrix(dense), sparse.csr_matrix(ones, (n_rows, starts[-1]))]
            return sparse.hstack(parts, "csr")
        out = np.zeros((n_rows, width), np.float32)
        out[:, :start] = dense
        out[rows, start + places] = 1
        return out

    @staticmethod
    def _upgrade(state: dict[str, Any], version: int) -> None:
        if "kinds_" in state:
            state["reader_"] = reader_of_format_1(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _with_plain_output(transformer: Any) -> Any:
    """The parts give arrays, even if scikit-learn is configured to give frames."""
    if hasattr(transformer, "set_output"):
        transformer.set_output(transform="default")
    return transformer
