from fastnn._core.arrays.matrix_view cimport MatrixView
from fastnn._core.nn.partition cimport ThreadBlock
from fastnn._core.runtime.team cimport Team


cdef struct Norm:  # one BatchNorm layer; each array has a value per column
    const float* scale
    const float* offset
    float* running_mean  # may be NULL in training
    float* running_variance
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
