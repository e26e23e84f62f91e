# The matrices that the kernels work on.

from fastnn._core.runtime.arena cimport Arena, take
from fastnn._core.runtime.simd cimport LANES, load, real, round_up, store
from fastnn._core.runtime.team cimport Span


cdef struct MatrixView:  # row-major
    real* data
    Py_ssize_t stride


cdef inline real* row_of(MatrixView matrix, Py_ssize_t row) noexcept nogil:
    return matrix.data + row * matrix.stride


cdef inline Py_ssize_t padded_stride(Py_ssize_t columns) noexcept nogil:
    """Whole cache lines, but no multiple of 512 bytes: such rows would evict one another."""
    cdef Py_ssize_t stride = round_up(columns, 16)
    return stride if stride * sizeof(real) % 512 else stride + 16


cdef inline MatrixView take_matrix(
    Arena* arena, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t stride = padded_stride(columns)
    return MatrixView(<real*>take(arena, rows * stride * sizeof(real)), stride)


cdef inline void add_block(
    MatrixView total, MatrixView other, Span rows, Span columns
) noexcept nogil:
    cdef Py_ssize_t row, j
    for row in range(rows.start, rows.stop):
        j = columns.start
        while j < columns.stop:
            store(
                row_of(total, row) + j, load(row_of(total, row) + j) + load(row_of(other, row) + j)
            )
            j += LANES
