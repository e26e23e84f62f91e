"""The OpenMP team. Every parallel region opens here."""

import os
from contextvars import ContextVar

from fastnn._core.runtime.cores import usable_cores

from cpython.time cimport monotonic_ns
from cython.parallel cimport parallel
from libc.stdint cimport int64_t

from fastnn._core.runtime.asan cimport GUARD_BYTES
from fastnn._core.runtime.machine cimport (
    HAS_OPENMP, atomic_add, atomic_read, omp_get_max_threads, omp_get_num_procs,
    omp_get_num_threads, omp_get_thread_num, release_threads, spin_pause, yield_core,
)

# Microseconds of work; opening a region takes 1 to 3. A sanitized build shares tiny jobs too.
cdef double WORTH_A_TEAM = 0.01 if GUARD_BYTES else 12
# In nanoseconds:
cdef int64_t LONGEST_SPIN = 100_000  # at a barrier, before the core is offered to others
cdef int64_t BEARABLE_LOSS = 10_000_000  # against one thread doing the same work
cdef int64_t SHORTEST_PAUSE = 50_000_000
cdef int64_t LONGEST_PAUSE = 2_000_000_000


cdef struct Crowding:
    int size  # of the team that the rest describes
    int64_t lost
    int64_t pause
    int64_t until


cdef Crowding crowding
cdef bint COUNT_IN_ENVIRONMENT = "OMP_NUM_THREADS" in os.environ

OPENMP = HAS_OPENMP

# An OpenMP build of BLAS has our limit for its own. Whoever limits BLAS puts the count here first.
kept_threads = ContextVar("kept_threads", default=0)


def max_threads():
    """The count that the user set, else the physical cores within the container's quota."""
    if kept := kept_threads.get():
        return kept
    cdef int threads = omp_get_max_threads()
    if threads == 1 or threads != omp_get_num_procs() or COUNT_IN_ENVIRONMENT:
        return threads
    return min(threads, usable_cores())


cdef int largest_team(double microseconds) except -1:
    return 1 if microseconds < WORTH_A_TEAM else max_threads()


cdef int team_size(double microseconds) except -1:
    cdef int size = largest_team(microseconds)
    if size == 1:
        return 1
    if size != crowding.size:
        crowding.size, crowding.lost, crowding.pause, crowding.until = size, 0, 0, 0
    return 1 if monotonic_ns() < crowding.until else size


cdef void note_loss(int64_t lost, int64_t now) noexcept nogil:
    """Where cores are scarce, threads wait for one that is not running. Then work alone a while.

    Results do not depend on the team's size, so neither this nor a race on `crowding` changes one.
    """
    crowding.lost = max(0, crowding.lost + lost)
    if crowding.lost > BEARABLE_LOSS:
        if now > crowding.until + crowding.pause:  # the team has done well since the last pause
            crowding.pause = 0
        crowding.pause = min(LONGEST_PAUSE, max(SHORTEST_PAUSE, 3 * crowding.pause))
        crowding.lost, crowding.until = 0, now + crowding.pause


cdef void join(Task task, void* job, TeamShared* shared, int rank, int size) noexcept nogil:
    cdef Team team = solo_team()
    cdef int64_t start = monotonic_ns()
    team.rank, team.size, team.shared = rank, size, shared
    task(job, &team)
    atomic_add(&shared.worked, monotonic_ns() - start - team.waited)


cdef Py_ssize_t run(Task task, void* job, int size, Py_ssize_t first_ticket=0) noexcept nogil:
    cdef TeamShared memory
    cdef TeamShared* shared = &memory
    cdef Team solo = solo_team()
    shared.arrivals, shared.tickets, shared.worked = 0, first_ticket, 0
    if size == 1:
        solo.shared = shared
        task(job, &solo)
        return shared.tickets
    cdef int64_t start = monotonic_ns()
    with parallel(num_threads=size):
        join(task, job, shared, omp_get_thread_num(), omp_get_num_threads())
    cdef int64_t now = monotonic_ns()
    note_loss(now - start - shared.worked, now)
    return shared.tickets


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
    cdef int64_t start = monotonic_ns(), waited = 0
    while atomic_read(&team.shared.arrivals) < team.awaited:
        if waited > LONGEST_SPIN:
            yield_core()
        spin_pause()
        waited = monotonic_ns() - start
    team.waited += waited


cdef Py_ssize_t next_ticket(Team* team) noexcept nogil:
    return atomic_add(&team.shared.tickets, 1)


def before_fork():
    release_threads()  # a child would wait forever for threads that it did not inherit


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=before_fork)
