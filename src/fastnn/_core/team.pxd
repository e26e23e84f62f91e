cdef struct Meeting:  # what the members of a team share
    Py_ssize_t arrivals
    char _own_cache_line[120]
    Py_ssize_t tickets
    Py_ssize_t worked  # nanoseconds, over all members, outside barriers


cdef struct Team:  # one member's view
    int rank
    int size
    Py_ssize_t awaited
    Py_ssize_t waited  # nanoseconds
    Meeting* meeting


cdef struct Span:
    Py_ssize_t start
    Py_ssize_t stop


ctypedef void (*Task)(void* job, Team* team) noexcept nogil

# The threads to ask for, given the job's rough duration on one thread: 1, or the whole team.
cdef int team_size(double microseconds) except -1
# The same, as if other programs left the cores free.
cdef int largest_team(double microseconds) except -1
# Call `task` on each member. The team may be smaller than `size`, so split by `team.size`.
cdef void run(Task task, void* job, int size) noexcept nogil
cdef void barrier(Team* team) noexcept nogil
# 0, 1, 2, ... across the team: hands out blocks to whichever member is free.
cdef Py_ssize_t next_ticket(Team* team) noexcept nogil


cdef inline Span span(Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Span result
    result.start, result.stop = start, stop
    return result


cdef inline Span share(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    return span(count * part // parts, count * (part + 1) // parts)


cdef inline Team alone() noexcept nogil:
    """A team of one, for a member that works by itself. It has no tickets."""
    cdef Team team
    team.rank, team.size, team.awaited, team.waited, team.meeting = 0, 1, 0, 0, NULL
    return team
