# What PCA's two products share: reading blocks of X, and centring them while they are in cache.
# All arithmetic is in the including module's `real`, which must hold X's values.

cimport numpy as cnp
from libc.string cimport memcpy, memset

from fastnn._core.arrays.strided cimport (
    StridedArray, Window, has_plain_rows, read_reals, strided_array,
)
from fastnn._core.gemm.microkernels cimport Operand, PanelPass, corner_of, dense_tile
from fastnn._core.gemm.packing cimport pack
from fastnn._core.gemm.tuning cimport DEPTH, TILE_ROWS
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.machine cimport atomic_add
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, REGISTERS, ceil_div, held, load, load_transposed, load_upto, muladd,
    prefetch_bytes, real, round_up, splat, store, vec,
)
from fastnn._core.runtime.team cimport (
    Span, Team, barrier, launch, next_ticket, share, solo_team, span,
)

import numpy as np

cnp.import_array()

cdef enum:
    # A product of at most so many columns waits for memory as long as it computes. So it bypasses
    # `gemm`, and prefetches the next rows between tiles, which saves 10 to 30%.
    NARROW = 128
    NARROW_ROWS = 4 * TILE_ROWS  # projected at a time
    LINE = 64  # bytes

cdef int REAL = cnp.NPY_DOUBLE if FLOAT64 else cnp.NPY_FLOAT

cdef struct BlockReader:  # X and its mean
    StridedArray x
    real* mean  # rounded; NULL to take X as it is
    real* mean_rest  # what the rounding left
    Py_ssize_t stride  # of a block that is converted or centred

cdef struct Lookahead:  # memory that is needed next
    const char* start
    Py_ssize_t left  # bytes
    Py_ssize_t step  # bytes to ask for with each tile


cdef inline Py_ssize_t work_bytes() noexcept nogil:
    """The part of a thread's scratch that `gemm` or a narrow product uses. The block follows."""
    return max(scratch_bytes(), <Py_ssize_t>((NARROW + 1 + NARROW_ROWS) * NARROW * sizeof(real)))


cdef BlockReader reader_of(cnp.ndarray X) except *:
    # The stride is an odd number of cache lines, so that the rows of a block share no cache set.
    cdef StridedArray x = strided_array(X)
    cdef Py_ssize_t line = LINE // sizeof(real)
    return BlockReader(x, NULL, NULL, line * (ceil_div(x.columns, line) | 1))


cdef cnp.ndarray split_mean(BlockReader* s, mean):
    """Hold the mean as the sum of two reals, so that a large one loses no digits."""
    cdef Py_ssize_t j, width = s.x.columns
    cdef const double* exact = <double*>checked_data(mean, cnp.NPY_DOUBLE, width, "mean")
    cdef cnp.npy_intp[2] shape = [2, round_up(width, LANES)]
    cdef cnp.ndarray parts = cnp.PyArray_ZEROS(2, shape, REAL, 0)
    s.mean, s.mean_rest = <real*>parts.data, <real*>parts.data + shape[1]
    for j in range(width):
        s.mean[j] = <real>exact[j]
        s.mean_rest[j] = <real>(exact[j] - s.mean[j])
    return parts


cdef inline bint has_real_rows(const StridedArray* x) noexcept nogil:
    return has_plain_rows(x) and x.itemsize == sizeof(real)


cdef Operand block_of(const BlockReader* s, Span rows, real* buffer) noexcept nogil:
    """Return X's rows: in place if possible, else converted into `buffer`."""
    cdef Window window = Window(NULL, rows.start, rows.stop - rows.start, 0, s.x.columns)
    if has_real_rows(&s.x):
        return Operand(
            <const real*>(s.x.data + rows.start * s.x.row_step),
            s.x.row_step // <Py_ssize_t>sizeof(real), 1,
        )
    read_reals(&s.x, window, buffer, s.stride)
    return Operand(buffer, s.stride, 1)


cdef inline vec less_mean(const BlockReader* s, vec values, Py_ssize_t column) noexcept nogil:
    return values - load(s.mean + column) - load(s.mean_rest + column)


cdef Operand centred(BlockReader s, Operand block, Py_ssize_t rows, real* buffer) noexcept nogil:
    """Write the block less the mean to `buffer`, which may hold it. Rows are padded with 0."""
    cdef Py_ssize_t row, j, left
    cdef vec values
    for row in range(rows):
        for j in range(ceil_div(s.x.columns, LANES)):
            left = j * LANES
            values = load_upto(block.data + row * block.row_step + left, s.x.columns - left)
            store(buffer + row * s.stride + left, less_mean(&s, values, left))
    return Operand(buffer, s.stride, 1)


cdef inline Lookahead rows_after(const StridedArray* x, Span rows, Py_ssize_t tiles) noexcept nogil:
    """Plan to prefetch the next rows during `tiles` tiles, if they lie close together."""
    cdef Py_ssize_t size = min(rows.stop - rows.start, x.rows - rows.stop) * x.row_step
    if not 0 < x.row_step <= 2 * x.columns * x.itemsize:
        size = 0
    return Lookahead(x.data + rows.stop * x.row_step, size, round_up(ceil_div(size, tiles), LINE))


cdef void multiply_band(
    const PanelPass* p, Py_ssize_t row, Span columns, Lookahead* ahead
) noexcept nogil:
    """Compute TILE_ROWS rows of a narrow product, bit-identical to `gemm`."""
    cdef Py_ssize_t left = columns.start
    while left < columns.stop:
        prefetch_bytes(ahead.start, min(ahead.step, ahead.left))
        ahead.start, ahead.left = ahead.start + ahead.step, ahead.left - ahead.step
        if left + LANES < columns.stop:
            dense_tile(p, row, left, TILE_ROWS, 2)
        else:
            dense_tile(p, row, left, TILE_ROWS, 1)
        left += 2 * LANES
