"""The OpenMP team. Every parallel region opens here."""

import os
from contextvars import ContextVar

from fastnn._core.runtime.cores import usable_cores

cimport numpy as cnp
from cpython.time cimport perf_counter_ns  # on Windows, monotonic_ns can tick every 15.6 ms
from cython.parallel cimport parallel
from libc.math cimport ilogb
from libc.stdint cimport int64_t, uint64_t

from fastnn._core.runtime.asan cimport GUARD_BYTES
from fastnn._core.runtime.buffers cimport aligned_empty
from fastnn._core.runtime.machine cimport (
    HAS_OPENMP, atomic_add, atomic_read, omp_get_max_threads, omp_get_num_procs,
    omp_get_num_threads, omp_get_thread_num, omp_in_parallel, release_threads, spin_pause,
    yield_core,
)
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport round_up
from fastnn._core.runtime.team_sizes cimport (
    SHORTEST_TURN, Record, new_record, note_turn, size_of, top_level,
)

cnp.import_array()

# The least work, in microseconds, that gets a team. Opening a parallel region takes 1 to 3.
# A sanitized build shares out tiny jobs too, so that the tests reach the threaded code.
cdef double WORTH_A_TEAM = 0.01 if GUARD_BYTES else 12
# In nanoseconds:
cdef int64_t LONGEST_SPIN = 100_000  # at a barrier, before the core is offered to others
cdef int64_t SIGNAL_POLL = 25_000_000

cdef enum:
    RECORDS = 251

# Python threads share these without a lock. A race can at worst choose a slow size.
cdef Record records[RECORDS]
cdef Py_ssize_t callers = 0  # threads of this process that are in a job worth a team
cdef int measured_count = 0, processors = 0
cdef int64_t counted_at = 0
cdef bint COUNT_IN_ENVIRONMENT = "OMP_NUM_THREADS" in os.environ

OPENMP = HAS_OPENMP

# Overrides OpenMP's limit, which `_common.blas` may lower for other libraries that share it.
kept_threads = ContextVar("kept_threads", default=0)


cdef int count_processors() noexcept:
    """The answer is cached briefly, since its system call would slow a small job."""
    global processors, counted_at
    cdef int64_t now = perf_counter_ns()
    if not processors or now > counted_at + SIGNAL_POLL:
        processors, counted_at = omp_get_num_procs(), now
    return processors


def max_threads():
    """The count that the user set, else the physical cores within the container's quota."""
    if kept := kept_threads.get():
        return kept
    cdef int threads = omp_get_max_threads()
    if threads == 1 or threads != count_processors() or COUNT_IN_ENVIRONMENT:
        return threads
    return min(threads, usable_cores())


def measure_only(int threads):
    """For tests: tune the size only under this limit, and use any other exactly. 0 undoes it."""
    global measured_count
    measured_count = threads


cdef inline bint is_exact(int size) noexcept nogil:
    """Whether a team gets just this size, and not the size that has been fastest."""
    return GUARD_BYTES or measured_count not in (0, size)


cdef int team_size(double microseconds) except -1:
    if microseconds < WORTH_A_TEAM or omp_in_parallel():
        return 1
    cdef int size = max_threads()
    return size if size == 1 or is_exact(size) else min(size, count_processors())


cdef void join(Task task, void* job, Team team, int rank, int size) noexcept nogil:
    cdef int64_t start = perf_counter_ns()
    team.rank, team.size = rank, min(team.size, size)
    if rank < team.size:
        task(job, &team)
        atomic_add(&team.shared.busy, perf_counter_ns() - start - team.waited)


cdef TeamShared take_turn(
    Task task, void* job, int size, int threads, Py_ssize_t first_ticket, int64_t deadline
) noexcept nogil:
    """Threads past `size` join and stay idle: GNU's runtime would end any that were left out."""
    cdef TeamShared shared
    cdef Team team = solo_team()
    shared.arrivals, shared.tickets, shared.busy, shared.stopping = 0, first_ticket, 0, 0
    team.size, team.deadline, team.shared = size, deadline, &shared
    if threads == 1:
        task(job, &team)
    elif size == 1:
        join(task, job, team, 0, 1)
    else:
        with parallel(num_threads=threads):
            join(task, job, team, omp_get_thread_num(), omp_get_num_threads())
    return shared


cdef Record* record_for(Task task, int threads, double microseconds, uint64_t shape) noexcept nogil:
    """Jobs of about one duration share a record of timings, and so do all very long ones."""
    cdef int octave = ilogb(1 + min(microseconds, 2e-3 * SIGNAL_POLL))
    cdef uint64_t key = fold_in(fold_in(fold_in(<size_t>task, threads), octave), shape)
    cdef Record* record = records + key % RECORDS
    if record.key != key:
        record[0] = new_record(key, threads)
    return record


cdef Py_ssize_t measured_turn(
    Task task, void* job, int size, double microseconds, uint64_t shape, Span pieces, bint whole,
    int64_t deadline,
) noexcept nogil:
    """Time one parallel region, and return the next piece. A `whole` task is a single piece."""
    if size == 1 or is_exact(size):
        return take_turn(task, job, size, size, pieces.start, deadline).tickets
    cdef int threads = max(1, size // (1 + atomic_add(&callers, 1)))
    cdef Record* record = record_for(task, threads, microseconds * pieces.stop, shape)
    cdef int64_t start = perf_counter_ns()
    if threads > 1:
        deadline = min(deadline, start + max(<int64_t>record.tenure, <int64_t>SHORTEST_TURN))
    cdef TeamShared shared = take_turn(
        task, job, size_of(record, threads), threads, pieces.start, deadline
    )
    cdef Py_ssize_t reached = pieces.stop if whole else min(shared.tickets, pieces.stop)
    if threads > 1:
        note_turn(
            record, top_level(threads), perf_counter_ns() - start, shared.busy,
            microseconds * (reached - pieces.start),
        )
    atomic_add(&callers, -1)
    return reached


cdef void run(
    Task task, void* job, int size, double microseconds=0, uint64_t shape=0
) noexcept nogil:
    measured_turn(task, job, size, microseconds, shape, span(0, 1), True, 0)


cdef struct Launch:
    Task task
    void* job
    char* scratch
    Py_ssize_t scratch_step


cdef void start_with_scratch(void* context, Team* team) noexcept nogil:
    cdef const Launch* launched = <Launch*>context
    team.scratch = launched.scratch + team.rank * launched.scratch_step
    launched.task(launched.job, team)


cdef launch(Task task, void* job, double microseconds, Py_ssize_t scratch_bytes=0):
    cdef int size = team_size(microseconds)
    cdef Launch launched = Launch(task, job, NULL, round_up(scratch_bytes, 64))
    if scratch_bytes:
        memory = aligned_empty((size, launched.scratch_step), cnp.NPY_UINT8)
        launched.scratch = <char*>cnp.PyArray_DATA(memory)
    with nogil:
        run(start_with_scratch, &launched, size, microseconds, <size_t>task)


cdef Py_ssize_t run_pieces(
    Task task, void* job, int size, double microseconds, uint64_t shape, Span pieces
) noexcept nogil:
    cdef int64_t deadline = perf_counter_ns() + SIGNAL_POLL
    while True:
        pieces.start = measured_turn(task, job, size, microseconds, shape, pieces, False, deadline)
        if pieces.start >= pieces.stop or perf_counter_ns() > deadline:
            return min(pieces.start, pieces.stop)


def simulate(int threads, duration, int turns):
    """For tests: the size of each turn, if one takes `duration(size, turn)` nanoseconds."""
    cdef Record record = new_record(0, threads)
    sizes = []
    for turn in range(turns):
        sizes.append(size := size_of(&record, threads))
        elapsed = duration(size, turn)
        note_turn(&record, top_level(threads), elapsed, size * elapsed, 1)
    return sizes


cdef void barrier(Team* team) noexcept nogil:
    cdef int _spin
    if team.size == 1:
        return
    team.awaited += team.size
    atomic_add(&team.shared.arrivals, 1)
    for _spin in range(32):
        if atomic_read(&team.shared.arrivals) >= team.awaited:
            return
        spin_pause()
    cdef int64_t start = perf_counter_ns(), waited = 0
    while atomic_read(&team.shared.arrivals) < team.awaited:
        if waited > LONGEST_SPIN:
            yield_core()
        spin_pause()
        waited = perf_counter_ns() - start
    team.waited += waited


cdef Py_ssize_t next_ticket(Team* team) noexcept nogil:
    return atomic_add(&team.shared.tickets, 1)


def before_fork():
    release_threads()  # a child would wait forever for threads that it did not inherit


def in_child():
    global callers
    callers = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=before_fork, after_in_child=in_child)
