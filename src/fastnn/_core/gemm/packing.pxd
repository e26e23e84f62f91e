# Copies a block of b, (depth, width), into rows of whole vectors with no gaps between them.

from fastnn._core.gemm.microkernels cimport advanced, itemsize, load_b
from fastnn._core.gemm.tuning cimport PACK_AHEAD, PANEL_VECTORS
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, ceil_div, prefetch_near, real, splat, store, transpose, vec,
)


cdef inline void pack_rows(
    const real* b, bint is_float32, Py_ssize_t stride, Py_ssize_t depth, Py_ssize_t width, real* out
) noexcept nogil:
    cdef Py_ssize_t k, j, size = itemsize(is_float32)
    for k in range(depth):
        for j in range(ceil_div(width * size, 64)):
            prefetch_near(advanced(b, (k + PACK_AHEAD) * stride * size + 64 * j))
        for j in range(ceil_div(width, LANES)):
            store(out, load_b(b, k * stride + j * LANES, width - j * LANES, is_float32))
            out += LANES


cdef inline void pack(
    const real* b, bint is_float32, Py_ssize_t stride, Py_ssize_t depth, Py_ssize_t width, real* out
) noexcept nogil:
    if width == PANEL_VECTORS * LANES and is_float32 == FLOAT64:  # constants save 5% in prediction
        pack_rows(b, FLOAT64, stride, depth, PANEL_VECTORS * LANES, out)
    else:
        pack_rows(b, is_float32, stride, depth, width, out)


cdef inline void pack_transposed(
    const real* b, bint is_float32, Py_ssize_t stride, Py_ssize_t depth, Py_ssize_t width, real* out
) noexcept nogil:
    cdef vec square[LANES]
    cdef Py_ssize_t i, j, k, band, vectors = ceil_div(width, LANES)
    for j in range(vectors):
        for band in range(ceil_div(depth, LANES)):
            k = band * LANES
            for i in range(<int>LANES):
                square[i] = (
                    load_b(b, (j * LANES + i) * stride + k, depth - k, is_float32)
                    if j * LANES + i < width else splat(0)
                )
            transpose(square)
            for i in range(<int>LANES):
                store(out + ((k + i) * vectors + j) * LANES, square[i])
