"""Inputs of every form, refusals, parameters and stored state."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
import skops.io
from augment_reference import random_images
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GridSearchCV

from fastnn import PCA, MLPClassifier
from fastnn._core.image import augment as core
from fastnn.augment import (
    ColorJitter,
    Compose,
    Flip,
    GaussianBlur,
    GaussianNoise,
    RandomCrop,
    SaltAndPepper,
    Shift,
    Zoom,
    check_images,
    pyramid,
)
from fastnn.augment._base import Step

MOVES = [Shift(x=(-2, 2), y=np.array([0, 1])), Flip(), RandomCrop(9, 12, padding=1)]
CHANGES = [GaussianNoise(), SaltAndPepper(), ColorJitter(), Zoom(), GaussianBlur()]
EVERYTHING = Compose([Compose(MOVES, p=0.9), *CHANGES])
IMAGES = random_images((6, 10, 13, 3), np.float32)
ENTRIES = [Flip(), RandomCrop(1, 1), EVERYTHING, check_images, lambda images: pyramid(images, 2)]

LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1, ::-1, ::-1],
    "window": lambda a: a[::2, 1:, 1:],
    "channels first": lambda a: np.moveaxis(np.moveaxis(a, 3, 1).copy(), 1, 3),
    "one channel": lambda a: a[..., 1],
    "broadcast": lambda a: np.broadcast_to(a[:1, :, :, :1], a.shape),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": lambda a: np.frombuffer(b" " + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "plain": lambda a: a,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64, np.longdouble])
def test_any_layout_gives_the_clean_result(dtype, layout):
    images = LAYOUTS[layout](random_images(IMAGES.shape, dtype))
    clean = np.ascontiguousarray(images, np.uint8 if dtype is np.uint8 else np.float32)
    for transform in EVERYTHING, Compose([]), GaussianNoise(), Compose([GaussianNoise(), Flip()]):
        assert_array_equal(transform(images, 1), transform(clean, 1), strict=True)
    for level, expected in zip(pyramid(images, 2), pyramid(clean, 2), strict=True):
        assert_array_equal(level, expected, strict=True)


def test_lists_memory_maps_and_empty_stacks(tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    mapped = np.load(tmp_path / "images.npy", mmap_mode="r")
    assert np.shares_memory(check_images(mapped), mapped)
    for images in mapped, IMAGES.tolist(), list(IMAGES):
        assert_array_equal(EVERYTHING(images, 0), EVERYTHING(IMAGES, 0))
    assert EVERYTHING(IMAGES[:0]).shape == (0, 9, 12, 3)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[0, 0], r"shape \(n, height, width\).*got \(13, 3\)"),
        (IMAGES[None], r"got \(1, 6, 10, 13, 3\)"),
        (IMAGES.astype(np.int64), "got dtype int64"),
        (IMAGES.astype(bool), "got dtype bool"),
        (IMAGES.astype(complex), "got dtype complex128"),
        (np.round(IMAGES * 16), r"\[0, 1\].* from 0.0 to 16.0"),
        (np.round(IMAGES * 255).astype(np.float64), r"\[0, 1\].* from 0.0 to 255.0"),
    ],
)
def test_wrong_images_are_named(entry, images, message):
    with pytest.raises(ValueError, match=message):
        entry(images)


MISTAKEN_LAYOUTS = [
    ((6, 3, 32, 32), r"np\.moveaxis\(images, 1, -1\)"),
    ((6, 1, 28, 28), r"np\.moveaxis\(images, 1, -1\)"),
    ((20, 30, 3), r"image\[None\]"),
    ((20, 30, 4), r"image\[None\]"),
]


@pytest.mark.parametrize("entry", [*MOVES, *CHANGES, EVERYTHING, ENTRIES[-1]])
@pytest.mark.parametrize(("shape", "remedy"), MISTAKEN_LAYOUTS)
def test_channels_first_and_one_photo_are_refused_with_the_remedy(entry, shape, remedy):
    with pytest.raises(ValueError, match=remedy):
        entry(random_images(shape, np.uint8))


@pytest.mark.parametrize("transform", MOVES)
@pytest.mark.parametrize("preprocess", [None, PCA(2)])
@pytest.mark.parametrize(("shape", "remedy"), MISTAKEN_LAYOUTS)
def test_a_network_refuses_to_augment_those_too(transform, preprocess, shape, remedy):
    model = MLPClassifier(augment=transform, preprocess=preprocess)
    with pytest.raises(ValueError, match=remedy):
        model.fit(random_images(shape, np.uint8), np.arange(shape[0]) % 2)
    assert not hasattr(model, "coefs_")


def test_the_remedies_flip_left_and_right():
    flip = Flip(p=1)
    batch, photo = random_images((6, 3, 8, 9), np.uint8), random_images((8, 9, 3), np.uint8)
    assert_array_equal(np.moveaxis(flip(np.moveaxis(batch, 1, -1)), -1, 1), batch[..., ::-1])
    assert_array_equal(flip(photo[None])[0], photo[:, ::-1])
    assert_array_equal(flip(photo[..., None])[..., 0], photo[..., ::-1])


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -1e-30, np.nextafter(np.float32(1), 2)])
@pytest.mark.parametrize("shape", [(3, 10, 13, 3), (3, 70, 101, 3)])
def test_one_value_out_of_range_is_found_anywhere(shape, value):
    images = np.zeros(shape, np.float32)
    for place in [*range(0, images.size, images.size // 17), images.size - 1]:
        images.flat[place] = value
        for entry in [*ENTRIES, Shift(x=5, y=-20), Flip("vertical", p=1), Flip(p=0), *CHANGES]:
            with pytest.raises(ValueError, match=r"must be in \[0, 1\]"):
                entry(images)
        images.flat[place] = 0


def test_the_ends_of_the_range_pass():
    assert Flip(p=1)(np.float32([[[-0.0, 0, 1] * 99]])).tolist() == [[[1, 0, 0] * 99]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Shift(x=0.5, y=0), "'x' parameter of Shift"),
        (lambda: Shift(x=0, y=(2, 1)), "'y' parameter of Shift"),
        (lambda: Shift(x=0, y=2**70), "'y' parameter of Shift"),
        (lambda: Shift(x=0, y=0, border="wrap"), "'border'"),
        (lambda: Flip(1), "'axis'"),
        (lambda: Flip(p=1.5), "'p'"),
        (lambda: RandomCrop(0, 1), "'height'"),
        (lambda: RandomCrop(1, 1, padding=-1), "'padding'"),
        (lambda: RandomCrop(13, 2, padding=1)(IMAGES), "13 x 2 is larger than images of 10 x 13"),
        (lambda: Compose([RandomCrop(4, 4), RandomCrop(4, 5)])(IMAGES), "images of 4 x 4"),
        (lambda: RandomCrop(10**6, 10**6, 10**6)(IMAGES), "got 1000000 x 1000000 x 3"),
        (lambda: GaussianNoise(25), "'std'"),
        (lambda: GaussianNoise(np.nan), "'std'"),
        (lambda: SaltAndPepper((0, 0.1, 0.2)), "'amount'"),
        (lambda: ColorJitter(brightness=(-1, 1)), "'brightness'"),
        (lambda: ColorJitter()(np.zeros((1, 2, 2, 4))), "1 or 3 channels, got 4"),
        (lambda: Zoom(0), "'factor'"),
        (lambda: GaussianBlur(1e9), "'sigma'"),
        (lambda: Compose([Flip]), "'transforms'"),
        (lambda: Compose(Flip()), "'transforms'"),
        (lambda: Flip()(IMAGES, seed=-1), "'seed'"),
        (lambda: Flip()(IMAGES[:, :0]), "got 0 x 13 x 3"),
        (lambda: pyramid(IMAGES, 0), "'levels'"),
        (lambda: Flip()._draw(IMAGES, 0, np.array([6])), "Row 6"),
        (lambda: Flip()._draw(IMAGES, 0, np.array([-1])), "Row -1"),
        (lambda: Flip()._draw(IMAGES.astype(int), 0), "uint8 or floats"),
    ],
)
def test_impossible_requests_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "entry",
    [
        Step("zoom", (10, 13), 1, 0),
        Step("blur", (10, 13), 1, np.nan),
        Step("salt_and_pepper", (10, 13), 1, 2),
        Step("hflip", (10, 14), 1),
        Step("halve", (5, 7), 0),
    ],
)
def test_the_core_refuses_impossible_steps(entry):
    with pytest.raises(ValueError, match="Impossible step"):
        core.apply(IMAGES, [entry], 0, None, False)


def test_a_result_beyond_memory_is_refused():
    with pytest.raises(MemoryError):
        Flip()(np.broadcast_to(np.uint8(0), (10**9, 1000, 1000)))


@pytest.mark.huge
def test_more_than_two_billion_values():
    images = np.zeros((2**21 + 9, 32, 32), np.uint8)
    images[-1] = random_images((32, 32), np.uint8)
    assert_array_equal(Flip(p=1)(images)[-1], images[-1, :, ::-1])


def test_repr_and_equality():
    assert repr(Compose([Flip()])) == "Compose(transforms=[Flip(axis='horizontal', p=0.5)], p=1.0)"
    assert Zoom((1, 2)) == Zoom([1.0, 2.0]) != Zoom((1, 3))
    assert GaussianNoise(0.1) != SaltAndPepper(0.1)
    assert Compose([Flip()]) == Compose((Flip(),)) != Compose([Flip(p=1)])


def test_parameters_are_checked_again_when_used():
    transform = Compose([Zoom()])
    transform.transforms[0].factor = -1
    with pytest.raises(ValueError, match="'factor'"):
        transform(IMAGES)


def test_set_params_reaches_parts_and_changes_all_or_nothing():
    transform = clone(EVERYTHING)
    assert transform.set_params(**{"0__1__p": 0.1, "p": 0.2}) is transform
    assert (transform.get_params()["0__1__p"], transform.p, MOVES[1].p) == (0.1, 0.2, 0.5)
    before = clone(transform)
    for wrong in {"1__std": -1}, {"1__sigma": 1}, {"9__p": 1}, {"0__": 1}, {"q": 1}:
        with pytest.raises(ValueError, match="parameter"):
            transform.set_params(**{"p": 1, "2__p": 0} | wrong)
        assert transform == before


class Unchanged(BaseEstimator):
    def __init__(self, augment=None):
        self.augment = augment

    def fit(self, X):
        return self

    def score(self, X):
        return (self.augment(X, seed=0) == X).mean()


@pytest.mark.parametrize(("augment", "name"), [(Flip(), "p"), (Compose([Flip()]), "0__p")])
def test_grid_search(augment, name):
    search = GridSearchCV(Unchanged(augment), {f"augment__{name}": [1, 0]}, cv=2).fit(IMAGES)
    assert search.best_params_ == {f"augment__{name}": 0}
    assert augment.get_params()[name] == 0.5


def test_stored_transforms_draw_the_same(tmp_path):
    joblib.dump(EVERYTHING, tmp_path / "stored")
    stored = skops.io.dumps(EVERYTHING)
    for copy in [
        clone(EVERYTHING),
        pickle.loads(pickle.dumps(EVERYTHING)),
        joblib.load(tmp_path / "stored", mmap_mode="r"),
        skops.io.loads(stored, trusted=skops.io.get_untrusted_types(data=stored)),
    ]:
        assert copy == EVERYTHING
        assert_array_equal(copy(IMAGES, 0), EVERYTHING(IMAGES, 0))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"axis": "vertical", "p": 1}, "no format"),
        ({"axis": "vertical", "p": 1, "_format": 99}, "format 99"),
        ({"p": 1, "_format": 1}, "damaged"),
        ({"axis": "vertical", "p": "x", "_format": 1}, "'p'"),
    ],
)
def test_damaged_or_newer_state_is_refused(state, message):
    with pytest.raises(ValueError, match=message):
        Flip.__new__(Flip).__setstate__(state)


def test_importing_loads_no_scikit_learn():
    code = "import sys, fastnn.augment; assert not {'sklearn', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
