# Blocks of a user's array as float or double rows, for kernels that compute in float64.

from cython cimport floating

from fastnn._core.matrix cimport Matrix, Window, read_doubles, read_floats
from fastnn._core.simd cimport (
    LANES, ceil_div, dload_upto, dstore_upto, dvec, dzip_high, dzip_low, load_upto, lowest_bit,
    narrow, prefetch, store_upto, transpose, vec, widen_high, widen_low,
)

cdef enum:
    HALF = LANES // 2
    BUFFER_VALUES = 4096  # room for a block that has to be converted or transposed


cdef inline bint fits_float(const Matrix* m) noexcept nogil:
    """Whether float32 holds every value of the dtype."""
    return m.itemsize <= (4 if m.kind == b"f" else 2)


cdef inline bint has_plain_rows(const Matrix* m) noexcept nogil:
    return m.kind == b"f" and m.itemsize >= 4 and (m.column_step == m.itemsize or m.columns == 1)


cdef inline bint is_column_major(const Matrix* m) noexcept nogil:
    return m.row_step == m.itemsize and m.column_step != m.itemsize


cdef inline Window window_of(
    Py_ssize_t first, Py_ssize_t rows, Py_ssize_t first_column, Py_ssize_t columns
) noexcept nogil:
    cdef Window window
    window.order, window.first, window.rows = NULL, first, rows
    window.first_column, window.columns = first_column, columns
    return window


cdef inline void transpose_doubles(dvec* square) noexcept nogil:
    cdef dvec zipped[HALF]
    cdef int i, _round
    for _round in range(lowest_bit(HALF)):
        for i in range(HALF // 2):
            zipped[2 * i] = dzip_low(square[i], square[i + HALF // 2])
            zipped[2 * i + 1] = dzip_high(square[i], square[i + HALF // 2])
        for i in range(<int>HALF):
            square[i] = zipped[i]


cdef inline void transpose_square(
    const floating* x, Py_ssize_t step, Py_ssize_t rows, Py_ssize_t columns, floating* out,
    Py_ssize_t stride, Py_ssize_t ahead,
) noexcept nogil:
    """Up to a vector's worth of columns, `step` apart, and as many rows."""
    cdef vec floats[LANES]
    cdef dvec doubles[HALF]
    cdef const floating* column
    cdef int i, side = LANES if floating is float else HALF
    for i in range(side):
        column = x + (i if i < columns else 0) * step
        prefetch(column + ahead)  # there are more columns than the hardware's prefetcher follows
        if floating is float:
            floats[i] = load_upto(column, rows)
        else:
            doubles[i] = dload_upto(column, rows)
    if floating is float:
        transpose(floats)
    else:
        transpose_doubles(doubles)
    for i in range(side):
        if i < rows:
            if floating is float:
                store_upto(out + i * stride, floats[i], columns)
            else:
                dstore_upto(out + i * stride, doubles[i], columns)


cdef inline void transpose_window(const Matrix* m, Window window, floating* out) noexcept nogil:
    """Copy from a column-major array of the same type as `out`."""
    cdef Py_ssize_t side = LANES if floating is float else HALF, width = window.columns
    cdef Py_ssize_t strip, band, left, top, step = m.column_step // m.itemsize
    cdef const floating* x = <const floating*>m.data + window.first + window.first_column * step
    for strip in range(ceil_div(width, side)):
        for band in range(ceil_div(window.rows, side)):
            left, top = strip * side, band * side
            transpose_square(
                x + left * step + top, step, window.rows - top, width - left,
                out + top * width + left, width, window.rows,
            )


cdef inline const floating* view(
    const Matrix* m, Window window, floating* buffer, Py_ssize_t* stride
) noexcept nogil:
    """The window's rows: in place if they are plain, else in `buffer`, a float* if `fits_float`."""
    if has_plain_rows(m):
        stride[0] = m.row_step // m.itemsize
        return <const floating*>(m.data + window.first * m.row_step) + window.first_column
    cdef Matrix source = m[0]
    stride[0] = window.columns
    if is_column_major(m) and m.kind == b"f" and m.itemsize == sizeof(floating):
        transpose_window(m, window, buffer)
        return buffer
    if m.row_step == window.columns * m.column_step:  # one long row converts faster
        source.data += window.first * m.row_step
        window = window_of(0, 1, window.first_column, window.rows * window.columns)
    if floating is float:
        read_floats(&source, window, buffer, stride[0])
    else:
        read_doubles(&source, window, buffer, stride[0])
    return buffer


cdef inline void load_wide(const floating* p, Py_ssize_t count, dvec* halves) noexcept nogil:
    """The first min(count, LANES) values, as two dvecs."""
    if floating is float:
        halves[0], halves[1] = widen_low(load_upto(p, count)), widen_high(load_upto(p, count))
    else:
        halves[0], halves[1] = dload_upto(p, count), dload_upto(p + HALF, count - HALF)


cdef inline void store_wide(floating* p, const dvec* halves, Py_ssize_t count) noexcept nogil:
    if floating is float:
        store_upto(p, narrow(halves[0], halves[1]), count)
    else:
        dstore_upto(p, halves[0], count)
        dstore_upto(p + HALF, halves[1], count - HALF)
