from fastnn._core.runtime.simd cimport LANES, load_upto, real, transpose, vec


cdef inline void load_transposed(
    const real* x, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns, vec* square
) noexcept nogil:
    """Load up to LANES rows and columns, as one vector a column. The last row fills spare lanes."""
    cdef int i
    for i in range(<int>LANES):
        square[i] = load_upto(x + min(i, rows - 1) * stride, columns)
    transpose(square)
