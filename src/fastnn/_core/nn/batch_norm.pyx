"""BatchNorm, forward and backward, for `ops` and the training step alike.

Statistics are float64 sums over short runs of rows, merged by Chan's update. Where a run's values
lie close together its sums are exact, so an offset costs no accuracy and a constant column
normalises to exactly 0.
"""

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.nn.partition cimport MOST_GROUPS, ThreadBlock, rows_of
from fastnn._core.runtime.simd cimport (
    LANES, REGISTERS, ceil_div, dload, dmuladd, dsplat, dsqrt, dstore, dvec, load, load_upto,
    muladd, narrow, splat, store, store_upto, vec, widen_high, widen_low,
)
from fastnn._core.runtime.team cimport Span, Team, barrier, span

cdef enum:
    RUN = 16  # rows summed in registers; 16 squares of 48 bits still fit a double's 53
    WIDE = 4  # room for the REGISTERS // 8 vectors of a row that are summed at a time
    TALL = 4  # rows written at a time, on one load of their coefficients
    STRIP = 1024  # columns whose coefficients are on the stack at one time
    HALF = 2  # dvecs in a vec


cdef struct MeanAndSquares:
    dvec mean
    dvec squares  # of the deviations from the mean, summed

cdef struct Merger:  # the factors of Chan's update
    double share
    double weight


cdef inline dvec half_of(vec v, int half) noexcept nogil:
    return widen_high(v) if half else widen_low(v)


cdef inline dvec load_half(const float* values, int i, Py_ssize_t n) noexcept nogil:
    """Half-vector number `i`, where each vector has min(n, LANES) values."""
    return half_of(load_upto(values + i // HALF * LANES, n), i % HALF)


cdef inline double* partials_of(const Norm* norm, Py_ssize_t group, int kind) noexcept nogil:
    return norm.partials + (2 * group + kind) * norm.partials_stride


cdef inline Span run_of(Span rows, Py_ssize_t i, Py_ssize_t height) noexcept nogil:
    return span(rows.start + i * height, min(rows.start + (i + 1) * height, rows.stop))


cdef inline void accumulate(double* sums, dvec term, bint first) noexcept nogil:
    dstore(sums, term if first else dload(sums) + term)


cdef inline Merger merger_of(Py_ssize_t start, Span rows) noexcept nogil:
    """Return the factors that merge `rows` into the rows from `start` to `rows.start`."""
    cdef double share = (rows.stop - rows.start) / <double>(rows.stop - start)
    return Merger(share, share * (rows.start - start))


cdef inline MeanAndSquares merged(
    MeanAndSquares old, MeanAndSquares new, Merger merger
) noexcept nogil:
    cdef dvec step = new.mean - old.mean
    return MeanAndSquares(
        dmuladd(step, dsplat(merger.share), old.mean),
        old.squares + dmuladd(step * step, dsplat(merger.weight), new.squares),
    )


cdef inline MeanAndSquares load_moments(const double* means, Py_ssize_t stride) noexcept nogil:
    return MeanAndSquares(dload(means), dload(means + stride))


cdef inline MeanAndSquares moments_of(
    dvec total, dvec squares, dvec member, Span rows
) noexcept nogil:
    """Turn plain sums into moments. Shifting them by `member`, one of the values, is exact."""
    cdef double count = rows.stop - rows.start
    cdef dvec moved = dmuladd(dsplat(-count), member, total), step = moved * dsplat(1 / count)
    return MeanAndSquares(
        member + step, dmuladd(-step, moved, dmuladd(-member, total + moved, squares))
    )


cdef inline void add_run(
    MatrixView x, Span rows, Py_ssize_t j, int vectors, Py_ssize_t n, Merger merger, double* means,
    Py_ssize_t stride,
) noexcept nogil:
    """Merge some columns of a run into the moments of its group."""
    cdef dvec total[WIDE * HALF]
    cdef dvec squares[WIDE * HALF]
    cdef dvec values
    cdef MeanAndSquares run
    cdef Py_ssize_t row
    cdef int i
    for i in range(vectors * HALF):
        total[i] = squares[i] = dsplat(0)
    for row in range(rows.start, rows.stop):
        for i in range(vectors * HALF):
            values = load_half(row_of(x, row) + j, i, n)
            total[i] += values
            squares[i] = dmuladd(values, values, squares[i])
    means += j
    for i in range(vectors * HALF):
        run = moments_of(total[i], squares[i], load_half(row_of(x, rows.start) + j, i, n), rows)
        if merger.weight:
            run = merged(load_moments(means, stride), run, merger)
        dstore(means, run.mean)
        dstore(means + stride, run.squares)
        means += LANES // HALF


cdef void measure_groups(const Norm* norm, MatrixView x, const ThreadBlock* block) noexcept nogil:
    """Leave each group's moments in the partials."""
    cdef Py_ssize_t group, i, j, stop = block.columns.stop, stride = norm.partials_stride
    cdef Span rows, run
    cdef int wide = REGISTERS // 8
    cdef Merger merger
    cdef double* means
    for group in range(block.groups.start, block.groups.stop):
        rows, means = rows_of(block, group), partials_of(norm, group, 0)
        for i in range(ceil_div(rows.stop - rows.start, RUN)):
            run, j = run_of(rows, i, RUN), block.columns.start
            merger = merger_of(rows.start, run)
            while j + wide * LANES <= stop:
                add_run(x, run, j, wide, LANES, merger, means, stride)
                j += wide * LANES
            while j < stop:
                add_run(x, run, j, 1, stop - j, merger, means, stride)
                j += LANES


cdef inline void merge_groups(
    const Norm* norm, const ThreadBlock* block, const Merger* mergers, Py_ssize_t j, dvec* mean,
    dvec* variance,
) noexcept nogil:
    cdef Py_ssize_t group, stride = norm.partials_stride
    cdef MeanAndSquares own, batch = load_moments(norm.partials + j, stride)
    for group in range(1, block.all_groups):
        own = load_moments(partials_of(norm, group, 0) + j, stride)
        batch = merged(batch, own, mergers[group])
    mean[0], variance[0] = batch.mean, batch.squares * dsplat(1.0 / block.all_rows)


cdef inline void follow(float* running, const dvec* batch, double momentum, double factor,
                        Py_ssize_t n) noexcept nogil:
    cdef vec old = load_upto(running, n)
    cdef dvec new[HALF]
    cdef int h
    for h in range(HALF):
        new[h] = dsplat(1 - momentum) * half_of(old, h) + dsplat(momentum * factor) * batch[h]
    store_upto(running, narrow(new[0], new[1]), n)


cdef struct Coefficients:  # (x / 2 - centre) * gain + shift; halved, the difference cannot overflow
    float centre[STRIP]
    float gain[STRIP]
    float shift[STRIP]


cdef inline void set_affine(
    Coefficients* affine, Py_ssize_t i, const dvec* mean, const dvec* inverse_std, vec scale,
    vec offset,
) noexcept nogil:
    cdef vec centre = narrow(dsplat(0.5) * mean[0], dsplat(0.5) * mean[1])
    cdef dvec gain[HALF]
    cdef dvec shift[HALF]
    cdef int h
    for h in range(HALF):
        gain[h] = dsplat(2) * inverse_std[h] * half_of(scale, h)
        shift[h] = half_of(offset, h) - (dsplat(0.5) * mean[h] - half_of(centre, h)) * gain[h]
    store(affine.centre + i, centre)
    store(affine.gain + i, narrow(gain[0], gain[1]))
    store(affine.shift + i, narrow(shift[0], shift[1]))


cdef inline vec apply_affine(const Coefficients* affine, Py_ssize_t i, vec x) noexcept nogil:
    return muladd(
        muladd(x, splat(0.5), -load(affine.centre + i)), load(affine.gain + i),
        load(affine.shift + i),
    )


cdef void prepare_forward(
    const Norm* norm, const ThreadBlock* block, Span strip, Coefficients* affine
) noexcept nogil:
    cdef dvec mean[HALF]
    cdef dvec variance[HALF]
    cdef dvec inverse_std[HALF]
    cdef Merger mergers[MOST_GROUPS]
    cdef Py_ssize_t group, j = strip.start, n
    cdef int h
    for group in range(1, block.all_groups):
        mergers[group] = merger_of(0, rows_of(block, group))
    while j < strip.stop:
        n = strip.stop - j
        for h in range(HALF):
            if norm.training:
                merge_groups(norm, block, mergers, j + h * LANES // HALF, mean + h, variance + h)
            else:
                mean[h] = load_half(norm.running_mean + j, h, n)
                variance[h] = load_half(norm.running_variance + j, h, n)
            inverse_std[h] = dsplat(1) / dsqrt(variance[h] + dsplat(norm.eps))
            if block.leads and norm.mean:
                dstore(norm.mean + j + h * LANES // HALF, mean[h])
                dstore(norm.inverse_std + j + h * LANES // HALF, inverse_std[h])
        if block.leads and norm.training and norm.running_mean:
            follow(norm.running_mean + j, mean, norm.momentum, 1, n)
            follow(
                norm.running_variance + j, variance, norm.momentum,
                block.all_rows / (block.all_rows - 1.0), n,
            )
        set_affine(
            affine, j - strip.start, mean, inverse_std, load_upto(norm.scale + j, n),
            load_upto(norm.offset + j, n),
        )
        j += LANES


cdef inline void write_tile(
    const Coefficients* affine, const float* gain, MatrixView x, MatrixView dy, MatrixView out,
    Py_ssize_t i, int rows, Py_ssize_t n, bint is_backward,
) noexcept nogil:
    cdef vec results[TALL]
    cdef int row
    for row in range(rows):
        results[row] = apply_affine(affine, i, load_upto(row_of(x, row) + i, n))
        if is_backward:
            results[row] = load(gain + i) * (load_upto(row_of(dy, row) + i, n) - results[row])
    for row in range(rows):
        store_upto(row_of(out, row) + i, results[row], n)


cdef inline MatrixView corner(MatrixView matrix, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return MatrixView(row_of(matrix, row) + column, matrix.stride)


cdef inline void write_rows(
    const Coefficients* affine, const float* gain, MatrixView x, MatrixView dy, MatrixView out,
    Py_ssize_t top, int rows, Span strip, bint is_backward,
) noexcept nogil:
    cdef Py_ssize_t i = 0, left = strip.start, width = strip.stop - left
    x, dy, out = corner(x, top, left), corner(dy, top, left), corner(out, top, left)
    while i + LANES <= width:
        write_tile(affine, gain, x, dy, out, i, rows, LANES, is_backward)
        i += LANES
    if i < width:
        write_tile(affine, gain, x, dy, out, i, rows, width - i, is_backward)


cdef inline void write_strip(
    const Coefficients* affine, const float* gain, MatrixView x, MatrixView dy, MatrixView out,
    Span rows, Span strip, bint is_backward,
) noexcept nogil:
    """Write affine(x), or gain * (dy - affine(x)). The last rows, still in cache, go first."""
    cdef Py_ssize_t top = rows.stop
    while top - TALL >= rows.start:
        top -= TALL
        write_rows(affine, gain, x, dy, out, top, TALL, strip, is_backward)
    for top in range(rows.start, top):
        write_rows(affine, gain, x, dy, out, top, 1, strip, is_backward)


cdef inline Py_ssize_t count_strips(const ThreadBlock* block) noexcept nogil:
    return ceil_div(block.columns.stop - block.columns.start, STRIP)


cdef inline Span strip_of(const ThreadBlock* block, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t left = block.columns.start + i * STRIP
    return span(left, min(left + STRIP, block.columns.stop))


cdef void batch_norm_forward(
    const Norm* norm, MatrixView x, MatrixView y, const ThreadBlock* block, Team* team
) noexcept nogil:
    cdef Coefficients affine
    cdef Py_ssize_t i
    if norm.training:
        measure_groups(norm, x, block)
        if not block.whole_columns:
            barrier(team)
    for i in range(count_strips(block)):
        prepare_forward(norm, block, strip_of(block, i), &affine)
        write_strip(&affine, NULL, x, x, y, block.rows, strip_of(block, i), False)


cdef void prepare_standardizer(const Norm* norm, Span strip, Coefficients* affine) noexcept nogil:
    cdef dvec mean[HALF]
    cdef dvec inverse_std[HALF]
    cdef Py_ssize_t j = strip.start
    cdef int h
    while j < strip.stop:
        for h in range(HALF):
            mean[h] = dload(norm.mean + j + h * LANES // HALF)
            inverse_std[h] = dload(norm.inverse_std + j + h * LANES // HALF)
        set_affine(affine, j - strip.start, mean, inverse_std, splat(1), splat(0))
        j += LANES


cdef inline void sum_products(
    const Norm* norm, MatrixView x, MatrixView dy, const Coefficients* standardizer,
    Py_ssize_t group, Span rows, bint first, Py_ssize_t left, Py_ssize_t j, int vectors,
    Py_ssize_t n,
) noexcept nogil:
    cdef vec total[WIDE]
    cdef vec weighted[WIDE]
    cdef vec gradient, standard
    cdef double* totals = partials_of(norm, group, 0) + j
    cdef double* all_weighted = partials_of(norm, group, 1) + j
    cdef Py_ssize_t row, at
    cdef int v, h
    for v in range(vectors):
        total[v] = weighted[v] = splat(0)
    for row in range(rows.start, rows.stop):
        for v in range(vectors):
            at = j + v * LANES
            gradient = load_upto(row_of(dy, row) + at, n)
            standard = apply_affine(standardizer, at - left, load_upto(row_of(x, row) + at, n))
            total[v] += gradient
            weighted[v] = muladd(gradient, standard, weighted[v])
    for v in range(vectors):
        for h in range(HALF):
            at = v * LANES + h * LANES // HALF
            accumulate(totals + at, half_of(total[v], h), first)
            accumulate(all_weighted + at, half_of(weighted[v], h), first)


cdef void sum_gradients(
    const Norm* norm, MatrixView x, MatrixView dy, const ThreadBlock* block, Span strip,
    const Coefficients* standardizer,
) noexcept nogil:
    """For each group, the sums of dy, and of dy times the standardised x."""
    cdef Py_ssize_t group, i, j, left = strip.start, stop = strip.stop
    # Rows a multiple of 4 KB apart share a set of the L1 cache, which holds eight lines.
    cdef Py_ssize_t height = RUN if x.stride * sizeof(float) % 4096 else 4
    cdef int wide = REGISTERS // 8
    cdef Span rows, run
    for group in range(block.groups.start, block.groups.stop):
        rows = rows_of(block, group)
        for i in range(ceil_div(rows.stop - rows.start, height)):
            run, j = run_of(rows, i, height), left
            while j + wide * LANES <= stop:
                sum_products(norm, x, dy, standardizer, group, run, i == 0, left, j, wide, LANES)
                j += wide * LANES
            while j < stop:
                sum_products(norm, x, dy, standardizer, group, run, i == 0, left, j, 1, stop - j)
                j += LANES


cdef inline vec merge_gradients(
    const Norm* norm, const ThreadBlock* block, int kind, Py_ssize_t j, float* out
) noexcept nogil:
    """Store a sum over all rows in `out`, and return the mean that dx subtracts."""
    cdef dvec total[HALF]
    cdef dvec weight = dsplat(1.0 / block.all_rows if norm.training else 0)
    cdef Py_ssize_t group
    cdef int h
    for h in range(HALF):
        total[h] = dsplat(0)
        for group in range(block.all_groups):
            total[h] += dload(partials_of(norm, group, kind) + j + h * LANES // HALF)
    if block.leads:
        store_upto(out + j, narrow(total[0], total[1]), block.columns.stop - j)
    return narrow(total[0] * weight, total[1] * weight)


cdef void prepare_backward(
    const Norm* norm, const ThreadBlock* block, Span strip, Coefficients* affine, float* gain
) noexcept nogil:
    """Set `gain` and `affine` so that dx = gain * (dy - affine(x)).

    `affine` comes in as x -> z, the standardised x, and leaves as mean(dy) + z * mean(dy * z).
    """
    cdef Py_ssize_t i, j = strip.start
    cdef vec mean, weighted, own_gain
    while j < strip.stop:
        i = j - strip.start
        mean = merge_gradients(norm, block, 0, j, norm.offset_gradient)
        weighted = merge_gradients(norm, block, 1, j, norm.scale_gradient)
        own_gain = load(affine.gain + i)
        store(gain + i, splat(0.5) * own_gain * load_upto(norm.scale + j, strip.stop - j))
        store(affine.gain + i, own_gain * weighted)
        store(affine.shift + i, muladd(load(affine.shift + i), weighted, mean))
        j += LANES


cdef void batch_norm_backward(
    const Norm* norm, MatrixView x, MatrixView dy, MatrixView dx, const ThreadBlock* block,
    Team* team,
) noexcept nogil:
    cdef Coefficients affine
    cdef float gain[STRIP]
    cdef Py_ssize_t i, strips = count_strips(block)
    for i in range(strips):
        prepare_standardizer(norm, strip_of(block, i), &affine)
        sum_gradients(norm, x, dy, block, strip_of(block, i), &affine)
    if not block.whole_columns:
        barrier(team)
    for i in range(strips):
        if strips > 1:
            prepare_standardizer(norm, strip_of(block, i), &affine)
        prepare_backward(norm, block, strip_of(block, i), &affine, gain)
        write_strip(&affine, gain, x, dy, dx, block.rows, strip_of(block, i), True)
