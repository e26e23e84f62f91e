"""A regressor's targets, into the units that it trains in and back.

    y' = (y - offset) * factor        Either may be None, for zeros and for ones.
"""

cimport numpy as cnp
from libc.math cimport fabs

from fastnn._core.nn.dataset cimport all_finite
from fastnn._core.runtime.buffers cimport checked_data

from fastnn._core.nn.units import CONSTANT_TARGET

cnp.import_array()

cdef double FLOAT32_OFFSET = 10_000  # in scales, past which float32 cannot tell predictions apart
cdef double CONSTANT_OFFSET = 0.5 / CONSTANT_TARGET  # but a constant target has no digits to lose


cdef inline const double* doubles(array, Py_ssize_t size) except? NULL:
    return NULL if array is None else <double*>checked_data(array, cnp.NPY_DOUBLE, size, "A scale")


def standardized_targets(cnp.ndarray y not None, offset, factor):
    """Return y' as float32 rows."""
    cdef Py_ssize_t i, j, rows, columns
    rows, columns = (<object>y).shape
    cdef cnp.ndarray wide = cnp.PyArray_FROM_OTF(y, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(2, y.shape, cnp.NPY_FLOAT32, 0)
    cdef const double* offsets = doubles(offset, columns)
    cdef const double* factors = doubles(factor, columns)
    cdef const double* values = <double*>wide.data
    cdef float* out = <float*>result.data
    cdef double value
    for i in range(rows):
        for j in range(columns):
            value = values[i * columns + j] - (offsets[j] if offsets else 0)
            out[i * columns + j] = value * factors[j] if factors else value
    if not all_finite(out, rows * columns):
        raise ValueError("Input y contains a value too large for float32.")
    return result


cpdef bint needs_float64(offset, cnp.ndarray factor) except -1:
    """Whether a target's mean is so many scales that float32 would round its predictions away."""
    if offset is None or factor is None:
        return False
    cdef Py_ssize_t j, columns = cnp.PyArray_SIZE(factor)
    cdef const double* offsets = doubles(offset, columns)
    cdef const double* factors = doubles(factor, columns)
    for j in range(columns):
        if FLOAT32_OFFSET < fabs(offsets[j]) * factors[j] < CONSTANT_OFFSET:
            return True
    return False


def raw_targets(cnp.ndarray outputs not None, offset, factor not None):
    """Return y for the core's outputs y', in their place unless y needs float64 and they are not.

    None if y is too large for float32.
    """
    cdef Py_ssize_t i, j, rows, columns
    rows, columns = (<object>outputs).shape
    cdef const double* offsets = doubles(offset, columns)
    cdef const double* factors = doubles(factor, columns)
    cdef double* wide
    cdef float* narrow
    if cnp.PyArray_TYPE(outputs) == cnp.NPY_FLOAT32 and not needs_float64(offset, factor):
        narrow = <float*>checked_data(outputs, cnp.NPY_FLOAT32, rows * columns, "The outputs")
        for i in range(rows):
            for j in range(columns):
                narrow[i * columns + j] = raw(narrow[i * columns + j], offsets, factors, j)
        return outputs if all_finite(narrow, rows * columns) else None
    outputs = cnp.PyArray_FROM_OTF(outputs, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_CARRAY)
    wide = <double*>outputs.data
    for i in range(rows):
        for j in range(columns):
            wide[i * columns + j] = raw(wide[i * columns + j], offsets, factors, j)
    return outputs


cdef inline double raw(
    double value, const double* offsets, const double* factors, Py_ssize_t j
) noexcept:
    return value / factors[j] + (offsets[j] if offsets else 0)
