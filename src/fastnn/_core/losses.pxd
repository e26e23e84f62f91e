# The output layer, a row at a time: its link function, its loss, and the loss's gradient.

from libc.math cimport INFINITY

from fastnn._core.simd cimport (
    LANES, ceil_div, first_lane, lane_numbers, load, load_upto, max_lanes, muladd, splat, store,
    sum_lanes, usplat, vec, vmax, vmin, where_below, where_less,
)
from fastnn._core.vmath cimport vabs, vexp, vlog, vlogistic, vsoftplus

cdef enum Loss:  # in the order of network.LOSSES
    SOFTMAX_LOG
    LOGISTIC_LOG
    SQUARED
    ABSOLUTE
    POISSON


cdef inline vec first_lanes(Py_ssize_t n, vec x, vec others) noexcept nogil:
    return where_below(lane_numbers(), usplat(min(n, <Py_ssize_t>LANES)), x, others)


cdef inline vec clipped(vec loss, bint clip) noexcept nogil:
    """The log loss of a probability that is kept within float32's epsilon of 0 and 1."""
    return vmin(splat(15.942385), vmax(splat(1.1920930e-07), loss)) if clip else loss


cdef inline vec link(Loss loss, vec z) noexcept nogil:
    """The prediction for a logit, under any loss but softmax's."""
    if loss == LOGISTIC_LOG:
        return vlogistic(z)
    return vexp(z) if loss == POISSON else z


cdef inline vec link_slope(Loss loss, vec z) noexcept nogil:
    """For the regression losses."""
    return vexp(z) if loss == POISSON else splat(1)


cdef inline vec softmax(const float* z, Py_ssize_t n, float* out, vec* largest) noexcept nogil:
    """Store exp(z - largest) in a padded row, and return its sum."""
    cdef vec top = splat(-INFINITY), total = splat(0), e
    cdef Py_ssize_t j, vectors = ceil_div(n, LANES)
    for j in range(vectors):
        top = vmax(top, first_lanes(n - j * LANES, load(z + j * LANES), top))
    top = max_lanes(top)
    for j in range(vectors):
        e = first_lanes(n - j * LANES, vexp(load(z + j * LANES) - top), splat(0))
        store(out + j * LANES, e)
        total += e
    largest[0] = top
    return sum_lanes(total)


cdef inline float softmax_loss(
    const float* z, Py_ssize_t n, Py_ssize_t label, float weight, bint clip, float* delta
) noexcept nogil:
    cdef vec largest, hit
    cdef vec total = softmax(z, n, delta, &largest)
    cdef vec share = splat(weight) / total
    cdef Py_ssize_t j
    for j in range(ceil_div(n, LANES)):
        hit = where_below(
            lane_numbers() ^ usplat(label - j * LANES), usplat(1), splat(-weight), splat(0)
        )
        store(delta + j * LANES, muladd(load(delta + j * LANES), share, hit))
    return first_lane(clipped(vlog(total) + (largest - splat(z[label])), clip))


cdef inline float elementwise_loss(
    Loss loss, const float* z, Py_ssize_t n, const float* targets, float weight, bint clip,
    float* delta,
) noexcept nogil:
    cdef vec logit, y, error, term, total = splat(0)
    cdef Py_ssize_t j, left
    for j in range(ceil_div(n, LANES)):
        left = n - j * LANES
        logit, y = load(z + j * LANES), load_upto(targets + j * LANES, left)
        error = link(loss, logit) - y
        if loss == LOGISTIC_LOG:
            term = clipped(vsoftplus(logit * (splat(1) - y - y)), clip)
        elif loss == POISSON:
            term = muladd(y, vlog(vmax(splat(1e-37), y)) - logit, error)
        elif loss == ABSOLUTE:
            term = vabs(error)
            error = where_less(
                error, splat(0), splat(-1), where_less(splat(0), error, splat(1), splat(0))
            )
        else:
            term = splat(0.5) * error * error
        store(delta + j * LANES, first_lanes(left, splat(weight) * error, splat(0)))
        total += first_lanes(left, term, splat(0))
    return first_lane(sum_lanes(total))
