"""MinMaxScaler's usual transform, (x - data_min) / data_range, in float32.

Converting to float64 and back takes twice as long as reading and writing X. Here it is not needed:
data_min is a float32, so nothing cancels, and three roundings stay within 2e-7 of the result.
Dividing sends each column's extremes to exactly 0 and 1, which multiplying would not.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs, fabsf

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, next_tile, view
from fastnn._core.arrays.strided cimport StridedArray, Window, fits_float, strided_array
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.machine cimport atomic_add
from fastnn._core.runtime.simd cimport LANES, round_up
from fastnn._core.runtime.team cimport Span, Team, launch, share
from fastnn._core.stats.tiling cimport Tiling, count_long_rows, tiling_of

cnp.import_array()

cdef double LARGEST = 1e30  # with larger offsets, x - offset could overflow
cdef double SMALLEST = 1e-30  # smaller ranges come near float32's denormals

cdef struct DivisionJob:
    StridedArray x
    Tiling tiling
    float* offsets  # these two have a value for each column of a long row
    float* divisors
    bint clips
    float* out
    Py_ssize_t infinite_inputs
    Py_ssize_t infinite_results


# The compiler vectorises the next three loops.


cdef inline bint has_infinity(const float* x, Py_ssize_t count) noexcept nogil:
    cdef int found = 0
    cdef Py_ssize_t j
    for j in range(count):
        found += fabsf(x[j]) == <float>INFINITY
    return found > 0


cdef inline bint divide(
    const float* x, const float* offsets, const float* divisors, Py_ssize_t count, float* out
) noexcept nogil:
    """Return whether a result is infinite."""
    cdef int found = 0
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = (x[j] - offsets[j]) / divisors[j]
        found += fabsf(out[j]) == <float>INFINITY
    return found > 0


cdef inline void clip(float* values, Py_ssize_t count) noexcept nogil:
    cdef float value
    cdef Py_ssize_t j
    for j in range(count):  # NaN fails both comparisons, and so stays
        value = 0 if values[j] < 0 else values[j]
        values[j] = 1 if value > 1 else value


cdef void divide_row(
    DivisionJob* job, const float* x, float* out, Py_ssize_t left, Py_ssize_t count
) noexcept nogil:
    """An infinite input gives an infinite result, so X is searched only then, if it survives."""
    cdef bint was_infinite = x == out and has_infinity(x, count)
    if divide(x, job.offsets + left, job.divisors + left, count, out):
        was_infinite |= x != out and has_infinity(x, count)
        atomic_add(&job.infinite_inputs, was_infinite)
        atomic_add(&job.infinite_results, not job.clips)
    if job.clips:
        clip(out, count)


cdef void division_task(void* shared, Team* team) noexcept nogil:
    cdef DivisionJob* job = <DivisionJob*>shared
    cdef float buffer[BUFFER_VALUES]
    cdef Span rows = share(job.x.rows, team.rank, team.size)
    cdef Py_ssize_t row, joined, count, stride, width = job.x.columns, fold = job.tiling.fold
    cdef Window whole = Window(NULL, rows.start, rows.stop - rows.start, 0, width), tile
    cdef const float* x
    cdef float* out
    tile.rows = 0
    while next_tile(&tile, whole, job.tiling.height, job.tiling.width):
        x = view(&job.x, tile, buffer, &stride)
        out = job.out + tile.first * width + tile.first_column
        joined = count_long_rows(tile, stride, fold) * fold
        row = 0
        while row < tile.rows:
            count = fold if row < joined else 1
            divide_row(
                job, x + row * stride, out + row * width, tile.first_column, count * tile.columns
            )
            row += count


cdef bint round_operands(DivisionJob* job, offset, scale, shift, ranges) except -1:
    """Fill in the offsets and divisors, and return whether they give the transform."""
    cdef Py_ssize_t j, misfits = 0, width = job.x.columns
    cdef const double* offsets = <double*>checked_data(offset, cnp.NPY_DOUBLE, width, "offset")
    cdef const double* scales = <double*>checked_data(scale, cnp.NPY_DOUBLE, width, "scale")
    cdef const double* shifts = <double*>checked_data(shift, cnp.NPY_DOUBLE, width, "shift")
    cdef const double* spans = <double*>checked_data(ranges, cnp.NPY_DOUBLE, width, "ranges")
    cdef float* rounded_offsets = job.offsets
    cdef float* divisors = job.divisors
    cdef double divisor, largest = LARGEST, smallest = SMALLEST
    for j in range(width):
        divisor = spans[j]
        divisor = 1 if scales[j] == 1 else divisor  # as for a constant column
        misfits += (scales[j] != 1 / divisor) | (shifts[j] != 0) | (<float>offsets[j] != offsets[j])
        misfits += (fabs(offsets[j]) > largest) | (divisor > largest) | (divisor < smallest)
        rounded_offsets[j], divisors[j] = <float>offsets[j], <float>divisor
    for j in range(width, width * job.tiling.fold):
        rounded_offsets[j], divisors[j] = rounded_offsets[j - width], divisors[j - width]
    return misfits == 0


def divide_by_ranges(
    cnp.ndarray X not None, cnp.ndarray out not None, offset, scale, shift, tuple bounds not None,
    ranges,
):
    """Do what `rescale` does, if scale is 1 / ranges, shift is 0 and float32 holds the rest.

    Otherwise write nothing, and return None.
    """
    cdef DivisionJob job
    job.x = strided_array(X)
    if not fits_float(&job.x) or cnp.PyArray_TYPE(out) != cnp.NPY_FLOAT:
        return None
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("out must be writeable.")
    job.out = <float*>checked_data(out, cnp.NPY_FLOAT, job.x.rows * job.x.columns, "out")
    job.tiling = tiling_of(&job.x)
    cdef Py_ssize_t stride = round_up(job.x.columns * job.tiling.fold, LANES)
    cdef cnp.ndarray operands = aligned_empty((2, stride), cnp.NPY_FLOAT)
    job.offsets = <float*>operands.data
    job.divisors = job.offsets + stride
    low, high, reach = bounds
    if (low, high) != (0, 1) or not round_operands(&job, offset, scale, shift, ranges):
        return None
    job.clips = reach == INFINITY
    job.infinite_inputs = job.infinite_results = 0
    launch(division_task, &job, 1e-3 * job.x.rows * job.x.columns / LANES)
    return job.infinite_inputs > 0, job.infinite_results > 0
