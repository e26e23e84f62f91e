"""The forward and backward passes over a block of rows.

Layer i has weights W[i] of shape (inputs, units). A[-1] is the block of X, and the last A holds
the logits. Every other matrix has shape (rows, units).

    forward             Z[i] = A[i-1] W[i] + b[i]
                        A[i] = dropout(f(batch_norm(Z[i])))
    loss_and_gradient   D[last] = dLoss / dZ[last]
    backward            D[i] = batch_norm_backward((D[i+1] W[i+1]') * f')

gradients.pyx then makes A[i-1]' D[i] of them. Every thread of the team calls each function, and
works on its own `ThreadBlock` of each matrix. passes64.pyx compiles this file again, to predict in
float64.
"""

from libc.string cimport memset

from fastnn._core.arrays.matrix_view cimport MatrixView, take_matrix
from fastnn._core.arrays.strided cimport StridedArray, has_plain_rows
from fastnn._core.gemm.gemm cimport Gemm, Operand, gemm, gemm_of
from fastnn._core.gemm.gemm64 cimport Gemm as Gemm64, gemm as gemm64
from fastnn._core.nn.activations cimport RELU, activation_backward, activation_forward
from fastnn._core.nn.batch_norm cimport (
    Norm, batch_norm_backward, batch_norm_backward64, batch_norm_forward, batch_norm_forward64,
)
from fastnn._core.nn.dataset cimport DatasetView, all_finite, row_number
from fastnn._core.nn.dropout cimport Dropout, dropout_of
from fastnn._core.nn.gather cimport gather, take_batch
from fastnn._core.nn.losses cimport SOFTMAX_LOG, Band, elementwise_losses, softmax_losses
from fastnn._core.nn.network cimport Layer, Net
from fastnn._core.nn.outputs cimport (
    BAD_INPUT, INPUT_GRADIENT, Destination, Outcome, seed_deltas, write_input_gradient,
    write_outputs,
)
from fastnn._core.nn.partition cimport ThreadBlock, barrier_unless_same_rows, count_groups, split
from fastnn._core.nn.split_k cimport (
    SPLIT_FEATURES, SPLIT_ROWS, Partials, SplitK, Subteam, features_per_part, gemm_parts,
    gemm_total, subteam_of, take_partials,
)
from fastnn._core.runtime.arena cimport Arena, take
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport FLOAT64, LANES, real, round_up, store
from fastnn._core.runtime.team cimport Span, Team, barrier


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


cdef Workspace take_workspace(
    Arena* arena, const Net* net, const DatasetView* source, Py_ssize_t rows, bint gradients,
    SplitK split_k,
) noexcept:
    cdef Workspace work
    cdef Buffers buffers
    cdef const Layer* layer
    cdef int i
    cdef bint by_features = split_k.axis == SPLIT_FEATURES
    memset(&buffers, 0, sizeof(Buffers))
    work.rows = rows
    work.batch = take_batch(
        arena, source, rows, source.as_lists and split_k.axis != SPLIT_ROWS, gradients,
        features_per_part(split_k) if by_features else source.features,
    )
    work.layers = <Buffers*>take(arena, net.n_layers * sizeof(Buffers))
    for i in range(net.n_layers):
        layer = net.layers + i
        buffers.sums = buffers.outputs = take_matrix(arena, rows, layer.units)
        buffers.derivatives = buffers.deltas = MatrixView(NULL, 0)
        if layer.scale:
            buffers.sums = take_matrix(arena, rows, layer.units)
            buffers.norm = take_norm(arena, layer, rows)
        if gradients or i == net.n_layers - 1:
            buffers.deltas = take_matrix(arena, rows, layer.units)
        if gradients and i < net.hidden and net.activation != RELU:
            buffers.derivatives = take_matrix(arena, rows, layer.units)
        if i == 0 and by_features:
            buffers.partials = take_partials(arena, split_k.parts, rows, layer.units)
        if split_k.axis == SPLIT_ROWS:
            buffers.partials = take_partials(arena, split_k.parts, layer.inputs, layer.units)
            buffers.bias_partials = take_partials(arena, split_k.parts, 1, layer.units)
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


cdef inline ThreadBlock whole_rows(const ThreadContext* ctx, const Team* team) noexcept nogil:
    return split(team, ctx.rows.count, 1, 1, ctx.net.layers[0].scale != NULL)


cdef inline ThreadBlock block_for(
    const ThreadContext* ctx, const Team* team, int index
) noexcept nogil:
    """In training the padding counts as units, whose parameters and gradients all stay 0."""
    cdef Py_ssize_t units = ctx.net.layers[index].units
    cdef bint grouped = ctx.net.layers[0].scale != NULL
    if ctx.net.padded:
        units = round_up(units, LANES)
    return split(team, ctx.rows.count, units, column_parts(ctx, team, index), grouped)


cdef inline Norm norm_for(const ThreadContext* ctx, int index) noexcept nogil:
    cdef Norm norm = ctx.work.layers[index].norm
    norm.training, norm.momentum = ctx.training and index >= ctx.net.frozen, ctx.norm_momentum
    return norm


cdef inline Dropout dropout_before(const ThreadContext* ctx, int index) noexcept nogil:
    return ctx.net.layers[index].input_dropout if ctx.training else dropout_of(0)


cdef bint read_inputs(const ThreadContext* ctx, const DatasetView* source) noexcept nogil:
    cdef Subteam readers = subteam_of(ctx.team, 1) if source.starts else owners_of(ctx, 0)
    cdef Span rows = whole_rows(ctx, &readers.team).rows, features = inputs_for(ctx, 0, readers)
    cdef bint finite = gather(
        source, ctx.rows, rows, features, dropout_before(ctx, 0), fold_in(ctx.key, 0),
        ctx.position, &ctx.work.batch,
    )
    if ctx.split_k.axis == SPLIT_FEATURES and readers.team.size > 1:
        barrier(ctx.team)
    return finite


cdef inline void multiply(const Gemm* args, const ThreadBlock* block, void* scratch) noexcept nogil:
    if FLOAT64:
        gemm64(<const Gemm64*>args, block.rows, block.panels, scratch)
    else:
        gemm(args, block.rows, block.panels, scratch)


cdef inline Gemm forward_gemm(const ThreadContext* ctx, int index) noexcept nogil:
    cdef const Layer* layer = ctx.net.layers + index
    cdef MatrixView inputs = inputs_of(ctx, index), sums = ctx.work.layers[index].sums
    cdef Gemm args = gemm_of(
        Operand(inputs.data, inputs.stride, 1),
        Operand(layer.weights.data, layer.weights.stride, 1), layer.inputs, layer.units,
    )
    args.lists = NULL if inputs.data else &ctx.work.batch.by_row
    args.skip_zeros, args.b_is_padded, args.bias = True, ctx.net.padded, layer.bias
    args.mixed, args.b_is_float32 = ctx.training and layer.mixed_forward, layer.float32_weights
    args.c, args.c_stride = sums.data, sums.stride
    return args


cdef void linear(
    const ThreadContext* ctx, int index, const ThreadBlock* previous, const ThreadBlock* block
) noexcept nogil:
    """Z = A W + b, on this thread's block of Z. `previous` is its block of A."""
    cdef const Partials* partials = &ctx.work.layers[index].partials
    cdef Gemm args = forward_gemm(ctx, index)
    cdef Subteam owners
    cdef ThreadBlock part
    if index == 0 and ctx.split_k.axis == SPLIT_FEATURES:
        owners = owners_of(ctx, 0)
        part = block_for(ctx, &owners.team, 0)
        gemm_parts(&args, ctx.split_k, &owners, partials, &part, ctx.scratch)
        barrier(ctx.team)
        gemm_total(&args, ctx.split_k, ctx.team, partials, block)
    else:
        barrier_unless_same_rows(ctx.team, previous, block)
        multiply(&args, block, ctx.scratch)


cdef void forward(const ThreadContext* ctx) noexcept nogil:
    cdef ThreadBlock previous = whole_rows(ctx, ctx.team), block
    cdef const Buffers* buffers
    cdef Norm norm
    cdef int i
    for i in range(ctx.net.n_layers):
        buffers, block = ctx.work.layers + i, block_for(ctx, ctx.team, i)
        linear(ctx, i, &previous, &block)
        if ctx.net.layers[i].scale and FLOAT64:
            batch_norm_forward64(&buffers.norm, buffers.sums, buffers.outputs, &block)
        elif ctx.net.layers[i].scale:
            norm = norm_for(ctx, i)
            batch_norm_forward(&norm, buffers.sums, buffers.outputs, &block, ctx.team)
        if i < ctx.net.hidden:
            activation_forward(
                ctx.net.activation, dropout_before(ctx, i + 1), fold_in(ctx.key, i + 1),
                ctx.position, buffers.outputs, buffers.derivatives, &block,
            )
        previous = block
    block = whole_rows(ctx, ctx.team)
    barrier_unless_same_rows(ctx.team, &previous, &block)


cdef void loss_and_gradient(
    const ThreadContext* ctx, const DatasetView* source, double gradient_scale, bint clip,
    double* losses,
) noexcept nogil:
    cdef Span own = whole_rows(ctx, ctx.team).rows
    cdef Py_ssize_t labels[LANES]
    cdef const float* targets[LANES]
    cdef double row_weights[LANES]
    cdef real scaled_weights[LANES]
    cdef real band_losses[LANES]
    cdef Py_ssize_t i, row, top = own.start
    cdef Band band
    while top < own.stop:
        band = output_band(ctx, top, own.stop)
        for i in range(band.rows):
            row = row_number(ctx.rows, top + i)
            row_weights[i] = source.row_weights[row] if source.row_weights else 1
            scaled_weights[i] = row_weights[i] * gradient_scale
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
            losses[top + i] += band_losses[i] * row_weights[i]
        top += LANES


cdef Gemm input_gradient_gemm(const ThreadContext* ctx, int index, MatrixView out) noexcept nogil:
    cdef const Layer* layer = ctx.net.layers + index
    cdef MatrixView deltas = ctx.work.layers[index].deltas
    cdef Gemm args = gemm_of(
        Operand(deltas.data, deltas.stride, 1),
        Operand(layer.weights.data, 1, layer.weights.stride), layer.units, layer.inputs,
    )
    args.mixed, args.b_is_float32 = ctx.training and layer.mixed_backward, layer.float32_weights
    args.skip_zeros, args.c, args.c_stride = True, out.data, out.stride
    return args


cdef void backward(const ThreadContext* ctx) noexcept nogil:
    """From the last layer's deltas to those of every layer that is not frozen."""
    cdef ThreadBlock previous = whole_rows(ctx, ctx.team), block
    cdef const Buffers* buffers
    cdef Gemm args
    cdef Norm norm
    cdef int i
    if ctx.net.layers[0].scale:
        barrier(ctx.team)  # BatchNorm's sums are about to be reused, and its statistics read
    for i in range(ctx.net.n_layers - 2, ctx.net.frozen - 1, -1):
        buffers = ctx.work.layers + i
        block = block_for(ctx, ctx.team, i)
        barrier_unless_same_rows(ctx.team, &previous, &block)
        args = input_gradient_gemm(ctx, i + 1, buffers.deltas)
        multiply(&args, &block, ctx.scratch)
        activation_backward(
            ctx.net.activation, dropout_before(ctx, i + 1), buffers.deltas, buffers.outputs,
            buffers.derivatives, block,
        )
        if ctx.net.layers[i].scale and FLOAT64:
            batch_norm_backward64(&buffers.norm, buffers.deltas, &block)
        elif ctx.net.layers[i].scale:
            norm = norm_for(ctx, i)
            batch_norm_backward(
                &norm, buffers.sums, buffers.deltas, buffers.deltas, &block, ctx.team
            )
        previous = block


cdef inline bint is_packed(const DatasetView* source) noexcept nogil:
    """Whether X is contiguous, in this precision, and needs no scaling."""
    cdef const StridedArray* X = &source.values
    return (
        has_plain_rows(X) and X.itemsize == sizeof(real) and X.row_step == X.itemsize * X.columns
        and not (source.starts or source.factor or source.divisor != 1)
    )


cdef Outcome predict_block(
    const ThreadContext* ctx, const DatasetView* source, Destination out, double* losses
) noexcept nogil:
    cdef const Buffers* last = ctx.work.layers + ctx.net.n_layers - 1
    cdef Py_ssize_t unit, units = ctx.net.layers[ctx.net.n_layers - 1].units, rows = ctx.rows.count
    cdef MatrixView* inputs = &ctx.work.batch.dense
    cdef bint in_place = is_packed(source) and not ctx.rows.order and out.output != INPUT_GRADIENT
    cdef ThreadBlock block
    cdef Gemm args
    if in_place:
        inputs.stride = source.features
        inputs.data = <real*>source.values.data + ctx.rows.first * inputs.stride
    elif not read_inputs(ctx, source):
        return BAD_INPUT
    forward(ctx)
    if in_place and not all_finite(inputs.data, rows * inputs.stride):  # by now they are in cache
        return BAD_INPUT
    if losses:
        loss_and_gradient(ctx, source, 0, True, losses)
    cdef Outcome outcome = write_outputs(ctx.net.loss, last.outputs, last.deltas, rows, units, out)
    for unit in range(units if out.output == INPUT_GRADIENT else 0):
        seed_deltas(ctx.net.loss, last.outputs, last.deltas, rows, unit)
        backward(ctx)
        args = input_gradient_gemm(ctx, 0, inputs[0])
        block = split(ctx.team, rows, source.features, 1, False)
        multiply(&args, &block, ctx.scratch)
        write_input_gradient(inputs[0], rows, source.features, unit, out)
    return outcome
