"""The kernels of `standardize`, beside NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastnn._core.nn.targets import raw_targets, standardized_targets
from fastnn._core.nn.units import constant_columns, input_units, plain_units, summary_with


def summary_of(rows, weights=None):
    rows = rows.astype(float)
    weights = np.ones(len(rows)) if weights is None else weights
    mean, count = np.average(rows, 0, weights), np.full(rows.shape[1], weights.sum())
    squares, zeros = weights @ (rows - mean) ** 2, weights @ (rows == 0)
    return np.array([count, mean, squares, rows.min(axis=0), rows.max(axis=0), zeros])


@pytest.mark.parametrize("shape", [(2, 1), (3, 37), (700, 5), (40, 600)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("held", [np.asarray, np.asfortranarray])
def test_a_summary_has_numpys_moments(shape, dtype, held):
    rng = np.random.default_rng(0)
    rows = ((50 + 9 * rng.normal(size=shape)) * (rng.random(shape) < 0.8)).astype(dtype)
    weights = rng.random(shape[0]) + 0.1
    first = summary_of(rows[:1], weights[:1])
    summary, largest = summary_with(first, held(rows[1:]), weights[1:], False)
    assert_allclose(summary, summary_of(rows, weights), rtol=1e-10, atol=1e-9)
    assert largest == np.abs(rows[1:]).max()
    assert_array_equal(first, summary_of(rows[:1], weights[:1]))


def test_a_tamed_outlier_counts_as_four_scales():
    rows = np.random.default_rng(0).uniform(size=(100, 11))
    rows[:, 0] = 3  # a constant column has no scale to go by
    summary, largest = summary_with(summary_of(rows), np.full((1, 11), -1e6), None, True)
    tamed = np.r_[-1e6, (rows.mean(axis=0) - 4 * rows.std(axis=0))[1:]]
    assert_allclose(summary, summary_of(np.vstack([rows, tamed])))
    assert largest == 1e6


@pytest.mark.parametrize(("is_stream", "share"), [(False, 1 / 4), (True, 1 / 16)])
@pytest.mark.parametrize(("width", "shift"), [(9, 0), (40, 0), (40, 5)])
def test_the_rule_for_inputs(is_stream, share, width, shift):
    rng = np.random.default_rng(0)
    rows = (shift + rng.normal(size=(500, width))) * rng.permutation(np.geomspace(0.1, 99, width))
    rows[:, 0] = 3 * (np.arange(500) < 3)
    scale = np.maximum(rows.std(axis=0), np.ptp(rows, axis=0) * np.r_[1 / 2, [share] * (width - 1)])
    if width > 16 and not shift:
        scale[1:] = np.maximum(scale, np.sort(scale)[-16])[1:]
    offset, factor = input_units(
        summary_of(rows), is_stream=is_stream, is_sparse=False, may_leave=True
    )
    assert_allclose([offset, 1 / factor], [np.r_[0, rows.mean(axis=0)[1:]], scale])
    offset, factor = plain_units(summary_of(rows), is_sparse=False)
    assert_allclose([offset, 1 / factor], [rows.mean(axis=0), rows.std(axis=0)])


def test_rounding_is_not_variation():
    rows = np.array([[0.3, 20240101, 5, 1], [float(np.float32(0.3)), 20240102, 5, 1 + 1e-9]])
    assert constant_columns(summary_of(rows))[:3].tolist() == [True, False, True]


@pytest.mark.parametrize(("mean", "dtype"), [(5, np.float32), (1.7e9, np.float64)])
def test_targets_go_there_and_back(mean, dtype):
    offset, factor = np.full(3, mean, float), np.array([0.1, 1, 7])
    y = mean + np.random.default_rng(0).normal(size=(19, 3))
    standard = standardized_targets(y, offset, factor)
    assert_array_equal(standard, np.float32((y - offset) * factor))
    back = raw_targets(standard, offset, factor)
    assert back.dtype == dtype
    assert_allclose(back, y, rtol=0, atol=1e-6)
    assert raw_targets(np.ones((1, 3), np.float32), None, 1e-300 * factor) is None
