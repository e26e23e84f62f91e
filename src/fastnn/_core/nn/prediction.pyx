"""Runs a network on rows: each thread takes a block through all layers while it is in cache."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport perf_counter_ns
from libc.stdint cimport uint64_t

from fastnn._core.arrays.matrix_view cimport matrix_view
from fastnn._core.arrays.strided cimport StridedArray, has_plain_rows
from fastnn._core.gemm.gemm cimport Gemm, count_panels, gemm, scratch_bytes
from fastnn._core.nn.dataset cimport Dataset, DatasetView, Rows, all_finite, some_of
from fastnn._core.nn.network cimport Net, Network, microseconds_per_row
from fastnn._core.nn.outputs cimport (
    ARGMAX, BAD_INPUT, BAD_OUTPUT, INPUT_GRADIENT, PAIRS, Destination, Outcome, Output, seed_deltas,
    write_input_gradient, write_outputs,
)
from fastnn._core.nn.passes cimport (
    Buffers, ThreadContext, Workspace, backward, forward, input_gradient_gemm, loss_and_gradient,
    read_inputs, take_workspaces,
)
from fastnn._core.nn.passes64 cimport Workspace64, predict_block64, take_workspaces64
from fastnn._core.nn.split_k cimport no_split
from fastnn._core.runtime.arena cimport Arena, allocate, take
from fastnn._core.runtime.machine cimport FLUSH_DENORMALS, atomic_add, float_mode, set_float_mode
from fastnn._core.runtime.simd cimport ceil_div, round_up
from fastnn._core.runtime.team cimport (
    Span, Team, next_ticket, run_pieces, share, solo_team, span, team_size,
)

cnp.import_array()

OUTPUTS = ("logits", "linked", "pairs", "argmax", "input_gradient")

cdef enum:
    MOST_ROWS = 192  # of a block
    BLOCK_FLOATS = 1 << 20  # fewer rows for a network so wide that they would take more


cdef struct PredictJob:
    const Net* net
    const DatasetView* source
    Rows rows
    Py_ssize_t blocks
    int threads
    bint in_place  # whether the first layer reads X itself, with no copy
    Destination out
    double* losses  # or NULL
    Workspace* workspaces
    Workspace64* workspaces64
    char* scratch
    Py_ssize_t bad_inputs
    Py_ssize_t bad_outputs


cdef bint forward_block(const PredictJob* job, ThreadContext* ctx) noexcept nogil:
    """Run a block through the layers. Return False if an input is not finite."""
    cdef const StridedArray* X = &job.source.values
    cdef float* first
    cdef bint finite
    if job.in_place:  # checked last, so that the product hides the wait for memory
        first = <float*>X.data + ctx.rows.first * X.columns
        ctx.work.batch.dense = matrix_view(first, X.columns)
        forward(ctx)
        return all_finite(first, ctx.rows.count * X.columns)
    finite = read_inputs(ctx, job.source)
    forward(ctx)
    return finite


cdef Outcome predict_block(
    const PredictJob* job, ThreadContext* ctx, Destination out, double* losses
) noexcept nogil:
    cdef const Buffers* last = ctx.work.layers + ctx.net.n_layers - 1
    cdef Py_ssize_t unit, units = ctx.net.layers[ctx.net.n_layers - 1].units, rows = ctx.rows.count
    cdef Gemm args
    if not forward_block(job, ctx):
        return BAD_INPUT
    if losses:
        loss_and_gradient(ctx, job.source, 0, True, losses)
    cdef Outcome outcome = write_outputs(ctx.net.loss, last.outputs, last.deltas, rows, units, out)
    for unit in range(units if out.output == INPUT_GRADIENT else 0):
        seed_deltas(ctx.net.loss, last.outputs, last.deltas, rows, unit)
        backward(ctx)
        args = input_gradient_gemm(ctx, 0, ctx.work.batch.dense)
        gemm(&args, span(0, rows), span(0, count_panels(args.columns)), ctx.scratch)
        write_input_gradient(ctx.work.batch.dense, rows, args.columns, unit, out)
    return outcome


cdef inline bint is_packed(const DatasetView* source) noexcept:
    """Whether X is contiguous float32 that needs no scaling."""
    cdef const StridedArray* X = &source.values
    return (
        has_plain_rows(X) and X.itemsize == 4 and X.row_step == 4 * X.columns
        and not (source.starts or source.scale or source.divisor != 1)
    )


cdef void predict_task(void* context, Team* team) noexcept nogil:
    cdef PredictJob* job = <PredictJob*>context
    cdef Team solo = solo_team()
    cdef Py_ssize_t block
    cdef uint64_t mode = float_mode()
    cdef Span part
    cdef ThreadContext ctx
    cdef Destination out = job.out
    cdef Outcome outcome
    ctx.net, ctx.team, ctx.training = job.net, &solo, False
    ctx.key, ctx.position, ctx.split_k = 0, 0, no_split()
    set_float_mode(mode | FLUSH_DENORMALS)
    while True:
        block = next_ticket(team)
        if block >= job.blocks:
            break
        part = share(job.rows.count, block, job.blocks)
        ctx.rows = some_of(job.rows, part)
        out.data = job.out.data + part.start * out.row_step
        if job.net.float64:
            outcome = predict_block64(
                job.net, job.source, ctx.rows, job.workspaces64 + team.rank, out
            )
        else:
            ctx.work = job.workspaces + team.rank
            ctx.scratch = job.scratch + team.rank * scratch_bytes()
            outcome = predict_block(job, &ctx, out, job.losses + part.start if job.losses else NULL)
        if outcome == BAD_INPUT:
            atomic_add(&job.bad_inputs, 1)
            break
        if outcome == BAD_OUTPUT:
            atomic_add(&job.bad_outputs, 1)
        if perf_counter_ns() > team.deadline:
            break
    set_float_mode(mode)


cdef cnp.ndarray new_output(PredictJob* job):
    cdef Py_ssize_t units = job.net.layers[job.net.n_layers - 1].units
    cdef Output output = job.out.output
    cdef int typenum = cnp.NPY_FLOAT64 if job.net.float64 else cnp.NPY_FLOAT32
    cdef cnp.npy_intp[3] shape = [
        job.rows.count, 2 if output == PAIRS else units, job.source.features
    ]
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(
        1 if output == ARGMAX else 3 if output == INPUT_GRADIENT else 2, shape,
        cnp.NPY_INTP if output == ARGMAX else typenum, 0,
    )
    job.out.data, job.out.row_step = out.data, out.strides[0]
    return out


cdef Py_ssize_t count_blocks(const PredictJob* job) noexcept:
    cdef Py_ssize_t width = 0 if job.source.as_lists else job.source.features, rows
    cdef int i
    for i in range(job.net.n_layers):
        width += job.net.layers[i].units
    rows = max(1, min(<Py_ssize_t>MOST_ROWS, BLOCK_FLOATS // width))
    return min(job.rows.count, round_up(ceil_div(job.rows.count, rows), job.threads))


cdef void lay_out(void* context, Arena* arena) noexcept:
    cdef PredictJob* job = <PredictJob*>context
    cdef Py_ssize_t rows = ceil_div(job.rows.count, max(1, job.blocks))
    cdef bint gradients = job.out.output == INPUT_GRADIENT
    if job.net.float64:
        job.workspaces64 = take_workspaces64(
            arena, job.threads, job.net, job.source, rows, gradients
        )
        return
    job.scratch = <char*>take(arena, job.threads * scratch_bytes())
    job.workspaces = take_workspaces(
        arena, job.threads, job.net, job.source, rows, gradients, no_split()
    )


def predict(
    Network network not None, Dataset data not None, str output, order=None, bint with_losses=False
):
    """Return one of OUTPUTS for each row, and if asked each row's weighted loss.

    Raises Overflow if the inputs are finite and an output is not.
    """
    cdef PredictJob job
    cdef cnp.ndarray losses = None
    network.check(&data.source, with_losses)
    job.net, job.source, job.rows = &network.net, &data.source, data.select(order)
    job.out.output, job.losses, job.bad_inputs, job.bad_outputs = OUTPUTS.index(output), NULL, 0, 0
    if job.out.output == INPUT_GRADIENT and job.source.as_lists:
        raise ValueError("The input gradient needs dense rows.")
    if job.out.output == INPUT_GRADIENT and job.net.hidden == job.net.n_layers:
        raise ValueError("The input gradient needs an output layer.")
    job.in_place = order is None and job.out.output != INPUT_GRADIENT and is_packed(job.source)
    if with_losses:
        losses = cnp.PyArray_ZEROS(1, <cnp.npy_intp*>&job.rows.count, cnp.NPY_FLOAT64, 0)
        job.losses = <double*>losses.data
    out = new_output(&job)
    cdef double per_row = microseconds_per_row(job.net, job.source)
    job.threads = team_size((job.rows.count - 1) * per_row)
    job.blocks = count_blocks(&job)
    memory = allocate(lay_out, &job, None)
    cdef Py_ssize_t taken = 0
    while taken < job.blocks and not job.bad_inputs:
        with nogil:
            taken = run_pieces(
                predict_task, &job, job.threads, per_row * job.rows.count / job.blocks,
                <uint64_t>(1e6 * per_row) + job.net.float64, span(taken, job.blocks),
            )
        PyErr_CheckSignals()
    del memory
    dtype = "float64" if job.net.float64 else "float32"
    if job.bad_inputs:
        data.refuse_values(dtype)
    if job.bad_outputs:
        raise Overflow(
            f"The network's output is not finite: X is too large for {dtype} at these weights, "
            "or a weight is not finite."
        )
    return (out, losses) if with_losses else out


class Overflow(ValueError):
    """Finite inputs gave an output that is not."""
