"""PiecewiseLinearEncoder."""

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastnn._common.arrays import Array, Floats
from fastnn._common.estimator import Estimator, with_parameters
from fastnn._common.rules import integer, parameter
from fastnn._core.stats.piecewise import LARGEST, encode
from fastnn.tabular._whitening import is_constant


@with_parameters
class PiecewiseLinearEncoder(TransformerMixin, Estimator):
    """Spread each number over quantile bins, so that a network can bend wherever a tree can split.

    A column's outputs, which are all 0 at its median, are:

    1. its distance from the median in interquartile ranges, softly clipped to (-3, 3);
    2. if `fit` saw NaN in it, whether the value is NaN, which otherwise counts as the median;
    3. for each bin, the share of it that lies between the median and the value, with a minus
       sign below the median. A column of two values needs no bins.

    Parameters
    ----------
    n_bins : int, default=16
        The most bins in a column. A column with few values gets an edge at each.
    max_total_bins : int, default=1024
        The most bins in all, shared equally. This bounds the cost of wide tables.

    Attributes
    ----------
    center_, scale_ : ndarray of shape (n_features,)
        The median, and the interquartile range or, where that is 0, half the range. A constant
        column's scale is infinite.
    has_missing_ : ndarray of bool
        Which columns had NaN.
    bin_edges_ : list of ndarray
        Each column's ascending edges.

    Examples
    --------
    >>> encoder = PiecewiseLinearEncoder().fit([[0], [10], [20], [40], [80]])
    >>> encoder.transform([[5], [20], [50]])[:, 1:].tolist()
    [[-0.5, -1.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.25]]
    """

    n_bins: int = parameter(integer(0), default=16)
    _: KW_ONLY
    max_total_bins: int = parameter(integer(0), default=1024)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find each column's quantiles, among its finite values."""
        with self._fitting():
            X = self._validate_rows(X, reset=True)
            n_bins = min(self.n_bins, self.max_total_bins // X.shape[1])
            centers, scales, edges = zip(*(_describe(x, n_bins) for x in X.T), strict=True)
            self.center_, self.scale_ = np.array(centers), np.array(scales)
            self.has_missing_ = np.isnan(X.min(axis=0))
            self.bin_edges_ = list(edges)
        return self

    def transform(self, X: Any) -> Floats:
        """Return the encoding. Every output is finite, whatever the input."""
        check_is_fitted(self)
        return encode(
            self._validate_rows(X, reset=False),
            np.ascontiguousarray(self.center_, np.float64),
            np.ascontiguousarray(self.scale_, np.float64),
            np.ascontiguousarray(self.has_missing_, bool),
            np.array([len(edges) - 1 for edges in self.bin_edges_], np.intp),
            np.concatenate(self.bin_edges_, dtype=np.float64),
        )

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return names such as "age", "age_missing" and "age_bin0"."""
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = []
        for name, flagged, edges in zip(columns, self.has_missing_, self.bin_edges_, strict=True):
            names += [name, f"{name}_missing"] if flagged else [name]
            names += [f"{name}_bin{i}" for i in range(len(edges) - 1)]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _describe(column: Array, n_bins: int) -> tuple[float, float, Array]:
    """Return a column's centre, scale and edges."""
    values = column.astype(np.float64)
    values = values[np.isfinite(values)].clip(-LARGEST, LARGEST)
    if is_constant(values):
        center = values[0] if len(values) else 0.0
        return center, np.inf, np.array([center])
    values.sort()

    def quantiles(parts: int) -> Array:
        return values[np.rint(np.arange(parts + 1) * (len(values) - 1) / parts).astype(np.intp)]

    least, lower, median, upper, greatest = quantiles(4)
    is_first_of_its_value = np.append(True, values[1:] > values[:-1])
    edges = values[is_first_of_its_value]
    if len(edges) > n_bins + 1:
        edges = np.unique(quantiles(max(n_bins, 1)))
    if len(edges) <= 2:  # One bin would say no more than the distance from the median.
        edges = edges[:1]
    scale = upper - lower if upper > lower else (greatest - least) / 2
    return median, scale, edges
