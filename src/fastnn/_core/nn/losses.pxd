# The output layer, a band of rows at a time: its link function, its loss, and the gradient.
# A new loss is added to Loss, `losses_by_name`, `elementwise_loss` and perhaps `has_log_link`.

from libc.math cimport INFINITY, NAN

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, lane_numbers, load, load_floats, load_upto, lowest_bit, muladd, real, splat,
    store, transpose, usplat, vec, vmax, vmin, where_below, where_less,
)
from fastnn._core.runtime.vmath cimport vabs, vexp, vlog, vlogistic, vsoftplus, with_sign

cdef enum Loss:
    SOFTMAX_LOG
    LOGISTIC_LOG
    SQUARED
    ABSOLUTE
    HUBER
    QUANTILE
    POISSON
    GAMMA
    TWEEDIE
    CUSTOM  # a Python function, which training.pyx calls


cdef inline dict losses_by_name():
    return {
        "softmax_log": SOFTMAX_LOG, "logistic_log": LOGISTIC_LOG, "squared_error": SQUARED,
        "absolute_error": ABSOLUTE, "huber": HUBER, "quantile": QUANTILE, "poisson": POISSON,
        "gamma": GAMMA, "tweedie": TWEEDIE, "custom": CUSTOM,
    }


cdef inline bint has_log_link(Loss loss) noexcept nogil:
    return loss == POISSON or loss == GAMMA or loss == TWEEDIE


cdef struct Band:  # up to LANES padded rows, so that what there is one of in a row fills a vector
    MatrixView logits
    MatrixView out
    Py_ssize_t rows
    Py_ssize_t units


cdef inline vec first_lanes(Py_ssize_t n, vec x, vec others) noexcept nogil:
    return where_below(lane_numbers(), usplat(min(n, <Py_ssize_t>LANES)), x, others)


cdef inline vec clipped(vec loss, bint clip) noexcept nogil:
    """The log loss of a probability that is kept within float32's epsilon of 0 and 1."""
    return vmin(splat(15.942385), vmax(splat(1.1920930e-07), loss)) if clip else loss


cdef inline vec link(Loss loss, vec z) noexcept nogil:
    """The prediction for a logit, under any loss but softmax's."""
    if loss == LOGISTIC_LOG:
        return vlogistic(z)
    return vexp(z) if has_log_link(loss) else z


cdef inline vec link_derivative(Loss loss, vec z) noexcept nogil:
    """For the regression losses."""
    return vexp(z) if has_log_link(loss) else splat(1)


cdef inline vec fold_rows(vec* rows, bint largest) noexcept nogil:
    """Lane i gets the sum, or the largest, of the lanes of rows[i]."""
    cdef int level, i, half
    transpose(rows)
    for level in range(1, lowest_bit(LANES) + 1):
        half = LANES >> level
        for i in range(half):
            rows[i] = vmax(rows[i], rows[i + half]) if largest else rows[i] + rows[i + half]
    return rows[0]


cdef inline vec exponentiate(Band band, real* largest) noexcept nogil:
    """Store exp(logit - its row's largest) in `out`, and return each row's sum."""
    cdef vec rows[LANES]
    cdef vec value, folded
    cdef Py_ssize_t i, j, n = band.units, last = (n - 1) // LANES * LANES
    cdef const real* z
    for i in range(<int>LANES):
        z = row_of(band.logits, i if i < band.rows else 0)
        folded = first_lanes(n - last, load(z + last), splat(-INFINITY))
        for j in range(last // LANES):
            folded = vmax(folded, load(z + j * LANES))
        rows[i] = folded
    store(largest, fold_rows(rows, True))
    for i in range(band.rows):
        z = row_of(band.logits, i)
        folded = first_lanes(n - last, vexp(load(z + last) - splat(largest[i])), splat(0))
        store(row_of(band.out, i) + last, folded)
        for j in range(last // LANES):
            value = vexp(load(z + j * LANES) - splat(largest[i]))
            store(row_of(band.out, i) + j * LANES, value)
            folded += value
        rows[i] = folded
    return fold_rows(rows, False)


cdef inline vec softmax_losses(
    Band band, const Py_ssize_t* labels, const real* row_weights, bint clip
) noexcept nogil:
    """Store the weighted gradients in `out`, and return each row's loss."""
    cdef real largest[LANES]
    cdef real shares[LANES]
    cdef real margins[LANES]
    cdef vec hit, totals = exponentiate(band, largest)
    cdef Py_ssize_t i, j
    cdef real* out
    store(shares, load_upto(row_weights, band.rows) / totals)
    for i in range(band.rows):
        margins[i], out = largest[i] - row_of(band.logits, i)[labels[i]], row_of(band.out, i)
        for j in range(ceil_div(band.units, LANES)):
            hit = where_below(
                lane_numbers() ^ usplat(labels[i] - j * LANES), usplat(1), splat(-row_weights[i]),
                splat(0),
            )
            store(out + j * LANES, muladd(load(out + j * LANES), splat(shares[i]), hit))
    return clipped(vlog(totals) + load_upto(margins, band.rows), clip)


cdef inline vec elementwise_loss(
    Loss loss, vec parameter, vec z, vec y, bint clip, vec* derivative
) noexcept nogil:
    """Return the loss of the logit z for the target y, and set its derivative in z."""
    cdef vec error = link(loss, z) - y, zero = splat(0), one = splat(1), low, high, rising, falling
    derivative[0] = error
    if loss == SQUARED:
        return splat(0.5) * error * error
    if loss == LOGISTIC_LOG:
        return clipped(vsoftplus(z * (one - y - y)), clip)
    if loss == ABSOLUTE:
        derivative[0] = where_less(zero, vabs(error), with_sign(one, error), zero)
        return vabs(error)
    if loss == HUBER:  # the parameter is delta
        derivative[0] = vmin(parameter, vmax(-parameter, error))
        return derivative[0] * muladd(splat(-0.5), derivative[0], error)
    if loss == QUANTILE:  # the pinball loss; the parameter is the level
        derivative[0] = where_less(error, zero, -parameter, one - parameter)
        return derivative[0] * error
    # The rest are half deviances, for the mean m = exp(z):
    #     Poisson   y log(y / m) - y + m
    #     gamma     log(m / y) + y / m - 1
    #     Tweedie   y^(2-p) / ((1-p) (2-p)) - y m^(1-p) / (1-p) + m^(2-p) / (2-p)
    cdef vec log_y = vlog(vmax(splat(1e-37), y))
    if loss == POISSON:
        return muladd(y, log_y - z, error)
    if loss == GAMMA:
        derivative[0] = one - vexp(log_y - z)
        return z - log_y - derivative[0]
    if loss == TWEEDIE:  # the parameter is the power p, which is not 1 or 2
        low, high = one - parameter, splat(2) - parameter
        rising, falling = vexp(high * z), y * vexp(low * z)
        derivative[0] = rising - falling
        return (
            where_less(zero, y, vexp(high * log_y), zero) / low + rising
        ) / high - falling / low
    derivative[0] = splat(NAN)
    return derivative[0]


cdef inline vec elementwise_losses(
    Loss loss, const float* parameters, Band band, const float** targets, const real* row_weights,
    bint clip,
) noexcept nogil:
    """As `softmax_losses`, for the losses that treat each output alone."""
    cdef vec rows[LANES]
    cdef vec term, derivative
    cdef Py_ssize_t i, j, left
    for i in range(<int>LANES):
        rows[i] = splat(0)
    for i in range(band.rows):
        for j in range(ceil_div(band.units, LANES)):
            left = band.units - j * LANES
            term = elementwise_loss(
                loss, load_floats(parameters + j * LANES, left) if parameters else splat(NAN),
                load(row_of(band.logits, i) + j * LANES), load_floats(targets[i] + j * LANES, left),
                clip, &derivative,
            )
            derivative = first_lanes(left, splat(row_weights[i]) * derivative, splat(0))
            store(row_of(band.out, i) + j * LANES, derivative)
            rows[i] += first_lanes(left, term, splat(0))
    return fold_rows(rows, False)
