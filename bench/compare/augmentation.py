"""Each augmentation, and all in a row, on one thread. Every contender returns a new stack."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bench.benchmarks.augment import SHAPES, photos, transforms
from bench.compare.timing import Row, race

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # else importing it asks PyPI for its newest version
import albumentations as A
import cv2

# Writes one image's result into `out`, given two uniform numbers drawn beforehand.
Step = Callable[[np.ndarray, np.ndarray, float, float], object]


def albumentations_steps(size: int) -> dict[str, A.BasicTransform]:
    reach = (-(size // 8), size // 8)
    return {
        "Shift": A.Affine(translate_px=reach, interpolation=cv2.INTER_NEAREST, p=1),
        "Flip": A.HorizontalFlip(p=0.5),
        "RandomCrop": A.RandomCrop(size - size // 8, size - size // 8),
        "GaussianNoise": A.GaussNoise(std_range=(0.05, 0.05), p=1),
        "SaltAndPepper": A.SaltAndPepper(amount=(0.02, 0.02), p=1),
        "ColorJitter": A.ColorJitter((0.7, 1.3), (1, 1), (0.7, 1.3), (0, 0), p=1),
        "Zoom": A.Affine(scale=(0.8, 1.2), keep_ratio=True, p=1),
        "GaussianBlur": A.GaussianBlur(blur_limit=0, sigma_limit=(0, 2), p=1),
    }


def opencv_steps(size: int, dtype: str) -> dict[str, Step]:
    """The quickest forms found. Zoom has no antialiasing and whole-pixel margins."""
    reach, white = size // 8, 255 if dtype == "uint8" else 1
    rng = np.random.default_rng(0)
    ramp = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 256, 3)

    def shift(image, out, u, v):
        x, y = int(u * (2 * reach + 1)) - reach, int(v * (2 * reach + 1)) - reach
        top, bottom, left, right = max(y, 0), max(-y, 0), max(x, 0), max(-x, 0)
        kept = image[bottom : len(image) - top, right : len(image) - left]
        cv2.copyMakeBorder(kept, top, bottom, left, right, cv2.BORDER_CONSTANT, out)

    def flip(image, out, u, v):
        if u < 0.5:
            cv2.flip(image, 1, out)
        else:
            out[...] = image

    def crop(image, out, u, v):
        top, left = int(u * (reach + 1)), int(v * (reach + 1))
        out[...] = image[top : top + len(out), left : left + len(out)]

    def noise(image, out, u, v):
        draws = np.empty(image.shape, np.int16 if white == 255 else np.float32)
        cv2.randn(draws.reshape(len(image), -1), 0, 0.05 * white)
        cv2.add(image, draws, out, dtype=cv2.CV_8U if white == 255 else cv2.CV_32F)
        if white == 1:
            out.clip(0, 1, out)

    def specks(image, out, u, v):
        out[...] = image
        pixels = out.reshape(-1, 3)
        places = (rng.random(round(0.02 * len(pixels))) * len(pixels)).astype(np.intp)
        pixels[places[::2]], pixels[places[1::2]] = 0, white

    def jitter(image, out, u, v):
        hsv, factors = cv2.cvtColor(image, cv2.COLOR_RGB2HSV), (1, 0.7 + 0.6 * u, 0.7 + 0.6 * v, 0)
        if white == 255:
            cv2.LUT(hsv, cv2.multiply(ramp, factors), hsv)
        else:
            cv2.min(cv2.multiply(hsv, factors, hsv), (360, 1, 1, 0), hsv)
        cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, out)

    def zoom(image, out, u, v):
        length = len(image)
        if u < 0.5:
            margin = round(length * (0.5 - u) * 0.2)
            small = cv2.resize(image, (length - 2 * margin,) * 2)
            cv2.copyMakeBorder(small, margin, margin, margin, margin, cv2.BORDER_CONSTANT, out)
        else:
            margin = round(length * (1 - 1 / (0.8 + 0.4 * u)) / 2)
            middle = image[margin : length - margin, margin : length - margin]
            cv2.resize(middle, (length, length), out)

    def blur(image, out, u, v):
        cv2.GaussianBlur(image, (0, 0), 2 * u + 1e-9, out)

    steps = shift, flip, crop, noise, specks, jitter, zoom, blur
    return dict(zip(albumentations_steps(size), steps, strict=True))


def with_opencv(images: np.ndarray, steps: list[Step], shapes: list[tuple]) -> Callable:
    between = [np.empty(shape, images.dtype) for shape in shapes[:-1]]
    rng = np.random.default_rng(0)

    def one_step() -> np.ndarray:
        result, step = np.empty((len(images), *shapes[-1]), images.dtype), steps[0]
        draws = rng.random((len(images), 2)).tolist()
        for image, out, (u, v) in zip(images, result, draws, strict=True):
            step(image, out, u, v)
        return result

    def in_a_row() -> np.ndarray:
        result = np.empty((len(images), *shapes[-1]), images.dtype)
        draws = rng.random((len(images), len(steps), 2)).tolist()
        for image, last, pairs in zip(images, result, draws, strict=True):
            for step, out, (u, v) in zip(steps, [*between, last], pairs, strict=True):
                step(image, out, u, v)
                image = out
        return result

    return in_a_row if between else one_step


def case(name: str, shape: tuple[int, ...], dtype: str) -> Row:
    images, size = photos(shape, dtype), shape[1]
    ours = transforms(size)[name]
    theirs, opencv = albumentations_steps(size), opencv_steps(size, dtype)
    names = list(theirs) if name == "All in a row" else [name]
    peer = A.Compose(list(theirs.values())) if len(names) > 1 else theirs[name]
    shapes, sample = [], images[:1]
    for each in names:
        sample = transforms(size)[each](sample)
        shapes.append(sample.shape[1:])
    peers = {
        "Albumentations": lambda: np.stack([peer(image=image)["image"] for image in images]),
        "OpenCV": with_opencv(images, [opencv[each] for each in names], shapes),
    }

    def check(result: np.ndarray) -> None:
        """The draws differ from OpenCV's, so compare how far each moves the pixels."""
        expected = peers["OpenCV"]()
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        start = images[:, : result.shape[1], : result.shape[2]].astype(np.float32)
        assert 0.5 < np.abs(result - start).mean() / np.abs(expected - start).mean() < 2

    cv2.setNumThreads(1)
    with threadpool_limits(1):
        return race(partial(ours, images, np.random.default_rng(0)), peers, check, finals=6)


TABLES = {
    f"Augmentation, {'×'.join(map(str, shape))} {dtype}, one thread": {
        name: partial(case, name, shape, dtype) for name in transforms(shape[1])
    }
    for shape in SHAPES
    for dtype in ("uint8", "float32")
}
