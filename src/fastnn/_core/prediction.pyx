"""Runs a network on rows: each thread takes a block through all layers while it is in cache."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic_ns
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from fastnn._core.arena cimport Arena, take
from fastnn._core.partition cimport Grid, grid, row_of
from fastnn._core.buffers cimport aligned_empty
from fastnn._core.dataset cimport Dataset, Rows, Source, all_finite, some_of
from fastnn._core.losses cimport SOFTMAX_LOG, Band, Loss, exponentiate, link, link_slope
from fastnn._core.machine cimport FLUSH_DENORMALS, atomic_add, float_mode, set_float_mode
from fastnn._core.matrix cimport Matrix
from fastnn._core.network cimport (
    NOTHING, Buffers, Member, Net, Network, Workspace, backward, forward, input_gradient_of,
    microseconds_per_row, output_band, read_inputs, score, take_workspace,
)
from fastnn._core.product cimport Product, count_panels, multiply, scratch_bytes
from fastnn._core.simd cimport LANES, ceil_div, first_lane, load, round_up, splat, store, store_upto
from fastnn._core.team cimport Span, Team, alone, run, share, span, team_size
from fastnn._core.vmath cimport vlogistic
from fastnn._core.watch cimport STRETCH

cnp.import_array()

OUTPUTS = ("logits", "linked", "pairs", "argmax", "input_gradient")

cdef enum Output:
    LOGITS
    LINKED  # probabilities, or a regressor's prediction
    PAIRS  # both classes' probabilities, from one logit
    ARGMAX
    INPUT_GRADIENT

cdef enum:
    BLOCK_ROWS = 192
    BLOCK_FLOATS = 1 << 20  # fewer rows for a network so wide that they would take more


cdef struct Job:
    const Net* net
    const Source* source
    Rows rows
    Py_ssize_t blocks
    Py_ssize_t taken  # blocks
    int64_t deadline  # after which no more are, so that Ctrl-C is heard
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


cdef void write_input_gradients(const Member* me, float* out) noexcept nogil:
    cdef const Buffers* last = me.work.layers + me.net.depth - 1
    cdef Py_ssize_t unit, i, units = me.net.layers[me.net.depth - 1].units
    cdef Py_ssize_t features = me.net.layers[0].inputs
    cdef Grid result = me.work.batch.dense
    cdef Product product = input_gradient_of(me, 0, result)
    for unit in range(units):
        memset(last.deltas.data, 0, me.rows.count * last.deltas.stride * sizeof(float))
        for i in range(me.rows.count):
            row_of(last.deltas, i)[unit] = first_lane(
                link_slope(me.net.loss, splat(row_of(last.outputs, i)[unit]))
            )
        backward(me)
        multiply(&product, span(0, me.rows.count), span(0, count_panels(features)), me.scratch)
        for i in range(me.rows.count):
            memcpy(out + (i * units + unit) * features, row_of(result, i), features * sizeof(float))


cdef bint write_band(const Job* job, Band band, char* out) noexcept nogil:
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


cdef bint write_outputs(const Job* job, const Member* me, char* out) noexcept nogil:
    cdef Py_ssize_t band, top
    cdef bint finite = True
    for band in range(ceil_div(me.rows.count, LANES)):
        top = band * LANES
        finite &= write_band(job, output_band(me, top, me.rows.count), out + top * job.out_step)
    if job.output == INPUT_GRADIENT:
        write_input_gradients(me, <float*>out)
    return finite


cdef bint forward_block(const Job* job, Member* me) noexcept nogil:
    """False if an input is not finite."""
    cdef const Matrix* X = &job.source.values
    cdef float* first
    cdef bint finite
    if job.in_place:  # checked last, so that the product hides the wait for memory
        first = <float*>X.data + me.rows.first * X.columns
        me.work.batch.dense = grid(first, X.columns)
        forward(me)
        return all_finite(first, me.rows.count * X.columns)
    finite = read_inputs(me, job.source)
    forward(me)
    return finite


cdef inline bint is_clean(const Source* source) noexcept:
    """Whether X is float32 in C order, and to be taken as it is."""
    cdef const Matrix* X = &source.values
    return (
        not source.starts and source.divisor == 1 and X.kind == b"f"
        and X.itemsize == X.column_step == 4 and X.row_step == 4 * X.columns
    )


cdef void predict_task(void* context, Team* team) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Team solo = alone()
    cdef Py_ssize_t block
    cdef uint64_t mode = float_mode()
    cdef Span part
    cdef Member me
    me.net, me.work, me.team = job.net, job.workspaces + team.rank, &solo
    me.scratch, me.training = job.scratch + team.rank * scratch_bytes(), False
    me.key, me.position, me.halving, me.watch = 0, 0, NOTHING, NULL
    set_float_mode(mode | FLUSH_DENORMALS)
    while True:
        block = atomic_add(&job.taken, 1)
        if block >= job.blocks:
            break
        part = share(job.rows.count, block, job.blocks)
        me.rows = some_of(job.rows, part)
        if not forward_block(job, &me):
            atomic_add(&job.bad_inputs, 1)
            break
        if job.losses:
            score(&me, job.source, 0, True, job.losses + part.start, 1)
        if not write_outputs(job, &me, job.out + part.start * job.out_step):
            atomic_add(&job.bad_outputs, 1)
        if monotonic_ns() > job.deadline:
            break
    set_float_mode(mode)


cdef cnp.ndarray new_output(Job* job):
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


cdef cnp.ndarray plan_blocks(Job* job, int threads):
    """Cut the rows into blocks, and return the working memory for them."""
    cdef Py_ssize_t width = 0 if job.source.as_lists else job.source.features, rows
    cdef cnp.ndarray memory = None
    cdef Arena arena
    cdef Workspace work
    cdef int i
    for i in range(job.net.depth):
        width += job.net.layers[i].units
    rows = max(1, min(<Py_ssize_t>BLOCK_ROWS, BLOCK_FLOATS // width))
    job.blocks = min(job.rows.count, round_up(ceil_div(job.rows.count, rows), threads))
    rows = ceil_div(job.rows.count, max(1, job.blocks))
    arena.memory = NULL
    for _pass in range(2):
        arena.used = 0
        job.scratch = <char*>take(&arena, threads * scratch_bytes())
        job.workspaces = <Workspace*>take(&arena, threads * sizeof(Workspace))
        for i in range(threads):
            work = take_workspace(
                &arena, job.net, job.source, rows, job.output == INPUT_GRADIENT, NOTHING
            )
            if job.workspaces:
                job.workspaces[i] = work
        if memory is None:
            memory = aligned_empty(1, <cnp.npy_intp*>&arena.used, cnp.NPY_UINT8)
            arena.memory = memory.data
    return memory


def predict(
    Network network not None, Dataset data not None, str output, order=None, bint with_losses=False
):
    """Return one of OUTPUTS for each row, and if asked each row's weighted loss.

    Raises Overflow if the inputs are finite and an output is not.
    """
    cdef Job job
    cdef cnp.ndarray losses = None
    network.check(&data.source, with_losses)
    job.net, job.source, job.rows = &network.net, &data.source, data.select(order)
    job.output, job.losses, job.bad_inputs, job.bad_outputs = OUTPUTS.index(output), NULL, 0, 0
    if job.output == INPUT_GRADIENT and job.source.as_lists:
        raise ValueError("The input gradient needs dense rows.")
    job.in_place = order is None and job.output != INPUT_GRADIENT and is_clean(job.source)
    if with_losses:
        losses = cnp.PyArray_ZEROS(1, <cnp.npy_intp*>&job.rows.count, cnp.NPY_FLOAT64, 0)
        job.losses = <double*>losses.data
    out = new_output(&job)
    cdef int threads = team_size((job.rows.count - 1) * microseconds_per_row(job.net, job.source))
    memory = plan_blocks(&job, threads)
    job.taken = 0
    while job.taken < job.blocks and not job.bad_inputs:
        job.deadline = monotonic_ns() + STRETCH
        with nogil:
            run(predict_task, &job, threads)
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
