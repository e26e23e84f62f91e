import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastnn._core.runtime.shuffle import shuffle


@pytest.mark.parametrize("count", [0, 1, 2, 2001, 2002, 4096, 4097, 4098, 60_000, 300_001])
@pytest.mark.parametrize("seed", range(3))
def test_the_order_and_the_stream_are_numpys(count, seed):
    ours, theirs = np.random.RandomState(seed), np.random.RandomState(seed)
    rows = np.arange(count)
    shuffle(rows, ours)
    assert_array_equal(rows, theirs.permutation(count))
    assert ours.random() == theirs.random()


def test_rows_that_cannot_be_written_are_refused():
    with pytest.raises(ValueError, match="read-only"):
        shuffle(np.frombuffer(bytes(80_000), np.intp), np.random.RandomState(0))
