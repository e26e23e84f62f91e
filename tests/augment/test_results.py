"""Each transform with fixed amounts, against an independent reference."""

from itertools import pairwise

import augment_reference as twin
import numpy as np
import pytest
from augment_reference import BORDERS, assert_matches, random_images, unit, with_clear_layout
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import rgb_to_hsv
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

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
    pyramid,
)

quick = settings(max_examples=100)
both_dtypes = pytest.mark.parametrize("dtype", [np.uint8, np.float32])
borders = st.sampled_from(BORDERS)


@st.composite
def stacks(draw, channels=((), (1,), (2,), (3,), (4,), (7,), (19,))):
    shape = (2, draw(st.integers(1, 40)), draw(st.integers(1, 70)))
    dtype = draw(st.sampled_from([np.uint8, np.float32]))
    shape = with_clear_layout(shape + draw(st.sampled_from(channels)))
    return random_images(shape, dtype, draw(st.integers(0, 99)))


@quick
@given(stacks(), st.integers(-90, 90), st.integers(-50, 50), borders)
def test_shift(images, x, y, border):
    assert_array_equal(Shift(x=x, y=y, border=border)(images), twin.shift(images, x, y, border))


@quick
@given(stacks())
def test_flip(images):
    assert_array_equal(Flip(p=1)(images), images[:, :, ::-1])
    assert_array_equal(Flip("vertical", p=1)(images), images[:, ::-1])


@quick
@given(stacks(), st.integers(0, 9), borders, st.data())
def test_crop_is_a_window_of_the_padded_image(images, padding, border, data):
    padded = twin.pad(images, padding, padding, border)
    height, width = (data.draw(st.integers(max(n - 6, 1), n)) for n in padded.shape[1:3])
    windows = np.lib.stride_tricks.sliding_window_view(padded[0], (height, width), axis=(0, 1))
    windows = np.moveaxis(windows, (-2, -1), (2, 3))
    crop = RandomCrop(height, width, padding, border)
    result = crop(images, seed=0)[0]
    assert any(np.array_equal(result, window) for row in windows for window in row)
    centre = windows[(windows.shape[0] - 1) // 2, (windows.shape[1] - 1) // 2]
    assert_array_equal(crop._centre(images)[0], centre)
    assert_array_equal(crop.set_params(p=0)(images)[0], centre)


@quick
@given(stacks(), st.floats(0, 3) | st.floats(0, 40), borders)
def test_blur(images, sigma, border):
    assert_matches(GaussianBlur(sigma, border)(images), twin.blur(unit(images), sigma, border))


@quick
@given(stacks(), st.floats(0.1, 1.5) | st.floats(1, 1000), borders)
def test_zoom(images, factor, border):
    assert_matches(Zoom(factor, border)(images), twin.zoom(unit(images), factor, border))


@both_dtypes
@pytest.mark.parametrize("factor", [1.1, 2, 3.7])
def test_magnifying_is_scipys_bilinear(dtype, factor):
    images = random_images((2, 21, 34), dtype)
    offset = np.array([0, 10, 16.5]) * (1 - 1 / factor)
    expected = ndimage.affine_transform(unit(images), [1, 1 / factor, 1 / factor], offset, order=1)
    assert_matches(Zoom(factor)(images), expected)


@quick
@given(stacks())
def test_pyramid(images):
    levels = pyramid(images, 4)
    assert len(levels) == 4 and levels[0] is images
    for larger, smaller in pairwise(levels):
        assert_matches(smaller, twin.halve(unit(larger)))


@quick
@given(stacks([(), (1,), (3,), (3,)]), st.floats(0, 4), st.floats(0, 4))
def test_color_jitter(images, saturation, brightness):
    images[0, 0, 0], images[1, 0, 0] = 0, images.max()  # black and grey have no hue
    expected = twin.jitter(unit(images), saturation, brightness)
    assert_matches(ColorJitter(saturation, brightness)(images), expected)


@quick
@given(stacks([(), (3,)]), st.data())
def test_compose_equals_its_steps_in_turn(images, data):
    choices = [
        Shift(x=2, y=-1, border="reflect"),
        Flip(p=1),
        Flip(p=0),
        RandomCrop(9, 50, padding=25, p=0),
        ColorJitter(1.2, 0.9),
        Zoom(0.7),
        GaussianBlur(1),
    ]
    steps = data.draw(st.lists(st.sampled_from(choices), max_size=6))
    expected = before = images.copy()
    for transform in steps:
        expected = transform(expected)
    assert_array_equal(Compose(steps)(images), expected, strict=True)
    assert_array_equal(Compose([Compose(steps[:2]), Compose(steps[2:])])(images), expected)
    assert_array_equal(images, before)


@both_dtypes
@pytest.mark.parametrize("channels", [(), (3,)])
def test_every_small_size_and_nothing_outside(dtype, channels):
    last_steps = [Zoom(), Flip(p=1), ColorJitter(), Shift(x=1, y=1), GaussianNoise()]
    for width in range(1, 71):
        for height in {1, 2, 16, width % 20 + 1}:
            images = random_images(with_clear_layout((1, height, width, *channels)), dtype)
            assert_array_equal(Flip(p=1)(images), images[:, :, ::-1])
            assert_matches(GaussianBlur(0.6)(images), twin.blur(unit(images), 0.6, "reflect"))
            pair = images.repeat(2, axis=0)
            for last in last_steps:  # the sanitizer sees a write past the last image
                assert_array_equal(last._draw(pair, 0)[:1], last._draw(images, 0))


@both_dtypes
@pytest.mark.parametrize("border", BORDERS)
def test_large_images(dtype, border):
    images = random_images((2, 131, 203, 3), dtype)
    assert_array_equal(Shift(x=-9, y=40, border=border)(images), twin.shift(images, -9, 40, border))
    assert_array_equal(Flip("vertical", p=1)(images), images[:, ::-1])
    assert_matches(Zoom(0.83, border)(images), twin.zoom(unit(images), 0.83, border))


@pytest.mark.parametrize(
    ("dtype", "shape"), [(np.uint8, (4400, 37, 29, 3)), (np.float32, (9, 301, 523, 3))]
)
def test_results_too_large_for_the_cache(dtype, shape):
    """These are written another way, which a third of the images is too small for."""
    images = random_images(shape, dtype)
    shifts = [Shift(x=(-40, 40), y=(-40, 40), border=border) for border in BORDERS]
    thirds = np.array_split(np.arange(len(images)), 3)
    crop = RandomCrop(shape[1] - 1, shape[2] + 2, padding=3)
    for transform in [*shifts, crop, Flip(), Flip("vertical"), Compose([Flip(), shifts[0]])]:
        parts = [transform._draw(images, 0, rows) for rows in thirds]
        assert np.array_equal(transform._draw(images, 0), np.concatenate(parts))


def test_zoom_is_exact_far_from_the_corner():
    ramp = np.tile(np.float32([0, 1]), (1, 1, 500_000))
    places = (np.arange(10**6) - 499_999.5) / 1.01 + 499_999.5
    assert_matches(Zoom(1.01)(ramp), np.interp(places, np.arange(10**6), ramp[0, 0])[None, None])


def test_shift_moves_along_the_width_of_a_non_square_image():
    image = np.uint8([[[1, 2, 3], [4, 5, 6]]])
    assert Shift(x=1, y=0)(image).tolist() == [[[0, 1, 2], [0, 4, 5]]]


@both_dtypes
def test_neutral_amounts_give_the_input(dtype):
    images = random_images((3, 9, 11, 3), dtype)
    steps = [ColorJitter(1, 1), Zoom(1), GaussianBlur(0), GaussianNoise(0), SaltAndPepper(0)]
    result = Compose([*steps, Shift(x=0, y=0), RandomCrop(9, 11)])(images)
    assert_array_equal(result, images)
    assert not np.shares_memory(result, images)


def test_color_jitter_keeps_the_hue():
    images = random_images((50, 8, 8, 3), np.float32)
    before, after = rgb_to_hsv(images), rgb_to_hsv(ColorJitter((0.3, 5), (0.3, 5))(images, seed=0))
    assert_allclose((after[..., 0] - before[..., 0] + 0.5) % 1, 0.5, atol=1e-4)


@pytest.mark.parametrize("phase", range(4))
def test_shrunken_stripes_are_their_mean(phase):
    stripes = np.tile(np.roll(np.float32([1, 0, 0, 0]), phase), (1, 64, 16))
    assert_allclose(Zoom(0.25)(stripes)[0, 26:38, 26:38], 0.25, atol=1e-6)
    assert_allclose(pyramid(stripes, 3)[2][0, :, 3:-3], 0.25, atol=1e-6)


@pytest.mark.parametrize("size", [(32, 32), (33, 33), (32, 41)])
def test_a_centred_dot_stays_centred(size):
    dot = np.zeros((1, *size), np.float32)
    dot[0, (size[0] - 1) // 2 : size[0] // 2 + 1, (size[1] - 1) // 2 : size[1] // 2 + 1] = 1
    for result in [Zoom(0.25)(dot), Zoom(1.7)(dot), GaussianBlur(2)(dot), *pyramid(dot, 3)]:
        centre = (np.array(result.shape[1:]) - 1) / 2
        assert_allclose(ndimage.center_of_mass(result[0]), centre, atol=1e-4)


@pytest.mark.parametrize("border", BORDERS)
def test_images_smaller_than_the_shift_or_the_filter(border):
    images = random_images((2, 1, 3), np.float32)
    far = 2**31 - 1  # 3 past a multiple of 4, the period of the reflection
    assert_array_equal(Shift(x=far, y=0, border=border)(images), twin.shift(images, 7, 0, border))
    assert_matches(GaussianBlur(1000, border)(images), twin.blur(unit(images), 1000, border))
    assert_matches(Zoom(0.001, border)(images), twin.zoom(unit(images), 0.001, border))


@both_dtypes
def test_white_stays_in_range_and_white(dtype):
    white = np.full((200, 9, 9, 3), 255 if dtype is np.uint8 else 1, dtype)
    result = Compose([Zoom((0.3, 3), "edge"), GaussianBlur((0, 5))])(white, seed=0)
    assert_matches(result, unit(white))
