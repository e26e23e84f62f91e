"""From the X that users pass to the table that the network sees."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array, get_tags

from fastnn._arrays import Array, LazyRows, readable
from fastnn._core.nn.training import BLOCK_ROWS
from fastnn._estimator import check_structure
from fastnn.augment import Transform, check_images

MOST_ENTRIES = 2**31 - 1  # of sparse rows read at one time, which the core numbers in 32 bits
MOST_FEATURES = 2**31 - 1  # of sparse X, likewise
LAZY_BYTES = 1 << 22  # of lazy rows, made at one time
BRIGHTEST_UNIT_PIXEL = 2  # resampling and noise may take a pixel in [0, 1] a little past it


class InputFormat(NamedTuple):
    """What a model does to checked rows: crop or augment, divide bytes, preprocess, flatten."""

    augment: Transform | None = None
    preprocess: Any = None  # fitted
    preprocess_takes_images: bool = False
    byte_divisor: int | None = None  # None if the training rows left it open
    image_shape: tuple[int, ...] | None = None

    def divisor(self, X: Any) -> int:
        """What to divide X by. Bytes keep the meaning that they had in `fit`."""
        return (self.byte_divisor or (255 if is_stack(X) else 1)) if holds_bytes(X) else 1

    def centred(self, X: Any) -> Any:
        """X with no augmentation but its centre crop. Without one, X itself."""
        return X if self.augment is None else self.augment._centre(X)

    def table(self, X: Any) -> tuple[Any, int]:
        """The network's input, for centred or augmented rows, and what to divide it by."""
        if self.preprocess is None:
            return self._flattened(X)
        X, _ = self._flattened(self.preprocess.transform(self._for_preprocess(X)))
        if sparse.issparse(X):
            check_structure(X)
        if type(X) is not np.ndarray or X.ndim != 2:
            X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        return X if sparse.issparse(X) else readable(X, "The output of preprocess"), 1

    def plain_tables(self, X: Any, rows: Array | None = None) -> Iterator[tuple[Any, int]]:
        """Rows as prediction sees them: in one table or, if they are lazy, a chunk at a time."""
        if isinstance(X, LazyRows):
            rows, step = np.arange(len(X)) if rows is None else rows, count_chunk_rows(X)
            pieces: Any = (X.take(rows[top : top + step]) for top in range(0, len(rows), step))
        else:
            pieces = [X if rows is None else take_rows(X, rows)]
        for piece in pieces:
            table, divisor = self.table(self.centred(piece))
            check_entries(table)
            yield table, divisor

    def with_preprocess(self, transformer: Any) -> "InputFormat":
        """With a clone of the transformer, which is then to be fitted on `preprocess_input`."""
        transformer = clone(transformer)
        takes_images = (
            isinstance(transformer, BaseEstimator)
            and get_tags(transformer).input_tags.three_d_array
        )
        return self._replace(preprocess=transformer, preprocess_takes_images=takes_images)

    def preprocess_input(self, X: Any) -> Any:
        return self._for_preprocess(self.centred(X))

    def _flattened(self, X: Any) -> tuple[Any, int]:
        return X.reshape(len(X), -1) if is_stack(X) else X, self.divisor(X)

    def _for_preprocess(self, X: Any) -> Any:
        table, divisor = self._flattened(X)
        X = X if self.preprocess_takes_images else table
        return X if divisor == 1 else np.divide(X, divisor, dtype=np.float32)


def is_stack(X: Any) -> bool:
    return getattr(X, "ndim", 2) in (3, 4) and not sparse.issparse(X)


def holds_bytes(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype == np.uint8


def sample_of(X: Any, n_values: int) -> Array | None:
    """About so many values, in evenly spaced flat rows. None if they are not numbers."""
    try:
        X = X if hasattr(X, "shape") else np.asarray(X)
        rows = take_rows(X, np.arange(0, X.shape[0], math.prod(X.shape) // n_values + 1))
        rows = np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)
        return rows.reshape(len(rows), -1)
    except (TypeError, ValueError):
        return None


def outshines_unit_pixels(X: Any) -> bool:
    """Whether X's values go well past 1. Of images, a few rows are enough to tell."""
    sample = sample_of(X, 1 << 15)
    return sample is not None and bool(sample.max(initial=0) > BRIGHTEST_UNIT_PIXEL)


def byte_divisor_for(X: Any) -> int | None:
    """What later uint8 input must be divided by, to be in the units of these training rows."""
    if holds_bytes(X):
        return 255 if is_stack(X) else 1
    is_numbers = isinstance(X, np.ndarray) and X.dtype.kind in "iuf"
    return 1 if is_numbers and outshines_unit_pixels(X) else 255 if is_stack(X) else None


def check_stack(X: Any, augment: Transform | None) -> Array:
    if augment is not None and not is_stack(X):
        raise ValueError(
            "With augment, X must be an image stack of shape (n, h, w) or (n, h, w, c), "
            f"got shape {np.shape(X)}."
        )
    images = readable(X, "X") if augment is None else check_images(X)
    if not images.size:
        raise ValueError(f"X has no pixels: its shape is {images.shape}.")
    return images


def fits_core(X: Any) -> bool:
    """Whether the core can number all features and entries of a sparse matrix at once."""
    return X.shape[-1] <= MOST_FEATURES and X.nnz <= MOST_ENTRIES


def check_entries(X: Any, block_rows: int = BLOCK_ROWS) -> None:
    """Refuse sparse rows too wide, or too full for one block in any order, before any set-up."""
    if not sparse.issparse(X) or fits_core(X):
        return
    if X.shape[1] > MOST_FEATURES:
        raise ValueError(f"X has {X.shape[1]} features, and the limit is {MOST_FEATURES}.")
    longest = np.sort(np.diff(X.indptr))[-max(block_rows, BLOCK_ROWS) :]
    if longest.sum() > MOST_ENTRIES:
        raise ValueError(
            f"A batch of {len(longest):,} rows of sparse X can hold {longest.sum():,} entries, and "
            f"the limit is {MOST_ENTRIES:,}."
        )


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Array) -> Any:
    """Of an array, a sparse matrix, lazy rows, a frame, a series or a list."""
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if hasattr(X, "take") and not isinstance(X, np.ndarray):
        return X.take(rows)
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]


def count_chunk_rows(X: LazyRows) -> int:
    sample = X.take(np.arange(0, len(X), len(X) // 16 + 1))
    n_bytes = 2 * sample.data.nbytes if sparse.issparse(sample) else sample.nbytes
    return max(1, LAZY_BYTES * sample.shape[0] // max(n_bytes, 1))
