"""Runs a network on rows: each thread takes a block through all layers while it is in cache."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport perf_counter_ns
from libc.stdint cimport uint64_t

from fastnn._core.gemm.gemm cimport scratch_bytes
from fastnn._core.gemm.gemm64 cimport scratch_bytes as scratch_bytes64
from fastnn._core.nn.dataset cimport Dataset, DatasetView, Rows, some_of
from fastnn._core.nn.network cimport Net, NetworkView, microseconds_per_row
from fastnn._core.nn.outputs cimport (
    ARGMAX, BAD_INPUT, BAD_OUTPUT, INPUT_GRADIENT, PAIRS, Destination, Outcome, Output,
)
from fastnn._core.nn.passes cimport ThreadContext, Workspace, predict_block, take_workspaces
from fastnn._core.nn.passes64 cimport (
    ThreadContext as ThreadContext64, predict_block as predict_block64,
    take_workspaces as take_workspaces64,
)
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
    Destination out
    double* losses  # or NULL
    Workspace* workspaces
    char* scratch
    Py_ssize_t scratch_step
    Py_ssize_t bad_inputs
    Py_ssize_t bad_outputs


cdef void predict_task(void* context, Team* team) noexcept nogil:
    cdef PredictJob* job = <PredictJob*>context
    cdef Team solo = solo_team()
    cdef Py_ssize_t block
    cdef uint64_t mode = float_mode()
    cdef Span part
    cdef ThreadContext ctx
    cdef Destination out = job.out
    cdef Outcome outcome
    cdef double* losses
    ctx.work, ctx.scratch = job.workspaces + team.rank, job.scratch + team.rank * job.scratch_step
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
        losses = job.losses + part.start if job.losses else NULL
        if job.net.float64:
            outcome = predict_block64(<ThreadContext64*>&ctx, job.source, out, losses)
        else:
            outcome = predict_block(&ctx, job.source, out, losses)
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
    job.scratch_step = scratch_bytes64() if job.net.float64 else scratch_bytes()
    job.scratch = <char*>take(arena, job.threads * job.scratch_step)
    if job.net.float64:
        job.workspaces = <Workspace*>take_workspaces64(
            arena, job.threads, job.net, job.source, rows, gradients, no_split()
        )
    else:
        job.workspaces = take_workspaces(
            arena, job.threads, job.net, job.source, rows, gradients, no_split()
        )


def predict(
    NetworkView network not None, Dataset data not None, str output, order=None,
    bint with_losses=False,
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
