"""Hears Ctrl-C inside a step that is too long to wait for, such as BatchNorm's on a full batch."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic_ns
from libc.stdint cimport uint64_t

from fastnn._core.machine cimport atomic_add, atomic_read, float_mode, set_float_mode


cdef void run_handlers(Watch* watch) noexcept with gil:
    cdef uint64_t mode = float_mode()
    set_float_mode(watch.callers_mode)
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<list>watch.errors).append(error)
        atomic_add(watch.raised, 1)
    set_float_mode(mode)
    watch.next_look = monotonic_ns() + STRETCH


cdef bint is_interrupted(Watch* watch) noexcept nogil:
    if watch.errors and monotonic_ns() > watch.next_look:
        run_handlers(watch)
    return atomic_read(watch.raised)
