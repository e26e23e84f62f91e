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

# Values that no encoder has seen, with which to ask what it makes of a new category.
NEW_TEXT = "\0"
NEW_NUMBER = -1.5e300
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
    dtype = x.dtype
    keeps_shape = isinstance(model, MeanSubtractor) and None not in x.shape
    shape = x.shape if keeps_shape else None
    form = affine_of(model, shape, dtype)
    offset = form.offset.reshape(shape or -1)
    x = (x.astype(np.float64) - offset).shaped(*offset.shape)
    if form.matrix is not None:
        factors = [form.matrix * form.scale]
        if form.rotation is not None:
            factors.append(form.rotation)
            if 2 * len(form.scale) > len(form.matrix):  # one square product is then the cheaper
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
    x = floats_of(x)
    kind = {"l1": "ReduceL1", "l2": "ReduceL2", "max": "ReduceMax"}[model.norm]
    norms = x.op("Abs").op(kind, x.graph.constant([1])).shaped(1)
    is_zero = norms.op("Less", 10 * np.finfo(x.dtype).eps)  # scikit-learn's test
    return [x / where(is_zero, 1, norms)]


# skl2onnx's converters for the next three take neither missing text nor float64.


@convert.register
def _imputer(model: SimpleImputer, x: Any) -> list[Tensor]:
    x = concat(x.tensors()) if isinstance(x, Columns) else x
    if x.dtype == object:
        missing = x.lookup({text_of(model.missing_values): 1}, 0).astype(bool)
        fills = list(map(text_of, model.statistics_))
    else:
        x = floats_of(x)
        gap = model.missing_values
        missing = x.op("IsNaN") if is_missing(gap) else x.op("Equal", gap)
        fills = model.statistics_
    kept = [j for j, fill in enumerate(model.statistics_) if fill == fill]  # not the empty ones
    parts = [where(missing, fills, x).take(kept)]
    flagged = model.indicator_.features_ if model.add_indicator else []
    if len(flagged):
        parts.append(missing.astype(np.float32).take(flagged))
    return [concat(parts)]


@convert.register
def _ordinal(model: OrdinalEncoder, x: Any) -> list[Tensor]:
    parts = []
    for j, (codes, outputs) in enumerate(_encodings(model, x)):
        values = outputs[:, j]
        if model.handle_unknown == "error":
            values = np.append(np.nan, values)
        parts.append(codes.graph.constant(values, np.float64).op("Gather", codes).shaped(1))
    return [concat(parts)]


@convert.register
def _one_hot(model: OneHotEncoder, x: Any) -> list[Tensor]:
    parts, start = [], 0
    for j, (codes, outputs) in enumerate(_encodings(model, x)):
        width = _one_hot_width(model, j)
        numbers = np.arange(1, width + 1)  # of the outputs, so that 0 stands for none of them
        hot_by_code = sparse.csr_array(outputs)[:, start : start + width] @ numbers
        if model.handle_unknown == "error":
            hot_by_code = np.append(0, hot_by_code)
        hot = codes.graph.constant(hot_by_code, np.int64).op("Gather", codes)
        parts.append(hot.op("Equal", numbers).shaped(width).astype(np.float64))
        start += width
    return [concat(parts)]


def _one_hot_width(model: OneHotEncoder, column: int) -> int:
    width = len(model.categories_[column])
    rare = getattr(model, "infrequent_categories_", {column: None})[column]
    if rare is not None:  # they share one output
        width -= len(rare) - 1
    if model.drop_idx_ is not None and model.drop_idx_[column] is not None:
        width -= 1
    return width


def _encodings(model: Any, x: Any) -> Iterator[tuple[Tensor, Any]]:
    """For each column: its codes, with 0 for a new category, and the encoder's rows for those.

    An encoder that refuses a new category has no row for it.
    """
    for j, categories in enumerate(model.categories_):
        column = x.take([j])
        if isinstance(column, Columns):
            (column,) = column.tensors()
        if column.dtype == object:
            new: Any = NEW_TEXT
            codes = column.lookup({text_of(c): i for i, c in enumerate(categories, 1)}, 0)
        else:
            new = NEW_NUMBER
            codes = _codes_of_numbers(floats_of(column), categories)
        probes = np.array([[each[0] for each in model.categories_]], object)
        probes = probes.repeat(1 + len(categories), axis=0)
        probes[:, j] = [new, *categories]
        if model.handle_unknown == "error":
            probes = probes[1:]
        with warnings.catch_warnings(action="ignore"):  # of the new category, and of no names
            outputs = model.transform(probes)
        yield codes, outputs if sparse.issparse(outputs) else np.asarray(outputs)


def _codes_of_numbers(x: Tensor, categories: Array) -> Tensor:
    values = np.array([np.inf if is_missing(value) else value for value in categories])
    matches = where(x.op("IsNaN"), np.inf, x).op("Equal", values).astype(np.float64)
    return (matches @ np.arange(1, len(values) + 1)[:, None]).astype(np.int64)
