"""Prediction's passes in float64, over a block of rows on one thread.

Here `real` is a double, and the product, activations and outputs are the float32 source,
compiled again. Float32 weights are widened as the product reads them, never as a whole.
"""

from libc.math cimport sqrt
from libc.stdint cimport INT32_MAX, int32_t
from libc.string cimport memset

from fastnn._core.arrays.matrix_view cimport MatrixView, matrix_view, row_of, take_matrix
from fastnn._core.arrays.strided cimport Window, has_plain_rows, read_floats
from fastnn._core.gemm.gemm64 cimport Gemm, count_panels, gemm, gemm_of, operand, scratch_bytes
from fastnn._core.gemm.microkernels cimport SparseRows
from fastnn._core.nn.activations cimport RELU, activation_backward, activation_forward
from fastnn._core.nn.dataset cimport DatasetView, Rows, all_finite, entries_of, entry_of, row_number
from fastnn._core.nn.dropout cimport dropout_of
from fastnn._core.nn.network cimport Layer, Net
from fastnn._core.nn.outputs cimport (
    BAD_INPUT, INPUT_GRADIENT, Destination, Outcome, seed_deltas, write_input_gradient,
    write_outputs,
)
from fastnn._core.nn.partition cimport ThreadBlock
from fastnn._core.runtime.arena cimport Arena, take
from fastnn._core.runtime.simd cimport real
from fastnn._core.runtime.team cimport Span, span


cdef Workspace64 take_workspace(
    Arena* arena, const Net* net, const DatasetView* source, Py_ssize_t rows, bint gradients
) noexcept:
    cdef Workspace64 work
    cdef Buffers64 buffers
    cdef Py_ssize_t i, units
    memset(&work, 0, sizeof(work))
    work.scratch = take(arena, scratch_bytes())
    if gradients or not source.starts:
        work.inputs = take_matrix(arena, rows, source.features)
    if source.starts:
        work.capacity = min(rows * source.longest_row, source.values.columns, <Py_ssize_t>INT32_MAX)
        work.lists.heads = <int32_t*>take(arena, 4 * rows)
        work.lists.following = <int32_t*>take(arena, 4 * work.capacity)
        work.lists.columns = <int32_t*>take(arena, 4 * work.capacity)
        work.lists.values = <real*>take(arena, 8 * work.capacity)
    work.layers = <Buffers64*>take(arena, net.n_layers * sizeof(Buffers64))
    for i in range(net.n_layers):
        memset(&buffers, 0, sizeof(buffers))
        units = net.layers[i].units
        buffers.outputs = take_matrix(arena, rows, units)
        if net.layers[i].scale:
            buffers.gain = <double*>take(arena, 8 * units)
        if gradients or i == net.n_layers - 1:
            buffers.deltas = take_matrix(arena, rows, units)
        if gradients and i < net.hidden and net.activation != RELU:
            buffers.derivatives = take_matrix(arena, rows, units)
        if work.layers:
            work.layers[i] = buffers
    return work


cdef Workspace64* take_workspaces64(
    Arena* arena, int count, const Net* net, const DatasetView* source, Py_ssize_t rows,
    bint gradients,
) noexcept:
    cdef Workspace64* all_work = <Workspace64*>take(arena, count * sizeof(Workspace64))
    cdef Workspace64 unplaced
    cdef int i
    for i in range(count):
        (all_work + i if all_work else &unplaced)[0] = take_workspace(
            arena, net, source, rows, gradients
        )
    return all_work


cdef void divide(real* values, Py_ssize_t count, double divisor) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count if divisor != 1 else 0):
        values[j] /= divisor


cdef MatrixView read_dense(const DatasetView* source, Rows rows, MatrixView buffer) noexcept nogil:
    cdef Py_ssize_t i, step = source.values.row_step
    if (
        has_plain_rows(&source.values) and source.values.itemsize == 8 and source.divisor == 1
        and not rows.order
    ):
        return matrix_view(<real*>(source.values.data + rows.first * step), step // 8)
    read_floats(
        &source.values, Window(rows.order, rows.first, rows.count, 0, source.features),
        <double*>buffer.data, buffer.stride,
    )
    for i in range(rows.count):
        divide(row_of(buffer, i), source.features, source.divisor)
    return buffer


cdef bint read_lists(const DatasetView* source, Rows rows, const Workspace64* work) noexcept nogil:
    """Copy CSR rows into the workspace's lists. Return False if a value is not finite."""
    cdef Py_ssize_t i, j, count, first = 0
    cdef Span entries
    for i in range(rows.count):
        entries = entries_of(source, row_number(rows, i))
        count = entries.stop - entries.start
        if first + count > work.capacity:  # past 2**31 entries, or rows repeat
            return False
        read_floats(
            &source.values, Window(NULL, 0, 1, entries.start, count),
            <double*>work.lists.values + first, 0,
        )
        work.lists.heads[i] = first if count else -1
        for j in range(count):
            work.lists.columns[first + j] = entry_of(source, source.indices, entries.start + j)
            work.lists.following[first + j] = first + j + 1 if j + 1 < count else -1
        first += count
    divide(work.lists.values, first, source.divisor)
    return all_finite(work.lists.values, first)


cdef inline ThreadBlock all_of(Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef ThreadBlock block
    memset(&block, 0, sizeof(block))
    block.rows, block.columns = span(0, rows), span(0, columns)
    return block


cdef inline Gemm layer_gemm(
    const Layer* layer, MatrixView a, bint transposed, MatrixView c
) noexcept nogil:
    """Describe the product c = a W, or c = a Wᵀ if `transposed`."""
    cdef Gemm args = gemm_of(
        operand(a.data, a.stride, 1), operand(layer.weights.data, layer.weights.stride, 1),
        layer.inputs, layer.units,
    )
    if transposed:
        args.b.row_step, args.b.column_step = 1, layer.weights.stride
        args.depth, args.columns = layer.units, layer.inputs
    args.skip_zeros, args.b_is_float32 = True, layer.float32_weights
    args.c, args.c_stride = c.data, c.stride
    return args


cdef void batch_norm(const Layer* layer, const Buffers64* buffers, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef real* z
    for j in range(layer.units):
        buffers.gain[j] = layer.scale[j] / sqrt(layer.running_variance[j] + layer.norm_eps)
    for i in range(rows):
        z = row_of(buffers.outputs, i)
        for j in range(layer.units):
            z[j] = (z[j] - layer.running_mean[j]) * buffers.gain[j] + layer.offset[j]


cdef bint are_finite(
    MatrixView inputs, MatrixView sums, Py_ssize_t rows, Py_ssize_t features
) noexcept nogil:
    """A non-finite input makes its row's sums non-finite, so only such rows are read again."""
    cdef Py_ssize_t i
    for i in range(rows):
        if not (all_finite(row_of(sums, i), 1) or all_finite(row_of(inputs, i), features)):
            return False
    return True


cdef bint forward(
    const Net* net, MatrixView inputs, Py_ssize_t rows, const Workspace64* work
) noexcept nogil:
    """Use the CSR lists if `inputs.data` is NULL. Return False if an input is not finite."""
    cdef SparseRows lists = work.lists
    cdef const Buffers64* buffers
    cdef ThreadBlock block
    cdef Gemm args
    cdef int i
    for i in range(net.n_layers):
        buffers, block = work.layers + i, all_of(rows, net.layers[i].units)
        args = layer_gemm(net.layers + i, inputs, False, buffers.outputs)
        args.lists, args.bias = NULL if inputs.data else &lists, net.layers[i].bias
        gemm(&args, block.rows, span(0, count_panels(args.columns)), work.scratch)
        if i == 0 and inputs.data and not are_finite(inputs, buffers.outputs, rows, args.depth):
            return False
        if buffers.gain:
            batch_norm(net.layers + i, buffers, rows)
        if i < net.hidden:
            activation_forward(
                net.activation, dropout_of(0), 0, 0, buffers.outputs, buffers.derivatives, &block
            )
        inputs = buffers.outputs
    return True


cdef void backward(const Net* net, Py_ssize_t rows, const Workspace64* work) noexcept nogil:
    """Backpropagate the last layer's deltas to the gradient at the inputs."""
    cdef const Buffers64* buffers
    cdef Gemm args
    cdef Py_ssize_t i, row, j
    for i in range(net.n_layers - 1, -1, -1):
        buffers = work.layers + i
        if i < net.hidden:
            activation_backward(
                net.activation, dropout_of(0), buffers.deltas, buffers.outputs, buffers.derivatives,
                all_of(rows, net.layers[i].units),
            )
        for row in range(rows if buffers.gain else 0):
            for j in range(net.layers[i].units):
                row_of(buffers.deltas, row)[j] *= buffers.gain[j]
        args = layer_gemm(
            net.layers + i, buffers.deltas, True, work.layers[i - 1].deltas if i else work.inputs
        )
        gemm(&args, span(0, rows), span(0, count_panels(args.columns)), work.scratch)


cdef Outcome predict_block64(
    const Net* net, const DatasetView* source, Rows rows, const Workspace64* work, Destination out
) noexcept nogil:
    cdef const Buffers64* last = work.layers + net.n_layers - 1
    cdef Py_ssize_t unit, units = net.layers[net.n_layers - 1].units
    cdef MatrixView inputs = matrix_view(NULL, 0)
    if not source.starts:
        inputs = read_dense(source, rows, work.inputs)
    elif not read_lists(source, rows, work):
        return BAD_INPUT
    if not forward(net, inputs, rows.count, work):
        return BAD_INPUT
    cdef Outcome outcome = write_outputs(
        net.loss, last.outputs, last.deltas, rows.count, units, out
    )
    for unit in range(units if out.output == INPUT_GRADIENT else 0):
        seed_deltas(net.loss, last.outputs, last.deltas, rows.count, unit)
        backward(net, rows.count, work)
        write_input_gradient(work.inputs, rows.count, source.features, unit, out)
    return outcome
