# Weighted sums of the centred rows, W (X - mean): the principal axes of wide data.
# The threads take strips of columns, and centre each while it is in cache.

cdef enum:
    WEIGHTED_COLUMNS = 64

cdef struct WeightingJob:
    BlockReader reader
    Operand weights
    Py_ssize_t count  # of the weights' rows
    real* out
    Py_ssize_t out_stride


cdef void weighting_task(void* shared, Team* team) noexcept nogil:
    cdef const WeightingJob* job = <WeightingJob*>shared
    cdef Py_ssize_t rows = job.reader.x.rows, width = job.reader.x.columns
    cdef Span strips = share(ceil_div(width, WEIGHTED_COLUMNS), team.rank, team.size)
    cdef real* buffer = <real*>(team.scratch + work_bytes())
    cdef Py_ssize_t strip, left
    cdef BlockReader s
    cdef TileTarget target
    cdef Operand block
    cdef Gemm args
    for strip in range(strips.start, strips.stop):
        left = strip * WEIGHTED_COLUMNS
        s = job.reader
        s.x.data += left * s.x.column_step
        s.x.columns = min(<Py_ssize_t>WEIGHTED_COLUMNS, width - left)
        s.mean += left
        s.mean_rest += left
        block = centred(s, block_of(&s, span(0, rows), buffer), rows, buffer)
        target = TileTarget(job.out + left, job.out_stride, False)
        args = gemm_of(job.weights, block, rows, s.x.columns)
        args.b_is_padded = True
        args.epilogue, args.context = write_out, &target
        gemm(&args, span(0, job.count), span(0, count_panels(args.columns)), team.scratch)


def weigh_rows(cnp.ndarray X not None, mean, weights, cnp.ndarray out not None, Py_ssize_t left):
    """Write weights @ (X - mean) to the columns of `out` from `left` on."""
    cdef WeightingJob job
    job.reader = reader_of(X)
    _mean = split_mean(&job.reader, mean)
    cdef Py_ssize_t rows = job.reader.x.rows, width = job.reader.x.columns, count = len(weights)
    job.out_stride = out.shape[1] if out.ndim == 2 else -1
    if not (rows and 0 <= left <= job.out_stride - width and cnp.PyArray_ISWRITEABLE(out)):
        raise ValueError("X must have rows, and out must be writeable and wide enough.")
    job.out = <real*>checked_data(out, REAL, count * job.out_stride, "out") + left
    job.reader.stride = WEIGHTED_COLUMNS
    job.weights = Operand(<real*>checked_data(weights, REAL, count * rows, "weights"), rows, 1)
    job.count = count
    cdef double microseconds = <double>rows * width * (count + LANES) / (4000 * LANES)
    cdef Py_ssize_t strip_bytes = rows * WEIGHTED_COLUMNS * sizeof(real)
    launch(weighting_task, &job, microseconds, work_bytes() + strip_bytes)
