import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastnn._core.runtime.shuffle import random_integer, random_state_for, sequence_of, shuffle


@pytest.mark.parametrize("count", [0, 1, 2, 3, 624, 625, 4096, 4097, 4098, 60_000, 300_001])
@pytest.mark.parametrize("seed", range(3))
def test_the_order_and_the_later_draws_are_numpys(count, seed):
    first, theirs = sequence_of(random_state_for(seed)), np.random.RandomState(seed)
    before, rows = first.copy(), np.arange(count)
    sequence = shuffle(rows, first)
    assert_array_equal(rows, theirs.permutation(count))
    assert_array_equal(first, before)
    for n_bits in (63, 31, 63):
        number, sequence = random_integer(sequence, n_bits)
        assert number == theirs.randint(2**n_bits, dtype=np.int64)


@pytest.mark.parametrize("generator", [np.random.MT19937, np.random.PCG64])
def test_a_random_state_gives_another_sequence_each_time(generator):
    rng, twin = (np.random.RandomState(generator(0)) for _ in range(2))
    first = sequence_of(rng)
    assert_array_equal(first, sequence_of(twin))
    assert random_integer(first, 63)[0] != random_integer(sequence_of(rng), 63)[0]


def test_what_cannot_be_used_is_refused():
    sequence = sequence_of(np.random.RandomState(0))
    with pytest.raises(ValueError, match="read-only"):
        shuffle(np.frombuffer(bytes(80_000), np.intp), sequence)
    with pytest.raises(ValueError, match="625 values"):
        shuffle(np.arange(9), sequence[1:])
