# Python hears Ctrl-C only with the GIL. So a long job leaves its parallel region when a deadline
# has passed, calls PyErr_CheckSignals, and goes on in a new region.

from cpython.time cimport monotonic_ns
from libc.stdint cimport int64_t

cdef enum:
    SIGNAL_POLL_NS = 25_000_000


cdef inline int64_t next_signal_poll() noexcept nogil:
    return monotonic_ns() + SIGNAL_POLL_NS
