from fastnn._core.nn.network cimport Net
from fastnn._core.nn.optimizers cimport Step
from fastnn._core.nn.passes cimport ThreadContext


cdef struct UpdatePlan:  # what becomes of one block's gradient
    Step step
    # The optimiser's state and the summed gradient lie so many floats after each parameter.
    Py_ssize_t first_state
    Py_ssize_t second_state
    Py_ssize_t gradient
    bint accumulates  # add it to the summed gradient
    bint zeroes_gradient  # ... which this block is the first part of
    bint applies  # take the step
    bint touched_only  # skip first-layer rows whose inputs are all zero
    double* squares  # sums of squared weights, by layer, panel and row; or NULL
    double squares_scale


cdef Py_ssize_t count_squares(const Net* net, bint touched_only) noexcept nogil
# If the rows are split, the gradients over this thread's parts of them. A barrier must follow.
cdef void partial_gradients(const ThreadContext* ctx) noexcept nogil
# Compute every parameter's gradient from the deltas, and use each piece while it is in cache.
# Returns when the whole team has done so.
cdef void update_parameters(const ThreadContext* ctx, const UpdatePlan* plan) noexcept nogil
