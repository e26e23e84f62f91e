import numpy as np
import pytest
import reference
from threadpoolctl import threadpool_limits

from fastnn._core.nn.kronecker import Preconditioner


def some_layer(inputs, units, diagonal=(False, False)):
    """The arrays for `apply`. The weights and their gradient are views, with NaN as padding."""
    rng = np.random.default_rng(0)
    padded = np.full((2, inputs, units + 3), np.nan, np.float32)
    padded[..., :units] = rng.normal(size=(2, inputs, units))
    roots = [rng.normal(size=(n, n)) / n**0.5 for n in (inputs, units)]
    inverses = [
        (r @ r.T).diagonal() if d else r @ r.T for r, d in zip(roots, diagonal, strict=True)
    ]
    rest = rng.normal(size=units), rng.normal(size=inputs), *inverses, [0.7]
    return [*padded[..., :units], *(np.array(a, np.float32) for a in rest)]


@pytest.mark.parametrize("diagonal", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("shape", [(1, 1), (8, 64), (64, 1), (37, 21), (300, 150)])
def test_matches_the_reference(shape, diagonal):
    layer = some_layer(*shape, diagonal)
    direction, sums = reference.precondition(*layer, 0.3)
    np.testing.assert_allclose(Preconditioner().apply(*layer, l2=0.3), sums, rtol=1e-4)
    np.testing.assert_allclose(np.vstack(layer[1:3]), direction, atol=2e-6 * abs(direction).max())
    assert np.isnan(layer[1].base[..., shape[1] :]).all()


def test_same_bits_at_any_thread_count_and_with_used_memory():
    preconditioner, results = Preconditioner(), set()
    for threads in (1, 3, 2):
        layer = some_layer(300, 150)
        with threadpool_limits(threads):
            results.add((preconditioner.apply(*layer, l2=0.3), np.vstack(layer[1:3]).tobytes()))
    assert len(results) == 1


@pytest.mark.parametrize("place", range(7))
def test_refuses_an_array_of_another_size(place):
    layer = some_layer(5, 4)
    layer[place] = layer[place][1:]
    with pytest.raises(ValueError, match="must"):
        Preconditioner().apply(*layer, l2=0.3)
