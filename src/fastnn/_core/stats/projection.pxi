# The projection (X - mean) @ matrix * scale + shift. The matrix is read where it lies.
#
# Many rows are shared out among the threads. A few rows take as long as reading the matrix does, so
# the threads share out its columns. A matrix whose columns are contiguous, as the transpose of
# PCA's components is, always takes that way, and each result is then one dot product.

from fastnn._core.gemm.microkernels cimport advanced, itemsize, load_b
from fastnn._core.runtime.simd cimport held, muladd, nonzero_lanes, splat, store_upto
from fastnn._core.runtime.team cimport Task

cdef enum:
    PROJECTED_ROWS = 288  # in a block, at most
    PROJECTED_VALUES = 524288
    SHARED_ROWS = 48  # from so many on, the threads share out the rows
    DOT_ROWS = 3  # a tile of dot products, whose sums and operands fill 16 registers
    DOT_COLUMNS = 4

cdef struct Destination:  # where finished sums go
    real* corner
    Py_ssize_t stride
    const real* scale  # these two are padded with a vector of zeros
    const real* shift
    bint is_faulty  # whether a result was not finite

cdef struct ProjectionJob:
    BlockReader reader
    Gemm args
    Destination destination
    Py_ssize_t block_rows
    Py_ssize_t faults


cdef void write_scaled(void* context, const OutputTile* sums) noexcept nogil:
    """An epilogue that writes sums * scale + shift to a Destination."""
    cdef Destination to = (<Destination*>context)[0]
    cdef Py_ssize_t row, j, left, right = sums.columns.stop
    cdef const real* source = sums.data
    cdef vec values, poison = splat(0)  # turns NaN on a value that is not finite
    for row in range(sums.rows.start, sums.rows.stop):
        for j in range(ceil_div(right - sums.columns.start, LANES)):
            left = sums.columns.start + j * LANES
            values = load_upto(source + j * LANES, right - left)
            values = muladd(values, load(to.scale + left), load(to.shift + left))
            poison += values - values
            store_upto(to.corner + row * to.stride + left, values, right - left)
        source += sums.stride
    (<Destination*>context).is_faulty |= nonzero_lanes(poison) != 0


cdef Operand prepared_rows(const BlockReader* s, Span rows, real* buffer) noexcept nogil:
    cdef Operand block = block_of(s, rows, buffer)
    return centred(s[0], block, rows.stop - rows.start, buffer) if s.mean else block


cdef PanelPass narrow_pass(const Gemm* args, real* work) noexcept nogil:
    """Lay out the matrix, a row of zeros and room for some results in whole vectors."""
    cdef Py_ssize_t padded = round_up(args.columns, LANES)
    cdef real* zeros = work + args.depth * padded
    cdef PanelPass p
    memset(&p, 0, sizeof(p))
    memset(zeros, 0, padded * sizeof(real))
    pack(args.b.data, args.b_is_float32, args.columns, args.depth, args.columns, work)
    p.b, p.b_stride, p.depth = work, padded, args.depth
    p.source, p.source_stride = zeros, 0
    p.target, p.target_stride = zeros + padded, padded
    return p


cdef void project_narrow_block(
    const BlockReader* s, PanelPass p, Span rows, Destination* to, real* buffer
) noexcept nogil:
    cdef OutputTile sums = OutputTile(p.target, p.target_stride, rows, span(0, to.stride), 0)
    cdef Py_ssize_t band, height, tiles = ceil_div(to.stride, 2 * LANES)
    cdef Lookahead ahead
    while rows.start < rows.stop:
        height = min(<Py_ssize_t>NARROW_ROWS, rows.stop - rows.start)
        sums.rows = span(rows.start, rows.start + height)
        p.a = prepared_rows(s, sums.rows, buffer)
        ahead = rows_after(&s.x, sums.rows, NARROW_ROWS // TILE_ROWS * tiles)
        for band in range(ceil_div(height, TILE_ROWS)):
            multiply_band(&p, band * TILE_ROWS, sums.columns, &ahead)
        write_scaled(to, &sums)
        rows.start += height


cdef void project_by_rows(void* shared, Team* team) noexcept nogil:
    cdef ProjectionJob* job = <ProjectionJob*>shared
    cdef const BlockReader* s = &job.reader
    cdef real* buffer = <real*>(team.scratch + work_bytes())
    cdef Gemm args = job.args
    cdef Destination to = job.destination
    cdef bint is_narrow = s.mean != NULL and max(args.depth, args.columns) <= NARROW
    # Each thread writes one stretch: if two touch a new page of 2 MB, they both clear it.
    cdef Py_ssize_t block, each = ceil_div(s.x.rows, job.block_rows * team.size)
    cdef Span rows, panels = span(0, count_panels(args.columns))
    cdef PanelPass narrow
    if is_narrow:
        narrow = narrow_pass(&args, <real*>team.scratch)
    args.epilogue, args.context = write_scaled, &to
    for block in range(team.rank * each, (team.rank + 1) * each):
        rows = share(s.x.rows, block, each * team.size)
        if is_narrow:
            project_narrow_block(s, narrow, rows, &to, buffer)
        else:
            args.a = prepared_rows(s, rows, buffer)
            to.corner = job.destination.corner + rows.start * to.stride
            gemm(&args, span(0, rows.stop - rows.start), panels, team.scratch)
    atomic_add(&job.faults, to.is_faulty)


cdef inline real sum_of_lanes(vec values) noexcept nogil:
    cdef real lanes[LANES]
    cdef int i, half = LANES // 2
    store(lanes, values)
    while half:
        for i in range(half):
            lanes[i] += lanes[i + half]
        half //= 2
    return lanes[0]


cdef inline void add_dot_terms(
    vec* sums, Operand a, int rows, const real** columns, Py_ssize_t k, Py_ssize_t count,
    bint is_float32,
) noexcept nogil:
    """Add `count` terms from depth k on, one in each lane."""
    cdef vec factors[DOT_ROWS]
    cdef vec weights
    cdef int i, j
    for i in range(rows):
        factors[i] = held(load_upto(a.data + i * a.row_step + k, count))
    for j in range(<int>DOT_COLUMNS):
        weights = held(load_b(columns[j], k, count, is_float32))
        for i in range(rows):
            sums[i * DOT_COLUMNS + j] = muladd(factors[i], weights, sums[i * DOT_COLUMNS + j])


cdef inline void dot_tile(
    const Gemm* args, Py_ssize_t top, int rows, const real** columns, real* out, bint is_float32
) noexcept nogil:
    cdef vec sums[DOT_ROWS * DOT_COLUMNS]
    cdef Operand a = corner_of(args.a, top, 0)
    cdef Py_ssize_t k = 0, depth = args.depth
    cdef int i, j
    for i in range(rows * DOT_COLUMNS):
        sums[i] = splat(0)
    while k + LANES <= depth:
        add_dot_terms(sums, a, rows, columns, k, LANES, is_float32)
        k += LANES
    if k < depth:
        add_dot_terms(sums, a, rows, columns, k, depth - k, is_float32)
    for i in range(rows):
        for j in range(<int>DOT_COLUMNS):
            out[(top + i) * args.c_stride + j] = sum_of_lanes(sums[i * DOT_COLUMNS + j])


cdef inline void dot_products(const Gemm* args, Py_ssize_t rows, bint is_float32) noexcept nogil:
    """c = a @ b, for b with contiguous columns. A few of them stay in L1 while the rows pass."""
    cdef const real* columns[DOT_COLUMNS]
    cdef Py_ssize_t tile, top, j, column, step = args.b.column_step * itemsize(is_float32)
    cdef real* out
    for tile in range(ceil_div(args.columns, DOT_COLUMNS)):
        for j in range(<int>DOT_COLUMNS):
            column = min(tile * DOT_COLUMNS + j, args.columns - 1)  # the last one fills the tile
            columns[j] = advanced(args.b.data, column * step)
        out = args.c + tile * DOT_COLUMNS
        top = 0
        while top + DOT_ROWS <= rows:
            dot_tile(args, top, DOT_ROWS, columns, out, is_float32)
            top += DOT_ROWS
        if rows - top == 2:
            dot_tile(args, top, 2, columns, out, is_float32)
        elif rows - top == 1:
            dot_tile(args, top, 1, columns, out, is_float32)


cdef inline Py_ssize_t sums_stride(Py_ssize_t columns) noexcept nogil:
    return round_up(columns, max(<int>LANES, <int>DOT_COLUMNS))


cdef void project_by_columns(void* shared, Team* team) noexcept nogil:
    cdef ProjectionJob* job = <ProjectionJob*>shared
    cdef const BlockReader* s = &job.reader
    cdef Gemm args = job.args
    cdef Destination to = job.destination
    cdef Span rows, columns = share(args.columns, team.rank, team.size)
    cdef Py_ssize_t block, height, blocks = ceil_div(s.x.rows, job.block_rows)
    cdef real* buffer = <real*>(team.scratch + work_bytes())
    cdef OutputTile sums
    if columns.start == columns.stop:
        return
    args.columns = columns.stop - columns.start
    args.b.data = advanced(
        args.b.data, columns.start * args.b.column_step * itemsize(args.b_is_float32)
    )
    args.c = buffer + job.block_rows * s.stride
    args.c_stride = sums_stride(args.columns)
    args.skip_zeros = True  # which lets a lone row read the matrix in order
    for block in range(blocks):
        rows = share(s.x.rows, block, blocks)
        height = rows.stop - rows.start
        args.a = prepared_rows(s, rows, buffer)
        if args.b.column_step == 1:
            gemm(&args, span(0, height), span(0, count_panels(args.columns)), team.scratch)
        elif FLOAT64 and args.b_is_float32:
            dot_products(&args, height, True)
        else:
            dot_products(&args, height, False)
        sums = OutputTile(args.c, args.c_stride, rows, columns, 0)
        write_scaled(&to, &sums)
    atomic_add(&job.faults, to.is_faulty)


cdef Gemm product_with(cnp.ndarray matrix, Py_ssize_t depth, Py_ssize_t columns) except *:
    cdef bint is_float32 = cnp.PyArray_TYPE(matrix) == cnp.NPY_FLOAT
    cdef bint has_rows = cnp.PyArray_ISCARRAY_RO(matrix)
    if not (
        (is_float32 or cnp.PyArray_TYPE(matrix) == REAL)
        and (has_rows or cnp.PyArray_ISFARRAY_RO(matrix))
        and matrix.ndim == 2
        and matrix.shape[0] == depth
        and matrix.shape[1] == columns
    ):
        raise ValueError(f"matrix must be a contiguous float array of shape ({depth}, {columns}).")
    cdef const real* data = <const real*>matrix.data
    cdef Operand b = Operand(data, columns, 1) if has_rows else Operand(data, 1, depth)
    cdef Gemm args = gemm_of(Operand(NULL, 0, 1), b, depth, columns)
    args.b_is_float32 = FLOAT64 and is_float32
    return args


cdef cnp.ndarray round_factors(Destination* to, scale, shift):
    """Point `to` at the scale and shift as reals, and return the array that holds them."""
    cdef Py_ssize_t j, count = to.stride
    cdef const double* scales = <double*>checked_data(scale, cnp.NPY_DOUBLE, count, "scale")
    cdef const double* shifts = <double*>checked_data(shift, cnp.NPY_DOUBLE, count, "shift")
    cdef cnp.npy_intp[2] shape = [2, count + LANES]
    cdef cnp.ndarray factors = cnp.PyArray_ZEROS(2, shape, REAL, 0)
    cdef real* rounded = <real*>factors.data
    for j in range(count):
        rounded[j] = <real>scales[j]
        rounded[shape[1] + j] = <real>shifts[j]
    to.scale, to.shift = rounded, rounded + shape[1]
    return factors


def project(
    cnp.ndarray X not None, cnp.ndarray out not None, mean, cnp.ndarray matrix not None, scale,
    shift,
):
    """Write (X - mean) @ matrix * scale + shift to `out`, and return whether all of it is finite.

    The vectors are float64, and `mean` may be None to skip the zeros of X. The matrix is in C or
    Fortran order, and float32 or of out's dtype.
    """
    cdef ProjectionJob job
    job.reader = reader_of(X)
    cdef Py_ssize_t rows = job.reader.x.rows, width = job.reader.x.columns, count = len(shift)
    if not (rows and width and count and cnp.PyArray_ISWRITEABLE(out)):
        raise ValueError("X and shift must not be empty, and out must be writeable.")
    job.args = product_with(matrix, width, count)
    job.args.skip_zeros = mean is None
    job.destination.corner = <real*>checked_data(out, REAL, rows * count, "out")
    job.destination.stride, job.destination.is_faulty = count, False
    job.faults = 0
    # These arrays own memory that the job points at.
    _mean = None if mean is None else split_mean(&job.reader, mean)
    _factors = round_factors(&job.destination, scale, shift)

    # Reading the matrix costs as much as the arithmetic of two rows.
    cdef double microseconds = <double>(rows + 2) * width * (count + LANES) / (4000 * LANES)
    cdef Py_ssize_t row_values = job.reader.stride
    cdef Task task = project_by_rows
    if rows < SHARED_ROWS or job.args.b.column_step != 1:
        task = project_by_columns
        row_values += sums_stride(count)
        job.block_rows = max(1, min(rows, PROJECTED_VALUES // row_values, SHARED_ROWS))
    else:
        job.block_rows = max(NARROW_ROWS, min(PROJECTED_VALUES // width, PROJECTED_ROWS))
        job.block_rows = min(job.block_rows, round_up(rows, TILE_ROWS))
        if mean is None and has_real_rows(&job.reader.x):  # the rows are read in place
            row_values = 0
    launch(task, &job, microseconds, work_bytes() + job.block_rows * row_values * sizeof(real))
    return job.faults == 0
