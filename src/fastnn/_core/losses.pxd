# The output layer, a band of rows at a time: its link function, its loss, and the gradient.

from libc.math cimport INFINITY

from fastnn._core.partition cimport Grid, row_of
from fastnn._core.simd cimport (
    LANES, ceil_div, lane_numbers, load, load_upto, lowest_bit, muladd, splat, store, transpose,
    usplat, vec, vmax, vmin, where_below, where_less,
)
from fastnn._core.vmath cimport vabs, vexp, vlog, vlogistic, vsoftplus, with_sign

cdef enum Loss:  # in the order of network.LOSSES
    SOFTMAX_LOG
    LOGISTIC_LOG
    SQUARED
    ABSOLUTE
    POISSON


cdef struct Band:  # up to LANES padded rows, so that what there is one of in a row fills a vector
    Grid logits
    Grid out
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
    return vexp(z) if loss == POISSON else z


cdef inline vec link_slope(Loss loss, vec z) noexcept nogil:
    """For the regression losses."""
    return vexp(z) if loss == POISSON else splat(1)


cdef inline vec fold_rows(vec* rows, bint largest) noexcept nogil:
    """Lane i gets the sum, or the largest, of the lanes of rows[i]."""
    cdef int level, i, half
    transpose(rows)
    for level in range(1, lowest_bit(LANES) + 1):
        half = LANES >> level
        for i in range(half):
            rows[i] = vmax(rows[i], rows[i + half]) if largest else rows[i] + rows[i + half]
    return rows[0]


cdef inline vec exponentiate(Band band, float* largest) noexcept nogil:
    """Store exp(logit - its row's largest) in `out`, and return each row's sum."""
    cdef vec rows[LANES]
    cdef vec value, folded
    cdef Py_ssize_t i, j, n = band.units, last = (n - 1) // LANES * LANES
    cdef const float* z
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
    Band band, const Py_ssize_t* labels, const float* weights, bint clip
) noexcept nogil:
    """Store the weighted gradients in `out`, and return each row's loss."""
    cdef float largest[LANES]
    cdef float shares[LANES]
    cdef float margins[LANES]
    cdef vec hit, totals = exponentiate(band, largest)
    cdef Py_ssize_t i, j
    cdef float* out
    store(shares, load_upto(weights, band.rows) / totals)
    for i in range(band.rows):
        margins[i], out = largest[i] - row_of(band.logits, i)[labels[i]], row_of(band.out, i)
        for j in range(ceil_div(band.units, LANES)):
            hit = where_below(
                lane_numbers() ^ usplat(labels[i] - j * LANES), usplat(1), splat(-weights[i]),
                splat(0),
            )
            store(out + j * LANES, muladd(load(out + j * LANES), splat(shares[i]), hit))
    return clipped(vlog(totals) + load_upto(margins, band.rows), clip)


cdef inline vec elementwise_loss(Loss loss, vec logit, vec y, bint clip, vec* slope) noexcept nogil:
    cdef vec error = link(loss, logit) - y
    slope[0] = error
    if loss == LOGISTIC_LOG:
        return clipped(vsoftplus(logit * (splat(1) - y - y)), clip)
    if loss == POISSON:
        return muladd(y, vlog(vmax(splat(1e-37), y)) - logit, error)
    if loss == ABSOLUTE:
        slope[0] = where_less(splat(0), vabs(error), with_sign(splat(1), error), splat(0))
        return vabs(error)
    return splat(0.5) * error * error


cdef inline vec elementwise_losses(
    Loss loss, Band band, const float** targets, const float* weights, bint clip
) noexcept nogil:
    """As `softmax_losses`, for the losses that treat each output alone."""
    cdef vec rows[LANES]
    cdef vec term, slope
    cdef Py_ssize_t i, j, left
    for i in range(<int>LANES):
        rows[i] = splat(0)
    for i in range(band.rows):
        for j in range(ceil_div(band.units, LANES)):
            left = band.units - j * LANES
            term = elementwise_loss(
                loss, load(row_of(band.logits, i) + j * LANES),
                load_upto(targets[i] + j * LANES, left), clip, &slope,
            )
            slope = first_lanes(left, splat(weights[i]) * slope, splat(0))
            store(row_of(band.out, i) + j * LANES, slope)
            rows[i] += first_lanes(left, term, splat(0))
    return fold_rows(rows, False)
