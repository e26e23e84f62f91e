"""PiecewiseLinearEncoder beside a float64 twin."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from fastnn.tabular import PiecewiseLinearEncoder


def twin(encoder, X):
    outputs = []
    for i, x in enumerate(np.asarray(X, float).T):
        center, edges, missing = encoder.center_[i], encoder.bin_edges_[i], np.isnan(x)
        x = np.where(missing, center, x)
        z = (x - center) / encoder.scale_[i]
        outputs += [z / np.sqrt(1 + (z / 3) ** 2), *[missing] * int(encoder.has_missing_[i])]
        for ends in pairwise(edges):
            outputs.append(np.interp(x, ends, [0, 1]) - np.interp(center, ends, [0, 1]))
    return np.column_stack(outputs)


def table(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) * 10
    X[:, ::3] = X[:, ::3].round(-1)
    X[:, 1::4][rng.random(X[:, 1::4].shape) < 0.1] = np.nan
    return X


@pytest.mark.parametrize("n_bins", [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 64])
@pytest.mark.parametrize("shape", [(1, 1), (65, 3), (200, 64), (131, 150)])
def test_matches_the_twin(n_bins, shape):
    encoder = PiecewiseLinearEncoder(n_bins, max_total_bins=10**6).fit(table(300, shape[1]))
    X = table(*shape, seed=1) * 2
    assert_allclose(encoder.transform(X), twin(encoder, X), atol=3e-7)
    assert len(encoder.get_feature_names_out()) == encoder.transform(X).shape[1]


def test_statistics():
    X = np.column_stack([np.arange(101), np.arange(101) > 90, np.full(101, 7), np.arange(101) % 4])
    encoder = PiecewiseLinearEncoder(4).fit(X)
    assert encoder.center_.tolist() == [50, 0, 7, 1]
    assert encoder.scale_.tolist() == [50, 0.5, np.inf, 2]
    edges = [[0, 25, 50, 75, 100], [0], [7], [0, 1, 2, 3]]
    assert [each.tolist() for each in encoder.bin_edges_] == edges


def test_wide_tables_share_the_bins():
    encoder = PiecewiseLinearEncoder().fit(np.random.default_rng(0).random((99, 256)))
    assert {len(edges) - 1 for edges in encoder.bin_edges_} == {4}


def test_an_offset_costs_no_digits():
    X = np.arange(40.0)[:, None]
    far, near = (PiecewiseLinearEncoder().fit_transform(X + offset) for offset in (1.7e15, 0))
    assert_array_equal(far, near)


def test_extremes_stay_finite_and_ordered():
    X = np.array([-np.inf, -1.7e308, -1, 0, 5e-324, 1e-323, 1, 1.7e308, np.inf])[:, None]
    for train in (X, X[[1, 7]], X[3:6], X[:1], X[2:3], X * np.nan):
        out = PiecewiseLinearEncoder().fit(train).transform(X)
        assert np.abs(out).max() <= 3
        assert (np.diff(out, axis=0) >= 0).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1", "u8"])
def test_dtypes_orders_and_threads_give_the_same_bits(dtype):
    X = np.random.default_rng(0).integers(0, 100, (3000, 9)).astype(float)
    with threadpool_limits(1):
        expected = PiecewiseLinearEncoder().fit_transform(X)
    with threadpool_limits(3):
        found = PiecewiseLinearEncoder().fit_transform(np.asfortranarray(X.astype(dtype)))
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("center_", [0]),
        ("scale_", np.ones(9)),
        ("has_missing_", []),
        ("bin_edges_", [[0, 1]]),
        ("bin_edges_", [[], [0, 1, 2]]),
        ("bin_edges_", [np.ones((3, 2))] * 2),
    ],
)
def test_replaced_arrays_are_checked(name, value):
    encoder = PiecewiseLinearEncoder().fit(table(50, 2))
    setattr(encoder, name, value)
    with pytest.raises(ValueError, match=r"must be|needs"):
        encoder.transform(table(5, 2))


@parametrize_with_checks([PiecewiseLinearEncoder()])
def test_conventions(estimator, check):
    check(estimator)
