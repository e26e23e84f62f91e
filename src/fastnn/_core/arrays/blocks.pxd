# Blocks of a user's array as float or double rows, for kernels that compute in float64.

from cython cimport floating

from fastnn._core.arrays.strided cimport StridedArray, Window, has_plain_rows, read_floats
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, dload_upto, dmuladd, dsplat, dstore_upto, dvec, load_upto, narrow, store_upto,
    widen_high, widen_low,
)

cdef enum:
    HALF = LANES // 2
    BUFFER_VALUES = 4096  # room for a block that has to be converted or transposed


cdef inline bint next_tile(Window* tile, Window whole, int rows, int columns) noexcept nogil:
    """Step through tiles of at most `rows` by `columns`, left to right. Start with 0 rows."""
    cdef Py_ssize_t right = whole.first_column + whole.columns
    if tile.rows == 0:
        tile[0] = whole
    elif tile.first_column + columns < right:
        tile.first_column += columns
    else:
        tile.first, tile.first_column = tile.first + rows, whole.first_column
    tile.rows = min(<Py_ssize_t>rows, whole.first + whole.rows - tile.first)
    tile.columns = min(<Py_ssize_t>columns, right - tile.first_column)
    return tile.rows > 0 and tile.columns > 0


cdef inline const floating* view(
    const StridedArray* m, Window window, floating* buffer, Py_ssize_t* stride
) noexcept nogil:
    """Return the window's rows, in place or converted into `buffer` (floats if `fits_float`)."""
    if has_plain_rows(m):
        stride[0] = m.row_step // m.itemsize
        return <const floating*>(m.data + window.first * m.row_step) + window.first_column
    cdef StridedArray source = m[0]
    stride[0] = window.columns
    if m.row_step == window.columns * m.column_step:  # one long row converts faster
        source.data += window.first * m.row_step
        window = Window(NULL, 0, 1, window.first_column, window.rows * window.columns)
    read_floats(&source, window, buffer, stride[0])
    return buffer


cdef inline double sum_doubles(dvec lanes) noexcept nogil:
    cdef double values[HALF]
    cdef double total = 0
    cdef int i
    dstore_upto(values, lanes, HALF)
    for i in range(<int>HALF):
        total += values[i]
    return total


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef dvec lanes = dsplat(0)
    cdef Py_ssize_t j, left
    for j in range(ceil_div(count, HALF)):
        left = count - j * HALF
        lanes = dmuladd(dload_upto(a + j * HALF, left), dload_upto(b + j * HALF, left), lanes)
    return sum_doubles(lanes)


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
