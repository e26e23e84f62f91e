# One row times a matrix too large for L1. No value of b is used twice, so the time is that of
# reading it, which is least for whole rows in order. Results equal the other kernels'.

from libc.stdint cimport uint64_t

from fastnn._core.gemm.microkernels cimport advanced, itemsize, load_b
from fastnn._core.gemm.sparsity cimport row_mask
from fastnn._core.gemm.tuning cimport DEPTH, GEMV_TERMS
from fastnn._core.runtime.simd cimport LANES, load, lowest_bit, muladd, real, splat, store, vec


cdef inline uint64_t next_mask(const real* a, Py_ssize_t depth, Py_ssize_t* first) noexcept nogil:
    """Move `first` on to the next run of DEPTH values with a non-zero. Return its mask, or 0."""
    cdef uint64_t mask = 0
    while not mask and first[0] + DEPTH < depth:
        first[0] += DEPTH
        mask = row_mask(a + first[0], min(<Py_ssize_t>DEPTH, depth - first[0]))
    return mask


cdef inline void gemv(
    const real* a, const real* b, Py_ssize_t b_stride, Py_ssize_t depth, Py_ssize_t columns,
    real* c, bint is_float32,
) noexcept nogil:
    """c += a @ b. Each sweep over c adds the terms of a's next few non-zeros."""
    cdef vec factors[GEMV_TERMS]
    cdef const real* rows[GEMV_TERMS]
    cdef vec total
    cdef Py_ssize_t i, j, k = 0, first = -DEPTH
    cdef uint64_t mask = next_mask(a, depth, &first)
    while mask:
        for i in range(<int>GEMV_TERMS):  # past the last term, its row repeats with a factor of 0
            k = first + lowest_bit(mask) if mask else k
            factors[i] = splat(a[k] if mask else 0)
            rows[i] = advanced(b, k * b_stride * itemsize(is_float32))
            mask = mask & (mask - 1) or next_mask(a, depth, &first)
        j = 0
        while j < columns:
            total = load(c + j)
            for i in range(<int>GEMV_TERMS):
                total = muladd(factors[i], load_b(rows[i], j, columns - j, is_float32), total)
            store(c + j, total)
            j += LANES
