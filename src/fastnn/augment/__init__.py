"""Random changes to a stack of images, a whole batch in each call.

Each transform takes ``p``, its chance for each image. Amounts are fractions of full scale. A pair
is a range to draw from uniformly, and one number is fixed.

Examples
--------
>>> import numpy as np
>>> from fastnn.augment import Compose, Flip, RandomCrop
>>> augment = Compose([RandomCrop(28, 28, padding=2), Flip()])
>>> augment(np.zeros((100, 32, 32, 3), np.uint8), seed=0).shape
(100, 28, 28, 3)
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
