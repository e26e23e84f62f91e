"""Count, mean, sum of squared deviations and extremes of each column, in one pass in float64."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, HALF, load_wide, view
from fastnn._core.arrays.strided cimport (
    StridedArray, Window, fits_float, has_plain_rows, is_column_major, strided_array,
)
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, dmax, dmin, dmuladd, dsplat, dstore_upto, dvec, dwhere_at_most,
    narrow, nonzero_lanes, prefetch,
)
from fastnn._core.runtime.team cimport Span, Team, launch, next_ticket, share

import numpy as np

cnp.import_array()

cdef enum:
    RUN_ROWS = 32  # rows that are summed before the origin moves
    PART_ROWS = 512  # at least. The shape alone sets the parts, so threads change no result
    MOST_PARTS = 64
    MOST_TALLIES = 262144  # columns, over all parts
    STRIP_COLUMNS = 1024

cdef struct Tally:  # of HALF columns. The origin follows the mean, to avoid cancellation.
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
    """The mean, clipped to the extremes, so that a constant column's mean is exact."""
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
    """Try the quick pass. After a NaN, or with weights, find the new mean and sum about it."""
    cdef Tally trial[2]
    cdef dvec doubt[2]
    cdef int h
    if not weights:
        trial[0], trial[1] = pair[0], pair[1]
        add_rows(trial, x, stride, rows, columns, NULL, False, ahead)
        for h in range(2):  # 0, unless there was a NaN or no value has set the origin yet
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
    for block in range(ceil_div(window.rows, RUN_ROWS)):
        top = block * RUN_ROWS
        rows = min(<Py_ssize_t>RUN_ROWS, window.rows - top)
        weights = job.weights + window.first + top if job.weights else NULL
        for group in range(ceil_div(window.columns, LANES)):
            corner = x + top * stride + group * LANES
            columns = window.columns - group * LANES
            # The hardware's prefetcher does not follow a walk down the columns.
            ahead = x + (top + RUN_ROWS) * stride + group * LANES * RUN_ROWS
            if columns >= LANES:
                add_block(tallies + 2 * group, corner, stride, rows, LANES, weights, ahead)
            else:
                add_block(tallies + 2 * group, corner, stride, rows, columns, weights, ahead)


cdef void tally_parts(void* shared, Team* team) noexcept nogil:
    cdef MomentsJob* job = <MomentsJob*>shared
    cdef double buffer[BUFFER_VALUES]
    cdef Py_ssize_t strips = ceil_div(job.x.columns, job.strip_columns)
    cdef Py_ssize_t part, left, columns, step, i, ticket = next_ticket(team)
    cdef Span rows
    cdef Window window
    cdef Tally* tallies
    while ticket < job.parts * strips:
        part = ticket // strips
        left = ticket % strips * job.strip_columns
        columns = min(job.strip_columns, job.x.columns - left)
        tallies = job.tallies + part * job.tallies_in_part + left // HALF
        for i in range(2 * ceil_div(columns, LANES)):
            clear(tallies + i)
        rows = share(job.x.rows, part, job.parts)
        step = max(1, BUFFER_VALUES // (columns * RUN_ROWS)) * RUN_ROWS
        while rows.start < rows.stop:
            window = Window(NULL, rows.start, min(step, rows.stop - rows.start), left, columns)
            if fits_float(&job.x):
                add_window(job, tallies, window, <float*>buffer)
            else:
                add_window(job, tallies, window, buffer)
            rows.start += step
        ticket = next_ticket(team)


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
        else BUFFER_VALUES // RUN_ROWS
    )
    job.tallies_in_part = 2 * ceil_div(columns, LANES)
    cdef cnp.ndarray workspace = aligned_empty(
        (job.parts, job.tallies_in_part, sizeof(Tally)), cnp.NPY_UINT8
    )
    cdef cnp.ndarray table = np.empty((5, columns))
    cdef double* out = <double*>table.data
    cdef Tally* t
    job.tallies = <Tally*>workspace.data
    launch(tally_parts, &job, 1e-4 * job.x.rows * (columns + LANES))
    with nogil:
        for i in range(ceil_div(columns, HALF)):
            t = job.tallies + i
            left = i * HALF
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
