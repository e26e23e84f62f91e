"""The OpenMP team. Every parallel region opens here."""

import functools
import os

from cython.parallel cimport parallel

from fastnn._core.machine cimport (
    HAS_OPENMP, atomic_add, atomic_read, omp_get_max_threads, omp_get_num_procs,
    omp_get_num_threads, omp_get_thread_num, omp_get_wtime, release_threads, spin_pause,
    yield_core,
)

cdef double WORTH_A_TEAM = 12  # microseconds of work; opening a region takes 1 to 3
cdef double LONGEST_SPIN = 50e-6  # seconds at a barrier before the core is offered to others

OPENMP = HAS_OPENMP


@functools.cache
def usable_cores():
    from joblib import cpu_count  # slow to import, and small jobs never ask

    return cpu_count(only_physical_cores=True)


def max_threads():
    """The count that the user set, else the physical cores within the container's quota."""
    cdef int threads = omp_get_max_threads()
    if threads == 1 or threads != omp_get_num_procs() or COUNT_IN_ENVIRONMENT:
        return threads
    return min(threads, usable_cores())


cdef bint COUNT_IN_ENVIRONMENT = "OMP_NUM_THREADS" in os.environ


cdef int team_size(double microseconds) except -1:
    return 1 if microseconds < WORTH_A_TEAM else max_threads()


cdef void join(Task task, void* job, Meeting* meeting, int rank, int size) noexcept nogil:
    cdef Team team
    team.rank, team.size, team.awaited, team.meeting = rank, size, 0, meeting
    task(job, &team)


cdef void run(Task task, void* job, int size) noexcept nogil:
    cdef Meeting meeting
    cdef Meeting* shared = &meeting
    meeting.arrivals = meeting.tickets = meeting.stalled_microseconds = 0
    if size == 1:
        join(task, job, shared, 0, 1)
        return
    with parallel(num_threads=size):
        join(task, job, shared, omp_get_thread_num(), omp_get_num_threads())


cdef void barrier(Team* team) noexcept nogil:
    cdef int _spin
    cdef double start
    if team.size == 1:
        return
    team.awaited += team.size
    atomic_add(&team.meeting.arrivals, 1)
    for _spin in range(64):
        if atomic_read(&team.meeting.arrivals) >= team.awaited:
            return
        spin_pause()
    start = omp_get_wtime()
    while atomic_read(&team.meeting.arrivals) < team.awaited:
        if omp_get_wtime() - start > LONGEST_SPIN:
            yield_core()


cdef Py_ssize_t next_ticket(Team* team) noexcept nogil:
    return atomic_add(&team.meeting.tickets, 1)


def before_fork():
    release_threads()  # a child would wait forever for threads that it did not inherit


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=before_fork)
