"""Count, mean, sum of squared deviations and extremes of each column, in one pass in float64."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, HALF, fits_float, load_wide, view, window_of
from fastnn._core.arrays.strided cimport (
    StridedArray, Window, has_plain_rows, is_column_major, read_doubles, strided_array,
)
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, dload_upto, dmax, dmin, dmuladd, dsplat, dstore_upto, dvec, dwhere_at_most,
    narrow, nonzero_lanes, prefetch,
)
from fastnn._core.runtime.team cimport Span, Team, next_ticket, run, share, team_size

import numpy as np

cnp.import_array()

cdef enum:
    BLOCK_ROWS = 32
    PART_ROWS = 512  # at least; parts depend on the shape alone, so threads do not change the bits
    MOST_PARTS = 64
    MOST_TALLIES = 262144  # columns, over all parts
    STRIP_COLUMNS = 1024

ctypedef fused Index:
    int32_t
    int64_t

cdef struct Tally:  # of HALF columns. The origin follows the mean, so that nothing cancels.
    dvec count
    dvec origin
    dvec sum  # of deviations from the origin
    dvec squares
    dvec low
    dvec high

cdef struct MomentsJob:
    StridedArray x
    const double* weights
    Py_ssize_t parts
    Py_ssize_t strip_columns
    Py_ssize_t tallies_in_part
    Tally* tallies


cdef inline void clear(Tally* t) noexcept nogil:
    t.count = t.origin = t.sum = t.squares = dsplat(0)
    t.low, t.high = dsplat(INFINITY), dsplat(-INFINITY)


cdef inline dvec mean_of(const Tally* t) noexcept nogil:
    """Held between the extremes, so that a constant column's mean is exact."""
    cdef dvec mean = dmin(t.high, dmax(t.low, t.origin + t.sum / t.count))
    return dwhere_at_most(t.count, dsplat(0), t.origin, mean)


cdef inline void move_origin(Tally* t, dvec origin) noexcept nogil:
    cdef dvec step = origin - t.origin
    cdef dvec moved_sum = t.sum - t.count * step
    t.squares = t.squares - step * (t.sum + moved_sum)
    t.origin, t.sum = origin, moved_sum


cdef inline void merge(Tally* t, Tally other) noexcept nogil:
    cdef Tally both = t[0]
    both.count = t.count + other.count
    both.sum = t.sum + other.sum + other.count * (other.origin - t.origin)
    both.low, both.high = dmin(t.low, other.low), dmax(t.high, other.high)
    move_origin(t, mean_of(&both))
    move_origin(&other, t.origin)
    t.count, t.low, t.high = both.count, both.low, both.high
    t.sum, t.squares = t.sum + other.sum, t.squares + other.squares


cdef inline void add_rows(
    Tally* pair, const floating* x, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns,
    const double* weights, bint careful, const floating* ahead,
) noexcept nogil:
    """Add up to LANES columns. Only a careful pass skips NaN and takes weights."""
    cdef dvec values[2]
    cdef dvec deviation, weight = dsplat(1), counted
    cdef Py_ssize_t row
    cdef int h
    for row in range(rows):
        prefetch(ahead + row * LANES)
        if careful and weights:
            if weights[row] == 0:
                continue
            weight = dsplat(weights[row])
        load_wide(x + row * stride, columns, values)
        for h in range(2):
            deviation = counted = values[h] - pair[h].origin
            if careful:
                deviation = dwhere_at_most(values[h], values[h], deviation, dsplat(0))
                counted = weight * deviation
                pair[h].count += dwhere_at_most(values[h], values[h], weight, dsplat(0))
            pair[h].sum += counted
            pair[h].squares = dmuladd(counted, deviation, pair[h].squares)
            pair[h].low = dmin(values[h], pair[h].low)
            pair[h].high = dmax(values[h], pair[h].high)
    if not careful:
        for h in range(2):
            pair[h].count += dsplat(rows)


cdef inline void add_block(
    Tally* pair, const floating* x, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns,
    const double* weights, const floating* ahead,
) noexcept nogil:
    cdef Tally trial[2]
    cdef dvec doubt[2]
    cdef int h
    if not weights:
        trial[0], trial[1] = pair[0], pair[1]
        add_rows(trial, x, stride, rows, columns, NULL, False, ahead)
        for h in range(2):  # 0, unless there was a NaN or the origin rests on too few rows
            doubt[h] = dwhere_at_most(dsplat(1), pair[h].count, trial[h].sum * 0, dsplat(1))
        if not nonzero_lanes(narrow(doubt[0], doubt[1])):
            for h in range(2):
                move_origin(&trial[h], mean_of(&trial[h]))
                pair[h] = trial[h]
            return
    trial[0], trial[1] = pair[0], pair[1]
    add_rows(trial, x, stride, rows, columns, weights, True, ahead)  # finds the new mean
    for h in range(2):
        move_origin(&pair[h], mean_of(&trial[h]))
        trial[h] = pair[h]
    add_rows(trial, x, stride, rows, columns, weights, True, ahead)
    pair[0], pair[1] = trial[0], trial[1]


cdef void add_window(
    MomentsJob* job, Tally* tallies, Window window, floating* buffer
) noexcept nogil:
    cdef Py_ssize_t stride, block, group, top, rows, columns
    cdef const floating* x = view(&job.x, window, buffer, &stride)
    cdef const floating* corner
    cdef const floating* ahead
    cdef const double* weights
    for block in range(ceil_div(window.rows, BLOCK_ROWS)):
        top = block * BLOCK_ROWS
        rows = min(<Py_ssize_t>BLOCK_ROWS, window.rows - top)
        weights = job.weights + window.first + top if job.weights else NULL
        for group in range(ceil_div(window.columns, LANES)):
            corner, columns = x + top * stride + group * LANES, window.columns - group * LANES
            # The hardware's prefetcher does not follow a walk down the columns.
            ahead = x + (top + BLOCK_ROWS) * stride + group * LANES * BLOCK_ROWS
            if columns >= LANES:
                add_block(tallies + 2 * group, corner, stride, rows, LANES, weights, ahead)
            else:
                add_block(tallies + 2 * group, corner, stride, rows, columns, weights, ahead)


cdef void tally_parts(void* shared, Team* team) noexcept nogil:
    cdef MomentsJob* job = <MomentsJob*>shared
    cdef double buffer[BUFFER_VALUES]
    cdef Py_ssize_t strips = ceil_div(job.x.columns, job.strip_columns)
    cdef Py_ssize_t ticket, left, columns, step, i
    cdef Span rows
    cdef Window window
    cdef Tally* tallies
    while True:
        ticket = next_ticket(team)
        if ticket >= job.parts * strips:
            return
        left = ticket % strips * job.strip_columns
        columns = min(job.strip_columns, job.x.columns - left)
        tallies = job.tallies + ticket // strips * job.tallies_in_part + left // HALF
        for i in range(2 * ceil_div(columns, LANES)):
            clear(tallies + i)
        rows = share(job.x.rows, ticket // strips, job.parts)
        step = max(1, BUFFER_VALUES // (columns * BLOCK_ROWS)) * BLOCK_ROWS
        while rows.start < rows.stop:
            window = window_of(rows.start, min(step, rows.stop - rows.start), left, columns)
            if fits_float(&job.x):
                add_window(job, tallies, window, <float*>buffer)
            else:
                add_window(job, tallies, window, buffer)
            rows.start += step


def column_moments(cnp.ndarray X not None, weights=None):
    """A table with the rows count, mean, squares, low and high. NaN and weight 0 are skipped."""
    cdef MomentsJob job
    job.x = strided_array(X)
    job.weights = NULL
    if weights is not None:
        job.weights = <double*>checked_data(weights, cnp.NPY_DOUBLE, job.x.rows, "sample_weight")
    cdef Py_ssize_t i, part, left, columns = job.x.columns
    job.parts = max(1, min(job.x.rows // PART_ROWS, MOST_TALLIES // (columns + 1), MOST_PARTS))
    job.strip_columns = (
        STRIP_COLUMNS if has_plain_rows(&job.x)
        else LANES if is_column_major(&job.x)
        else BUFFER_VALUES // BLOCK_ROWS
    )
    job.tallies_in_part = 2 * ceil_div(columns, LANES)
    cdef cnp.npy_intp size = job.parts * job.tallies_in_part * sizeof(Tally)
    cdef cnp.ndarray workspace = aligned_empty(1, &size, cnp.NPY_UINT8)
    cdef cnp.ndarray table = np.empty((5, columns))
    cdef double* out = <double*>table.data
    cdef double microseconds = 1e-4 * job.x.rows * (columns + LANES)
    cdef int threads = team_size(microseconds)
    cdef Tally* t
    job.tallies = <Tally*>workspace.data
    with nogil:
        run(tally_parts, &job, threads, microseconds)
        for i in range(ceil_div(columns, HALF)):
            t, left = job.tallies + i, i * HALF
            for part in range(1, job.parts):
                merge(t, t[part * job.tallies_in_part])
            move_origin(t, mean_of(t))
            t.squares -= dwhere_at_most(t.count, dsplat(0), dsplat(0), t.sum * (t.sum / t.count))
            dstore_upto(out + left, t.count, columns - left)
            dstore_upto(out + columns + left, t.origin, columns - left)
            dstore_upto(out + 2 * columns + left, dmax(dsplat(0), t.squares), columns - left)
            dstore_upto(out + 3 * columns + left, t.low, columns - left)
            dstore_upto(out + 4 * columns + left, t.high, columns - left)
    return table


cdef struct SparseTally:  # the tally of one sparse column's stored entries
    double count
    double origin
    double sum
    double squares
    double low
    double high
    double entries  # with NaN
    double entry_weight


cdef bint add_entries(
    SparseTally* tallies, Py_ssize_t columns, const StridedArray* data, const Index* indices,
    const int64_t* starts, Py_ssize_t rows, const double* weights,
) noexcept nogil:
    cdef double values[BUFFER_VALUES]
    cdef double value, deviation, weight
    cdef Py_ssize_t row, entry, first = 0, last = 0
    cdef SparseTally* t
    for row in range(rows):
        weight = weights[row] if weights else 1
        if not 0 <= starts[row] <= starts[row + 1] <= data.columns:
            return False
        for entry in range(starts[row], starts[row + 1] if weight else 0):
            if entry >= last:
                first, last = entry, min(entry + <Py_ssize_t>BUFFER_VALUES, data.columns)
                read_doubles(data, window_of(0, 1, first, last - first), values, 0)
            if not 0 <= indices[entry] < columns:
                return False
            t, value = tallies + indices[entry], values[entry - first]
            t.entries += 1
            t.entry_weight += weight
            if value == value:
                if t.count < weight * 1e-3:  # the origin is a value with a say in the mean
                    deviation = value - t.origin
                    t.squares += deviation * (t.count * deviation - 2 * t.sum)
                    t.sum -= t.count * deviation
                    t.origin = value
                deviation = value - t.origin
                t.count += weight
                t.sum += weight * deviation
                t.squares += weight * deviation * deviation
                t.low, t.high = min(t.low, value), max(t.high, value)
    return True


def stored_sums(
    cnp.ndarray data not None, cnp.ndarray indices not None, indptr, Py_ssize_t columns, weights
):
    """For a CSR matrix without duplicates, a table with a row for each field of `SparseTally`."""
    flat = data.reshape(1, data.size)
    cdef StridedArray values = strided_array(flat)
    cdef Py_ssize_t rows = len(indptr) - 1
    cdef bint is_wide = indices.itemsize == 8, is_valid
    cdef void* places = checked_data(
        indices, cnp.NPY_INT64 if is_wide else cnp.NPY_INT32, values.columns, "indices"
    )
    cdef int64_t* starts = <int64_t*>checked_data(indptr, cnp.NPY_INT64, rows + 1, "indptr")
    cdef double* row_weights = NULL
    if weights is not None:
        row_weights = <double*>checked_data(weights, cnp.NPY_DOUBLE, rows, "sample_weight")
    cdef cnp.ndarray table = np.tile([0, 0, 0, 0, INFINITY, -INFINITY, 0, 0], (columns, 1))
    cdef SparseTally* out = <SparseTally*>table.data
    with nogil:
        if is_wide:
            is_valid = add_entries(
                out, columns, &values, <int64_t*>places, starts, rows, row_weights
            )
        else:
            is_valid = add_entries(
                out, columns, &values, <int32_t*>places, starts, rows, row_weights
            )
    if not is_valid:
        raise ValueError("The sparse matrix has an index that points outside it.")
    return table.T


def weighted_squares(const double[:, ::1] X not None, const double[::1] weights not None):
    """X ** 2 @ weights, without the square's memory and without waking BLAS."""
    cdef Py_ssize_t row, j, left, width = X.shape[1]
    cdef double[::1] out = np.zeros(X.shape[0])
    cdef double lanes[HALF]
    cdef dvec values, sums
    if weights.shape[0] != width:
        raise ValueError("The arrays differ in length.")
    for row in range(X.shape[0]):
        sums = dsplat(0)
        for j in range(ceil_div(width, HALF)):
            left = j * HALF
            values = dload_upto(&X[row, left], width - left)
            sums = dmuladd(values * values, dload_upto(&weights[left], width - left), sums)
        dstore_upto(lanes, sums, HALF)
        for j in range(<int>HALF):
            out[row] += lanes[j]
    return out.base
