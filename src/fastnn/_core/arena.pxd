# Working memory comes from one allocation. A layout runs twice: without memory, to measure it,
# and then with it.

from fastnn._core.guards cimport GUARD_BYTES, poison, unpoison
from fastnn._core.partition cimport Grid, grid
from fastnn._core.simd cimport round_up


cdef struct Arena:
    char* memory
    Py_ssize_t used


cdef inline void* take(Arena* arena, Py_ssize_t n_bytes) noexcept nogil:
    cdef void* piece = arena.memory + arena.used if arena.memory else NULL
    arena.used += round_up(n_bytes, 64) + GUARD_BYTES
    if piece:
        poison(piece, round_up(n_bytes, 64) + GUARD_BYTES)
        unpoison(piece, n_bytes)
    return piece


cdef inline Py_ssize_t padded_stride(Py_ssize_t columns) noexcept nogil:
    """Whole cache lines, but no multiple of 512 bytes: such rows would evict one another."""
    cdef Py_ssize_t stride = round_up(columns, 16)
    return stride if stride % 128 else stride + 16


cdef inline Grid take_grid(Arena* arena, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t stride = padded_stride(columns)
    return grid(<float*>take(arena, rows * stride * sizeof(float)), stride)
