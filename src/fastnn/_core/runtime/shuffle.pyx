"""The random sequence that training shuffles by, as a value.

It is a RandomState's Mersenne Twister (Matsumoto and Nishimura, 1998), so the shuffles are
scikit-learn's. But a *sequence* is an array, of the 624 words of state and then the place in them,
and each function returns a new one. A call that fails has thus used up nothing.
"""

import numpy as np
from numpy.random import MT19937, RandomState, bit_generator, mtrand

cimport numpy as cnp
from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t

from fastnn._core.runtime.buffers cimport checked_data

cnp.import_array()

cdef enum:
    WORDS = 624
    LAG = 397

SEQUENCE_SHAPE = (WORDS + 1,)


class NoSeed(bit_generator.ISeedSequence):
    def generate_state(self, n_words, dtype=None):
        return [1] * n_words


def random_state_for(seed):
    """As `check_random_state`, which spends longer than a tiny fit on a state that it discards."""
    if seed is None or isinstance(seed, RandomState):
        return mtrand._rand if seed is None else seed
    rng = RandomState(MT19937(NoSeed()))
    rng.seed(seed)
    return rng


def sequence_of(rng):
    """The sequence that begins with a RandomState's next 624 draws, which it uses up.

    Any 624 draws in a row are a state, once their tempering is undone. `get_state` is far slower.
    """
    cdef cnp.ndarray sequence = np.zeros(WORDS + 1, np.uint32)
    sequence[:WORDS] = rng.randint(UINT32_MAX + 1ULL, size=WORDS, dtype=np.uint32)
    cdef uint32_t* words = <uint32_t*>sequence.data
    cdef int i
    for i in range(<int>WORDS):
        words[i] = untempered(words[i])
    return sequence


cdef cnp.ndarray copy_of(sequence):
    checked_data(sequence, cnp.NPY_UINT32, WORDS + 1, "The random sequence")
    return cnp.PyArray_NewCopy(sequence, cnp.NPY_CORDER)


cdef inline uint32_t mixed(uint32_t word, uint32_t following, uint32_t lagged) noexcept:
    cdef uint32_t joined = (word & 0x80000000U) | (following & 0x7FFFFFFFU)
    return lagged ^ (joined >> 1) ^ (-(joined & 1U) & 0x9908B0DFU)


cdef void twist(uint32_t* words) noexcept:
    cdef int i
    for i in range(WORDS - LAG):
        words[i] = mixed(words[i], words[i + 1], words[i + LAG])
    for i in range(WORDS - LAG, WORDS - 1):
        words[i] = mixed(words[i], words[i + 1], words[i + LAG - WORDS])
    words[WORDS - 1] = mixed(words[WORDS - 1], words[0], words[LAG - 1])


cdef inline uint32_t draw(uint32_t* words) noexcept:
    if words[WORDS] >= WORDS:
        twist(words)
        words[WORDS] = 0
    words[WORDS] += 1
    return tempered(words[words[WORDS] - 1])


cdef inline uint32_t tempered(uint32_t bits) noexcept:
    bits ^= bits >> 11
    bits ^= (bits << 7) & 0x9D2C5680U
    bits ^= (bits << 15) & 0xEFC60000U
    return bits ^ (bits >> 18)


cdef inline uint32_t untempered(uint32_t bits) noexcept:
    bits ^= bits >> 18
    bits ^= (bits << 15) & 0xEFC60000U
    cdef uint32_t shifted_in = bits
    for _ in range(4):  # each round recovers seven more bits
        bits = shifted_in ^ ((bits << 7) & 0x9D2C5680U)
    bits ^= bits >> 11
    return bits ^ (bits >> 22)


cdef inline uint64_t draw_bits(uint32_t* words, uint64_t mask) noexcept:
    cdef uint64_t bits = draw(words)
    if mask > UINT32_MAX:
        bits = bits << 32 | draw(words)
    return bits & mask


def random_integer(sequence, int n_bits):
    """Return what `randint(2**n_bits)` would, for up to 63 bits, and the sequence after it."""
    cdef cnp.ndarray after = copy_of(sequence)
    return draw_bits(<uint32_t*>after.data, (1ULL << n_bits) - 1), after


def shuffle(cnp.ndarray rows not None, sequence):
    """Shuffle in place as a RandomState would, and return the sequence after that.

    With no branch on each draw, it saves 8% of an epoch for a network of 10-16-1.
    """
    cdef Py_ssize_t* values = <Py_ssize_t*>checked_data(rows, cnp.NPY_INTP, len(rows), "The rows")
    cdef cnp.ndarray after = copy_of(sequence)
    cdef uint32_t* words = <uint32_t*>after.data
    cdef Py_ssize_t last = len(rows) - 1, other, mask = 1
    cdef bint accepted
    if not cnp.PyArray_ISWRITEABLE(rows):
        raise ValueError("The rows are read-only.")
    while mask < last:
        mask = 2 * mask + 1
    while last > 0:
        if mask >> 1 >= last:
            mask >>= 1
        other = draw_bits(words, mask)
        accepted = other <= last
        other = min(other, last)
        values[last], values[other] = values[other], values[last]
        last -= accepted
    return after
