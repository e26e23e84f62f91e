"""The forward and backward passes over a block of rows.

Layer i has weights W[i] of shape (inputs, units). A[-1] is the block of X, and the last A holds
the logits. Every other matrix has shape (rows, units).

    forward             Z[i] = A[i-1] W[i] + b[i]
                        A[i] = dropout(f(batch_norm(Z[i])))
    loss_and_gradient   D[last] = dLoss / dZ[last]
    backward            D[i] = batch_norm_backward((D[i+1] W[i+1]') * f')

gradients.pyx then makes A[i-1]' D[i] of them. Every thread of the team calls each function, and
works on its own `Block` of each matrix.
"""

from libc.string cimport memset

from fastnn._core.arrays.matrix_view cimport MatrixView, add_block, matrix_view, take_matrix
from fastnn._core.gemm.gemm cimport Gemm, gemm, gemm_of, operand
from fastnn._core.gemm.microkernels cimport SparseRows
from fastnn._core.nn.activations cimport RELU, activation_backward, activation_forward
from fastnn._core.nn.batch_norm cimport Norm, batch_norm_backward, batch_norm_forward
from fastnn._core.nn.dataset cimport DatasetView, gather, row_number, take_batch
from fastnn._core.nn.dropout cimport Dropout, dropout_of
from fastnn._core.nn.losses cimport SOFTMAX_LOG, Band, elementwise_losses, softmax_losses
from fastnn._core.nn.network cimport Layer, Net
from fastnn._core.nn.partition cimport (
    Block, Subteam, block_of, count_groups, hand_over, split, subteam_of,
)
from fastnn._core.runtime.arena cimport Arena, take
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport LANES, round_up, store
from fastnn._core.runtime.team cimport Span, Team, barrier, span


cdef Norm take_norm(Arena* arena, const Layer* layer, Py_ssize_t rows) noexcept:
    cdef Norm norm
    cdef Py_ssize_t stride = round_up(layer.units, 16)
    norm.scale, norm.offset, norm.eps = layer.scale, layer.offset, layer.norm_eps
    norm.training, norm.momentum = False, 0
    norm.running_mean, norm.running_variance = layer.running_mean, layer.running_variance
    norm.mean = <double*>take(arena, 8 * stride)
    norm.inverse_std = <double*>take(arena, 8 * stride)
    norm.scale_gradient = <float*>take(arena, 4 * stride)
    norm.offset_gradient = <float*>take(arena, 4 * stride)
    norm.partials = <double*>take(arena, 16 * stride * count_groups(rows))
    norm.partials_stride = stride
    return norm


cdef SplitK split_k_for(const Net* net, Py_ssize_t rows) noexcept nogil:
    """From the shapes alone, since it decides the order of sums."""
    cdef Py_ssize_t weights = 0, units = 0
    cdef int i
    if net.layers[0].inputs >= max(512, 3 * net.layers[0].units):
        return SPLIT_FEATURES
    for i in range(net.depth):
        weights += net.layers[i].inputs * net.layers[i].units
        units += net.layers[i].units
    return SPLIT_ROWS if rows >= 64 and weights <= rows * units else NO_SPLIT


cdef Workspace take_workspace(
    Arena* arena, const Net* net, const DatasetView* source, Py_ssize_t rows, bint gradients,
    SplitK split_k,
) noexcept:
    cdef Workspace work
    cdef Buffers buffers
    cdef const Layer* layer
    cdef int i, half
    memset(&buffers, 0, sizeof(Buffers))
    work.rows = rows
    work.batch = take_batch(
        arena, source, rows, source.as_lists and split_k != SPLIT_ROWS, gradients
    )
    if split_k == SPLIT_FEATURES:
        work.batch.middle = round_up(source.features // 2, 16)
    work.layers = <Buffers*>take(arena, net.depth * sizeof(Buffers))
    for i in range(net.depth):
        layer = net.layers + i
        buffers.sums = buffers.outputs = take_matrix(arena, rows, layer.units)
        buffers.slopes = buffers.deltas = matrix_view(NULL, 0)
        if layer.scale:
            buffers.sums = take_matrix(arena, rows, layer.units)
            buffers.norm = take_norm(arena, layer, rows)
        if gradients or i == net.depth - 1:
            buffers.deltas = take_matrix(arena, rows, layer.units)
        if gradients and i < net.hidden and net.activation != RELU:
            buffers.slopes = take_matrix(arena, rows, layer.units)
        for half in range(2 if split_k == SPLIT_ROWS else 0):
            buffers.gradients[half] = take_matrix(arena, layer.inputs + 1, layer.units)
        if work.layers:
            work.layers[i] = buffers
    return work


cdef Workspace* take_workspaces(
    Arena* arena, int count, const Net* net, const DatasetView* source, Py_ssize_t rows,
    bint gradients, SplitK split_k,
) noexcept:
    cdef Workspace* workspaces = <Workspace*>take(arena, count * sizeof(Workspace))
    cdef Workspace work
    cdef int i
    for i in range(count):
        work = take_workspace(arena, net, source, rows, gradients, split_k)
        if workspaces:
            workspaces[i] = work
    return workspaces


cdef inline Block whole_rows(const ThreadContext* ctx) noexcept nogil:
    return split(ctx.team, ctx.rows.count, 1, 1)


cdef inline Block block_for(const ThreadContext* ctx, const Team* team, int index) noexcept nogil:
    """In training the padding counts as units, whose parameters and gradients all stay 0."""
    cdef Py_ssize_t units = ctx.net.layers[index].units
    if ctx.net.padded:
        units = round_up(units, LANES)
    if ctx.split_k == SPLIT_ROWS:
        return split(team, ctx.rows.count, units, 1)
    return block_of(team, ctx.rows.count, units)


cdef inline Norm norm_for(const ThreadContext* ctx, int index) noexcept nogil:
    cdef Norm norm = ctx.work.layers[index].norm
    norm.training, norm.momentum = ctx.training and index >= ctx.net.frozen, ctx.norm_momentum
    return norm


cdef inline Dropout dropout_before(const ThreadContext* ctx, int index) noexcept nogil:
    return ctx.net.layers[index].input_dropout if ctx.training else dropout_of(0)


cdef bint read_inputs(const ThreadContext* ctx, const DatasetView* source) noexcept nogil:
    cdef bint halved = ctx.split_k == SPLIT_FEATURES and not source.starts
    cdef Subteam subteam = subteam_of(ctx.team, halved)
    cdef bint finite = gather(
        source, ctx.rows, split(&subteam.team, ctx.rows.count, 1, 1).rows,
        features_of(ctx, subteam.halves if halved else span(0, 2)), dropout_before(ctx, 0),
        fold_in(ctx.key, 0), ctx.position, &ctx.work.batch,
    )
    if ctx.split_k == SPLIT_FEATURES and (ctx.team.size > 2 or not halved):
        barrier(ctx.team)
    return finite


cdef inline Gemm forward_gemm(const ThreadContext* ctx, int index) noexcept nogil:
    cdef const Layer* layer = ctx.net.layers + index
    cdef MatrixView inputs = inputs_of(ctx, index), sums = ctx.work.layers[index].sums
    cdef Gemm args = gemm_of(
        operand(inputs.data, inputs.stride, 1),
        operand(layer.weights.data, layer.weights.stride, 1), layer.inputs, layer.units,
    )
    args.lists = NULL if inputs.data else &ctx.work.batch.by_row
    args.skip_zeros, args.b_is_padded, args.bias = True, ctx.net.padded, layer.bias
    args.mixed = ctx.training and layer.mixed_forward
    args.c, args.c_stride = sums.data, sums.stride
    return args


cdef void sum_feature_halves(const ThreadContext* ctx, const Block* own) noexcept nogil:
    """The first layer's sums. The second half waits in its deltas, which are not in use yet."""
    cdef const Buffers* buffers = ctx.work.layers
    cdef Subteam subteam = subteam_of(ctx.team, True)
    cdef Block block = block_for(ctx, &subteam.team, 0)
    cdef SparseRows lists = ctx.work.batch.by_row
    cdef Gemm args
    cdef Py_ssize_t half
    cdef Span features
    for half in range(subteam.halves.start, subteam.halves.stop):
        args, features = forward_gemm(ctx, 0), features_of(ctx, span(half, half + 1))
        if half:
            args.bias, args.c = NULL, buffers.deltas.data
        if args.lists:
            lists.heads = args.lists.heads + half * ctx.rows.count
            args.lists = &lists
        else:
            args.a.data += features.start
            args.b.data += features.start * args.b.row_step
            args.depth = features.stop - features.start
        gemm(&args, block.rows, block.panels, ctx.scratch)
    barrier(ctx.team)
    add_block(buffers.sums, buffers.deltas, own.rows, own.columns)


cdef void forward(const ThreadContext* ctx) noexcept nogil:
    cdef Block previous = whole_rows(ctx), block
    cdef const Buffers* buffers
    cdef Gemm args
    cdef Norm norm
    cdef int i
    for i in range(ctx.net.depth):
        buffers, block = ctx.work.layers + i, block_for(ctx, ctx.team, i)
        if i == 0 and ctx.split_k == SPLIT_FEATURES:
            sum_feature_halves(ctx, &block)
        else:
            hand_over(ctx.team, &previous, &block)
            args = forward_gemm(ctx, i)
            gemm(&args, block.rows, block.panels, ctx.scratch)
        if ctx.net.layers[i].scale:
            norm = norm_for(ctx, i)
            batch_norm_forward(&norm, buffers.sums, buffers.outputs, &block, ctx.team)
        if i < ctx.net.hidden:
            activation_forward(
                ctx.net.activation, dropout_before(ctx, i + 1), fold_in(ctx.key, i + 1),
                ctx.position, buffers.outputs, buffers.slopes, &block,
            )
        previous = block
    block = whole_rows(ctx)
    hand_over(ctx.team, &previous, &block)


cdef void loss_and_gradient(
    const ThreadContext* ctx, const DatasetView* source, double gradient_scale, bint clip,
    double* losses, double loss_scale,
) noexcept nogil:
    cdef Span own = whole_rows(ctx).rows
    cdef Py_ssize_t labels[LANES]
    cdef const float* targets[LANES]
    cdef double weights[LANES]
    cdef float scaled_weights[LANES]
    cdef float band_losses[LANES]
    cdef Py_ssize_t i, row, top = own.start
    cdef Band band
    while top < own.stop:
        band = output_band(ctx, top, own.stop)
        for i in range(band.rows):
            row = row_number(ctx.rows, top + i)
            weights[i] = source.weights[row] if source.weights else 1
            scaled_weights[i] = weights[i] * gradient_scale
            if ctx.net.loss == SOFTMAX_LOG:
                labels[i] = source.labels[row]
            else:
                targets[i] = source.targets + row * band.units
        store(
            band_losses,
            softmax_losses(band, labels, scaled_weights, clip) if ctx.net.loss == SOFTMAX_LOG
            else elementwise_losses(
                ctx.net.loss, ctx.net.loss_parameters, band, targets, scaled_weights, clip
            ),
        )
        for i in range(band.rows):
            losses[top + i] += band_losses[i] * weights[i] * loss_scale
        top += LANES


cdef Gemm input_gradient_gemm(const ThreadContext* ctx, int index, MatrixView out) noexcept nogil:
    cdef const Layer* layer = ctx.net.layers + index
    cdef MatrixView deltas = ctx.work.layers[index].deltas
    cdef Gemm args = gemm_of(
        operand(deltas.data, deltas.stride, 1),
        operand(layer.weights.data, 1, layer.weights.stride), layer.units, layer.inputs,
    )
    args.mixed = ctx.training and layer.mixed_backward
    args.skip_zeros, args.c, args.c_stride = True, out.data, out.stride
    return args


cdef void backward(const ThreadContext* ctx) noexcept nogil:
    """From the last layer's deltas to those of every layer that is not frozen."""
    cdef Block previous = whole_rows(ctx), block
    cdef const Buffers* buffers
    cdef Gemm args
    cdef Norm norm
    cdef int i
    if ctx.net.layers[0].scale:
        barrier(ctx.team)  # BatchNorm's sums are about to be reused, and its statistics read
    for i in range(ctx.net.depth - 2, ctx.net.frozen - 1, -1):
        buffers = ctx.work.layers + i
        block = block_for(ctx, ctx.team, i)
        hand_over(ctx.team, &previous, &block)
        args = input_gradient_gemm(ctx, i + 1, buffers.deltas)
        gemm(&args, block.rows, block.panels, ctx.scratch)
        activation_backward(
            ctx.net.activation, dropout_before(ctx, i + 1), buffers.deltas, buffers.outputs,
            buffers.slopes, block,
        )
        if ctx.net.layers[i].scale:
            norm = norm_for(ctx, i)
            batch_norm_backward(
                &norm, buffers.sums, buffers.deltas, buffers.deltas, &block, ctx.team
            )
        previous = block
