"""Random changes to a stack of images, a whole batch in each call.

A stack has shape (n, height, width) or (n, height, width, channels), and holds uint8, or floats in
[0, 1]. uint8 gives uint8, and floats give float32.

Amounts are fractions of full scale. A pair is a range to draw from uniformly, and one number is
fixed.
"""

from fastnn.augment._base import Compose, Transform, check_images
from fastnn.augment._geometry import Flip, GaussianBlur, RandomCrop, Shift, Zoom, pyramid
from fastnn.augment._values import ColorJitter, GaussianNoise, SaltAndPepper

__all__ = [
    "ColorJitter",
    "Compose",
    "Flip",
    "GaussianBlur",
    "GaussianNoise",
    "RandomCrop",
    "SaltAndPepper",
    "Shift",
    "Transform",
    "Zoom",
    "check_images",
    "pyramid",
]
