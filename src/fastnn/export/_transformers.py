"""fastnn's scalers, PCA and ZCA, and some of scikit-learn's scalers and encoders."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import Binarizer, MaxAbsScaler, Normalizer, OneHotEncoder, OrdinalEncoder

from fastnn._common.arrays import Array
from fastnn.export._graph import Tensor, concat, convert, where
from fastnn.export._inputs import Columns, Input, floats_of, text_of
from fastnn.preprocessing import MeanSubtractor
from fastnn.preprocessing._protocol import Transformer, affine_of, product_dtype
from fastnn.tabular._text import is_missing

FUNCTIONS: dict[Any, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    np.exp: lambda x: x.op("Exp"),
    np.expm1: lambda x: x.op("Exp") - 1,
    np.log: lambda x: x.op("Log"),
    np.log1p: lambda x: (x + 1).op("Log"),
    np.sqrt: lambda x: x.op("Sqrt"),
    np.square: lambda x: x * x,
}


@convert.register
def _transformer(model: Transformer, x: Input) -> list[Tensor]:
    """Like the transformer itself, this centres in float64."""
    x = floats_of(x)
    dtype, keeps_shape = x.dtype, isinstance(model, MeanSubtractor) and None not in x.shape
    shape = x.shape if keeps_shape else None
    form = affine_of(model, shape, dtype)
    offset = form.offset.reshape(shape or -1)
    x = (x.astype(np.float64) - offset).shaped(*offset.shape)
    if form.matrix is not None:
        factors = [form.matrix * form.scale, *([] if form.rotation is None else [form.rotation])]
        if len(factors) == 2 and 2 * len(form.scale) > len(form.matrix):
            factors = [factors[0] @ factors[1]]
        x = x.astype(product_dtype(model, dtype))
        for factor in factors:
            x = x @ factor
    elif (form.scale != 1).any():
        x = x * form.scale
    if form.shift.any():
        x = x.astype(np.float64) + form.shift
    low, high, reach = form.bounds
    if reach:  # values past a bound by no more than `reach` are moved onto it
        for bound, past, limit in ((low, "Less", low - reach), (high, "Greater", high + reach)):
            x = where(x.op(past, bound).op("Xor", x.op(past, limit)), bound, x)
    return [x.astype(dtype)]


# skl2onnx gets the next three wrong: with `clip`, at the threshold, and on a row of zeros.


@convert.register
def _max_abs(model: MaxAbsScaler, x: Input) -> list[Tensor]:
    scaled = floats_of(x) / model.scale_
    return [scaled.clip(-1, 1) if getattr(model, "clip", False) else scaled]


@convert.register
def _binarizer(model: Binarizer, x: Input) -> list[Tensor]:
    x = floats_of(x)
    return [x.op("Greater", model.threshold).astype(x.dtype)]


@convert.register
def _normalizer(model: Normalizer, x: Input) -> list[Tensor]:
    x, kind = floats_of(x), {"l1": "ReduceL1", "l2": "ReduceL2", "max": "ReduceMax"}[model.norm]
    norms = x.op("Abs").op(kind, x.graph.constant([1])).shaped(1)
    return [x / where(norms.op("Less", 10 * np.finfo(x.dtype).eps), 1, norms)]


# skl2onnx's converters for the next three take neither missing text nor float64.


@convert.register
def _imputer(model: SimpleImputer, x: Any) -> list[Tensor]:
    x = concat(x.tensors()) if isinstance(x, Columns) else x
    if x.dtype == object:
        missing = x.lookup({text_of(model.missing_values): 1}, 0).astype(bool)
        fills = list(map(text_of, model.statistics_))
    else:
        x, gap = floats_of(x), model.missing_values
        missing = x.op("IsNaN") if is_missing(gap) else x.op("Equal", gap)
        fills = model.statistics_
    kept = [j for j, fill in enumerate(model.statistics_) if fill == fill]  # not the empty ones
    parts = [where(missing, fills, x).take(kept)]
    if model.add_indicator and len(flagged := model.indicator_.features_):
        parts.append(missing.astype(np.float32).take(flagged))
    return [concat(parts)]


@convert.register
def _ordinal(model: OrdinalEncoder, x: Any) -> list[Tensor]:
    parts = []
    for j, (codes, outputs) in enumerate(_encodings(model, x)):
        values = np.append(np.nan if model.handle_unknown == "error" else [], outputs[:, j])
        parts.append(codes.graph.constant(values, np.float64).op("Gather", codes).shaped(1))
    return [concat(parts)]


@convert.register
def _one_hot(model: OneHotEncoder, x: Any) -> list[Tensor]:
    parts, start = [], 0
    for j, (codes, outputs) in enumerate(_encodings(model, x)):
        rare = getattr(model, "infrequent_categories_", {j: None})[j]
        drops = model.drop_idx_ is not None and model.drop_idx_[j] is not None
        width = len(model.categories_[j]) - (0 if rare is None else len(rare) - 1) - drops
        places = sparse.csr_array(outputs)[:, start : start + width] @ np.arange(1, width + 1)
        places = np.append([0] * (model.handle_unknown == "error"), places)
        place = codes.graph.constant(places, np.int64).op("Gather", codes)
        parts.append(place.op("Equal", np.arange(1, width + 1)).shaped(width).astype(np.float64))
        start += width
    return [concat(parts)]


def _encodings(model: Any, x: Any) -> Iterator[tuple[Tensor, Any]]:
    """For each column: its codes, with 0 for a new category, and the encoder's rows for those.

    An encoder that refuses a new category has no row for it.
    """
    for j, categories in enumerate(model.categories_):
        column = x.take([j])
        (column,) = column.tensors() if isinstance(column, Columns) else [column]
        if column.dtype == object:
            new: Any = "\0"
            codes = column.lookup({text_of(c): i for i, c in enumerate(categories, 1)}, 0)
        else:
            new, codes = -1.5e300, _codes_of_numbers(floats_of(column), categories)
        probes = np.array([[each[0] for each in model.categories_]], object)
        probes = probes.repeat(1 + len(categories), axis=0)
        probes[:, j] = [new, *categories]
        with warnings.catch_warnings(action="ignore"):  # of the new category, and of no names
            outputs = model.transform(probes[int(model.handle_unknown == "error") :])
        yield codes, outputs if sparse.issparse(outputs) else np.asarray(outputs)


def _codes_of_numbers(x: Tensor, categories: Array) -> Tensor:
    values = np.array([np.inf if is_missing(value) else value for value in categories])
    matches = where(x.op("IsNaN"), np.inf, x).op("Equal", values).astype(np.float64)
    return (matches @ np.arange(1, len(values) + 1)[:, None]).astype(np.int64)
