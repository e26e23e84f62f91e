# Copies some rows of a dataset into a batch, in either precision: scaled, and with input dropout.

from libc.stdint cimport INT32_MAX, int32_t, uint32_t, uint64_t
from libc.string cimport memset

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of, take_matrix
from fastnn._core.arrays.strided cimport Window, fits_float, read_reals
from fastnn._core.nn.dataset cimport (
    Batch, DatasetView, Rows, all_finite, entries_of, entry_of, read_standardized, row_number,
    standardize,
)
from fastnn._core.nn.dropout cimport Dropout, drop, drop_span
from fastnn._core.nn.partition cimport MOST_PARTS
from fastnn._core.runtime.arena cimport Arena, take
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, ceil_div, first_lane, load_upto, real, splat, store_upto, vmax, vmin,
)
from fastnn._core.runtime.team cimport Span

cdef enum:
    PIECE = 256  # values scattered at a time


cdef inline Batch take_batch(
    Arena* arena, const DatasetView* source, Py_ssize_t rows, bint as_lists, bint training,
    Py_ssize_t part_width,
) noexcept:
    cdef Batch batch
    memset(&batch, 0, sizeof(Batch))
    batch.part_width = part_width
    batch.capacity = min(rows * source.longest_row, source.values.columns, <Py_ssize_t>INT32_MAX)
    cdef Py_ssize_t n_bytes = 4 * batch.capacity
    if not as_lists:
        batch.dense = take_matrix(arena, rows, source.features)
        return batch
    batch.by_row.heads = <int32_t*>take(arena, 4 * rows * ceil_div(source.features, part_width))
    batch.by_row.following = <int32_t*>take(arena, n_bytes)
    batch.by_row.columns = <int32_t*>take(arena, n_bytes)
    batch.by_row.values = <real*>take(arena, sizeof(real) * batch.capacity)
    if training:
        batch.by_feature.heads = <int32_t*>take(arena, 4 * source.features)
        batch.by_feature.following = <int32_t*>take(arena, n_bytes)
        batch.by_feature.columns = <int32_t*>take(arena, n_bytes)
        batch.by_feature.values = <real*>take(arena, sizeof(real) * batch.capacity)
        batch.touched = <int32_t*>take(arena, n_bytes)
        if batch.by_feature.heads:
            memset(batch.by_feature.heads, 0xFF, 4 * source.features)
    return batch


cdef inline void divide(real* values, Py_ssize_t count, float divisor) noexcept nogil:
    cdef Py_ssize_t j, i
    for j in range(ceil_div(count, LANES)):
        i = j * LANES
        store_upto(values + i, load_upto(values + i, count - i) / splat(divisor), count - i)


cdef inline void clip(real* values, Py_ssize_t count, float limit) noexcept nogil:
    cdef Py_ssize_t j, i
    for j in range(ceil_div(count, LANES)):
        i = j * LANES
        store_upto(
            values + i, vmin(splat(limit), vmax(splat(-limit), load_upto(values + i, count - i))),
            count - i,
        )


cdef inline void read_entries(const DatasetView* source, Span entries, real* out) noexcept nogil:
    cdef Window window = Window(NULL, 0, 1, entries.start, entries.stop - entries.start)
    read_reals(&source.values, window, out, 0)


cdef inline void scatter(const DatasetView* source, Span entries, real* out) noexcept nogil:
    cdef real values[PIECE]
    cdef Span piece = entries
    cdef Py_ssize_t i
    memset(out, 0, source.features * sizeof(real))
    while piece.start < entries.stop:
        piece.stop = min(entries.stop, piece.start + PIECE)
        read_entries(source, piece, values)
        for i in range(piece.start, piece.stop):
            out[entry_of(source, source.indices, i)] += values[i - piece.start]
        piece.start = piece.stop


cdef inline bint gather_lists(
    const DatasetView* source, Rows rows, Span part, Dropout dropout, uint64_t key,
    Py_ssize_t position, Batch* batch,
) noexcept nogil:
    cdef Py_ssize_t i, j, column, count, first = 0
    cdef Span entries
    cdef real* values
    cdef int32_t* links[MOST_PARTS]  # where each part's list is to go on
    cdef uint32_t width = batch.part_width, parts = ceil_div(source.features, width), k
    cdef bint finite = True
    for i in range(part.stop):
        entries = entries_of(source, row_number(rows, i))
        count, values = entries.stop - entries.start, batch.by_row.values + first
        if first + count > batch.capacity:  # past 2**31 entries, or rows repeat
            finite, count, entries.stop = False, 0, entries.start
        if i >= part.start:
            read_entries(source, entries, values)
            finite &= all_finite(values, count)
            for k in range(parts):
                links[k] = batch.by_row.heads + k * rows.count + i
            for j in range(count):
                column = entry_of(source, source.indices, entries.start + j)
                batch.by_row.columns[first + j], k = column, <uint32_t>column // width
                links[k][0], links[k] = first + j, batch.by_row.following + first + j
                if source.factor:
                    values[j] *= source.factor[column]
                    values[j] = min(source.limit, max(-source.limit, values[j]))
                if dropout.threshold:  # the draw that this element would get in a dense row
                    values[j] = first_lane(
                        drop(dropout, fold_in(key, position + i), column, splat(values[j]))
                    )
            for k in range(parts):
                links[k][0] = -1
        first += count
    if part.stop == rows.count:
        batch.entries = first
    return finite


cdef inline bint gather(
    const DatasetView* source, Rows rows, Span part, Span features, Dropout dropout, uint64_t key,
    Py_ssize_t position, Batch* batch,
) noexcept nogil:
    """Read a part of the rows: of CSR rows, all features. False if a value is not finite."""
    cdef Window window
    cdef Py_ssize_t i, left = features.start, width = features.stop - left
    cdef real* values
    cdef bint finite = True
    cdef bint is_wide = source.factor != NULL and source.divisor == 1 and not (
        FLOAT64 or source.starts or fits_float(&source.values)
    )
    if not batch.dense.data:
        return gather_lists(source, rows, part, dropout, key, position, batch)
    if not source.starts:
        window = Window(rows.order, rows.first + part.start, part.stop - part.start, left, width)
        values = row_of(batch.dense, part.start) + left
        if is_wide:
            read_standardized(source, window, MatrixView(values, batch.dense.stride))
        else:
            read_reals(&source.values, window, values, batch.dense.stride)
    for i in range(part.start, part.stop):
        values = row_of(batch.dense, i) + left
        if source.starts:
            scatter(source, entries_of(source, row_number(rows, i)), values)
        if source.values.kind == b"f":
            finite &= all_finite(values, width)
        if source.divisor != 1:
            divide(values, width, source.divisor)
        if source.factor and FLOAT64:
            standardize(source, <const double*>values, features, <double*>values)
        elif source.factor and not is_wide:
            standardize(source, <const float*>values, features, <float*>values)
        if source.factor:
            clip(values, width, source.limit)
        if dropout.threshold:
            drop_span(dropout, fold_in(key, position + i), left, values, values, width)
    return finite
