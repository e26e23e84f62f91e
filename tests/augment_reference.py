"""Float64 twins of the transforms with fixed amounts, on stacks scaled to [0, 1]."""

import numpy as np
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from scipy import ndimage

BORDERS = ["constant", "reflect", "edge"]
SCIPY_MODES = {"constant": "grid-constant", "reflect": "mirror", "edge": "nearest"}


def with_clear_layout(shape):
    """A stack's shape, changed where it would be taken for one photo or for channels first."""
    if len(shape) == 3 and shape[2] <= 4:
        return (*shape, 1)
    if len(shape) == 4 and shape[3] > 4:
        return (shape[0], max(shape[1], 5), *shape[2:])
    return shape


def random_images(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype) == np.uint8:
        return rng.integers(256, size=shape, dtype=np.uint8)
    return rng.random(shape).astype(dtype)


def unit(images):
    return images / 255 if images.dtype == np.uint8 else images.astype(np.float64)


def assert_matches(result, expected, atol=1e-5):
    """uint8 must be the expected value rounded, and floats must stay in range."""
    assert result.shape == expected.shape
    assert unit(result).min() >= 0 and unit(result).max() <= 1
    rounding = 0.5 / 255 if result.dtype == np.uint8 else 0
    np.testing.assert_allclose(unit(result), expected, rtol=0, atol=atol + rounding)


def pad(images, y, x, border):
    return np.pad(images, [(0, 0), (y, y), (x, x), (0, 0)][: images.ndim], mode=border)


def shift(images, x, y, border):
    top, left = abs(y) - y, abs(x) - x
    padded = pad(images, abs(y), abs(x), border)
    return padded[:, top : top + images.shape[1], left : left + images.shape[2]]


def blur(images, sigma, border):
    return ndimage.gaussian_filter(images, sigma, mode=SCIPY_MODES[border], axes=(1, 2))


def resample(images, size, step, kernel, border):
    """Weigh every padded pixel by its distance from each output's place in the source."""
    margin = int(max(size) * step + 5 * max(step, 1)) + 1
    for axis, outputs in enumerate(size, 1):
        length = images.shape[axis]
        places = (np.arange(outputs) - (outputs - 1) / 2) * step + (length - 1) / 2
        weights = kernel(np.abs(np.arange(-margin, length + margin) - places[:, None]))
        weights /= weights.sum(axis=1, keepdims=True)
        padded = pad(images, margin * (axis == 1), margin * (axis == 2), border)
        images = np.moveaxis(np.tensordot(weights, padded, (1, axis)), 0, axis)
    return images


def zoom(images, factor, border):
    def triangle(distance):
        return np.maximum(1 - distance * min(factor, 1), 0)

    return resample(images, images.shape[1:3], 1 / factor, triangle, border)


def halve(images):
    size = [(length + 1) // 2 for length in images.shape[1:3]]
    return resample(images, size, 2, lambda d: np.exp(-(d**2) / 2) * (d < 4.5), "reflect")


def jitter(images, saturation, brightness):
    if images.shape[3:] != (3,):
        return np.minimum(images * brightness, 1)
    return hsv_to_rgb(np.minimum(rgb_to_hsv(images) * [1, saturation, brightness], 1))
