"""The MLPs' `standardize`: the units in which a network trains, and the rule that picks them.

The network trains on x' = (x - x_offset) / x_scale and y' = (y - y_offset) / y_scale. Between calls
that is folded into its first and last layers, so that they map raw x to raw y.

Data keeps its present units while they leave it near unit scale, and is otherwise standardised.
The same rule decides a first fit, whose present units are the raw ones, and follows a stream.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._common.arrays import Array
from fastnn._core.nn.standardize import summary_with
from fastnn.preprocessing._moments import EPS, Matrix, Moments, moments_of

# Near unit scale: the least and the most spread, and the most mean as a share of the spread. Fits
# on the two sides of each limit are about equally good.
NEAR_UNIT = {"X": (2 / 3, 2, 1), "y": (1 / 2, 2, 1.25)}
WILD = 10  # a cell is wild past so many times the 90th percentile of its column's deviations
FENCE = 32  # a stream outgrows its scale with a value so many scales from its offset
CONSTANT_TARGET = 1e-12  # the scale of a target that never varies, as a share of its size
SAMPLE_ROWS, SAMPLE_VALUES = 512, 1 << 19
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over [0, 1), and never fall into a period

# A summary is what a model keeps of a table, to follow it from call to call: each column's moments
# since its first batch, its fence, and the count at which the next review is due.
COUNT, MEAN, SQUARES, LOW, HIGH, FLOOR, CEILING, DUE = range(8)  # as in _core/nn/standardize.pyx
WIDEST_SUMMARY = 4096  # of sparse rows. Wider ones have none, so their scales can only widen.
SETTLING_STEPS = 50  # after which a network has learnt something that a new scale must keep

# Offsets, in scales, past which float32 loses too many digits ...
FLOAT32_OFFSET = 32  # ... to sum in
FLOAT32_RESULT_OFFSET = 10_000  # ... to hold a prediction
STORED_NAMES = ("x_offset", "x_scale", "y_offset", "y_scale")


class Units(NamedTuple):
    """A column is read as (x - offset) / scale. None stands for zeros, and for ones."""

    offset: Array | None = None
    scale: Array | None = None

    def filled(self, n_columns: int) -> tuple[Array, Array]:
        offset = np.zeros(n_columns) if self.offset is None else self.offset
        return offset, np.ones(n_columns) if self.scale is None else self.scale


class Estimate(NamedTuple):
    """The units that some rows call for. All but the center are 0 for a constant column."""

    center: Array
    scale: Array
    # A column that is mostly one value has no single spread. Anything between these two is fair.
    least: Array
    most: Array


class Standardizer(NamedTuple):
    """The rule for one table."""

    name: str  # "X" or "y"
    always: bool  # standardise even what is near unit scale
    is_stream: bool  # more rows will follow, so a few of them prove little
    trims: bool = True  # wild cells do not count
    is_sparse: bool = False
    has_log_link: bool = False

    def first(
        self, moments: Moments, take: Callable[[Array], Matrix], weights: Array
    ) -> tuple[Units, Array | None]:
        """Return the units for a model's first rows, and a summary to follow later ones by."""
        units = Units()
        if self.always or not self._is_plainly_unit(moments):
            sample = take(_sample_rows(weights, 0 if self.is_sparse else len(moments.mean)))
            estimate = self._estimate(moments, sample)
            if self.always or self._is_off(units, estimate, moments.rows).any():
                if (trimmed := self._trimmed(moments, sample)) is not moments:
                    moments, estimate = trimmed, self._estimate(trimmed, sample)
                center, scale = estimate.center, self._usable(estimate.scale, moments)
                units = Units(center if center.any() else None, scale)
        if self.is_sparse and len(moments.mean) > WIDEST_SUMMARY:
            return units, None
        # It starts empty, so that a stream's first batch is not special. The rows of a whole fit
        # are a fair sample, which no review overrules.
        summary = np.empty((DUE + 1, len(moments.mean)))
        summary.T[:] = 0, 0, 0, np.inf, -np.inf, 0, 0, moments.rows if self.is_stream else np.inf
        summary[MEAN], summary[FLOOR:DUE] = moments.mean, _fence(units, moments.low, moments.high)
        if not self.is_stream:
            summary[LOW], summary[HIGH] = moments.low, moments.high
        return units, summary

    def followed(
        self, units: Units, summary: Array | None, batch: Matrix, weights: Array | None, steps: int
    ) -> tuple[Units, Array | None]:
        """Take note of a later batch. The units are the same object, unless they must change.

        Values past the fence widen their columns' scales at once. Each time that the stream has
        doubled in length, a review of its summary may also change offsets and scales.
        """
        if summary is None:
            return self._widened(units, batch, weights, steps, False), None
        if sparse.issparse(batch):  # a few rows stand for it
            count = max(8, 8 * WIDEST_SUMMARY // batch.shape[1])
            batch, weights = (
                batch[:count].toarray(),
                weights if weights is None else weights[:count],
            )
        summary, due = summary.copy(), summary[DUE, 0]
        summary[DUE] = np.inf
        if (added := summary_with(summary, batch, weights)) is None:
            units = self._widened(units, batch, weights, steps, summary[LOW] == summary[HIGH])
            summary[FLOOR:DUE] = _fence(units, *summary[FLOOR:DUE])
            # A young model's scale may have leapt to a wild cell, which a review is to undo.
            added = summary_with(summary, batch, weights) if steps > SETTLING_STEPS else None
        summary = summary if added is None else added
        count = summary[COUNT, 0]
        summary[DUE] = due if count < due else 2 * count
        if count < due or np.isnan(summary[MEAN]).any():  # the core refuses NaN
            return units, summary
        moments = Moments(round(count), EPS, False, *summary[:FLOOR])
        units = self._reviewed(units, moments, batch[:SAMPLE_ROWS])
        summary[FLOOR:DUE] = _fence(units, moments.low, moments.high)
        return units, summary

    def _reviewed(self, units: Units, moments: Moments, latest: Array) -> Units:
        estimate = self._estimate(moments, latest)
        offset, scale = units.filled(len(moments.mean))
        # A trend's latest rows lie 1.7 deviations out. It will go on, so it gets room to grow.
        drifts = np.abs(latest.mean(axis=0) - moments.mean) > 1.25 * estimate.least
        drifts &= (estimate.least > 0) & (self.name == "X")
        room = np.where(drifts, np.fmax(scale, 2 * estimate.scale), estimate.scale)
        is_off = self._is_off(
            units, estimate._replace(most=np.fmax(estimate.most, room)), moments.rows
        )
        if not is_off.any():
            return units
        offset = np.where(is_off, estimate.center, offset)
        scale = np.where(is_off, self._usable(room, moments), scale)
        return Units(offset if offset.any() else None, scale)

    def _widened(
        self, units: Units, batch: Matrix, weights: Array | None, steps: int, was_flat: Any
    ) -> Units:
        """One value cannot tell a wild cell from a change, so each may only double its scale.

        That limit fades in over the first steps, and a column that was flat has nothing to lose.
        """
        values, columns = (batch.data, batch.indices) if sparse.issparse(batch) else (batch, ...)
        values = values if units.offset is None else values - units.offset
        is_out = np.abs(values) > FENCE * (1 if units.scale is None else units.scale[columns])
        if not is_out.any():
            return units
        (offset, scale), moments = units.filled(batch.shape[1]), moments_of(batch, weights)
        counts = is_out.sum(axis=0) if columns is ... else np.bincount(columns, is_out, len(scale))
        rows = _sample_rows(np.ones(moments.rows) if weights is None else weights, 0)
        reach = _reach(self._trimmed(moments, batch[rows]), offset)
        doublings = counts + np.where(was_flat, np.inf, 2 * SETTLING_STEPS / (steps + 1))
        wider = np.fmin(reach / 2, scale * 2.0 ** np.fmin(doublings, 200))
        if units.scale is not None and not (reach > FENCE * scale).any():
            return units  # the core clips wild cells, wherever there is a scale
        return Units(units.offset, np.where(reach > FENCE * scale, wider, scale))

    def _is_plainly_unit(self, moments: Moments) -> bool:
        """Whether each column is well inside the limits, as is usual. That spares the estimate."""
        variance, (narrowest, widest, _) = _variance(moments), NEAR_UNIT[self.name]
        is_near = (variance >= narrowest**2) & (variance <= widest**2)
        is_near &= np.abs(moments.mean) <= narrowest
        return not self.has_log_link and bool(is_near.all())

    def _trimmed(self, moments: Moments, sample: Matrix) -> Moments:
        """A column with wild cells gets the moments of the sample's other cells."""
        is_suspect = _reach(moments, moments.mean) > 3 * np.sqrt(_variance(moments))
        if self.is_sparse:  # most of its columns are words, which all look wild
            is_suspect &= _nonzero_shares(sample) > 0.05
        if not (self.trims and (columns := np.flatnonzero(is_suspect)).size):
            return moments
        sample = sample[:, columns]
        sample = np.array(sample.toarray() if sparse.issparse(sample) else sample, np.float64)
        median = np.sort(sample, axis=0)[len(sample) // 2]
        gaps = np.abs(sample - median)
        ties = (gaps == 0).sum(axis=0)  # left out, or the ones of a rare flag would be wild
        places = np.minimum(ties + (len(sample) - ties) * 9 // 10, len(sample) - 1)
        limit = WILD * np.sort(gaps, axis=0)[places, np.arange(len(columns))]
        reach = np.fmax(moments.high[columns] - median, median - moments.low[columns])
        has_wild = (reach > limit) & (limit > 1e-6 * np.abs(median))  # past rounding noise
        if not has_wild.any():
            return moments
        tame = moments_of(np.where(gaps > limit, np.nan, sample))
        tame = replace(tame, squares=_variance(tame) * moments.count[columns])
        parts = {name: getattr(moments, name).copy() for name in ("mean", "squares", "low", "high")}
        for name, values in parts.items():
            values[columns[has_wild]] = getattr(tame, name)[has_wild]
        return replace(moments, **parts)

    def _estimate(self, moments: Moments, sample: Matrix) -> Estimate:
        if not np.isfinite(moments.squares).all():
            raise ValueError(
                f"The variance of {self.name} overflows float64. Scale {self.name} down first."
            )
        mean, low, high, variance = moments.mean, moments.low, moments.high, _variance(moments)
        with np.errstate(all="ignore"):
            has_two_values = variance > 0.9 * (high - mean) * (mean - low)
            span = np.where(_is_rounding(low, high, has_two_values), 0, high - low)
            # For a column of two values this is about their gap. A bell curve's is small.
            step = np.fmin(variance / np.fmin(mean - low, high - mean), span)
        deviation, zeros = np.sqrt(variance) * (span > 0), np.zeros_like(mean)
        if self.has_log_link:  # the initial predictions, near 1, are then near the mean
            return Estimate(zeros, *[np.where(mean > 0, mean, deviation)] * 3)
        if self.name == "y":
            return Estimate(mean, deviation, deviation, deviation)
        if self.is_sparse:  # it cannot be centred, so a nearly full column is scaled by its mean
            deviation, mean = np.fmax(deviation, np.abs(mean) / 2), zeros
        if self.always:  # only light rows can make a column's deviation less than this
            scale = np.where(deviation < span / np.sqrt(4 * moments.rows), span, deviation)
            return Estimate(mean, scale, deviation, scale)
        if _has_unit_rows(moments, variance):
            return Estimate(zeros, zeros + 1, zeros, zeros + 1)
        # A rare flag's deviation is tiny, and would make its ones enormous.
        scale = np.fmax(deviation, np.fmax(step, span / 16))
        nonzero = _nonzero_shares(sample)
        is_rare = (nonzero < 0.5) & (low <= 0) & (high >= 0)
        if is_rare.mean() > 0.5 and (own := scale[is_rare & (span > 0)]).size:
            # Words share one unit, so none is scaled up by more than rows of length 1 allow.
            word, row = np.median(own), np.sqrt(variance[is_rare].sum())
            is_word = is_rare & ((nonzero < max(0.05, 3 / moments.rows)) | (scale > word / 20))
            scale = np.where(is_word, np.fmax(scale, max(word, min(1, row))), scale)
        most = np.where(has_two_values | is_rare, np.fmax(scale, span), scale)
        keeps_zeros = is_rare | ((low == 0) & (mean <= 1.5 * scale))
        if (is_pixel := _pixels(moments, variance, has_two_values)) is not None:
            keeps_zeros |= is_pixel
            scale, deviation, most = (
                np.where(is_pixel, high.max(), a) for a in (scale, deviation, most)
            )
        return Estimate(np.where(keeps_zeros, 0, mean), scale, deviation, most)

    def _usable(self, scale: Array, moments: Moments) -> Array:
        """Give constant columns a scale too."""
        size = np.abs(moments.mean)
        if self.name == "X" or self.has_log_link:  # another value, later on, changes little
            constant = np.fmax(size, 1)
        else:  # whatever the network says, the prediction is the constant
            constant = np.fmax(CONSTANT_TARGET * np.fmax(size, 1), moments.high - moments.low)
        scale = np.where(scale > 0, scale, constant)
        if not self.is_stream:
            return scale
        # A few rows underestimate the spread, so the scale has a floor, which fades quickly.
        return np.fmax(scale, np.fmax(size, 1) * 0.5 ** (moments.rows - 1))

    def _is_off(self, units: Units, estimate: Estimate, n_rows: int) -> Array:
        """Which columns these units leave far from unit scale, beyond two standard errors."""
        offset, unit = (0, 1) if units.scale is None else units.filled(len(units.scale))
        (narrowest, widest, farthest), chance = NEAR_UNIT[self.name], 1 + 2 / n_rows**0.5
        # Once in a million times, n rows are closer together than their spread by this factor.
        lucky = 1e6 ** (1 / max(n_rows - 1, 0.1)) if self.is_stream else 1
        # A constant column of X does no harm. A constant y does, unless it is only a few rows.
        counts = (estimate.most > 0) | (self.name == "y" and (n_rows > 16 or not self.is_stream))
        spread = np.where(counts, np.fmin(estimate.most * lucky, unit), unit)
        return (
            (np.abs(estimate.center - offset) > farthest * chance**2 * spread)
            | (estimate.least > widest * chance * unit)
            | (spread * chance < narrowest * unit)
        )


def is_stream(summary: Array | None) -> bool:
    """Whether it began with `partial_fit`, and so is reviewed."""
    return summary is not None and summary[DUE, 0] < np.inf


def _sample_rows(weights: Array, n_columns: int) -> Array:
    """Draw rows in proportion to their weights, so that light ones do not count."""
    count = min(SAMPLE_ROWS, 2 * len(weights), max(64, SAMPLE_VALUES // max(n_columns, 1)))
    totals = np.cumsum(weights)
    return totals.searchsorted(np.sort(np.arange(1, count + 1) * GOLDEN % 1) * totals[-1])


def _nonzero_shares(sample: Matrix) -> Array:
    return np.asarray((sample != 0).sum(axis=0)).ravel() / sample.shape[0]


def _fence(units: Units, low: Array, high: Array) -> tuple[Array, Array]:
    offset, scale = (0, 1) if units.scale is None else units.filled(len(low))
    return np.fmin(low, offset - FENCE * scale), np.fmax(high, offset + FENCE * scale)


def _variance(moments: Moments) -> Array:
    return moments.squares / np.where(moments.count > 0, moments.count, 1)


def _reach(moments: Moments, center: Array) -> Array:
    return np.fmax(moments.high - center, center - moments.low)


def _is_rounding(low: Array, high: Array, has_two_values: Array) -> Array:
    """Whether a column varies by no more than rounding, which may have been to float32."""
    is_float32 = low.astype(np.float32) == low, high.astype(np.float32) == high
    was_rounded = np.where(has_two_values, np.logical_or(*is_float32), np.logical_and(*is_float32))
    was_rounded &= (low % 1 != 0) | (high % 1 != 0)  # whole numbers, such as dates, are exact
    return ~(high - low > 4 * np.abs(high) * np.where(was_rounded, np.finfo(np.float32).eps, EPS))


def _has_unit_rows(moments: Moments, variance: Array) -> bool:
    """Whether the rows have length 1, as embeddings and TF-IDF do. Their columns are narrow."""
    squares = moments.mean**2 + variance
    if not 0.8 < squares.sum() < 1.001:
        return False
    return bool(squares.max() < 0.5 and variance.sum() >= 0.1 * (moments.rows > 2))


def _pixels(moments: Moments, variance: Array, has_two_values: Array) -> Array | None:
    """In a table of images, most columns have many shades between 0 and one top. Return them."""
    low, high, top = moments.low, moments.high, moments.high.max()
    if low.min() < 0 or variance.sum() < top**2 * (1 - 1 / moments.rows):  # it takes many columns
        return None
    is_wide = high - low >= top / 4
    if 2 * (is_wide & ~has_two_values).sum() <= (high > low).sum():
        return None
    return is_wide | (low == 0)  # corners are dim


@dataclass(frozen=True, eq=False)
class Scaling:
    """The units of both tables, as the value that a model stores."""

    x: Units = Units()
    y: Units = Units()  # under a log link it has no offset

    @cached_property
    def x_factors(self) -> Array | None:
        """What the core multiplies by, as it reads each row."""
        return None if self.x.scale is None else 1 / self.x.scale

    def of_outputs(self, link: str) -> Units:
        """From the last layer's outputs to raw ones. A log link makes an offset of the scale."""
        return Units(np.log(self.y.scale)) if link == "exp" and self.y.scale is not None else self.y

    def check(self, n_features: int, n_outputs: int) -> None:
        """Refuse stored parts that are not whole."""
        for units, size in (self.x, n_features), (self.y, n_outputs):
            parts = [part for part in units if part is not None]
            is_whole = all(np.shape(a) == (size,) and np.asarray(a).dtype == float for a in parts)
            if not (is_whole and (units.scale is None or (units.scale > 0).all())):
                raise ValueError(
                    "The model's standardisation does not fit this data. To start afresh, call fit "
                    "without warm_start."
                )

    def attributes(self) -> dict[str, Any]:
        x, y = _largest_offset(self.x, np.inf), _largest_offset(self.y, 0.5 / CONSTANT_TARGET)
        names = ("X",) * (self.x.scale is not None) + ("y",) * (self.y.scale is not None)
        return {
            "standardized_": names,
            "_scaling": dict(zip(STORED_NAMES, (*self.x, *self.y), strict=True)),
            "_needs_float64": max(x, y) > FLOAT32_OFFSET,
            "_needs_float64_results": y > FLOAT32_RESULT_OFFSET,
        }


class Totals(NamedTuple):
    """What a first call needs to know of its training rows. Those of several blocks merge."""

    n_rows: int  # whose weight is not 0
    weight: float
    moments: dict[str, Moments]  # of "X" and "y". Empty if they have not been computed.

    def merge(self, other: "Totals") -> "Totals":
        moments = {name: own.merge(other.moments[name]) for name, own in self.moments.items()}
        return Totals(self.n_rows + other.n_rows, self.weight + other.weight, moments)


def scaling_of(attributes: Mapping[str, Any]) -> Scaling:
    """Weights that were set by hand have none, and go on in raw units."""
    stored = attributes.get("_scaling")
    parts = [stored.get(name) if isinstance(stored, dict) else None for name in STORED_NAMES]
    return Scaling(Units(*parts[:2]), Units(*parts[2:]))


def _largest_offset(units: Units, ignored_from: float) -> float:
    """In scales. A constant target's is huge, but it has no digits to lose."""
    if units.offset is None or units.scale is None:
        return 0
    offsets = np.abs(units.offset) / units.scale
    return float(offsets.max(initial=0, where=offsets < ignored_from))
