"""Runs a network on rows: each thread takes a block through all layers while it is in cache."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic_ns
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from fastnn._core.arrays.matrix_view cimport MatrixView, matrix_view, row_of
from fastnn._core.arrays.strided cimport StridedArray, has_float32_rows
from fastnn._core.gemm.gemm cimport Gemm, count_panels, gemm, scratch_bytes
from fastnn._core.nn.dataset cimport Dataset, DatasetView, Rows, all_finite, some_of
from fastnn._core.nn.losses cimport SOFTMAX_LOG, Band, Loss, exponentiate, link, link_slope
from fastnn._core.nn.network cimport Net, Network, microseconds_per_row
from fastnn._core.nn.passes cimport (
    NO_SPLIT, Buffers, ThreadContext, Workspace, backward, forward, input_gradient_gemm,
    loss_and_gradient, output_band, read_inputs, take_workspaces,
)
from fastnn._core.runtime.arena cimport Arena, allocate, take
from fastnn._core.runtime.interrupts cimport next_signal_poll
from fastnn._core.runtime.machine cimport FLUSH_DENORMALS, atomic_add, float_mode, set_float_mode
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, first_lane, load, round_up, splat, store, store_upto,
)
from fastnn._core.runtime.team cimport (
    Span, Team, next_ticket, run, share, solo_team, span, team_size,
)
from fastnn._core.runtime.vmath cimport vlogistic

cnp.import_array()

OUTPUTS = ("logits", "linked", "pairs", "argmax", "input_gradient")

cdef enum Output:
    LOGITS
    LINKED  # probabilities, or a regressor's prediction
    PAIRS  # both classes' probabilities, from one logit
    ARGMAX
    INPUT_GRADIENT

cdef enum:
    MOST_ROWS = 192  # of a block
    BLOCK_FLOATS = 1 << 20  # fewer rows for a network so wide that they would take more


cdef struct PredictJob:
    const Net* net
    const DatasetView* source
    Rows rows
    Py_ssize_t blocks
    int threads
    int64_t deadline  # after which no more blocks are taken, so that Ctrl-C is heard
    bint in_place  # X is read with no gather
    Output output
    char* out
    Py_ssize_t out_step  # bytes for a row
    double* losses  # or NULL
    Workspace* workspaces
    char* scratch
    Py_ssize_t bad_inputs
    Py_ssize_t bad_outputs


cdef void write_softmax(Band band, float* out) noexcept nogil:
    cdef float largest[LANES]
    cdef float totals[LANES]
    cdef Py_ssize_t i, j, n = band.units
    store(totals, exponentiate(band, largest))
    for i in range(band.rows):
        for j in range(ceil_div(n, LANES)):
            store_upto(
                out + i * n + j * LANES, load(row_of(band.out, i) + j * LANES) / splat(totals[i]),
                n - j * LANES,
            )


cdef inline Py_ssize_t argmax(const float* z, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j, best = 0
    cdef float largest = z[0]
    for j in range(1, n):
        best = j if z[j] > largest else best
        largest = z[j] if z[j] > largest else largest
    return best


cdef void write_input_gradients(const ThreadContext* ctx, float* out) noexcept nogil:
    cdef const Buffers* last = ctx.work.layers + ctx.net.depth - 1
    cdef Py_ssize_t unit, i, units = ctx.net.layers[ctx.net.depth - 1].units
    cdef Py_ssize_t features = ctx.net.layers[0].inputs
    cdef MatrixView result = ctx.work.batch.dense
    cdef Gemm args = input_gradient_gemm(ctx, 0, result)
    for unit in range(units):
        memset(last.deltas.data, 0, ctx.rows.count * last.deltas.stride * sizeof(float))
        for i in range(ctx.rows.count):
            row_of(last.deltas, i)[unit] = first_lane(
                link_slope(ctx.net.loss, splat(row_of(last.outputs, i)[unit]))
            )
        backward(ctx)
        gemm(&args, span(0, ctx.rows.count), span(0, count_panels(features)), ctx.scratch)
        for i in range(ctx.rows.count):
            memcpy(out + (i * units + unit) * features, row_of(result, i), features * sizeof(float))


cdef bint write_band(const PredictJob* job, Band band, char* out) noexcept nogil:
    """False if an output is not finite."""
    cdef Loss loss = job.net.loss
    cdef Py_ssize_t i, j, n = band.units
    cdef float* z
    cdef float* row
    cdef bint finite = True
    for i in range(band.rows):
        z, row = row_of(band.logits, i), <float*>(out + i * job.out_step)
        finite &= all_finite(z, n)
        if job.output == PAIRS:
            row[0], row[1] = first_lane(vlogistic(-load(z))), first_lane(vlogistic(load(z)))
        elif job.output == ARGMAX:
            (<Py_ssize_t*>row)[0] = argmax(z, n)
        elif job.output == LOGITS:
            memcpy(row, z, n * sizeof(float))
        elif job.output == LINKED and loss != SOFTMAX_LOG:
            for j in range(ceil_div(n, LANES)):
                store_upto(row + j * LANES, link(loss, load(z + j * LANES)), n - j * LANES)
    if job.output == LINKED and loss == SOFTMAX_LOG:
        write_softmax(band, <float*>out)
    elif job.output == LINKED:
        finite &= all_finite(<float*>out, band.rows * n)
    return finite


cdef bint write_outputs(const PredictJob* job, const ThreadContext* ctx, char* out) noexcept nogil:
    cdef Py_ssize_t band, top
    cdef bint finite = True
    for band in range(ceil_div(ctx.rows.count, LANES)):
        top = band * LANES
        finite &= write_band(job, output_band(ctx, top, ctx.rows.count), out + top * job.out_step)
    if job.output == INPUT_GRADIENT:
        write_input_gradients(ctx, <float*>out)
    return finite


cdef bint forward_block(const PredictJob* job, ThreadContext* ctx) noexcept nogil:
    """False if an input is not finite."""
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


cdef inline bint is_packed(const DatasetView* source) noexcept:
    """Whether X is float32 rows with no gaps, that are to be taken as they are."""
    cdef const StridedArray* X = &source.values
    return (
        has_float32_rows(X) and X.row_step == 4 * X.columns
        and not (source.starts or source.scale or source.divisor != 1)
    )


cdef void predict_task(void* context, Team* team) noexcept nogil:
    cdef PredictJob* job = <PredictJob*>context
    cdef Team solo = solo_team()
    cdef Py_ssize_t block
    cdef uint64_t mode = float_mode()
    cdef Span part
    cdef ThreadContext ctx
    ctx.net, ctx.work, ctx.team = job.net, job.workspaces + team.rank, &solo
    ctx.scratch, ctx.training = job.scratch + team.rank * scratch_bytes(), False
    ctx.key, ctx.position, ctx.split_k = 0, 0, NO_SPLIT
    set_float_mode(mode | FLUSH_DENORMALS)
    while True:
        block = next_ticket(team)
        if block >= job.blocks:
            break
        part = share(job.rows.count, block, job.blocks)
        ctx.rows = some_of(job.rows, part)
        if not forward_block(job, &ctx):
            atomic_add(&job.bad_inputs, 1)
            break
        if job.losses:
            loss_and_gradient(&ctx, job.source, 0, True, job.losses + part.start, 1)
        if not write_outputs(job, &ctx, job.out + part.start * job.out_step):
            atomic_add(&job.bad_outputs, 1)
        if monotonic_ns() > job.deadline:
            break
    set_float_mode(mode)


cdef cnp.ndarray new_output(PredictJob* job):
    cdef Py_ssize_t units = job.net.layers[job.net.depth - 1].units
    cdef cnp.npy_intp[3] shape = [
        job.rows.count, 2 if job.output == PAIRS else units, job.source.features
    ]
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(
        1 if job.output == ARGMAX else 3 if job.output == INPUT_GRADIENT else 2, shape,
        cnp.NPY_INTP if job.output == ARGMAX else cnp.NPY_FLOAT32, 0,
    )
    job.out, job.out_step = out.data, out.strides[0]
    return out


cdef Py_ssize_t count_blocks(const PredictJob* job) noexcept:
    cdef Py_ssize_t width = 0 if job.source.as_lists else job.source.features, rows
    cdef int i
    for i in range(job.net.depth):
        width += job.net.layers[i].units
    rows = max(1, min(<Py_ssize_t>MOST_ROWS, BLOCK_FLOATS // width))
    return min(job.rows.count, round_up(ceil_div(job.rows.count, rows), job.threads))


cdef void lay_out(void* context, Arena* arena) noexcept:
    cdef PredictJob* job = <PredictJob*>context
    job.scratch = <char*>take(arena, job.threads * scratch_bytes())
    job.workspaces = take_workspaces(
        arena, job.threads, job.net, job.source, ceil_div(job.rows.count, max(1, job.blocks)),
        job.output == INPUT_GRADIENT, NO_SPLIT,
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
    job.output, job.losses, job.bad_inputs, job.bad_outputs = OUTPUTS.index(output), NULL, 0, 0
    if job.output == INPUT_GRADIENT and job.source.as_lists:
        raise ValueError("The input gradient needs dense rows.")
    job.in_place = order is None and job.output != INPUT_GRADIENT and is_packed(job.source)
    if with_losses:
        losses = cnp.PyArray_ZEROS(1, <cnp.npy_intp*>&job.rows.count, cnp.NPY_FLOAT64, 0)
        job.losses = <double*>losses.data
    out = new_output(&job)
    job.threads = team_size((job.rows.count - 1) * microseconds_per_row(job.net, job.source))
    job.blocks = count_blocks(&job)
    memory = allocate(lay_out, &job, None)
    cdef Py_ssize_t taken = 0
    while taken < job.blocks and not job.bad_inputs:
        job.deadline = next_signal_poll()
        with nogil:
            taken = run(predict_task, &job, job.threads, taken)
        PyErr_CheckSignals()
    del memory
    if job.bad_inputs:
        data.refuse_values()
    if job.bad_outputs:
        raise Overflow(
            "The network's output is not finite: X is too large for float32 at these weights, "
            "or a weight is not finite."
        )
    return (out, losses) if with_losses else out


class Overflow(ValueError):
    """Finite inputs gave an output that is not."""
