"""The work around each step of partial_fit, where Python's and NumPy's overhead would show.

Most of it is for `standardize`. A layer trains as W', b' on x' = (x - x_offset) / x_scale and
y' = (y - y_offset) / y_scale. With that folded in, it maps raw x to raw y:

    W[i, j] = W'[i, j] / x_scale[i] * y_scale[j]
    b[j]    = b'[j] * y_scale[j] + y_offset[j] - sum(x_offset[i] * W[i, j] for each i)

W and b are float64, so that unfolding gives back the float32 values that were trained.
"""

import numpy as np

cimport numpy as cnp
from cpython.dict cimport PyDict_Next
from cpython.ref cimport PyObject
from libc.math cimport isfinite

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, HALF
from fastnn._core.arrays.strided cimport StridedArray, Window, read_floats, strided_array
from fastnn._core.nn.dataset cimport all_finite
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.simd cimport (
    ceil_div, dload_upto, dmax, dmin, dmuladd, dsplat, dstore_upto, dvec,
)

cnp.import_array()

# The rows of a summary, which has a column for each of the data's. COUNT adds up weights, and
# SQUARES is about the mean. Values must stay between FLOOR and CEILING, and COUNT below DUE.
cdef enum:
    COUNT, MEAN, SQUARES, LOW, HIGH, FLOOR, CEILING, DUE, SUMMARY_ROWS


cdef inline double* doubles(array, Py_ssize_t size) except? NULL:
    """None gives NULL."""
    return NULL if array is None else <double*>checked_data(array, cnp.NPY_DOUBLE, size, "A scale")


cdef class FoldedLayer:
    """A layer's raw `coefs` and `intercepts`, tied to the float32 arrays that are trained."""

    cdef readonly cnp.ndarray coefs, intercepts
    cdef cnp.ndarray trained_coefs, trained_intercepts, x_offset, x_scale, y_offset, y_scale, sums

    def __cinit__(
        self, cnp.ndarray coefs not None, intercepts, x_offset, x_scale, y_offset, y_scale
    ):
        inputs, units = (<object>coefs).shape
        checked_data(coefs[0], cnp.NPY_FLOAT32, units, "A row of weights")
        checked_data(intercepts, cnp.NPY_FLOAT32, units, "The biases")
        self.trained_coefs, self.trained_intercepts = coefs, intercepts
        self.x_offset = np.full(inputs, 0 if x_offset is None else x_offset, float)
        self.x_scale = np.full(inputs, 1 if x_scale is None else x_scale, float)
        self.y_offset = np.full(units, 0 if y_offset is None else y_offset, float)
        self.y_scale = np.full(units, 1 if y_scale is None else y_scale, float)
        self.coefs, self.intercepts = np.empty((inputs, units)), np.empty(units)
        self.sums = np.empty(2 * units)
        self.fold()

    def fold(self, features=None):
        """Set the raw arrays from the trained ones. With no x_offset, some rows are enough."""
        self.convert(features, True)

    def unfold(self, features=None):
        """Set the trained arrays from the raw ones."""
        self.convert(features, False)

    cdef convert(self, features, bint folds):
        cdef Py_ssize_t inputs = self.trained_coefs.shape[0], units = self.trained_coefs.shape[1]
        cdef Py_ssize_t i, j, k, count = inputs if features is None else len(features)
        cdef const Py_ssize_t* rows = NULL if features is None else <Py_ssize_t*>checked_data(
            features, cnp.NPY_INTP, count, "The features"
        )
        cdef double* coefs = doubles(self.coefs, inputs * units)
        cdef double* raw
        cdef float* trained
        cdef const double* y_offset = <double*>self.y_offset.data
        cdef const double* y_scale = <double*>self.y_scale.data
        cdef double* shift = <double*>self.sums.data  # x_offset @ W
        cdef double* y_factor = shift + units
        cdef double x_offset, x_factor
        for j in range(units):
            shift[j], y_factor[j] = 0, 1 / y_scale[j]
        for k in range(count):
            i = rows[k] if rows else k
            if not 0 <= i < inputs:
                raise ValueError(f"The layer has no input {i}.")
            raw = coefs + i * units
            trained = <float*>(self.trained_coefs.data + i * self.trained_coefs.strides[0])
            x_offset, x_factor = (<double*>self.x_offset.data)[i], (<double*>self.x_scale.data)[i]
            if folds:
                x_factor = 1 / x_factor
                for j in range(units):
                    raw[j] = trained[j] * x_factor * y_scale[j]
                    shift[j] += x_offset * raw[j]
            else:
                for j in range(units):
                    trained[j] = raw[j] * x_factor * y_factor[j]
                    shift[j] += x_offset * raw[j]
        raw, trained = doubles(self.intercepts, units), <float*>self.trained_intercepts.data
        for j in range(units):
            if folds:
                raw[j] = trained[j] * y_scale[j] + y_offset[j] - shift[j]
            else:
                trained[j] = (raw[j] + shift[j] - y_offset[j]) * y_factor[j]


def summary_with(summary, cnp.ndarray X not None, weights):
    """Return a copy of the summary with X's rows added, or None if they break its limits."""
    cdef StridedArray source = strided_array(X)
    cdef Py_ssize_t top, left, j, n = source.columns
    cdef Py_ssize_t width = max(1, min(n, <Py_ssize_t>BUFFER_VALUES // 16))
    cdef Py_ssize_t height = BUFFER_VALUES // width
    cdef cnp.ndarray result = summary.copy()
    cdef double* s = doubles(result, SUMMARY_ROWS * n)
    cdef const double* row_weights = doubles(weights, source.rows)
    cdef double values[BUFFER_VALUES]
    cdef Window window
    for top in range(ceil_div(source.rows, height)):
        for left in range(ceil_div(n, width)):
            window = Window(NULL, top * height, 0, left * width, min(width, n - left * width))
            window.rows = min(height, source.rows - window.first)
            read_floats(&source, window, <double*>values, width)
            for j in range(ceil_div(window.columns, HALF)):
                add_rows(
                    s + window.first_column + j * HALF, n, window.columns - j * HALF,
                    values + j * HALF, width, window.rows,
                    row_weights + window.first if row_weights else NULL,
                )
    for j in range(n):
        if s[LOW * n + j] < s[FLOOR * n + j] or s[HIGH * n + j] > s[CEILING * n + j]:
            return None
    return result if n and s[COUNT * n] < s[DUE * n] else None


cdef inline void add_rows(
    double* s, Py_ssize_t n, Py_ssize_t lanes, const double* x, Py_ssize_t stride, Py_ssize_t rows,
    const double* weights,
) noexcept nogil:
    """For one vector of columns. With d = x - mean, over the new rows:

        mean += sum(w d) / count        squares += sum(w d^2) - sum(w d)^2 / count
    """
    cdef dvec mean = dload_upto(s + MEAN * n, lanes), squares = dload_upto(s + SQUARES * n, lanes)
    cdef dvec low = dload_upto(s + LOW * n, lanes), high = dload_upto(s + HIGH * n, lanes)
    cdef dvec value, step, total = dsplat(0)
    cdef double weight, count = s[COUNT * n]
    cdef Py_ssize_t i
    for i in range(rows):
        weight = weights[i] if weights else 1
        if weight > 0:
            value = dload_upto(x + i * stride, lanes)
            step, count = dsplat(weight) * (value - mean), count + weight
            total, squares = total + step, dmuladd(step, value - mean, squares)
            low, high = dmin(value, low), dmax(value, high)
    step = total * dsplat(1 / count if count else 0)
    dstore_upto(s + COUNT * n, dsplat(count), lanes)
    dstore_upto(s + MEAN * n, mean + step, lanes)
    dstore_upto(s + SQUARES * n, dmax(dsplat(0), squares - step * total), lanes)
    dstore_upto(s + LOW * n, low, lanes)
    dstore_upto(s + HIGH * n, high, lanes)


def standardized(cnp.ndarray y not None, offset, scale, double limit):
    """Return (y - offset) / scale as float32 rows. With a scale, clip to within `limit` of 0."""
    cdef Py_ssize_t i, j, rows, columns
    rows, columns = (<object>y).shape
    cdef cnp.ndarray wide = cnp.PyArray_FROM_OTF(y, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(2, y.shape, cnp.NPY_FLOAT32, 0)
    cdef const double* offsets = doubles(offset, columns)
    cdef const double* scales = doubles(scale, columns)
    cdef const double* values = <double*>wide.data
    cdef float* out = <float*>result.data
    cdef double value
    for i in range(rows):
        for j in range(columns):
            value = values[i * columns + j] - (offsets[j] if offsets else 0)
            out[i * columns + j] = min(limit, max(-limit, value / scales[j])) if scales else value
    if not all_finite(out, rows * columns):
        raise ValueError("Input y contains a value too large for float32.")
    return result


def is_finite(cnp.ndarray values not None):
    """`np.isfinite(values).all()`, in a tenth of the time for a small array."""
    cdef Py_ssize_t i, size = cnp.PyArray_SIZE(values)
    if cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32 and cnp.PyArray_ISCARRAY_RO(values):
        return all_finite(<float*>values.data, size)
    values = cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    for i in range(size):
        if not isfinite((<double*>values.data)[i]):
            return False
    return True


def are_same(dict first not None, dict second not None, containers, list items not None):
    """Whether two dicts have the very same values, and the containers hold just these items."""
    cdef Py_ssize_t place = 0, other_place = 0, count = 0
    cdef PyObject* value
    cdef PyObject* other
    while PyDict_Next(first, &place, NULL, &value):
        if not PyDict_Next(second, &other_place, NULL, &other) or value != other:
            return False
    for container in containers:
        for item in container:
            if count == len(items) or item is not items[count]:
                return False
            count += 1
    return len(first) == len(second) and count == len(items)
