from fastnn._core.arrays.strided cimport StridedArray, Window


cdef struct Scaling:  # (x - offset) * scale + shift in float64, with one value for each column
    const double* offset
    const double* scale  # NULL, with `shift`, to centre only
    const double* shift
    double low  # a result within `reach` outside [low, high] moves onto the bound
    double high
    double reach


# Write the window's (x - offset), rounded, in rows that start `stride` floats apart.
cdef void centre_window(
    const StridedArray* x, Window window, const double* offset, float* out, Py_ssize_t stride
) noexcept nogil
