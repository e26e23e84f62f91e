"""scikit-learn's imputer and encoders of categories, which follow a choice of columns.

skl2onnx's converters for these take neither missing text nor float64.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from fastnn._arrays import Array
from fastnn.export._graph import Tensor, concat, convert, where
from fastnn.export._inputs import Columns, floats_of, text_of
from fastnn.tabular._text import is_missing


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
