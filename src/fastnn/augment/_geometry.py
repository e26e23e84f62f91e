"""Transforms that move pixels: through an index map, or through the separable resampler."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastnn._common.arrays import Array
from fastnn._common.rules import Rule, integer, one_of, parameter, real
from fastnn.augment._base import (
    CHANCE,
    Amount,
    Shape,
    Step,
    Transform,
    amount,
    check_images,
    check_layout,
    run,
)

BORDER = one_of("constant", "reflect", "edge")
MOST_PIXELS = 2**31 - 1
MOST_LEVELS = 32  # of a pyramid: enough to halve the longest side to one pixel


def whole(low: int, high: int = MOST_PIXELS) -> Rule:
    at_least = integer(low).accepts
    return Rule(f"an int in [{low}, {high}]", lambda value: at_least(value) and value <= high)


@dataclass(eq=False, kw_only=True)
class Shift(Transform):
    """Move each image by whole pixels.

    Parameters
    ----------
    x, y : int or pair of int
        Pixels to the right, and down. A range includes both its ends.

    Examples
    --------
    >>> Shift(x=1, y=0, border="edge")(np.uint8([[[1, 2, 3]]]))
    array([[[1, 1, 2]]], dtype=uint8)
    """

    x: int | tuple[int, int] = parameter(amount(whole(-MOST_PIXELS)))
    y: int | tuple[int, int] = parameter(amount(whole(-MOST_PIXELS)))
    border: str = parameter(BORDER, default="constant")
    p: float = parameter(CHANCE, default=1.0)

    def _steps(self, shape: Shape) -> list[Step]:
        # The core takes the corner of the window, which moves the opposite way.
        return [Step("move", shape, self.p, _negated(self.y), _negated(self.x), self.border)]


def _negated(pixels: ArrayLike) -> Array:
    """Turn the range (low, high) into (-high, -low)."""
    return -np.asarray(pixels, float).ravel()[::-1]


@dataclass(eq=False)
class Flip(Transform):
    """Mirror each image.

    Parameters
    ----------
    axis : {"horizontal", "vertical"}
        "horizontal" swaps left and right.

    Examples
    --------
    >>> Flip(p=1)(np.uint8([[[1, 2, 3]]]))
    array([[[3, 2, 1]]], dtype=uint8)
    """

    axis: str = parameter(one_of("horizontal", "vertical"), default="horizontal")
    p: float = parameter(CHANCE, default=0.5)

    def _steps(self, shape: Shape) -> list[Step]:
        return [Step("hflip" if self.axis == "horizontal" else "vflip", shape, self.p)]


@dataclass(eq=False)
class RandomCrop(Transform):
    """Cut a window from each image, with every offset equally likely.

    A skipped crop, and a model's ``predict``, take the centre.

    Parameters
    ----------
    height, width : int
        The window's size.
    padding : int
        Pixels added on each side first.

    Examples
    --------
    >>> RandomCrop(1, 2, p=0)(np.uint8([[[1, 2, 3, 4]]]))
    array([[[2, 3]]], dtype=uint8)
    """

    height: int = parameter(whole(1))
    width: int = parameter(whole(1))
    padding: int = parameter(whole(0), default=0)
    border: str = parameter(BORDER, default="constant")
    p: float = parameter(CHANCE, default=1.0)

    def _steps(self, shape: Shape) -> list[Step]:
        height, width, padding = int(self.height), int(self.width), int(self.padding)
        if height > shape[0] + 2 * padding or width > shape[1] + 2 * padding:
            check_layout(shape)  # the likelier mistake
            raise ValueError(
                f"A crop of {height} x {width} is larger than images of {shape[0]} x {shape[1]} "
                f"with a padding of {padding}."
            )
        top = (-padding, shape[0] + padding - height)
        left = (-padding, shape[1] + padding - width)
        return [Step("move", (height, width), self.p, top, left, self.border)]


@dataclass(eq=False)
class Zoom(Transform):
    """Scale each image about its centre, and keep its size.

    The interpolation is bilinear, and antialiased when shrinking.

    Parameters
    ----------
    factor : float or pair of float
        Above 1 magnifies. From 0.001 to 1000.

    Examples
    --------
    >>> Zoom(2)(np.uint8([[[0, 100, 200]]]))
    array([[[ 50, 100, 150]]], dtype=uint8)
    """

    factor: Amount = parameter(amount(real(0.001, 1000, "[]")), default=(0.8, 1.2))
    border: str = parameter(BORDER, default="constant")
    p: float = parameter(CHANCE, default=1.0)

    def _steps(self, shape: Shape) -> list[Step]:
        return [Step("zoom", shape, self.p, self.factor, border=self.border)]


@dataclass(eq=False)
class GaussianBlur(Transform):
    """Blur each image with a Gaussian filter, and keep its size.

    Parameters
    ----------
    sigma : float or pair of float
        The standard deviation in pixels, up to 1000. The filter ends at four times this.

    Examples
    --------
    >>> GaussianBlur(0.5)(np.uint8([[[0, 0, 100, 0, 0]]]))
    array([[[ 0, 11, 79, 11,  0]]], dtype=uint8)
    """

    sigma: Amount = parameter(amount(real(0, 1000, "[]")), default=(0.0, 2.0))
    border: str = parameter(BORDER, default="reflect")
    p: float = parameter(CHANCE, default=1.0)

    def _steps(self, shape: Shape) -> list[Step]:
        return [Step("blur", shape, self.p, self.sigma, border=self.border)]


def pyramid(images: ArrayLike, levels: int) -> list[Array]:
    """Return the Gaussian pyramid of a stack of images, as a list of `levels` stacks (at most 32).

    The first is the input. Each later one is the one before, blurred with a sigma of 1 and halved
    about its centre. Odd sizes round up, and borders reflect.

    Examples
    --------
    >>> [level.shape for level in pyramid(np.zeros((5, 28, 20)), 4)]
    [(5, 28, 20), (5, 14, 10), (5, 7, 5), (5, 4, 3)]
    """
    whole(1, MOST_LEVELS).check(levels, "levels", "pyramid")
    stack = check_images(images)
    check_layout(stack.shape[1:])
    if stack.dtype not in (np.uint8, np.float32):
        stack = run([], stack)  # an empty plan only converts
    result = [stack]
    while len(result) < levels:
        size = tuple((length + 1) // 2 for length in result[-1].shape[1:3])
        result.append(run([Step("halve", size, 1, border="reflect")], result[-1]))
    return result
