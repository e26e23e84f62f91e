"""The table model: its encoders and its ensembles."""

from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn.export._columns import read
from fastnn.export._graph import Tensor, concat, convert, convert_step, where
from fastnn.export._inputs import Columns, floats_of
from fastnn.export._networks import most_probable
from fastnn.tabular import (
    EnsembleClassifier,
    EnsembleRegressor,
    PiecewiseLinearEncoder,
    TableEncoder,
    _whitening,
)
from fastnn.tabular._category_encoder import CategoryEncoder
from fastnn.tabular._whitening import Whitener

# The limits of the kernel in _core/stats/piecewise.pyx.
_LARGEST_VALUE, _FARTHEST, _SOFT_BOUND = 1e300, 1e9, 3
_NO_CODE = 2**62  # stands for any value that is no whole number, or is too large to be a code


@convert.register
def _table_encoder(model: TableEncoder, x: Any) -> list[Tensor]:
    if not isinstance(x, Columns):
        raise ValueError("It must get the frame's own columns, and not another step's output.")
    encoder, n_read = model.categories_, len(model.reader_.labels_)
    with_outputs = encoder.zeros_.searchsorted(np.flatnonzero(encoder.outputs_ >= 0), "right") - 1
    used = np.union1d(with_outputs, encoder.mean_columns_)  # the category columns that matter
    wholes = list(model.whole_numbers_.items())
    numbers, codes = read(model.reader_, x, model.kept_numbers_, used[used < n_read])
    for j in used[used >= n_read]:
        i, values = wholes[j - n_read]
        codes.append(_code_of(numbers[i], values))

    parts = []
    if numbers:
        block = concat(numbers)
        steps = {"numbers": model.numbers_, "whitener": model.whitener_}
        parts += [convert_step(name, step, block)[-1] for name, step in steps.items() if step]
    if codes:
        parts += _categories(encoder, concat(codes) + encoder.zeros_[used], used)
    return [concat([part.astype(np.float32) for part in parts])]


def _code_of(x: Tensor, values: Array) -> Tensor:
    """A whole number's position in `values`, or -1."""
    if np.abs(values).max() >= _NO_CODE:
        raise ValueError("It has whole numbers as categories that do not fit int64.")
    size = x.op("Abs")
    whole = size.op("Less", _NO_CODE).op("And", (size % 1).op("Equal", 0))
    keys = where(whole, x, x.like(_NO_CODE)).astype(np.int64)
    return keys.lookup({int(value): code for code, value in enumerate(values)}, -1)


def _categories(encoder: CategoryEncoder, entries: Tensor, used: Array) -> list[Tensor]:
    """The means of the target and the one-hot outputs, from the entries of the `used` columns."""
    graph, parts = entries.graph, []
    if encoder.means_.size:
        places = used.searchsorted(encoder.mean_columns_)
        means = graph.constant(encoder.means_).op("Gather", entries.take(places))
        parts.append(means.op("Flatten", axis=1).shaped(len(places) * encoder.means_.shape[1]))
    if width := encoder.n_outputs_:
        outputs = graph.constant(encoder.outputs_, np.int64).op("Gather", entries)
        ones = outputs.op("GreaterOrEqual", 0).astype(np.float32)
        zeros = ones.take([0]) * np.zeros(width + 1)  # the last one takes the -1s
        one_hot = zeros.op("ScatterElements", outputs, ones, axis=1)
        parts.append(one_hot.op("Slice", *map(graph.constant, ([0], [width], [1]))).shaped(width))
    return parts


@convert.register
def _piecewise(model: PiecewiseLinearEncoder, x: Any) -> list[Tensor]:
    x = floats_of(x).astype(np.float64).shaped(model.n_features_in_)
    missing = x.op("IsNaN")
    x = where(missing, model.center_, x).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
    z = ((x - model.center_) / model.scale_).clip(-_FARTHEST, _FARTHEST)
    columns = np.arange(model.n_features_in_)
    parts = [z / (z * z / _SOFT_BOUND**2 + 1).op("Sqrt")]
    sources = [columns]  # the column of each output of each part
    flagged = np.flatnonzero(model.has_missing_)
    if len(flagged):
        parts.append(missing.astype(np.float64).take(flagged))
        sources.append(flagged)
    binned = np.repeat(columns, [len(edges) - 1 for edges in model.bin_edges_])
    if len(binned):
        low = np.concatenate([edges[:-1] for edges in model.bin_edges_])
        high = np.concatenate([edges[1:] for edges in model.bin_edges_])
        start = model.center_[binned].clip(low, high)
        parts.append((x.take(binned).clip(low, high) - start) / (high - low))
        sources.append(binned)
    by_column = np.argsort(np.concatenate(sources), kind="stable")
    return [concat([part.astype(np.float32) for part in parts]).take(by_column)]


@convert.register
def _whitener(model: Whitener, x: Tensor) -> list[Tensor]:
    z = ((x - model.mean_) / model.scale_).clip(-_whitening.FARTHEST, _whitening.FARTHEST)
    (white,) = convert(model.zca_, where(z.op("IsNaN"), 0, z).astype(np.float32))
    return [white.clip(-_whitening.REACH, _whitening.REACH)]


@convert.register
def _ensemble_classifier(model: EnsembleClassifier, x: Any) -> list[Tensor]:
    x = floats_of(x)
    probabilities = _average(model, x).astype(x.dtype)
    return [most_probable(probabilities, model.classes_), probabilities]


@convert.register
def _ensemble_regressor(model: EnsembleRegressor, x: Any) -> list[Tensor]:
    predicted = _average(model, floats_of(x)) * model.scale_ + model.center_
    return [predicted.clip(*model.target_range_)]


def _average(model: Any, x: Tensor) -> Tensor:
    first, *rest = (convert(network, x)[-1].astype(np.float64) for network in model.estimators_)
    return first.op("Sum", *rest) / len(model.estimators_)
