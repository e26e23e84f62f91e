"""From the X that users pass to the rows that the network sees."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing, check_array, get_tags, indexable
from sklearn.utils.validation import validate_data

from fastnn._arrays import Array, readable
from fastnn._core.nn.dataset import Dataset
from fastnn._estimator import check_structure
from fastnn.augment import check_images
from fastnn.mlp.parameters import Parameters
from fastnn.mlp.targets import Targets

BLOCK_ROWS = 512  # the most that the core reads at one time, unless it needs a batch whole
MOST_ENTRIES = 2**31 - 1  # of sparse rows read at one time, which the core numbers in 32 bits
_PLAIN_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


def check_inputs(model: Parameters, X: Any, *, reset: bool) -> Any:
    """Return a table, an image stack, or whatever `preprocess` is to make a table of."""
    if isinstance(X, (list, tuple)) and len(X) and np.ndim(X[0]) > 1:
        X = np.asarray(X)
    if _is_stack(X) or model.augment is not None:
        return _check_stack(model, X, reset)
    if model.preprocess is not None if reset else "preprocess_" in model.__dict__:
        if sparse.issparse(X):
            check_structure(X)
        validate_data(model, X, reset=reset, skip_check_array=True)
        (X,) = indexable(X)
    else:
        X = model._validate_rows(X, reset=reset, accept_sparse=True)
    if reset:
        model._image_shape, model._byte_divisor = None, 1 if _holds_bytes(X) else None
    return X


def _is_stack(X: Any) -> bool:
    return getattr(X, "ndim", 2) in (3, 4) and not sparse.issparse(X)


def _holds_bytes(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype == np.uint8


def _check_stack(model: Parameters, X: Any, reset: bool) -> Array:
    if model.augment is not None and not _is_stack(X):
        raise ValueError(
            "With augment, X must be an image stack of shape (n, h, w) or (n, h, w, c), "
            f"got shape {np.shape(X)}."
        )
    images = readable(X, "X") if model.augment is None else check_images(X)
    if not images.size:
        raise ValueError(f"X has no pixels: its shape is {images.shape}.")
    model._validate_rows(images[:1].reshape(1, -1), reset=reset)
    if reset:
        model._image_shape, model._byte_divisor = images.shape[1:], 255
    elif model._image_shape and images.shape[1:3] != tuple(model._image_shape[:2]):
        raise ValueError(
            f"X has images of shape {images.shape[1:]}, but the model was fitted on "
            f"{model._image_shape}."
        )
    return images


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def check_rows(X: Any, targets: Targets, suffix: str = "", may_be_weightless: bool = False) -> None:
    if count_rows(X) != len(targets.values):
        raise ValueError(
            f"X{suffix} and y{suffix} have inconsistent numbers of samples: {count_rows(X)} and "
            f"{len(targets.values)}."
        )
    if targets.weights is not None and not (may_be_weightless or targets.weights.any()):
        raise ValueError(f"Every weight in sample_weight{suffix} is zero.")


def divisor_of(model: Parameters, X: Any) -> int:
    """What to divide X by. Bytes keep the meaning that they had in `fit`."""
    return (model._byte_divisor or (255 if _is_stack(X) else 1)) if _holds_bytes(X) else 1


def _flattened(model: Parameters, X: Any) -> tuple[Any, int]:
    """Return a table, and what to divide it by."""
    return X.reshape(len(X), -1) if _is_stack(X) else X, divisor_of(model, X)


def _for_preprocess(model: Parameters, X: Any) -> Any:
    table, divisor = _flattened(model, X)
    X = X if model._preprocesses_images else table
    return X if divisor == 1 else np.divide(X, divisor, dtype=np.float32)


def _centred(model: Parameters, X: Any) -> Any:
    return X if model.augment is None else model.augment._centre(X)


def new_preprocess(model: Parameters) -> Any:
    """Return the transformer to fit, and note on the model whether it takes stacks."""
    transformer = clone(model.preprocess)
    model._preprocesses_images = (
        isinstance(transformer, BaseEstimator) and get_tags(transformer).input_tags.three_d_array
    )
    return transformer


def preprocess_input(model: Parameters, X: Any) -> Any:
    """What the transformer from `new_preprocess` is fitted on."""
    return _for_preprocess(model, _centred(model, X))


def fit_preprocess(model: Parameters, X: Any, y: Any, rows: Array | None) -> Any:
    if rows is not None:
        X, y = _safe_indexing(X, rows), _safe_indexing(y, rows)
    return new_preprocess(model).fit(preprocess_input(model, X), y)


def table_of(model: Parameters, X: Any) -> tuple[Any, int]:
    """The network's input, for checked rows or augmented images, and what to divide it by."""
    if "preprocess_" not in model.__dict__:
        return _flattened(model, X)
    X, _ = _flattened(model, model.preprocess_.transform(_for_preprocess(model, X)))
    if sparse.issparse(X):
        check_structure(X)
    if type(X) is not np.ndarray or X.ndim != 2:
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
    return X if sparse.issparse(X) else readable(X, "The output of preprocess"), 1


def check_entries(X: Any, whole_rows: int = 0) -> None:
    """Refuse sparse rows that could hold too many entries for one block, in any order."""
    if isinstance(X, np.ndarray) or X.nnz <= MOST_ENTRIES:
        return
    longest = np.sort(np.diff(X.indptr))[-max(whole_rows, BLOCK_ROWS) :]
    if longest.sum() > MOST_ENTRIES:
        raise ValueError(
            f"A batch of {len(longest):,} rows of sparse X can hold {longest.sum():,} entries, and "
            f"the limit is {MOST_ENTRIES:,}."
        )


def plain_data(model: Parameters, X: Any, targets: Targets | None = None) -> Dataset:
    """Checked inputs as prediction and validation see them, with no randomness."""
    table, divisor = table_of(model, _centred(model, X))
    check_entries(table)
    values, weights = targets or (None, None)
    return Dataset(table, values, weights, divisor)


def prediction_data(model: Parameters, X: Any) -> Dataset:
    attributes = model.__dict__
    if (  # nothing below would change or refuse it, and asking takes longer than a row does
        type(X) is np.ndarray
        and X.dtype in _PLAIN_DTYPES
        and X.shape[1:] == (attributes.get("n_features_in_"),)
        and X.size
        and X.flags.aligned
        and model.augment is None
        and "preprocess_" not in attributes
        and "feature_names_in_" not in attributes
    ):
        return Dataset(X)
    return plain_data(model, check_inputs(model, X, reset=False))
