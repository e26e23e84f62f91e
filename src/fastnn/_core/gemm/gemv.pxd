# One row times a matrix too large for L1. No value of b is used twice, so the time is that of
# reading it, which is least for whole rows in order. Results equal the other kernels'.

from libc.stdint cimport uint64_t

from fastnn._core.gemm.microkernels cimport advanced, itemsize, load_b
from fastnn._core.gemm.sparsity cimport row_mask
from fastnn._core.gemm.tuning cimport DEPTH, GEMV_TERMS
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, count_bits, load, lowest_bit, muladd, real, splat, store, vec,
)


cdef struct Gemv:  # c += a @ b
    const real* a
    const real* b
    Py_ssize_t b_stride
    Py_ssize_t depth
    Py_ssize_t columns
    real* c


cdef inline void add_lanes(
    real* c, const vec* factors, const real** rows, int terms, Py_ssize_t j, Py_ssize_t n,
    bint is_float32,
) noexcept nogil:
    cdef vec total = load(c + j)
    cdef int i
    for i in range(terms):
        total = muladd(factors[i], load_b(rows[i], j, n, is_float32), total)
    store(c + j, total)


cdef inline uint64_t add_terms(
    Gemv args, Py_ssize_t first, uint64_t mask, int terms, bint is_float32
) noexcept nogil:
    """Add the first few terms that the mask names, and return the mask without them."""
    cdef vec factors[GEMV_TERMS]
    cdef const real* rows[GEMV_TERMS]
    cdef Py_ssize_t i, k, j = 0
    for i in range(terms):
        k, mask = first + lowest_bit(mask), mask & (mask - 1)
        factors[i] = splat(args.a[k])
        rows[i] = advanced(args.b, k * args.b_stride * itemsize(is_float32))
    while j + LANES <= args.columns:
        add_lanes(args.c, factors, rows, terms, j, LANES, is_float32)
        j += LANES
    if j < args.columns:
        add_lanes(args.c, factors, rows, terms, j, args.columns - j, is_float32)
    return mask


cdef inline void gemv(Gemv args, bint is_float32) noexcept nogil:
    cdef Py_ssize_t block, k
    cdef uint64_t mask
    for block in range(ceil_div(args.depth, DEPTH)):
        k = block * DEPTH
        mask = row_mask(args.a + k, min(<Py_ssize_t>DEPTH, args.depth - k))
        while count_bits(mask) >= GEMV_TERMS:
            mask = add_terms(args, k, mask, GEMV_TERMS, is_float32)
        while mask:
            mask = add_terms(args, k, mask, 1, is_float32)
