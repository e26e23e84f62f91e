"""Runs training steps, many in each parallel region."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic_ns
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from fastnn._core.arena cimport Arena, take
from fastnn._core.partition cimport Crew, Grid, crew_of
from fastnn._core.buffers cimport aligned_empty, checked_data
from fastnn._core.dataset cimport Dataset, Rows, Source, Upcoming, row_number, some_of
from fastnn._core.draws cimport subkey
from fastnn._core.gradients cimport Update, count_squares, settle_gradients, sum_row_halves
from fastnn._core.machine cimport (
    FLUSH_DENORMALS, atomic_add, atomic_read, float_mode, set_float_mode,
)
from fastnn._core.network cimport (
    FEATURES, NOTHING, ROWS, Halving, Layer, Member, Net, Network, Workspace, backward, features_of,
    forward, halving_for, is_abandoned, microseconds_per_row, read_inputs, score, take_workspace,
)
from fastnn._core.optimizers cimport ADAM, DESCENT, Rule, step_of
from fastnn._core.product cimport scratch_bytes
from fastnn._core.simd cimport round_up
from fastnn._core.team cimport Team, alone, barrier, largest_team, run, share, span, team_size
from fastnn._core.watch cimport STRETCH, Watch

cnp.import_array()

RULES = ("descent", "momentum", "nesterov", "adam")

cdef enum:
    BLOCK_ROWS = 512  # a larger batch is summed over blocks, unless BatchNorm needs it whole
cdef double NORM_MOMENTUM = 0.1


cdef struct Cursor:
    Py_ssize_t batch
    Py_ssize_t row  # in that batch
    bint stopped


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
    Workspace* workspaces  # one; or if lock-free, one for each member
    char* scratch
    double* losses  # for each workspace and row
    double* squares
    Py_ssize_t bad_inputs
    int64_t deadline
    Py_ssize_t overdue
    void* errors  # the list for `Watch`, if one block outlasts a stretch; else NULL
    Py_ssize_t raised
    Cursor start
    Cursor reached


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


cdef inline Halving halving_of(const Job* job, Py_ssize_t rows) noexcept nogil:
    return NOTHING if job.lock_free else halving_for(job.net, rows)


cdef Upcoming upcoming_for(const Job* job, const Member* me) noexcept nogil:
    """The rows that this member will probably read next."""
    cdef Upcoming upcoming
    cdef Crew crew = crew_of(me.team, me.halving == FEATURES)
    cdef Rows rows = me.rows
    rows.first += rows.count
    rows.count = 0 if job.lock_free else min(rows.count, job.rows.count - rows.first)
    upcoming.source, upcoming.due = job.source, 0
    upcoming.rows = some_of(rows, share(rows.count, crew.team.rank, crew.team.size))
    upcoming.features = features_of(me, crew.halves)
    upcoming.pace = <double>upcoming.rows.count * me.team.size / count_squares(job.net)
    return upcoming


cdef void train_batch(Job* job, Member* me, Cursor* at, double* losses) noexcept nogil:
    """Take one step, or as much of it as comes before the job stops."""
    cdef Py_ssize_t batch = at.batch, first = batch * job.batch_size
    cdef Py_ssize_t number = job.steps_before + batch
    cdef Rows rows = some_of(
        job.rows, span(first, first + job.batch_size if batch + 1 < job.batches else job.rows.count)
    )
    cdef double weight = total_weight(job.source, rows)
    cdef Update plan = plan_for(job, batch, rows.count, weight)
    cdef Upcoming upcoming
    plan.upcoming, me.key = &upcoming, subkey(job.key, number)
    # The first batches count equally, so that the statistics do not lean on their initial values.
    me.norm_momentum = max(NORM_MOMENTUM, 1.0 / (number + 1))
    while weight > 0 and at.row < rows.count:
        if at.stopped:
            return
        me.rows = some_of(rows, span(at.row, min(rows.count, at.row + job.block_rows)))
        me.position, me.halving = at.row, halving_of(job, me.rows.count)
        if not read_inputs(me, job.source):
            atomic_add(&job.bad_inputs, 1)
        if me.team.rank == 0 and monotonic_ns() > job.deadline:
            atomic_add(&job.overdue, 1)
        forward(me)
        score(me, job.source, 1 / weight, job.clip, losses, rows.count / weight)
        backward(me)
        if me.halving == ROWS:
            sum_row_halves(me)
        barrier(me.team)
        if is_abandoned(me):
            at.stopped = True
            return
        # No member writes these between the two barriers, so all see the same.
        at.stopped = atomic_read(&job.overdue) or atomic_read(&job.bad_inputs)
        plan.restarts, at.row = at.row == 0, at.row + me.rows.count
        plan.applies = job.applies and at.row == rows.count
        upcoming = upcoming_for(job, me)
        settle_gradients(me, &plan)  # if cut short, some weights take this step and some do not
        barrier(me.team)
        at.stopped |= is_abandoned(me)
    at.batch, at.row = batch + 1, 0


cdef void train_task(void* context, Team* team) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Team solo = alone()
    cdef int own = team.rank if job.lock_free else 0
    cdef Cursor at = job.start
    cdef uint64_t mode = float_mode()
    cdef Watch watch
    cdef Member me
    watch.raised, watch.callers_mode, watch.next_look = &job.raised, mode, job.deadline
    watch.errors = job.errors
    if team.rank:
        watch.errors = NULL
    me.watch = &watch if job.errors else NULL
    me.net, me.work, me.team = job.net, job.workspaces + own, &solo if job.lock_free else team
    me.scratch, me.training = job.scratch + team.rank * scratch_bytes(), True
    set_float_mode(mode | FLUSH_DENORMALS)
    while not at.stopped:
        if job.lock_free:
            at.batch = atomic_add(&job.reached.batch, 1)
        if at.batch >= job.batches:
            break
        train_batch(job, &me, &at, job.losses + own * round_up(job.block_rows, 8))
    set_float_mode(mode)
    if team.rank == 0 and not job.lock_free:
        job.reached = at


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
        self.job.net, self.job.key = &network.net, key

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
        """Views of a layer's inputs and deltas, valid until the next call.

        Inputs that are kept sparse come as their stored values alone, in one dimension.
        """
        cdef const Job* job = &self.job
        if self.memory is None or not 0 <= layer < job.net.depth:
            raise ValueError("There is no such block.")
        cdef const Workspace* work = job.workspaces
        cdef Grid inputs = work.layers[layer - 1].outputs if layer else work.batch.dense
        return (
            self.view(inputs, job.net.layers[layer].inputs) if inputs.data
            else self.floats(work.batch.by_row.values, work.batch.capacity),
            self.view(work.layers[layer].deltas, job.net.layers[layer].units),
        )

    cdef floats(self, const float* first, Py_ssize_t count):
        cdef Py_ssize_t start = <const char*>first - self.memory.data
        return self.memory[start:start + 4 * count].view("float32")

    cdef view(self, Grid matrix, Py_ssize_t columns):
        cdef Py_ssize_t rows = self.job.block_rows
        return self.floats(matrix.data, rows * matrix.stride).reshape(rows, -1)[:, :columns]

    cdef tuple launch(self, Dataset data, order, Py_ssize_t batch_size):
        cdef Job* job = &self.job
        self.network.check(&data.source, True)
        job.source, job.rows = &data.source, data.select(order)
        self.plan_batches(batch_size)
        cdef double work = self.work_to_share()
        cdef int threads, planned = largest_team(work)
        cdef Py_ssize_t losses = self.plan_memory(planned)
        cdef list errors = []
        job.errors = NULL
        if 1000 * self.block_microseconds() > <double>STRETCH:
            job.errors = <void*>errors
        job.reached.batch = job.reached.row = job.bad_inputs = job.raised = 0
        try:
            while job.reached.batch < job.batches:
                job.start, job.overdue, job.deadline = job.reached, 0, monotonic_ns() + STRETCH
                job.start.stopped, threads = False, min(planned, team_size(work))
                with nogil:
                    run(train_task, job, threads)
                if errors:
                    raise errors[0]
                if job.bad_inputs:
                    data.refuse_values()
                PyErr_CheckSignals()
        finally:
            job.steps_before += min(job.reached.batch, job.batches)
            job.updates_before += min(job.reached.batch, job.batches)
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

    cdef double block_microseconds(self) noexcept:
        return 3 * self.job.block_rows * microseconds_per_row(self.job.net, self.job.source)

    cdef double work_to_share(self) noexcept:
        """Microseconds, as `team_size` takes them."""
        cdef const Job* job = &self.job
        cdef double block = self.block_microseconds()
        if job.lock_free:
            return block * (job.batches - 1)
        return (block + job.slot / 6000.0) / 3  # a step has several barriers to pay for

    cdef Py_ssize_t plan_memory(self, int threads) except -1:
        """Lay out zeroed working memory, and return the number of losses in it."""
        cdef Job* job = &self.job
        cdef int i, count = threads if job.lock_free else 1
        cdef Py_ssize_t losses = count * round_up(job.block_rows, 8)
        cdef Halving halving = halving_of(job, job.block_rows)
        cdef Arena arena
        cdef Workspace work
        arena.memory = NULL
        for _pass in range(2):
            arena.used = 0
            job.losses = <double*>take(&arena, 8 * losses)
            job.squares = <double*>take(&arena, 8 * count_squares(job.net))
            job.scratch = <char*>take(&arena, threads * scratch_bytes())
            job.workspaces = <Workspace*>take(&arena, count * sizeof(Workspace))
            for i in range(count):
                work = take_workspace(&arena, job.net, job.source, job.block_rows, True, halving)
                if job.workspaces:
                    job.workspaces[i] = work
            if self.memory is None or self.memory.shape[0] < arena.used:
                self.memory = aligned_empty(1, <cnp.npy_intp*>&arena.used, cnp.NPY_UINT8)
            arena.memory = self.memory.data
        memset(job.losses, 0, 8 * losses)
        memset(job.squares, 0, 8 * count_squares(job.net))
        return losses


def sums_gradient(Py_ssize_t batch_size, bint batch_norm):
    """Whether training on such batches needs a slot for the gradient."""
    return batch_size > BLOCK_ROWS and not batch_norm
