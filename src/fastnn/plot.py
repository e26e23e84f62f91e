"""Plots of fitted models and of augmentations. Needs the ``plot`` extra.

Each function draws on the matplotlib axes `ax`, or on a new figure, and returns the axes.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastnn._common.arrays import Array, Seed
from fastnn._common.extras import require
from fastnn._common.pipelines import steps_of
from fastnn._common.rules import NONE, integer, real, sequence_of
from fastnn.augment import Transform, check_images
from fastnn.mlp._base import BaseMLP
from fastnn.mlp._prediction import input_format

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["augmentations", "components", "explained_variance", "learning_curve"]

_FEW_POINTS = 30  # a curve of fewer gets a dot on each
_ROUNDING = 1e-12  # by which a total of shares may fall short of its fraction
_SHEET_INCHES = 7  # the longer side of a sheet of images


def learning_curve(model: BaseEstimator, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each epoch's training and validation loss, with the rate on a second axis.

    `model` is an MLP that was fitted with a mini-batch solver, or a Pipeline with one.

    Examples
    --------
    >>> from fastnn import MLPRegressor
    >>> mlp = MLPRegressor(learning_rate="cosine").fit([[0], [1]], [0, 1])
    >>> learning_curve(mlp).get_xlabel()
    'Epoch'
    """
    mlp = _part_with(model, ["loss_curve_"], "an MLP fitted with a mini-batch solver")
    ax = _axes(ax)
    epochs = np.arange(1, len(mlp.loss_curve_) + 1)
    marker = _marker(len(epochs))
    lines = ax.plot(epochs, mlp.loss_curve_, marker=marker, label="Training")
    # After a warm start, the validation curve and `best_epoch_` may cover only the last fit.
    validation = getattr(mlp, "validation_loss_curve_", [])[-len(epochs) :]
    if validation:
        lines += ax.plot(epochs[-len(validation) :], validation, marker=marker, label="Validation")
    if getattr(mlp, "best_epoch_", None):
        kept = len(epochs) - mlp.n_iter_ + mlp.best_epoch_
        lines.append(ax.axvline(kept, color="black", linestyle=":", label="Epoch kept"))
    if rates := getattr(mlp, "learning_rate_curve_", None):
        second = ax.twinx()
        lines += second.plot(epochs, rates, color="grey", linestyle="--", label="Learning rate")
        second.set(ylabel="Learning rate", ylim=(0, 1.05 * max(rates) or 1))
    ax.set(xlabel="Epoch", ylabel="Loss")
    ax.locator_params(axis="x", integer=True)
    ax.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    return ax


def explained_variance(
    model: BaseEstimator, *, fraction: float | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot each component's share of the variance and their running total, with a mark.

    Parameters
    ----------
    model : PCA, or a Pipeline or MLP with one
        Fitted. Only the components that it kept are shown.
    fraction : float, optional
        Marks the fewest components that explain this much. By default the mark is at all kept.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastnn import PCA
    >>> ax = explained_variance(PCA().fit(load_digits().data), fraction=0.9)
    >>> ax.get_legend().get_texts()[-1].get_text()
    '21 components: 90.3%'
    """
    (NONE | real(0, 1, "(]")).check(fraction, "fraction", "explained_variance")
    pca = _part_with(model, ["explained_variance_ratio_"], "a fitted PCA")
    shares = np.asarray(pca.explained_variance_ratio_)
    totals = np.cumsum(shares)
    counts = np.arange(1, len(shares) + 1)
    cut = len(shares)
    if fraction is not None:
        cut = int(np.searchsorted(totals, fraction - _ROUNDING)) + 1
    if not 0 < cut <= len(shares):
        raise ValueError(f"The {len(shares)} components kept explain only {shares.sum():.1%}.")
    ax = _axes(ax)
    ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, alpha=0.5, label="Each")
    ax.plot(counts, totals, marker=_marker(len(counts)), label="Running total")
    label = f"{cut} component{'s' * (cut > 1)}: {totals[cut - 1]:.1%}"
    ax.plot([0, cut, cut], [totals[cut - 1], totals[cut - 1], 0], "k:", label=label)
    ax.set(xlabel="Components", ylabel="Explained variance", xlim=(0, None), ylim=(0, 1.02))
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def components(
    model: BaseEstimator,
    image_shape: Sequence[int] | None = None,
    *,
    count: int = 32,
    ax: "Axes | None" = None,
) -> "Axes":
    """Show principal axes, or a first layer's weights, as images, each at its own scale.

    Parameters
    ----------
    model : PCA, ZCA, an MLP, or a Pipeline with one
        Fitted. Of several such parts, the first is shown.
    image_shape : (height, width) or (height, width, channels), optional
        By default that of the stack that an MLP was fitted on, or else a square.
    count : int, default=32
        The most images to show.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastnn import PCA
    >>> len(components(PCA(16).fit(load_digits().data)).images)
    1
    """
    integer(1).check(count, "count", "components")
    (NONE | sequence_of(integer(1))).check(image_shape, "image_shape", "components")
    part = _part_with(model, ["components_", "coefs_"], "a fitted PCA, ZCA or MLP")
    rows = part.components_ if hasattr(part, "components_") else np.transpose(part.coefs_[0])
    rows = np.asarray(rows[:count], float)
    if image_shape is None:
        side = math.isqrt(rows.shape[1])
        image_shape = _cropped_shape(_parts(model)[-1]) or (side, side)
    if len(image_shape) not in (2, 3) or math.prod(image_shape) != rows.shape[1]:
        raise ValueError(
            f"Components of {rows.shape[1]} values are not images of shape {tuple(image_shape)}. "
            "Pass image_shape."
        )
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    shades = 0.5 + rows / np.where(peaks > 0, 2 * peaks, 1)  # from 0 to 1
    tiles = shades.reshape(-1, *image_shape)
    columns = min(len(tiles), math.ceil(math.sqrt(2 * len(tiles))))  # twice as wide as high
    return _show(tiles, columns, "RdBu_r", ax)


def augmentations(
    transform: Transform,
    images: ArrayLike,
    *,
    count: int = 4,
    draws: int = 7,
    seed: Seed = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Show a row for each image: the original, then some draws of the transform.

    Parameters
    ----------
    transform, images
        A transform of `fastnn.augment`, and a stack that it takes.
    count : int, default=4
        How many of the first images to show.
    draws : int, default=7
        The draws for each.
    seed : int, Generator or None, default=None

    Examples
    --------
    >>> from fastnn.augment import Flip
    >>> len(augmentations(Flip(), np.eye(8)[None], seed=0).images)
    1
    """
    integer(1).check(count, "count", "augmentations")
    integer(1).check(draws, "draws", "augmentations")
    originals = check_images(np.asarray(images)[:count])
    drawn = transform(originals.repeat(draws, axis=0), seed=seed)
    full_scale = 255 if originals.dtype == np.uint8 else 1
    tiles = [
        image / full_scale
        for row, original in enumerate(originals)
        for image in (original, *drawn[row * draws : (row + 1) * draws])
    ]
    return _show(tiles, 1 + draws, "gray", ax)


def _marker(n_points: int) -> str | None:
    return "." if n_points < _FEW_POINTS else None


def _cropped_shape(model: BaseEstimator) -> tuple[int, ...] | None:
    """The shape of an image after any crop, if this is an MLP that was fitted on images."""
    if not isinstance(model, BaseMLP):
        return None
    inputs = input_format(model)
    if not inputs.image_shape:
        return None
    blank = np.zeros((1, *inputs.image_shape), np.uint8)
    return inputs.centred(blank).shape[1:]


def _parts(model: BaseEstimator) -> list[BaseEstimator]:
    """The estimators inside a model, in the order that data meets them."""
    parts = []
    for _, step in steps_of(model):
        parts += [*_parts(getattr(step, "preprocess_", None)), step]
    return parts


def _part_with(model: BaseEstimator, attributes: list[str], wanted: str) -> BaseEstimator:
    for part in _parts(model):
        if any(hasattr(part, name) for name in attributes):
            return part
    name = type(model).__name__
    raise ValueError(f"This plot needs {wanted}, but this {name} has no {attributes[0]}.")


def _axes(ax: "Axes | None", size: tuple[float, float] = (6.4, 4)) -> "Axes":
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")
    return ax


def _show(tiles: Sequence[Array] | Array, columns: int, colours: str, ax: "Axes | None") -> "Axes":
    """Draw images with values in [0, 1] as one sheet, each centred in its cell."""
    if not len(tiles) or not tiles[0].size or tiles[0].shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError("To be shown, images need pixels, and 1, 3 or 4 channels.")
    largest = np.max([tile.shape[:2] for tile in tiles], axis=0)
    gap = max(1, largest.max() // 16)
    cell = largest + gap  # this and `size` are (height, width)
    size = cell * (math.ceil(len(tiles) / columns), columns) - gap
    channels = tiles[0].shape[2:]
    background = np.nan if channels in ((), (1,)) else 1.0  # clear, or white
    sheet = np.full((*size, *channels), background)
    for place, tile in enumerate(tiles):
        top, left = cell * divmod(place, columns) + (largest - tile.shape[:2]) // 2
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    ax = _axes(ax, tuple(0.2 + _SHEET_INCHES * size[::-1] / size.max()))
    ax.imshow(sheet, cmap=colours, vmin=0, vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax
