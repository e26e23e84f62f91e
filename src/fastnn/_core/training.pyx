"""Runs training steps, a whole epoch in one parallel region."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint64_t
from libc.string cimport memset

from fastnn._core.arena cimport Arena, take
from fastnn._core.partition cimport Grid
from fastnn._core.buffers cimport aligned_empty, checked_data
from fastnn._core.dataset cimport Dataset, Rows, Source, Upcoming, row_number, some_of
from fastnn._core.draws cimport subkey
from fastnn._core.gradients cimport Update, count_squares, settle_gradients
from fastnn._core.machine cimport (
    FLUSH_DENORMALS, atomic_add, atomic_read, float_mode, set_float_mode,
)
from fastnn._core.network cimport (
    Layer, Member, Net, Network, Workspace, backward, forward, microseconds_per_row, read_inputs,
    score, take_workspace,
)
from fastnn._core.optimizers cimport ADAM, DESCENT, Rule, step_of
from fastnn._core.product cimport scratch_bytes
from fastnn._core.simd cimport round_up
from fastnn._core.team cimport Team, alone, barrier, next_ticket, run, share, span, team_size

cnp.import_array()

RULES = ("descent", "momentum", "nesterov", "adam")

cdef enum:
    BLOCK_ROWS = 512  # a larger batch is summed over blocks, unless BatchNorm needs it whole
cdef double NORM_MOMENTUM = 0.1
cdef double SIGNAL_INTERVAL = 20e3  # estimated microseconds of work between looks for Ctrl-C


cdef struct Job:
    const Net* net
    const Source* source
    Rows rows
    Py_ssize_t batch_size
    Py_ssize_t batches
    Py_ssize_t block_rows
    Py_ssize_t steps_before  # in the model's life
    Py_ssize_t updates_before  # since the optimiser's state was new
    uint64_t key
    Rule rule
    double rate
    double decay
    double square_decay
    double epsilon
    double alpha
    double input_l1
    bint applies
    bint clip
    bint lock_free
    Py_ssize_t slot  # floats from a parameter to its state
    Py_ssize_t slots
    double block_microseconds
    Workspace* workspaces  # one; or if lock-free, one for each member
    char* scratch
    double* losses  # for each workspace and row
    double* squares
    Py_ssize_t bad_inputs
    Py_ssize_t stops
    Py_ssize_t batches_done
    void* trainer


cdef bint interrupted(void* trainer) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<Trainer>trainer).interruption = error
        return True
    return False


cdef double total_weight(const Source* source, Rows rows) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    if not source.weights:
        return rows.count
    for i in range(rows.count):
        total += source.weights[row_number(rows, i)]
    return total


cdef Update plan_for(
    const Job* job, Py_ssize_t batch, Py_ssize_t rows, double weight
) noexcept nogil:
    cdef Update plan
    plan.step = step_of(
        job.rule, job.rate, job.decay, job.square_decay, job.epsilon, job.updates_before + batch + 1
    )
    plan.step.l2, plan.squares_scale = job.alpha / weight, 0.5 * job.alpha * rows / weight
    plan.step.l1 = job.input_l1
    plan.first_state, plan.second_state = job.slot, 2 * job.slot
    plan.gradient, plan.upcoming = (job.slots - 1) * job.slot, NULL
    plan.collects = not job.applies or rows > job.block_rows
    plan.restarts = plan.applies = False
    plan.touched_only, plan.squares = job.lock_free, NULL if job.lock_free else job.squares
    return plan


cdef Upcoming upcoming_for(const Job* job, const Member* me) noexcept nogil:
    """The rows that this member will probably read next."""
    cdef Upcoming upcoming
    cdef Rows rows = me.rows
    rows.first += rows.count
    rows.count = 0 if job.lock_free else min(rows.count, job.rows.count - rows.first)
    upcoming.source, upcoming.due = job.source, 0
    upcoming.rows = some_of(rows, share(rows.count, me.team.rank, me.team.size))
    upcoming.pace = <double>rows.count / count_squares(job.net)
    return upcoming


cdef bint train_batch(
    Job* job, Member* me, Py_ssize_t batch, double* losses, double* unwatched
) noexcept nogil:
    """One step. False if the job is to stop. The member that takes signals has `unwatched`."""
    cdef Py_ssize_t first = batch * job.batch_size, done = 0, number = job.steps_before + batch
    cdef Rows rows = some_of(
        job.rows, span(first, first + job.batch_size if batch + 1 < job.batches else job.rows.count)
    )
    cdef double weight = total_weight(job.source, rows)
    if weight == 0:
        return True
    cdef Update plan = plan_for(job, batch, rows.count, weight)
    cdef Upcoming upcoming
    plan.upcoming, me.key = &upcoming, subkey(job.key, number)
    # The first batches count equally, so that the statistics do not lean on their initial values.
    me.norm_momentum = max(NORM_MOMENTUM, 1.0 / (number + 1))
    while done < rows.count:
        me.rows = some_of(rows, span(done, min(rows.count, done + job.block_rows)))
        me.position = done
        if not read_inputs(me, job.source):
            atomic_add(&job.bad_inputs, 1)
            atomic_add(&job.stops, 1)
        if unwatched:
            unwatched[0] += job.block_microseconds
            if unwatched[0] > SIGNAL_INTERVAL:
                unwatched[0] = 0
                atomic_add(&job.stops, interrupted(job.trainer))
        forward(me)
        score(me, job.source, 1 / weight, job.clip, losses, rows.count / weight)
        backward(me)
        barrier(me.team)
        if atomic_read(&job.stops):  # no member writes it again before the next barrier
            return False
        plan.restarts, done = done == 0, done + me.rows.count
        plan.applies = job.applies and done == rows.count
        upcoming = upcoming_for(job, me)
        settle_gradients(me, &plan)
        barrier(me.team)
    return True


cdef void train_task(void* context, Team* team) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Team solo = alone()
    cdef int own = team.rank if job.lock_free else 0
    cdef Py_ssize_t batch = next_ticket(team) if job.lock_free else 0
    cdef double unwatched = 0
    cdef uint64_t mode = float_mode()
    cdef Member me
    me.net, me.work, me.team = job.net, job.workspaces + own, &solo if job.lock_free else team
    me.scratch, me.training = job.scratch + team.rank * scratch_bytes(), True
    set_float_mode(mode | FLUSH_DENORMALS)
    while batch < job.batches and train_batch(
        job, &me, batch, job.losses + own * round_up(job.block_rows, 8),
        &unwatched if team.rank == 0 else NULL,
    ):
        batch = next_ticket(team) if job.lock_free else batch + 1
    set_float_mode(mode)
    if team.rank == 0:
        job.batches_done = min(batch, job.batches)


cdef double total(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double result = 0
    cdef Py_ssize_t i
    for i in range(count):
        result += values[i]
    return result


cdef class Trainer:
    """Trains a network in place.

    The network's arrays are padded views of the first row of `slots`. The next rows are the
    optimiser's state, and if `sums_gradient` says so a last row is the gradient.
    """

    cdef Job job
    cdef Network network
    cdef cnp.ndarray slots
    cdef cnp.ndarray memory
    cdef object interruption

    def __cinit__(
        self, Network network not None, cnp.ndarray slots not None, uint64_t key, double input_l1=0
    ):
        cdef float* start = <float*>checked_data(slots, cnp.NPY_FLOAT32, slots.size, "slots")
        cdef const Layer* layer
        cdef float* vectors[5]
        cdef int i, j
        self.job.slots, self.job.slot = (<object>slots).shape
        for i in range(network.net.depth):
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
        self.network, self.slots, self.job.input_l1 = network, slots, input_l1
        self.job.net, self.job.key, self.job.trainer = &network.net, key, <void*>self

    cdef check_inside(
        self, float* start, float* array, Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t columns
    ):
        if not (
            stride >= round_up(columns, 16) and 0 <= array - start <= self.job.slot - rows * stride
        ):
            raise ValueError("The network's arrays must be padded views of the first slot.")

    @property
    def steps(self):
        """Steps in the model's life, which key its dropout; and since its optimiser was new."""
        return self.job.steps_before, self.job.updates_before

    @steps.setter
    def steps(self, counts):
        self.job.steps_before, self.job.updates_before = counts

    def train(
        self, Dataset data not None, order, Py_ssize_t batch_size, str rule, double rate,
        double alpha, double decay=0, double square_decay=0, double epsilon=0, bint lock_free=False,
    ):
        """Step on each batch of `order`. Return the sums over rows of loss and L2 penalty."""
        cdef Job* job = &self.job
        job.rule, job.rate, job.alpha = RULES.index(rule), rate, alpha
        job.decay, job.square_decay, job.epsilon = decay, square_decay, epsilon
        job.applies, job.clip, job.lock_free = True, True, lock_free
        return self.launch(data, order, batch_size)

    def gradient(self, Dataset data not None, order, bint clip=False):
        """Put the gradient of the rows' mean loss in the last slot, and return that loss."""
        cdef Job* job = &self.job
        job.rule, job.applies, job.clip, job.lock_free = DESCENT, False, clip, False
        return self.launch(data, order, len(data if order is None else order))[0] / job.rows.count

    def last_block(self, int layer):
        """Views of a layer's inputs (None if sparse) and deltas, valid until the next call."""
        cdef const Job* job = &self.job
        if self.memory is None or not 0 <= layer < job.net.depth:
            raise ValueError("There is no such block.")
        cdef const Workspace* work = job.workspaces
        cdef Grid inputs = work.layers[layer - 1].outputs if layer else work.batch.dense
        return (
            self.view(inputs, job.net.layers[layer].inputs) if inputs.data else None,
            self.view(work.layers[layer].deltas, job.net.layers[layer].units),
        )

    cdef view(self, Grid matrix, Py_ssize_t columns):
        cdef Py_ssize_t start = <char*>matrix.data - self.memory.data, rows = self.job.block_rows
        flat = self.memory[start:start + 4 * rows * matrix.stride].view("float32")
        return flat.reshape(rows, matrix.stride)[:, :columns]

    cdef tuple launch(self, Dataset data, order, Py_ssize_t batch_size):
        cdef Job* job = &self.job
        self.network.check(&data.source, True)
        job.source, job.rows = &data.source, data.select(order)
        self.plan_batches(batch_size)
        cdef int threads = self.plan_team()
        cdef Py_ssize_t losses = self.plan_memory(threads)
        job.bad_inputs = job.stops = 0
        with nogil:
            run(train_task, job, threads)
        job.steps_before += job.batches_done
        job.updates_before += job.batches_done
        if self.interruption is not None:
            error, self.interruption = self.interruption, None
            raise error
        if job.bad_inputs:
            data.refuse_values()
        return total(job.losses, losses), total(job.squares, count_squares(job.net))

    cdef plan_batches(self, Py_ssize_t batch_size):
        cdef Job* job = &self.job
        cdef bint normalizes = job.net.layers[0].scale != NULL
        job.batch_size = job.block_rows = min(batch_size, job.rows.count)
        if job.batch_size < 1 + normalizes:
            raise ValueError(
                "BatchNorm cannot train on one sample, which has no variance: batch_norm=True "
                "needs a batch_size, and n_samples, of at least 2."
                if normalizes else "There are no rows to train on."
            )
        job.batches = (job.rows.count - 1) // job.batch_size + 1
        if normalizes and job.rows.count % job.batch_size == 1:  # joins the batch before it
            job.batches, job.block_rows = job.batches - 1, job.batch_size + 1
        elif not normalizes and not job.lock_free:
            job.block_rows = min(job.batch_size, <Py_ssize_t>BLOCK_ROWS)
        cdef int needed = 1 + (job.rule != DESCENT) + (job.rule == ADAM)
        if job.slots < needed + (not job.applies or job.block_rows < job.batch_size):
            raise ValueError("There are too few slots for the optimiser's state and the gradient.")

    cdef int plan_team(self) except -1:
        cdef Job* job = &self.job
        job.block_microseconds = 3 * job.block_rows * microseconds_per_row(job.net, job.source)
        if job.lock_free:
            return team_size(job.block_microseconds * (job.batches - 1))
        job.block_microseconds += job.slot / 6000.0
        return team_size(job.block_microseconds / 3)  # a step has several barriers to pay for

    cdef Py_ssize_t plan_memory(self, int threads) except -1:
        """Lay out zeroed working memory, and return the number of losses in it."""
        cdef Job* job = &self.job
        cdef int i, count = threads if job.lock_free else 1
        cdef Py_ssize_t losses = count * round_up(job.block_rows, 8), zeroed = 0
        cdef Arena arena
        cdef Workspace work
        arena.memory = NULL
        for _pass in range(2):
            arena.used = 0
            job.losses = <double*>take(&arena, 8 * losses)
            job.squares = <double*>take(&arena, 8 * count_squares(job.net))
            zeroed = arena.used
            job.scratch = <char*>take(&arena, threads * scratch_bytes())
            job.workspaces = <Workspace*>take(&arena, count * sizeof(Workspace))
            for i in range(count):
                work = take_workspace(&arena, job.net, job.source, job.block_rows, True)
                if job.workspaces:
                    job.workspaces[i] = work
            if self.memory is None or self.memory.shape[0] < arena.used:
                self.memory = aligned_empty(1, <cnp.npy_intp*>&arena.used, cnp.NPY_UINT8)
            arena.memory = self.memory.data
        memset(arena.memory, 0, zeroed)
        return losses


def sums_gradient(Py_ssize_t batch_size, bint batch_norm):
    """Whether training on such batches needs a slot for the gradient."""
    return batch_size > BLOCK_ROWS and not batch_norm
