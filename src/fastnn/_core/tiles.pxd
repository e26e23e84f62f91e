# The two inner kernels of every matrix product. Both add a sum's terms in order of depth, so
# they give the same bits. Tile sizes must be constants at the call, to keep sums in registers.

from libc.stdint cimport int32_t, uint64_t

from fastnn._core.simd cimport LANES, load, load_upto, lowest_bit, muladd, splat, store, vec

cdef enum:
    TILE_ROWS = 6
    PANEL_VECTORS = 8  # enough independent sums to hide the latency of two FMA units


cdef struct Operand:
    const float* data
    Py_ssize_t row_step  # in floats
    Py_ssize_t column_step


cdef struct Lists:  # a sparse matrix: each row is a linked list of entries that ends at -1
    int32_t* heads
    int32_t* following
    int32_t* columns
    float* values


cdef struct Pass:  # target = source + a @ b, on one panel of columns
    Operand a
    const float* b
    Py_ssize_t b_stride
    Py_ssize_t depth
    Py_ssize_t last_lanes  # how much of the panel's last vector may be read in b
    const float* source
    Py_ssize_t source_stride
    float* target
    Py_ssize_t target_stride


cdef inline void dense_tile(
    const Pass* p, Py_ssize_t row, Py_ssize_t column, int rows, int vectors
) noexcept nogil:
    cdef vec sums[TILE_ROWS][4]
    cdef vec weights[4]
    cdef vec factor
    cdef const float* a = p.a.data + row * p.a.row_step
    cdef const float* b = p.b + column
    cdef const float* source = p.source + row * p.source_stride + column
    cdef float* target = p.target + row * p.target_stride + column
    cdef Py_ssize_t _k, target_stride = p.target_stride
    cdef int i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = load(source + i * p.source_stride + j * LANES)
    for _k in range(p.depth):
        for j in range(vectors):
            weights[j] = load(b + j * LANES)
        for i in range(rows):
            factor = splat(a[i * p.a.row_step])
            for j in range(vectors):
                sums[i][j] = muladd(factor, weights[j], sums[i][j])
        a += p.a.column_step
        b += p.b_stride
    for i in range(rows):
        for j in range(vectors):
            store(target + i * target_stride + j * LANES, sums[i][j])


cdef inline void add_term(
    vec* sums, float value, const float* b, int vectors, Py_ssize_t last_lanes
) noexcept nogil:
    cdef vec factor = splat(value)
    cdef int j, last = vectors - 1
    for j in range(last):
        sums[j] = muladd(factor, load(b + j * LANES), sums[j])
    sums[last] = muladd(factor, load_upto(b + last * LANES, last_lanes), sums[last])


cdef inline void compressed_row(
    const Pass* p, Py_ssize_t row, uint64_t nonzeros, const Lists* lists, int vectors
) noexcept nogil:
    """One row, over its list if there are lists, else over the set bits of `nonzeros`."""
    cdef vec sums[PANEL_VECTORS]
    cdef const float* a
    cdef float* target = p.target + row * p.target_stride
    cdef Py_ssize_t k, entry
    cdef int j
    for j in range(vectors):
        sums[j] = load(p.source + row * p.source_stride + j * LANES)
    if lists:
        entry = lists.heads[row]
        while entry >= 0:
            k = lists.columns[entry]
            add_term(sums, lists.values[entry], p.b + k * p.b_stride, vectors, p.last_lanes)
            entry = lists.following[entry]
    else:
        a = p.a.data + row * p.a.row_step
        while nonzeros:
            k = lowest_bit(nonzeros)
            nonzeros &= nonzeros - 1
            add_term(sums, a[k * p.a.column_step], p.b + k * p.b_stride, vectors, p.last_lanes)
    for j in range(vectors):
        store(target + j * LANES, sums[j])
