from functools import reduce
from unittest.mock import patch

import numpy as np
import pytest
import reference_preprocessing as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag, lapack
from threadpoolctl import threadpool_info, threadpool_limits

from fastnn._common.blas import one_blas_thread
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.stats import products, tridiagonal
from fastnn._core.stats.axes import orient, uncorrelated_squares
from fastnn._core.stats.csr import scale_entries, scatter_times_vectors, stored_sums
from fastnn._core.stats.eigenvectors import largest_pairs
from fastnn._core.stats.extremes import column_extremes, offset_form, range_map
from fastnn._core.stats.moments import column_moments
from fastnn._core.stats.rescaling import rescale, whitening_factors
from fastnn._core.stats.tridiagonal64 import tridiagonal_form
from fastnn._core.stats.unit_range import divide_by_ranges
from fastnn.preprocessing._blocks import kernels_for
from fastnn.preprocessing._decomposition.eigen import eigenpairs
from fastnn.preprocessing._moments import Moments, moments_of

rng = np.random.default_rng(0)
always_sparse = patch("fastnn.preprocessing._moments.dense_if_small", lambda X: X)


def summed(add, side, X, mean, *arguments):
    sums = np.zeros((side, side))
    add(X, mean, sums, *arguments)
    products.mirror(sums)
    return sums


def scatter_by(kernels, X, mean, *columns):
    add = kernels.add_scatter_with_zeros if columns else kernels.add_scatter
    return summed(add, X.shape[1], X, mean, *columns)


def table(moments):
    return np.array([moments.count, moments.mean, moments.squares, moments.low, moments.high])


def fenced(values, order):
    """The same values, with infinity on every side."""
    return np.asarray(np.pad(values, 1, constant_values=np.inf), order=order)[1:-1, 1:-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_every_small_shape(dtype, order):
    kernels, eps = kernels_for(dtype), np.finfo(dtype).eps
    for width in range(1, 71):
        offset, scale, shift = rng.standard_normal((3, width))
        weights = rng.standard_normal((width, 71 - width), dtype)
        gain, bias = rng.uniform(-1, 1, (2, 71 - width))
        for rows in range(1, 21):
            X = fenced(rng.standard_normal((rows, width)).astype(dtype), order)
            exact, deviations = X.astype(np.float64), X - offset
            mean = exact.mean(axis=0)
            expected = [[rows] * width, mean, exact.var(axis=0) * rows, X.min(0), X.max(0)]
            assert np.abs(column_moments(X) - expected).max() < 1e-12
            assert np.array_equal(column_extremes(X)[:2], expected[3:])
            axes = np.ascontiguousarray(X)
            assert np.abs(uncorrelated_squares(axes, scale) - exact**2 @ scale).max() < 1e-12

            room = np.full((rows + 2, width), 7, dtype)
            assert rescale(X, room[1:-1], offset, scale, shift) == (False, False)
            assert np.abs(room[1:-1] - (deviations * scale + shift)).max() < 1e-5
            assert (room[[0, -1]] == 7).all()

            for matrix in weights, np.asfortranarray(weights):
                room = np.full((rows + 2, len(bias)), 7, dtype)
                assert kernels.project(X, room[1:-1], offset, matrix, gain, bias)
                assert np.abs(room[1:-1] - (deviations @ weights * gain + bias)).max() < 800 * eps
                assert (room[[0, -1]] == 7).all()

            scatter = scatter_by(kernels, X, offset)
            assert np.abs(scatter - deviations.T @ deviations).max() < 8000 * eps

            columns = rng.permutation(width)
            scatter = scatter_by(kernels, X, offset[columns], columns)
            expected = np.triu(exact[:, columns].T @ deviations[:, columns])
            assert np.abs(np.triu(scatter) - expected).max() < 8000 * eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [5, 54, 127, 128, 129])
@pytest.mark.parametrize("rows", [25, 257, 3001])
def test_each_path_of_a_product_gives_the_same_bits(dtype, width, rows):
    X, weights = np.split(rng.standard_normal((rows + width, width), dtype), [rows])
    kernels, zeros = kernels_for(dtype), np.zeros(width)
    expected, scatter = np.empty_like(X), scatter_by(kernels, X, zeros, np.arange(width))
    gain, bias = rng.uniform(-1, 1, (2, width))
    assert kernels.project(X, expected, None, weights, gain, bias)
    assert_allclose(expected, X @ weights * gain + bias, atol=1e-4)
    assert_allclose(scatter, X.T @ X, rtol=1e-5, atol=1e-3)
    # A wide product has blocks of its own, so its bits need not be those with zeros skipped.
    dense_scatter = scatter if width <= 128 else scatter_by(kernels, X, zeros)
    for threads, same in (1, X), (3, X), (2, np.asfortranarray(X)), (2, X[::-1].copy()[::-1]):
        out = np.empty_like(X)
        with threadpool_limits(threads, "openmp"):
            assert kernels.project(same, out, zeros, weights, gain, bias)
            assert_array_equal(scatter_by(kernels, same, zeros), dense_scatter)
        assert_array_equal(out, expected)
    X[-1, -1] = np.nan
    assert not kernels.project(X, out, zeros, weights, gain, bias)


@pytest.mark.parametrize(("dtype", "stored"), [("f4", "f4"), ("f8", "f4"), ("f8", "f8")])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("rows", "width", "count"), [(1, 700, 203), (5, 1001, 2), (47, 130, 131), (150, 90, 37)]
)
def test_a_matrix_is_read_where_it_lies(dtype, stored, order, rows, width, count):
    X, mean = rng.standard_normal((rows, width), dtype), rng.standard_normal(width)
    matrix = np.asarray(rng.standard_normal((width, count)), stored, order)
    gain, bias = rng.uniform(-1, 1, (2, count))
    project, results = kernels_for(X.dtype).project, np.empty((3, rows, count), dtype)
    for threads, out in enumerate(results, 1):
        with threadpool_limits(threads, "openmp"):
            assert project(X, out, mean, matrix, gain, bias)
        assert_array_equal(out, results[0])
    assert_allclose(out, (X - mean) @ matrix * gain + bias, atol=2000 * np.finfo(dtype).eps)
    X[-1, -1] = np.inf
    assert not project(X, out, mean, matrix, gain, bias)


TABLES = {
    "rows": st.integers(1, 700),
    "width": st.integers(1, 140) | st.integers(1020, 1030),
    "dtype": st.sampled_from(["f2", "f4", "f8"]),
    "layout": st.sampled_from([np.asarray, np.asfortranarray, lambda X: fenced(X, "C")]),
    "odd": st.sampled_from([0, 5, np.nan, np.inf, -np.inf]),
    "threads": st.integers(1, 3),
}


@settings(max_examples=100)
@given(**TABLES, missing=st.sampled_from([0, 0.9]))
def test_extremes(rows, width, dtype, layout, odd, threads, missing):
    rng = np.random.default_rng(rows)
    X = rng.standard_normal((rows, width)).astype(dtype)
    X[rng.random(X.shape) < missing] = np.nan
    X.flat[rng.integers(X.size)] = odd
    with threadpool_limits(threads, "openmp"):
        low, high, has_infinity = column_extremes(layout(X))
    assert_array_equal(low, np.fmin.reduce(X).astype(np.float64))
    assert_array_equal(high, np.fmax.reduce(X).astype(np.float64))
    assert has_infinity == np.isinf(odd)


@settings(max_examples=150)
@given(**TABLES, reach=st.sampled_from([0, 0.1, np.inf]), first_scale=st.sampled_from([0, 1]))
def test_one_odd_value_anywhere_is_rescaled_with_care(
    rows, width, dtype, layout, odd, threads, reach, first_scale
):
    rng = np.random.default_rng(rows)
    X = rng.uniform(-1, 1, (rows, width)).astype(dtype)
    X[rng.integers(rows), rng.choice([0, rng.integers(width)])] = odd
    offset, scale, shift = rng.uniform(-1, 1, (3, width))
    scale[0] = first_scale
    out = np.empty(X.shape, np.result_type(dtype, "f4"))
    with threadpool_limits(threads, "openmp"):
        was_infinite, _ = rescale(layout(X), out, offset, scale, shift, (-3, 3, reach))
    assert was_infinite == np.isinf(odd)
    if not was_infinite:
        expected = (X - offset) * scale + shift
        clipped = expected.clip(-3, 3)
        expected = np.where(abs(clipped - expected) <= reach, clipped, expected)
        assert_allclose(out, expected, rtol=0, atol=8 * np.finfo(out.dtype).eps)


@settings(max_examples=100)
@given(**TABLES | {"dtype": st.sampled_from(["f2", "f4"])}, reach=st.sampled_from([1e-7, np.inf]))
def test_dividing_by_ranges(rows, width, dtype, layout, odd, threads, reach):
    rng = np.random.default_rng(rows)
    X = rng.standard_normal((rows, width)).astype(dtype)
    low, high, _ = column_extremes(X)
    ranges, scale, shift = range_map(low, high, 0, 1)
    assert_array_equal(scale, 1 / np.where(high > low, high - low, 1))
    assert_array_equal(shift, -low * scale)
    assert_array_equal(offset_form(low, scale, shift, 0), [low, 0 * low])
    assert_array_equal(offset_form(low, scale, shift + 1, 0), [0 * low, shift + 1])
    X.flat[rng.integers(X.size)] = odd
    out, bounds, zeros = np.empty(X.shape, np.float32), (0, 1, reach), np.zeros(width)
    with threadpool_limits(threads, "openmp"):
        infinities = divide_by_ranges(layout(X), out, low, scale, zeros, bounds, ranges)
    assert infinities == (np.isinf(odd), np.isinf(odd) and reach < np.inf)
    expected = (X - low) * scale
    assert_allclose(out, expected.clip(0, 1) if reach == np.inf else expected, rtol=2e-7)
    assert (out[(high == X) & (high > low)] == 1).all()
    for form in (low + 1e-13, scale, zeros), (low, scale * 1.1, zeros), (low, scale, zeros + 1):
        assert divide_by_ranges(X, out, *form, bounds, ranges) is None


@pytest.mark.parametrize("rows", [1, 200])
def test_a_result_overflows_only_if_it_rounds_to_infinity(rows):
    X, out = np.zeros((rows, 16)), np.empty((rows, 16), np.float32)
    zeros, ones, limit = np.zeros(16), np.ones(16), 2.0**128 - 2.0**103
    for value in limit, np.nextafter(limit, 0):
        X[0, 3] = value
        assert rescale(X, out, zeros, ones, zeros) == (False, value == limit)
        assert np.isinf(out).any() == (value == limit)


def test_whitening_factors():
    variances = np.array([15.0, 0, 3])
    assert_array_equal(whitening_factors(variances, 1, inverse=False), [0.25, 0, 0.5])
    assert_array_equal(whitening_factors(variances, 1, inverse=True), [4, 0, 2])
    for wrong in -variances, variances * np.nan:
        with pytest.raises(ValueError, match="NaN or a negative"):
            whitening_factors(wrong, 1, inverse=False)


@settings(max_examples=80)
@given(
    rows=st.integers(1, 2500),
    width=st.integers(1, 40),
    offset=st.sampled_from([0, 1e3, -1e7]),
    missing=st.sampled_from([0, 0.001, 0.5, 0.99]),
    zeros=st.sampled_from([0, 0.7]),
    weighted=st.booleans(),
    parts=st.integers(1, 5),
    layout=st.sampled_from([np.ascontiguousarray, np.asfortranarray, sparse.csr_array]),
)
def test_merged_moments(rows, width, offset, missing, zeros, weighted, parts, layout):
    rng = np.random.default_rng(rows)
    X = rng.standard_normal((rows, width)) + offset
    X[rng.random(X.shape) < missing] = np.nan
    X[rng.random(X.shape) < zeros] = 0
    weights = rng.integers(0, 3, rows) * 10 ** rng.uniform(-3, 3, rows) if weighted else None
    with always_sparse:
        blocks = [
            moments_of(layout(X[part]), weights[part] if weighted else None)
            for part in np.array_split(np.arange(rows), min(parts, rows))
        ]
    merged = reduce(Moments.merge, blocks)
    assert merged.rows == rows
    assert_allclose(table(merged), reference.moments(X, weights), rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@always_sparse
def test_an_outlier_of_tiny_weight_costs_no_digits(layout):
    X = np.vstack([[1e12], rng.standard_normal((100, 1))])
    weights = np.r_[1e-30, np.ones(100)]
    assert_allclose(moments_of(layout(X), weights).squares, 100 * X[1:].var(), rtol=1e-6)


@pytest.mark.parametrize("shape", [(5000, 37), (70, 2100), (3000, 200)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_and_layout_change_no_bit(shape, dtype):
    X = np.maximum(rng.standard_normal(shape, np.float32), 0)
    mean, weights = X.mean(axis=0, dtype=np.float64), np.ascontiguousarray(X[:9].T, dtype)
    kernels, order = kernels_for(dtype), rng.permutation(min(shape[1], 200))

    def results(X):
        out = np.empty((len(X), 9), dtype)
        kernels.project(X, out, None, weights, np.ones(9), np.zeros(9))
        return column_moments(X), scatter_by(kernels, X[:, :200], mean[order], order), out

    with threadpool_limits(1):
        expected = results(X)
    assert_allclose(expected[1], (len(X) - 1) * reference.covariance(X[:, order]), atol=1e-3)
    assert_allclose(expected[2], X.astype(np.float64) @ weights, rtol=1e-4)
    for threads, same in (2, X), (7, X), (2, np.asfortranarray(X)), (3, X.astype(np.float64)):
        with threadpool_limits(threads, "openmp"):
            for result, wanted in zip(results(same), expected, strict=True):
                assert_array_equal(result, wanted)


@pytest.mark.parametrize("size", [2, 3, 7, 8, 9, 33, 64, 131, 250])
@pytest.mark.parametrize("kind", ["full", "low rank", "diagonal", "huge", "tiny"])
def test_tridiagonal_form(size, kind):
    root = rng.standard_normal((size, 2 if kind == "low rank" else size))
    matrix = np.diag(root[0] ** 2) if kind == "diagonal" else root @ root.T
    matrix *= {"huge": 1e250, "tiny": 1e-250}.get(kind, 1)
    with threadpool_limits(1):
        reflectors, diagonal, beside, factors = expected = tridiagonal_form(matrix)
    basis = block_diag(1, lapack.dorgqr(reflectors, factors)[0])
    reduced = np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)
    assert_allclose(basis @ reduced @ basis.T, matrix, rtol=0, atol=1e-13 * matrix.max())
    assert_allclose(basis @ basis.T, np.eye(size), atol=1e-13)
    with threadpool_limits(3, "openmp"):
        for result, wanted in zip(tridiagonal_form(matrix), expected, strict=True):
            assert_array_equal(result, wanted)


@pytest.mark.parametrize("size", [2, 3, 15, 16, 17, 33, 131, 250])
@pytest.mark.parametrize("unit", [1e-250, 1, 1e250])
def test_a_reduction_in_float32_has_an_orthogonal_basis(size, unit):
    root = rng.standard_normal((size, size))
    matrix = root @ root.T * unit
    with threadpool_limits(1):
        reflectors, diagonal, beside, factors = expected = tridiagonal.tridiagonal_form(matrix)
    basis = block_diag(1, lapack.dorgqr(reflectors, factors)[0])
    reduced = np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)
    assert_allclose(basis @ reduced @ basis.T, matrix, rtol=0, atol=3e-6 * matrix.max())
    assert_allclose(basis @ basis.T, np.eye(size), atol=1e-13)
    with threadpool_limits(3, "openmp"):
        for result, wanted in zip(tridiagonal.tridiagonal_form(matrix), expected, strict=True):
            assert_array_equal(result, wanted)


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40) | st.integers(129, 230))
    | st.sampled_from([(257, 131), (513, 200), (1400, 130), (20, 900)]),  # blocks, runs and parts
    order=st.sampled_from("CF"),
    dtype=st.sampled_from(["f4", "f8", "i2"]),
    threads=st.integers(2, 3),
)
def test_symmetric_products(shape, order, dtype, threads):
    values = np.random.default_rng(shape).normal(300, 100, shape)
    X = fenced(values, order).astype(dtype, copy=False)
    mean, kernels = values.mean(axis=0), kernels_for(np.result_type(dtype, "f4"))
    centred = X - mean
    cases = [(kernels.add_scatter, centred.T, 1e-6)]
    if len(X) < 300:
        cases.append((kernels.add_gram, centred, 1e-6))
    if kernels is products:
        cases.append((products.add_rounded_scatter, centred.T, 1e-4))
    for add, lines, tolerance in cases:
        with threadpool_limits(1):
            result = summed(add, len(lines), X, mean)
        lengths = np.linalg.norm(lines, axis=1)
        errors = np.abs(result - lines @ lines.T) / (np.outer(lengths, lengths) + 1e-6)
        assert errors.max() < (2 * tolerance if kernels is products else 1e-13)
        with threadpool_limits(threads, "openmp"):
            assert_array_equal(summed(add, len(lines), X, mean), result)


@settings(max_examples=30)
@given(
    rows=st.integers(1, 90),
    width=st.integers(1, 200),
    count=st.integers(1, 20),
    order=st.sampled_from("CF"),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_weighted_rows(rows, width, count, order, dtype):
    X = fenced(rng.normal(1000, 1, (rows, width)).astype(dtype), order)
    mean, weights = rng.normal(1000, 1, width), rng.standard_normal((count, rows), dtype)
    out = np.full((count, width + 3), 7, dtype)
    with threadpool_limits(3, "openmp"):
        kernels_for(dtype).weigh_rows(X, mean, weights, out, 2)
    assert_allclose(out[:, 2:-1], weights @ (X - mean), atol=300 * np.finfo(dtype).eps)
    assert (out[:, [0, 1, -1]] == 7).all()


def test_rounded_sums_do_not_overflow():
    X = np.zeros((512, 6), np.float32)
    X[:, 0], X[::2, 1], X[0, 2], X[:2, 3], X[:, 4] = 1e12, -3, 7, -1e-12, 1e-30
    expected = X.astype(np.float64).T @ X
    result = summed(products.add_rounded_scatter, 6, X, np.zeros(6))
    assert_allclose(result[:4, :4], expected[:4, :4], rtol=5e-4)
    assert not result[4:].any()


@pytest.mark.parametrize("count", [1, 3, 16, 21])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_scatter_times_vectors(count, dtype):
    X = sparse.csr_array((rng.random((50, 30)) * (rng.random((50, 30)) < 0.1)).astype(dtype))
    offset, vectors, baseline = rng.random(30), rng.random((30, count)), rng.random(count)
    total, sums = scatter_times_vectors(
        X.data, X.indices, X.indptr.astype(np.int64), offset, vectors, baseline
    )
    entries = np.where(X.toarray(), X.toarray() - offset, 0)
    scores = entries @ vectors - baseline
    assert_allclose(total, entries.T @ scores, atol=1e-12)
    assert_allclose(sums, scores.sum(axis=0))


@pytest.mark.parametrize("width", [1, 2, 7, 33])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_orient(width, dtype):
    vectors = rng.standard_normal((20, width), dtype)
    oriented = vectors.copy()
    signs = orient(oriented)
    assert_array_equal(signs, np.sign(vectors[np.arange(20), np.abs(vectors).argmax(axis=1)]))
    assert_array_equal(oriented, vectors * signs[:, None])


def with_eigenvalues(values):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((len(values),) * 2))[0]
    matrix = axes * values @ axes.T
    return (matrix + matrix.T) / 2


@pytest.mark.parametrize("size", [2, 3, 4, 5, 6, 17, 33, 64, 131, 250])
@pytest.mark.parametrize("kind", ["even", "graded", "diagonal", "huge", "tiny"])
def test_largest_pairs(size, kind):
    values = np.logspace(0, -8, size) if kind == "graded" else np.linspace(1, 0, size)
    values *= {"huge": 1e250, "tiny": 1e-250}.get(kind, 1)
    matrix = np.diag(values) if kind == "diagonal" else with_eigenvalues(values)
    form = tridiagonal_form(matrix)
    for count in {1, size // 2, size}:
        with threadpool_limits(1):
            found, rows = largest_pairs(*form, count)
        assert_allclose(found, values[:count], rtol=0, atol=1e-14 * values[0])
        assert_allclose(rows @ matrix, found[:, None] * rows, rtol=0, atol=1e-13 * values[0])
        assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-13)
        with threadpool_limits(3, "openmp"):
            assert_array_equal(largest_pairs(*form, count)[1], rows)


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5])
@pytest.mark.parametrize("first", [0, 15, 31, 58])  # some clusters span two of the kernel's groups
@pytest.mark.parametrize("repeats", [2, 5])
def test_close_eigenvalues_get_orthogonal_vectors(gap, first, repeats):
    values = np.linspace(1, 0, 64)
    values[first : first + repeats] = values[first] - gap * np.arange(repeats)
    matrix = with_eigenvalues(values)
    found, rows = eigenpairs(matrix)
    assert_allclose(found, values, rtol=0, atol=1e-13)
    assert_allclose(rows @ rows.T, np.eye(64), atol=1e-11)
    assert_allclose(rows.T * found @ rows, matrix, atol=1e-12)


def test_the_core_checks_its_arguments():
    X, three, floats = np.ones((2, 3)), np.ones(3), np.ones(3, np.float32)
    indptr, out = np.array([0, 3], np.int64), np.empty((2, 3), np.float32)
    for call in [
        lambda: column_moments(X, three),
        lambda: rescale(X, np.empty((2, 2)), three, three, three),
        lambda: rescale(X, np.empty((2, 3)), three, three, None),
        lambda: rescale(X, np.empty((2, 3)), floats, three, three),
        lambda: range_map(three, floats, 0, 1),
        lambda: divide_by_ranges(out, out, three, three, three, (0, 1, 0), three[1:]),
        lambda: tridiagonal_form(X),
        lambda: products.add_gram(X, three, np.zeros((3, 3))),
        lambda: products.add_rounded_scatter(X, three, np.zeros((3, 3), np.float32)),
        lambda: products.mirror(X),
        lambda: products.weigh_rows(X, three, out[:, :2].copy(), out, 1),
        lambda: largest_pairs(*tridiagonal_form(np.eye(3)), 4),
        lambda: largest_pairs(X, three, three[1:], three[1:], 1),
        lambda: scatter_times_vectors(three, np.array([0, 1, 3]), indptr, three, np.eye(3), three),
        lambda: scatter_by(products, X, np.ones(2)),
        lambda: scatter_by(products, X, three, np.array([0, 1, 3], np.intp)),
        lambda: scatter_by(products, X, three, np.array([0, 1, 1], np.intp)),
        lambda: kernels_for(np.float32).project(X, out, three, floats, three, three),
        lambda: kernels_for(np.float32).project(X, out, three, np.eye(3), three, three),
        lambda: kernels_for(np.float64).project(X, X, three, np.eye(6)[::2, ::2], three, three),
        lambda: kernels_for(np.float64).project(X, X, three, np.eye(3), three[1:], three),
        lambda: scale_entries(three, np.array([0, 1, 3]), three, np.empty(3)),
        lambda: stored_sums(three, np.array([0, 1, 3]), indptr, 3, None),
        lambda: stored_sums(three, np.array([0, 1, 2]), indptr + 1, 3, None),
    ]:
        with pytest.raises(ValueError):
            call()


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_a_large_sparse_matrix_in_parts(index_type):
    X = rng.random((40_000, 20)) * (rng.random((40_000, 20)) < 0.8)
    X[:, 0] = 14.62
    weights, matrix = rng.random(len(X)), sparse.csr_array(X)
    matrix.indices, matrix.indptr = (a.astype(index_type) for a in (matrix.indices, matrix.indptr))
    moments = moments_of(matrix, weights)
    assert_allclose(table(moments), reference.moments(X, weights), rtol=1e-10)
    scale, out = rng.random(20), np.empty(matrix.nnz)
    assert scale_entries(matrix.data, matrix.indices, scale, out)
    assert_array_equal(out, matrix.data * scale[matrix.indices])


def test_errands_keep_order_and_pass_errors_on():
    assert parallel_map(abs, range(0, -50, -1)) == list(range(50))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        parallel_map(np.log, np.arange(9.0, -1, -1))


def test_blas_threads_are_restored():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = counts()
        with pytest.raises(KeyError), one_blas_thread(), one_blas_thread():
            assert counts() <= {1}
            raise KeyError
        assert counts() == before
