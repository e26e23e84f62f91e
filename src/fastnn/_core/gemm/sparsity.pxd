# Finds the zeros in a product's operands, and estimates what skipping them would save.

from libc.stdint cimport uint64_t

from fastnn._core.gemm.microkernels cimport Operand, PanelPass, transposed
from fastnn._core.gemm.tuning cimport DEPTH, FEW_VECTORS, ZERO_SAMPLES, lone_panel_width
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, count_bits, load_upto, nonzero_lanes, real, ureal, usplat, ustore, uvec,
    where_nonzero,
)


cdef struct Nonzeros:  # of a block of `a`
    Py_ssize_t in_rows  # -1 if it seems to have no zeros, and then it has no masks
    Py_ssize_t in_pairs  # the same, counting once a depth at which both rows of a pair have one


cdef inline uint64_t row_mask(const real* a, Py_ssize_t depth) noexcept nogil:
    cdef uint64_t mask = 0
    cdef Py_ssize_t j
    for j in range(ceil_div(depth, LANES)):
        mask |= nonzero_lanes(load_upto(a + j * LANES, depth - j * LANES)) << (j * LANES)
    return mask


cdef inline void column_masks(
    const PanelPass* p, Py_ssize_t row, int rows, uint64_t* out
) noexcept nogil:
    """The masks of up to LANES rows of a transposed `a`, built 32 bits at a time in the lanes."""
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


cdef inline double sampled_density(Operand x, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Estimate a row-major matrix's share of non-zeros, from runs along its diagonal."""
    cdef Py_ssize_t i, count = 0, width = min(columns, <Py_ssize_t>DEPTH)
    for i in range(<int>ZERO_SAMPLES):
        count += count_bits(row_mask(
            x.data + rows * i // ZERO_SAMPLES * x.row_step
            + (columns - width) * i // (ZERO_SAMPLES - 1), width,
        ))
    return count / <double>(ZERO_SAMPLES * width)


# The kernels' times for one pass over a panel, in units of one vector multiply-add.

cdef inline double dense_cost(double terms, double vectors) noexcept nogil:
    return 1.1 * terms * vectors


cdef inline double compressed_cost(
    double terms, double rows, int height, double vectors
) noexcept nogil:
    """Loads limit a lone row, and in a narrow panel the latency of a multiply-add does."""
    cdef double per_term = max(vectors + 2, 7) if height == 1 else max(2 * vectors, 8)
    return terms * per_term + 7 * rows * vectors


cdef inline double product_cost(
    Operand a, Py_ssize_t rows, Py_ssize_t depth, Py_ssize_t columns
) noexcept nogil:
    """The same for a whole product, by the faster kernel. `a` is column-major."""
    cdef double panels = ceil_div(columns, lone_panel_width())
    cdef double terms, vectors = ceil_div(columns, LANES) / panels
    cdef double cost = dense_cost(depth, vectors)
    if columns > FEW_VECTORS * LANES:
        terms = depth * sampled_density(transposed(a), depth, rows)
        cost = min(cost, compressed_cost(terms, ceil_div(depth, DEPTH), 1, vectors))
    return cost * rows * panels
