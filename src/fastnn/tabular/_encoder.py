"""TableEncoder, which turns the reader's numbers and codes into a network's input."""

from dataclasses import KW_ONLY
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastnn._common.arrays import Array, Floats, LazyRows, block_slices
from fastnn._common.estimator import Estimator, in_configured_interface, with_parameters
from fastnn._common.rules import BOOLEAN, NONE, Rule, integer, one_of, parameter
from fastnn.tabular._category_encoder import FEW_CATEGORIES, CategoryEncoder
from fastnn.tabular._display import display
from fastnn.tabular._held_out import HeldOut, Splitter
from fastnn.tabular._old_formats import upgrade_encoder
from fastnn.tabular._piecewise import PiecewiseLinearEncoder
from fastnn.tabular._reader import Table, TableReader
from fastnn.tabular._relevance import is_code, means_predict, relevant_columns, standard_targets
from fastnn.tabular._targets import read_classes, read_numbers, weighted
from fastnn.tabular._whitening import Whitener

WIDE = 128  # A table with more columns is not whitened, and may be screened.
ROWS_FOR_A_COLUMN = 20  # With so many, the networks can find the useful columns themselves.
CODE_REPEATS = 8  # how often, on average, a code must occur if there is no target to tell by
MOST_MEANS = 8  # Only so many targets have their means in the encoding.
VALUES_AT_A_TIME = 2**19  # So many are encoded together, so that the parts stay in cache.
HELD_BYTES = 2**27  # An encoding up to this size is made once, and kept.
SMALL_VALUES = 2**16  # So few are quicker to handle in an array than in a CSR matrix.
# Rows are sparse if at most one value in so many is not zero. For long rows, memory decides.
SPARSITY, LONG_ROW, SPARSITY_OF_LONG_ROWS = 16, 2048, 2
TRANSFORMER = Rule("a transformer", lambda value: hasattr(value, "fit_transform"))


class TableValues(NamedTuple):
    """What a table's encoding is made from."""

    numbers: Array  # (rows, numbers)
    codes: Array  # (rows, categories)
    means: Floats  # (folds, entries, targets)
    folds: Array  # (rows,): the fold whose means each row uses


@with_parameters
class TableEncoder(TransformerMixin, Estimator):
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
        Whether a column of more than 17 whole numbers can also be a category, as a postcode is.
        It is one if held-out targets show that its values differ from their neighbours or,
        without a `target`, if they occur 8 times on average.
    whiten : bool, default=False
        Whether to give the numbers, if there are at most 128, as a whitened block too.
    target : {"classes", "numbers"} or None, default=None
        What `y` holds, if it is to be used. A column of more than 16 categories then also gives
        each one's mean target, if that predicts held-out rows, and a very wide table loses its
        useless columns. `fit_transform` gives each row means that its own target had no part in,
        so it differs from `transform`.

    Attributes
    ----------
    kinds_ : list of str
        How each column is read: "number", "date", "number as text", "date as text", "category",
        "code" or "date and code" if it is a category too, or "unused" if it was empty, was screened
        out or had only rare categories, as an ID has.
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

    numbers: Any = parameter(NONE | TRANSFORMER, default=None)
    _: KW_ONLY
    min_frequency: int = parameter(integer(1), default=2)
    max_categories: int = parameter(integer(1), default=256)
    max_total_categories: int | None = parameter(NONE | integer(1), default=None)
    whole_numbers: bool = parameter(BOOLEAN, default=False)
    whiten: bool = parameter(BOOLEAN, default=False)
    target: str | None = parameter(NONE | one_of("classes", "numbers"), default=None)

    _html_repr = display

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

    def fit_transform_lazily(self, X: Any, y: Array, splitter: Splitter) -> tuple[Any, HeldOut]:
        """Fit for an ensemble, which has checked y. Return the rows, and those held out."""
        self._check_parameters()
        values, held = self._learn(X, y, splitter)
        return self._encode_lazily(values), held

    def transform_lazily(self, X: Any) -> Any:
        """Return rows for a network or an ensemble, which encodes a large table part by part."""
        return self._encode_lazily(self._read(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the numbers' outputs, the whitened block, the means and the rest."""
        check_is_fitted(self)
        numbers, categories = self.reader_.names(input_features)
        numbers = [numbers[i] for i in self.kept_numbers_]
        categories += [numbers[i] for i in self.whole_numbers_]
        names = list(self.numbers_.get_feature_names_out(numbers)) if numbers else []
        if self.whitener_:
            names += [f"{name}_whitened" for name in numbers]
        n_means = self.categories_.means_.shape[1]
        for j in self.categories_.mean_columns_:
            names += [f"{categories[j]}_mean{k}" for k in range(n_means)]
        whole_labels = [map(int, values) for values in self.whole_numbers_.values()]
        entries = []
        for name, labels in zip(categories, self.reader_.labels_ + whole_labels, strict=True):
            entries += [f"{name}_{label}" for label in (None, *labels)]  # None is the code -1.
        names += compress(entries, self.categories_.outputs_ >= 0)
        return np.array(names, object)

    @property
    def kinds_(self) -> list[str]:
        kinds = list(self.reader_.kinds_)
        for k in self.kept_numbers_[list(self.whole_numbers_)]:
            i = self.reader_.number_columns_[k]
            kinds[i] = "date and code" if "date" in kinds[i] else "code"
        return kinds

    @property
    def n_features_in_(self) -> int:
        return self.reader_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.reader_.feature_names_in_

    def _fit(self, X: Any, y: Any) -> TableValues:
        with self._fitting():
            if self.target is None:
                return self._learn(X, None, None)[0]
            y = read_classes(y, self)[1] if self.target == "classes" else read_numbers(y, self)
            splitter = Splitter(X, weighted(y), np.random.default_rng(0))
            return self._learn(X, y, splitter)[0]

    def _learn(
        self, X: Any, y: Array | None, splitter: Splitter | None
    ) -> tuple[TableValues, HeldOut]:
        most = None if self.target else self.max_categories  # Any category may get a mean.
        self.reader_ = TableReader(min_frequency=self.min_frequency, max_categories=most)
        table = self.reader_.fit_read(X)
        n_rows = len(table.codes)
        if splitter is None or y is None:
            held = HeldOut(rows=np.arange(n_rows), groups=np.arange(n_rows), trials=[], folds=[])
            targets = np.zeros((n_rows, 0))
        else:
            held = splitter.split(table)
            targets = standard_targets(y, held.rows)

        table = self._screen(table, targets, held.rows)
        targets = targets[:, :MOST_MEANS]
        self._fit_numbers(self._kept(table.numbers), targets, held)
        table, mean_columns = self._drop_labels(table, targets, held)
        numbers, codes = self._numbers_and_codes(table)
        counts = self._counts(codes, held)
        self.categories_ = CategoryEncoder().set_outputs(self._commonest(counts), counts)
        means = self.categories_.fit_means(codes, targets, held.rows, held.folds, mean_columns)

        folds = np.zeros(n_rows, np.intp)
        for fold, (_, test) in enumerate(held.folds, 1):
            folds[test] = fold
        values = TableValues(numbers, codes, means, folds)
        first_row, _ = self._parts(values, slice(1))
        self.n_features_out_ = sum(part.shape[1] for part in first_row)
        self.n_features_out_ += self.categories_.n_outputs_
        if not self.n_features_out_:
            raise ValueError("X has no column to learn from: no two groups share a category.")
        return values, held

    def _screen(self, table: Table, targets: Array, rows: Array) -> Table:
        """Set `kept_numbers_`, and drop the useless columns if the table is very wide."""
        reader, n_numbers = self.reader_, table.numbers.shape[1]
        self.kept_numbers_ = np.arange(n_numbers)
        # The column of X that each number, and then each category, comes from.
        sources = np.array(reader.number_columns_ + reader.category_columns_)
        if self.target is None or len(sources) <= max(WIDE, len(rows) / ROWS_FOR_A_COLUMN):
            return table
        groups = list(table.codes[rows].T + 1)
        is_relevant = relevant_columns(table.numbers[rows], groups, targets[rows])
        columns = np.isin(np.arange(self.n_features_in_), sources[is_relevant])
        # The reader goes on giving all four numbers of a date, even if only one is relevant.
        is_still_read = columns[sources[:n_numbers]]
        self.kept_numbers_ = np.flatnonzero(is_relevant[:n_numbers][is_still_read])
        all_labels = [np.ones(len(labels), bool) for labels in reader.labels_]
        return reader.keep(table, columns, all_labels)

    def _fit_numbers(self, numbers: Array, targets: Array, held: HeldOut) -> None:
        counted = numbers if len(held.rows) == len(numbers) else numbers[held.rows]
        self.numbers_: Any = None
        if numbers.size:
            encoder = PiecewiseLinearEncoder() if self.numbers is None else clone(self.numbers)
            if hasattr(encoder, "set_output"):  # scikit-learn may be configured to give frames
                encoder.set_output(transform="default")
            self.numbers_ = encoder.fit(counted)
        whitens = self.whiten and 1 < numbers.shape[1] <= WIDE and len(counted) > 1
        self.whitener_ = Whitener().fit(counted) if whitens else None
        self.whole_numbers_ = _find_codes(numbers, targets, held) if self.whole_numbers else {}

    def _drop_labels(self, table: Table, targets: Array, held: HeldOut) -> tuple[Table, Array]:
        """Drop the labels that get neither an output nor a mean. Return the columns with means."""
        reader, n_read = self.reader_, len(self.reader_.labels_)
        _, codes = self._numbers_and_codes(table)
        is_used = self._commonest(self._counts(codes, held))
        columns = np.array([kind != "category" for kind in reader.kinds_])
        have_means = []  # for each category that is left
        for j, labels in enumerate(is_used):
            is_large = self.target is not None and len(labels) > FEW_CATEGORIES
            has_means = is_large and means_predict(codes[:, j] + 1, targets, held.folds)
            # Without its codes, the reader would refuse the words in a column of numbers.
            is_also_number = j >= n_read or columns[reader.category_columns_[j]]
            if has_means or is_also_number:
                labels[:] = True
            if labels.any():
                have_means.append(has_means)
        columns[reader.category_columns_] = [labels.any() for labels in is_used[:n_read]]
        return reader.keep(table, columns, is_used), np.flatnonzero(have_means)

    def _counts(self, codes: Array, held: HeldOut) -> list[Array]:
        """Return how many rows have each code of each column, from -1 on.

        The rows of one of its groups count as one, so an ID that only one group has is rare.
        """
        groups, counts = held.groups[held.rows], []
        sizes = [*map(len, self.reader_.labels_), *map(len, self.whole_numbers_.values())]
        for j, size in enumerate(sizes):
            entries = codes[held.rows, j] + 1
            one_group = np.full(size + 1, -1)  # of each entry, or -1 if no row has it
            one_group[entries] = groups
            in_other_groups = entries[groups != one_group[entries]]
            counts.append(np.bincount(in_other_groups, minlength=size + 1) + (one_group >= 0))
        return counts

    def _commonest(self, counts: list[Array]) -> list[Array]:
        """Return which codes of each column get an output."""
        columns = []
        for with_unknown in counts:
            known = with_unknown[1:]
            frequent = np.where(known >= self.min_frequency, known, 0)
            columns.append(_largest(frequent, self.max_categories))
        wanted = _largest(np.concatenate([[], *columns]), self.max_total_categories) > 0
        ends = np.cumsum([len(column) for column in columns], dtype=np.intp)
        return np.split(wanted, ends)[:-1]

    def _kept(self, numbers: Array) -> Array:
        kept = self.kept_numbers_
        return numbers if len(kept) == numbers.shape[1] else numbers[:, kept]

    def _numbers_and_codes(self, table: Table) -> tuple[Array, Array]:
        """Return the kept numbers, and the codes of the categories and the whole numbers."""
        numbers, n_read = self._kept(table.numbers), table.codes.shape[1]
        codes = np.empty((len(numbers), n_read + len(self.whole_numbers_)), np.int32)
        codes[:, :n_read] = table.codes
        for j, (i, values) in enumerate(self.whole_numbers_.items(), n_read):
            places = values[:-1].searchsorted(numbers[:, i])
            codes[:, j] = np.where(values[places] == numbers[:, i], places, -1)
        return numbers, codes

    def _read(self, X: Any) -> TableValues:
        if "reader_" not in vars(self):
            check_is_fitted(self)
        numbers, codes = self._numbers_and_codes(self.reader_.read(X))
        only_fold = np.zeros(len(codes), np.intp)
        return TableValues(numbers, codes, self.categories_.means_[None], only_fold)

    def _parts(self, values: TableValues, rows: Any) -> tuple[list[Floats], Array]:
        """Return some rows' dense blocks, and their one-hot outputs."""
        numbers = values.numbers[rows]
        entries = values.codes[rows] + self.categories_.zeros_
        parts = [each.transform(numbers) for each in (self.numbers_, self.whitener_) if each]
        if values.means.size:
            wanted = entries[:, self.categories_.mean_columns_]
            means = values.means[values.folds[rows, None], wanted]
            parts.append(means.reshape(len(entries), -1))
        return parts, self.categories_.outputs_[entries]

    def _most_nonzeros(self) -> int:
        n_dense = self.n_features_out_ - self.categories_.n_outputs_
        return n_dense + len(self.categories_.zeros_)  # and a 1 for each category

    def _is_sparse(self) -> bool:
        """Whether a row is nearly all zeros, or is long and takes less memory without them."""
        width = self.n_features_out_
        sparsity = SPARSITY_OF_LONG_ROWS if width > LONG_ROW else SPARSITY
        return self._most_nonzeros() * sparsity < width

    def _encode(self, values: TableValues, rows: Any = None, *, dense: bool = False) -> Any:
        """Encode the rows at these positions, or all."""
        n_rows = len(values.codes if rows is None else rows)
        width = self.n_features_out_
        blocks = block_slices(n_rows, VALUES_AT_A_TIME // self._most_nonzeros())
        parts = (self._parts(values, each if rows is None else rows[each]) for each in blocks)
        if self._is_sparse() and not dense:
            return sparse.vstack([_as_sparse(*each, width) for each in parts], "csr")
        out = np.empty((n_rows, width), np.float32)
        for block, each in zip(blocks, parts, strict=True):
            _write_dense(*each, out[block])
        return out

    def _encode_lazily(self, values: TableValues) -> Any:
        n_rows, width = len(values.codes), self.n_features_out_
        row_bytes = 8 * self._most_nonzeros() if self._is_sparse() else 4 * width
        if n_rows * row_bytes <= HELD_BYTES:
            return self._encode(values, dense=n_rows * width <= SMALL_VALUES)
        values = values._replace(numbers=np.ascontiguousarray(values.numbers))  # to gather rows
        return LazyRows(partial(self._encode, values), (n_rows, width))

    @staticmethod
    def _upgrade(state: dict[str, Any], version: int) -> None:
        upgrade_encoder(state, version, TableReader())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = self.target is not None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _find_codes(numbers: Array, targets: Array, held: HeldOut) -> dict[int, Array]:
    """By its position, return the sorted values of each number that is a category too."""
    found = {}
    for i, column in enumerate(numbers.T):
        known = column[held.rows]
        known = known[np.isfinite(known)]
        if (known != np.rint(known)).any():
            continue
        values = np.unique(known)
        if len(values) <= FEW_CATEGORIES + 1:  # The bins give each of these an edge.
            continue
        if targets.size:
            are_codes = is_code(column, targets, held.rows, held.folds)
        else:
            are_codes = len(known) >= CODE_REPEATS * len(values)
        if are_codes:
            found[i] = values
    return found


def _largest(counts: Array, most: int | None) -> Array:
    """Set all counts but the `most` largest to 0."""
    if most is not None:
        counts[np.argsort(-counts, kind="stable")[most:]] = 0
    return counts


def _write_dense(parts: list[Floats], outputs: Array, out: Floats) -> None:
    """Write the parts side by side, and then a 1 at each of a row's `outputs` that is not -1."""
    start = 0
    for part in parts:
        out[:, start : start + part.shape[1]] = part
        start += part.shape[1]
    out[:, start:] = 0
    rows, columns = (outputs >= 0).nonzero()
    out[rows, start + outputs[rows, columns]] = 1


def _as_sparse(parts: list[Floats], outputs: Array, width: int) -> sparse.csr_matrix:
    """Return what `_write_dense` writes."""
    values = np.hstack([*parts, outputs >= 0], dtype=np.float32)
    start = values.shape[1] - outputs.shape[1]
    columns = np.empty(values.shape, np.int32)
    columns[:, :start] = np.arange(start)
    columns[:, start:] = start + outputs
    places = np.flatnonzero(values != 0)
    row_starts = places.searchsorted(np.arange(len(values) + 1) * values.shape[1])
    entries = (values.take(places), columns.take(places), row_starts)
    return sparse.csr_matrix(entries, (len(values), width))
