"""Drivers for dropout and the optimiser steps, on flat float32 arrays."""

cimport numpy as cnp
from libc.stdint cimport uint64_t

from fastnn._core.nn.dropout cimport Dropout, drop_span, dropout_of
from fastnn._core.nn.optimizers cimport ADAM, Hyperparameters, Step, rule_named, step_of, update
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport LANES, ceil_div
from fastnn._core.runtime.team cimport Span, Team, launch, share

cnp.import_array()

cdef enum:
    KEY_SPAN = 1024  # elements that share a dropout key


cdef struct DropoutJob:
    Dropout dropout
    uint64_t key
    const float* x
    float* y
    Py_ssize_t count


cdef void dropout_task(void* context, Team* team) noexcept nogil:
    cdef DropoutJob job = (<DropoutJob*>context)[0]
    cdef Span spans = share(ceil_div(job.count, KEY_SPAN), team.rank, team.size)
    cdef Py_ssize_t number, i
    for number in range(spans.start, spans.stop):
        i = number * KEY_SPAN
        drop_span(
            job.dropout, fold_in(job.key, number), 0, job.x + i, job.y + i,
            min(<Py_ssize_t>KEY_SPAN, job.count - i),
        )


def dropout(cnp.ndarray x not None, out, double p, uint64_t key):
    """Apply the mask that `key` gives. This is both the forward and the backward pass."""
    cdef DropoutJob job
    job.dropout, job.key, job.count = dropout_of(p), key, cnp.PyArray_SIZE(x)
    job.x = <float*>checked_data(x, cnp.NPY_FLOAT32, job.count, "x")
    job.y = <float*>checked_data(out, cnp.NPY_FLOAT32, job.count, "out")
    launch(dropout_task, &job, job.count / (800.0 * LANES))


cdef struct StepJob:
    Step step
    float* weights
    const float* gradient
    float* first
    float* second
    Py_ssize_t count


cdef void step_task(void* context, Team* team) noexcept nogil:
    cdef StepJob* job = <StepJob*>context
    cdef Span lines = share(ceil_div(job.count, 16), team.rank, team.size)
    cdef Py_ssize_t i = 16 * lines.start, stop = min(job.count, 16 * lines.stop)
    update(job.step, job.weights + i, job.gradient + i, job.first + i, job.second + i, stop - i)


def step(
    cnp.ndarray param not None, grad, first, second, str rule, double number, double lr, double l2,
    double beta_1, double beta_2=0, double eps=0,
):
    """Take step `number` of an update rule in place. `first` and `second` hold its state."""
    cdef StepJob job
    job.step = step_of(Hyperparameters(rule_named(rule), lr, beta_1, beta_2, eps, 0), number)
    job.step.l2, job.count = l2, cnp.PyArray_SIZE(param)
    job.weights = <float*>checked_data(param, cnp.NPY_FLOAT32, job.count, "param")
    job.gradient = <float*>checked_data(grad, cnp.NPY_FLOAT32, job.count, "grad")
    job.first = <float*>checked_data(first, cnp.NPY_FLOAT32, job.count, "The state")
    job.second = <float*>checked_data(second, cnp.NPY_FLOAT32, job.count, "The state")
    launch(step_task, &job, job.count / (2500.0 if job.step.rule == ADAM else 6000.0))
