# The two full-precision kernels of the product. Both add a sum's terms in order of depth, so their
# results are bit-identical. Tile sizes must be constants at the call, to keep sums in registers.

from libc.stdint cimport int32_t, uint64_t

from fastnn._core.gemm.tuning cimport PANEL_VECTORS, TILE_ROWS
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, held, held_address, load, load_floats, load_upto, lowest_bit, muladd, real,
    splat, store, vec,
)
from fastnn._core.runtime.team cimport Span


cdef struct Operand:
    const real* data
    Py_ssize_t row_step  # in elements
    Py_ssize_t column_step


cdef struct SparseRows:  # a sparse matrix: each row is a linked list of entries that ends at -1
    int32_t* heads
    int32_t* following
    int32_t* columns
    real* values


cdef struct PanelPass:  # target = source + a @ b, on one panel of columns
    Operand a
    const real* b
    Py_ssize_t b_stride
    bint b_is_float32  # in the float64 product, for the compressed kernel
    Py_ssize_t depth
    Py_ssize_t last_lanes  # how much of the panel's last vector may be read in b
    const real* source
    Py_ssize_t source_stride
    real* target
    Py_ssize_t target_stride
    int vectors  # the panel's width
    const uint64_t* masks  # for the compressed kernel: bit k of masks[i] is set if a[i, k] != 0
    SparseRows lists  # or these, in place of `a` and its masks
    float* row_scales  # for the mixed kernel
    float* column_scales


cdef inline Operand corner_of(Operand x, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    x.data += row * x.row_step + column * x.column_step
    return x


cdef inline Operand transposed(Operand x) noexcept nogil:
    return Operand(x.data, x.column_step, x.row_step)


cdef inline void dense_tile(
    const PanelPass* p, Py_ssize_t row, Py_ssize_t column, int rows, int vectors
) noexcept nogil:
    cdef vec sums[TILE_ROWS][4]
    cdef vec weights[4]
    cdef vec factor
    cdef const real* a = p.a.data + row * p.a.row_step
    cdef const real* b = p.b + column
    cdef const real* source = p.source + row * p.source_stride + column
    cdef real* target = p.target + row * p.target_stride + column
    cdef Py_ssize_t left = p.depth, target_stride = p.target_stride
    cdef int i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = load(source + j * LANES)
        source += p.source_stride
    while True:  # the depth is never 0
        for j in range(vectors):
            weights[j] = load(b + j * LANES)
        for i in range(rows):
            factor = splat(a[i * p.a.row_step])
            for j in range(vectors):
                sums[i][j] = muladd(factor, weights[j], sums[i][j])
        a += p.a.column_step
        b += p.b_stride
        left -= 1
        if left == 0:
            break
    for i in range(rows):
        for j in range(vectors):
            store(target + j * LANES, sums[i][j])
        target += target_stride


cdef inline real* advanced(const real* p, Py_ssize_t n_bytes) noexcept nogil:
    """Offsets in bytes spare the inner loop an instruction for each address."""
    return <real*>(<const char*>p + n_bytes)


cdef inline Py_ssize_t itemsize(bint is_float32) noexcept nogil:
    return 4 if is_float32 else sizeof(real)


cdef inline vec load_b(const real* b, Py_ssize_t i, Py_ssize_t n, bint is_float32) noexcept nogil:
    if FLOAT64 and is_float32:
        return load_floats(<const float*>b + i, n)
    return load_upto(b + i, n)


cdef inline void add_term(
    vec* sums, const real* a, Py_ssize_t a_step, const real* b, int height, int vectors,
    Py_ssize_t last_lanes, bint is_float32,
) noexcept nogil:
    cdef vec factors[2]
    cdef vec weights
    cdef int i, j
    b = held_address(b)
    for i in range(height):
        factors[i] = splat(a[i * a_step])
    for j in range(vectors):
        weights = load_b(b, j * LANES, last_lanes if j + 1 == vectors else LANES, is_float32)
        if height > 1:
            weights = held(weights)
        for i in range(height):
            sums[i * vectors + j] = muladd(factors[i], weights, sums[i * vectors + j])


cdef inline void compressed_tile(
    PanelPass p, Span rows, bint listed, int height, int vectors
) noexcept nogil:
    """Add only the terms whose factor in `a` is not zero, as each row's list or mask names them.

    With a height of 2, two rows share each load of b, and add the terms that either one needs.
    """
    cdef vec sums[2 * PANEL_VECTORS]
    cdef const real* a = p.a.data + rows.start * p.a.row_step
    cdef const real* source = p.source + rows.start * p.source_stride
    cdef real* target = p.target + rows.start * p.target_stride
    cdef Py_ssize_t row = rows.start, k, entry
    cdef Py_ssize_t a_bytes = sizeof(real) * p.a.column_step
    cdef Py_ssize_t b_bytes = itemsize(p.b_is_float32) * p.b_stride
    cdef uint64_t nonzeros
    cdef int i, j
    while row < rows.stop:
        for i in range(height):
            for j in range(vectors):
                sums[i * vectors + j] = load(source + j * LANES)
            source += p.source_stride
        if listed:
            entry = p.lists.heads[row]
            while entry >= 0:
                k = p.lists.columns[entry]
                add_term(
                    sums, p.lists.values + entry, 0, advanced(p.b, k * b_bytes), 1, vectors,
                    p.last_lanes, p.b_is_float32,
                )
                entry = p.lists.following[entry]
        else:
            nonzeros = 0
            for i in range(height):
                nonzeros |= p.masks[row + i]
            while nonzeros:
                k = lowest_bit(nonzeros)
                add_term(
                    sums, advanced(a, k * a_bytes), p.a.row_step, advanced(p.b, k * b_bytes),
                    height, vectors, p.last_lanes, p.b_is_float32,
                )
                nonzeros &= nonzeros - 1
        for i in range(height):
            for j in range(vectors):
                store(target + j * LANES, sums[i * vectors + j])
            target += p.target_stride
        a, row = a + height * p.a.row_step, row + height
