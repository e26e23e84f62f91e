"""Chooses which of training's products take the mixed-precision kernel.

That kernel changes the result, so the choice cannot depend on a timing or on a thread's block. It
is made for a whole product, from the instruction set, the shape and the expected share of zeros.
"""

from fastnn._core.arrays.strided cimport Window, read_floats
from fastnn._core.nn.activations cimport RELU
from fastnn._core.nn.dataset cimport DatasetView
from fastnn._core.nn.network cimport Layer, Net

from fastnn._core.gemm.mixed import mixed_pays

cdef enum:
    SAMPLE_ROWS = 32
    SAMPLE_COLUMNS = 256

cdef double LEAST_DENSITY = 0.7  # below it, float32 gains as much by skipping zeros


cdef double density_of(const DatasetView* source) noexcept:
    """The share of the first layer's inputs that are not 0, from a sample."""
    cdef float values[SAMPLE_COLUMNS]
    cdef Py_ssize_t i, j, row, left, count = 0
    cdef Py_ssize_t width = min(source.features, <Py_ssize_t>SAMPLE_COLUMNS)
    if source.offset:
        return 1
    if source.starts:
        return source.values.columns / (<double>source.rows * source.features)
    for i in range(<int>SAMPLE_ROWS):
        row, left = source.rows * i // SAMPLE_ROWS, (source.features - width) * (i % 8) // 7
        read_floats(&source.values, Window(NULL, row, 1, left, width), values, 0)
        for j in range(width):
            count += values[j] != 0
    return count / <double>(SAMPLE_ROWS * width)


cdef inline bint repays(double density, double rows, double depth, double columns) noexcept:
    """The terms are the costs of rounding b and a and of scaling the sums, relative to the gain."""
    return density >= LEAST_DENSITY and 24 / rows + 16 / columns + 8 / depth <= 0.8


cdef inline double after_dropout(const Layer* layer, double density) noexcept:
    return density / layer.input_dropout.gain if layer.input_dropout.gain else 0


cdef choose_kernels(Net* net, const DatasetView* source, Py_ssize_t rows):
    cdef double inputs, deltas, active = 0.5 if net.activation == RELU else 1
    cdef Layer* layer
    cdef int i
    if not (net.mixed and mixed_pays()):
        return
    for i in range(net.n_layers):
        layer = net.layers + i
        inputs = after_dropout(layer, active if i else density_of(source))
        deltas = 1 if layer.scale or i == net.n_layers - 1 else after_dropout(layer + 1, active)
        layer.mixed_forward = repays(inputs, rows, layer.inputs, layer.units)
        layer.mixed_backward = repays(deltas, rows, layer.units, layer.inputs)
        # In float32 the gradient skips the deltas that are 0, so only the others count as gain.
        layer.mixed_gradient = repays(inputs, layer.inputs, rows, layer.units * deltas)
