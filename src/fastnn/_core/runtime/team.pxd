from libc.stdint cimport int64_t, uint64_t


cdef struct TeamShared:  # what the threads of a team share
    Py_ssize_t arrivals
    char _own_cache_line[120]
    Py_ssize_t tickets
    Py_ssize_t busy  # nanoseconds, over all threads, outside barriers
    Py_ssize_t stopping  # for a task whose threads must agree on when its deadline has passed


cdef struct Team:  # one thread's view
    int rank
    int size
    Py_ssize_t awaited  # the count of arrivals that ends its current barrier
    Py_ssize_t waited  # nanoseconds spent at barriers
    int64_t deadline  # in `run_pieces`, when the task should return
    TeamShared* shared
    char* scratch  # this thread's, if the job was started by `launch`


cdef struct Span:
    Py_ssize_t start
    Py_ssize_t stop


ctypedef void (*Task)(void* job, Team* team) noexcept nogil

# The most threads that could pay, given the job's rough duration on one thread: 1, or all.
cdef int team_size(double microseconds) except -1
# Call `task` on each thread of a team of at most `size`, so split by `team.size`. Jobs with this
# task and about so many `microseconds` (0 if unknown) get the size that has been fastest for them.
cdef void run(
    Task task, void* job, int size, double microseconds=*, uint64_t shape=*
) noexcept nogil
# Release the GIL and `run` the job on as many threads as could pay, each with its own scratch.
cdef launch(Task task, void* job, double microseconds, Py_ssize_t scratch_bytes=*)
# As `run`, for a job in pieces of so many `microseconds`, each with a ticket. The task takes at
# least one, and returns after `team.deadline`; the team's size may then change. This returns the
# next piece when all are done, or when it is time to look for Ctrl-C, which needs the GIL.
cdef Py_ssize_t run_pieces(
    Task task, void* job, int size, double microseconds, uint64_t shape, Span pieces
) noexcept nogil
cdef void barrier(Team* team) noexcept nogil
# 0, 1, 2, ... across the team: hands out blocks to whichever thread is free.
cdef Py_ssize_t next_ticket(Team* team) noexcept nogil


cdef inline Span span(Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    return Span(start, stop)


cdef inline Span share(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    return span(count * part // parts, count * (part + 1) // parts)


cdef inline Team solo_team() noexcept nogil:
    """A team of one, for a thread that works by itself. It has no tickets."""
    return Team(rank=0, size=1, awaited=0, waited=0, deadline=0, shared=NULL, scratch=NULL)
