"""Mean subtraction, for tables and for stacks of images."""

import math
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from fastnn._common.arrays import Array, readable, result_dtype
from fastnn._common.estimator import with_parameters
from fastnn._common.rules import one_of, parameter
from fastnn.preprocessing._affine import Affine, filled, scale_columns
from fastnn.preprocessing._base import Transformer
from fastnn.preprocessing._blocks import cache_blocks
from fastnn.preprocessing._moments import MEAN_MESSAGE, Matrix, Moments, moments_of


@with_parameters
class MeanSubtractor(OneToOneFeatureMixin, Transformer):
    """Subtract the training data's mean.

    X is a table ``(n, d)`` or a stack of images ``(n, h, w)`` or ``(n, h, w, c)``, and keeps its
    shape and its units. NaN is skipped in `fit` and kept in `transform`.

    Parameters
    ----------
    per : {"feature", "global", "channel"}, default="feature"
        One mean for each column or pixel value, one for everything, or one for each channel of an
        image stack. With the last two, later images may have another height and width.

    Attributes
    ----------
    mean_ : ndarray
        Of shape ``X.shape[1:]``, ``()`` or ``(c,)``, so that the transform is ``X - mean_``.
    n_features_in_ : int
        The number of values in one row or image.

    Examples
    --------
    >>> import numpy as np
    >>> from fastnn import MeanSubtractor
    >>> images = np.full((5, 8, 8, 3), [10, 20, 30], np.uint8)
    >>> MeanSubtractor(per="channel").fit(images).mean_
    array([10., 20., 30.])
    """

    per: str = parameter(one_of("feature", "global", "channel"), default="feature")

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the mean of X. `y` is ignored."""
        with self._fitting():
            self._set_fitted(moments_of_items(self._rows(X, reset=True)))
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return X less the mean."""
        self._require_fitted()
        items = self._rows(X, reset=False)
        return _apply(items, self._affine(items.shape[1:]), result_dtype(items))

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return X plus the mean."""
        self._require_fitted()
        items = _images(X)
        if items is None:
            items = self._transformed_rows(X, self.n_features_in_)
        form = self._affine(items.shape[1:])
        inverse = Affine(form.shift, form.scale, form.offset)
        return _apply(items, inverse, self._inverse_dtype(items))

    def _rows(self, X: ArrayLike, *, reset: bool) -> Array:
        items = _images(X)
        if items is None:
            items = self._validate_rows(X, reset=reset)
        elif reset:
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = items[0].size
        if reset:
            self._item_shape = items.shape[1:]
        return items

    def _set_fitted(self, moments: Moments) -> None:
        shape = self._mean_shape(self._item_shape)
        count = moments.count.reshape(-1, *shape)
        means = moments.mean.reshape(count.shape)
        with np.errstate(all="ignore"):
            # Average the differences from one mean, so that equal means give exactly that value.
            pivot = np.where(count > 0, means, -np.inf).max(axis=0)
            mean = pivot + ((means - pivot) * (count / count.sum(axis=0))).sum(axis=0)
        if not np.all(np.isfinite(mean) | ~count.any(axis=0)):
            raise ValueError(MEAN_MESSAGE)
        self.mean_ = np.asarray(mean)
        self._fits_float32 = moments.fits_float32

    def _mean_shape(self, item_shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.per != "channel":
            return item_shape if self.per == "feature" else ()
        if len(item_shape) == 1:
            raise ValueError("per='channel' needs images of shape (n, h, w) or (n, h, w, c).")
        return item_shape[2:] or (1,)

    def _affine(self, item_shape: tuple[int, ...] | None = None) -> Affine:
        """Return the transform of flattened items, by default of the shape that `fit` saw."""
        self._require_fitted()
        seen = tuple(self._item_shape)
        mean = self._fitted("mean_", *self._mean_shape(seen))
        item_shape = item_shape or seen
        is_flattened = item_shape == (math.prod(seen),)
        if not is_flattened and self._mean_shape(item_shape) != mean.shape:
            raise ValueError(
                f"X has items of shape {item_shape}, but MeanSubtractor was fitted on {seen}."
            )
        offset = np.empty(seen if is_flattened else item_shape)
        offset[...] = mean
        return Affine(offset.ravel(), filled(1, offset.size), filled(0, offset.size))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags


def _images(X: ArrayLike) -> Array | None:
    """Return X as a readable stack of images, or None if it has too few axes to be one."""
    if isinstance(X, (list, tuple)):
        X = np.asarray(X)
    if getattr(X, "ndim", 0) < 3:
        return None
    images = readable(X, "X")
    if images.ndim > 4 or not images.size:
        raise ValueError(f"Expected images of shape (n, h, w) or (n, h, w, c), got {images.shape}.")
    return images


def moments_of_items(items: Matrix) -> Moments:
    """Return the column moments of a table, or of flattened images."""
    if items.ndim == 2:
        return moments_of(items)
    # Flattening copies strided images, so it is done for a few at a time.
    blocks = (items[rows] for rows in cache_blocks(len(items), items[0].size // 4))
    return reduce(Moments.merge, (moments_of(block.reshape(len(block), -1)) for block in blocks))


def _apply(items: Array, form: Affine, dtype: np.dtype) -> Array:
    return scale_columns(items.reshape(len(items), -1), form, dtype).reshape(items.shape)
