"""Centres and scales columns in float64, and rounds once at the end."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, load_wide, next_tile, store_wide, view
from fastnn._core.arrays.strided cimport (
    StridedArray, Window, fits_float, is_column_major, strided_array,
)
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.machine cimport atomic_add
from fastnn._core.runtime.simd cimport (
    LANES, dabs, dmax, dmin, dmuladd, dsplat, dvec, dwhere_at_most, narrow, nonzero_lanes,
)
from fastnn._core.runtime.team cimport Span, Team, launch, share

cnp.import_array()

cdef double FLOAT_OVERFLOW = 2.0 ** 128 - 2.0 ** 103  # the least double that rounds to infinity

ctypedef fused Result:
    float
    double

cdef struct ColumnAffine:  # (x - offset) * scale + shift in float64, with a value a column
    const double* offset
    const double* scale
    const double* shift
    double low  # a result within `reach` outside [low, high] moves onto the bound
    double high
    double reach

cdef struct Peaks:  # the largest magnitudes so far, ignoring NaN
    dvec read
    dvec written

cdef struct RescaleJob:
    StridedArray x
    ColumnAffine form
    void* out
    bint out_is_float
    Py_ssize_t infinite_inputs
    Py_ssize_t infinite_results


cdef inline void rescale_lanes(
    const floating* x, Result* out, Py_ssize_t count, const ColumnAffine* s, Py_ssize_t column,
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
    const StridedArray* m, Window window, floating* buffer, ColumnAffine s, Result* out,
    Peaks* all_peaks,
) noexcept nogil:
    cdef Py_ssize_t stride, _row, group, left, whole = window.columns // LANES * LANES
    cdef Py_ssize_t first = window.first_column
    cdef const floating* x = view(m, window, buffer, &stride)
    cdef Peaks peaks = all_peaks[0]
    out += window.first * m.columns + first
    for _row in range(window.rows):
        for group in range(whole // LANES):
            left = group * LANES
            rescale_lanes(x + left, out + left, LANES, &s, first + left, &peaks)
        if whole < window.columns:
            rescale_lanes(x + whole, out + whole, window.columns - whole, &s, first + whole, &peaks)
        x += stride
        out += m.columns
    all_peaks[0] = peaks


cdef inline bint reaches(dvec peak, double limit) noexcept nogil:
    cdef dvec hits = dwhere_at_most(dsplat(limit), peak, dsplat(1), dsplat(0))
    return nonzero_lanes(narrow(hits, hits)) != 0


cdef void rescale_rows(RescaleJob* job, Span rows, Result* out) noexcept nogil:
    cdef double buffer[BUFFER_VALUES]
    cdef Window whole = Window(NULL, rows.start, rows.stop - rows.start, 0, job.x.columns), tile
    cdef int width = max(1, min(whole.columns, 64 if is_column_major(&job.x) else 1024))
    cdef int height = BUFFER_VALUES // width
    cdef Peaks peaks = Peaks(dsplat(0), dsplat(0))
    tile.rows = 0
    while next_tile(&tile, whole, height - height % LANES or height, width):
        if fits_float(&job.x):
            rescale_block(&job.x, tile, <float*>buffer, job.form, out, &peaks)
        else:
            rescale_block(&job.x, tile, buffer, job.form, out, &peaks)
    atomic_add(&job.infinite_inputs, reaches(peaks.read, INFINITY))
    atomic_add(
        &job.infinite_results,
        reaches(peaks.written, FLOAT_OVERFLOW if Result is float else INFINITY),
    )


cdef void rescale_task(void* shared, Team* team) noexcept nogil:
    cdef RescaleJob* job = <RescaleJob*>shared
    if job.out_is_float:
        rescale_rows(job, share(job.x.rows, team.rank, team.size), <float*>job.out)
    else:
        rescale_rows(job, share(job.x.rows, team.rank, team.size), <double*>job.out)


def rescale(
    cnp.ndarray X not None, cnp.ndarray out not None, offset, scale, shift,
    tuple bounds not None=(0, 0, 0), bint threaded=True,
):
    """Write (X - offset) * scale + shift to `out`, which may be X. `bounds` is (low, high, reach).

    Return whether X, and whether the result, holds an infinity.
    """
    cdef RescaleJob job
    job.x = strided_array(X)
    cdef Py_ssize_t columns = job.x.columns
    job.out_is_float = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("out must be writeable.")
    cdef int typenum = cnp.NPY_FLOAT if job.out_is_float else cnp.NPY_DOUBLE
    job.out = checked_data(out, typenum, job.x.rows * columns, "out")
    job.form.offset = <double*>checked_data(offset, cnp.NPY_DOUBLE, columns, "offset")
    job.form.scale = <double*>checked_data(scale, cnp.NPY_DOUBLE, columns, "scale")
    job.form.shift = <double*>checked_data(shift, cnp.NPY_DOUBLE, columns, "shift")
    job.form.low, job.form.high, job.form.reach = bounds
    job.infinite_inputs = job.infinite_results = 0
    launch(rescale_task, &job, 1e-4 * job.x.rows * (columns + LANES) if threaded else 0)
    return job.infinite_inputs > 0, job.infinite_results > 0
