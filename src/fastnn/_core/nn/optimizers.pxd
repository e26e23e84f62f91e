# The update rules, for `ops` and the training step alike. To add a rule, extend
# UpdateRule, `rule_named`, `count_states` and `change_of`.

from libc.math cimport NAN, pow, sqrt

from fastnn._core.runtime.simd cimport (
    LANES, load_upto, muladd, splat, store_upto, vec, vsqrt, where_less,
)

cdef enum UpdateRule:
    DESCENT
    MOMENTUM
    NESTEROV
    ADAM


cdef inline UpdateRule rule_named(str name) except *:
    cdef tuple rules = ("descent", "momentum", "nesterov", "adam")  # in the order of UpdateRule
    cdef int i
    for i in range(len(rules)):
        if name == <str>rules[i]:
            return <UpdateRule>i
    raise ValueError(f"The core has no update rule {name!r}.")


cdef inline int count_states(UpdateRule rule) noexcept nogil:
    """How many values, at most two, a rule keeps for each parameter. They start at 0."""
    return 0 if rule == DESCENT else 2 if rule == ADAM else 1


cdef struct Hyperparameters:  # a rule and its settings
    UpdateRule rule
    double rate
    double beta_1  # or the momentum
    double beta_2
    double epsilon
    double weight_decay


cdef struct Step:  # an optimiser's constants for one step
    UpdateRule rule
    float rate
    float l1
    float l2
    float shrink  # the rate times the weight decay
    float beta_1
    float one_minus_beta_1
    float beta_2
    float one_minus_beta_2
    float epsilon


cdef inline Step step_of(Hyperparameters optimizer, double number) noexcept nogil:
    """Step `number`, counted from 1, with no L1 or L2. Adam's bias correction goes in the rate."""
    cdef double rate = optimizer.rate, beta_1 = optimizer.beta_1, beta_2 = optimizer.beta_2
    cdef Step step
    step.shrink = rate * optimizer.weight_decay
    if optimizer.rule == ADAM:
        rate *= sqrt(1 - pow(beta_2, number)) / (1 - pow(beta_1, number))
    step.rule, step.rate, step.l1, step.l2 = optimizer.rule, rate, 0, 0
    step.beta_1, step.one_minus_beta_1 = beta_1, 1 - beta_1
    step.beta_2, step.one_minus_beta_2, step.epsilon = beta_2, 1 - beta_2, optimizer.epsilon
    return step


cdef inline vec change_of(
    Step step, UpdateRule rule, vec g, vec* first, vec* second
) noexcept nogil:
    """Update the state with the gradient g, and return what to add to the parameters."""
    cdef vec descent = splat(-step.rate) * g, beta_1 = splat(step.beta_1)
    if rule == DESCENT:
        return descent
    if rule == MOMENTUM or rule == NESTEROV:  # v = beta_1 v - rate g
        first[0] = muladd(beta_1, first[0], descent)
        return first[0] if rule == MOMENTUM else muladd(beta_1, first[0], descent)
    if rule == ADAM:  # m and v are running means of g and g^2
        first[0] = muladd(beta_1, first[0], splat(step.one_minus_beta_1) * g)
        second[0] = muladd(splat(step.beta_2), second[0], splat(step.one_minus_beta_2) * g * g)
        return splat(-step.rate) * first[0] / (vsqrt(second[0]) + splat(step.epsilon))
    return splat(NAN)


cdef inline vec update_lanes(
    Step step, UpdateRule rule, float* weights, const float* gradient, float* first, float* second,
    Py_ssize_t n,
) noexcept nogil:
    """w += change_of(gradient + l2 w + l1 sign(w)) - shrink w. Returns the old w."""
    cdef vec w = load_upto(weights, n)
    cdef vec g = muladd(splat(step.l2), w, load_upto(gradient, n))
    if step.l1:
        g = where_less(splat(0), w, g + splat(step.l1), g)
        g = where_less(w, splat(0), g - splat(step.l1), g)
    cdef vec first_state = load_upto(first, n) if count_states(rule) > 0 else splat(0)
    cdef vec second_state = load_upto(second, n) if count_states(rule) > 1 else splat(0)
    cdef vec change = change_of(step, rule, g, &first_state, &second_state)
    if count_states(rule) > 0:
        store_upto(first, first_state, n)
    if count_states(rule) > 1:
        store_upto(second, second_state, n)
    if step.shrink:
        change = muladd(splat(-step.shrink), w, change)
    store_upto(weights, w + change, n)
    return w


cdef inline vec update_by(
    Step step, UpdateRule rule, float* weights, const float* gradient, float* first, float* second,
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
    """Update in place. Return the sum of the old weights' squares by lane, for the L2 penalty.

    The usual rules get loops of their own, in which the rule is a constant.
    """
    if step.rule == ADAM:
        return update_by(step, ADAM, weights, gradient, first, second, count)
    if step.rule == NESTEROV:
        return update_by(step, NESTEROV, weights, gradient, first, second, count)
    if step.rule == MOMENTUM:
        return update_by(step, MOMENTUM, weights, gradient, first, second, count)
    return update_by(step, step.rule, weights, gradient, first, second, count)
