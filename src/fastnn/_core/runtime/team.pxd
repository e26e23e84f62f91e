cdef struct TeamShared:  # what the threads of a team share
    Py_ssize_t arrivals
    char _own_cache_line[120]
    Py_ssize_t tickets
    Py_ssize_t worked  # nanoseconds, over all threads, outside barriers


cdef struct Team:  # one thread's view
    int rank
    int size
    Py_ssize_t awaited
    Py_ssize_t waited  # nanoseconds
    TeamShared* shared


cdef struct Span:
    Py_ssize_t start
    Py_ssize_t stop


ctypedef void (*Task)(void* job, Team* team) noexcept nogil

# The threads to ask for, given the job's rough duration on one thread: 1, or the whole team.
cdef int team_size(double microseconds) except -1
# The same, as if other programs left the cores free.
cdef int largest_team(double microseconds) except -1
# Call `task` on each thread. The team may be smaller than `size`, so split by `team.size`.
# Returns the first ticket that was not handed out, which a later region can go on from.
cdef Py_ssize_t run(Task task, void* job, int size, Py_ssize_t first_ticket=*) noexcept nogil
cdef void barrier(Team* team) noexcept nogil
# 0, 1, 2, ... across the team: hands out blocks to whichever thread is free.
cdef Py_ssize_t next_ticket(Team* team) noexcept nogil


cdef inline Span span(Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Span result
    result.start, result.stop = start, stop
    return result


cdef inline Span share(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    return span(count * part // parts, count * (part + 1) // parts)


cdef inline Team solo_team() noexcept nogil:
    """A team of one, for a thread that works by itself. It has no tickets."""
    cdef Team team
    team.rank, team.size, team.awaited, team.waited, team.shared = 0, 1, 0, 0, NULL
    return team
