"""Centres and scales columns in float64, and rounds once at the end."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t

from fastnn._core.arrays.blocks cimport (
    BUFFER_VALUES, fits_float, load_wide, store_wide, view, window_of,
)
from fastnn._core.arrays.strided cimport (
    StridedArray, Window, is_column_major, read_doubles, strided_array,
)
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.machine cimport atomic_add
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, dabs, dmax, dmin, dmuladd, dsplat, dvec, dwhere_at_most, narrow, nonzero_lanes,
)
from fastnn._core.runtime.team cimport Span, Team, run, share, team_size

cnp.import_array()

cdef double FLOAT_OVERFLOW = 2.0 ** 128 - 2.0 ** 103  # the least double that rounds to infinity

ctypedef fused Result:
    float
    double

cdef struct Scaling:  # (x - offset) * scale + shift in float64, with one value for each column
    const double* offset
    const double* scale  # NULL, with `shift`, to centre only
    const double* shift
    double low  # a result within `reach` outside [low, high] moves onto the bound
    double high
    double reach

cdef struct Peaks:  # the largest magnitudes so far, NaN aside
    dvec read
    dvec written

cdef struct RescaleJob:
    StridedArray x
    Scaling scaling
    void* out
    bint out_is_float
    Py_ssize_t infinite_inputs
    Py_ssize_t infinite_results


cdef inline void rescale_lanes(
    const floating* x, Result* out, Py_ssize_t count, const Scaling* s, Py_ssize_t column,
    Peaks* peaks,
) noexcept nogil:
    cdef dvec values[2]
    cdef dvec offset[2]
    cdef dvec scale[2]
    cdef dvec shift[2]
    cdef dvec bounded
    cdef int h
    load_wide(x, count, values)
    load_wide(s.offset + column, count, offset)
    if not s.scale:
        values[0], values[1] = values[0] - offset[0], values[1] - offset[1]
        store_wide(out, values, count)
        return
    load_wide(s.scale + column, count, scale)
    load_wide(s.shift + column, count, shift)
    for h in range(2):
        peaks.read = dmax(dabs(values[h]), peaks.read)
        values[h] = dmuladd(values[h] - offset[h], scale[h], shift[h])
        if s.reach:
            bounded = dmin(dsplat(s.high), dmax(dsplat(s.low), values[h]))
            values[h] = dwhere_at_most(
                dabs(bounded - values[h]), dsplat(s.reach), bounded, values[h]
            )
        peaks.written = dmax(dabs(values[h]), peaks.written)
    store_wide(out, values, count)


cdef void rescale_block(
    const StridedArray* m, Window window, floating* buffer, Scaling s, Result* out,
    Py_ssize_t out_stride, Peaks* all_peaks,
) noexcept nogil:
    cdef Py_ssize_t stride, _row, group, left, whole = window.columns // LANES * LANES
    cdef Py_ssize_t first = window.first_column
    cdef const floating* x = view(m, window, buffer, &stride)
    cdef Peaks peaks = all_peaks[0]
    for _row in range(window.rows):
        for group in range(whole // LANES):
            left = group * LANES
            rescale_lanes(x + left, out + left, LANES, &s, first + left, &peaks)
        if whole < window.columns:
            rescale_lanes(x + whole, out + whole, window.columns - whole, &s, first + whole, &peaks)
        x += stride
        out += out_stride
    all_peaks[0] = peaks


cdef Peaks rescale_window(
    const StridedArray* m, Window window, Scaling s, Result* out, Py_ssize_t stride
) noexcept nogil:
    cdef double buffer[BUFFER_VALUES]
    cdef Py_ssize_t band, strip, top, left, widest = 64 if is_column_major(m) else 1024
    cdef Py_ssize_t width = max(1, min(window.columns, widest)), height = BUFFER_VALUES // width
    cdef Window block
    cdef Result* corner
    cdef Peaks peaks
    if height > LANES:
        height -= height % LANES
    peaks.read = peaks.written = dsplat(0)
    for band in range(ceil_div(window.rows, height)):
        for strip in range(ceil_div(window.columns, width)):
            top, left = band * height, strip * width
            block = window_of(
                window.first + top, min(height, window.rows - top),
                window.first_column + left, min(width, window.columns - left),
            )
            corner = out + top * stride + left
            if fits_float(m):
                rescale_block(m, block, <float*>buffer, s, corner, stride, &peaks)
            else:
                rescale_block(m, block, buffer, s, corner, stride, &peaks)
    return peaks


cdef inline bint reaches(dvec peak, double limit) noexcept nogil:
    cdef dvec hits = dwhere_at_most(dsplat(limit), peak, dsplat(1), dsplat(0))
    return nonzero_lanes(narrow(hits, hits)) != 0


cdef void rescale_share(void* shared, Team* team) noexcept nogil:
    cdef RescaleJob* job = <RescaleJob*>shared
    cdef Span rows = share(job.x.rows, team.rank, team.size)
    cdef Py_ssize_t columns = job.x.columns, start = rows.start * columns
    cdef Window window = window_of(rows.start, rows.stop - rows.start, 0, columns)
    cdef Peaks peaks
    if job.out_is_float:
        peaks = rescale_window(&job.x, window, job.scaling, <float*>job.out + start, columns)
    else:
        peaks = rescale_window(&job.x, window, job.scaling, <double*>job.out + start, columns)
    atomic_add(&job.infinite_inputs, reaches(peaks.read, INFINITY))
    atomic_add(
        &job.infinite_results,
        reaches(peaks.written, FLOAT_OVERFLOW if job.out_is_float else INFINITY),
    )


cdef void* result_data(cnp.ndarray out, Py_ssize_t size) except? NULL:
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("out must be writeable.")
    cdef bint is_float = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT
    return checked_data(out, cnp.NPY_FLOAT if is_float else cnp.NPY_DOUBLE, size, "out")


def rescale(
    cnp.ndarray X not None, cnp.ndarray out not None, offset, scale=None, shift=None,
    tuple bounds not None=(0, 0, 0), bint threaded=True,
):
    """Write (X - offset) * scale + shift to `out`, which may be X. `bounds` is (low, high, reach).

    With `scale`, return whether X, and whether the result, holds an infinity.
    """
    cdef RescaleJob job
    job.x = strided_array(X)
    cdef Py_ssize_t columns = job.x.columns
    job.out_is_float = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT
    job.out = result_data(out, job.x.rows * columns)
    job.scaling.offset = <double*>checked_data(offset, cnp.NPY_DOUBLE, columns, "offset")
    job.scaling.scale = job.scaling.shift = NULL
    if scale is not None:
        job.scaling.scale = <double*>checked_data(scale, cnp.NPY_DOUBLE, columns, "scale")
        job.scaling.shift = <double*>checked_data(shift, cnp.NPY_DOUBLE, columns, "shift")
    job.scaling.low, job.scaling.high, job.scaling.reach = bounds
    job.infinite_inputs = job.infinite_results = 0
    cdef double microseconds = 1e-4 * job.x.rows * (columns + LANES)
    cdef int threads = team_size(microseconds) if threaded else 1
    with nogil:
        run(rescale_share, &job, threads, microseconds)
    return job.infinite_inputs > 0, job.infinite_results > 0


cdef struct EntriesJob:
    StridedArray data  # one row
    const void* indices
    bint indices_are_wide
    const double* scale
    Py_ssize_t columns
    void* out
    bint out_is_float
    Py_ssize_t faults


cdef void scale_share_of_entries(void* shared, Team* team) noexcept nogil:
    cdef EntriesJob job = (<EntriesJob*>shared)[0]
    cdef Span entries = share(job.data.columns, team.rank, team.size)
    cdef double values[BUFFER_VALUES]
    cdef double value, limit = FLOAT_OVERFLOW if job.out_is_float else INFINITY
    cdef Py_ssize_t i, place, count, column, faults = 0
    while entries.start < entries.stop:
        count = min(<Py_ssize_t>BUFFER_VALUES, entries.stop - entries.start)
        read_doubles(&job.data, window_of(0, 1, entries.start, count), values, 0)
        for i in range(count):
            place = entries.start + i
            if job.indices_are_wide:
                column = (<const int64_t*>job.indices)[place]
            else:
                column = (<const int32_t*>job.indices)[place]
            value = values[i] * job.scale[column] if 0 <= column < job.columns else INFINITY
            faults += fabs(value) >= limit
            if job.out_is_float:
                (<float*>job.out)[place] = <float>value
            else:
                (<double*>job.out)[place] = value
        entries.start += count
    atomic_add(&(<EntriesJob*>shared).faults, faults)


def scale_entries(
    cnp.ndarray data not None, cnp.ndarray indices not None, scale, cnp.ndarray out not None
):
    """Write data * scale[indices] to `out`. Return False on an infinity or an index outside."""
    cdef EntriesJob job
    row = data.reshape(1, data.size)
    job.data, job.columns, job.faults = strided_array(row), len(scale), 0
    job.indices_are_wide = indices.itemsize == 8
    job.indices = checked_data(
        indices, cnp.NPY_INT64 if job.indices_are_wide else cnp.NPY_INT32, data.size, "indices"
    )
    job.scale = <double*>checked_data(scale, cnp.NPY_DOUBLE, job.columns, "scale")
    job.out_is_float = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT
    job.out = result_data(out, data.size)
    cdef double microseconds = 5e-4 * job.data.columns
    cdef int threads = team_size(microseconds)
    with nogil:
        run(scale_share_of_entries, &job, threads, microseconds)
    return job.faults == 0
