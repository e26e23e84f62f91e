"""`standardize`: the units in which a network reads X and gives y, and how a call finds them.

1. Each column is centred and divided by its spread, which outliers do not count towards.
2. Prepared data keeps its columns' relative sizes: principal components, and wide data that is
   centred or lies within ±1.
3. Data that is near unit scale already is left alone.
4. Where X is scaled, a value far outside the training rows is clipped.

This module sums a model's rows up, and _core/nn/units.pyx turns that summary into units. A stream
adds each call's rows to it. The weights are not adjusted when the units move: training catches up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array
from fastnn._core.nn.units import (
    NEAR_UNIT,
    TELLING_ROWS,
    constant_columns,
    input_units,
    plain_units,
    summary_with,
    target_units,
)
from fastnn.preprocessing._protocol import Moments

Found: TypeAlias = tuple[Array | None, Array] | None  # offsets and factors, or None to leave alone

COUNT, MEAN, SQUARES, LOW, HIGH, ZEROS = range(6)  # the rows of a summary, as in units.pyx

LIMIT = 32  # scales from its offset, at which X is clipped
LARGEST_IN_FIT = 128  # that X may hold and be left alone. In a stream it is LIMIT.
# An outlier lies so many times as far from the median as nine in ten values do. An input that is
# taken for one may be clipped, so there a heavy tail must not pass for outliers.
WILD_INPUT, WILD_TARGET = 100, 10
TAIL = 200  # of so many values of X, one at each end does not count either
RARE = 0.05  # a sparse column with a smaller share of non-zeros is not searched for outliers
ROUNDING = 1e-4  # in principal components, as a share of the largest deviation
FEWEST_COMPONENTS = 4  # fewer columns are in falling order too often by chance
SAMPLE_ROWS, FEWEST_SAMPLE_ROWS, SAMPLE_VALUES = 2048, 64, 1 << 19
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over [0, 1), and never fall into a period


class Units(NamedTuple):
    """A column is read as (x - offset) * factor, and clipped to within `limit` of 0."""

    offset: Array | None = None  # None stands for zeros
    factor: Array | None = None  # 1 / scale. None for data that is left alone.
    limit: float = inf
    summary: Array | None = None  # of the dense rows so far
    is_stream: bool = False  # later dense rows move every column's units
    unsettled: Array | None = None  # else they move those of these columns, if any

    @property
    def can_move(self) -> bool:
        return self.is_stream or self.unsettled is not None

    def filled(self, n_columns: int) -> tuple[Array, Array]:
        offset = np.zeros(n_columns) if self.offset is None else self.offset
        return offset, np.ones(n_columns) if self.factor is None else self.factor

    def after_fit(self) -> "Units":
        """From now on, only the columns that have been constant follow the rows."""
        if self.summary is None or not self.can_move:
            return self
        is_constant = constant_columns(self.summary)
        unsettled = is_constant if self.unsettled is None else is_constant & self.unsettled
        return self._replace(is_stream=False, unsettled=_any_of(unsettled))

    def for_given_weights(self) -> "Units":
        """Fixed for good. Where the rows have not shown a column's scale, it is read as it is."""
        if self.summary is None or self.factor is None:
            return Units(self.offset, self.factor, self.limit)
        is_unknown = constant_columns(self.summary) | (self.summary[COUNT] < TELLING_ROWS)
        if is_unknown.all():
            return Units()
        offset = None if self.offset is None else np.where(is_unknown, 0, self.offset)
        return Units(offset, np.where(is_unknown, 1, self.factor), self.limit)


class Scaling(NamedTuple):
    x: Units = Units()
    y: Units = Units()  # under a log link it has no offset, and it is never clipped
    setting: bool | str | None = None  # the `standardize` that chose it, if any did
    is_pending: bool = False  # the model has yet to see a row whose weight is not 0

    @property
    def names(self) -> tuple[str, ...]:
        """What it scales."""
        return ("X",) * (self.x.factor is not None) + ("y",) * (self.y.factor is not None)


class FirstRows(NamedTuple):
    """A model's first X or y. On Dask, `take` and `weights` are of one shard, a fair sample."""

    moments: Moments  # of the training rows, weighted
    n_rows: int  # of those
    take: Callable[[Array], Any]  # from row numbers to rows
    weights: Array  # 0 for a row that does not train
    is_sparse: bool = False
    whole_moments: Callable[[], Moments] | None = None  # unweighted, and with the held-out rows


@dataclass(slots=True, frozen=True)
class Standardizer:
    """The rule for X, or for y."""

    is_target: bool
    always: bool  # `standardize` is True, not "auto"
    tames: bool  # outliers do not count
    has_log_link: bool = False

    @property
    def limit(self) -> float:
        return inf if self.is_target or self.always else LIMIT

    def first(self, rows: FirstRows, is_stream: bool) -> Units:
        """Return the units for a model's first rows."""
        exact = _summary_of(rows.moments, rows.n_rows)
        largest = max(exact[HIGH].max(), -exact[LOW].min())
        may_leave = self._may_leave(largest, LIMIT if is_stream else LARGEST_IN_FIT)
        if not (self.is_target or self.always):
            if may_leave and not is_stream and _is_near_unit(exact, rows.is_sparse):
                return self._fixed(None, exact, rows.is_sparse)  # as is usual. It needs no sample.
            if _are_components(rows):
                return self._fixed(_component_units(exact, may_leave), exact, is_sparse=False)

        summary = self._summary_of_sample(exact, rows) if self.tames or is_stream else exact
        if is_stream and not rows.is_sparse:
            found = self._rule(summary, may_leave, is_stream=True)
            return self._units(found)._replace(summary=summary, is_stream=True)
        found = self._rule(summary, may_leave, is_sparse=rows.is_sparse)
        if is_stream:  # a few non-zeros say little of a column's scale
            is_unsettled = summary[COUNT] - summary[ZEROS] < TELLING_ROWS
            unsettled = _any_of(is_unsettled | constant_columns(exact))
            return self._units(found)._replace(unsettled=unsettled)
        return self._fixed(found, summary, rows.is_sparse)

    def followed(self, units: Units, rows: Any, weights: Array | None) -> Units:
        """Return the units after some later rows. Data that has been scaled stays so."""
        offset, factor, limit, summary, is_stream, unsettled = units
        if summary is None or type(rows) is not np.ndarray:
            return self._widened(units, rows, weights)
        summary, largest = summary_with(summary, rows, weights, self.tames)
        may_leave = factor is None and self._may_leave(largest, LIMIT)
        found = self._rule(summary, may_leave, is_stream=True)
        if found is not None and unsettled is not None:
            moves = unsettled & ~constant_columns(summary)
            found = _some_moved(units, Units(*found), moves) if moves.any() else None
        if found is not None:
            limit = self.limit if factor is None else limit
            offset, factor = found
        return Units(offset, factor, limit, summary, is_stream, unsettled)

    def _rule(
        self, summary: Array, may_leave: bool, is_stream: bool = False, is_sparse: bool = False
    ) -> Found:
        if self.is_target:
            return target_units(
                summary, is_stream=is_stream, has_log_link=self.has_log_link, may_leave=may_leave
            )
        if self.always:
            return plain_units(summary, is_sparse=is_sparse)
        return input_units(summary, is_stream=is_stream, is_sparse=is_sparse, may_leave=may_leave)

    def _may_leave(self, largest: float, most: float) -> bool:
        """Data that is left alone is not clipped, so it must have no value that needs that."""
        return not self.always and (self.is_target or largest <= most)

    def _units(self, found: Found) -> Units:
        return Units() if found is None else Units(*found, self.limit)

    def _fixed(self, found: Found, summary: Array, is_sparse: bool) -> Units:
        """Units in which only constant columns can move. Sparse rows are too wide for a summary."""
        unsettled = _any_of(constant_columns(summary))
        return self._units(found)._replace(
            summary=None if is_sparse else summary, unsettled=unsettled
        )

    def _widened(self, units: Units, rows: Any, weights: Array | None) -> Units:
        """Sparse rows only widen an unsettled column's scale, where it has become too small."""
        if units.unsettled is None:
            return units
        rows = rows if sparse.issparse(rows) else sparse.csr_array(rows)
        rows = rows if weights is None or weights.all() else rows[weights > 0]
        columns, sizes = rows.indices[: rows.nnz], np.abs(rows.data[: rows.nnz], dtype=float)
        scaled = sizes if units.factor is None else sizes * units.factor[columns]
        large = np.flatnonzero(scaled > 2 * NEAR_UNIT)
        large = large[units.unsettled[columns[large]] & (sizes[large] < inf)]
        if not large.size:
            return units
        factor = np.ones(rows.shape[1]) if units.factor is None else units.factor.copy()
        np.minimum.at(factor, columns[large], 2 / sizes[large])  # as for any column of mostly 0
        return units._replace(
            factor=factor, limit=self.limit if units.factor is None else units.limit
        )

    def _summary_of_sample(self, exact: Array, rows: FirstRows) -> Array:
        """The exact summary, with a sample's share of zeros and its moments without outliers."""
        affordable = max(SAMPLE_VALUES // exact.shape[1], FEWEST_SAMPLE_ROWS)
        count = SAMPLE_ROWS if rows.is_sparse else min(affordable, SAMPLE_ROWS)
        sample = rows.take(_draw(rows.weights, count))
        nonzero_share = np.asarray((sample != 0).sum(axis=0)).ravel() / sample.shape[0]
        summary = exact.copy()
        summary[ZEROS] = (1 - nonzero_share) * rows.n_rows
        if self.tames:
            columns = np.flatnonzero(nonzero_share > (RARE if rows.is_sparse else 0))
            sample = sample[:, columns].toarray() if rows.is_sparse else sample[:, columns]
            summary[:, columns] = self._without_outliers(summary[:, columns], sample)
        return summary

    @np.errstate(all="ignore")  # NaN and overflow are refused later
    def _without_outliers(self, exact: Array, sample: Array) -> Array:
        """The summary of a sample whose outliers and tails are moved in to its other values."""
        values = np.array(sample.T, np.float64, order="C")  # (columns, rows)
        values.sort()
        floor, ceiling = _fences(values, WILD_TARGET if self.is_target else WILD_INPUT)
        tail = 0 if self.is_target else values.shape[1] // TAIL
        low = _at(values, (values < floor).sum(axis=1) + tail)
        high = _at(values, -1 - (values > ceiling).sum(axis=1) - tail)
        values.clip(low, high, out=values)

        robust = exact.copy()
        robust[MEAN], robust[SQUARES] = values.mean(axis=1), values.var(axis=1) * exact[COUNT]
        robust[LOW], robust[HIGH] = low[:, 0], high[:, 0]
        is_better = robust[LOW] < robust[HIGH]  # else a rare value is all that the column has
        if self.is_target:  # without outliers, its exact moments are better
            is_better &= (exact[LOW] < floor[:, 0]) | (exact[HIGH] > ceiling[:, 0])
        return np.where(is_better, robust, exact)


def _any_of(columns: Array) -> Array | None:
    return columns if columns.any() else None


def _some_moved(old: Units, new: Units, moves: Array) -> tuple[Array | None, Array]:
    offset, factor = np.where(moves, new.filled(len(moves)), old.filled(len(moves)))
    return offset if offset.any() else None, factor


def _summary_of(moments: Moments, n_rows: int) -> Array:
    variance = moments.squares / np.where(moments.count > 0, moments.count, 1)
    count = np.full_like(variance, n_rows)
    return np.array([count, moments.mean, variance * n_rows, moments.low, moments.high, 0 * count])


def _is_near_unit(exact: Array, is_sparse: bool) -> bool:
    """By the plain means and deviations."""
    found = input_units(
        exact, is_stream=False, is_sparse=is_sparse, may_leave=True, uses_range=False
    )
    return found is None


def _are_components(rows: FirstRows) -> bool:
    """Whether the columns are exactly centred and in falling order of variance, as PCA's are."""
    if rows.is_sparse or len(rows.moments.mean) < FEWEST_COMPONENTS:
        return False
    moments = rows.moments if rows.whole_moments is None else rows.whole_moments()
    deviation = np.sqrt(moments.squares / np.maximum(moments.count, 1))
    rounding = ROUNDING * deviation.max()
    is_centred = rounding < inf and (np.abs(moments.mean) < rounding).all()
    return bool(is_centred and (np.diff(deviation) <= rounding).all())


def _component_units(exact: Array, may_leave: bool) -> Found:
    """One scale for all, which brings the first component's deviation to between 1 and 4."""
    deviation = np.sqrt(exact[SQUARES] / exact[COUNT]).max()
    factor = np.clip(deviation, 1, NEAR_UNIT) / deviation if deviation else 1.0
    if may_leave and 1 / NEAR_UNIT <= factor <= NEAR_UNIT:
        return None
    return None, np.full(exact.shape[1], factor)


def _draw(weights: Array, count: int) -> Array:
    """Row numbers in proportion to the weights, so that light rows do not count."""
    rows = np.flatnonzero(weights)
    if len(rows) <= count and np.ptp(weights[rows]) == 0:
        return rows
    totals, strata = np.cumsum(weights), np.arange(count)
    return totals.searchsorted((strata + (strata + 1) * GOLDEN % 1) / count * totals[-1])


def _fences(values: Array, wild: float) -> tuple[Array, Array]:
    """For each row of sorted values, the bounds beyond which one is an outlier."""
    count = values.shape[1]
    median = values[:, count // 2, None]
    gaps = np.abs(values - median)
    gaps.sort()
    ties = (gaps == 0).sum(axis=1)  # left out, or the ones of a rare flag would be outliers
    reach = wild * _at(gaps, ties + (count - ties - 1) * 9 // 10)
    reach[reach <= 1e-6 * np.abs(median)] = inf  # the usual gap is only rounding noise
    return median - reach, median + reach


def _at(values: Array, places: Array) -> Array:
    """One value from each row, as a column."""
    return values[np.arange(len(values)), places, None]
