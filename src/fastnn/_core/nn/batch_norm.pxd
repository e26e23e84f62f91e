from libc.math cimport sqrt

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of
from fastnn._core.nn.partition cimport ThreadBlock
from fastnn._core.runtime.simd cimport real
from fastnn._core.runtime.team cimport Team


cdef struct Norm:  # one BatchNorm layer; each array has a value per column
    const real* scale
    const real* offset
    real* running_mean  # may be NULL in training
    real* running_variance
    double momentum
    double eps
    bint training
    # Written by the forward pass for the backward one; may be NULL if that is never called.
    double* mean
    double* inverse_std
    # Written by the backward pass.
    float* scale_gradient
    float* offset_gradient
    # Two rows of sums for each group of rows. The stride is a whole number of vectors, and the
    # statistics above are as long.
    double* partials
    Py_ssize_t partials_stride


# Each member of the team calls these with its own block. `y` must not be `x`, but `dx` may be `dy`.
cdef void batch_norm_forward(
    const Norm* norm, MatrixView x, MatrixView y, const ThreadBlock* block, Team* team
) noexcept nogil
cdef void batch_norm_backward(
    const Norm* norm, MatrixView x, MatrixView dy, MatrixView dx, const ThreadBlock* block,
    Team* team,
) noexcept nogil


cdef inline void batch_norm_forward64(
    const Norm* norm, MatrixView x, MatrixView y, const ThreadBlock* block
) noexcept nogil:
    """For one thread that predicts in float64. It leaves the derivative in `inverse_std`."""
    cdef double* gain = norm.inverse_std
    cdef Py_ssize_t i, j
    for j in range(block.columns.stop):
        gain[j] = norm.scale[j] / sqrt(norm.running_variance[j] + norm.eps)
    for i in range(block.rows.stop):
        for j in range(block.columns.stop):
            row_of(y, i)[j] = (row_of(x, i)[j] - norm.running_mean[j]) * gain[j] + norm.offset[j]


cdef inline void batch_norm_backward64(
    const Norm* norm, MatrixView deltas, const ThreadBlock* block
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(block.rows.stop):
        for j in range(block.columns.stop):
            row_of(deltas, i)[j] *= norm.inverse_std[j]
