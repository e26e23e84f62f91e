cimport numpy as cnp
from cython cimport floating

from fastnn._core.runtime.simd cimport FLOAT64, real


cdef struct StridedArray:  # a user's 2-D array, of any real dtype and strides
    const char* data
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t row_step  # in bytes
    Py_ssize_t column_step
    char kind  # as in NumPy: b, i, u or f
    int itemsize


cdef struct Window:  # rows order[first:first + rows], or first:first + rows if `order` is NULL
    const Py_ssize_t* order
    Py_ssize_t first
    Py_ssize_t rows
    Py_ssize_t first_column
    Py_ssize_t columns


# The array must outlive the result, and have passed through `readable`.
cdef StridedArray strided_array(cnp.ndarray array) except *
# Convert a window into float or double rows that start `stride` elements apart.
cdef void read_floats(
    const StridedArray* m, Window window, floating* out, Py_ssize_t stride
) noexcept nogil


cdef inline void read_reals(
    const StridedArray* m, Window window, real* out, Py_ssize_t stride
) noexcept nogil:
    """The same, in the precision that the calling module is compiled for."""
    if FLOAT64:
        read_floats(m, window, <double*>out, stride)
    else:
        read_floats(m, window, <float*>out, stride)


cdef inline bint fits_float(const StridedArray* m) noexcept nogil:
    """Whether float32 holds every value of the dtype."""
    return m.itemsize <= (4 if m.kind == b"f" else 2)


cdef inline bint has_plain_rows(const StridedArray* m) noexcept nogil:
    """Whether its rows are float32 or float64 that a kernel can read in place."""
    return m.kind == b"f" and m.itemsize >= 4 and (m.column_step == m.itemsize or m.columns == 1)


cdef inline bint is_column_major(const StridedArray* m) noexcept nogil:
    return m.row_step == m.itemsize and m.column_step != m.itemsize
