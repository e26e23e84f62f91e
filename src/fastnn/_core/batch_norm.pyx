"""BatchNorm, forward and backward, for `ops` and the training step alike.

Statistics are float64 sums of differences from a row of the data, so that an offset costs no
accuracy and a constant column normalises to exactly 0.
"""

from fastnn._core.partition cimport MOST_GROUPS, Block, Grid, row_of, rows_of
from fastnn._core.simd cimport (
    LANES, ceil_div, dload, dmuladd, dsplat, dsqrt, dstore, dvec, load, load_upto, muladd, narrow,
    splat, store, store_upto, vec, widen_high, widen_low,
)
from fastnn._core.team cimport Span, Team, barrier, span

cdef enum:
    RUN = 8  # rows summed in registers; more would evict one another at a stride of 4 KiB
    STRIP = 1024  # columns whose coefficients are on the stack at one time
    HALF = 2  # dvecs in a vec


cdef inline dvec half_of(vec v, int half) noexcept nogil:
    return widen_high(v) if half else widen_low(v)


cdef inline double* partials_of(const Norm* norm, Py_ssize_t group, int kind) noexcept nogil:
    return norm.partials + (2 * group + kind) * norm.partials_stride


cdef inline void accumulate(double* sums, dvec term, bint first) noexcept nogil:
    dstore(sums, term if first else dload(sums) + term)


cdef inline void sum_deviations(
    const Norm* norm, Grid x, Py_ssize_t group, Span rows, Py_ssize_t origin, Py_ssize_t j,
    Py_ssize_t n,
) noexcept nogil:
    cdef dvec shift[HALF]
    cdef dvec total[HALF]
    cdef dvec squares[HALF]
    cdef dvec deviation
    cdef vec values = load_upto(row_of(x, origin) + j, n)
    cdef Py_ssize_t row, at
    cdef int h
    for h in range(HALF):
        shift[h], total[h], squares[h] = half_of(values, h), dsplat(0), dsplat(0)
    for row in range(rows.start, rows.stop):
        values = load_upto(row_of(x, row) + j, n)
        for h in range(HALF):
            deviation = half_of(values, h) - shift[h]
            total[h] += deviation
            squares[h] = dmuladd(deviation, deviation, squares[h])
    for h in range(HALF):
        at = j + h * LANES // HALF
        accumulate(partials_of(norm, group, 0) + at, total[h], rows.start == origin)
        accumulate(partials_of(norm, group, 1) + at, squares[h], rows.start == origin)


cdef void sum_groups(const Norm* norm, Grid x, const Block* block) noexcept nogil:
    """For each group, the sums of deviations from its first row, and of their squares."""
    cdef Py_ssize_t group, top, j, stop = block.columns.stop
    cdef Span rows
    for group in range(block.groups.start, block.groups.stop):
        rows = rows_of(block, group)
        top = rows.start
        while top < rows.stop:
            j = block.columns.start
            while j < stop:
                sum_deviations(
                    norm, x, group, span(top, min(rows.stop, top + RUN)), rows.start, j, stop - j
                )
                j += LANES
            top += RUN


cdef inline void merge_groups(
    const Norm* norm, Grid x, const Block* block, const Span* groups, Py_ssize_t j, int h,
    dvec* mean, dvec* variance,
) noexcept nogil:
    cdef Py_ssize_t group, n = block.columns.stop - j, at = j + h * LANES // HALF
    cdef dvec origin = half_of(load_upto(x.data + j, n), h), shift, own, moved
    cdef dvec total = dsplat(0), squares = dsplat(0), weight = dsplat(1.0 / block.all_rows)
    for group in range(block.all_groups):
        shift = half_of(load_upto(row_of(x, groups[group].start) + j, n), h) - origin
        own = dload(partials_of(norm, group, 0) + at)
        moved = dmuladd(dsplat(groups[group].stop - groups[group].start), shift, own)
        total += moved
        squares += dmuladd(shift, own + moved, dload(partials_of(norm, group, 1) + at))
    total *= weight
    mean[0], variance[0] = origin + total, squares * weight - total * total


cdef inline void follow(float* running, const dvec* batch, double momentum, double factor,
                        Py_ssize_t n) noexcept nogil:
    cdef vec old = load_upto(running, n)
    cdef dvec new[HALF]
    cdef int h
    for h in range(HALF):
        new[h] = dsplat(1 - momentum) * half_of(old, h) + dsplat(momentum * factor) * batch[h]
    store_upto(running, narrow(new[0], new[1]), n)


cdef struct Affine:  # (x / 2 - centre) * gain + shift; halved, the difference cannot overflow
    float centre[STRIP]
    float gain[STRIP]
    float shift[STRIP]


cdef inline void set_affine(
    Affine* affine, Py_ssize_t i, const dvec* mean, const dvec* inverse_std, vec scale, vec offset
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


cdef inline vec apply_affine(const Affine* affine, Py_ssize_t i, vec x) noexcept nogil:
    return muladd(
        muladd(x, splat(0.5), -load(affine.centre + i)), load(affine.gain + i),
        load(affine.shift + i),
    )


cdef void prepare_forward(
    const Norm* norm, Grid x, const Block* block, Span strip, Affine* affine
) noexcept nogil:
    cdef dvec mean[HALF]
    cdef dvec variance[HALF]
    cdef dvec inverse_std[HALF]
    cdef Span groups[MOST_GROUPS]
    cdef Py_ssize_t group, j = strip.start, n
    cdef int h
    for group in range(block.all_groups):
        groups[group] = rows_of(block, group)
    while j < strip.stop:
        n = strip.stop - j
        for h in range(HALF):
            if norm.training:
                merge_groups(norm, x, block, groups, j, h, mean + h, variance + h)
            else:
                mean[h] = half_of(load_upto(norm.running_mean + j, n), h)
                variance[h] = half_of(load_upto(norm.running_variance + j, n), h)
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


cdef void forward(const Norm* norm, Grid x, Grid y, const Block* block, Team* team) noexcept nogil:
    cdef Affine affine
    cdef Py_ssize_t left = block.columns.start, width, row, i
    cdef const float* source
    cdef float* target
    if norm.training:
        sum_groups(norm, x, block)
        if not block.whole_columns:
            barrier(team)
    while left < block.columns.stop:
        width = min(<Py_ssize_t>STRIP, block.columns.stop - left)
        prepare_forward(norm, x, block, span(left, left + width), &affine)
        for row in range(block.rows.start, block.rows.stop):
            source, target, i = row_of(x, row) + left, row_of(y, row) + left, 0
            while i < width:
                store_upto(
                    target + i, apply_affine(&affine, i, load_upto(source + i, width - i)),
                    width - i,
                )
                i += LANES
        left += STRIP


cdef void prepare_standardizer(const Norm* norm, Span strip, Affine* affine) noexcept nogil:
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


cdef void sum_gradients(
    const Norm* norm, Grid x, Grid dy, const Block* block, Span strip, const Affine* standardizer
) noexcept nogil:
    """For each group, the sums of dy, and of dy times the standardised x."""
    cdef Py_ssize_t group, top, j, n, row, at
    cdef Span rows
    cdef vec gradient, standard, total, weighted
    cdef bint first
    cdef int h
    for group in range(block.groups.start, block.groups.stop):
        rows = rows_of(block, group)
        top = rows.start
        while top < rows.stop:
            j = strip.start
            while j < strip.stop:
                n, total, weighted = strip.stop - j, splat(0), splat(0)
                for row in range(top, min(rows.stop, top + RUN)):
                    gradient = load_upto(row_of(dy, row) + j, n)
                    standard = apply_affine(
                        standardizer, j - strip.start, load_upto(row_of(x, row) + j, n)
                    )
                    total += gradient
                    weighted = muladd(gradient, standard, weighted)
                for h in range(HALF):
                    at, first = j + h * LANES // HALF, top == rows.start
                    accumulate(partials_of(norm, group, 0) + at, half_of(total, h), first)
                    accumulate(partials_of(norm, group, 1) + at, half_of(weighted, h), first)
                j += LANES
            top += RUN


cdef inline vec merge_gradients(
    const Norm* norm, const Block* block, int kind, Py_ssize_t j, float* out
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


cdef void backward(
    const Norm* norm, Grid x, Grid dy, Grid dx, const Block* block, Team* team
) noexcept nogil:
    cdef Affine standardizer
    cdef float mean_gradient[STRIP]
    cdef float mean_weighted[STRIP]
    cdef float gain[STRIP]
    cdef Py_ssize_t strip, left, width, row, i, j, n, stop = block.columns.stop
    cdef Py_ssize_t strips = ceil_div(stop - block.columns.start, STRIP)
    cdef vec standard, centred, scale
    for strip in range(strips):
        left = block.columns.start + strip * STRIP
        prepare_standardizer(norm, span(left, min(stop, left + STRIP)), &standardizer)
        sum_gradients(norm, x, dy, block, span(left, min(stop, left + STRIP)), &standardizer)
    if not block.whole_columns:
        barrier(team)
    for strip in range(strips):
        left = block.columns.start + strip * STRIP
        width, i = min(<Py_ssize_t>STRIP, stop - left), 0
        if strips > 1:
            prepare_standardizer(norm, span(left, left + width), &standardizer)
        while i < width:
            j, scale = left + i, load_upto(norm.scale + left + i, width - i)
            store(mean_gradient + i, merge_gradients(norm, block, 0, j, norm.offset_gradient))
            store(mean_weighted + i, merge_gradients(norm, block, 1, j, norm.scale_gradient))
            store(gain + i, splat(0.5) * load(standardizer.gain + i) * scale)
            i += LANES
        for row in range(block.rows.start, block.rows.stop):
            i = 0
            while i < width:
                n = width - i
                standard = apply_affine(&standardizer, i, load_upto(row_of(x, row) + left + i, n))
                centred = load_upto(row_of(dy, row) + left + i, n) - load(mean_gradient + i)
                store_upto(
                    row_of(dx, row) + left + i,
                    load(gain + i) * muladd(-standard, load(mean_weighted + i), centred), n,
                )
                i += LANES
