"""Runs Python functions that release the GIL, such as BLAS calls, on the core's own threads."""

from contextvars import copy_context

from fastnn._core.runtime.team cimport Team, next_ticket, run, team_size


cdef class MapJob:
    cdef object function
    cdef object context  # the caller's, which holds NumPy's error state
    cdef list items
    cdef list results
    cdef list errors


cdef void task(void* shared, Team* team) noexcept with gil:
    cdef MapJob job = <MapJob>shared
    cdef Py_ssize_t ticket = next_ticket(team)
    try:
        context = job.context.copy()
        while ticket < len(job.items) and not job.errors:
            job.results[ticket] = context.run(job.function, job.items[ticket])
            ticket = next_ticket(team)
    except BaseException as error:
        job.errors.append(error)


def parallel_map(function, items):
    """Return [function(item) for item in items]. Teams that it opens have one member."""
    cdef MapJob job = MapJob()
    job.function, job.context, job.items = function, copy_context(), list(items)
    job.results, job.errors = [None] * len(job.items), []
    cdef int threads = team_size(1e6 if len(job.items) > 1 else 0)
    inner = getattr(function, "func", function)  # of a partial
    cdef Py_ssize_t shape = hash((getattr(inner, "__code__", type(inner)), len(job.items)))
    with nogil:
        run(task, <void*>job, threads, 0, shape)
    if job.errors:
        raise job.errors[0]
    return job.results
