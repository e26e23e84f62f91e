"""From the X that users pass to the table that the network sees."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array, get_tags, indexable

from fastnn._common.arrays import Array, LazyRows, NotNumbersError, readable
from fastnn._common.estimator import Estimator, check_columns, check_structure
from fastnn._common.rows import pieces_of, sample_of
from fastnn._core.nn.training import BLOCK_ROWS
from fastnn.augment import Transform, check_images

MOST_ENTRIES = 2**31 - 1  # of sparse rows read at one time, which the core numbers in 32 bits
MOST_FEATURES = 2**31 - 1  # of sparse X, likewise
LAZY_BYTES = 1 << 22  # of lazy rows, made at one time
BRIGHTEST_UNIT_PIXEL = 2  # resampling and noise may take a pixel in [0, 1] a little past it


class InputFormat(NamedTuple):
    """What a model does to checked rows: crop or augment, divide bytes, preprocess, flatten."""

    augment: Transform | None = None
    preprocess: Any = None  # fitted, except while a model's first rows are read
    preprocess_takes_images: bool = False
    # What uint8 input is divided by, to be in the training rows' units. None if they left it open.
    byte_divisor: int | None = None
    image_shape: tuple[int, ...] | None = None
    fitted_on_byte_images: bool = False

    def checked(self, X: Any, columns: Estimator, reset: bool = False) -> Any:
        """Return a table, an image stack, lazy rows, or whatever `preprocess` makes a table of.

        With `reset`, `columns` takes note of X's. Otherwise they are compared.
        """
        is_table = type(X) is np.ndarray and X.ndim == 2  # which spares some tests
        if not is_table and isinstance(X, (list, tuple)) and len(X) and np.ndim(X[0]) > 1:
            X = np.asarray(X)
        if (not is_table and is_stack(X)) or self.augment is not None:
            X = check_stack(X, self.augment)
            columns._validate_rows(X[:1].reshape(1, -1), reset=reset)
            if self.image_shape and X.shape[1:3] != tuple(self.image_shape[:2]):
                raise ValueError(
                    f"X has images of shape {X.shape[1:]}, but the model was fitted on "
                    f"{self.image_shape}."
                )
        elif self.preprocess is not None:
            if sparse.issparse(X):
                check_structure(X)
            check_columns(columns, X, reset=reset)
            (X,) = indexable(X)
        elif not is_table and is_lazy(X):
            columns._validate_rows(X.take(np.arange(1)), reset=reset, accept_sparse=True)
        else:
            try:
                X = columns._validate_rows(X, reset=reset, accept_sparse=True)
            except NotNumbersError as error:
                raise NotNumbersError(
                    f"{str(error).rstrip('.')}. For a table with strings, dates or missing values, "
                    "use fastnn.tabular_pipeline."
                ) from error
        if self.fitted_on_byte_images and not holds_bytes(X) and outshines_unit_pixels(X):
            raise ValueError(
                "The model was fitted on uint8 images, which it divides by 255, but X has another "
                "dtype and values far above 1. Pass uint8, or divide X by 255."
            )
        return X

    def fitted_to(self, X: Any) -> "InputFormat":
        """Take note of the kind of a model's first rows."""
        is_images, is_bytes, divisor = is_stack(X), holds_bytes(X), None
        is_numbers = isinstance(X, np.ndarray) and X.dtype.kind in "iuf"
        if (is_bytes and not is_images) or (
            not is_bytes and is_numbers and outshines_unit_pixels(X)
        ):
            divisor = 1
        elif is_images:
            divisor = 255
        shape = X.shape[1:] if is_images else None
        return InputFormat(*self[:3], divisor, shape, is_images and is_bytes)

    def divisor(self, X: Any) -> int:
        """What to divide X by. Bytes keep the meaning that they had in `fit`."""
        return (self.byte_divisor or (255 if is_stack(X) else 1)) if holds_bytes(X) else 1

    def centred(self, X: Any) -> Any:
        """X with no augmentation but its centre crop. Without one, X itself."""
        return X if self.augment is None else self.augment._centre(X)

    def table(self, X: Any) -> tuple[Any, int]:
        """The network's input, for centred or augmented rows, and what to divide it by."""
        if self.preprocess is None:
            return (X, 1) if X.ndim == 2 and X.dtype.char != "B" else self._flattened(X)
        X, _ = self._flattened(self.preprocess.transform(self._for_preprocess(X)))
        if sparse.issparse(X):
            check_structure(X)
        if type(X) is not np.ndarray or X.ndim != 2:
            X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        return X if sparse.issparse(X) else readable(X, "The output of preprocess"), 1

    def plain_tables(self, X: Any) -> Iterator[tuple[Any, int]]:
        """Rows as prediction sees them: in one table or, if they are lazy, a chunk at a time."""
        chunks = pieces_of(np.arange(len(X)), count_chunk_rows(X)) if is_lazy(X) else None
        for piece in [X] if chunks is None else map(X.take, chunks):
            table, divisor = self.table(self.centred(piece))
            check_entries(table)
            yield table, divisor

    def with_own_preprocess(self) -> "InputFormat":
        """With a clone of the transformer, which is then to be fitted on `preprocess_input`."""
        transformer = clone(self.preprocess)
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


def is_lazy(X: Any) -> bool:
    return type(X) is not np.ndarray and isinstance(X, LazyRows)  # the second test is slow


def holds_bytes(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.char == "B"


def outshines_unit_pixels(X: Any) -> bool:
    """Whether X's values go well past 1. Of images, a few rows are enough to tell."""
    sample = sample_of(X, 1 << 15)
    return sample is not None and bool(sample.max(initial=0) > BRIGHTEST_UNIT_PIXEL)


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


def count_chunk_rows(X: LazyRows) -> int:
    sample = X.take(np.arange(0, len(X), len(X) // 16 + 1))
    n_bytes = 2 * sample.data.nbytes if sparse.issparse(sample) else sample.nbytes
    return max(1, LAZY_BYTES * sample.shape[0] // max(n_bytes, 1))
