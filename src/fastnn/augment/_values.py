"""Transforms that change pixels where they are."""

from dataclasses import dataclass

from fastnn._common.rules import parameter, real
from fastnn.augment._base import CHANCE, Amount, Shape, Step, Transform, amount

FRACTION = amount(real(0, 1, "[]"))
FACTOR = amount(real(0, 1000, "[]"))


@dataclass(eq=False)
class GaussianNoise(Transform):
    """Add normal noise to each pixel and channel, and clip the sum to the range.

    Parameters
    ----------
    std : float or pair of float
        The standard deviation, as a fraction of full scale for uint8 too: from 0 to 1.

    Examples
    --------
    >>> import numpy as np
    >>> noisy = GaussianNoise(0.1)(np.full((100, 28, 28), 0.5), seed=0)
    >>> print(f"{noisy.mean():.2f} {noisy.std():.2f}")
    0.50 0.10
    """

    std: Amount = parameter(FRACTION, default=0.05)
    p: float = parameter(CHANCE, default=1.0)

    def _steps(self, shape: Shape) -> list[Step]:
        return [Step("noise", shape, self.p, self.std)]


@dataclass(eq=False)
class SaltAndPepper(Transform):
    """Turn whole pixels black or white, each as likely as the other.

    Parameters
    ----------
    amount : float or pair of float
        The chance for each pixel.

    Examples
    --------
    >>> import numpy as np
    >>> np.unique(SaltAndPepper()(np.full((10, 28, 28), 99, np.uint8), seed=0))
    array([  0,  99, 255], dtype=uint8)
    """

    amount: Amount = parameter(FRACTION, default=0.02)
    p: float = parameter(CHANCE, default=1.0)

    def _steps(self, shape: Shape) -> list[Step]:
        return [Step("salt_and_pepper", shape, self.p, self.amount)]


@dataclass(eq=False)
class ColorJitter(Transform):
    """Change the contrast: scale S and V of HSV, each up to full scale, and keep the hue.

    Images have three channels, in any order, or are grey and have V only.

    Parameters
    ----------
    saturation, brightness : float or pair of float
        The factors of S and of V, from 0 to 1000.

    Examples
    --------
    >>> import numpy as np
    >>> ColorJitter(saturation=0.5, brightness=2)(np.uint8([[[[100, 50, 0]]]]))
    array([[[[200, 150, 100]]]], dtype=uint8)
    """

    saturation: Amount = parameter(FACTOR, default=(0.7, 1.3))
    brightness: Amount = parameter(FACTOR, default=(0.7, 1.3))
    p: float = parameter(CHANCE, default=1.0)

    def _steps(self, shape: Shape) -> list[Step]:
        if shape[2:] not in ((), (1,), (3,)):
            raise ValueError(f"ColorJitter needs images of 1 or 3 channels, got {shape[2]}.")
        return [Step("colour", shape, self.p, self.saturation, self.brightness)]
