"""TableEncoder."""

from functools import partial
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array, Floats, check_weights
from fastnn._estimator import Estimator, in_configured_interface
from fastnn._rules import BOOLEAN, NONE, Rule, integer, one_of
from fastnn.tabular._category_encoder import FEW_CATEGORIES, FOLDS, CategoryEncoder
from fastnn.tabular._display import ShowsColumns
from fastnn.tabular._piecewise import PiecewiseLinearEncoder
from fastnn.tabular._reader import Table, TableReader, reader_of_format_1
from fastnn.tabular._relevance import MOST_CLASSES, class_targets, number_targets, relevant_columns
from fastnn.tabular._rows import ComputedRows, as_sparse, row_blocks, write_dense
from fastnn.tabular._targets import read_classes, read_numbers
from fastnn.tabular._whitening import Whitener

WIDE = 128  # columns, past which a table is not whitened and may be screened
ROWS_FOR_A_COLUMN = 20  # with so many, the networks can find the useful columns themselves
CODE_REPEATS = 8  # how often, on average, a whole number that is a code occurs
HELD_BYTES = 2**27  # an encoding up to this size is made once
SMALL_VALUES = 2**16  # so few are quicker to handle in an array than in a CSR matrix


class Source(NamedTuple):
    """What a table's encoding is made from."""

    numbers: Array  # (n, p)
    codes: Array  # (n, q)
    means: Floats  # (folds, entries, targets)
    folds: Array  # (n,): which means each row uses


class TableEncoder(ShowsColumns, TransformerMixin, Estimator):
    """Turn a raw pandas or polars frame, or an array, into a network's input.

    Numbers, booleans, durations and the parts of dates go to `numbers`. Categories and other
    text are one-hot encoded, with "missing" as a category, and rare or new ones as all zeros.
    The output is float32: an array, or a CSR matrix if many categories make it mostly zeros.

    Parameters
    ----------
    numbers : transformer or None, default=None
        Encodes the numbers, which may be NaN or infinite. None is `PiecewiseLinearEncoder()`.
    min_frequency : int, default=2
        The fewest training rows that give a category its own output.
    max_categories : int, default=256
        The most outputs for a column, which go to its commonest categories.
    max_total_categories : int or None, default=None
        Likewise for all columns together.
    whole_numbers : bool, default=False
        Whether a column of more than 17 whole numbers, which occur 8 times on average, is also
        a category. Such numbers are often codes.
    whiten : bool, default=False
        Whether to give the numbers, if there are at most 128, as a whitened block too.
    target : {"classes", "numbers"} or None, default=None
        What `y` holds, if it is to be used. A column of more than 16 categories then also gives
        each one's mean target, and a very wide table loses its useless columns. `fit_transform`
        gives each row means that its own target had no part in, so it differs from `transform`.

    Attributes
    ----------
    kinds_ : list of str
        How each column is read: "number", "date", "number as text", "date as text", "category",
        or "unused" if it was empty or had only rare categories, as an ID has.
    reader_ : TableReader
        Reads the columns as numbers and as the codes of categories.
    kept_numbers_ : ndarray of int
        Which of the reader's numbers are encoded.
    numbers_, whitener_ : transformer or None
        The fitted `numbers`, and the maker of the whitened block, where there are any.
    whole_numbers_ : dict
        By its position among the kept numbers, the sorted values of each that is also a category.
    categories_ : CategoryEncoder
        For the reader's categories, and then the whole numbers.
    n_features_out_ : int
        How many outputs there are.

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
        "max_total_categories": NONE | integer(1),
        "whole_numbers": BOOLEAN,
        "whiten": BOOLEAN,
        "target": NONE | one_of("classes", "numbers"),
    }

    def __init__(
        self,
        numbers: Any = None,
        *,
        min_frequency: int = 2,
        max_categories: int = 256,
        max_total_categories: int | None = None,
        whole_numbers: bool = False,
        whiten: bool = False,
        target: str | None = None,
    ) -> None:
        self.numbers = numbers
        self.min_frequency = min_frequency
        self.max_categories = max_categories
        self.max_total_categories = max_total_categories
        self.whole_numbers = whole_numbers
        self.whiten = whiten
        self.target = target

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how to read and encode each column."""
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the encoded rows."""
        return in_configured_interface(self._encode(self._fit(X, y)))

    def transform(self, X: Any) -> Any:
        """Return the encoded rows."""
        return in_configured_interface(self._encode(self._read(X)))

    def fit_transform_lazily(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return rows as `transform_lazily` does. A target of weight 0 is not used."""
        return self._encode_lazily(self._fit(X, y, sample_weight))

    def transform_lazily(self, X: Any) -> Any:
        """Return rows for a network or an ensemble, which encodes a large table part by part."""
        return self._encode_lazily(self._read(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the numbers' outputs, the whitened block, the means and the rest."""
        check_is_fitted(self)
        numbers, columns = self.reader_.names(input_features)
        numbers = [numbers[i] for i in self.kept_numbers_]
        columns += [numbers[i] for i in self.whole_numbers_]
        names = list(self.numbers_.get_feature_names_out(numbers)) if numbers else []
        names += [f"{name}_whitened" for name in numbers if self.whitener_]
        targets = range(self.categories_.means_.shape[1])
        names += [f"{columns[j]}_mean{k}" for j in self.categories_.mean_columns_ for k in targets]
        labels = self.reader_.labels_ + [map(int, each) for each in self.whole_numbers_.values()]
        entries = (
            f"{name}_{label}"
            for name, each in zip(columns, labels, strict=True)
            for label in (None, *each)
        )
        return np.array([*names, *compress(entries, self.categories_.outputs_ >= 0)], object)

    @property
    def kinds_(self) -> list[str]:
        return self.reader_.kinds_

    @property
    def n_features_in_(self) -> int:
        return self.reader_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.reader_.feature_names_in_

    def _fit(self, X: Any, y: Any, sample_weight: Any = None) -> Source:
        with self._fitting():
            most = None if self.target else self.max_categories  # every category has a mean
            self.reader_ = TableReader(min_frequency=self.min_frequency, max_categories=most)
            table = self.reader_.fit_read(X)
            n_rows, n_numbers = table.numbers.shape
            rows, targets = self._targets(y, sample_weight, table)
            kept = _screened(table, rows, targets)
            self.kept_numbers_ = np.flatnonzero(kept[:n_numbers])
            self._fit_numbers(self._kept(table.numbers))
            numbers, codes = self._numbers_and_codes(table)
            used = np.append(kept[n_numbers:], np.ones(len(self.whole_numbers_), bool))
            self.categories_ = CategoryEncoder().set_outputs(self._commonest(codes, used))
            means, folds = self.categories_.means_[None], np.zeros(n_rows, np.intp)
            if targets is not None:
                folds = np.random.default_rng(0).permutation(n_rows) % FOLDS
                means = self.categories_.fit_means(
                    codes[rows], targets[:, :MOST_CLASSES], folds[rows], used
                )
            source = Source(numbers, codes, means, folds)
            widths = [part.shape[1] for part in self._parts(source, slice(1))[0]]
            self.n_features_out_ = sum(widths) + self.categories_.n_outputs_
        return source

    def _targets(self, y: Any, sample_weight: Any, table: Table) -> tuple[Any, Array | None]:
        """Return the rows that count, and their targets."""
        if self.target is None:
            return slice(None), None
        y = read_classes(y, self)[1] if self.target == "classes" else read_numbers(y, self)
        check_consistent_length(table.codes, y)
        weights = check_weights(sample_weight, len(y))
        rows = slice(None) if weights is None or not weights.any() else weights > 0
        return rows, (class_targets if self.target == "classes" else number_targets)(y[rows])

    def _fit_numbers(self, numbers: Array) -> None:
        self.numbers_: Any = None
        if numbers.size:
            encoder = PiecewiseLinearEncoder() if self.numbers is None else clone(self.numbers)
            self.numbers_ = _with_plain_output(encoder).fit(numbers)
        whitens = self.whiten and 1 < numbers.shape[1] <= WIDE and len(numbers) > 1
        self.whitener_ = Whitener().fit(numbers) if whitens else None
        found = enumerate(map(_values_of_codes, numbers.T) if self.whole_numbers else ())
        self.whole_numbers_ = {i: values for i, values in found if len(values)}

    def _commonest(self, codes: Array, used: Array) -> list[Array]:
        """Return which codes of each column get an output."""
        sizes = [*map(len, self.reader_.labels_), *map(len, self.whole_numbers_.values())]
        counts = []
        for column, size, is_used in zip(codes.T, sizes, used, strict=True):
            each = np.bincount(column + 1, minlength=size + 1)[1:] * is_used
            counts.append(_largest(each * (each >= self.min_frequency), self.max_categories))
        if not counts:
            return []
        wanted = _largest(np.concatenate(counts), self.max_total_categories) > 0
        return np.split(wanted, np.cumsum([len(each) for each in counts[:-1]], dtype=np.intp))

    def _kept(self, numbers: Array) -> Array:
        is_whole = len(self.kept_numbers_) == numbers.shape[1]
        return numbers if is_whole else numbers[:, self.kept_numbers_]

    def _numbers_and_codes(self, table: Table) -> tuple[Array, Array]:
        numbers, n_read = self._kept(table.numbers), table.codes.shape[1]
        codes = np.empty((len(numbers), n_read + len(self.whole_numbers_)), np.int32)
        codes[:, :n_read] = table.codes
        for j, (i, values) in enumerate(self.whole_numbers_.items(), n_read):
            places = values[:-1].searchsorted(numbers[:, i])
            codes[:, j] = np.where(values[places] == numbers[:, i], places, -1)
        return numbers, codes

    def _read(self, X: Any) -> Source:
        if "reader_" not in vars(self):
            check_is_fitted(self)
        numbers, codes = self._numbers_and_codes(self.reader_.read(X))
        return Source(numbers, codes, self.categories_.means_[None], np.zeros(len(codes), np.intp))

    def _parts(self, source: Source, rows: Any) -> tuple[list[Floats], Array]:
        """Return some rows' dense blocks, and their one-hot outputs."""
        numbers, entries = source.numbers[rows], source.codes[rows] + self.categories_.zeros_
        parts = [each.transform(numbers) for each in (self.numbers_, self.whitener_) if each]
        if source.means.size:
            means = source.means[
                source.folds[rows, None], entries[:, self.categories_.mean_columns_]
            ]
            parts.append(means.reshape(len(entries), -1))
        return parts, self.categories_.outputs_[entries]

    def _most_nonzeros(self) -> int:
        return self.n_features_out_ - self.categories_.n_outputs_ + len(self.categories_.zeros_)

    def _is_sparse(self) -> bool:
        """Whether a row is nearly all zeros, or is long and takes less memory without them."""
        return (
            self._most_nonzeros() * (2 if self.n_features_out_ > 2048 else 16)
            < self.n_features_out_
        )

    def _encode(self, source: Source, rows: Array | None = None, *, dense: bool = False) -> Any:
        n_rows, width = len(source.codes if rows is None else rows), self.n_features_out_
        blocks = row_blocks(n_rows, self._most_nonzeros())
        parts = (self._parts(source, each if rows is None else rows[each]) for each in blocks)
        if self._is_sparse() and not dense:
            return sparse.vstack([as_sparse(*each, width) for each in parts], "csr")
        out = np.empty((n_rows, width), np.float32)
        for block, each in zip(blocks, parts, strict=True):
            write_dense(*each, out[block])
        return out

    def _encode_lazily(self, source: Source) -> Any:
        n_rows, width = len(source.codes), self.n_features_out_
        row_bytes = 8 * self._most_nonzeros() if self._is_sparse() else 4 * width
        if n_rows * row_bytes <= HELD_BYTES:
            return self._encode(source, dense=n_rows * width <= SMALL_VALUES)
        source = source._replace(numbers=np.ascontiguousarray(source.numbers))  # to gather rows
        return ComputedRows(partial(self._encode, source), (n_rows, width))

    @staticmethod
    def _upgrade(state: dict[str, Any], version: int) -> None:
        if version > 1 or "kinds_" not in state:
            return
        reader = state["reader_"] = reader_of_format_1(state)
        n_numbers = len(reader.number_columns_)
        categories = CategoryEncoder().set_outputs([np.ones(len(x), bool) for x in reader.labels_])
        width = state["numbers_"].transform(np.zeros((1, n_numbers))).shape[1] if n_numbers else 0
        state["kept_numbers_"], state["categories_"] = np.arange(n_numbers), categories
        state["whitener_"], state["whole_numbers_"] = None, {}
        state["n_features_out_"] = width + categories.n_outputs_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = self.target is not None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _screened(table: Table, rows: Any, targets: Array | None) -> Array:
    """Return which numbers, and then which categories, are kept."""
    width = table.numbers.shape[1] + table.codes.shape[1]
    if targets is None or width <= max(WIDE, len(targets) / ROWS_FOR_A_COLUMN):
        return np.ones(width, bool)
    return relevant_columns(table.numbers[rows], list(table.codes[rows].T + 1), targets)


def _values_of_codes(column: Array) -> Array:
    """Return a column's distinct values if they may be codes, and otherwise none."""
    known = column[np.isfinite(column)]
    values = np.unique(known) if (known == np.rint(known)).all() else known[:0]
    return values if FEW_CATEGORIES + 1 < len(values) <= len(known) / CODE_REPEATS else np.zeros(0)


def _largest(counts: Array, most: int | None) -> Array:
    """Set all counts but the `most` largest to 0."""
    if most is not None:
        counts[np.argsort(-counts, kind="stable")[most:]] = 0
    return counts


def _with_plain_output(transformer: Any) -> Any:
    """The parts give arrays, even if scikit-learn is configured to give frames."""
    if hasattr(transformer, "set_output"):
        transformer.set_output(transform="default")
    return transformer
