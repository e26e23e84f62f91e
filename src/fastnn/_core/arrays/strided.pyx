"""Converts blocks of an array of any dtype and order, so that the array is never copied."""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastnn._core.runtime.simd cimport LANES, ceil_div, prefetch, transpose_square

cnp.import_array()

cdef enum:
    HALF = LANES // 2
    LINES_AHEAD = 96  # a shuffled order defeats the hardware's prefetcher
    BYTES_AHEAD = 512  # of each row; the hardware follows the rest

cdef struct Half:
    uint16_t bits

cdef struct Flag:
    uint8_t byte

ctypedef fused Stored:
    float
    double
    Half
    Flag
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef StridedArray strided_array(cnp.ndarray array) except *:
    cdef StridedArray m
    if array is None or array.ndim != 2:
        raise ValueError("Expected a 2-D array.")
    m.kind, m.itemsize = array.descr.kind, cnp.PyArray_ITEMSIZE(array)
    if m.kind not in b"biuf" or m.itemsize > 8 or not cnp.PyArray_ISBEHAVED_RO(array):
        raise ValueError(f"Expected aligned real numbers in native order, got {array.dtype}.")
    m.data = <const char*>array.data
    m.rows, m.columns = array.shape[0], array.shape[1]
    m.row_step, m.column_step = array.strides[0], array.strides[1]
    return m


cdef inline float from_half(uint32_t half) noexcept nogil:
    """Convert a float16. With no branches it vectorises, and flushing denormals is harmless."""
    cdef uint32_t exponent = half & 0x7C00
    cdef uint32_t subnormal = -<uint32_t>(exponent == 0)
    cdef uint32_t special = -<uint32_t>(exponent == 0x7C00)
    cdef uint32_t bits = ((half & 0x7FFF) << 13) + (112U << 23)
    cdef uint32_t implicit_one = subnormal & (113U << 23)
    cdef float value, excess
    bits += (special & (112U << 23)) + (subnormal & (1U << 23))
    memcpy(&value, &bits, 4)
    memcpy(&excess, &implicit_one, 4)
    value -= excess
    memcpy(&bits, &value, 4)
    bits |= (half & 0x8000) << 16
    memcpy(&value, &bits, 4)
    return value


cdef inline void convert(
    const Stored* values, Py_ssize_t step, Py_ssize_t count, floating* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if Stored is Half:
            out[i] = from_half(values[i * step].bits)
        elif Stored is Flag:
            out[i] = values[i * step].byte != 0
        else:
            out[i] = <floating>values[i * step]


cdef inline Py_ssize_t offset_of(
    const StridedArray* m, Window window, Py_ssize_t row
) noexcept nogil:
    row = window.order[window.first + row] if window.order else window.first + row
    return row * m.row_step + window.first_column * m.column_step


cdef inline void read_square(
    const Stored* corner, Py_ssize_t step, Py_ssize_t rows, Py_ssize_t columns, floating* out,
    Py_ssize_t stride, Py_ssize_t ahead,
) noexcept nogil:
    cdef floating square[LANES][LANES]
    cdef Py_ssize_t j
    for j in range(columns):  # there are more columns than the hardware's prefetcher follows
        prefetch(corner + j * step + ahead)
    if (Stored is float and floating is float) or (Stored is double and floating is double):
        transpose_square(corner, step, columns, rows, out, stride)
    else:
        for j in range(columns):
            convert(corner + j * step, 1, rows, square[j])
        transpose_square(square[0], LANES, columns, rows, out, stride)


cdef void read_by_columns(
    const Stored* data, const StridedArray* m, Window window, floating* out, Py_ssize_t stride
) noexcept nogil:
    """For consecutive rows of a column-major array."""
    cdef Py_ssize_t strip, band, left, top, rows, columns
    cdef Py_ssize_t side = LANES if floating is float else HALF
    cdef Py_ssize_t step = m.column_step // <Py_ssize_t>sizeof(Stored)
    cdef const Stored* corner
    cdef floating* target
    for strip in range(ceil_div(window.columns, side)):
        for band in range(ceil_div(window.rows, side)):
            left, top = strip * side, band * side
            rows, columns = min(side, window.rows - top), min(side, window.columns - left)
            corner = data + window.first + top + (window.first_column + left) * step
            target = out + top * stride + left
            if rows == side:  # a constant lets the conversion vectorise
                read_square(corner, step, side, columns, target, stride, window.rows)
            else:
                read_square(corner, step, rows, columns, target, stride, window.rows)


cdef void read_stored(
    const Stored* data, const StridedArray* m, Window window, floating* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t row, line, step = m.column_step // <Py_ssize_t>sizeof(Stored)
    cdef Py_ssize_t lines = min(window.columns * m.itemsize, <Py_ssize_t>BYTES_AHEAD) // 64 + 2
    cdef Py_ssize_t fetched = 0 if window.order else window.rows, lead = LINES_AHEAD // lines
    cdef const Stored* values
    cdef const char* ahead
    if is_column_major(m) and not window.order:
        read_by_columns(data, m, window, out, stride)
        return
    for row in range(window.rows):
        while fetched < min(row + lead, window.rows):
            ahead = m.data + offset_of(m, window, fetched)
            for line in range(lines):
                prefetch(ahead + 64 * line)
            fetched += 1
        values = <const Stored*>(<const char*>data + offset_of(m, window, row))
        if step == 1 and Stored is float and floating is float:
            memcpy(out + row * stride, values, window.columns * sizeof(float))
        elif step == 1:
            convert(values, 1, window.columns, out + row * stride)
        else:
            convert(values, step, window.columns, out + row * stride)


cdef void read_floats(
    const StridedArray* m, Window window, floating* out, Py_ssize_t stride
) noexcept nogil:
    if m.kind == b"f" and m.itemsize == 4:
        read_stored(<const float*>m.data, m, window, out, stride)
    elif m.kind == b"f" and m.itemsize == 8:
        read_stored(<const double*>m.data, m, window, out, stride)
    elif m.kind == b"f":
        read_stored(<const Half*>m.data, m, window, out, stride)
    elif m.kind == b"b":
        read_stored(<const Flag*>m.data, m, window, out, stride)
    elif m.kind == b"i" and m.itemsize == 1:
        read_stored(<const int8_t*>m.data, m, window, out, stride)
    elif m.kind == b"i" and m.itemsize == 2:
        read_stored(<const int16_t*>m.data, m, window, out, stride)
    elif m.kind == b"i" and m.itemsize == 4:
        read_stored(<const int32_t*>m.data, m, window, out, stride)
    elif m.kind == b"i":
        read_stored(<const int64_t*>m.data, m, window, out, stride)
    elif m.itemsize == 1:
        read_stored(<const uint8_t*>m.data, m, window, out, stride)
    elif m.itemsize == 2:
        read_stored(<const uint16_t*>m.data, m, window, out, stride)
    elif m.itemsize == 4:
        read_stored(<const uint32_t*>m.data, m, window, out, stride)
    else:
        read_stored(<const uint64_t*>m.data, m, window, out, stride)
