"""What the transformers share."""

import copy
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array, is_clean, readable, result_dtype
from fastnn._estimator import Estimator, check_structure
from fastnn.preprocessing._affine import Affine
from fastnn.preprocessing._moments import Moments, moments_of


class Transformer(TransformerMixin, Estimator):
    _fits_float32 = False  # whether the training data did

    def _rows(self, X: Any, *, reset: bool) -> Any:
        """Return X checked, as a readable 2-D array or a CSR matrix."""
        return self._validate_rows(X, reset=reset)

    def _set_fitted(self, moments: Moments) -> None:
        raise NotImplementedError

    def _affine(self) -> Affine:
        """Return the fitted transform, from the fitted arrays as they stand now."""
        raise NotImplementedError

    def _block_moments(self, X: Any) -> Moments:
        """Return what `_fit_merged` needs to know of some rows. The transformer is unchanged."""
        return moments_of(copy.copy(self)._rows(X, reset=True))

    def _fit_merged(self, moments: Moments, item_shape: tuple[int, ...] | None = None) -> Self:
        with self._fitting():
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = len(moments.mean)
            self._set_fitted(moments)
        return self

    def _require_fitted(self) -> None:
        if "n_features_in_" not in self.__dict__:  # the full check takes longer than a row does
            check_is_fitted(self)

    def _fitted(self, name: str, *shape: int | None) -> Array:
        """Return a fitted array, which the user may have replaced, fit for the core."""
        self._require_fitted()
        array: Any = getattr(self, name, None)
        if type(array) is not np.ndarray or array.dtype != np.float64 or not array.flags.carray:
            if array is None:
                raise ValueError(f"This {type(self).__name__} has no {name}. Fit it again.")
            array = np.asarray(readable(array, name), np.float64, order="C")
        if array.shape != shape and not (
            array.ndim == len(shape)
            and all(want in (None, size) for want, size in zip(shape, array.shape, strict=True))
        ):
            wanted = str(shape).replace("None", "any")
            raise ValueError(f"{name} must have shape {wanted}, but has shape {array.shape}.")
        return array

    def _width(self) -> int | None:
        """The number of features, which is unknown if the fitted arrays were set by hand."""
        return self.__dict__.get("n_features_in_")

    def _transformed_rows(self, X: Any, width: int, accept_sparse: bool = False) -> Any:
        """Check the input of `inverse_transform`, whose columns need no names."""
        if sparse.issparse(X):
            check_structure(X)
        if not is_clean(X):
            X = check_array(
                X,
                accept_sparse=accept_sparse and "csr",
                ensure_all_finite=False,
                ensure_min_features=min(width, 1),
            )
        self._require_width(X, width)
        return X if sparse.issparse(X) else readable(X, "X")

    def _require_width(self, X: Any, width: int) -> None:
        if X.shape[1] != width:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input."
            )

    def _inverse_dtype(self, X: Any) -> np.dtype:
        """Rows that were float64 in `fit` come back so, or a large offset would swallow X."""
        return result_dtype(X) if self._fits_float32 else np.dtype(np.float64)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
