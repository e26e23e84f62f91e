"""From the X that users pass to the rows that the network sees."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing, check_array, get_tags, indexable
from sklearn.utils.validation import validate_data

from fastnn._arrays import Array, key_of, readable
from fastnn._core.buffers import empty_floats
from fastnn._core.dataset import Dataset, copy_rows
from fastnn._estimator import check_structure
from fastnn.augment import check_images
from fastnn.mlp.parameters import Parameters
from fastnn.mlp.targets import Targets

COPY_BYTES = 40 << 20  # of column-major data, rewritten as rows at one time
IMAGE_BYTES = 1 << 22  # of images, augmented at one time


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


def _table(model: Parameters, X: Any) -> tuple[Any, int]:
    if "preprocess_" not in model.__dict__:
        return _flattened(model, X)
    X, _ = _flattened(model, model.preprocess_.transform(_for_preprocess(model, X)))
    if sparse.issparse(X):
        check_structure(X)
    if type(X) is not np.ndarray or X.ndim != 2:
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
    return X if sparse.issparse(X) else readable(X, "The output of preprocess"), 1


def plain_data(model: Parameters, X: Any, targets: Targets | None = None) -> Dataset:
    """Checked inputs as prediction and validation see them, with no randomness."""
    table, divisor = _table(model, _centred(model, X))
    values, weights = targets or (None, None)
    return Dataset(table, values, weights, divisor)


def _is_column_major(X: Any) -> bool:
    return isinstance(X, np.ndarray) and min(X.shape) > 1 and abs(X.strides[1]) > abs(X.strides[0])


class Feed:
    """The training rows, in any order: read in place if possible, else a chunk at a time."""

    def __init__(self, model: Parameters, X: Any, targets: Targets) -> None:
        self.model, self.X, self.targets = model, X, targets
        self.data: Dataset | None = None
        if model.augment is not None:
            first = X[:1].copy()  # preprocess may work in place
            self.n_features = _table(model, _centred(model, first))[0].shape[1]
            self.chunk_rows = IMAGE_BYTES // X[0].nbytes
            return
        self.X, self.divisor = _table(model, X)
        self.n_features = self.X.shape[1]
        self.chunk_rows = COPY_BYTES // (4 * self.n_features)
        # A shuffled row of column-major data costs a cache miss for each value.
        self.in_place = not _is_column_major(self.X)
        if not self.in_place and self.X.shape[0] <= self.chunk_rows:
            self.X, self.in_place = copy_rows(self.X, None, empty_floats(self.X.shape)), True
        self.data = Dataset(self.X, *targets, self.divisor)

    def plain(self, rows: Array) -> tuple[Dataset, Array | None]:
        """Some rows without augmentation."""
        if self.data is not None:
            return self.data, rows
        return plain_data(self.model, self.X[rows], self.targets.take(rows)), None

    def table(self, rows: Array, key: int) -> tuple[Any, int]:
        """A copy of some rows, augmented with that key, and what to divide it by."""
        if self.model.augment is None:
            return self.X[rows], self.divisor
        return _table(self.model, self.model.augment._draw(self.X, key, rows))

    def chunks(
        self, order: Array, batch_size: int, key: int, epoch: int
    ) -> Iterator[tuple[Dataset, Array | None]]:
        """Yield data and the order to read it in. Each chunk is a whole number of batches."""
        if self.data is not None and (self.in_place or batch_size > self.chunk_rows):
            yield self.data, order
            return
        height = max(1, self.chunk_rows // batch_size) * batch_size
        # A lone last row stays with the chunk before it, as BatchNorm needs.
        pieces = np.split(order, range(height, len(order) - 1, height))
        if self.model.augment is not None:
            draws = key_of(key + (epoch << 64), "augment")
            for rows in pieces:
                table, divisor = self.table(rows, draws)
                yield Dataset(table, *self.targets.take(rows), divisor), None
            return
        buffer = empty_floats((height + 1, self.n_features))
        for rows in pieces:
            ascending = np.sort(rows)
            table = copy_rows(self.X, ascending, buffer[: len(rows)])
            data = Dataset(table, *self.targets.take(ascending), self.divisor)
            yield data, np.searchsorted(ascending, rows)
