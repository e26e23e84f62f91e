# Hidden activations, with dropout. The forward pass stores each derivative, so the backward pass
# is one multiplication. ReLU's derivative is read from its output instead. To add an activation,
# extend Activation, `activations_by_name` and `activate`.

from libc.math cimport NAN
from libc.stdint cimport uint64_t

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.nn.dropout cimport Dropout, drop
from fastnn._core.nn.partition cimport ThreadBlock
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport LANES, load, muladd, splat, store, vec, vmax, where_less
from fastnn._core.runtime.vmath cimport normal_cdf, vlogistic, vtanh

cdef enum Activation:
    IDENTITY
    RELU
    LEAKY_RELU
    LOGISTIC
    TANH
    GELU
    SILU


cdef inline dict activations_by_name():
    return {
        "identity": IDENTITY, "relu": RELU, "leaky_relu": LEAKY_RELU, "logistic": LOGISTIC,
        "tanh": TANH, "gelu": GELU, "silu": SILU,
    }


cdef inline vec activate(Activation kind, vec x, vec* derivative) noexcept nogil:
    """Return f(x), and set the derivative f'(x)."""
    cdef vec y, density
    if kind == RELU:
        return vmax(splat(0), x)
    if kind == LEAKY_RELU:
        derivative[0] = where_less(splat(0), x, splat(1), splat(0.01))
        return derivative[0] * x
    if kind == LOGISTIC:
        y = vlogistic(x)
        derivative[0] = y * (splat(1) - y)
        return y
    if kind == TANH:
        y = vtanh(x)
        derivative[0] = muladd(-y, y, splat(1))
        return y
    if kind == GELU:
        y = normal_cdf(x, &density)
        derivative[0] = muladd(x, density, y)
        return x * y
    if kind == SILU:
        y = vlogistic(x)
        derivative[0] = y * muladd(x, splat(1) - y, splat(1))
        return x * y
    derivative[0] = splat(1)
    return x if kind == IDENTITY else splat(NAN)


cdef inline void activate_rows(
    Activation kind, Dropout dropout, uint64_t key, Py_ssize_t first_row, MatrixView values,
    MatrixView derivatives, ThreadBlock block,
) noexcept nogil:
    cdef Py_ssize_t row, j
    cdef uint64_t row_key
    cdef vec y, kept, derivative = splat(0)
    for row in range(block.rows.start, block.rows.stop):
        row_key, j = fold_in(key, first_row + row), block.columns.start
        while j < block.columns.stop:
            y = activate(kind, load(row_of(values, row) + j), &derivative)
            if dropout.threshold:
                kept = drop(dropout, row_key, j, splat(1))
                y, derivative = y * kept, derivative * kept
            store(row_of(values, row) + j, y)
            if kind != RELU and derivatives.data:
                store(row_of(derivatives, row) + j, derivative)
            j += LANES


cdef inline void activation_forward(
    Activation kind, Dropout dropout, uint64_t key, Py_ssize_t first_row, MatrixView values,
    MatrixView derivatives, const ThreadBlock* block,
) noexcept nogil:
    """Activate padded rows in place. In prediction, `derivatives.data` is NULL."""
    if kind == RELU:  # as a constant, since testing `kind` costs as much as ReLU does
        activate_rows(RELU, dropout, key, first_row, values, derivatives, block[0])
    else:
        activate_rows(kind, dropout, key, first_row, values, derivatives, block[0])


cdef inline void activation_backward(
    Activation kind, Dropout dropout, MatrixView deltas, MatrixView values, MatrixView derivatives,
    ThreadBlock block,
) noexcept nogil:
    cdef Py_ssize_t row, j
    cdef vec derivative
    for row in range(block.rows.start, block.rows.stop):
        j = block.columns.start
        while j < block.columns.stop:
            derivative = (
                where_less(splat(0), load(row_of(values, row) + j), splat(dropout.gain), splat(0))
                if kind == RELU else load(row_of(derivatives, row) + j)
            )
            store(row_of(deltas, row) + j, load(row_of(deltas, row) + j) * derivative)
            j += LANES
