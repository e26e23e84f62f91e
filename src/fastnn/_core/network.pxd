from libc.stdint cimport uint64_t

from fastnn._core.activations cimport Activation
from fastnn._core.arena cimport Arena
from fastnn._core.batch_norm cimport Norm
from fastnn._core.partition cimport Grid, grid, row_of
from fastnn._core.dataset cimport Batch, Rows, Source
from fastnn._core.dropout cimport Dropout
from fastnn._core.losses cimport Band, Loss
from fastnn._core.machine cimport atomic_read
from fastnn._core.product cimport Product
from fastnn._core.simd cimport LANES
from fastnn._core.team cimport Span, Team, barrier, span
from fastnn._core.watch cimport Watch


cdef struct Layer:
    Py_ssize_t inputs
    Py_ssize_t units
    Grid weights  # inputs by units
    float* bias
    float* scale  # NULL without BatchNorm
    float* offset
    float* running_mean
    float* running_variance
    Dropout input_dropout


cdef struct Net:
    Layer* layers
    int depth
    Activation activation
    Loss loss
    bint padded  # every array is made of whole aligned vectors


cdef enum Halving:  # which sums are cut in two, so that less passes between cores
    NOTHING
    FEATURES  # the first layer's: its inputs and weights then stay with one half of the team
    ROWS  # the weights' gradients: a row then stays with one member throughout


cdef struct Buffers:  # of one layer
    Grid sums  # before BatchNorm; the same as `outputs` without it
    Grid outputs
    Grid slopes
    Grid deltas  # the gradient at `sums`
    Grid gradients[2]  # over each half of the rows; the last row is the bias's
    Norm norm


cdef struct Workspace:  # for one block of rows, shared by the team that works on it
    Batch batch
    Buffers* layers
    Py_ssize_t rows


cdef struct Member:  # one thread's part in a pass over a block
    const Net* net
    Workspace* work
    Team* team
    Watch* watch  # or NULL
    void* scratch
    Rows rows
    Py_ssize_t position  # of the first row, in its batch
    bint training
    Halving halving
    uint64_t key  # of this step's dropout
    double norm_momentum


cdef class Network:
    cdef Net net
    cdef list arrays
    cdef check(self, const Source* source, bint needs_targets)


cdef Halving halving_for(const Net* net, Py_ssize_t rows) noexcept nogil
cdef Workspace take_workspace(
    Arena* arena, const Net* net, const Source* source, Py_ssize_t rows, bint gradients,
    Halving halving,
) noexcept
cdef double microseconds_per_row(const Net* net, const Source* source) noexcept
cdef bint read_inputs(const Member* me, const Source* source) noexcept nogil
cdef void forward(const Member* me) noexcept nogil
# Set the last layer's deltas, scaled by `gradient_scale`, and add each weighted loss to `losses`.
cdef void score(
    const Member* me, const Source* source, double gradient_scale, bint clip, double* losses,
    double loss_scale,
) noexcept nogil
cdef void backward(const Member* me) noexcept nogil
cdef Product input_gradient_of(const Member* me, int index, Grid out) noexcept nogil


cdef inline bint is_abandoned(const Member* me) noexcept nogil:
    """Whether an interrupt has cut a product short. The whole team asks, and gets one answer."""
    if not me.watch:
        return False
    barrier(me.team)
    cdef bint raised = atomic_read(me.watch.raised)
    barrier(me.team)
    return raised


cdef inline Grid inputs_of(const Member* me, int index) noexcept nogil:
    return me.work.layers[index - 1].outputs if index else me.work.batch.dense


cdef inline Span features_of(const Member* me, Span halves) noexcept nogil:
    cdef Py_ssize_t[3] bounds = [0, me.work.batch.middle, me.net.layers[0].inputs]
    return span(bounds[halves.start], bounds[halves.stop])


cdef inline Band output_band(const Member* me, Py_ssize_t top, Py_ssize_t stop) noexcept nogil:
    """The logits from row `top` on, with the last layer's deltas as `out`."""
    cdef const Buffers* last = me.work.layers + me.net.depth - 1
    cdef Band band
    band.logits = grid(row_of(last.outputs, top), last.outputs.stride)
    band.out = grid(row_of(last.deltas, top), last.deltas.stride)
    band.rows = min(<Py_ssize_t>LANES, stop - top)
    band.units = me.net.layers[me.net.depth - 1].units
    return band
