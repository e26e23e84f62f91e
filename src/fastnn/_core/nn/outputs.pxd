# What prediction returns for a block's logits, in either precision.

from libc.string cimport memcpy, memset

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.nn.dataset cimport all_finite
from fastnn._core.nn.losses cimport SOFTMAX_LOG, Band, Loss, exponentiate, link, link_derivative
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, first_lane, load, real, splat, store, store_upto,
)
from fastnn._core.runtime.vmath cimport vlogistic

cdef enum Output:
    LOGITS
    LINKED  # probabilities, or a regressor's prediction
    PAIRS  # both classes' probabilities, from one logit
    ARGMAX
    INPUT_GRADIENT

cdef enum Outcome:
    FINITE
    BAD_INPUT
    BAD_OUTPUT


cdef struct Destination:
    Output output
    char* data
    Py_ssize_t row_step  # in bytes


cdef inline void write_softmax(Band band, real* out) noexcept nogil:
    cdef real largest[LANES]
    cdef real totals[LANES]
    cdef Py_ssize_t i, j, n = band.units
    store(totals, exponentiate(band, largest))
    for i in range(band.rows):
        for j in range(ceil_div(n, LANES)):
            store_upto(
                out + i * n + j * LANES, load(row_of(band.out, i) + j * LANES) / splat(totals[i]),
                n - j * LANES,
            )


cdef inline Py_ssize_t argmax(const real* z, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j, best = 0
    cdef real largest = z[0]
    for j in range(1, n):
        best = j if z[j] > largest else best
        largest = z[j] if z[j] > largest else largest
    return best


cdef inline bint write_band(Loss loss, Band band, Destination out) noexcept nogil:
    """False if an output is not finite."""
    cdef Py_ssize_t i, j, n = band.units
    cdef real* z
    cdef real* row
    cdef bint finite = True
    for i in range(band.rows):
        z, row = row_of(band.logits, i), <real*>(out.data + i * out.row_step)
        finite &= all_finite(z, n)
        if out.output == PAIRS:
            row[0], row[1] = first_lane(vlogistic(-load(z))), first_lane(vlogistic(load(z)))
        elif out.output == ARGMAX:
            (<Py_ssize_t*>row)[0] = argmax(z, n)
        elif out.output == LOGITS:
            memcpy(row, z, n * sizeof(real))
        elif out.output == LINKED and loss != SOFTMAX_LOG:
            for j in range(ceil_div(n, LANES)):
                store_upto(row + j * LANES, link(loss, load(z + j * LANES)), n - j * LANES)
    if out.output == LINKED and loss == SOFTMAX_LOG:
        write_softmax(band, <real*>out.data)
    elif out.output == LINKED:
        finite &= all_finite(<real*>out.data, band.rows * n)
    return finite


cdef inline Outcome write_outputs(
    Loss loss, MatrixView logits, MatrixView scratch, Py_ssize_t rows, Py_ssize_t units,
    Destination out,
) noexcept nogil:
    """Any output but the input gradient. `scratch` has the shape of the logits."""
    cdef Band band = Band(logits, scratch, 0, units)
    cdef bint finite = True
    while rows > 0:
        band.rows = min(<Py_ssize_t>LANES, rows)
        finite &= write_band(loss, band, out)
        band.logits = MatrixView(row_of(band.logits, band.rows), logits.stride)
        out.data, rows = out.data + band.rows * out.row_step, rows - band.rows
    return FINITE if finite else BAD_OUTPUT


cdef inline void seed_deltas(
    Loss loss, MatrixView logits, MatrixView deltas, Py_ssize_t rows, Py_ssize_t unit
) noexcept nogil:
    """The gradient of one output in the logits, from which a backward pass starts."""
    cdef Py_ssize_t i
    memset(deltas.data, 0, rows * deltas.stride * sizeof(real))
    for i in range(rows):
        row_of(deltas, i)[unit] = first_lane(link_derivative(loss, splat(row_of(logits, i)[unit])))


cdef inline void write_input_gradient(
    MatrixView gradient, Py_ssize_t rows, Py_ssize_t features, Py_ssize_t unit, Destination out
) noexcept nogil:
    cdef Py_ssize_t i, n_bytes = features * sizeof(real)
    for i in range(rows):
        memcpy(out.data + i * out.row_step + unit * n_bytes, row_of(gradient, i), n_bytes)
