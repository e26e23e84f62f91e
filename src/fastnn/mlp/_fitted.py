"""A fitted MLP's attributes, read as the values that prediction and the add-ons work with."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array, LazyRows, NotNumbersError, result_dtype
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import Network
from fastnn._core.nn.prediction import Overflow, predict
from fastnn._estimator import check_columns, check_structure
from fastnn.mlp._data.inputs import (
    InputFormat,
    byte_divisor_for,
    check_stack,
    fits_core,
    holds_bytes,
    is_stack,
    outshines_unit_pixels,
)
from fastnn.mlp._losses import Loss, loss_with_link
from fastnn.mlp._weights import norms_of

if TYPE_CHECKING:
    from fastnn.mlp._base import BaseMLP

_PLAIN_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
_CSR = (sparse.csr_array, sparse.csr_matrix)


def input_format(model: "BaseMLP") -> InputFormat:
    return InputFormat(
        model.augment,
        vars(model).get("preprocess_"),
        model._preprocesses_images,
        model._byte_divisor,
        model._image_shape,
    )


def loss_of(model: "BaseMLP") -> Loss:
    """The record of the loss that a regressor's parameters ask for."""
    model._check_parameters()
    return model._loss()


def compute_dtype(model: "BaseMLP", dtype: DTypeLike) -> DTypeLike:
    """What to compute in for a result in `dtype`: float64 too if a folded offset needs it."""
    return _PLAIN_DTYPES[1] if model._needs_float64 else dtype


def output_dtype(model: "BaseMLP", dtype: DTypeLike) -> DTypeLike:
    """That of X's results, unless float32 could not tell the model's predictions apart."""
    return _PLAIN_DTYPES[1] if model._needs_float64_results else dtype


def check_inputs(model: "BaseMLP", X: Any, *, reset: bool = False) -> Any:
    """Return a table, an image stack, lazy rows, or whatever `preprocess` is to make a table of.

    With `reset`, the model takes note of X's columns and kind.
    """
    if isinstance(X, (list, tuple)) and len(X) and np.ndim(X[0]) > 1:
        X = np.asarray(X)
    if is_stack(X) or model.augment is not None:
        X = check_stack(X, model.augment)
        model._validate_rows(X[:1].reshape(1, -1), reset=reset)
        if not reset and model._image_shape and X.shape[1:3] != tuple(model._image_shape[:2]):
            raise ValueError(
                f"X has images of shape {X.shape[1:]}, but the model was fitted on "
                f"{model._image_shape}."
            )
    elif model.preprocess is not None if reset else "preprocess_" in vars(model):
        if sparse.issparse(X):
            check_structure(X)
        check_columns(model, X, reset=reset)
        (X,) = indexable(X)
    elif isinstance(X, LazyRows):
        model._validate_rows(X.take(np.arange(1)), reset=reset, accept_sparse=True)
    else:
        X = _check_table(model, X, reset)
    if reset:
        model._image_shape = X.shape[1:] if is_stack(X) else None
        model._byte_divisor = byte_divisor_for(X)
        model._fitted_on_byte_images = is_stack(X) and holds_bytes(X)
    elif model._fitted_on_byte_images and not holds_bytes(X) and outshines_unit_pixels(X):
        raise ValueError(
            "The model was fitted on uint8 images, which it divides by 255, but X has another "
            "dtype and values far above 1. Pass uint8, or divide X by 255."
        )
    return X


def _check_table(model: "BaseMLP", X: Any, reset: bool) -> Any:
    try:
        return model._validate_rows(X, reset=reset, accept_sparse=True)
    except NotNumbersError as error:
        raise NotNumbersError(
            f"{str(error).rstrip('.')}. For a table with strings, dates or missing values, use "
            "fastnn.tabular_pipeline."
        ) from error


def network_of(model: "BaseMLP", dtype: DTypeLike, depth: int | None = None) -> Network:
    """The fitted arrays as they stand, checked. With `depth`, so many hidden layers alone."""
    coefs, intercepts, norms = model.coefs_, model.intercepts_, norms_of(vars(model))
    if depth is not None:
        norms = [arrays[:depth] for arrays in norms]
        return Network(
            coefs[:depth], intercepts[:depth], norms, model.activation, None, dtype=dtype
        )
    loss = loss_with_link(model.out_activation_).core_name
    network = Network(coefs, intercepts, norms, model.activation, loss, dtype=dtype)
    if len(intercepts[-1]) != model.n_outputs_:
        raise ValueError(
            f"coefs_ give {len(intercepts[-1])} outputs, but n_outputs_ is {model.n_outputs_}."
        )
    return network


def require_fitted(model: "BaseMLP") -> None:
    if not model.__sklearn_is_fitted__():  # the full check takes longer than a row does
        check_is_fitted(model)


def run(model: "BaseMLP", X: Any, output: str, depth: int | None = None) -> Array:
    """One of the core's outputs for each row of X, in the dtype that X calls for."""
    if _is_plain(model, X):
        return run_on_table(model, X, 1, output, depth)
    require_fitted(model)
    tables = input_format(model).plain_tables(check_inputs(model, X))
    results = [run_on_table(model, table, divisor, output, depth) for table, divisor in tables]
    return results[0] if len(results) == 1 else np.concatenate(results)


def run_on_table(
    model: "BaseMLP", table: Any, divisor: int, output: str, depth: int | None = None
) -> Array:
    dtype: Any = table.dtype if table.dtype in _PLAIN_DTYPES else result_dtype(table)
    network = network_of(model, compute_dtype(model, dtype), depth)
    result = predict(network, Dataset(table, None, None, divisor), output)
    dtype = output_dtype(model, dtype) if output == "linked" else dtype
    if result.dtype == dtype or output == "argmax":
        return result
    try:
        with np.errstate(over="raise"):
            return result.astype(dtype)
    except FloatingPointError:
        raise Overflow("The network's output is too large for float32. Pass float64.") from None


def _is_plain(model: "BaseMLP", X: Any) -> bool:
    """Whether no check would change or refuse X. The checks take longer than a row does.

    The core checks a CSR matrix's indices itself.
    """
    attributes = vars(model)
    return (
        (X.flags.aligned if type(X) is np.ndarray else type(X) in _CSR and fits_core(X))
        and X.dtype in _PLAIN_DTYPES
        and X.shape[1:] == (attributes.get("n_features_in_"),)
        and "coefs_" in attributes
        and X.shape[0] > 0
        and model.augment is None
        and not model._fitted_on_byte_images
        and "preprocess_" not in attributes
        and "feature_names_in_" not in attributes
    )
