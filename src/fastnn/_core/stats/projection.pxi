# PCA's two products, XᵀX and XW, on blocks that are centred while in cache. All arithmetic is in
# the including module's `real`, which must hold X's values.

cimport numpy as cnp

from fastnn._core.arrays.strided cimport (
    StridedArray, Window, has_plain_rows, read_doubles, read_floats, strided_array,
)
from fastnn._core.gemm.microkernels cimport Operand
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.machine cimport atomic_add
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, ceil_div, load, load_upto, nonzero_lanes, real, round_up, splat, store,
    store_upto, vec,
)
from fastnn._core.runtime.team cimport Span, Team, next_ticket, run, share, span, team_size

import numpy as np

cnp.import_array()

cdef enum:
    SCATTER_ROWS = 256  # sums run over so many rows, and are then added up in float64
    MOST_PARTS = 16
    PARTS_VALUES = 3000000  # over all parts' scatter matrices
    PROJECTED_ROWS = 288
    PROJECTED_VALUES = 262144

cdef int REAL = cnp.NPY_DOUBLE if FLOAT64 else cnp.NPY_FLOAT

cdef struct BlockReader:  # X, with room for each thread to convert blocks of it and to multiply
    StridedArray x
    real* mean  # rounded; NULL to take X as it is
    real* mean_rest  # what the rounding left
    Py_ssize_t block_rows
    Py_ssize_t stride
    Py_ssize_t thread_bytes
    char* scratch

cdef struct ScatterJob:
    BlockReader source
    const Py_ssize_t* columns  # their order, if zeros are to be skipped; else NULL
    Py_ssize_t strip_rows  # of the upper triangle, computed together
    Py_ssize_t parts  # of the rows, each with its own sums; set by the shape alone
    Py_ssize_t slices  # of the triangle, for threads that outnumber the parts
    double* sums

cdef struct ProjectionJob:
    BlockReader source
    Gemm args
    real* out
    Py_ssize_t faults

cdef struct Destination:  # where a product's first value goes
    void* corner
    Py_ssize_t stride
    bint is_faulty


cdef cnp.ndarray allocate_scratch(BlockReader* source, int buffers, int threads):
    # An odd number of cache lines, so that the rows of a block share no cache set.
    cdef Py_ssize_t line = 64 // sizeof(real)
    source.stride = line * (ceil_div(source.x.columns, line) | 1)
    source.thread_bytes = buffers * source.block_rows * source.stride * sizeof(real)
    source.thread_bytes += scratch_bytes()
    cdef cnp.npy_intp size = threads * source.thread_bytes
    cdef cnp.ndarray scratch = aligned_empty(1, &size, cnp.NPY_UINT8)
    source.scratch = scratch.data
    return scratch


cdef cnp.ndarray take_mean(BlockReader* source, mean):
    """As the sum of two reals, a large offset loses none of the digits below it."""
    cdef Py_ssize_t j, width = source.x.columns
    cdef const double* exact = <double*>checked_data(mean, cnp.NPY_DOUBLE, width, "mean")
    cdef cnp.npy_intp[2] shape = [2, round_up(width, LANES)]
    cdef cnp.ndarray parts = cnp.PyArray_ZEROS(2, shape, REAL, 0)
    source.mean, source.mean_rest = <real*>parts.data, <real*>parts.data + shape[1]
    for j in range(width):
        source.mean[j] = <real>exact[j]
        source.mean_rest[j] = <real>(exact[j] - source.mean[j])
    return parts


cdef inline bint has_real_rows(const StridedArray* x) noexcept nogil:
    return has_plain_rows(x) and x.itemsize == sizeof(real)


cdef Operand block_of(const BlockReader* s, Span rows, real* buffer) noexcept nogil:
    """X's rows: in place if possible, else converted into `buffer`."""
    cdef Window window = Window(NULL, rows.start, rows.stop - rows.start, 0, s.x.columns)
    if has_real_rows(&s.x):
        return operand(
            <const real*>(s.x.data + rows.start * s.x.row_step),
            s.x.row_step // <Py_ssize_t>sizeof(real), 1,
        )
    if FLOAT64:
        read_doubles(&s.x, window, <double*>buffer, s.stride)
    else:
        read_floats(&s.x, window, <float*>buffer, s.stride)
    return operand(buffer, s.stride, 1)


cdef Operand centred(BlockReader s, Operand block, Py_ssize_t rows, real* buffer) noexcept nogil:
    """`buffer` may be the block's own. Its last vector is padded with zeros."""
    cdef Py_ssize_t row, j, left
    cdef vec values
    for row in range(rows):
        for j in range(ceil_div(s.x.columns, LANES)):
            left = j * LANES
            values = load_upto(block.data + row * block.row_step + left, s.x.columns - left)
            values = values - load(s.mean + left) - load(s.mean_rest + left)
            store(buffer + row * s.stride + left, values)
    return operand(buffer, s.stride, 1)


cdef Operand reordered(
    BlockReader s, Operand block, Py_ssize_t rows, const Py_ssize_t* columns, real* buffer
) noexcept nogil:
    cdef Py_ssize_t row, j
    for row in range(rows):
        for j in range(s.x.columns):
            buffer[row * s.stride + j] = block.data[row * block.row_step + columns[j]]
    return operand(buffer, s.stride, 1)


cdef void add_up(void* context, const OutputTile* sums) noexcept nogil:
    cdef Destination* target = <Destination*>context
    cdef Py_ssize_t row, j, width = sums.columns.stop - sums.columns.start
    cdef const real* source = sums.data
    cdef double* total
    for row in range(sums.rows.start, sums.rows.stop):
        total = <double*>target.corner + row * target.stride + sums.columns.start
        for j in range(width):
            total[j] += source[j]
        source += sums.stride


cdef void add_block(
    const ScatterJob* job, Span rows, double* sums, Py_ssize_t own_slice, char* scratch
) noexcept nogil:
    cdef const BlockReader* s = &job.source
    cdef real* buffer = <real*>(scratch + scratch_bytes())
    cdef Py_ssize_t depth = rows.stop - rows.start
    cdef Operand a = block_of(s, rows, buffer)
    if job.columns:
        a = reordered(s[0], a, depth, job.columns, buffer + s.block_rows * s.stride)
    cdef Operand b = centred(s[0], a, depth, buffer)
    cdef Py_ssize_t strip, top, left, turn, width = s.x.columns
    cdef Gemm args
    cdef Destination target
    if not job.columns:  # else `a` keeps its zeros, which it may, as b's columns sum to 0
        a = b
    for strip in range(ceil_div(width, job.strip_rows)):
        top, turn = strip * job.strip_rows, strip % (2 * job.slices)
        left = top // LANES * LANES
        if min(turn, 2 * job.slices - 1 - turn) != own_slice:  # to and fro, as strips get shorter
            continue
        args = gemm_of(
            operand(a.data + top, 1, a.row_step), operand(b.data + left, b.row_step, 1),
            depth, width - left,
        )
        target.corner, target.stride = sums + top * width + left, width
        args.skip_zeros = job.columns != NULL
        args.b_is_padded = not args.skip_zeros  # skipping reads b so often that packing it pays
        args.epilogue, args.context = add_up, &target
        gemm(
            &args, span(0, min(job.strip_rows, width - top)),
            span(0, count_panels(args.columns)), scratch,
        )


cdef void scatter_task(void* shared, Team* team) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>shared
    cdef const BlockReader* s = &job.source
    cdef Py_ssize_t part, ticket = next_ticket(team)
    cdef Span rows
    while ticket < job.parts * job.slices:
        part = ticket // job.slices
        rows = share(s.x.rows, part, job.parts)
        while rows.start < rows.stop:
            add_block(
                job, span(rows.start, min(rows.stop, rows.start + s.block_rows)),
                job.sums + part * s.x.columns * s.x.columns, ticket % job.slices,
                s.scratch + team.rank * s.thread_bytes,
            )
            rows.start += s.block_rows
        ticket = next_ticket(team)


def scatter(cnp.ndarray X not None, mean, columns=None):
    """(X - mean)ᵀ(X - mean). Given an order, Aᵀ(A - mean) for A = X[:, columns], skipping zeros."""
    cdef ScatterJob job
    job.source.x = strided_array(X)
    cdef Py_ssize_t i, j, part, rows = job.source.x.rows, width = job.source.x.columns
    _mean = take_mean(&job.source, mean)
    job.strip_rows = min(12 * ceil_div(width, 96), 48)  # a strip also covers half a square below
    cdef double microseconds = <double>rows * width * (width + 48) / (8000 * LANES)
    cdef int threads = team_size(microseconds)
    job.parts = 1
    while (
        job.parts < MOST_PARTS
        and 2.0 * job.parts * width * width <= PARTS_VALUES
        and job.parts * (8 * width + SCATTER_ROWS) <= rows
    ):
        job.parts *= 2
    job.slices = max(1, min(ceil_div(threads, job.parts), ceil_div(width, 2 * job.strip_rows)))
    job.columns, job.source.block_rows = NULL, SCATTER_ROWS
    if columns is not None:
        job.columns = <Py_ssize_t*>checked_data(columns, cnp.NPY_INTP, width, "columns")
        if not 0 <= columns.min() <= columns.max() < width:
            raise ValueError("columns has an index that points outside X.")
    _scratch = allocate_scratch(&job.source, 1 + (columns is not None), threads)
    cdef cnp.ndarray parts = np.zeros((job.parts, width, width))
    cdef cnp.ndarray total = parts[0] if job.parts == 1 else np.empty((width, width))
    cdef double* out = <double*>total.data
    job.sums = <double*>parts.data
    with nogil:
        run(scatter_task, &job, threads, microseconds)
        for i in range(width):
            for j in range(i, width):
                out[i * width + j] = job.sums[i * width + j]
            for part in range(1, job.parts):
                for j in range(i, width):
                    out[i * width + j] += job.sums[(part * width + i) * width + j]
            for j in range(i):
                out[i * width + j] = out[j * width + i]
    return total


cdef void write_out(void* context, const OutputTile* sums) noexcept nogil:
    cdef Destination* target = <Destination*>context
    cdef Py_ssize_t row, j, width = sums.columns.stop - sums.columns.start
    cdef const real* source = sums.data
    cdef real* out
    cdef vec values, poison = splat(0)  # turns NaN on a value that is not finite
    for row in range(sums.rows.start, sums.rows.stop):
        out = <real*>target.corner + row * target.stride + sums.columns.start
        for j in range(ceil_div(width, LANES)):
            values = load(source + j * LANES)
            poison += values - values
            store_upto(out + j * LANES, values, width - j * LANES)
        source += sums.stride
    target.is_faulty |= nonzero_lanes(poison) != 0


cdef void projection_task(void* shared, Team* team) noexcept nogil:
    cdef ProjectionJob* job = <ProjectionJob*>shared
    cdef const BlockReader* s = &job.source
    cdef char* scratch = s.scratch + team.rank * s.thread_bytes
    cdef real* buffer = <real*>(scratch + scratch_bytes())
    cdef Py_ssize_t blocks = round_up(ceil_div(s.x.rows, s.block_rows), team.size)
    cdef Py_ssize_t ticket = next_ticket(team)
    cdef Gemm args = job.args
    cdef Destination target
    cdef Span rows
    target.stride, target.is_faulty = args.columns, False
    args.epilogue, args.context = write_out, &target
    while ticket < blocks and not target.is_faulty:
        rows = share(s.x.rows, ticket, blocks)
        args.a = block_of(s, rows, buffer)
        if s.mean:
            args.a = centred(s[0], args.a, rows.stop - rows.start, buffer)
        target.corner = job.out + rows.start * args.columns
        gemm(
            &args, span(0, rows.stop - rows.start), span(0, count_panels(args.columns)), scratch
        )
        ticket = next_ticket(team)
    atomic_add(&job.faults, target.is_faulty)


def project(cnp.ndarray X not None, mean, weights, bias, cnp.ndarray out not None):
    """Write (X - mean) @ weights + bias, and return whether all of it is finite.

    `mean` is float64, or None to take X as it is.
    """
    cdef ProjectionJob job
    job.source.x = strided_array(X)
    cdef Py_ssize_t rows = job.source.x.rows, width = job.source.x.columns, count = len(bias)
    if not (rows and width and count and cnp.PyArray_ISWRITEABLE(out)):
        raise ValueError("X and bias must not be empty, and out must be writeable.")
    job.source.mean = NULL
    _mean = None if mean is None else take_mean(&job.source, mean)
    cdef real* b = <real*>checked_data(weights, REAL, width * count, "weights")
    job.args = gemm_of(operand(NULL, 0, 1), operand(b, count, 1), width, count)
    job.args.bias = <real*>checked_data(bias, REAL, count, "bias")
    job.args.skip_zeros = mean is None
    job.out, job.faults = <real*>checked_data(out, REAL, rows * count, "out"), 0
    cdef double microseconds = <double>rows * width * (count + LANES) / (4000 * LANES)
    cdef int threads = team_size(microseconds)
    job.source.block_rows = min(rows, max(24, min(PROJECTED_VALUES // width, PROJECTED_ROWS)))
    cdef int buffers = mean is not None or not has_real_rows(&job.source.x)
    _scratch = allocate_scratch(&job.source, buffers, threads)
    with nogil:
        run(projection_task, &job, threads, microseconds)
    return job.faults == 0
