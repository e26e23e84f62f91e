"""Chooses which of training's products take the mixed-precision kernel.

The kernel changes the bits, so the choice cannot be left to each thread's block as that of the
float32 kernels is. It is made for a whole product, from its shape and its share of zeros.
"""

import functools

cimport numpy as cnp
from cpython.time cimport perf_counter_ns

from fastnn._core.arrays.strided cimport Window, read_floats
from fastnn._core.gemm.gemm cimport Gemm, count_panels, gemm, gemm_of, operand, scratch_bytes
from fastnn._core.nn.activations cimport RELU
from fastnn._core.nn.dataset cimport DatasetView
from fastnn._core.nn.network cimport Layer, Net
from fastnn._core.runtime.buffers cimport aligned_empty
from fastnn._core.runtime.team cimport span

cnp.import_array()

cdef enum:
    SIDE = 240  # of the product that is timed
    ROUNDS = 21
    SAMPLE_ROWS = 32
    SAMPLE_COLUMNS = 256

cdef double LEAST_SPEEDUP = 1.15
cdef double LEAST_DENSITY = 0.7  # below it, float32 gains as much by skipping zeros


@functools.cache
def mixed_speedup():
    """Of a product on one core. It is timed, since no flag of a CPU tells it."""
    cdef cnp.npy_intp floats = 2 * SIDE * SIDE, n_bytes = scratch_bytes(True)
    cdef cnp.ndarray values = aligned_empty(1, &floats, cnp.NPY_FLOAT32)
    cdef cnp.ndarray scratch = aligned_empty(1, &n_bytes, cnp.NPY_UINT8)
    cdef float* x = <float*>values.data
    cdef Gemm args = gemm_of(operand(x, SIDE, 1), operand(x, SIDE, 1), SIDE, SIDE)
    args.b_is_padded, args.c, args.c_stride = True, x + SIDE * SIDE, SIDE
    values.fill(1)
    ratios, times = [], [0, 0]
    for _round in range(ROUNDS):
        for mixed in (False, True):
            args.mixed, start = mixed, perf_counter_ns()
            gemm(&args, span(0, SIDE), span(0, count_panels(SIDE)), scratch.data)
            times[mixed] = max(1, perf_counter_ns() - start)
        ratios.append(times[False] / times[True])
    return sorted(ratios)[ROUNDS // 2]  # not the best times: a virtual machine's clock can stall


def mixed_pays():
    return mixed_speedup() >= LEAST_SPEEDUP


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
    """The terms are the costs of rounding b and a and of scaling the sums, over the gain."""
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
        layer.mixed_gradient = repays(inputs, layer.inputs, rows, layer.units)
