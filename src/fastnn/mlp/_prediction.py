"""Runs a fitted model's Network on the X that users pass."""

from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastnn._common.arrays import Array, is_clean, result_dtype
from fastnn._common.losses import loss_with_link
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import NetworkView
from fastnn._core.nn.prediction import Overflow, predict
from fastnn._core.nn.targets import raw_targets
from fastnn.mlp._attributes import network_of
from fastnn.mlp._data.inputs import InputFormat, fits_core
from fastnn.preprocessing._protocol import Transformer, affine_of, quick_transform

_PLAIN_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
_CSR = (sparse.csr_array, sparse.csr_matrix)


def require_fitted(model: Any) -> None:
    if not model.__sklearn_is_fitted__():  # the full check takes longer than a row does
        check_is_fitted(model)


def input_format(model: Any) -> InputFormat:
    return InputFormat(
        model.augment,
        vars(model).get("preprocess_"),
        model._preprocesses_images,
        model._byte_divisor,
        model._image_shape,
        model._fitted_on_byte_images,
    )


def checked_view(model: Any, dtype: Any, link: str | None = None) -> NetworkView:
    """The model's layers as they stand, with their shapes checked. `link` replaces its own."""
    network = network_of(model)
    view = network.view(model.activation, _core_loss(link or model.out_activation_), dtype)
    if (count := len(network.arrays["intercepts_"][-1])) != model.n_outputs_:
        raise ValueError(f"coefs_ give {count} outputs, but n_outputs_ is {model.n_outputs_}.")
    return view


@cache
def _core_loss(link: str) -> str:
    return loss_with_link(link).core_name


def run(model: Any, X: Any, output: str, depth: int | None = None) -> Array:
    """One of the core's outputs for each row of X. With `depth`, that of a hidden layer."""
    if not _needs_no_check(model, X):
        require_fitted(model)
        X = input_format(model).checked(X, model)
    elif "preprocess_" not in model.__dict__:
        return _run_on_table(model, X, 1, output, depth)
    elif (table := quick_transform(model.preprocess_, X)) is not None:
        return _run_on_table(model, table, 1, output, depth)
    tables = input_format(model).plain_tables(X)
    results = [_run_on_table(model, table, divisor, output, depth) for table, divisor in tables]
    return results[0] if len(results) == 1 else np.concatenate(results)


def _needs_no_check(model: Any, X: Any) -> bool:
    """Whether no check would change or refuse X. The checks take longer than a row does.

    The core checks a CSR matrix's indices itself.
    """
    attributes = model.__dict__
    return (
        (is_clean(X) or (type(X) in _CSR and fits_core(X) and "preprocess_" not in attributes))
        and X.dtype in _PLAIN_DTYPES
        and X.shape[1:] == (attributes.get("n_features_in_"),)
        and "_network" in attributes
        and X.shape[0] > 0
        and model.augment is None
        and not model._fitted_on_byte_images
        and "feature_names_in_" not in attributes
    )


def _run_on_table(model: Any, table: Any, divisor: int, output: str, depth: int | None) -> Array:
    dtype = table.dtype if table.dtype in _PLAIN_DTYPES else result_dtype(table)
    if depth is None:
        view = checked_view(model, dtype)
    else:
        view = network_of(model).view(model.activation, None, dtype, depth)
    x, y, _, _ = model._network.scaling
    result = predict(view, Dataset(table, None, None, divisor, x.offset, x.factor, x.limit), output)
    if y.factor is None or output != "linked":
        return result
    if (raw := raw_targets(result, y.offset, y.factor)) is None:
        raise Overflow("The network's output is too large for float32. Pass float64.")
    return raw


def input_gradient(model: Any, X: Any, link: str | None) -> Array:
    """The outputs' derivative by X, of shape (rows, outputs, ...). `link` replaces the model's."""
    require_fitted(model)
    inputs = input_format(model)
    X = inputs.checked(X, model)
    X = X.toarray() if sparse.issparse(X) else X  # the result is as large
    if inputs.centred(X) is not X:
        raise ValueError("input_gradient cannot differentiate through the crop in augment.")
    table, divisor = inputs.table(X)
    x, y, *_ = network_of(model).scaling
    view = checked_view(model, result_dtype(table), link)
    data = Dataset(table, None, None, divisor, x.offset, x.factor, x.limit)
    gradient = predict(view, data, "input_gradient")

    # The chain rule, from the outputs back to X.
    if y.factor is not None:
        gradient /= y.factor[:, None]
    if x.factor is not None:
        offset, factor = x.filled(table.shape[1])
        is_clipped = np.abs((table / divisor - offset) * factor) > x.limit
        gradient *= np.where(is_clipped, 0, factor)[:, None, :]
    if inputs.preprocess is not None:
        gradient = _before(inputs.preprocess, gradient)
    if inputs.divisor(X) != 1:
        gradient /= inputs.divisor(X)
    return gradient.reshape(*gradient.shape[:2], *np.shape(X)[1:])


def _before(transformer: Any, gradient: Array) -> Array:
    """From the gradient at a transformer's output to that at its input."""
    form = affine_of(transformer) if isinstance(transformer, Transformer) else None
    if form is None or form.bounds[2] == np.inf:
        raise ValueError(f"input_gradient cannot differentiate through preprocess={transformer}.")
    rows = gradient.reshape(-1, gradient.shape[-1])
    rows = (rows if form.rotation is None else rows @ form.rotation.T) * form.scale
    rows = rows if form.matrix is None else rows @ form.matrix.T
    return rows.astype(gradient.dtype).reshape(*gradient.shape[:2], -1)


def without_lone_output(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values
