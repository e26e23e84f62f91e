from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from fastnn._core.arrays.matrix_view cimport MatrixView
from fastnn._core.arrays.strided cimport StridedArray, Window
from fastnn._core.gemm.microkernels cimport SparseRows
from fastnn._core.runtime.simd cimport (
    LANES, as_bits, from_bits, load, load_upto, nonzero_lanes, real, usplat, uvec, vec,
)
from fastnn._core.runtime.team cimport Span, span


cdef struct DatasetView:
    Py_ssize_t rows
    Py_ssize_t features
    StridedArray values  # X, or the stored values of a CSR matrix as one row
    float divisor
    const double* offset  # or NULL. A row is read as (x / divisor - offset) * factor
    const double* factor  # or NULL, and then so is the offset
    float limit  # a scaled value is clipped to within so much of 0
    const void* starts  # CSR's indptr, or NULL
    const void* indices
    bint wide_indices
    bint as_lists  # sparse enough that a batch is not worth scattering
    Py_ssize_t longest_row
    const Py_ssize_t* labels  # for softmax
    Py_ssize_t classes  # above every label
    const float* targets  # for the other losses
    Py_ssize_t outputs
    const float* row_weights  # or NULL


cdef struct Rows:  # order[first:first + count], or first:first + count if `order` is NULL
    const Py_ssize_t* order
    Py_ssize_t first
    Py_ssize_t count


cdef struct Batch:  # gathered rows: in `dense`, or if that has no data in `by_row`
    MatrixView dense
    Py_ssize_t capacity
    Py_ssize_t entries
    Py_ssize_t part_width  # features
    SparseRows by_row  # a list for each row's first part, then one for each row's second, ...
    SparseRows by_feature  # its lists are empty except during an update
    int32_t* touched


cdef struct Touched:  # the features that a batch's non-zeros reach, of one thread's share
    const int32_t* features
    Py_ssize_t count


cdef class Dataset:
    cdef DatasetView source
    cdef object arrays
    cdef object loss  # or None
    cdef object error  # that the loss raised
    cdef Rows select(self, order) except *
    cdef refuse_values(self, str dtype=*)


ctypedef fused standardized:
    float
    double

# Apply the offset and the factor: to a row, or while reading a window into float32.
cdef void standardize(
    const DatasetView* source, const floating* x, Span features, standardized* out
) noexcept nogil
cdef void read_standardized(const DatasetView* source, Window window, MatrixView out) noexcept nogil
# Transpose the lists of some features. Threads may do so at once, for spans that do not overlap.
cdef Touched link_by_feature(const Batch* batch, Py_ssize_t rows, Span features) noexcept nogil
cdef void unlink_by_feature(const Batch* batch, Touched touched) noexcept nogil


cdef inline Py_ssize_t row_number(Rows rows, Py_ssize_t i) noexcept nogil:
    return rows.order[rows.first + i] if rows.order else rows.first + i


cdef inline Py_ssize_t entry_of(
    const DatasetView* s, const void* array, Py_ssize_t i
) noexcept nogil:
    return (<const int64_t*>array)[i] if s.wide_indices else (<const int32_t*>array)[i]


cdef inline Span entries_of(const DatasetView* s, Py_ssize_t row) noexcept nogil:
    return span(entry_of(s, s.starts, row), entry_of(s, s.starts, row + 1))


cdef inline Rows some_of(Rows rows, Span part) noexcept nogil:
    rows.first, rows.count = rows.first + part.start, part.stop - part.start
    return rows


cdef inline bint all_finite(const real* values, Py_ssize_t count) noexcept nogil:
    cdef uvec residue = usplat(0)
    cdef Py_ssize_t j = 0
    cdef vec x
    while j + LANES <= count:
        x, j = load(values + j), j + LANES
        residue |= as_bits(x - x)
    if j < count:
        x = load_upto(values + j, count - j)
        residue |= as_bits(x - x)
    return not nonzero_lanes(from_bits(residue))
