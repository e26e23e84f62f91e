# The update rules, for `ops` and the training step alike.

from libc.math cimport pow, sqrt

from fastnn._core.simd cimport LANES, load_upto, muladd, splat, store_upto, vec, vsqrt, where_less

cdef enum Rule:
    DESCENT  # no momentum, and so no state
    MOMENTUM
    NESTEROV
    ADAM


cdef struct Step:
    Rule rule
    float rate
    float l1
    float l2
    float decay  # the momentum, or Adam's beta_1
    float gain  # 1 - beta_1
    float square_decay
    float square_gain
    float epsilon


cdef inline Step step_of(
    Rule rule, double rate, double decay, double square_decay, double epsilon, double number
) noexcept nogil:
    """Step `number`, counted from 1. Adam's bias correction goes into the rate."""
    cdef Step step
    if rule == ADAM:
        rate *= sqrt(1 - pow(square_decay, number)) / (1 - pow(decay, number))
    step.rule, step.rate, step.l1, step.l2, step.epsilon = rule, rate, 0, 0, epsilon
    step.decay, step.gain = decay, 1 - decay
    step.square_decay, step.square_gain = square_decay, 1 - square_decay
    return step


cdef inline vec update_lanes(
    Step step, Rule rule, float* weights, const float* gradient, float* first, float* second,
    Py_ssize_t n,
) noexcept nogil:
    cdef vec w = load_upto(weights, n)
    cdef vec g = muladd(splat(step.l2), w, load_upto(gradient, n))
    if step.l1:
        g = where_less(splat(0), w, g + splat(step.l1), g)
        g = where_less(w, splat(0), g - splat(step.l1), g)
    cdef vec descent = splat(-step.rate) * g, change = descent, mean, square
    if rule == ADAM:
        mean = muladd(splat(step.decay), load_upto(first, n), splat(step.gain) * g)
        square = muladd(
            splat(step.square_decay), load_upto(second, n), splat(step.square_gain) * g * g
        )
        store_upto(first, mean, n)
        store_upto(second, square, n)
        change = splat(-step.rate) * mean / (vsqrt(square) + splat(step.epsilon))
    elif rule != DESCENT:
        change = muladd(splat(step.decay), load_upto(first, n), descent)
        store_upto(first, change, n)
        if rule == NESTEROV:
            change = muladd(splat(step.decay), change, descent)
    store_upto(weights, w + change, n)
    return w


cdef inline vec update_by(
    Step step, Rule rule, float* weights, const float* gradient, float* first, float* second,
    Py_ssize_t count,
) noexcept nogil:
    cdef vec w, squares = splat(0)
    cdef Py_ssize_t j, i
    for j in range(count // LANES):
        i = j * LANES
        w = update_lanes(step, rule, weights + i, gradient + i, first + i, second + i, LANES)
        squares = muladd(w, w, squares)
    i = count // LANES * LANES
    if i < count:
        w = update_lanes(step, rule, weights + i, gradient + i, first + i, second + i, count - i)
        squares = muladd(w, w, squares)
    return squares


cdef inline vec update(
    Step step, float* weights, const float* gradient, float* first, float* second, Py_ssize_t count
) noexcept nogil:
    """Update in place. The lanes returned sum to the old weights' squares, for the L2 loss."""
    if step.rule == ADAM:
        return update_by(step, ADAM, weights, gradient, first, second, count)
    if step.rule == NESTEROV:
        return update_by(step, NESTEROV, weights, gradient, first, second, count)
    if step.rule == MOMENTUM:
        return update_by(step, MOMENTUM, weights, gradient, first, second, count)
    return update_by(step, DESCENT, weights, gradient, first, second, count)
