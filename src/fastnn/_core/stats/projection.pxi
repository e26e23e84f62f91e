# The projection (X - mean) W + bias.

cdef enum:
    PROJECTED_ROWS = 288  # in a block, at most
    PROJECTED_VALUES = 524288

cdef struct ProjectionJob:
    BlockReader reader
    Gemm args
    Py_ssize_t block_rows
    real* out
    Py_ssize_t faults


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
    const BlockReader* s, PanelPass p, Span rows, TileTarget* target, real* buffer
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


cdef void projection_task(void* shared, Team* team) noexcept nogil:
    cdef ProjectionJob* job = <ProjectionJob*>shared
    cdef const BlockReader* s = &job.reader
    cdef real* buffer = <real*>(team.scratch + work_bytes())
    cdef Gemm args = job.args
    cdef TileTarget target = TileTarget(job.out, args.columns, False)
    cdef bint is_narrow = s.mean != NULL and max(args.depth, args.columns) <= NARROW
    # Each thread writes one stretch: if two touch a new page of 2 MB, they both clear it.
    cdef Py_ssize_t block, each = ceil_div(s.x.rows, job.block_rows * team.size)
    cdef Span rows, panels = span(0, count_panels(args.columns))
    cdef PanelPass narrow
    if is_narrow:
        narrow = narrow_pass(job, <real*>team.scratch)
    args.epilogue, args.context = write_out, &target
    for block in range(team.rank * each, (team.rank + 1) * each):
        rows = share(s.x.rows, block, each * team.size)
        if is_narrow:
            project_narrow_block(s, narrow, rows, &target, buffer)
        else:
            args.a = block_of(s, rows, buffer)
            if s.mean:
                args.a = centred(s[0], args.a, rows.stop - rows.start, buffer)
            target.corner = job.out + rows.start * args.columns
            gemm(&args, span(0, rows.stop - rows.start), panels, team.scratch)
    atomic_add(&job.faults, target.is_faulty)


def project(cnp.ndarray X not None, mean, weights, bias, cnp.ndarray out not None):
    """Write (X - mean) @ weights + bias, and return whether all of it is finite.

    `mean` is float64, or None to take X as it is.
    """
    cdef ProjectionJob job
    job.reader = reader_of(X)
    cdef Py_ssize_t rows = job.reader.x.rows, width = job.reader.x.columns, count = len(bias)
    if not (rows and width and count and cnp.PyArray_ISWRITEABLE(out)):
        raise ValueError("X and bias must not be empty, and out must be writeable.")
    _mean = None if mean is None else split_mean(&job.reader, mean)
    cdef real* b = <real*>checked_data(weights, REAL, width * count, "weights")
    job.args = gemm_of(Operand(NULL, 0, 1), Operand(b, count, 1), width, count)
    job.args.bias = <real*>checked_data(bias, REAL, count, "bias")
    job.args.skip_zeros = mean is None
    job.out, job.faults = <real*>checked_data(out, REAL, rows * count, "out"), 0
    cdef double microseconds = <double>rows * width * (count + LANES) / (4000 * LANES)
    job.block_rows = min(
        round_up(rows, TILE_ROWS), max(24, min(PROJECTED_VALUES // width, PROJECTED_ROWS))
    )
    cdef bint in_place = mean is None and has_real_rows(&job.reader.x)
    cdef Py_ssize_t block_size = 0 if in_place else job.block_rows * job.reader.stride
    launch(projection_task, &job, microseconds, work_bytes() + block_size * sizeof(real))
    return job.faults == 0
