"""The parameters' gradients, and their update.

A layer's inputs A are (rows, inputs) and its deltas D are (rows, units), already divided by the
batch's weight. Then

    dW = A' D   (inputs, units)        db = the sum of D's rows

dW is never stored whole. The product hands each finished tile of it to `update_tile`, which takes
the optimiser's step on the same tile of W while both are in cache.
"""

from fastnn._core.arrays.matrix_view cimport MatrixView, add_block, row_of
from fastnn._core.gemm.gemm cimport (
    Gemm, OutputTile, columns_of, count_panels, gemm, gemm_of, operand,
)
from fastnn._core.nn.dataset cimport Batch, link_by_feature, prefetch_rows
from fastnn._core.nn.network cimport Layer, Net
from fastnn._core.nn.optimizers cimport ADAM, NESTEROV, Step, UpdateRule, count_states, update
from fastnn._core.nn.partition cimport Block, Subteam, block_of, subteam_of
from fastnn._core.nn.passes cimport (
    SPLIT_FEATURES, SPLIT_ROWS, Buffers, ThreadContext, features_of, inputs_of,
)
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, load, prefetch, round_up, splat, store, sum_lanes, vec,
)
from fastnn._core.runtime.team cimport Span, barrier, share, span

cdef enum:
    FEATURES_AHEAD = 8
    ROWS_AHEAD = 12
    CACHED_FLOATS = 100_000  # a model up to this size stays in L2


cdef struct Parameters:  # a matrix of parameters that a product's rows are the gradient of
    const UpdatePlan* plan
    Step step
    MatrixView parameters
    Py_ssize_t rows
    double* squares


cdef Py_ssize_t count_squares(const Net* net) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef int i
    for i in range(net.frozen, net.depth):
        count += net.layers[i].inputs * count_panels(net.layers[i].units)
    return count


cdef inline vec apply_gradient(
    const UpdatePlan* plan, Step step, float* parameters, const float* gradient, Py_ssize_t count
) noexcept nogil:
    """Add a run of the gradient to the batch's total, step on it, or both, as the plan says."""
    cdef float* total = parameters + plan.gradient
    cdef Py_ssize_t j
    cdef vec before
    if plan.collects:
        for j in range(count // LANES):
            before = splat(0) if plan.restarts else load(total + j * LANES)
            store(total + j * LANES, before + load(gradient + j * LANES))
        gradient = total
    if not plan.applies:
        return splat(0)
    return update(
        step, parameters, gradient, parameters + plan.first_state, parameters + plan.second_state,
        count,
    )


cdef inline void fetch_parameters(
    const UpdatePlan* plan, const float* parameters, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(ceil_div(count, 16)):
        prefetch(parameters + 16 * line)
        if count_states(plan.step.rule) > 0:
            prefetch(parameters + plan.first_state + 16 * line)
        if count_states(plan.step.rule) > 1:
            prefetch(parameters + plan.second_state + 16 * line)


cdef inline void update_tile_by(UpdateRule rule, Parameters target, OutputTile sums) noexcept nogil:
    cdef UpdatePlan plan = target.plan[0]
    plan.step.rule = target.step.rule = rule
    cdef Py_ssize_t row, count = round_up(sums.columns.stop - sums.columns.start, LANES)
    cdef Py_ssize_t first_square = sums.panel * target.rows
    cdef const float* gradient = sums.data
    cdef vec squares
    for row in range(sums.rows.start, sums.rows.stop):
        if plan.first_state > CACHED_FLOATS:
            fetch_parameters(
                &plan, row_of(target.parameters, row + ROWS_AHEAD) + sums.columns.start, count
            )
        squares = apply_gradient(
            &plan, target.step, row_of(target.parameters, row) + sums.columns.start, gradient, count
        )
        if target.squares:
            target.squares[first_square + row] += plan.squares_scale * sum_lanes(squares)
        gradient += sums.stride


cdef void update_tile(void* context, const OutputTile* sums) noexcept nogil:
    cdef Parameters* target = <Parameters*>context
    if target.step.rule == ADAM:  # rows are short, so the usual rules get loops of their own
        update_tile_by(ADAM, target[0], sums[0])
    elif target.step.rule == NESTEROV:
        update_tile_by(NESTEROV, target[0], sums[0])
    else:
        update_tile_by(target.step.rule, target[0], sums[0])
    prefetch_rows(target.plan.prefetcher, sums.rows.stop - sums.rows.start)


cdef inline Gemm gradient_gemm(const ThreadContext* ctx, int index, Span rows) noexcept nogil:
    cdef MatrixView inputs = inputs_of(ctx, index), deltas = ctx.work.layers[index].deltas
    cdef Gemm args = gemm_of(
        operand(row_of(inputs, rows.start), 1, inputs.stride),
        operand(row_of(deltas, rows.start), deltas.stride, 1), rows.stop - rows.start,
        ctx.net.layers[index].units,
    )
    args.lists = NULL if inputs.data else &ctx.work.batch.by_feature
    args.mixed = ctx.net.layers[index].mixed_gradient
    args.skip_zeros, args.b_is_padded = True, True
    return args


cdef inline void bias_gemm(const ThreadContext* ctx, Gemm args, Span panels) noexcept nogil:
    """The bias is the weight of an input that is always 1."""
    cdef float one = 1
    args.a, args.lists, args.skip_zeros = operand(&one, 0, 0), NULL, False
    gemm(&args, span(0, 1), panels, ctx.scratch)


cdef void sum_row_halves(const ThreadContext* ctx) noexcept nogil:
    cdef Subteam subteam = subteam_of(ctx.team, True)
    cdef const Layer* layer
    cdef Gemm args
    cdef Py_ssize_t half
    cdef Block block
    cdef MatrixView out
    cdef int i
    if ctx.team.size > 2:
        barrier(ctx.team)
    for i in range(ctx.net.frozen, ctx.net.depth):
        layer = ctx.net.layers + i
        block = block_of(&subteam.team, layer.inputs, layer.units)
        for half in range(subteam.halves.start, subteam.halves.stop):
            args = gradient_gemm(ctx, i, share(ctx.rows.count, half, 2))
            out = ctx.work.layers[i].gradients[half]
            args.c, args.c_stride = out.data, out.stride
            gemm(&args, block.rows, block.panels, ctx.scratch)
            if block.leads and not layer.scale:
                args.c = row_of(out, layer.inputs)
                bias_gemm(ctx, args, block.panels)


cdef void update_from_halves(
    const ThreadContext* ctx, int index, Py_ssize_t top, Span rows, Span panels, Parameters* target
) noexcept nogil:
    """Add the halves' rows from `top` on, in the half that this thread wrote, and use them."""
    cdef const MatrixView* halves = ctx.work.layers[index].gradients
    cdef Py_ssize_t panel, own = subteam_of(ctx.team, True).halves.start
    cdef Span stored = span(top + rows.start, top + rows.stop)
    cdef OutputTile sums
    sums.rows, sums.stride = rows, halves[own].stride
    for panel in range(panels.start, panels.stop):
        sums.columns = columns_of(span(panel, panel + 1), ctx.net.layers[index].units)
        sums.data, sums.panel = row_of(halves[own], stored.start) + sums.columns.start, panel
        add_block(halves[own], halves[1 - own], stored, sums.columns)
        update_tile(target, &sums)


cdef void update_touched_rows(
    const ThreadContext* ctx, const Gemm* args, const Layer* layer, Span panels
) noexcept nogil:
    """For a thread that works alone."""
    cdef const Batch* batch = &ctx.work.batch
    cdef Py_ssize_t i, row, feature, line
    if args.lists:
        for i in range(batch.touched_count):
            feature = batch.touched[min(i + FEATURES_AHEAD, batch.touched_count - 1)]
            for line in range(ceil_div(layer.units, 16)):
                prefetch(row_of(layer.weights, feature) + 16 * line)
            gemm(args, span(batch.touched[i], batch.touched[i] + 1), panels, ctx.scratch)
        return
    for feature in range(layer.inputs):
        for row in range(ctx.rows.count):
            if row_of(batch.dense, row)[feature] != 0:
                gemm(args, span(feature, feature + 1), panels, ctx.scratch)
                break


cdef void update_layer(
    const ThreadContext* ctx, const UpdatePlan* plan, int index, double* squares
) noexcept nogil:
    """Update this thread's block of W, and if it leads its columns their bias or BatchNorm."""
    cdef const Layer* layer = ctx.net.layers + index
    cdef const Buffers* buffers = ctx.work.layers + index
    cdef Subteam subteam = subteam_of(ctx.team, index == 0 and ctx.split_k == SPLIT_FEATURES)
    cdef Span inputs = span(0, layer.inputs) if index else features_of(ctx, subteam.halves)
    cdef Block block = block_of(&subteam.team, inputs.stop - inputs.start, layer.units)
    cdef Span rows = span(inputs.start + block.rows.start, inputs.start + block.rows.stop)
    cdef Py_ssize_t left = block.columns.start, count = round_up(block.columns.stop - left, LANES)
    cdef Parameters target
    target.plan, target.step, target.parameters = plan, plan.step, layer.weights
    target.rows, target.squares = layer.inputs, squares
    if index:
        target.step.l1 = 0
    cdef Gemm args = gradient_gemm(ctx, index, span(0, ctx.rows.count))
    args.epilogue, args.context = update_tile, &target
    if index == 0 and plan.touched_only:
        args.mixed = False  # it would round the deltas again for each row
        update_touched_rows(ctx, &args, layer, block.panels)
    elif ctx.split_k == SPLIT_ROWS:
        update_from_halves(ctx, index, 0, rows, block.panels, &target)
    else:
        gemm(&args, rows, block.panels, ctx.scratch)
    if not block.leads or inputs.stop < layer.inputs:
        return

    target.step.l1 = target.step.l2 = target.step.shrink = 0  # these are for W alone
    target.squares = NULL
    if layer.scale:  # BatchNorm cancels the bias, whose gradient is exactly 0
        apply_gradient(
            plan, target.step, layer.scale + left, buffers.norm.scale_gradient + left, count
        )
        apply_gradient(
            plan, target.step, layer.offset + left, buffers.norm.offset_gradient + left, count
        )
        return
    target.parameters.data = layer.bias
    if ctx.split_k == SPLIT_ROWS:
        update_from_halves(ctx, index, layer.inputs, span(0, 1), block.panels, &target)
    else:
        bias_gemm(ctx, args, block.panels)


cdef void update_parameters(const ThreadContext* ctx, const UpdatePlan* plan) noexcept nogil:
    cdef double* squares = plan.squares if plan.applies else NULL
    cdef int i
    if not (ctx.work.batch.dense.data or ctx.net.frozen):
        if ctx.team.rank == 0:
            link_by_feature(&ctx.work.batch, ctx.rows.count, ctx.net.layers[0].inputs)
        barrier(ctx.team)
    for i in range(ctx.net.frozen, ctx.net.depth):
        update_layer(ctx, plan, i, squares)
        if squares:
            squares += ctx.net.layers[i].inputs * count_panels(ctx.net.layers[i].units)
