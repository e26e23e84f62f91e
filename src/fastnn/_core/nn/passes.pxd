from libc.stdint cimport uint64_t

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.nn.batch_norm cimport Norm
from fastnn._core.nn.dataset cimport Batch, DatasetView, Rows
from fastnn._core.nn.losses cimport Band
from fastnn._core.nn.network cimport Net
from fastnn._core.nn.outputs cimport Destination, Outcome
from fastnn._core.nn.partition cimport count_column_parts
from fastnn._core.nn.split_k cimport (
    SPLIT_FEATURES, SPLIT_ROWS, Partials, SplitK, Subteam, depth_of, subteam_of,
)
from fastnn._core.runtime.arena cimport Arena
from fastnn._core.runtime.simd cimport LANES
from fastnn._core.runtime.team cimport Span, Team, span


cdef struct Buffers:  # of one layer; each matrix is (rows, units)
    MatrixView sums  # Z; the same memory as `outputs` without BatchNorm
    MatrixView outputs  # A
    MatrixView derivatives  # f'
    MatrixView deltas  # D
    Partials partials  # of Z if the features are split, or of dW if the rows are
    Partials bias_partials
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
    double* losses,
) noexcept nogil
cdef void backward(const ThreadContext* ctx) noexcept nogil
# Take a block through all layers on one thread, and write its outputs, and any `losses`.
cdef Outcome predict_block(
    const ThreadContext* ctx, const DatasetView* source, Destination out, double* losses
) noexcept nogil


cdef inline MatrixView inputs_of(const ThreadContext* ctx, int index) noexcept nogil:
    return ctx.work.layers[index - 1].outputs if index else ctx.work.batch.dense


cdef inline Subteam owners_of(const ThreadContext* ctx, int index) noexcept nogil:
    """This thread and those who share its rows of a layer's weights: usually the whole team."""
    cdef bint is_split = index == 0 and ctx.split_k.axis == SPLIT_FEATURES
    return subteam_of(ctx.team, ctx.split_k.parts if is_split else 1)


cdef inline int column_parts(const ThreadContext* ctx, const Team* team, int index) noexcept nogil:
    """The strips in which a team divides a layer's sums, deltas and weights alike."""
    if ctx.split_k.axis == SPLIT_ROWS:
        return 1
    return count_column_parts(team, ctx.rows.count, ctx.net.layers[index].units)


cdef inline Span inputs_for(const ThreadContext* ctx, int index, Subteam owners) noexcept nogil:
    if owners.count > 1:
        return depth_of(ctx.split_k, owners.parts)
    return span(0, ctx.net.layers[index].inputs)


cdef inline Band output_band(
    const ThreadContext* ctx, Py_ssize_t top, Py_ssize_t stop
) noexcept nogil:
    """The logits from row `top` on, with the last layer's deltas as `out`."""
    cdef const Buffers* last = ctx.work.layers + ctx.net.n_layers - 1
    cdef Band band
    band.logits = MatrixView(row_of(last.outputs, top), last.outputs.stride)
    band.out = MatrixView(row_of(last.deltas, top), last.deltas.stride)
    band.rows = min(<Py_ssize_t>LANES, stop - top)
    band.units = ctx.net.layers[ctx.net.n_layers - 1].units
    return band
