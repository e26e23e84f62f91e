# The scatter matrix XᵀX of centred data that is narrow, or has many zeros. The threads take parts
# of the rows. symmetric.pxi has the product for all other data.

cdef enum:
    SCATTER_ROWS = 256  # sums run over so many rows, and are then added up in float64
    TRANSPOSED_STRIDE = SCATTER_ROWS + 16

cdef struct ScatterJob:
    BlockReader reader
    const Py_ssize_t* places  # each column's in the new order, if zeros are skipped; NULL if narrow
    Py_ssize_t strip_rows  # of the upper triangle, computed together
    Parts parts


cdef Operand reordered(
    BlockReader s, Operand block, Py_ssize_t rows, const Py_ssize_t* places, real* buffer
) noexcept nogil:
    """Move each column to its place. Return the transpose, and leave the rows centred in `buffer`.

    Transposing twice is quicker than moving values one by one. `buffer` may be the block's own.
    """
    cdef real* transposed = buffer + SCATTER_ROWS * s.stride
    cdef Py_ssize_t band, group, top, left, i, width = s.x.columns
    cdef const real* first
    cdef vec square[LANES]
    for band in range(ceil_div(rows, LANES)):
        top, first = band * LANES, block.data + band * LANES * block.row_step
        for group in range(ceil_div(width, LANES)):
            left = group * LANES
            prefetch_bytes(first + LANES * block.row_step + left * LANES, sizeof(square))
            load_transposed(first + left, block.row_step, rows - top, width - left, square)
            for i in range(<int>LANES):
                if left + i < width:
                    store(transposed + places[left + i] * TRANSPOSED_STRIDE + top, square[i])
        for group in range(ceil_div(width, LANES)):
            left = group * LANES
            first = transposed + left * TRANSPOSED_STRIDE + top
            load_transposed(first, TRANSPOSED_STRIDE, width - left, LANES, square)
            for i in range(<int>LANES):
                store(buffer + (top + i) * s.stride + left, less_mean(&s, square[i], left))
    return Operand(transposed, TRANSPOSED_STRIDE, 1)


cdef void add_up(void* context, const OutputTile* sums) noexcept nogil:
    cdef TileTarget* target = <TileTarget*>context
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
    cdef TileTarget target = TileTarget(sums, width, False)
    cdef Lookahead ahead
    cdef Span part
    cdef PanelPass p
    memset(&p, 0, sizeof(p))
    p.a, p.b, p.b_stride = Operand(buffer, 1, s.stride), buffer, s.stride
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


cdef void add_block_with_zeros(
    const ScatterJob* job, Span rows, double* sums, int own_slice, int slices, char* scratch
) noexcept nogil:
    cdef const BlockReader* s = &job.reader
    cdef real* buffer = <real*>(scratch + work_bytes())
    cdef Py_ssize_t depth = rows.stop - rows.start
    cdef Operand b = Operand(buffer, s.stride, 1)
    # `a` keeps its zeros. It need not be centred, since b's columns sum to 0.
    cdef Operand a = reordered(s[0], block_of(s, rows, buffer), depth, job.places, buffer)
    cdef Py_ssize_t strip, top, left, turn, width = s.x.columns
    cdef Gemm args
    cdef TileTarget target
    for strip in range(ceil_div(width, job.strip_rows)):
        top, turn = strip * job.strip_rows, strip % (2 * slices)
        left = top // LANES * LANES
        if min(turn, 2 * slices - 1 - turn) != own_slice:  # dealt to and fro, since strips shorten
            continue
        args = gemm_of(corner_of(a, top, 0), corner_of(b, 0, left), depth, width - left)
        target.corner, target.stride = sums + top * width + left, width
        args.skip_zeros = True
        args.epilogue, args.context = add_up, &target
        gemm(
            &args, span(0, min(job.strip_rows, width - top)),
            span(0, count_panels(args.columns)), scratch,
        )


cdef void scatter_task(void* shared, Team* team) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>shared
    cdef const BlockReader* s = &job.reader
    cdef Py_ssize_t part, ticket = next_ticket(team)
    # Threads that outnumber the parts also divide the triangle, into slices.
    cdef Py_ssize_t parts = job.parts.count
    cdef int slices = min(ceil_div(team.size, parts), ceil_div(s.x.columns, 2 * job.strip_rows))
    cdef double* sums
    cdef Span rows, block
    if not job.places or slices == 0:
        slices = 1
    while ticket < parts * slices:
        part = ticket // slices
        rows = share(s.x.rows, part, parts)
        sums = sums_of(&job.parts, part)
        while rows.start < rows.stop:
            block = span(rows.start, min(rows.stop, rows.start + SCATTER_ROWS))
            if job.places:
                add_block_with_zeros(job, block, sums, ticket % slices, slices, team.scratch)
            else:
                add_narrow_block(s, block, sums, team.scratch)
            rows.start = block.stop
        ticket = next_ticket(team)


cdef launch_scatter(cnp.ndarray X, mean, cnp.ndarray sums, const Py_ssize_t* places):
    cdef ScatterJob job
    job.reader = reader_of(X)
    _mean = split_mean(&job.reader, mean)
    _sums = make_parts(&job.parts, &job.reader.x, sums)
    job.places = places
    # A strip also covers half a square below the diagonal, so that of a small matrix is short.
    job.strip_rows = min(12 * ceil_div(job.reader.x.columns, 96), 48)
    cdef Py_ssize_t lines = SCATTER_ROWS + (TRANSPOSED_STRIDE if places else 0)
    cdef Py_ssize_t block_bytes = lines * job.reader.stride * sizeof(real)
    launch(scatter_task, &job, product_microseconds(&job.reader.x), work_bytes() + block_bytes)
    join_parts(&job.parts)


def add_scatter(cnp.ndarray X not None, mean, cnp.ndarray sums not None):
    """Add AᵀA, for A = X - mean, to the upper triangle of the float64 `sums`.

    Some of the lower triangle changes too, here and in the like functions. `mirror` repairs it.
    """
    if strided_array(X).columns <= NARROW:
        launch_scatter(X, mean, sums, NULL)
    else:
        add_symmetric(X, mean, sums, False, Kernel(STEPS, pack_reals, multiply_reals))


def add_scatter_with_zeros(cnp.ndarray X not None, mean, cnp.ndarray sums not None, columns):
    """Add Aᵀ(A - mean), for A = X[:, columns], and skip the zeros of A."""
    cdef Py_ssize_t width = strided_array(X).columns
    places = np.argsort(columns)
    cdef void* checked_places = checked_data(places, cnp.NPY_INTP, width, "columns")
    if (columns[places] != np.arange(width)).any():
        raise ValueError("columns must name each of X's columns once.")
    launch_scatter(X, mean, sums, <Py_ssize_t*>checked_places)
