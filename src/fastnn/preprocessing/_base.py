"""What the transformers share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from fastnn._common.arrays import FLOAT32, FLOAT64, Array, is_clean, readable, result_dtype
from fastnn._common.estimator import Estimator, check_structure
from fastnn._common.frames import decoded_values
from fastnn.preprocessing._affine import Affine
from fastnn.preprocessing._moments import Matrix, Moments


class Transformer(TransformerMixin, Estimator):
    _fits_float32 = False  # whether float32 could hold the training data

    def _rows(self, X: ArrayLike, *, reset: bool) -> Matrix:
        """Return X checked, as a readable 2-D array or a CSR matrix."""
        return self._validate_rows(X, reset=reset)

    def _set_fitted(self, moments: Moments) -> None:
        """Set the fitted arrays for the rows that have these moments."""
        raise NotImplementedError

    def _affine(self) -> Affine:
        """Return the fitted transform, from the fitted arrays as they stand now."""
        raise NotImplementedError

    def _require_fitted(self) -> None:
        if "n_features_in_" not in self.__dict__:  # the full check takes longer than a row does
            check_is_fitted(self)

    def _fitted(self, name: str, *shape: int | None) -> Array:
        """Return a fitted array as contiguous float64. Users may replace it, so check its shape."""
        array = getattr(self, name, None)
        if type(array) is np.ndarray and array.dtype == FLOAT64 and array.shape == shape:
            flags = array.flags
            if flags.c_contiguous and flags.aligned:
                return array
        return self._converted(name, shape)

    def _fitted_matrix(self, name: str, columns: int) -> Array:
        """The same for a matrix, which would be slow to copy. It may be float32 or in F order."""
        matrix: Any = getattr(self, name, None)
        is_float = type(matrix) is np.ndarray and matrix.dtype in (FLOAT32, FLOAT64)
        if is_float and matrix.shape[1:] == (columns,):
            flags = matrix.flags
            if flags.forc and flags.aligned:
                return matrix
        return self._converted(name, (None, columns))

    def _converted(self, name: str, shape: tuple[int | None, ...]) -> Array:
        """Return any fitted array as contiguous float64. In `shape`, None stands for any size."""
        self._require_fitted()
        given = getattr(self, name, None)
        if given is None:
            raise ValueError(f"This {type(self).__name__} has no {name}. Fit it again.")
        array = np.asarray(readable(given, name), np.float64, order="C")
        sizes = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or any(wanted not in (None, size) for wanted, size in sizes):
            described = str(shape).replace("None", "any")
            raise ValueError(f"{name} must have shape {described}, but has shape {array.shape}.")
        return array

    def _transformed_rows(self, X: Matrix, width: int, accept_sparse: bool = False) -> Matrix:
        """Check the input of `inverse_transform`, whose columns need no names."""
        if not is_clean(X):
            if sparse.issparse(X):
                check_structure(X)
            X = check_array(
                decoded_values(X),
                accept_sparse=accept_sparse and "csr",
                ensure_all_finite=False,
                ensure_min_features=min(width, 1),
            )
            X = X if sparse.issparse(X) else readable(X, "X")
        return self._of_width(X, width)

    def _rows_for(self, form: Affine, X: ArrayLike) -> Matrix:
        """Check the input of `transform`."""
        return self._of_width(self._rows(X, reset=False), len(form.offset))

    def _of_width(self, X: Matrix, width: int) -> Matrix:
        if X.shape[1] != width:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input."
            )
        return X

    def _inverse_dtype(self, X: Matrix) -> np.dtype:
        """After a fit on float64, return float64: in float32 a large offset would swallow X."""
        return result_dtype(X) if self._fits_float32 else FLOAT64

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
