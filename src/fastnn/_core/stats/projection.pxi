# PCA's two products, XᵀX and XW, on blocks that are centred while in cache. All arithmetic is in
# the including module's `real`, which must hold X's values.

cimport numpy as cnp
from libc.string cimport memset

from fastnn._core.arrays.strided cimport (
    StridedArray, Window, has_plain_rows, read_doubles, read_floats, strided_array,
)
from fastnn._core.gemm.microkernels cimport (
    DEPTH, TILE_ROWS, Operand, PanelPass, corner_of, dense_tile,
)
from fastnn._core.gemm.packing cimport pack
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.machine cimport atomic_add
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, ceil_div, load, load_upto, nonzero_lanes, prefetch_bytes, real, round_up,
    splat, store, store_upto, transpose, vec,
)
from fastnn._core.runtime.team cimport Span, Team, next_ticket, run, share, span, team_size

import numpy as np

cnp.import_array()

cdef enum:
    SCATTER_ROWS = 256  # sums run over so many rows, and are then added up in float64
    TRANSPOSED_STRIDE = SCATTER_ROWS + 16
    MOST_PARTS = 16
    PARTS_VALUES = 3000000  # over all parts' scatter matrices
    PROJECTED_ROWS = 288
    PROJECTED_VALUES = 524288
    # A product of so few columns waits for memory as long as it computes. It goes a tile at a time,
    # and asks for the next rows between tiles.
    NARROW = 128
    NARROW_ROWS = 4 * TILE_ROWS  # projected at a time
    LINE = 64  # bytes
    COUNT_STEP = 16  # between counts that threads write, so that they share no line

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
    const Py_ssize_t* places  # each column's in the new order, if zeros are skipped; else NULL
    Py_ssize_t strip_rows  # of the upper triangle, computed together
    Py_ssize_t parts  # of the rows, each with its own sums; set by the shape alone
    Py_ssize_t slices  # of the triangle, for threads that outnumber the parts
    bint is_narrow
    double* sums

cdef struct ProjectionJob:
    BlockReader source
    Gemm args
    real* out
    Py_ssize_t* taken  # for each thread's share, a count of its blocks
    Py_ssize_t faults

cdef struct Destination:  # where a product's first value goes
    void* corner
    Py_ssize_t stride
    bint is_faulty

cdef struct Lookahead:  # memory that is needed next
    const char* start
    Py_ssize_t left  # bytes
    Py_ssize_t step  # bytes to ask for with each tile


cdef inline Py_ssize_t work_bytes() noexcept nogil:
    """A thread's scratch starts with room for `gemm`, or for a narrow product's arrays."""
    return max(scratch_bytes(), <Py_ssize_t>((NARROW + 1 + NARROW_ROWS) * NARROW * sizeof(real)))


cdef cnp.ndarray allocate_scratch(BlockReader* source, Py_ssize_t buffer_rows, int threads):
    # An odd number of cache lines, so that the rows of a block share no cache set.
    cdef Py_ssize_t line = LINE // sizeof(real)
    source.stride = line * (ceil_div(source.x.columns, line) | 1)
    source.thread_bytes = work_bytes() + buffer_rows * source.stride * sizeof(real)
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


cdef inline vec less_mean(const BlockReader* s, vec values, Py_ssize_t column) noexcept nogil:
    return values - load(s.mean + column) - load(s.mean_rest + column)


cdef Operand centred(BlockReader s, Operand block, Py_ssize_t rows, real* buffer) noexcept nogil:
    """`buffer` may be the block's own. Its last vector is padded with zeros."""
    cdef Py_ssize_t row, j, left
    cdef vec values
    for row in range(rows):
        for j in range(ceil_div(s.x.columns, LANES)):
            left = j * LANES
            values = load_upto(block.data + row * block.row_step + left, s.x.columns - left)
            store(buffer + row * s.stride + left, less_mean(&s, values, left))
    return operand(buffer, s.stride, 1)


cdef Operand reordered(
    BlockReader s, Operand block, Py_ssize_t rows, const Py_ssize_t* places, real* buffer
) noexcept nogil:
    """Move each column to its place. Return the transpose, and leave the rows centred in `buffer`.

    Transposing twice is quicker than moving values one by one. `buffer` may be the block's own.
    """
    cdef real* transposed = buffer + s.block_rows * s.stride
    cdef Py_ssize_t band, group, top, left, i, width = s.x.columns
    cdef const real* row
    cdef vec square[LANES]
    for band in range(ceil_div(rows, LANES)):
        top = band * LANES
        for group in range(ceil_div(width, LANES)):
            left = group * LANES
            prefetch_bytes(
                block.data + (top + LANES) * block.row_step + left * LANES, sizeof(square)
            )
            for i in range(<int>LANES):
                row = block.data + min(top + i, rows - 1) * block.row_step
                square[i] = load_upto(row + left, width - left)
            transpose(square)
            for i in range(<int>LANES):
                if left + i < width:
                    store(transposed + places[left + i] * TRANSPOSED_STRIDE + top, square[i])
        for group in range(ceil_div(width, LANES)):
            left = group * LANES
            for i in range(<int>LANES):
                square[i] = load(transposed + min(left + i, width - 1) * TRANSPOSED_STRIDE + top)
            transpose(square)
            for i in range(<int>LANES):
                store(buffer + (top + i) * s.stride + left, less_mean(&s, square[i], left))
    return operand(transposed, TRANSPOSED_STRIDE, 1)


cdef inline Lookahead rows_after(const StridedArray* x, Span rows, Py_ssize_t tiles) noexcept nogil:
    """As many rows again, if they lie close together, to be fetched during so many tiles."""
    cdef Py_ssize_t size = min(rows.stop - rows.start, x.rows - rows.stop) * x.row_step
    if not 0 < x.row_step <= 2 * x.columns * x.itemsize:
        size = 0
    return Lookahead(x.data + rows.stop * x.row_step, size, round_up(ceil_div(size, tiles), LINE))


cdef void multiply_band(
    const PanelPass* p, Py_ssize_t row, Span columns, Lookahead* ahead
) noexcept nogil:
    """TILE_ROWS rows of a narrow product, with the bits that `gemm` would give."""
    cdef Py_ssize_t left = columns.start
    while left < columns.stop:
        prefetch_bytes(ahead.start, min(ahead.step, ahead.left))
        ahead.start, ahead.left = ahead.start + ahead.step, ahead.left - ahead.step
        if left + LANES < columns.stop:
            dense_tile(p, row, left, TILE_ROWS, 2)
        else:
            dense_tile(p, row, left, TILE_ROWS, 1)
        left += 2 * LANES


cdef void add_up(void* context, const OutputTile* sums) noexcept nogil:
    cdef Destination* target = <Destination*>context
    cdef Py_ssize_t row, j, width = sums.columns.stop - sums.columns.start
    cdef const real* source = sums.data
    cdef double* total
    for row in range(sums.rows.start, sums.rows.stop):
        total = <double*>target.corner + row * target.stride + sums.columns.start
        prefetch_bytes(total + width, width * sizeof(double))  # for the next panel
        for j in range(width):
            total[j] += source[j]
        source += sums.stride


cdef void add_narrow_block(
    const BlockReader* s, Span rows, double* sums, char* scratch
) noexcept nogil:
    cdef Py_ssize_t band, top, width = s.x.columns, bands = ceil_div(width, TILE_ROWS)
    cdef real* buffer = <real*>(scratch + work_bytes())
    cdef Destination target = Destination(sums, width, False)
    cdef Lookahead ahead
    cdef Span part
    cdef PanelPass p
    memset(&p, 0, sizeof(p))
    p.a, p.b, p.b_stride = operand(buffer, 1, s.stride), buffer, s.stride
    p.source = p.target = <real*>scratch
    p.source_stride = p.target_stride = round_up(width, LANES)
    memset(scratch, 0, bands * TILE_ROWS * p.target_stride * sizeof(real))
    while rows.start < rows.stop:
        p.depth = min(<Py_ssize_t>DEPTH, rows.stop - rows.start)
        part = span(rows.start, rows.start + p.depth)
        centred(s[0], block_of(s, part, buffer), p.depth, buffer)
        ahead = rows_after(&s.x, part, bands * ceil_div(width, 4 * LANES))
        for band in range(bands):
            top = band * TILE_ROWS
            multiply_band(&p, top, span(top // LANES * LANES, width), &ahead)
        rows.start = part.stop
    cdef OutputTile tile = OutputTile(p.target, p.target_stride, span(0, width), span(0, width), 0)
    add_up(&target, &tile)


cdef void add_block(
    const ScatterJob* job, Span rows, double* sums, Py_ssize_t own_slice, char* scratch
) noexcept nogil:
    cdef const BlockReader* s = &job.source
    cdef real* buffer = <real*>(scratch + work_bytes())
    cdef Py_ssize_t depth = rows.stop - rows.start
    cdef Operand a, b = operand(buffer, s.stride, 1), block = block_of(s, rows, buffer)
    cdef Py_ssize_t strip, top, left, turn, width = s.x.columns
    cdef Gemm args
    cdef Destination target
    if job.places:  # `a` keeps its zeros, which it may, as b's columns sum to 0
        a = reordered(s[0], block, depth, job.places, buffer)
    else:
        centred(s[0], block, depth, buffer)
        a = operand(buffer, 1, s.stride)
    for strip in range(ceil_div(width, job.strip_rows)):
        top, turn = strip * job.strip_rows, strip % (2 * job.slices)
        left = top // LANES * LANES
        if min(turn, 2 * job.slices - 1 - turn) != own_slice:  # to and fro, as strips get shorter
            continue
        args = gemm_of(corner_of(a, top, 0), corner_of(b, 0, left), depth, width - left)
        target.corner, target.stride = sums + top * width + left, width
        args.skip_zeros = job.places != NULL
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
    cdef char* scratch = s.scratch + team.rank * s.thread_bytes
    cdef double* sums
    cdef Span rows, block
    while ticket < job.parts * job.slices:
        part = ticket // job.slices
        rows, sums = share(s.x.rows, part, job.parts), job.sums + part * s.x.columns * s.x.columns
        while rows.start < rows.stop:
            block = span(rows.start, min(rows.stop, rows.start + s.block_rows))
            if job.is_narrow:
                add_narrow_block(s, block, sums, scratch)
            else:
                add_block(job, block, sums, ticket % job.slices, scratch)
            rows.start = block.stop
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
    job.is_narrow = width <= NARROW and columns is None
    job.slices = max(1, min(ceil_div(threads, job.parts), ceil_div(width, 2 * job.strip_rows)))
    if job.is_narrow:
        job.slices = 1
    job.places, job.source.block_rows = NULL, SCATTER_ROWS
    if columns is not None:
        places = np.argsort(columns)
        job.places = <Py_ssize_t*>checked_data(places, cnp.NPY_INTP, width, "columns")
        if (columns[places] != np.arange(width)).any():
            raise ValueError("columns must name each of X's columns once.")
    _scratch = allocate_scratch(
        &job.source, SCATTER_ROWS + (TRANSPOSED_STRIDE if job.places else 0), threads
    )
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


cdef PanelPass narrow_pass(const ProjectionJob* job, real* work) noexcept nogil:
    """Lay out the weights, the bias and room for some results in whole vectors."""
    cdef Py_ssize_t count = job.args.columns, padded = round_up(count, LANES)
    cdef real* bias = work + job.args.depth * padded
    cdef PanelPass p
    memset(&p, 0, sizeof(p))
    pack(job.args.b.data, False, count, job.args.depth, count, work)
    pack(job.args.bias, False, 0, 1, count, bias)
    p.b, p.b_stride, p.depth = work, padded, job.args.depth
    p.source, p.source_stride, p.target, p.target_stride = bias, 0, bias + padded, padded
    return p


cdef void project_narrow_block(
    const BlockReader* s, PanelPass p, Span rows, Destination* target, real* buffer
) noexcept nogil:
    cdef OutputTile sums = OutputTile(p.target, p.target_stride, rows, span(0, target.stride), 0)
    cdef Py_ssize_t band, height, tiles = ceil_div(target.stride, 2 * LANES)
    cdef Lookahead ahead
    while rows.start < rows.stop:
        height = min(<Py_ssize_t>NARROW_ROWS, rows.stop - rows.start)
        sums.rows = span(rows.start, rows.start + height)
        p.a = centred(s[0], block_of(s, sums.rows, buffer), height, buffer)
        ahead = rows_after(&s.x, sums.rows, NARROW_ROWS // TILE_ROWS * tiles)
        for band in range(ceil_div(height, TILE_ROWS)):
            multiply_band(&p, band * TILE_ROWS, sums.columns, &ahead)
        write_out(target, &sums)
        rows.start += height


cdef Span next_block(ProjectionJob* job, const Team* team) noexcept nogil:
    """Rows from the thread's own share, then from the others', then none.

    Threads that first touch the same page of the result each clear it, and a page may be 2 MB.
    """
    cdef Py_ssize_t turn, owner, block, rows = job.source.x.rows
    cdef Py_ssize_t each = ceil_div(rows, job.source.block_rows * team.size)
    for turn in range(team.size):
        owner = (team.rank + turn) % team.size
        block = atomic_add(job.taken + owner * COUNT_STEP, 1)
        if block < each:
            return share(rows, owner * each + block, each * team.size)
    return span(rows, rows)


cdef void projection_task(void* shared, Team* team) noexcept nogil:
    cdef ProjectionJob* job = <ProjectionJob*>shared
    cdef const BlockReader* s = &job.source
    cdef char* scratch = s.scratch + team.rank * s.thread_bytes
    cdef real* buffer = <real*>(scratch + work_bytes())
    cdef Gemm args = job.args
    cdef Destination target = Destination(job.out, args.columns, False)
    cdef bint is_narrow = s.mean != NULL and max(args.depth, args.columns) <= NARROW
    cdef Span rows = next_block(job, team)
    cdef PanelPass narrow
    if is_narrow:
        narrow = narrow_pass(job, <real*>scratch)
    args.epilogue, args.context = write_out, &target
    while rows.start < s.x.rows and not target.is_faulty:
        if is_narrow:
            project_narrow_block(s, narrow, rows, &target, buffer)
        else:
            args.a = block_of(s, rows, buffer)
            if s.mean:
                args.a = centred(s[0], args.a, rows.stop - rows.start, buffer)
            target.corner = job.out + rows.start * args.columns
            gemm(
                &args, span(0, rows.stop - rows.start), span(0, count_panels(args.columns)), scratch
            )
        rows = next_block(job, team)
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
    job.source.block_rows = min(
        round_up(rows, TILE_ROWS), max(24, min(PROJECTED_VALUES // width, PROJECTED_ROWS))
    )
    cdef bint in_place = mean is None and has_real_rows(&job.source.x)
    _scratch = allocate_scratch(&job.source, 0 if in_place else job.source.block_rows, threads)
    cdef cnp.ndarray taken = np.zeros(threads * COUNT_STEP, np.intp)
    job.taken = <Py_ssize_t*>taken.data
    with nogil:
        run(projection_task, &job, threads, microseconds)
    return job.faults == 0
