"""fastnn's scalers, PCA and ZCA, and the simplest of scikit-learn's transformers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.preprocessing import Binarizer, MaxAbsScaler, Normalizer

from fastnn.export._graph import Tensor, convert, where
from fastnn.export._inputs import Input, floats_of
from fastnn.preprocessing import MeanSubtractor
from fastnn.preprocessing._protocol import Transformer, affine_of, product_dtype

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
