# A job's working memory is one allocation, cut into pieces by a function that lays it out.

cimport numpy as cnp

from fastnn._core.runtime.asan cimport GUARD_BYTES, poison, unpoison
from fastnn._core.runtime.buffers cimport aligned_empty
from fastnn._core.runtime.simd cimport round_up


cdef struct Arena:
    char* memory  # NULL while the layout is only measured
    Py_ssize_t used


ctypedef void (*Layout)(void* job, Arena* arena) noexcept


cdef inline void* take(Arena* arena, Py_ssize_t n_bytes) noexcept nogil:
    cdef void* piece = arena.memory + arena.used if arena.memory else NULL
    arena.used += round_up(n_bytes, 64) + GUARD_BYTES
    if piece:
        poison(piece, round_up(n_bytes, 64) + GUARD_BYTES)
        unpoison(piece, n_bytes)
    return piece


cdef inline cnp.ndarray allocate(Layout layout, void* job, cnp.ndarray memory):
    """Measure the layout, then run it on `memory`, or on more if that is None or too small."""
    cdef Arena arena = Arena(NULL, 0)
    layout(job, &arena)
    if memory is None or memory.shape[0] < arena.used:
        memory = aligned_empty((arena.used,), cnp.NPY_UINT8)
    arena.memory, arena.used = memory.data, 0
    layout(job, &arena)
    return memory
