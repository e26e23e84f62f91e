"""Standardising inside the model.

The network trains on x' = (x - x_offset) / x_scale and y' = (y - y_offset) / y_scale. Between
calls that is folded into its first and last layers, which then map raw x to raw y:

    first   W = W' / x_scale[:, None]     b = b' - x_offset @ W
    last    W = W' * y_scale              b = b' * y_scale + y_offset
    or under a log link                   b = b' + log(y_scale)

The folded layers are float64, so that unfolding gives back the float32 weights that were trained.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._arrays import Array
from fastnn._core.nn.dataset import Dataset
from fastnn.mlp._data.targets import Targets, finite_floats
from fastnn.mlp._weights import Arrays
from fastnn.preprocessing._moments import EPS, Moments, moments_of

LARGE = 20  # a root mean square above which "auto" standardises
NARROW = 0.05  # and a deviation below which it does: a target's, or that of X's rows
# Offsets, in deviations, past which float32 loses too many digits ...
FLOAT32_OFFSET = 32  # ... to sum in
FLOAT32_RESULT_OFFSET = 10_000  # ... to hold a prediction


class Scaling(NamedTuple):
    x_offset: Array | None = None
    x_scale: Array | None = None
    y_offset: Array | None = None  # None under a log link
    y_scale: Array | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return ("X",) * (self.x_scale is not None) + ("y",) * (self.y_scale is not None)

    @property
    def needs_float64(self) -> bool:
        pairs = (self.x_offset, self.x_scale), (self.y_offset, self.y_scale)
        return any(
            (np.abs(offset) > FLOAT32_OFFSET * scale).any()
            for offset, scale in pairs
            if offset is not None and scale is not None
        )

    @property
    def needs_float64_results(self) -> bool:
        if self.y_offset is None or self.y_scale is None:
            return False
        return bool((np.abs(self.y_offset) > FLOAT32_RESULT_OFFSET * self.y_scale).any())

    def fits(self, n_features: int, n_outputs: int) -> bool:
        """Whether stored parts are whole."""
        sizes = n_features, n_features, n_outputs, n_outputs
        return all(
            part is None
            or (isinstance(part, np.ndarray) and part.dtype == float and part.shape == (size,))
            for part, size in zip(self, sizes, strict=True)
        ) and all(part is None or (part > 0).all() for part in (self.x_scale, self.y_scale))

    def targets(self, targets: Targets) -> Targets:
        """Encoded targets as the core reads them."""
        values = targets.values
        if values.ndim == 1:
            return targets
        if self.y_scale is not None:
            values = (values if self.y_offset is None else values - self.y_offset) / self.y_scale
        return Targets(finite_floats(values, "y"), targets.weights)

    def dataset(self, table: Any, divisor: int, targets: Targets) -> Dataset:
        """The core standardises each row as it reads it. The targets must be so already."""
        factors = None if self.x_scale is None else 1 / self.x_scale
        return Dataset(table, *targets, divisor, self.x_offset, factors)

    def folded(self, arrays: Arrays) -> Arrays:
        coefs, intercepts = list(arrays["coefs_"]), list(arrays["intercepts_"])
        if self.x_scale is not None:
            coefs[0] = coefs[0] / self.x_scale[:, None]
            intercepts[0] = intercepts[0] - self._offset_times(coefs[0])
        if self.y_scale is not None and self.y_offset is None:
            intercepts[-1] = intercepts[-1] + np.log(self.y_scale)
        elif self.y_scale is not None:
            coefs[-1] = coefs[-1] * self.y_scale
            intercepts[-1] = intercepts[-1] * self.y_scale + self.y_offset
        return arrays | {"coefs_": coefs, "intercepts_": intercepts}

    def unfolded(self, arrays: Arrays) -> Arrays:
        coefs, intercepts = list(arrays["coefs_"]), list(arrays["intercepts_"])
        if self.y_scale is not None and self.y_offset is None:
            intercepts[-1] = intercepts[-1] - np.log(self.y_scale)
        elif self.y_scale is not None:
            coefs[-1] = coefs[-1] / self.y_scale
            intercepts[-1] = (intercepts[-1] - self.y_offset) / self.y_scale
        if self.x_scale is not None:
            intercepts[0] = intercepts[0] + self._offset_times(coefs[0])
            coefs[0] = coefs[0] * self.x_scale[:, None]
        return arrays | {"coefs_": coefs, "intercepts_": intercepts}

    def _offset_times(self, coefs: Array) -> Array:
        if self.x_offset is None:
            return np.zeros(np.shape(coefs)[1])
        return np.einsum("i,ij->j", self.x_offset, coefs)  # BLAS's bits follow its threads


class Statistics(NamedTuple):
    """What a scaling is decided from. Those of several blocks of rows merge."""

    x: Moments | None  # None if X is known to need no scaling
    is_sparse: bool
    y: Moments | None  # None for classes

    def merge(self, other: "Statistics") -> "Statistics":
        x, y = (a and b and a.merge(b) for a, b in ((self.x, other.x), (self.y, other.y)))
        return Statistics(x, self.is_sparse, y)


def statistics_of(table: Any, divisor: int, y: Array | None, weights: Array | None) -> Statistics:
    """`table` or `y` is None if it is to stay as it is."""
    weights = None if weights is None else weights.astype(np.float64)
    x = None
    if table is not None:
        x = moments_of(table, weights)
        x = replace(x, mean=x.mean / divisor, squares=x.squares / divisor**2)
    return Statistics(x, sparse.issparse(table), None if y is None else moments_of(y, weights))


def without_outliers(targets: Targets) -> Array:
    """Clip each target some way outside the range of its central rows."""
    values, weights = targets
    counted = values if weights is None or not weights.any() else values[weights > 0]
    low, high = np.quantile(counted[:: len(counted) // 10_000 + 1], [0.05, 0.95], axis=0)
    reach = np.where(high > low, 3 * (high - low), np.inf)
    return values.clip(low - reach, high + reach)


def scaling_for(
    statistics: Statistics, always: bool, has_log_link: bool, is_sample: bool
) -> Scaling:
    """Unless `always`, X and y are each standardised only if they are far from it.

    `is_sample` says that later calls will bring more rows.
    """

    def divisors(mean: Array, deviation: Array, moments: Moments) -> Array:
        """One value, or a few, say little of the spread. It may be on the scale of their size."""
        least = np.hypot(mean, deviation) * 0.5 ** (moments.rows - 1) if is_sample else 0
        return np.where(deviation > 0, np.maximum(deviation, least), np.maximum(np.abs(mean), 1))

    x_offset = x_scale = y_offset = y_scale = None
    if statistics.x is not None:
        mean, deviation = _mean_and_deviation(statistics.x, "X")
        spread = np.hypot.reduce(deviation)  # of whole rows: a unit embedding's columns are narrow
        is_tiny = 0 < spread < NARROW and not is_sample  # a stream may only begin quietly
        if always or np.hypot(mean, deviation).max() > LARGE or is_tiny:
            x_offset, x_scale = mean, divisors(mean, deviation, statistics.x)
            if statistics.is_sparse:  # a nearly full column must be brought down with its mean
                x_offset, x_scale = None, np.maximum(x_scale, np.abs(mean) / 2)
                if not always:  # a rare word's tiny deviation would make it outshout the rest
                    x_scale = np.maximum(x_scale, spread if is_tiny else 1)
    if statistics.y is not None:
        mean, deviation = _mean_and_deviation(statistics.y, "y")
        is_narrow = (deviation > 0) & (deviation < NARROW)
        if always or np.hypot(mean, deviation).max() > LARGE or is_narrow.any():
            y_offset, y_scale = mean, divisors(mean, deviation, statistics.y)
            if has_log_link:  # the initial predictions, near 1, are then near the mean
                y_offset, y_scale = None, np.where(mean > 0, mean, y_scale)
    return Scaling(x_offset, x_scale, y_offset, y_scale)


def _mean_and_deviation(moments: Moments, name: str) -> tuple[Array, Array]:
    if not np.isfinite(moments.squares).all():
        raise ValueError(f"The variance of {name} overflows float64. Scale {name} down first.")
    deviation = np.sqrt(moments.squares / np.where(moments.count > 0, moments.count, 1))
    return moments.mean, np.where(deviation > 2 * EPS * np.abs(moments.mean), deviation, 0)
