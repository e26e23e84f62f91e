from libc.stdint cimport int64_t, uint64_t

cdef enum:
    STRETCH = 25_000_000  # nanoseconds between looks at Ctrl-C


cdef struct Watch:  # one member's
    Py_ssize_t* raised  # shared: whether a signal's handler has raised an error
    void* errors  # the list that takes it; NULL but on the caller's thread
    uint64_t callers_mode
    int64_t next_look


cdef bint is_interrupted(Watch* watch) noexcept nogil
