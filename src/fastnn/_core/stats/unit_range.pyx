"""MinMaxScaler's usual transform, (x - data_min) / data_range, in float32.

Converting to float64 and back takes twice as long as reading and writing X. Here it is not needed:
data_min is a float32, so nothing cancels, and three roundings stay within 2e-7 of the result.
Dividing sends each column's extremes to exactly 0 and 1, which multiplying would not.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs, fabsf

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, next_tile, view
from fastnn._core.arrays.strided cimport StridedArray, Window, fits_float, strided_array
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.machine cimport atomic_add
from fastnn._core.runtime.simd cimport LANES
from fastnn._core.runtime.team cimport Span, Team, launch, share
from fastnn._core.stats.tiling cimport Tiling, count_long_rows, tiling_of

cnp.import_array()

cdef double LARGEST = 1e30  # with larger offsets, x - offset could overflow
cdef double SMALLEST = 1e-30  # smaller ranges come near float32's denormals

cdef struct Infinities:
    int in_x
    int in_result

cdef struct DivisionJob:
    StridedArray x
    Tiling tiling
    float* offsets  # these two have a value for each column of a long row
    float* divisors
    float low  # results are clipped to these, which may be infinite
    float high
    float* out
    Py_ssize_t infinite_inputs
    Py_ssize_t infinite_results


cdef void divide_row(
    const DivisionJob* job, const float* x, float* out, Py_ssize_t left, Py_ssize_t columns,
    Infinities* found,
) noexcept nogil:
    """The compiler vectorises this loop. NaN fails each comparison, and so stays."""
    cdef const float* offsets = job.offsets + left
    cdef const float* divisors = job.divisors + left
    cdef float value, low = job.low, high = job.high, infinity = INFINITY
    cdef int in_x = 0, in_result = 0
    cdef Py_ssize_t j
    for j in range(columns):
        in_x += fabsf(x[j]) == infinity
        value = (x[j] - offsets[j]) / divisors[j]
        value = low if value < low else value
        value = high if value > high else value
        in_result += fabsf(value) == infinity
        out[j] = value
    found.in_x |= in_x
    found.in_result |= in_result


cdef void division_task(void* shared, Team* team) noexcept nogil:
    cdef DivisionJob* job = <DivisionJob*>shared
    cdef float buffer[BUFFER_VALUES]
    cdef Span rows = share(job.x.rows, team.rank, team.size)
    cdef Py_ssize_t row, joined, count, stride, width = job.x.columns, fold = job.tiling.fold
    cdef Window whole = Window(NULL, rows.start, rows.stop - rows.start, 0, width), tile
    cdef Infinities found = Infinities(0, 0)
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
                job, x + row * stride, out + row * width, tile.first_column, count * tile.columns,
                &found,
            )
            row += count
    atomic_add(&job.infinite_inputs, found.in_x)
    atomic_add(&job.infinite_results, found.in_result)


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
    cdef cnp.npy_intp[2] shape = [2, job.x.columns * job.tiling.fold]
    cdef cnp.ndarray operands = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT, 0)
    job.offsets = <float*>operands.data
    job.divisors = job.offsets + shape[1]
    low, high, reach = bounds
    if (low, high) != (0, 1) or not round_operands(&job, offset, scale, shift, ranges):
        return None
    job.low, job.high = (low, high) if reach == INFINITY else (-INFINITY, INFINITY)
    job.infinite_inputs = job.infinite_results = 0
    launch(division_task, &job, 1e-3 * job.x.rows * job.x.columns / LANES)
    return job.infinite_inputs > 0, job.infinite_results > 0
