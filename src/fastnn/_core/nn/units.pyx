"""The rule of `standardize`: from each column's moments to its offset and scale.

It is compiled because a stream applies it in every call. mlp/_scaling.py makes the summaries.
Each rule returns the offsets and the factors, which are 1 / scale, or None to leave the data alone.
"""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON
from libc.math cimport INFINITY, fabs, floor, isfinite, sqrt

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, HALF, next_tile
from fastnn._core.arrays.strided cimport StridedArray, Window, read_floats, strided_array
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.simd cimport (
    ceil_div, dabs, dload_upto, dmax, dmin, dmuladd, dsplat, dsqrt, dstore, dstore_upto, dvec,
    dwhere_at_most,
)

cnp.import_array()

# The rows of a summary, which has a column for each of the data's. COUNT and ZEROS add up weights,
# and SQUARES is about the mean.
cdef enum:
    COUNT, MEAN, SQUARES, LOW, HIGH, ZEROS, SUMMARY_ROWS

cdef enum:
    WIDE = 16  # columns. In prepared data that is wider, only so many keep scales of their own.
    TELLING = 16  # rows. Fewer may lie close together by chance.
    TILE_ROWS = 16  # that are added at a time

# A rare value gives a tiny deviation, so a scale is at least a share of the column's range.
cdef double FIT_SHARE = 1.0 / 4
cdef double STREAM_SHARE = 1.0 / 16  # a stream's range is not trimmed
cdef double MOSTLY_ZERO_SHARE = 1.0 / 2
cdef double TAME = 4  # scales from the mean, beyond which a value moves a stream's moments no more
cdef double CENTRED = 0.25  # the largest mean of a centred column, in deviations
# Near unit scale: the least and the most scale, and the mean within so many scales of 0. Fits on
# the two sides of each limit are about equally good.
cdef double LEAST_SCALE = 0.5
cdef double INPUT_MOST = 4, INPUT_MEAN = 2
cdef double LONG_ROW = 0.5  # prepared data with rows this long needs no least scale
cdef double TARGET_MOST = 2, TARGET_MEAN = 1.25
cdef double CONSTANT_SHARE = 1e-12  # the scale of a target that never varies, over its size

TELLING_ROWS, NEAR_UNIT, CONSTANT_TARGET = TELLING, INPUT_MOST, CONSTANT_SHARE


cdef struct Column:
    double count
    double mean
    double deviation  # this and the range are 0 if the column varies by rounding alone
    double range
    double low
    double high
    double zero_share


@cython.final
cdef class Summary:
    """A checked view of a summary, with room for the units that it calls for."""

    cdef const double* values
    cdef Py_ssize_t width
    cdef cnp.ndarray offsets, scales
    cdef double* offset
    cdef double* scale

    def __cinit__(self, cnp.ndarray summary not None):
        self.width = cnp.PyArray_SIZE(summary) // SUMMARY_ROWS
        self.values = doubles(summary, SUMMARY_ROWS * max(1, self.width))
        self.offsets = cnp.PyArray_ZEROS(1, <cnp.npy_intp*>&self.width, cnp.NPY_DOUBLE, 0)
        self.scales = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&self.width, cnp.NPY_DOUBLE, 0)
        self.offset, self.scale = <double*>self.offsets.data, <double*>self.scales.data

    cdef inline double at(self, int row, Py_ssize_t column) noexcept:
        return self.values[row * self.width + column]

    cdef bint is_usable(self, str name) except -1:
        """False after NaN or infinity, which training goes on to refuse."""
        cdef Py_ssize_t j
        for j in range(self.width):
            if not isfinite(self.at(MEAN, j)):
                return False
            if not isfinite(self.at(SQUARES, j)):
                raise ValueError(
                    f"The variance of {name} overflows float64. Scale {name} down first."
                )
        return True

    cdef tuple units(self):
        """Turn the scales into factors. Offsets that are all 0 become None."""
        cdef Py_ssize_t j
        cdef bint has_offset = False
        for j in range(self.width):
            self.scale[j] = 1 / self.scale[j]
            has_offset |= self.offset[j] != 0
        return self.offsets if has_offset else None, self.scales


cdef inline double* doubles(array, Py_ssize_t size) except? NULL:
    return <double*>checked_data(array, cnp.NPY_DOUBLE, size, "A summary, or its weights,")


cdef inline Column column_of(Summary summary, Py_ssize_t j) noexcept:
    cdef const double* s = summary.values + j
    cdef Py_ssize_t n = summary.width
    cdef Column c
    cdef double share = 1 / s[COUNT * n]
    cdef double variance = s[SQUARES * n] * share
    c.count, c.mean, c.low, c.high = s[COUNT * n], s[MEAN * n], s[LOW * n], s[HIGH * n]
    c.deviation, c.range, c.zero_share = sqrt(variance), c.high - c.low, s[ZEROS * n] * share
    if not c.range > 4 * FLT_EPSILON * fabs(c.high) and is_rounding(c):
        c.deviation = c.range = 0
    return c


cdef bint is_rounding(Column c) noexcept:
    """Whether a very narrow column varies by rounding alone, which may have been to float32."""
    cdef int float32_ends = (<float>c.low == c.low) + (<float>c.high == c.high)
    cdef bint is_whole = c.low == floor(c.low) and c.high == floor(c.high)  # as dates are: exact
    if float32_ends >= (1 if has_two_values(c) else 2) and not is_whole:
        return True
    return not c.range > 4 * DBL_EPSILON * fabs(c.high)


def constant_columns(summary):
    """Which columns have not varied, but for rounding."""
    cdef Summary s = Summary(summary)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&s.width, cnp.NPY_BOOL, 0)
    cdef Py_ssize_t j
    for j in range(s.width):
        result.data[j] = column_of(s, j).range == 0
    return result


def input_units(summary, *, bint is_stream, bint is_sparse, bint may_leave, bint uses_range=True):
    """The rule of "auto" for X. With `may_leave`, data near unit scale is left alone."""
    cdef Summary s = Summary(summary)
    cdef Column c
    cdef Py_ssize_t j, n_varying = 0, n_centred = 0, n_signed = 0
    cdef double largest = 0, shared = 0
    if not s.is_usable("X"):
        return None

    # Each column is centred and divided by its spread. One that is mostly 0 keeps its zeros.
    for j in range(s.width):
        c = column_of(s, j)
        s.scale[j] = spread_of(c, is_stream) if uses_range else c.deviation
        if is_sparse:  # it cannot be centred, so its mean must be near unit scale as it is
            s.scale[j] = max(s.scale[j], fabs(c.mean) / INPUT_MEAN)
        elif c.zero_share <= 0.5:
            s.offset[j] = c.mean
        n_varying += c.range > 0
        n_centred += fabs(c.mean) < CENTRED * c.deviation
        n_signed += c.range > 0 and c.low < 0
        largest = max(largest, c.high, -c.low)

    # Wide data that is centred, or lies within ±1, has one unit. Its small columns stay small,
    # but for those beside centred data that are never negative, such as flags.
    if s.width > WIDE and (2 * min(n_centred, n_signed) > n_varying or largest <= 1):
        shared = least_of_the_widest(s.scale, s.width)
    for j in range(s.width):
        if largest <= 1 or s.at(LOW, j) < 0:
            s.scale[j] = max(s.scale[j], shared)
        if s.scale[j] == 0:  # a constant column, in which another value is to change little
            s.scale[j] = max(fabs(s.at(MEAN, j)), 1)
    return None if may_leave and is_near_unit(s, shared, is_stream) else s.units()


cdef inline double spread_of(Column c, bint is_stream) noexcept:
    if c.zero_share > 0.5:
        return max(c.deviation, c.range * MOSTLY_ZERO_SHARE)
    return max(c.deviation, c.range * (STREAM_SHARE if is_stream else FIT_SHARE))


cdef bint is_near_unit(Summary s, double shared, bint is_stream) noexcept:
    """Of X, by the scales that it has been given. `shared` is that of prepared data, or 0."""
    # A layer adds its inputs up, so many small ones are not too small. Embeddings are like that.
    cdef bint has_long_rows = row_length(s, shared) >= LONG_ROW
    cdef double scale
    cdef Py_ssize_t j
    for j in range(s.width):
        scale = max(s.scale[j], 1) if is_stream and s.at(COUNT, j) < TELLING else s.scale[j]
        if scale > INPUT_MOST or fabs(s.at(MEAN, j)) > max(INPUT_MEAN * scale, 1):
            return False
        if scale < 1 and not has_long_rows and is_too_small(column_of(s, j)):
            return False
    return True


cdef inline bint is_too_small(Column c) noexcept:
    """A flag, and a column that is mostly 0, are judged by their range."""
    cdef double size = c.range if c.zero_share > 0.5 or has_two_values(c) else c.deviation
    return size * chance_factor(c.count) < LEAST_SCALE


cdef inline bint has_two_values(Column c) noexcept:
    """Nothing else brings the variance so near its greatest value for this mean and range."""
    return c.deviation * c.deviation > 0.9 * (c.high - c.mean) * (c.mean - c.low)


cdef inline double chance_factor(double count) noexcept:
    """By which an estimate from so many rows may be off."""
    return 1 + 2 / sqrt(count)


cdef double row_length(Summary s, double most) noexcept:
    """The typical length of a row less the offsets, if no column counts for more than `most`."""
    cdef double variance, mean, total = 0
    cdef Py_ssize_t j
    for j in range(s.width if most else 0):
        variance = s.at(SQUARES, j) / s.at(COUNT, j)
        mean = s.at(MEAN, j) - s.offset[j]
        total += min(variance + mean * mean, most * most)
    return sqrt(total)


cdef double least_of_the_widest(const double* scales, Py_ssize_t count) noexcept:
    """The least of the WIDE largest scales, among those above 0."""
    cdef double widest[WIDE]  # in falling order
    cdef Py_ssize_t j, place, found = 0
    for j in range(count):
        if scales[j] > (widest[WIDE - 1] if found == WIDE else 0):
            found = min(found + 1, <Py_ssize_t>WIDE)
            place = found - 1
            while place and widest[place - 1] < scales[j]:
                widest[place], place = widest[place - 1], place - 1
            widest[place] = scales[j]
    return widest[found - 1] if found else 0


def plain_units(summary, *, bint is_sparse):
    """The rule of True for X: the mean and the standard deviation."""
    cdef Summary s = Summary(summary)
    cdef Column c
    cdef Py_ssize_t j
    cdef double scale
    if not s.is_usable("X"):
        return None
    for j in range(s.width):
        c = column_of(s, j)
        scale = max(c.deviation, fabs(c.mean) / INPUT_MEAN) if is_sparse else c.deviation
        if scale < c.range / sqrt(4 * c.count):  # which only rows of little weight can bring about
            scale = c.range
        s.offset[j] = 0 if is_sparse else c.mean
        s.scale[j] = scale if scale > 0 else max(fabs(c.mean), 1)
    return s.units()


def target_units(summary, *, bint is_stream, bint has_log_link, bint may_leave):
    """The rule for y. With `may_leave`, targets near unit scale are left alone."""
    cdef Summary s = Summary(summary)
    cdef Column c
    cdef Py_ssize_t j
    if not s.is_usable("y"):
        return None
    for j in range(s.width):
        c = column_of(s, j)
        if has_log_link:
            s.scale[j] = log_link_scale(c, is_stream)
        else:
            s.offset[j], s.scale[j] = c.mean, target_scale(c, is_stream)
        may_leave &= is_target_near_unit(s.offset[j], s.scale[j], c.count, is_stream)
    return None if may_leave else s.units()


cdef double target_scale(Column c, bint is_stream) noexcept:
    if c.range == 0:  # whatever the network says, the prediction is the constant
        return max(CONSTANT_SHARE * max(fabs(c.mean), 1), c.high - c.low)
    return max(c.deviation, c.range * STREAM_SHARE if is_stream else DBL_MIN)


cdef double log_link_scale(Column c, bint is_stream) noexcept:
    """The mean, since the first predictions are near 1."""
    if not c.mean > 0:
        return c.deviation if c.deviation > 0 else 1
    if is_stream:  # a rare count's mean would leap about, so the zeros are left out of it
        return min(c.mean / max(1 - c.zero_share, DBL_EPSILON), c.high)
    return c.mean


cdef bint is_target_near_unit(double mean, double scale, double count, bint is_stream) noexcept:
    cdef double chance = chance_factor(count)
    cdef double spread = chance * (1 if is_stream and count < TELLING else min(scale, 1))
    cdef bint is_centred = fabs(mean) <= TARGET_MEAN * chance * spread
    return is_centred and spread >= LEAST_SCALE and scale <= TARGET_MOST * chance


def summary_with(cnp.ndarray summary not None, cnp.ndarray X not None, weights, bint tames):
    """Return a copy of the summary with X's rows added, and the size of their largest value.

    With `tames`, an outlier counts as if it lay TAME scales from its column's mean.
    """
    cdef StridedArray source = strided_array(X)
    cdef Py_ssize_t j, n = source.columns
    cdef int width = max(1, min(n, <Py_ssize_t>BUFFER_VALUES // TILE_ROWS))
    cdef cnp.ndarray result = cnp.PyArray_NewCopy(summary, cnp.NPY_CORDER)
    cdef double* s = doubles(result, SUMMARY_ROWS * n)
    cdef const double* row_weights = NULL if weights is None else doubles(weights, source.rows)
    cdef double values[BUFFER_VALUES]
    cdef dvec largest = dsplat(0)
    cdef Window tile = Window(NULL, 0, 0, 0, 0)
    while next_tile(&tile, Window(NULL, 0, source.rows, 0, n), TILE_ROWS, width):
        read_floats(&source, tile, <double*>values, width)
        for j in range(ceil_div(tile.columns, HALF)):
            largest = dmax(largest, add_rows(
                s + tile.first_column + j * HALF, n, tile.columns - j * HALF, values + j * HALF,
                width, tile.rows, row_weights + tile.first if row_weights else NULL, tames,
            ))
    dstore(values, largest)
    for j in range(1, <int>HALF):
        values[0] = max(values[0], values[j])
    return result, values[0]


cdef inline dvec add_rows(
    double* s, Py_ssize_t n, Py_ssize_t lanes, const double* x, Py_ssize_t stride, Py_ssize_t rows,
    const double* weights, bint tames,
) noexcept nogil:
    """For one vector of columns. Return their largest sizes. With d = x - mean, over the new rows:

        mean += sum(w d) / count        squares += sum(w d^2) - sum(w d)^2 / count
    """
    cdef dvec mean = dload_upto(s + MEAN * n, lanes), squares = dload_upto(s + SQUARES * n, lanes)
    cdef dvec low = dload_upto(s + LOW * n, lanes), high = dload_upto(s + HIGH * n, lanes)
    cdef dvec zeros = dload_upto(s + ZEROS * n, lanes), zero = dsplat(0), reach = dsplat(INFINITY)
    cdef dvec value, step, share, scale, total = zero, largest = zero
    cdef double weight, count = s[COUNT * n]
    cdef Py_ssize_t i
    if tames:  # but not a column that has been constant
        share = dwhere_at_most(
            zeros, dsplat(count / 2), dsplat(STREAM_SHARE), dsplat(MOSTLY_ZERO_SHARE)
        )
        scale = dmax(dsqrt(squares * dsplat(1 / count)), share * (high - low))
        reach = dwhere_at_most(
            high - low, dsplat(4 * FLT_EPSILON) * dabs(high), reach, dsplat(TAME) * scale
        )
    cdef dvec least = dmin(mean - reach, low), most = dmax(mean + reach, high)
    for i in range(rows):
        weight = weights[i] if weights else 1
        if weight > 0:
            value = dload_upto(x + i * stride, lanes)
            largest = dmax(dabs(value), largest)
            zeros += dwhere_at_most(dabs(value), zero, dsplat(weight), zero)
            value = dmin(most, dmax(least, value))
            step, count = dsplat(weight) * (value - mean), count + weight
            total, squares = total + step, dmuladd(step, value - mean, squares)
            low, high = dmin(value, low), dmax(value, high)
    step = total * dsplat(1 / count if count else 0)
    dstore_upto(s + COUNT * n, dsplat(count), lanes)
    dstore_upto(s + MEAN * n, mean + step, lanes)
    dstore_upto(s + SQUARES * n, dmax(zero, squares - step * total), lanes)
    dstore_upto(s + LOW * n, low, lanes)
    dstore_upto(s + HIGH * n, high, lanes)
    dstore_upto(s + ZEROS * n, zeros, lanes)
    return largest
