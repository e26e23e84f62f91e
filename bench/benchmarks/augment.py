"""Each augmentation, all in a row, and the pyramid."""

import numpy as np
from sklearn.datasets import load_sample_image

from fastnn import augment

SHAPES = [(512, 32, 32, 3), (32, 224, 224, 3)]


def photos(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Windows of scikit-learn's sample photo."""
    photo, size = load_sample_image("china.jpg"), shape[1]
    corners = np.random.default_rng(0).integers(
        np.array(photo.shape[:2]) - size, size=(shape[0], 2)
    )
    images = np.stack([photo[top : top + size, left : left + size] for top, left in corners])
    return images if dtype == "uint8" else (images / 255).astype(dtype)


def transforms(size: int) -> dict[str, augment.Transform]:
    reach = size // 8
    steps = [
        augment.Shift(x=(-reach, reach), y=(-reach, reach)),
        augment.Flip(),
        augment.RandomCrop(size - reach, size - reach),
        augment.GaussianNoise(),
        augment.SaltAndPepper(),
        augment.ColorJitter(),
        augment.Zoom(),
        augment.GaussianBlur(),
    ]
    return {type(step).__name__: step for step in steps} | {"All in a row": augment.Compose(steps)}


class Augment:
    params = (list(transforms(32)), SHAPES, ["uint8", "float32"])
    param_names = ("transform", "shape", "dtype")

    def setup(self, name, shape, dtype):
        self.transform, self.images = transforms(shape[1])[name], photos(shape, dtype)

    def time_call(self, name, shape, dtype):
        self.transform(self.images, seed=0)

    def peakmem_call(self, name, shape, dtype):
        self.transform(self.images, seed=0)


class Pyramid:
    params = (SHAPES, ["uint8", "float32"])
    param_names = ("shape", "dtype")

    def setup(self, shape, dtype):
        self.images = photos(shape, dtype)

    def time_four_levels(self, shape, dtype):
        augment.pyramid(self.images, 4)
