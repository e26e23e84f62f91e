from fastnn._core.partition cimport Block, Grid
from fastnn._core.team cimport Team


cdef struct Norm:  # one BatchNorm layer; each array has a value per column
    const float* scale
    const float* offset
    float* running_mean  # may be NULL in training
    float* running_variance
    double momentum
    double eps
    bint training
    # Written by `forward` and read by `backward`; may be NULL if that is never called.
    double* mean
    double* inverse_std
    # Written by `backward`.
    float* scale_gradient
    float* offset_gradient
    # Two rows of sums for each group of rows. The stride is a whole number of vectors, and the
    # statistics above are as long.
    double* partials
    Py_ssize_t partials_stride


# Each member of the team calls these with its own block. `y` must not be `x`, but `dx` may be `dy`.
cdef void forward(const Norm* norm, Grid x, Grid y, const Block* block, Team* team) noexcept nogil
cdef void backward(
    const Norm* norm, Grid x, Grid dy, Grid dx, const Block* block, Team* team
) noexcept nogil
