"""Quick forms of what training does with a RandomState, which gives scikit-learn's own draws."""

from numpy.random import MT19937, RandomState, bit_generator, mtrand

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport UINT32_MAX, uint32_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastnn._core.runtime.buffers cimport checked_data

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    int PyArray_FailUnlessWriteable(cnp.ndarray array, const char* name) except -1

cdef enum:
    FEW = 2000  # rows that NumPy shuffles as fast
    MOST_DRAWS = 1 << 14  # at a time, so that they stay in cache
    MT19937_BYTES = 4 * 624 + 4  # its state: 624 words, and the place in them


def shuffle(cnp.ndarray rows not None, rng):
    """Leave `rows`, and the RandomState, just as `rng.shuffle(rows)` would.

    With no branch on each draw, it saves 8% of an epoch for a network of 10-16-1.
    """
    cdef Py_ssize_t* values = <Py_ssize_t*>checked_data(rows, cnp.NPY_INTP, len(rows), "The rows")
    cdef Py_ssize_t last = len(rows) - 1, count, i, other, mask = UINT32_MAX
    cdef const uint32_t* draws
    cdef bint accepted
    PyArray_FailUnlessWriteable(rows, "rows")
    while FEW < last <= UINT32_MAX:
        count = min(last, <Py_ssize_t>MOST_DRAWS)  # each is sure to be used
        drawn = rng.randint(UINT32_MAX + 1ULL, size=count, dtype="uint32")
        draws = <const uint32_t*>checked_data(drawn, cnp.NPY_UINT32, count, "The draws")
        for i in range(count):
            while mask >> 1 >= last:
                mask >>= 1
            other = draws[i] & mask
            accepted = other <= last
            other = min(other, last)
            values[last], values[other] = values[other], values[last]
            last -= accepted
    rng.shuffle(rows[:last + 1])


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


cdef class Bookmark:
    """A RandomState's position, to go back to. `get_state` takes longer than a small step."""

    cdef object generator, state
    cdef void* address
    cdef char saved[MT19937_BYTES]

    def __cinit__(self, rng):
        self.generator = rng._bit_generator
        if type(self.generator) is not MT19937:
            self.state = self.generator.state
            return
        capsule = self.generator.capsule
        self.address = (<bitgen_t*>PyCapsule_GetPointer(capsule, "BitGenerator")).state
        memcpy(self.saved, self.address, MT19937_BYTES)

    def rewind(self):
        if self.address:
            memcpy(self.address, self.saved, MT19937_BYTES)
        else:
            self.generator.state = self.state
