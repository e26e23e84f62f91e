"""TableEncoder, and its notebook display: how it reads each column, and how well a model does."""

from collections import Counter
from dataclasses import KW_ONLY
from functools import partial
from html import escape
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from fastnn._common.arrays import Array, Floats, LazyRows, block_slices
from fastnn._common.estimator import Estimator, in_configured_interface, with_parameters
from fastnn._common.pipelines import steps_of
from fastnn._common.rules import BOOLEAN, NONE, Rule, integer, one_of, parameter
from fastnn.tabular._category_encoder import FEW_CATEGORIES, CategoryEncoder
from fastnn.tabular._held_out import HeldOut, hold_out
from fastnn.tabular._old_formats import upgrade_encoder
from fastnn.tabular._piecewise import PiecewiseLinearEncoder
from fastnn.tabular._reader import Table, TableReader
from fastnn.tabular._relevance import is_code, means_predict, relevant_columns, standard_targets
from fastnn.tabular._targets import read_classes, read_numbers, weighted
from fastnn.tabular._whitening import Whitener

MOST_COLUMNS = 200  # in the display
CELL = 'style="text-align: left; padding: 2px 16px 2px 0"'
WIDE = 128  # A table with more columns is not whitened, and may be screened.
ROWS_FOR_A_COLUMN = 20  # With so many, the networks can find the useful columns themselves.
CODE_REPEATS = 8  # how often, on average, a code must occur if there is no target to tell by
MOST_MEANS = 8  # Only so many targets have their means in the encoding.
BLOCK_VALUES = 2**19  # So many are encoded at a time, so that the parts stay in cache.
HELD_BYTES = 2**27  # An encoding up to this size is made once, and kept.
SMALL_VALUES = 2**16  # So few are quicker to handle in an array than in a CSR matrix.
TRANSFORMER = Rule("a transformer", lambda value: hasattr(value, "fit_transform"))


def display(model: Any) -> str:
    """Return HTML for a `TableEncoder` or its Pipeline. Before `fit`, show the usual diagram."""
    steps = [step for _, step in steps_of(model)]
    encoder, last = next((step for step in steps if hasattr(step, "reader_")), None), steps[-1]
    if encoder is None:
        return estimator_html_repr(model)
    page = f"<p><b>{escape(' → '.join(type(step).__name__ for step in steps))}</b></p>"
    if getattr(last, "validation_loss_", None) is not None:
        page += f"<p>Held-out loss ({last.estimator.loss}): <b>{last.validation_loss_:.4g}</b>"
        page += f", against {last.baseline_loss_:.4g} for the best constant.</p>"

    kinds = encoder.kinds_
    names = encoder.reader_.columns_ or range(len(kinds))
    shown = sorted(range(len(kinds)), key=lambda i: kinds[i] == "unused")[:MOST_COLUMNS]
    counts = ", ".join(f"{kind} ({count})" for kind, count in Counter(kinds).most_common())
    counts += f". The first {len(shown)} are shown" * (len(shown) < len(kinds))
    page += f'<p>Columns by kind: {counts}.</p><div style="max-height: 30em; overflow: auto">'
    page += f"<table><tr><th {CELL}>Column</th><th {CELL}>Kind</th></tr>"
    for i in shown:
        page += f"<tr><td {CELL}>{escape(str(names[i]))}</td><td {CELL}>{kinds[i]}</td></tr>"
    return page + "</table></div>"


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

    def fit_transform_lazily(self, X: Any, y: Array, split: Any) -> tuple[Any, HeldOut]:
        """Fit for an ensemble, which has checked y, and holds out the rows ``split(table)``."""
        self._check_parameters()
        values, held = self._learn(X, y, split)
        return self._encode_lazily(values), held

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
            split = partial(hold_out, X, weighted(y), np.random.default_rng(0), None, None)
            return self._learn(X, y, split)[0]

    def _learn(self, X: Any, y: Array | None, split: Any) -> tuple[TableValues, HeldOut]:
        most = None if self.target else self.max_categories  # Any category may get a mean.
        self.reader_ = TableReader(min_frequency=self.min_frequency, max_categories=most)
        table = self.reader_.fit_read(X)
        every = np.arange(len(table.codes))
        held = split(table) if split else HeldOut(every, every, [], [])
        targets = np.zeros((len(table.codes), 0)) if y is None else standard_targets(y, held.rows)
        table = self._screen(table, targets, held.rows)
        targets = targets[:, :MOST_MEANS]
        self._fit_numbers(self._kept(table.numbers), targets, held)
        table, mean_columns = self._drop_labels(table, targets, held)
        numbers, codes = self._numbers_and_codes(table)
        counts = self._counts(codes, held)
        self.categories_ = CategoryEncoder().set_outputs(self._commonest(counts), counts)
        means = self.categories_.fit_means(codes, targets, held.rows, held.folds, mean_columns)
        values = TableValues(numbers, codes, means, np.zeros(len(codes), np.intp))
        for k, (_, test) in enumerate(held.folds, 1):
            values.folds[test] = k
        widths = [part.shape[1] for part in self._parts(values, slice(1))[0]]
        self.n_features_out_ = sum(widths) + self.categories_.n_outputs_
        if not self.n_features_out_:
            raise ValueError("X has no column to learn from: no two groups share a category.")
        return values, held

    def _screen(self, table: Table, targets: Array, rows: Array) -> Table:
        """Set `kept_numbers_`, and drop the useless columns if the table is very wide."""
        reader, n_numbers = self.reader_, table.numbers.shape[1]
        self.kept_numbers_ = np.arange(n_numbers)
        sources = np.array(reader.number_columns_ + reader.category_columns_)
        if self.target is None or len(sources) <= max(WIDE, len(rows) / ROWS_FOR_A_COLUMN):
            return table
        kept = relevant_columns(table.numbers[rows], list(table.codes[rows].T + 1), targets[rows])
        columns = np.isin(np.arange(self.n_features_in_), sources[kept])
        self.kept_numbers_ = np.flatnonzero(kept[:n_numbers][columns[sources[:n_numbers]]])
        return reader.keep(table, columns, [np.ones(len(each), bool) for each in reader.labels_])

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
        self.whole_numbers_: dict[int, Array] = {}
        for i, column in enumerate(counted.T if self.whole_numbers else ()):
            known = column[np.isfinite(column)]
            values = np.unique(known) if (known == np.rint(known)).all() else known[:0]
            if len(values) > FEW_CATEGORIES + 1 and (
                is_code(numbers[:, i], targets, held.rows, held.folds)
                if targets.size
                else len(values) <= len(known) / CODE_REPEATS
            ):
                self.whole_numbers_[i] = values

    def _drop_labels(self, table: Table, targets: Array, held: HeldOut) -> tuple[Table, Array]:
        """Drop the labels that get neither an output nor a mean. Return the columns with means."""
        reader, codes = self.reader_, self._numbers_and_codes(table)[1]
        used, have_means = self._commonest(self._counts(codes, held)), []
        columns = np.array([kind != "category" for kind in reader.kinds_])
        for j, labels in enumerate(used):
            is_large = self.target is not None and len(labels) > FEW_CATEGORIES
            has_means = is_large and means_predict(codes[:, j] + 1, targets, held.folds)
            # Without its codes, the reader would refuse the words in a column of numbers.
            if has_means or j >= len(reader.labels_) or columns[reader.category_columns_[j]]:
                labels[:] = True
            have_means += [has_means] * bool(labels.any())
        columns[reader.category_columns_] = [each.any() for each in used[: len(reader.labels_)]]
        return reader.keep(table, columns, used), np.flatnonzero(have_means)

    def _counts(self, codes: Array, held: HeldOut) -> list[Array]:
        """Return how many rows have each code of each column, from -1 on.

        The rows of one of its groups count as one, so an ID that only one group has is rare.
        """
        groups, counts = held.groups[held.rows], []
        sizes = [*map(len, self.reader_.labels_), *map(len, self.whole_numbers_.values())]
        for j, size in enumerate(sizes):
            column, one_group = codes[held.rows, j] + 1, np.full(size + 1, -1)
            one_group[column] = groups
            others = column[groups != one_group[column]]
            counts.append(np.bincount(others, minlength=size + 1) + (one_group >= 0))
        return counts

    def _commonest(self, counts: list[Array]) -> list[Array]:
        """Return which codes of each column get an output."""
        counts = [each[1:] * (each[1:] >= self.min_frequency) for each in counts]
        counts = [_largest(each, self.max_categories) for each in counts]
        wanted = _largest(np.concatenate([[], *counts]), self.max_total_categories) > 0
        return np.split(wanted, np.cumsum(list(map(len, counts)), dtype=np.intp))[:-1]

    def _kept(self, numbers: Array) -> Array:
        kept = self.kept_numbers_
        return numbers if len(kept) == numbers.shape[1] else numbers[:, kept]

    def _numbers_and_codes(self, table: Table) -> tuple[Array, Array]:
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
        return TableValues(
            numbers, codes, self.categories_.means_[None], np.zeros(len(codes), np.intp)
        )

    def _parts(self, values: TableValues, rows: Any) -> tuple[list[Floats], Array]:
        """Return some rows' dense blocks, and their one-hot outputs."""
        numbers, entries = values.numbers[rows], values.codes[rows] + self.categories_.zeros_
        parts = [each.transform(numbers) for each in (self.numbers_, self.whitener_) if each]
        if values.means.size:
            wanted = entries[:, self.categories_.mean_columns_]
            parts.append(values.means[values.folds[rows, None], wanted].reshape(len(entries), -1))
        return parts, self.categories_.outputs_[entries]

    def _most_nonzeros(self) -> int:
        return self.n_features_out_ - self.categories_.n_outputs_ + len(self.categories_.zeros_)

    def _is_sparse(self) -> bool:
        """Whether a row is nearly all zeros, or is long and takes less memory without them."""
        width = self.n_features_out_
        return self._most_nonzeros() * (2 if width > 2048 else 16) < width

    def _encode(self, values: TableValues, rows: Any = None, *, dense: bool = False) -> Any:
        n_rows, width = len(values.codes if rows is None else rows), self.n_features_out_
        blocks = block_slices(n_rows, BLOCK_VALUES // self._most_nonzeros())
        parts = (self._parts(values, each if rows is None else rows[each]) for each in blocks)
        if self._is_sparse() and not dense:
            return sparse.vstack([as_sparse(*each, width) for each in parts], "csr")
        out = np.empty((n_rows, width), np.float32)
        for block, each in zip(blocks, parts, strict=True):
            write_dense(*each, out[block])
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


def _largest(counts: Array, most: int | None) -> Array:
    """Set all counts but the `most` largest to 0."""
    if most is not None:
        counts[np.argsort(-counts, kind="stable")[most:]] = 0
    return counts


def write_dense(parts: list[Floats], outputs: Array, out: Floats) -> None:
    """Write the parts side by side, and then a 1 at each of a row's `outputs` that is not -1."""
    start = 0
    for part in parts:
        out[:, start : start + part.shape[1]] = part
        start += part.shape[1]
    out[:, start:] = 0
    rows, columns = (outputs >= 0).nonzero()
    out[rows, start + outputs[rows, columns]] = 1


def as_sparse(parts: list[Floats], outputs: Array, width: int) -> sparse.csr_matrix:
    """Return what `write_dense` writes."""
    values = np.hstack([*parts, outputs >= 0], dtype=np.float32)
    start = values.shape[1] - outputs.shape[1]
    columns = np.empty(values.shape, np.int32)
    columns[:, :start], columns[:, start:] = np.arange(start), start + outputs
    places = np.flatnonzero(values != 0)
    starts = places.searchsorted(np.arange(len(values) + 1) * values.shape[1])
    entries = (values.take(places), columns.take(places), starts)
    return sparse.csr_matrix(entries, (len(values), width))
