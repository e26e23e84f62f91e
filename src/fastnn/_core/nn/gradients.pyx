"""The parameters' gradients, and their update.

A layer's inputs A are (rows, inputs) and its deltas D are (rows, units), already divided by the
batch's weight. Then

    dW = A' D   (inputs, units)        db = the sum of D's rows

dW is never stored whole. The product hands each finished tile of it to `update_tile`, which takes
the optimiser's step on the same tile of W while both are in cache. The product skips the zeros of
A or those of D, whichever saves more.
"""

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.gemm.gemm cimport Gemm, Operand, OutputTile, count_panels, gemm, gemm_of
from fastnn._core.nn.dataset cimport Touched, link_by_feature, unlink_by_feature
from fastnn._core.nn.network cimport Layer, Net
from fastnn._core.nn.optimizers cimport Step, count_states, update
from fastnn._core.nn.partition cimport ThreadBlock, split
from fastnn._core.nn.passes cimport (
    Buffers, ThreadContext, column_parts, inputs_for, inputs_of, owners_of,
)
from fastnn._core.nn.split_k cimport SPLIT_ROWS, Subteam, gemm_parts, gemm_total, subteam_of
from fastnn._core.runtime.machine cimport rewrite
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, load, prefetch, round_up, splat, store, sum_lanes, vec,
)
from fastnn._core.runtime.team cimport Span, barrier, share, span

cdef enum:
    RUN_BITS = 4  # threads divide sparse features in runs of 16
    FEATURES_AHEAD = 4
    ROWS_AHEAD = 12
    CACHED_FLOATS = 100_000  # a model up to this size stays in L2

cdef float ONE = 1


cdef struct Parameters:  # the matrix that a product's result is the gradient of
    const UpdatePlan* plan
    Step step
    MatrixView parameters
    bint reads_ahead  # prefetch the following rows, which are updated next and are not in cache
    double* squares  # by panel, and then by row >> `row_bits`
    Py_ssize_t squares_per_panel
    int row_bits


cdef inline Py_ssize_t squares_per_panel(const Layer* layer, bint touched_only) noexcept nogil:
    return ceil_div(layer.inputs, 1 << RUN_BITS) if touched_only else layer.inputs


cdef Py_ssize_t count_squares(const Net* net, bint touched_only) noexcept nogil:
    """The L2 loss is summed in pieces that no two threads share: rows of a panel, or runs."""
    cdef Py_ssize_t count = 0
    cdef const Layer* layer
    cdef int i
    for i in range(net.frozen, net.n_layers):
        layer = net.layers + i
        count += squares_per_panel(layer, touched_only and i == 0) * count_panels(layer.units)
    return count


cdef inline vec apply_gradient(
    const UpdatePlan* plan, Step step, float* parameters, const float* gradient, Py_ssize_t count
) noexcept nogil:
    """Add a run of the gradient to the batch's total, step on it, or both, as the plan says."""
    cdef float* total = parameters + plan.gradient
    cdef Py_ssize_t j
    cdef vec before
    if plan.accumulates:
        for j in range(count // LANES):
            before = splat(0) if plan.zeroes_gradient else load(total + j * LANES)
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


cdef void update_tile(void* context, const OutputTile* tile) noexcept nogil:
    cdef Parameters target = (<Parameters*>context)[0]  # local copies can stay in registers
    cdef UpdatePlan plan = target.plan[0]
    cdef OutputTile sums = tile[0]
    cdef Py_ssize_t row, count = round_up(sums.columns.stop - sums.columns.start, LANES)
    cdef Py_ssize_t first_square = sums.panel * target.squares_per_panel
    cdef const float* gradient = sums.data
    cdef vec squares
    for row in range(sums.rows.start, sums.rows.stop):
        if target.reads_ahead:
            fetch_parameters(
                &plan, row_of(target.parameters, row + ROWS_AHEAD) + sums.columns.start, count
            )
        squares = apply_gradient(
            &plan, target.step, row_of(target.parameters, row) + sums.columns.start, gradient, count
        )
        if target.squares:
            target.squares[first_square + (row >> target.row_bits)] += (
                plan.squares_scale * sum_lanes(squares)
            )
        gradient += sums.stride


cdef inline Gemm gradient_gemm(const ThreadContext* ctx, int index) noexcept nogil:
    cdef MatrixView inputs = inputs_of(ctx, index), deltas = ctx.work.layers[index].deltas
    cdef Gemm args = gemm_of(
        Operand(inputs.data, 1, inputs.stride), Operand(deltas.data, deltas.stride, 1),
        ctx.rows.count, ctx.net.layers[index].units,
    )
    args.lists = NULL if inputs.data else &ctx.work.batch.by_feature
    args.mixed = ctx.net.layers[index].mixed_gradient
    args.skip_zeros = args.skip_either = args.b_is_padded = True
    return args


cdef inline Gemm bias_gemm(Gemm args) noexcept nogil:
    """The bias is the weight of an input that is always 1."""
    args.a, args.lists = Operand(&ONE, 0, 0), NULL
    args.skip_zeros = args.skip_either = False
    return args


cdef inline ThreadBlock bias_block(ThreadBlock block) noexcept nogil:
    block.rows = span(0, 1)
    return block


cdef void partial_gradients(const ThreadContext* ctx) noexcept nogil:
    cdef Subteam subteam = subteam_of(ctx.team, ctx.split_k.parts)
    cdef const Buffers* buffers
    cdef Gemm args
    cdef ThreadBlock block
    cdef int i
    if subteam.team.size > 1:  # else this thread wrote its rows' deltas itself
        barrier(ctx.team)
    for i in range(ctx.net.frozen, ctx.net.n_layers):
        buffers, args = ctx.work.layers + i, gradient_gemm(ctx, i)
        block = split(&subteam.team, ctx.net.layers[i].inputs, args.columns, 1, False)
        gemm_parts(&args, ctx.split_k, &subteam, &buffers.partials, &block, ctx.scratch)
        if block.leads and not ctx.net.layers[i].scale:
            args, block = bias_gemm(args), bias_block(block)
            gemm_parts(&args, ctx.split_k, &subteam, &buffers.bias_partials, &block, ctx.scratch)


cdef inline Span runs_of(Span features, int part, int parts) noexcept nogil:
    cdef Span runs = share(ceil_div(features.stop - features.start, 1 << RUN_BITS), part, parts)
    return span(
        min(features.stop, features.start + (runs.start << RUN_BITS)),
        min(features.stop, features.start + (runs.stop << RUN_BITS)),
    )


cdef inline Span own_features(const ThreadContext* ctx) noexcept nogil:
    cdef Subteam owners = owners_of(ctx, 0)
    return runs_of(inputs_for(ctx, 0, owners), owners.team.rank, owners.team.size)


cdef ThreadBlock block_of_weights(
    const ThreadContext* ctx, int index, bint touched_only
) noexcept nogil:
    cdef const Layer* layer = ctx.net.layers + index
    cdef Subteam owners = owners_of(ctx, index)
    cdef Span inputs = inputs_for(ctx, index, owners)
    cdef int strips = 1 if touched_only else column_parts(ctx, &owners.team, index)
    cdef ThreadBlock block = split(
        &owners.team, inputs.stop - inputs.start, layer.units, strips, False
    )
    block.rows = span(inputs.start + block.rows.start, inputs.start + block.rows.stop)
    if touched_only:
        block.rows = own_features(ctx)
    block.leads &= inputs.stop == layer.inputs
    return block


cdef inline void claim(MatrixView weights, const ThreadBlock* block) noexcept nogil:
    """Take ownership of the cache lines that other cores have read, all at once, for the update."""
    cdef Py_ssize_t row, line, lines = ceil_div(block.columns.stop - block.columns.start, 16)
    if (block.rows.stop - block.rows.start) * lines * 16 <= CACHED_FLOATS:
        for row in range(block.rows.start, block.rows.stop):
            for line in range(lines):
                rewrite(row_of(weights, row) + block.columns.start + 16 * line)


cdef inline bint is_touched(const ThreadContext* ctx, Py_ssize_t feature) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(ctx.rows.count):
        if row_of(ctx.work.batch.dense, row)[feature] != 0:
            return True
    return False


cdef void update_touched_rows(
    const ThreadContext* ctx, const UpdatePlan* plan, const Gemm* args, const ThreadBlock* block,
    Touched touched,
) noexcept nogil:
    """Step on the first layer's rows for the features that are not 0 throughout the batch."""
    cdef MatrixView weights = ctx.net.layers[0].weights
    cdef Py_ssize_t i, feature, first = block.rows.start
    if args.lists:
        for i in range(touched.count):
            feature = touched.features[min(i + FEATURES_AHEAD, touched.count - 1)]
            fetch_parameters(plan, row_of(weights, feature), args.columns)
            feature = touched.features[i]
            gemm(args, span(feature, feature + 1), block.panels, ctx.scratch)
        return
    for feature in range(block.rows.start, block.rows.stop + 1):
        if feature == block.rows.stop or not is_touched(ctx, feature):
            gemm(args, span(first, feature), block.panels, ctx.scratch)
            first = feature + 1


cdef void update_vectors(
    const ThreadContext* ctx, int index, Parameters target, ThreadBlock block
) noexcept nogil:
    """Step on some columns of the bias, or of BatchNorm's parameters, which cancel the bias."""
    cdef const Layer* layer = ctx.net.layers + index
    cdef const Buffers* buffers = ctx.work.layers + index
    cdef const UpdatePlan* plan = target.plan
    cdef Py_ssize_t left = block.columns.start, count = round_up(block.columns.stop - left, LANES)
    cdef Gemm args = bias_gemm(gradient_gemm(ctx, index))
    target.step.l1 = target.step.l2 = target.step.shrink = 0  # these are for W alone
    target.parameters.data, target.squares, target.reads_ahead = layer.bias, NULL, False
    args.epilogue, args.context, block = update_tile, &target, bias_block(block)
    if layer.scale:
        apply_gradient(
            plan, target.step, layer.scale + left, buffers.norm.scale_gradient + left, count
        )
        apply_gradient(
            plan, target.step, layer.offset + left, buffers.norm.offset_gradient + left, count
        )
    elif ctx.split_k.axis == SPLIT_ROWS:
        gemm_total(&args, ctx.split_k, ctx.team, &buffers.bias_partials, &block)
    else:
        gemm(&args, block.rows, block.panels, ctx.scratch)


cdef double* update_layer(
    const ThreadContext* ctx, const UpdatePlan* plan, int index, Touched touched, double* squares
) noexcept nogil:
    """Step on this thread's block of dW = A' D. Returns the next layer's `squares`."""
    cdef const Layer* layer = ctx.net.layers + index
    cdef bint touched_only = plan.touched_only and index == 0
    cdef ThreadBlock block = block_of_weights(ctx, index, touched_only)
    cdef Gemm args = gradient_gemm(ctx, index)
    cdef Parameters target = Parameters(
        plan, plan.step, layer.weights, plan.first_state > CACHED_FLOATS and not touched_only,
        squares, squares_per_panel(layer, touched_only), RUN_BITS if touched_only else 0,
    )
    if index:
        target.step.l1 = 0
    args.epilogue, args.context = update_tile, &target
    if ctx.team.size > 1 and (index or not block.whole_columns) and not touched_only:
        claim(layer.weights, &block)
    if ctx.split_k.axis == SPLIT_ROWS:
        gemm_total(&args, ctx.split_k, ctx.team, &ctx.work.layers[index].partials, &block)
    elif touched_only:
        args.mixed = False  # it would round the deltas again for each row
        update_touched_rows(ctx, plan, &args, &block, touched)
    else:
        gemm(&args, block.rows, block.panels, ctx.scratch)
    if block.leads:
        update_vectors(ctx, index, target, block)
    return squares + target.squares_per_panel * count_panels(layer.units) if squares else NULL


cdef void update_parameters(const ThreadContext* ctx, const UpdatePlan* plan) noexcept nogil:
    cdef double* squares = plan.squares if plan.applies else NULL
    cdef Touched touched = Touched(NULL, 0)
    cdef int i
    if not (ctx.work.batch.dense.data or ctx.net.frozen):
        touched = link_by_feature(&ctx.work.batch, ctx.rows.count, own_features(ctx))
        if owners_of(ctx, 0).team.size > 1 and not plan.touched_only:
            barrier(ctx.team)
    for i in range(ctx.net.frozen, ctx.net.n_layers):
        squares = update_layer(ctx, plan, i, touched, squares)
    barrier(ctx.team)
    unlink_by_feature(&ctx.work.batch, touched)
