from libc.stdint cimport uint64_t

from fastnn._core.arrays.matrix_view cimport MatrixView, matrix_view, row_of
from fastnn._core.gemm.gemm cimport Gemm
from fastnn._core.nn.batch_norm cimport Norm
from fastnn._core.nn.dataset cimport Batch, DatasetView, Rows
from fastnn._core.nn.losses cimport Band
from fastnn._core.nn.network cimport Net
from fastnn._core.runtime.arena cimport Arena
from fastnn._core.runtime.simd cimport LANES
from fastnn._core.runtime.team cimport Span, Team, span


cdef enum SplitK:  # which product's depth is cut in two, so that less passes between cores
    NO_SPLIT
    SPLIT_FEATURES  # the first layer's: its inputs and weights then stay with one half of the team
    SPLIT_ROWS  # the weights' gradients': a row then stays with one thread throughout


cdef struct Buffers:  # of one layer; each matrix is (rows, units)
    MatrixView sums  # Z; the same memory as `outputs` without BatchNorm
    MatrixView outputs  # A
    MatrixView slopes  # f'
    MatrixView deltas  # D
    MatrixView gradients[2]  # (inputs + 1, units), over each half of the rows; the bias's is last
    Norm norm


cdef struct Workspace:  # for one block of rows, shared by the team that works on it
    Batch batch
    Buffers* layers
    Py_ssize_t rows


cdef struct ThreadContext:  # one thread's part in a pass over a block
    const Net* net
    Workspace* work
    Team* team
    void* scratch
    Rows rows
    Py_ssize_t position  # of the first row, in its batch
    bint training
    SplitK split_k
    uint64_t key  # of this step's dropout
    double norm_momentum


cdef SplitK split_k_for(const Net* net, Py_ssize_t rows) noexcept nogil
cdef Workspace* take_workspaces(
    Arena* arena, int count, const Net* net, const DatasetView* source, Py_ssize_t rows,
    bint gradients, SplitK split_k,
) noexcept
# Gather the block's rows. False if a value is not finite.
cdef bint read_inputs(const ThreadContext* ctx, const DatasetView* source) noexcept nogil
cdef void forward(const ThreadContext* ctx) noexcept nogil
# Set the last layer's deltas, scaled by `gradient_scale`, and add each weighted loss to `losses`.
cdef void loss_and_gradient(
    const ThreadContext* ctx, const DatasetView* source, double gradient_scale, bint clip,
    double* losses, double loss_scale,
) noexcept nogil
cdef void backward(const ThreadContext* ctx) noexcept nogil
cdef Gemm input_gradient_gemm(const ThreadContext* ctx, int index, MatrixView out) noexcept nogil


cdef inline MatrixView inputs_of(const ThreadContext* ctx, int index) noexcept nogil:
    return ctx.work.layers[index - 1].outputs if index else ctx.work.batch.dense


cdef inline Span features_of(const ThreadContext* ctx, Span halves) noexcept nogil:
    cdef Py_ssize_t[3] bounds = [0, ctx.work.batch.middle, ctx.net.layers[0].inputs]
    return span(bounds[halves.start], bounds[halves.stop])


cdef inline Band output_band(
    const ThreadContext* ctx, Py_ssize_t top, Py_ssize_t stop
) noexcept nogil:
    """The logits from row `top` on, with the last layer's deltas as `out`."""
    cdef const Buffers* last = ctx.work.layers + ctx.net.depth - 1
    cdef Band band
    band.logits = matrix_view(row_of(last.outputs, top), last.outputs.stride)
    band.out = matrix_view(row_of(last.deltas, top), last.deltas.stride)
    band.rows = min(<Py_ssize_t>LANES, stop - top)
    band.units = ctx.net.layers[ctx.net.depth - 1].units
    return band
