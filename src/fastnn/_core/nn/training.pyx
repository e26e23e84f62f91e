"""Runs training steps, many in each parallel region."""

from collections import namedtuple

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport perf_counter_ns
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.gemm.gemm cimport scratch_bytes
from fastnn._core.nn.dataset cimport Dataset, DatasetView, Rows, row_number, some_of
from fastnn._core.nn.gradients cimport (
    UpdatePlan, count_squares, partial_gradients, update_parameters,
)
from fastnn._core.nn.losses cimport CUSTOM
from fastnn._core.nn.network cimport Layer, Net, NetworkView, microseconds_per_row
from fastnn._core.nn.optimizers cimport DESCENT, Hyperparameters, count_states, rule_named, step_of
from fastnn._core.nn.passes cimport (
    Buffers, ThreadContext, Workspace, backward, forward, loss_and_gradient, read_inputs,
    take_workspaces,
)
from fastnn._core.nn.precision cimport choose_kernels
from fastnn._core.nn.split_k cimport SPLIT_ROWS, SplitK, no_split, split_k_for
from fastnn._core.runtime.arena cimport Arena, allocate, take
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.machine cimport (
    FLUSH_DENORMALS, atomic_add, atomic_read, float_mode, set_float_mode,
)
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport ceil_div, round_up
from fastnn._core.runtime.team cimport (
    Span, Team, barrier, next_ticket, run_pieces, solo_team, span, team_size,
)

cnp.import_array()

BLOCK_ROWS = 512  # a larger batch is summed over blocks, unless it is needed whole
cdef double NORM_MOMENTUM = 0.1

# `rule` names one in optimizers.pxd, whose momentum is `beta_1`. `alpha` is the L2 penalty. With
# `touched_only`, which `lock_free` implies, a step leaves out the features that are 0 in its batch.
Optimizer = namedtuple(
    "Optimizer",
    "rule rate beta_1 beta_2 epsilon alpha input_l1 weight_decay lock_free touched_only",
    defaults=(0, 0, 0, 0, 0, 0, False, False),
)


def count_state_slots(str rule):
    """The slots that an update rule keeps its state in."""
    return count_states(rule_named(rule))


cdef struct Cursor:
    Py_ssize_t batch
    Py_ssize_t row  # in that batch
    bint stopped


cdef struct TrainJob:
    const Net* net
    void* data  # the Dataset
    const DatasetView* source
    Rows rows
    Py_ssize_t batch_size
    Py_ssize_t batches
    Py_ssize_t block_rows
    Py_ssize_t blocks  # of a whole batch. Each is a ticket.
    Py_ssize_t steps_before  # in the model's life
    Py_ssize_t updates_before  # since the optimiser's state was new
    uint64_t key
    uint64_t float_mode  # the caller's
    Hyperparameters optimizer
    double alpha
    double input_l1
    bint applies  # else the gradient is only stored
    bint clip
    bint lock_free  # each thread steps on batches of its own
    bint touched_only
    int threads  # the most
    Py_ssize_t slot_stride  # floats from a parameter to its state
    Py_ssize_t n_slots
    Workspace* workspaces  # one; or if lock-free, one for each thread
    char* scratch
    double* losses  # for each workspace and row
    double* squares
    Py_ssize_t n_squares
    Py_ssize_t bad_inputs


cdef UpdatePlan plan_for(const TrainJob* job, Py_ssize_t batch, Py_ssize_t rows) noexcept nogil:
    cdef UpdatePlan plan
    plan.step = step_of(job.optimizer, job.updates_before + batch + 1)
    plan.step.l2, plan.squares_scale = job.alpha / rows, 0.5 * job.alpha
    plan.step.l1 = job.input_l1
    plan.first_state, plan.second_state = job.slot_stride, 2 * job.slot_stride
    plan.gradient = (job.n_slots - 1) * job.slot_stride
    plan.accumulates = not job.applies or rows > job.block_rows
    plan.zeroes_gradient = plan.applies = False
    plan.touched_only, plan.squares = job.touched_only, NULL if job.lock_free else job.squares
    return plan


cdef inline SplitK split_k_of(const TrainJob* job, Py_ssize_t rows) noexcept nogil:
    if job.lock_free:
        return no_split()
    return split_k_for(job.net, rows, job.block_rows, not job.touched_only)


cdef void call_custom_loss(
    TrainJob* job, const ThreadContext* ctx, double* losses
) noexcept with gil:
    """As `loss_and_gradient`, for a whole batch. An error stops the job, and `launch` raises it."""
    cdef const Buffers* last = ctx.work.layers + job.net.n_layers - 1
    cdef cnp.npy_intp[2] shape = [ctx.rows.count, job.net.layers[job.net.n_layers - 1].units]
    cdef Py_ssize_t i, j, count = shape[0], units = shape[1]
    cdef cnp.ndarray rows, outputs
    cdef const double* row_losses
    cdef const double* gradients
    cdef const float* weights = job.source.row_weights
    cdef double weight
    memset(last.deltas.data, 0, 4 * count * last.deltas.stride)
    set_float_mode(job.float_mode)
    try:
        rows = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INTP, 0)
        outputs = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT32, 0)
        for i in range(count):
            (<Py_ssize_t*>rows.data)[i] = row_number(ctx.rows, i)
            memcpy(<float*>outputs.data + i * units, row_of(last.outputs, i), 4 * units)
        result = (<Dataset>job.data).loss(rows, outputs)
        row_losses = <double*>checked_data(result[0], cnp.NPY_DOUBLE, count, "The losses")
        gradients = <double*>checked_data(result[1], cnp.NPY_DOUBLE, count * units, "The gradient")
        for i in range(count):
            weight = weights[row_number(ctx.rows, i)] if weights else 1
            losses[i] += weight * row_losses[i]
            weight /= count
            for j in range(units):
                row_of(last.deltas, i)[j] = weight * gradients[i * units + j]
    except BaseException as error:
        (<Dataset>job.data).error = error
        atomic_add(&job.bad_inputs, 1)
    set_float_mode(job.float_mode | FLUSH_DENORMALS)


cdef void train_batch(
    TrainJob* job, ThreadContext* ctx, const Team* team, Cursor* at, double* losses
) noexcept nogil:
    """Take one step, or as many of its blocks as come before the job stops.

    For a batch of n rows, whose weights s have a mean of 1 over all batches, the step descends on

        sum(s * loss(row)) / n  +  alpha / (2 n) * |W|^2  +  input_l1 * |W[0]|_1

    A batch is usually one block. Otherwise each block adds its share of the gradient to the last
    slot, and the last block applies the total.
    """
    cdef Py_ssize_t batch = at.batch, first = batch * job.batch_size
    cdef Py_ssize_t number = job.steps_before + batch
    cdef Rows rows = some_of(job.rows, span(first, min(first + job.batch_size, job.rows.count)))
    cdef UpdatePlan plan = plan_for(job, batch, rows.count)
    ctx.key = fold_in(job.key, number)
    # The first batches count equally, so that the statistics do not lean on their initial values.
    ctx.norm_momentum = max(NORM_MOMENTUM, 1.0 / (number + 1))
    while at.row < rows.count:
        if at.stopped:
            return
        ctx.rows = some_of(rows, span(at.row, min(rows.count, at.row + job.block_rows)))
        ctx.position, ctx.split_k = at.row, split_k_of(job, ctx.rows.count)
        if not read_inputs(ctx, job.source):
            atomic_add(&job.bad_inputs, 1)
        if ctx.team.rank == 0 and perf_counter_ns() > team.deadline:
            atomic_add(&team.shared.stopping, 1)
        forward(ctx)
        if job.net.loss == CUSTOM:
            barrier(ctx.team)
            if ctx.team.rank == 0:  # the thread that came from Python
                call_custom_loss(job, ctx, losses)
            barrier(ctx.team)
        else:
            loss_and_gradient(ctx, job.source, 1.0 / rows.count, job.clip, losses)
        backward(ctx)
        if ctx.split_k.axis == SPLIT_ROWS:
            partial_gradients(ctx)
        barrier(ctx.team)  # every delta is written, and no thread reads the weights any more
        # No thread writes these until the update's barrier, so all see the same.
        at.stopped = atomic_read(&team.shared.stopping) or atomic_read(&job.bad_inputs)
        plan.zeroes_gradient, at.row = at.row == 0, at.row + ctx.rows.count
        plan.applies = job.applies and at.row == rows.count
        update_parameters(ctx, &plan)
    at.batch, at.row = batch + 1, 0


cdef void train_task(void* context, Team* team) noexcept nogil:
    cdef TrainJob* job = <TrainJob*>context
    cdef Team solo = solo_team()
    cdef int own = team.rank if job.lock_free else 0
    cdef Py_ssize_t first = team.shared.tickets if not job.lock_free else 0
    cdef Cursor at = Cursor(first // job.blocks, first % job.blocks * job.block_rows, False)
    cdef uint64_t mode = float_mode()
    cdef ThreadContext ctx
    ctx.net, ctx.work, ctx.team = job.net, job.workspaces + own, &solo if job.lock_free else team
    ctx.scratch, ctx.training = job.scratch + team.rank * scratch_bytes(job.net.mixed), True
    set_float_mode(mode | FLUSH_DENORMALS)
    while not at.stopped:
        if job.lock_free:
            at.batch = next_ticket(team)
        if at.batch >= job.batches:
            break
        train_batch(job, &ctx, team, &at, job.losses + own * round_up(job.block_rows, 8))
    set_float_mode(mode)
    if not job.lock_free:
        barrier(team)  # every thread has read where to start
        if team.rank == 0:
            team.shared.tickets = at.batch * job.blocks + at.row // job.block_rows


cdef inline int count_workspaces(const TrainJob* job) noexcept:
    return job.threads if job.lock_free else 1


cdef inline Py_ssize_t count_losses(const TrainJob* job) noexcept:
    return count_workspaces(job) * round_up(job.block_rows, 8)


cdef void lay_out(void* context, Arena* arena) noexcept:
    cdef TrainJob* job = <TrainJob*>context
    job.losses = <double*>take(arena, 8 * count_losses(job))
    job.n_squares = count_squares(job.net, job.touched_only)
    job.squares = <double*>take(arena, 8 * job.n_squares)
    job.scratch = <char*>take(arena, job.threads * scratch_bytes(job.net.mixed))
    job.workspaces = take_workspaces(
        arena, count_workspaces(job), job.net, job.source, job.block_rows, True,
        split_k_of(job, job.block_rows),
    )


cdef uint64_t shape_of(const TrainJob* job) noexcept:
    """Jobs that agree in all this share the timings of their teams."""
    cdef const Net* net = job.net
    return hash((
        tuple([net.layers[i].units for i in range(net.n_layers)]), net.layers[0].inputs, net.frozen,
        net.activation, net.layers[0].scale != NULL, job.block_rows, job.blocks > 1,
        job.optimizer.rule, job.lock_free, job.touched_only, job.source.as_lists, net.mixed,
    ))


cdef double total(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double result = 0
    cdef Py_ssize_t i
    for i in range(count):
        result += values[i]
    return result


cdef class Trainer:
    """Trains a network in place.

    The network's arrays are padded views of the first row of `slots`. The next rows are the
    optimiser's state. A last row takes the gradient, if it is asked for or summed over blocks.
    """

    cdef TrainJob job
    cdef NetworkView network
    cdef cnp.ndarray slots
    cdef cnp.ndarray memory

    def __cinit__(self, NetworkView network not None, cnp.ndarray slots not None, uint64_t key):
        cdef float* start = <float*>checked_data(slots, cnp.NPY_FLOAT32, slots.size, "slots")
        cdef const Layer* layer
        cdef float* vectors[5]
        cdef int i, j
        self.job.n_slots, self.job.slot_stride = (<object>slots).shape
        for i in range(network.net.n_layers):
            layer = network.net.layers + i
            self.check_inside(
                start, layer.weights.data, layer.inputs, layer.weights.stride, layer.units
            )
            vectors = [
                layer.bias, layer.scale, layer.offset, layer.running_mean, layer.running_variance
            ]
            for j in range(5 if layer.scale else 1):
                self.check_inside(start, vectors[j], 1, round_up(layer.units, 16), layer.units)
        network.net.padded = True
        self.network, self.slots = network, slots
        self.job.net, self.job.key = &network.net, key

    cdef check_inside(
        self, float* start, float* array, Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t columns
    ):
        if not (
            stride >= round_up(columns, 16)
            and 0 <= array - start <= self.job.slot_stride - rows * stride
        ):
            raise ValueError("The network's arrays must be padded views of the first slot.")

    @property
    def steps(self):
        """Steps in the model's life, which key its dropout; and since its optimiser was new."""
        return self.job.steps_before, self.job.updates_before

    @steps.setter
    def steps(self, counts):
        self.job.steps_before, self.job.updates_before = counts

    def train(self, Dataset data not None, order, Py_ssize_t batch_size, optimizer):
        """Step on each batch of `order`. Return the sums over rows of loss and L2 penalty."""
        cdef TrainJob* job = &self.job
        job.optimizer = Hyperparameters(
            rule_named(optimizer.rule), optimizer.rate, optimizer.beta_1, optimizer.beta_2,
            optimizer.epsilon, optimizer.weight_decay,
        )
        job.alpha, job.input_l1 = optimizer.alpha, optimizer.input_l1
        job.applies, job.clip, job.lock_free = True, True, optimizer.lock_free
        job.touched_only = optimizer.touched_only or optimizer.lock_free
        return self.launch(data, order, batch_size)

    def gradient(self, Dataset data not None, order, bint clip=False):
        """Put the gradient of the rows' mean loss in the last slot, and return that loss."""
        cdef TrainJob* job = &self.job
        job.optimizer.rule, job.applies, job.clip, job.lock_free = DESCENT, False, clip, False
        job.touched_only = False
        return self.launch(data, order, len(data if order is None else order))[0] / job.rows.count

    def last_block(self, int layer):
        """Views of a layer's inputs and deltas, valid until the next call.

        Inputs that are kept sparse come as their stored values alone, in one dimension.
        """
        cdef const TrainJob* job = &self.job
        if self.memory is None or not 0 <= layer < job.net.n_layers:
            raise ValueError("There is no such block.")
        cdef const Workspace* work = job.workspaces
        cdef MatrixView inputs = work.layers[layer - 1].outputs if layer else work.batch.dense
        return (
            self.view(inputs, job.net.layers[layer].inputs) if inputs.data
            else self.floats(work.batch.by_row.values, work.batch.capacity),
            self.view(work.layers[layer].deltas, job.net.layers[layer].units),
        )

    cdef floats(self, const float* first, Py_ssize_t count):
        cdef Py_ssize_t start = <const char*>first - self.memory.data
        return self.memory[start:start + 4 * count].view("float32")

    cdef view(self, MatrixView matrix, Py_ssize_t columns):
        cdef Py_ssize_t rows = self.job.block_rows
        return self.floats(matrix.data, rows * matrix.stride).reshape(rows, -1)[:, :columns]

    cdef tuple launch(self, Dataset data, order, Py_ssize_t batch_size):
        cdef TrainJob* job = &self.job
        cdef bint is_custom = job.net.loss == CUSTOM
        if is_custom and (data.loss is None or job.lock_free or job.net.float64):
            raise ValueError("The custom loss needs a function, float32 and one team.")
        self.network.check(&data.source, not is_custom)
        job.data, job.source, job.rows = <void*>data, &data.source, data.select(order)
        job.float_mode = float_mode()
        self.set_batches(batch_size)
        choose_kernels(&self.network.net, job.source, job.block_rows)
        # A block takes three products for each of the forward pass's.
        cdef double microseconds = 3 * job.block_rows * microseconds_per_row(job.net, job.source)
        cdef uint64_t shape = shape_of(job)
        cdef Span blocks = span(0, job.batches * job.blocks)
        # Threads that share a step, whose update takes a microsecond for 6,000 weights, must gain
        # enough in each third of it to pay for a barrier.
        job.threads = team_size(
            microseconds * (job.batches - 1) if job.lock_free
            else (microseconds + job.slot_stride / 6000.0) / 3
        )
        self.memory = allocate(lay_out, job, self.memory)
        memset(job.losses, 0, 8 * count_losses(job))
        memset(job.squares, 0, 8 * job.n_squares)
        job.bad_inputs = 0
        try:
            while blocks.start < blocks.stop:
                with nogil:
                    blocks.start = run_pieces(
                        train_task, job, job.threads, microseconds, shape, blocks
                    )
                if data.error is not None:
                    error, data.error = data.error, None
                    raise error
                if job.bad_inputs:
                    data.refuse_values()
                PyErr_CheckSignals()
        finally:
            job.steps_before += blocks.start // job.blocks
            job.updates_before += blocks.start // job.blocks
        return total(job.losses, count_losses(job)), total(job.squares, job.n_squares)

    cdef set_batches(self, Py_ssize_t batch_size):
        cdef TrainJob* job = &self.job
        cdef bint normalizes = job.net.layers[0].scale != NULL
        job.batch_size = min(batch_size, job.rows.count)
        if job.batch_size < 1 + normalizes or (normalizes and job.rows.count % job.batch_size == 1):
            raise ValueError(
                "BatchNorm cannot train on one sample, which has no variance: batch_norm=True "
                "needs a batch_size, and n_samples, of at least 2."
                if normalizes else "There are no rows to train on."
            )
        job.batches, job.block_rows = ceil_div(job.rows.count, job.batch_size), job.batch_size
        if not (normalizes or job.touched_only or job.net.loss == CUSTOM):  # these need it whole
            job.block_rows = min(job.batch_size, BLOCK_ROWS)
        job.blocks = ceil_div(job.batch_size, job.block_rows)
        cdef bint keeps_gradient = not job.applies or job.block_rows < job.batch_size
        if job.n_slots < 1 + count_states(job.optimizer.rule) + keeps_gradient:
            raise ValueError("There are too few slots for the optimiser's state and the gradient.")
