# Finds the zeros in a block of a product's first operand, and picks the kernel for it.

from libc.stdint cimport uint64_t

from fastnn._core.gemm.microkernels cimport DEPTH, PanelPass
from fastnn._core.runtime.simd cimport (
    LANES, REGISTERS, ceil_div, count_bits, load_upto, nonzero_lanes, real, ureal, usplat, ustore,
    uvec, where_nonzero,
)

cdef enum Microkernel:
    DENSE
    SINGLE  # compressed, a row at a time
    PAIRED
    MIXED


cdef struct Nonzeros:  # of a block of `a`
    Py_ssize_t in_rows  # -1 if it seems to have no zeros, and then it has no masks
    Py_ssize_t in_pairs  # depths at which either row has one, summed over pairs


cdef inline uint64_t row_mask(const real* a, Py_ssize_t depth) noexcept nogil:
    cdef uint64_t mask = 0
    cdef Py_ssize_t j
    for j in range(ceil_div(depth, LANES)):
        mask |= nonzero_lanes(load_upto(a + j * LANES, depth - j * LANES)) << (j * LANES)
    return mask


cdef inline void column_masks(
    const PanelPass* p, Py_ssize_t row, int rows, uint64_t* out
) noexcept nogil:
    """For a transposed `a`: the masks of up to LANES rows, a half of each in a lane."""
    cdef ureal halves[2][LANES]
    cdef uvec bits, bit
    cdef Py_ssize_t half, k, i
    for half in range(2):
        bits, bit = usplat(0), usplat(1)
        for k in range(32 * half, min(32 * half + 32, p.depth)):
            bits |= where_nonzero(load_upto(p.a.data + k * p.a.column_step + row, rows), bit)
            bit += bit
        ustore(halves[half], bits)
    for i in range(rows):
        out[i] = halves[0][i] | <uint64_t>halves[1][i] << 32


cdef inline Nonzeros find_nonzeros(
    const PanelPass* p, Py_ssize_t rows, uint64_t* masks
) noexcept nogil:
    """Fill the masks and count their bits, or give up if the first rows have no zero."""
    cdef Py_ssize_t band, row, top, bottom
    cdef Nonzeros count = Nonzeros(0, 0)
    for band in range(ceil_div(rows, LANES)):
        top, bottom = band * LANES, min(rows, (band + 1) * LANES)
        if p.a.column_step != 1:
            column_masks(p, top, bottom - top, masks + top)
        elif p.depth == DEPTH:
            for row in range(top, bottom):
                masks[row] = row_mask(p.a.data + row * p.a.row_step, DEPTH)
        else:
            for row in range(top, bottom):
                masks[row] = row_mask(p.a.data + row * p.a.row_step, p.depth)
        for row in range(top, bottom):
            count.in_rows += count_bits(masks[row])
        if band == 0 and count.in_rows == bottom * p.depth:
            return Nonzeros(-1, -1)
    for row in range(rows // 2):
        count.in_pairs += count_bits(masks[2 * row] | masks[2 * row + 1])
    return count


cdef inline Microkernel fastest_kernel(
    Nonzeros nonzeros, Py_ssize_t rows, Py_ssize_t depth, int vectors
) noexcept nogil:
    """Costs in FMAs. A lone row's term waits for its loads, and in a narrow panel for the last."""
    cdef Py_ssize_t single = nonzeros.in_rows * max(vectors + 2, 7)
    cdef Py_ssize_t paired = nonzeros.in_pairs * max(2 * vectors, 8)
    if 2 * vectors + 3 > REGISTERS:
        paired = single
    if nonzeros.in_rows < 0 or min(single, paired) > vectors * rows * (1.1 * depth - 7):
        return DENSE
    return PAIRED if paired < single else SINGLE
