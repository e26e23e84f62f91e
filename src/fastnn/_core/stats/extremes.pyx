"""The least and greatest value of each column, and the map from that range onto another."""

cimport numpy as cnp
from cython cimport floating
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, next_tile, view
from fastnn._core.arrays.strided cimport StridedArray, Window, fits_float, strided_array
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.simd cimport LANES, round_up
from fastnn._core.runtime.team cimport Span, Team, run, share, team_size
from fastnn._core.stats.tiling cimport BAND, Tiling, count_long_rows, tiling_of

cnp.import_array()

# A column whose range is no larger, relative to its values or to 1, counts as constant.
cdef double CONSTANT_RANGE = 4 * DBL_EPSILON

cdef enum:
    LINE_FLOATS = 16  # in a cache line

cdef struct ExtremesJob:
    StridedArray x
    Tiling tiling
    void* table  # (threads, 2, stride): each thread's lows and highs of a long row
    Py_ssize_t stride
    int threads  # that took part


cdef inline void add_band(
    const floating* x, Py_ssize_t stride, int rows, Py_ssize_t columns, floating* lows,
    floating* highs,
) noexcept nogil:
    """The compiler vectorises this loop. A comparison with NaN is false, which skips it."""
    cdef floating low, high, value
    cdef Py_ssize_t j, row
    for j in range(columns):
        low, high = lows[j], highs[j]
        for row in range(rows):
            value = x[row * stride + j]
            low = value if value < low else low
            high = value if value > high else high
        lows[j], highs[j] = low, high


cdef void add_rows(
    const floating* x, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns, floating* lows,
    floating* highs,
) noexcept nogil:
    cdef Py_ssize_t band, row
    for band in range(rows // BAND):
        add_band(x + band * BAND * stride, stride, BAND, columns, lows, highs)
    for row in range(rows - rows % BAND, rows):
        add_band(x + row * stride, stride, 1, columns, lows, highs)


cdef void find_extremes(const ExtremesJob* job, Span rows, floating* lows) noexcept nogil:
    cdef double buffer[BUFFER_VALUES]
    cdef floating* highs = lows + job.stride
    cdef Window whole = Window(NULL, rows.start, rows.stop - rows.start, 0, job.x.columns), tile
    cdef Py_ssize_t j, left, stride, long_rows, joined
    cdef int fold = job.tiling.fold
    cdef const floating* x
    for j in range(job.stride):
        lows[j], highs[j] = INFINITY, -INFINITY
    tile.rows = 0
    while next_tile(&tile, whole, job.tiling.height, job.tiling.width):
        x = view(&job.x, tile, <floating*>buffer, &stride)
        left = tile.first_column
        long_rows = count_long_rows(tile, stride, fold)
        joined = long_rows * fold
        add_rows(x, stride * fold, long_rows, tile.columns * fold, lows + left, highs + left)
        x += joined * stride
        add_rows(x, stride, tile.rows - joined, tile.columns, lows + left, highs + left)


cdef void extremes_task(void* shared, Team* team) noexcept nogil:
    cdef ExtremesJob* job = <ExtremesJob*>shared
    cdef Span rows = share(job.x.rows, team.rank, team.size)
    cdef Py_ssize_t start = 2 * job.stride * team.rank
    if team.rank == 0:
        job.threads = team.size
    if fits_float(&job.x):
        find_extremes(job, rows, <float*>job.table + start)
    else:
        find_extremes(job, rows, <double*>job.table + start)


cdef bint merge(
    const ExtremesJob* job, floating* table, double* lows, double* highs
) noexcept nogil:
    """Join the threads' and the folds' extremes. Return whether one is infinite."""
    cdef Py_ssize_t thread, part, j, columns = job.x.columns
    cdef floating* table_highs = table + job.stride
    cdef floating* other
    cdef bint is_empty, is_infinite = False
    for thread in range(job.threads):
        for part in range(job.tiling.fold):
            other = table + 2 * job.stride * thread + part * columns
            for j in range(columns):
                table[j] = min(table[j], other[j])
                table_highs[j] = max(table_highs[j], other[job.stride + j])
    for j in range(columns):
        is_empty = table[j] > table_highs[j]
        is_infinite |= (table[j] == -INFINITY) | (table_highs[j] == INFINITY)
        # Adding 0 turns -0 into 0, so it does not matter which of them a thread met first.
        lows[j] = NAN if is_empty else table[j] + 0.0
        highs[j] = NAN if is_empty else table_highs[j] + 0.0
    return is_infinite


cdef cnp.ndarray empty_vector(cnp.npy_intp count):
    return cnp.PyArray_EMPTY(1, &count, cnp.NPY_DOUBLE, 0)


def column_extremes(cnp.ndarray X not None):
    """Return the lows and the highs in float64, and whether X holds an infinity.

    NaN is skipped, and a column with nothing else gets NaN.
    """
    cdef ExtremesJob job
    job.x = strided_array(X)
    job.tiling = tiling_of(&job.x)
    job.stride = round_up(job.x.columns * job.tiling.fold, LINE_FLOATS)
    cdef double microseconds = 8e-4 * job.x.rows * job.x.columns / LANES
    cdef int threads = team_size(microseconds)
    cdef int typenum = cnp.NPY_FLOAT if fits_float(&job.x) else cnp.NPY_DOUBLE
    cdef cnp.ndarray table = aligned_empty((threads, 2, job.stride), typenum)
    cdef cnp.ndarray lows = empty_vector(job.x.columns)
    cdef cnp.ndarray highs = empty_vector(job.x.columns)
    job.table = table.data
    with nogil:
        run(extremes_task, &job, threads, microseconds)
    if fits_float(&job.x):
        return lows, highs, merge(&job, <float*>job.table, <double*>lows.data, <double*>highs.data)
    return lows, highs, merge(&job, <double*>job.table, <double*>lows.data, <double*>highs.data)


def range_map(data_min, data_max, double low, double high):
    """Return each column's range, and the scale and shift that take it onto [low, high].

    In NumPy these few operations would take longer than finding the extremes of 100,000 values.
    """
    cdef Py_ssize_t j, count = len(data_min), overflows = 0
    cdef const double* least = <double*>checked_data(data_min, cnp.NPY_DOUBLE, count, "data_min")
    cdef const double* most = <double*>checked_data(data_max, cnp.NPY_DOUBLE, count, "data_max")
    cdef cnp.ndarray ranges = empty_vector(count)
    cdef cnp.ndarray scales = empty_vector(count)
    cdef cnp.ndarray shifts = empty_vector(count)
    cdef double* range_out = <double*>ranges.data
    cdef double* scale_out = <double*>scales.data
    cdef double* shift_out = <double*>shifts.data
    cdef double width, scale, shift
    cdef bint is_constant
    for j in range(count):
        width = most[j] - least[j]
        is_constant = width <= CONSTANT_RANGE * min(fabs(most[j]), 1.0)
        scale = (high - low) / (1.0 if is_constant else width)
        shift = low - least[j] * scale
        overflows += (width == INFINITY) | (scale == INFINITY) | (fabs(shift) == INFINITY)
        range_out[j], scale_out[j], shift_out[j] = width, scale, shift
    if overflows:
        raise ValueError("The range of X, or its inverse, overflows float64. Scale X first.")
    return ranges, scales, shifts


def offset_form(data_min, scale, shift, double low):
    """Return new offsets and shifts, which write x * scale + shift as (x - offset) * scale + shift.

    Subtracting data_min keeps more digits. It is done wherever the shift is still `range_map`'s.
    """
    cdef Py_ssize_t j, count = len(data_min)
    cdef const double* least = <double*>checked_data(data_min, cnp.NPY_DOUBLE, count, "data_min")
    cdef const double* scales = <double*>checked_data(scale, cnp.NPY_DOUBLE, count, "scale")
    cdef const double* given = <double*>checked_data(shift, cnp.NPY_DOUBLE, count, "shift")
    cdef cnp.ndarray offsets = empty_vector(count)
    cdef cnp.ndarray shifts = empty_vector(count)
    cdef double* offset_out = <double*>offsets.data
    cdef double* shift_out = <double*>shifts.data
    cdef bint is_as_fitted
    for j in range(count):
        is_as_fitted = given[j] == low - least[j] * scales[j]
        offset_out[j] = least[j] if is_as_fitted else 0
        shift_out[j] = low if is_as_fitted else given[j]
    return offsets, shifts
