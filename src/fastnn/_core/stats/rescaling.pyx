"""Centres and scales columns in float64, and rounds once at the end.

A careful pass looks for infinities and moves results onto their bounds, which takes longer than the
arithmetic. So a quick pass goes first and only notes the range of its results. From the first tile
that leaves the bounds, the careful pass takes over. Both give the same bits.
"""

cimport numpy as cnp
from cython cimport floating
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, load_wide, next_tile, store_wide, view
from fastnn._core.arrays.strided cimport StridedArray, Window, fits_float, strided_array
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.machine cimport atomic_add
from fastnn._core.runtime.simd cimport (
    LANES, dabs, dmax, dmin, dmuladd, dsplat, dvec, dwhere_at_most, narrow, nonzero_lanes, splat,
    vec, vmax, vmin, widen_high, widen_low,
)
from fastnn._core.runtime.team cimport Span, Team, launch, share
from fastnn._core.stats.tiling cimport BAND, WIDEST_TILE, Tiling, count_long_rows, tiling_of

cnp.import_array()

# The largest double that rounds to a finite float.
cdef double LARGEST_FOR_FLOAT = 2.0 ** 128 - 2.0 ** 103 - 2.0 ** 75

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

cdef struct Block:  # the shape of some rows, and where they lie. Strides count values.
    Py_ssize_t rows
    Py_ssize_t first_column
    Py_ssize_t columns
    Py_ssize_t x_stride
    Py_ssize_t out_stride

cdef struct Seen:  # what the passes have met so far, apart from NaN
    dvec largest_input  # magnitudes, in the careful pass
    dvec largest_result
    dvec low  # the range of the quick pass's results
    dvec high
    vec float_low  # the same for float32 results, which takes half the work
    vec float_high

cdef struct RescaleJob:
    StridedArray x
    Tiling tiling
    ColumnAffine form
    void* out
    bint out_is_float
    bint starts_careful
    Py_ssize_t infinite_inputs
    Py_ssize_t infinite_results


cdef inline dvec within_bounds(dvec values, const ColumnAffine* form) noexcept nogil:
    cdef dvec bounded = dmin(dsplat(form.high), dmax(dsplat(form.low), values))
    return dwhere_at_most(dabs(bounded - values), dsplat(form.reach), bounded, values)


cdef inline void rescale_strip(
    const floating* x, Result* out, Block strip, const ColumnAffine* form, Seen* seen,
    bint is_careful,
) noexcept nogil:
    """Rescale up to LANES columns of a few rows."""
    cdef dvec values[2]
    cdef dvec offset[2]
    cdef dvec scale[2]
    cdef dvec shift[2]
    cdef vec rounded
    cdef Py_ssize_t row
    cdef int h
    load_wide(form.offset + strip.first_column, strip.columns, offset)
    load_wide(form.scale + strip.first_column, strip.columns, scale)
    load_wide(form.shift + strip.first_column, strip.columns, shift)
    for row in range(strip.rows):
        load_wide(x + row * strip.x_stride, strip.columns, values)
        for h in range(2):
            if is_careful:
                seen.largest_input = dmax(dabs(values[h]), seen.largest_input)
            values[h] = dmuladd(values[h] - offset[h], scale[h], shift[h])
            if is_careful and form.reach:
                values[h] = within_bounds(values[h], form)
            if is_careful:
                seen.largest_result = dmax(dabs(values[h]), seen.largest_result)
            elif Result is double:
                seen.low = dmin(values[h], seen.low)
                seen.high = dmax(values[h], seen.high)
        if Result is float and not is_careful:
            rounded = narrow(values[0], values[1])
            seen.float_low = vmin(rounded, seen.float_low)
            seen.float_high = vmax(rounded, seen.float_high)
        store_wide(out + row * strip.out_stride, values, strip.columns)


cdef inline void rescale_band(
    const floating* x, Result* out, Block band, const ColumnAffine* form, Seen* seen,
    bint is_careful,
) noexcept nogil:
    cdef Py_ssize_t left = 0
    cdef Block strip = band
    strip.columns = LANES
    while left + LANES <= band.columns:
        strip.first_column = band.first_column + left
        rescale_strip(x + left, out + left, strip, form, seen, is_careful)
        left += LANES
    if left < band.columns:  # its spare lanes give 0, which the quick pass might take for a fault
        strip.first_column = band.first_column + left
        strip.columns = band.columns - left
        rescale_strip(x + left, out + left, strip, form, seen, True)


cdef void rescale_block(
    const floating* x, Result* out, Block block, ColumnAffine form, Seen* all_seen, bint is_careful
) noexcept nogil:
    cdef Seen seen = all_seen[0]  # a copy can stay in registers
    cdef Block band = block
    while block.rows:
        band.rows = min(block.rows, <Py_ssize_t>BAND)
        if is_careful or band.rows < BAND:
            rescale_band(x, out, band, &form, &seen, True)
        else:
            band.rows = BAND
            rescale_band(x, out, band, &form, &seen, False)
        x += band.rows * block.x_stride
        out += band.rows * block.out_stride
        block.rows -= band.rows
    all_seen[0] = seen


cdef void rescale_tile(
    const RescaleJob* job, Window tile, floating* buffer, Result* out, Seen* seen, bint is_careful
) noexcept nogil:
    cdef Py_ssize_t stride, width = job.x.columns, fold = job.tiling.fold
    cdef const floating* x = view(&job.x, tile, buffer, &stride)
    cdef Py_ssize_t long_rows = count_long_rows(tile, stride, fold), joined = long_rows * fold
    cdef Py_ssize_t left = tile.first_column
    cdef Block folded = Block(long_rows, left, tile.columns * fold, stride * fold, width * fold)
    cdef Block rest = Block(tile.rows - joined, left, tile.columns, stride, width)
    out += tile.first * width + left
    rescale_block(x, out, folded, job.form, seen, is_careful)
    rescale_block(x + joined * stride, out + joined * width, rest, job.form, seen, is_careful)


cdef inline bint are_at_most(dvec a, dvec b) noexcept nogil:
    cdef dvec misses = dwhere_at_most(a, b, dsplat(0), dsplat(1))
    return nonzero_lanes(narrow(misses, misses)) == 0


cdef inline bint are_within(dvec low, dvec high, const ColumnAffine* form) noexcept nogil:
    return are_at_most(dsplat(form.low), low) and are_at_most(high, dsplat(form.high))


cdef inline bint kept_bounds(const Seen* seen, const ColumnAffine* form) noexcept nogil:
    """Whether the quick pass's results need no care."""
    return (
        are_within(seen.low, seen.high, form)
        and are_within(widen_low(seen.float_low), widen_low(seen.float_high), form)
        and are_within(widen_high(seen.float_low), widen_high(seen.float_high), form)
    )


cdef void rescale_rows(RescaleJob* job, Span rows, Result* out) noexcept nogil:
    cdef double buffer[BUFFER_VALUES]
    cdef Window whole = Window(NULL, rows.start, rows.stop - rows.start, 0, job.x.columns), tile
    cdef double largest = LARGEST_FOR_FLOAT if Result is float else DBL_MAX
    cdef bint is_careful = job.starts_careful
    cdef Seen seen
    seen.largest_input = seen.largest_result = dsplat(0)
    seen.low, seen.high = dsplat(INFINITY), dsplat(-INFINITY)
    seen.float_low, seen.float_high = splat(INFINITY), splat(-INFINITY)
    tile.rows = 0
    while next_tile(&tile, whole, job.tiling.height, job.tiling.width):
        while True:
            if fits_float(&job.x):
                rescale_tile(job, tile, <float*>buffer, out, &seen, is_careful)
            else:
                rescale_tile(job, tile, buffer, out, &seen, is_careful)
            if is_careful or kept_bounds(&seen, &job.form):
                break
            is_careful = True
    atomic_add(&job.infinite_inputs, not are_at_most(seen.largest_input, dsplat(DBL_MAX)))
    atomic_add(&job.infinite_results, not are_at_most(seen.largest_result, dsplat(largest)))


cdef void rescale_task(void* shared, Team* team) noexcept nogil:
    cdef RescaleJob* job = <RescaleJob*>shared
    cdef Span rows = share(job.x.rows, team.rank, team.size)
    if job.out_is_float:
        rescale_rows(job, rows, <float*>job.out)
    else:
        rescale_rows(job, rows, <double*>job.out)


cdef bint keeps_infinity(const ColumnAffine* form, Py_ssize_t columns) noexcept nogil:
    """Whether an infinite input always gives an infinite result. The quick pass would miss NaN."""
    cdef Py_ssize_t j, faults = 0
    for j in range(columns):
        faults += not fabs(form.offset[j] + form.scale[j] + form.shift[j]) <= DBL_MAX
        faults += form.scale[j] == 0
    return faults == 0


cdef const double* repeated(
    const double* values, Py_ssize_t count, int times, double* room
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(times):
        memcpy(room + i * count, values, count * sizeof(double))
    return room


def rescale(
    cnp.ndarray X not None, cnp.ndarray out not None, offset, scale, shift,
    tuple bounds not None=(0, 0, 0), bint threaded=True,
):
    """Write (X - offset) * scale + shift to `out`, which may be X. `bounds` is (low, high, reach).

    Return whether X, and whether the result, holds an infinity.
    """
    cdef RescaleJob job
    cdef double long_rows[3][WIDEST_TILE]
    job.x = strided_array(X)
    job.tiling = tiling_of(&job.x)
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
    if not job.form.reach:
        job.form.low, job.form.high = -DBL_MAX, DBL_MAX
    # In place, a tile cannot be done again.
    job.starts_careful = (
        job.x.rows < BAND or job.out == job.x.data or not keeps_infinity(&job.form, columns)
    )
    if job.x.rows >= job.tiling.fold > 1:
        job.form.offset = repeated(job.form.offset, columns, job.tiling.fold, long_rows[0])
        job.form.scale = repeated(job.form.scale, columns, job.tiling.fold, long_rows[1])
        job.form.shift = repeated(job.form.shift, columns, job.tiling.fold, long_rows[2])
    job.infinite_inputs = job.infinite_results = 0
    launch(rescale_task, &job, 1e-4 * job.x.rows * (columns + LANES) if threaded else 0)
    return job.infinite_inputs > 0, job.infinite_results > 0


def whitening_factors(variances, double eps, bint inverse):
    """Return 1 / sqrt(variances + eps), or its inverse. A variance of 0 gets 0 either way.

    NumPy would take as long for this as a row's whole product does.
    """
    cdef cnp.npy_intp j, count = len(variances)
    cdef const double* given = <double*>checked_data(variances, cnp.NPY_DOUBLE, count, "variances")
    cdef cnp.ndarray factors = cnp.PyArray_EMPTY(1, &count, cnp.NPY_DOUBLE, 0)
    cdef double* out = <double*>factors.data
    cdef double deviation
    for j in range(count):
        if not given[j] >= 0:
            raise ValueError("explained_variance_ holds NaN or a negative value. Fit again.")
    for j in range(count):
        deviation = sqrt(given[j] + eps)
        out[j] = 0 if given[j] == 0 else deviation if inverse else 1 / deviation
    return factors
