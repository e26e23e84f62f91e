"""A network's input, dense or CSR, with its targets and its scaling."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, load_wide, next_tile, store_wide
from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.arrays.strided cimport (
    StridedArray, Window, has_plain_rows, read_floats, strided_array,
)
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.simd cimport LANES, ceil_div, dvec
from fastnn._core.runtime.team cimport Span, Team, launch, share, span

cnp.import_array()

cdef enum:
    SCATTER_DENSITY = 16  # a CSR matrix with more than one value in so many is scattered
    COPY_ROWS = 512


cdef class Dataset:
    """Rows of X, with targets and weights for training. Nothing is copied.

    A row is read as (x / divisor - offset) * factor. An offset needs a factor, and both are
    float64. With a factor, the result is clipped to within `limit` of 0.

    For the "custom" loss, `targets` is a function. It takes a batch's row numbers and outputs, and
    returns each row's loss and its gradient by the outputs, as float64.
    """

    def __cinit__(
        self, X, targets=None, weights=None, float divisor=1, offset=None, factor=None,
        float limit=INFINITY,
    ):
        cdef DatasetView* s = &self.source
        s.divisor, s.limit, self.arrays = divisor, limit, [X, targets, weights, offset, factor]
        if cnp.PyArray_Check(X):
            s.values = strided_array(X)
            s.rows, s.features = s.values.rows, s.values.columns
        else:
            self.arrays.append(read_csr(s, X))
        if factor is not None:
            s.factor = <double*>checked_data(factor, cnp.NPY_DOUBLE, s.features, "The factor")
            if offset is not None:
                s.offset = <double*>checked_data(offset, cnp.NPY_DOUBLE, s.features, "The offset")
                s.as_lists = False  # centred rows have no zeros
        if callable(targets):
            self.loss = targets
        elif targets is not None and targets.ndim == 1:
            s.labels = <Py_ssize_t*>checked_data(targets, cnp.NPY_INTP, s.rows, "The labels")
            s.classes = bound_of(s.labels, s.rows, "label")
        elif targets is not None:
            s.outputs = targets.shape[1]
            s.targets = <float*>checked_data(targets, cnp.NPY_FLOAT32, s.rows * s.outputs, "y")
        if weights is not None:
            s.row_weights = <float*>checked_data(weights, cnp.NPY_FLOAT32, s.rows, "The weights")

    def __len__(self):
        return self.source.rows

    cdef Rows select(self, order) except *:
        cdef Rows rows
        rows.order, rows.first, rows.count = NULL, 0, self.source.rows
        if order is not None:
            rows.count = len(order)
            rows.order = <Py_ssize_t*>checked_data(order, cnp.NPY_INTP, rows.count, "The rows")
            if bound_of(rows.order, rows.count, "row number") > self.source.rows:
                raise ValueError(f"A row number is past the {self.source.rows} rows of X.")
        return rows

    cdef refuse_values(self, str dtype="float32"):
        raise ValueError(
            f"Input X contains NaN, infinity or a value too large for {dtype}. For a table with "
            "missing values, use fastnn.tabular_pipeline."
        )


cdef struct CopyJob:
    const StridedArray* x
    Rows rows
    float* out


cdef void copy_task(void* context, Team* team) noexcept nogil:
    cdef CopyJob* job = <CopyJob*>context
    cdef Rows rows = some_of(job.rows, share(job.rows.count, team.rank, team.size))
    cdef Py_ssize_t width = job.x.columns
    cdef Window whole = Window(rows.order, rows.first, rows.count, 0, width), tile
    tile.rows = 0
    # Of column-major data it takes few columns at a time, which the prefetcher can follow.
    while next_tile(&tile, whole, COPY_ROWS, width if has_plain_rows(job.x) else 16):
        read_floats(job.x, tile, job.out + tile.first * width + tile.first_column, width)


def copy_rows(cnp.ndarray X not None, order, out):
    """Copy rows of an array into float32 rows. An ascending order is fastest."""
    cdef Dataset data = Dataset(X)
    cdef CopyJob job = CopyJob(&data.source.values, data.select(order), NULL)
    cdef Py_ssize_t size = job.rows.count * job.x.columns
    job.out = <float*>checked_data(out, cnp.NPY_FLOAT32, size, "out")
    launch(copy_task, &job, size / 2000.0)
    return out


cdef Py_ssize_t bound_of(const Py_ssize_t* numbers, Py_ssize_t count, str name) except -1:
    cdef Py_ssize_t i, low = 0, high = 0
    for i in range(count):
        low, high = min(low, numbers[i]), max(high, numbers[i])
    if low < 0:
        raise ValueError(f"A {name} is negative.")
    return high + 1


cdef tuple read_csr(DatasetView* s, X):
    """Fill in the source, and return the arrays that it points into."""
    cdef Py_ssize_t row, i, low = 0, high = 0
    cdef Span entries
    s.rows, s.features = X.shape
    s.wide_indices = X.indices.itemsize == 8 or X.indptr.itemsize == 8
    cdef int typenum = cnp.NPY_INT64 if s.wide_indices else cnp.NPY_INT32
    data = X.data.reshape(1, -1)
    starts = cnp.PyArray_FROM_OTF(X.indptr, typenum, cnp.NPY_ARRAY_IN_ARRAY)
    indices = cnp.PyArray_FROM_OTF(X.indices, typenum, cnp.NPY_ARRAY_IN_ARRAY)
    s.values = strided_array(data)
    s.starts = checked_data(starts, typenum, s.rows + 1, "X.indptr")
    s.indices = checked_data(indices, typenum, s.values.columns, "X.indices")
    for row in range(s.rows):
        entries = entries_of(s, row)
        if not 0 <= entries.start <= entries.stop <= s.values.columns:
            raise ValueError("X.indptr must not decrease or point outside X.data.")
        s.longest_row = max(s.longest_row, entries.stop - entries.start)
    for i in range(entry_of(s, s.starts, s.rows)):
        low, high = min(low, entry_of(s, s.indices, i)), max(high, entry_of(s, s.indices, i))
    if low < 0 or high >= s.features:
        raise ValueError(f"X.indices must be within the {s.features} columns of X.")
    if s.features > INT32_MAX:
        raise ValueError(f"X has {s.features} features, and the limit is {INT32_MAX}.")
    s.as_lists = <double>s.values.columns * SCATTER_DENSITY < <double>s.rows * s.features
    return data, starts, indices


cdef void standardize(
    const DatasetView* source, const floating* x, Span features, standardized* out
) noexcept nogil:
    """In float64, so that a large offset takes no digits from the spread. `out` may be `x`."""
    cdef const double* offset = source.offset
    cdef const double* factor = source.factor
    cdef dvec values[2]
    cdef dvec terms[2]
    cdef Py_ssize_t j = features.start
    while j < features.stop:
        load_wide(x, features.stop - j, values)
        if offset:
            load_wide(offset + j, features.stop - j, terms)
            values[0], values[1] = values[0] - terms[0], values[1] - terms[1]
        load_wide(factor + j, features.stop - j, terms)
        values[0], values[1] = values[0] * terms[0], values[1] * terms[1]
        store_wide(out, values, features.stop - j)
        x, out, j = x + LANES, out + LANES, j + LANES


cdef void read_standardized(
    const DatasetView* source, Window window, MatrixView out
) noexcept nogil:
    """For a dtype with more digits than float32, which must not be rounded before centring."""
    cdef double values[BUFFER_VALUES]
    cdef Py_ssize_t i, left = window.first_column
    cdef int width = max(1, min(window.columns, <Py_ssize_t>BUFFER_VALUES))
    cdef Window tile = Window(NULL, 0, 0, 0, 0)
    while next_tile(&tile, window, BUFFER_VALUES // width, width):
        read_floats(&source.values, tile, values, width)
        for i in range(tile.rows):
            standardize(
                source, <const double*>values + i * width,
                span(tile.first_column, tile.first_column + tile.columns),
                row_of(out, tile.first - window.first + i) + tile.first_column - left,
            )


cdef Touched link_by_feature(const Batch* batch, Py_ssize_t rows, Span features) noexcept nogil:
    """In time that follows the entries, not the features. Zeros are left out, as in dense rows."""
    cdef SparseRows old = batch.by_row, new = batch.by_feature
    cdef Py_ssize_t i, row, part, entry, feature, place = 0, count = 0, width = batch.part_width
    cdef Span parts = span(features.start // width, ceil_div(features.stop, width))
    for i in range(batch.entries if features.start else 0):
        place += old.columns[i] < features.start  # so no two threads write in the same place
    cdef int32_t* touched = batch.touched + place
    for row in range(rows - 1, -1, -1):
        for part in range(parts.start, parts.stop):
            entry = old.heads[part * rows + row]
            while entry >= 0:
                feature = old.columns[entry]
                if features.start <= feature < features.stop and old.values[entry] != 0:
                    touched[count] = feature
                    count += new.heads[feature] < 0
                    new.columns[place], new.values[place] = row, old.values[entry]
                    new.following[place], new.heads[feature] = new.heads[feature], place
                    place += 1
                entry = old.following[entry]
    return Touched(touched, count)


cdef void unlink_by_feature(const Batch* batch, Touched touched) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(touched.count):
        batch.by_feature.heads[touched.features[i]] = -1
