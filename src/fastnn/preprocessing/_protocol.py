"""What the rest of fastnn may ask of a transformer, beside its public methods.

Each can be fitted on separate blocks of rows, with the result of one `fit`::

    parts = [block_moments(transformer, block) for block in blocks]   # anywhere
    fit_merged(transformer, functools.reduce(Moments.merge, parts))   # in any grouping

and gives what it does to a row as one `Affine`.
"""

import copy

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnn._common.arrays import Array
from fastnn._common.estimator import fitting
from fastnn.preprocessing._affine import Affine
from fastnn.preprocessing._base import Transformer
from fastnn.preprocessing._decomposition.base import Decomposition, needs_float64
from fastnn.preprocessing._decomposition.products import with_scatter
from fastnn.preprocessing._mean import MeanSubtractor, moments_of_items
from fastnn.preprocessing._moments import Moments, moments_of
from fastnn.preprocessing._pca import PCA

__all__ = [
    "Affine",
    "Moments",
    "Transformer",
    "affine_of",
    "block_moments",
    "fit_merged",
    "moments_of",
    "product_dtype",
    "quick_transform",
]


def affine_of(
    transformer: Transformer,
    item_shape: tuple[int, ...] | None = None,
    dtype: DTypeLike = np.float32,
) -> Affine:
    """Return the fitted transform of a flat row, for results in `dtype`.

    MeanSubtractor's depends on the shape of an image.
    """
    if isinstance(transformer, MeanSubtractor):
        return transformer._affine(item_shape)
    form = transformer._affine()
    return form._replace(bounds=form.bounds_for(dtype))


def product_dtype(transformer: Transformer, dtype: DTypeLike = np.float32) -> np.dtype:
    """Return the dtype in which to multiply by the form's matrices, for a result in `dtype`."""
    is_product = isinstance(transformer, Decomposition)
    return np.dtype(np.float64 if is_product and needs_float64(transformer) else dtype)


def quick_transform(transformer: object, X: Array) -> Array | None:
    """Return a plain float array for a few rows, or None if they need `transform`.

    This skips scikit-learn's wrapper for `set_output`, which adds a third to a row's PCA.
    """
    return transformer._quick_scores(X) if type(transformer) is PCA else None


def block_moments(transformer: Transformer, X: ArrayLike) -> Moments:
    """Return what `fit_merged` needs to know of some rows. The transformer is unchanged."""
    rows = copy.copy(transformer)._rows(X, reset=True)
    return with_scatter(rows) if isinstance(transformer, Decomposition) else moments_of_items(rows)


def fit_merged(
    transformer: Transformer, moments: Moments, item_shape: tuple[int, ...] | None = None
) -> None:
    """Fit on the rows that `moments` describes. For images, also pass the shape of one."""
    with fitting(transformer):
        transformer.__dict__.pop("feature_names_in_", None)
        transformer.n_features_in_ = len(moments.mean)
        if isinstance(transformer, MeanSubtractor):
            transformer._item_shape = item_shape or moments.mean.shape
        transformer._set_fitted(moments)
