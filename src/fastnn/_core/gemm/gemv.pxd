# One row times a matrix too large for L1. No value of b is used twice, so the time is that of
# reading it, which is least for whole rows in order. Results equal the other kernels'.

from libc.stdint cimport uint64_t

from fastnn._core.gemm.microkernels cimport advanced, itemsize, load_b
from fastnn._core.gemm.sparsity cimport row_mask
from fastnn._core.gemm.tuning cimport DEPTH, GEMV_TERMS
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, load, lowest_bit, muladd, real, splat, store, vec,
)


cdef inline void gemv(
    const real* a, const real* b, Py_ssize_t b_stride, Py_ssize_t depth, Py_ssize_t columns,
    real* c, bint is_float32,
) noexcept nogil:
    """c += a @ b. Each sweep over c adds the terms of a's next few non-zeros."""
    cdef vec factors[GEMV_TERMS]
    cdef const real* rows[GEMV_TERMS]
    cdef vec total
    cdef Py_ssize_t block, first, i, j, k = 0
    cdef uint64_t mask
    for block in range(ceil_div(depth, DEPTH)):
        first = block * DEPTH
        mask = row_mask(a + first, min(<Py_ssize_t>DEPTH, depth - first))
        while mask:
            for i in range(<int>GEMV_TERMS):  # past the last, a row repeats with a factor of 0
                k = first + lowest_bit(mask) if mask else k
                factors[i], mask = splat(a[k] if mask else 0), mask & (mask - 1)
                rows[i] = advanced(b, k * b_stride * itemsize(is_float32))
            j = 0
            while j < columns:
                total = load(c + j)
                for i in range(<int>GEMV_TERMS):
                    total = muladd(factors[i], load_b(rows[i], j, columns - j, is_float32), total)
                store(c + j, total)
                j += LANES
