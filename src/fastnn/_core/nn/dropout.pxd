# Inverted dropout. The mask is a function of a key, so nothing needs to store it.

from libc.stdint cimport uint32_t, uint64_t

from fastnn._core.runtime.random cimport random_bits
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, load_upto, real, splat, store_upto, usplat, vec, where_below,
)


cdef struct Dropout:
    uint32_t threshold  # draws below it drop their element; 0 turns dropout off
    float gain


cdef inline Dropout dropout_of(double p) noexcept nogil:
    cdef Dropout dropout
    dropout.threshold = <uint32_t>min(p * 4294967296.0, 4294967295.0)
    dropout.gain = 1 / (1 - p) if p < 1 else 0
    return dropout


cdef inline vec drop(Dropout dropout, uint64_t key, Py_ssize_t position, vec x) noexcept nogil:
    return where_below(
        random_bits(key, position), usplat(dropout.threshold), splat(0), x * splat(dropout.gain)
    )


cdef inline void drop_span(
    Dropout dropout, uint64_t key, Py_ssize_t position, const real* x, real* y, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t j, i
    for j in range(ceil_div(count, LANES)):
        i = j * LANES
        store_upto(y + i, drop(dropout, key, position + i, load_upto(x + i, count - i)), count - i)
