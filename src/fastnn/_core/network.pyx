"""The multilayer perceptron: its layers, and the forward and backward passes over a block."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memset

from fastnn._core cimport batch_norm
from fastnn._core.activations cimport RELU, activation_backward, activation_forward
from fastnn._core.arena cimport Arena, padded_stride, take, take_grid
from fastnn._core.batch_norm cimport Norm
from fastnn._core.partition cimport (
    Block, Crew, Grid, add_block, block_of, count_groups, crew_of, grid, hand_over, split,
)
from fastnn._core.dataset cimport Source, gather, row_number, take_batch
from fastnn._core.draws cimport subkey
from fastnn._core.dropout cimport Dropout, dropout_of
from fastnn._core.losses cimport SOFTMAX_LOG, Band, elementwise_losses, softmax_losses
from fastnn._core.product cimport Product, multiply, operand, product_of
from fastnn._core.simd cimport LANES, round_up, store
from fastnn._core.team cimport Span, Team, barrier, span
from fastnn._core.tiles cimport Lists

cnp.import_array()

ACTIVATIONS = ("identity", "relu", "leaky_relu", "logistic", "tanh", "gelu", "silu")
LOSSES = ("softmax_log", "logistic_log", "squared_error", "absolute_error", "poisson")
cdef double EPS = 1e-5
BATCH_NORM_EPS = EPS


def stride_for(Py_ssize_t columns):
    """The row stride, in floats, of a matrix that is to be trained."""
    return padded_stride(columns)


cdef class Network:
    """A checked view of a model's arrays. Those that are not float32 rows are converted.

    `norms` is empty, or the lists of BatchNorm's scales, offsets, means and variances.
    `dropout` is empty, or the rate at each layer's input.
    """

    def __cinit__(self, coefs, intercepts, norms, activation, loss, dropout=()):
        cdef int i, depth = len(coefs)
        cdef Layer* layer
        cdef cnp.ndarray weights
        if depth == 0 or len(intercepts) != depth:
            raise ValueError("coefs_ and intercepts_ must each have one array for each layer.")
        for arrays in norms:
            if len(arrays) != depth - 1:
                raise ValueError("BatchNorm's attributes must have an array for each hidden layer.")
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation must be one of {ACTIVATIONS}, got {activation!r}.")
        self.arrays = []
        self.net.activation, self.net.loss = ACTIVATIONS.index(activation), LOSSES.index(loss)
        self.net.layers, self.net.depth = <Layer*>PyMem_Calloc(depth, sizeof(Layer)), depth
        if not self.net.layers:
            raise MemoryError
        for i in range(depth):
            layer, weights = self.net.layers + i, as_rows(coefs[i], self.arrays)
            if weights.ndim != 2 or cnp.PyArray_SIZE(weights) == 0 or (
                i and weights.shape[0] != self.net.layers[i - 1].units
            ):
                raise ValueError(f"coefs_[{i}] cannot have shape {(<object>weights).shape}.")
            layer.inputs, layer.units = weights.shape[0], weights.shape[1]
            layer.weights = grid(<float*>weights.data, weights.strides[0] // 4)
            layer.bias = vector(intercepts, i, layer.units, "intercepts_", self.arrays)
            layer.input_dropout = dropout_of(dropout[i] if dropout else 0)
            if norms and i < depth - 1:
                layer.scale = vector(norms[0], i, layer.units, "bn_scales_", self.arrays)
                layer.offset = vector(norms[1], i, layer.units, "bn_offsets_", self.arrays)
                layer.running_mean = vector(norms[2], i, layer.units, "bn_means_", self.arrays)
                layer.running_variance = vector(
                    norms[3], i, layer.units, "bn_variances_", self.arrays
                )

    def __dealloc__(self):
        PyMem_Free(self.net.layers)

    cdef check(self, const Source* source, bint needs_targets):
        cdef Py_ssize_t inputs = self.net.layers[0].inputs
        cdef Py_ssize_t outputs = self.net.layers[self.net.depth - 1].units
        if source.features != inputs:
            raise ValueError(f"X has {source.features} features, but coefs_[0] has {inputs} rows.")
        if needs_targets and not (
            source.labels != NULL and source.classes <= outputs if self.net.loss == SOFTMAX_LOG
            else source.targets != NULL and source.outputs == outputs
        ):
            raise ValueError(f"y does not match the {outputs} outputs of the network.")


cdef cnp.ndarray as_rows(values, list keep):
    cdef cnp.ndarray array = <cnp.ndarray>values
    if not (
        cnp.PyArray_Check(values)
        and cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32
        and cnp.PyArray_ISBEHAVED_RO(array)
        and array.ndim > 0
        and array.strides[array.ndim - 1] == 4
    ):
        array = cnp.PyArray_FROM_OTF(
            values, cnp.NPY_FLOAT32, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
        )
    keep.append(array)
    return array


cdef float* vector(arrays, int i, Py_ssize_t size, str name, list keep) except NULL:
    cdef cnp.ndarray array = as_rows(arrays[i], keep)
    if array.ndim != 1 or array.shape[0] != size:
        raise ValueError(f"{name}[{i}] must have shape ({size},), got {(<object>array).shape}.")
    return <float*>array.data


cdef Norm take_norm(Arena* arena, const Layer* layer, Py_ssize_t rows) noexcept:
    cdef Norm norm
    cdef Py_ssize_t stride = round_up(layer.units, 16)
    norm.scale, norm.offset, norm.eps = layer.scale, layer.offset, EPS
    norm.training, norm.momentum = False, 0
    norm.running_mean, norm.running_variance = layer.running_mean, layer.running_variance
    norm.mean = <double*>take(arena, 8 * stride)
    norm.inverse_std = <double*>take(arena, 8 * stride)
    norm.scale_gradient = <float*>take(arena, 4 * stride)
    norm.offset_gradient = <float*>take(arena, 4 * stride)
    norm.partials = <double*>take(arena, 16 * stride * count_groups(rows))
    norm.partials_stride = stride
    return norm


cdef Halving halving_for(const Net* net, Py_ssize_t rows) noexcept nogil:
    """From the shapes alone, since it decides the order of sums."""
    cdef Py_ssize_t weights = 0, units = 0
    cdef int i
    if net.layers[0].inputs >= max(512, 3 * net.layers[0].units):
        return FEATURES
    for i in range(net.depth):
        weights += net.layers[i].inputs * net.layers[i].units
        units += net.layers[i].units
    return ROWS if rows >= 64 and weights <= rows * units else NOTHING


cdef Workspace take_workspace(
    Arena* arena, const Net* net, const Source* source, Py_ssize_t rows, bint gradients,
    Halving halving,
) noexcept:
    cdef Workspace work
    cdef Buffers buffers
    cdef const Layer* layer
    cdef int i, half
    memset(&buffers, 0, sizeof(Buffers))
    work.rows = rows
    work.batch = take_batch(arena, source, rows, source.as_lists and halving != ROWS, gradients)
    if halving == FEATURES:
        work.batch.middle = round_up(source.features // 2, 16)
    work.layers = <Buffers*>take(arena, net.depth * sizeof(Buffers))
    for i in range(net.depth):
        layer = net.layers + i
        buffers.sums = buffers.outputs = take_grid(arena, rows, layer.units)
        buffers.slopes = buffers.deltas = grid(NULL, 0)
        if layer.scale:
            buffers.sums = take_grid(arena, rows, layer.units)
            buffers.norm = take_norm(arena, layer, rows)
        if gradients or i == net.depth - 1:
            buffers.deltas = take_grid(arena, rows, layer.units)
        if gradients and i < net.depth - 1 and net.activation != RELU:
            buffers.slopes = take_grid(arena, rows, layer.units)
        for half in range(2 if halving == ROWS else 0):
            buffers.gradients[half] = take_grid(arena, layer.inputs + 1, layer.units)
        if work.layers:
            work.layers[i] = buffers
    return work


cdef double microseconds_per_row(const Net* net, const Source* source) noexcept:
    """A rough time for the forward pass, at 6,000 vector operations a microsecond."""
    cdef double operations = 0, inputs
    cdef int i
    for i in range(net.depth):
        inputs = net.layers[i].inputs
        if i == 0 and source.as_lists:
            inputs = 4.0 * source.values.columns / source.rows
        operations += (inputs + 16) * round_up(net.layers[i].units, LANES) / LANES
    return operations / 6000


cdef inline Block whole_rows(const Member* me) noexcept nogil:
    return split(me.team, me.rows.count, 1, 1)


cdef inline Block block_for(const Member* me, const Team* team, int index) noexcept nogil:
    """In training the padding counts as units, whose parameters and gradients all stay 0."""
    cdef Py_ssize_t units = me.net.layers[index].units
    if me.net.padded:
        units = round_up(units, LANES)
    if me.halving == ROWS:
        return split(team, me.rows.count, units, 1)
    return block_of(team, me.rows.count, units)


cdef inline Norm norm_for(const Member* me, int index) noexcept nogil:
    cdef Norm norm = me.work.layers[index].norm
    norm.training, norm.momentum = me.training, me.norm_momentum
    return norm


cdef inline Dropout dropout_before(const Member* me, int index) noexcept nogil:
    return me.net.layers[index].input_dropout if me.training else dropout_of(0)


cdef bint read_inputs(const Member* me, const Source* source) noexcept nogil:
    cdef bint halved = me.halving == FEATURES and not source.starts
    cdef Crew crew = crew_of(me.team, halved)
    cdef bint finite = gather(
        source, me.rows, split(&crew.team, me.rows.count, 1, 1).rows,
        features_of(me, crew.halves if halved else span(0, 2)), dropout_before(me, 0),
        subkey(me.key, 0), me.position, &me.work.batch,
    )
    if me.halving == FEATURES and (me.team.size > 2 or not halved):
        barrier(me.team)
    return finite


cdef inline Product forward_product(const Member* me, int index) noexcept nogil:
    cdef const Layer* layer = me.net.layers + index
    cdef Grid inputs = inputs_of(me, index), sums = me.work.layers[index].sums
    cdef Product product = product_of(
        operand(inputs.data, inputs.stride, 1),
        operand(layer.weights.data, layer.weights.stride, 1), layer.inputs, layer.units,
    )
    product.lists = NULL if inputs.data else &me.work.batch.by_row
    product.skip_zeros, product.b_is_padded, product.bias = True, me.net.padded, layer.bias
    product.c, product.c_stride, product.watch = sums.data, sums.stride, me.watch
    return product


cdef void sum_feature_halves(const Member* me, const Block* own) noexcept nogil:
    """The first layer's sums. The second half waits in its deltas, which are not in use yet."""
    cdef const Buffers* buffers = me.work.layers
    cdef Crew crew = crew_of(me.team, True)
    cdef Block block = block_for(me, &crew.team, 0)
    cdef Lists lists = me.work.batch.by_row
    cdef Product product
    cdef Py_ssize_t half
    cdef Span features
    for half in range(crew.halves.start, crew.halves.stop):
        product, features = forward_product(me, 0), features_of(me, span(half, half + 1))
        if half:
            product.bias, product.c = NULL, buffers.deltas.data
        if product.lists:
            lists.heads = product.lists.heads + half * me.rows.count
            product.lists = &lists
        else:
            product.a.data += features.start
            product.b.data += features.start * product.b.row_step
            product.depth = features.stop - features.start
        multiply(&product, block.rows, block.panels, me.scratch)
    barrier(me.team)
    add_block(buffers.sums, buffers.deltas, own.rows, own.columns)


cdef void forward(const Member* me) noexcept nogil:
    cdef Block previous = whole_rows(me), block
    cdef const Buffers* buffers
    cdef Product product
    cdef Norm norm
    cdef int i
    for i in range(me.net.depth):
        buffers, block = me.work.layers + i, block_for(me, me.team, i)
        if i == 0 and me.halving == FEATURES:
            sum_feature_halves(me, &block)
        else:
            hand_over(me.team, &previous, &block)
            product = forward_product(me, i)
            multiply(&product, block.rows, block.panels, me.scratch)
        if is_abandoned(me):
            return
        if me.net.layers[i].scale:
            norm = norm_for(me, i)
            batch_norm.forward(&norm, buffers.sums, buffers.outputs, &block, me.team)
        if i < me.net.depth - 1:
            activation_forward(
                me.net.activation, dropout_before(me, i + 1), subkey(me.key, i + 1), me.position,
                buffers.outputs, buffers.slopes, &block,
            )
        previous = block
    block = whole_rows(me)
    hand_over(me.team, &previous, &block)


cdef void score(
    const Member* me, const Source* source, double gradient_scale, bint clip, double* losses,
    double loss_scale,
) noexcept nogil:
    cdef Span own = whole_rows(me).rows
    cdef Py_ssize_t labels[LANES]
    cdef const float* targets[LANES]
    cdef double weights[LANES]
    cdef float scaled_weights[LANES]
    cdef float band_losses[LANES]
    cdef Py_ssize_t i, row, top = own.start
    cdef Band band
    while top < own.stop:
        band = output_band(me, top, own.stop)
        for i in range(band.rows):
            row = row_number(me.rows, top + i)
            weights[i] = source.weights[row] if source.weights else 1
            scaled_weights[i] = weights[i] * gradient_scale
            if me.net.loss == SOFTMAX_LOG:
                labels[i] = source.labels[row]
            else:
                targets[i] = source.targets + row * band.units
        store(
            band_losses,
            softmax_losses(band, labels, scaled_weights, clip) if me.net.loss == SOFTMAX_LOG
            else elementwise_losses(me.net.loss, band, targets, scaled_weights, clip),
        )
        for i in range(band.rows):
            losses[top + i] += band_losses[i] * weights[i] * loss_scale
        top += LANES


cdef Product input_gradient_of(const Member* me, int index, Grid out) noexcept nogil:
    cdef const Layer* layer = me.net.layers + index
    cdef Grid deltas = me.work.layers[index].deltas
    cdef Product product = product_of(
        operand(deltas.data, deltas.stride, 1),
        operand(layer.weights.data, 1, layer.weights.stride), layer.units, layer.inputs,
    )
    product.skip_zeros, product.c, product.c_stride = True, out.data, out.stride
    product.watch = me.watch
    return product


cdef void backward(const Member* me) noexcept nogil:
    """From the last layer's deltas to every layer's."""
    cdef Block previous = whole_rows(me), block
    cdef const Buffers* buffers
    cdef Product product
    cdef Norm norm
    cdef int i
    if me.net.layers[0].scale:
        barrier(me.team)  # BatchNorm's sums are about to be reused, and its statistics read
    for i in range(me.net.depth - 2, -1, -1):
        buffers = me.work.layers + i
        block = block_for(me, me.team, i)
        hand_over(me.team, &previous, &block)
        product = input_gradient_of(me, i + 1, buffers.deltas)
        multiply(&product, block.rows, block.panels, me.scratch)
        if is_abandoned(me):
            return
        activation_backward(
            me.net.activation, dropout_before(me, i + 1), buffers.deltas, buffers.outputs,
            buffers.slopes, block,
        )
        if me.net.layers[i].scale:
            norm = norm_for(me, i)
            batch_norm.backward(
                &norm, buffers.sums, buffers.deltas, buffers.deltas, &block, me.team
            )
        previous = block
