import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnn._core.gemm.gemm import matmul


def poisoned(values, order):
    """The values inside a border of NaN, which shows any read outside them."""
    frame = np.full((values.shape[0] + 2, values.shape[1] + 2), np.nan, np.float32, order=order)
    frame[1:-1, 1:-1] = values
    return frame[1:-1, 1:-1]


def check(rows, depth, columns, density, orders, repeats=1):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(rows, depth)) * (rng.random((rows, depth)) < density)
    a = a.repeat(repeats, axis=0)[:rows] * rng.normal(1, 0.1, (rows, depth))
    a, b = poisoned(a, orders[0]), poisoned(rng.normal(size=(depth, columns)), orders[1])
    result = matmul(a, b)
    assert_allclose(result, a.astype(float) @ b.astype(float), atol=1e-6 * depth + 1e-6)
    assert_array_equal(result, matmul(a, b, skip_zeros=False))
    assert_array_equal(result[-1:], matmul(a[-1:], b))
    mixed = matmul(a, b, mixed=True)
    assert_allclose(mixed, reference.mixed_matmul(a, b), atol=2e-6 * depth**0.5, rtol=1e-6)
    assert_allclose(mixed, result, atol=3e-3 * depth**0.5)
    assert_array_equal(mixed[-1:, -1:], matmul(a[-1:], b[:, -1:], mixed=True))


ORDERS = ["CC", "CF", "FC", "FF"]


@pytest.mark.parametrize("orders", ORDERS)
def test_every_small_shape(orders):
    for rows in range(1, 21):
        for columns in range(1, 71):
            check(rows, 71 - columns, columns, 0.2, orders)


@settings(max_examples=100)
@given(
    st.integers(1, 700),
    st.integers(1, 300),
    st.integers(1, 300),
    st.sampled_from([0, 0.1, 0.5, 1]),
    st.sampled_from(ORDERS),
)
def test_skipping_zeros_keeps_the_bits(rows, depth, columns, density, orders):
    check(rows, depth, columns, density, orders)


@pytest.mark.parametrize("orders", ORDERS)
@pytest.mark.parametrize("columns", [44, 48, 52, 65, 80, 88, 96, 100, 128, 190])
def test_neighbouring_rows_with_the_same_zeros(orders, columns):
    check(101, 150, columns, 0.3, orders, repeats=4)


@settings(max_examples=60)
@given(
    st.integers(1, 400), st.integers(1, 300), st.integers(1, 600), st.sampled_from([0, 0.1, 0.5])
)
def test_skipping_the_zeros_of_b_gives_identical_results(rows, depth, columns, density):
    rng = np.random.default_rng(0)
    b = rng.normal(size=(depth, columns)) * (rng.random((depth, columns)) < density)
    a, b = poisoned(rng.normal(size=(rows, depth)), "F"), poisoned(b, "C")
    assert_array_equal(matmul(a, b), matmul(a, b, skip_zeros=False))
    assert_allclose(matmul(a, b), a.astype(float) @ b.astype(float), atol=1e-6 * depth + 1e-6)


@pytest.mark.parametrize("sparse_operand", ["a", "b"])
def test_it_skips_the_zeros_of_the_sparser_operand(sparse_operand):
    """A term that is multiplied shows as NaN, since 0 times infinity is NaN."""
    a, b = (np.ones((192, 256), np.float32) for _ in range(2))
    zeros, other = (a, b) if sparse_operand == "a" else (b, a)
    zeros[np.arange(192) % 5 > 0], other[1] = 0, np.inf
    assert_array_equal(matmul(a.T, b), 39)


def test_depth_beyond_the_kept_masks():
    check(20, 4200, 260, 0.2, "CC")


@pytest.mark.parametrize("orders", ORDERS)
@pytest.mark.parametrize("size", [1e-18, 1, 1e18])
def test_mixed_sums_of_the_largest_terms_do_not_overflow(orders, size):
    a, b = np.full((7, 256), size), np.full((256, 9), -size)
    result = matmul(poisoned(a, orders[0]), poisoned(b, orders[1]), mixed=True)
    assert_allclose(result, a @ b, rtol=1e-6)


@pytest.mark.parametrize("orders", ORDERS)
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_mixed_rounding_hides_no_value_that_is_not_finite(orders, value):
    for k in range(19):
        a, b = np.ones((20, 19)), np.ones((19, 20))
        a[3, k] = b[k, 17] = value
        result = matmul(poisoned(a, orders[0]), poisoned(b, orders[1]), mixed=True)
        assert_array_equal(np.isfinite(result), np.isfinite(a[:, k, None] + b[k]))
