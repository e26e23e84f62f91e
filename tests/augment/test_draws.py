"""The distributions of the draws, and what they may depend on."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from augment_reference import random_images, unit
from numpy.testing import assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_limits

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
)

RARE = 1e-4  # the p-value below which a distribution is refused
STEPS = [
    Shift(x=(-3, 3), y=(-3, 3)),
    Flip(),
    RandomCrop(18, 23, padding=2),
    GaussianNoise(),
    SaltAndPepper(),
    ColorJitter(),
    Zoom(),
    GaussianBlur(),
]
EVERYTHING = Compose(STEPS)
both_dtypes = pytest.mark.parametrize("dtype", [np.uint8, np.float32])


def copies(image, n, dtype=np.float32):
    image = np.asarray(image, dtype)
    return np.broadcast_to(image, (n, *image.shape))


def assert_equally_often(values, expected):
    found, counts = np.unique(values, return_counts=True)
    assert found.tolist() == list(expected)
    assert stats.chisquare(counts).pvalue > RARE


def assert_uniform(values, low, high):
    assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > RARE


def assert_chance(events, chance):
    assert stats.binomtest(int(events.sum()), events.size, chance).pvalue > RARE


def test_all_nine_crops_come_equally_often():
    crops = RandomCrop(2, 2)(copies(np.arange(16).reshape(4, 4), 9000, np.uint8), seed=0)
    assert_equally_often(crops[:, 0, 0], [0, 1, 2, 4, 5, 6, 8, 9, 10])


def test_padded_crops_reach_every_offset():
    crops = RandomCrop(3, 3, padding=1)(copies(np.pad([[1]], 1), 9000), seed=0)
    assert_equally_often(crops.reshape(-1, 9).argmax(axis=1), range(9))


def test_shifts_include_both_ends_and_are_independent():
    moved = Shift(x=(-1, 2), y=(-2, 0))(copies(np.pad([[1]], 2), 12000), seed=0)
    places = [5 * y + x for y in (0, 1, 2) for x in (1, 2, 3, 4)]
    assert_equally_often(moved.reshape(-1, 25).argmax(axis=1), places)


def test_jitter_factors_are_uniform_and_independent():
    pixels = ColorJitter((0.5, 1.5), (0.2, 2))(copies([[[0.4, 0.3, 0.2]]], 5000), seed=0)[:, 0, 0]
    brightness, saturation = pixels[:, 0] / 0.4, (1 - pixels[:, 2] / pixels[:, 0]) / 0.5
    assert_uniform(brightness, 0.2, 2)
    assert_uniform(saturation, 0.5, 1.5)
    assert stats.pearsonr(brightness, saturation).pvalue > RARE


def test_zoom_factors_and_sigmas_are_uniform():
    ramps = Zoom((1, 3))(copies([[0, 0.5, 1]], 5000), seed=0)[:, 0]
    assert_uniform(0.5 / (ramps[:, 2] - 0.5), 1, 3)
    dots = GaussianBlur((1, 3))(copies(np.eye(1, 41, 20), 5000), seed=0)[:, 0]
    assert_uniform(np.sqrt(dots @ np.arange(-20, 21) ** 2), 1, 3)


@pytest.mark.parametrize("size", [1, 7, 33, 100])
def test_noise_is_normal_and_independent(size):
    noise = (GaussianNoise(0.05)(copies(np.full((1, size), 0.5), 20000), seed=0)[:, 0] - 0.5) / 0.05
    assert stats.kstest(noise.ravel()[:500_000], stats.norm.cdf).pvalue > RARE
    assert_chance(np.abs(noise) > 3.5, 2 * stats.norm.sf(3.5))
    assert np.abs(noise.std(axis=0) - 1).max() < 0.03
    with_next_image = np.hstack([noise[:-1], noise[1:]])
    for values in with_next_image, with_next_image**2:
        assert np.abs(np.corrcoef(values.T) - np.eye(2 * size)).max() < 0.04


@pytest.mark.parametrize("std", [0.002, 0.05])
def test_noise_keeps_the_mean_of_mid_grey(std):
    noisy = GaussianNoise(std)(np.full((100, 32, 32, 3), 128, np.uint8), seed=0)
    assert noisy.mean() == pytest.approx(128, abs=4 * noisy.std() / np.sqrt(noisy.size))
    assert noisy.std() == pytest.approx(np.sqrt((255 * std) ** 2 + 1 / 12), rel=0.02)


@both_dtypes
def test_noise_clips_and_does_not_wrap(dtype):
    ends = copies([[0, 255 if dtype is np.uint8 else 1]], 5000, dtype)
    dark, light = unit(GaussianNoise(0.1)(ends, seed=0))[:, 0].T
    assert 0 == dark.min() < dark.max() < 0.5 < light.min() < light.max() == 1


@both_dtypes
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("amount", [1e-300, 0.001, 0.02, 0.7, 1])
def test_specks_are_whole_pixels_anywhere(dtype, channels, amount):
    grey = np.full((4000, 7, 9, channels), 100 if dtype is np.uint8 else 0.4, dtype)
    result = SaltAndPepper(amount)(grey, seed=0)
    assert (result == result[..., :1]).all()
    hit, value = (result != grey)[..., 0], unit(result[..., 0])
    for events in hit, hit[:, 0, 0], hit[:, -1, -1]:
        assert_chance(events, amount)
    assert_chance(hit[:, :, 0:8:2] & hit[:, :, 1:8:2], amount**2)
    assert_chance(value == 0, amount / 2)
    assert_chance(value == 1, amount / 2)


@pytest.mark.parametrize(
    "transform",
    [
        Shift(x=1, y=0, p=0.3),
        Flip(p=0.3),
        GaussianNoise(p=0.3),
        SaltAndPepper(1, p=0.3),
        ColorJitter(p=0.3),
        Zoom(p=0.3),
        GaussianBlur(1, p=0.3),
        Compose([Flip(p=1), Compose([Zoom()], p=0.5), GaussianNoise()], p=0.3),
        Compose([Compose([Zoom()], p=0.5)], p=0.6),
        Compose([Compose([Zoom()], p=0), Flip(p=0.3)]),
    ],
    ids=repr,
)
def test_p_is_the_chance_for_each_image(transform):
    images = random_images((5000, 4, 4), np.float32)
    assert_chance((transform(images, seed=0) != images).any(axis=(1, 2)), 0.3)


def test_steps_draw_independently():
    flips = Compose([Flip(), Flip("vertical")])(copies([[0, 1], [2, 3]], 4000, np.uint8), seed=0)
    assert_equally_often(flips[:, 0, 0], range(4))


def test_a_skipped_compose_still_crops():
    images = random_images((9, 6, 7), np.uint8)
    assert_array_equal(Compose([Flip(), RandomCrop(2, 3)], p=0)(images), images[:, 2:4, 2:5])


@both_dtypes
@pytest.mark.parametrize("transform", [*STEPS, EVERYTHING], ids=lambda t: type(t).__name__)
def test_a_draw_depends_on_the_key_and_the_index_alone(transform, dtype):
    images = random_images((300, 20, 21, 3), dtype)
    with threadpool_limits(1):
        expected = transform._draw(images, 5)
    rows = np.random.default_rng(0).integers(300, size=400)
    for threads in 2, 7:
        with threadpool_limits(threads):
            assert_array_equal(transform._draw(images, 5, rows), expected[rows])
    assert_array_equal(transform._draw(images[:7], 5), expected[:7])
    assert not np.array_equal(transform._draw(images, 6), expected)


def test_seeds():
    images = random_images((4, 20, 21), np.uint8)
    assert_array_equal(EVERYTHING(images, 3), EVERYTHING(images, seed=np.int64(3)))
    rng = np.random.default_rng(0)
    results = [EVERYTHING(images, seed) for seed in (rng, rng, 3, 4, None, None)]
    assert len({result.tobytes() for result in results}) == 6
    assert_array_equal(EVERYTHING(images, np.random.default_rng(0)), results[0])


def send_a_draw(queue):
    queue.put(EVERYTHING(np.full((200, 20, 21), 0.5)).sum(axis=0).tobytes())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_workers_draw_differently():
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    EVERYTHING(np.full((200, 20, 21), 0.5))  # starts the parent's threads
    workers = [context.Process(target=send_a_draw, args=(queue,), daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    assert queue.get(timeout=600) != queue.get(timeout=600)
    for worker in workers:
        worker.join()


def test_python_threads_get_the_serial_answers():
    images = random_images((100, 20, 21, 3), np.uint8)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda seed: EVERYTHING(images, seed), range(16)))
    assert_array_equal(results, [EVERYTHING(images, seed) for seed in range(16)])
