import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastnn import init


@pytest.mark.parametrize(
    ("draw", "variance"),
    [
        (init.gaussian, 1e-4),
        (init.lecun, 1 / 300),
        (init.he, 2 / 300),
        (init.xavier, 2 / 800),
        (init.sparse, 1e-4 * 10 / 300),
    ],
)
def test_shape_variance_and_seed(draw, variance):
    weights = draw(300, 500, seed=0)
    assert (weights.shape, weights.dtype) == ((300, 500), np.float32)
    assert weights.var() == pytest.approx(variance, rel=0.05)
    assert abs(weights.mean()) < 0.02 * variance**0.5
    assert_array_equal(weights, draw(300, 500, seed=0))
    rng = np.random.default_rng(0)
    assert not np.array_equal(draw(3, 5, seed=rng), draw(3, 5, seed=rng))
    with pytest.raises(ValueError, match="fan_in"):
        draw(0, 5)


@pytest.mark.parametrize(("fan_in", "connections"), [(4, 4), (50, 10)])
def test_sparse_connections(fan_in, connections):
    weights = init.sparse(fan_in, 200, seed=0)
    assert (np.count_nonzero(weights, axis=0) == connections).all()
    assert weights.any(axis=1).all()


def test_sizes_may_be_narrow_numpy_integers():
    assert (init.xavier(np.int8(100), np.int8(100), seed=0) == init.xavier(100, 100, seed=0)).all()
