from fastnn._core.arrays.matrix_view cimport MatrixView
from fastnn._core.nn.activations cimport Activation
from fastnn._core.nn.dataset cimport DatasetView
from fastnn._core.nn.dropout cimport Dropout
from fastnn._core.nn.losses cimport Loss
from fastnn._core.runtime.simd cimport real


cdef struct Layer:
    Py_ssize_t inputs
    Py_ssize_t units
    MatrixView weights  # inputs by units
    bint float32_weights  # a float64 network leaves them so, since they may be large
    real* bias
    real* scale  # NULL without BatchNorm
    real* offset
    real* running_mean
    real* running_variance
    double norm_eps
    Dropout input_dropout
    # Which of training's products take the mixed kernel: A W, D W' and A' D.
    bint mixed_forward
    bint mixed_backward
    bint mixed_gradient


cdef struct Net:
    Layer* layers
    int n_layers
    int hidden  # the layers with an activation: all but the last, or all if there is no loss
    int frozen  # the first layers, which training leaves as they are
    Activation activation
    Loss loss
    const float* loss_parameters  # one for each output, such as its quantile
    bint float64  # it predicts at that precision, and its layers' vectors hold doubles
    bint mixed  # training may use 16-bit operands; precision.pyx says where
    bint padded  # every array is made of whole aligned vectors


cdef class NetworkView:
    cdef Net net
    cdef list arrays
    cdef check(self, const DatasetView* source, bint needs_targets)


# A rough time for the forward pass.
cdef double microseconds_per_row(const Net* net, const DatasetView* source) noexcept
