"""The multilayer perceptron's layers, as a checked view of a model's arrays."""

import numpy as np

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from fastnn._core.arrays.matrix_view cimport MatrixView, padded_stride
from fastnn._core.nn.activations cimport activations_by_name
from fastnn._core.nn.dataset cimport DatasetView
from fastnn._core.nn.dropout cimport dropout_of
from fastnn._core.nn.losses cimport LOGISTIC_LOG, SOFTMAX_LOG, Loss, has_log_link, losses_by_name
from fastnn._core.runtime.simd cimport LANES, round_up

cnp.import_array()

BATCH_NORM_EPS = 1e-5
cdef dict ACTIVATIONS = activations_by_name(), LOSSES = losses_by_name()


def stride_for(Py_ssize_t columns):
    """The row stride, in floats, of a matrix that is to be trained."""
    return padded_stride(columns)


def link_of(loss):
    """The function from logits to predictions under this loss."""
    cdef Loss kind = named(LOSSES, loss, "loss")
    if kind == SOFTMAX_LOG or kind == LOGISTIC_LOG:
        return "softmax" if kind == SOFTMAX_LOG else "logistic"
    return "exp" if has_log_link(kind) else "identity"


cdef class NetworkView:
    """A checked view of a model's arrays. Those that are not rows of `dtype` are converted.

    `norms` is empty, or the lists of BatchNorm's scales, offsets, means and variances.
    `loss` is a name, or None for the hidden layers alone, the last of which is activated too.
    `loss_parameters` is None, or has a value for each output.
    `dropout` is empty, or the rate at each layer's input.
    `dtype` is the precision of prediction. A float64 network cannot be trained.
    `mixed` lets training's products use 16-bit operands, where that is faster.
    """

    def __cinit__(
        self, coefs, intercepts, norms, activation, loss, loss_parameters=None, dropout=(),
        int frozen=0, dtype=None, bint mixed=False,
    ):
        cdef int i, n_layers = len(coefs), hidden = n_layers - (loss is not None)
        cdef Layer* layer
        cdef cnp.ndarray weights
        if n_layers == 0 or len(intercepts) != n_layers:
            raise ValueError("coefs_ and intercepts_ must each have one array for each layer.")
        for arrays in norms:
            if len(arrays) != hidden:
                raise ValueError("BatchNorm's attributes must have an array for each hidden layer.")
        if not 0 <= frozen < n_layers:
            raise ValueError(f"{frozen} of {n_layers} layers cannot be frozen.")
        cdef int typenum = cnp.NPY_FLOAT32 if dtype is None else np.dtype(dtype).num
        if typenum != cnp.NPY_FLOAT32 and typenum != cnp.NPY_FLOAT64:
            raise ValueError(f"dtype must be float32 or float64, got {dtype!r}.")
        self.arrays, self.net.float64 = [], typenum == cnp.NPY_FLOAT64
        self.net.hidden, self.net.frozen, self.net.mixed = hidden, frozen, mixed
        self.net.activation = named(ACTIVATIONS, activation, "activation")
        if loss is not None:
            self.net.loss = named(LOSSES, loss, "loss")
        self.net.layers, self.net.n_layers = <Layer*>PyMem_Calloc(n_layers, sizeof(Layer)), n_layers
        if not self.net.layers:
            raise MemoryError
        for i in range(n_layers):
            layer = self.net.layers + i
            layer.float32_weights = not self.net.float64 or has_type(coefs[i], cnp.NPY_FLOAT32)
            weights = as_rows(self, coefs[i], cnp.NPY_FLOAT32 if layer.float32_weights else typenum)
            if weights.ndim != 2 or cnp.PyArray_SIZE(weights) == 0 or (
                i and weights.shape[0] != self.net.layers[i - 1].units
            ):
                raise ValueError(f"coefs_[{i}] cannot have shape {(<object>weights).shape}.")
            layer.inputs, layer.units = weights.shape[0], weights.shape[1]
            layer.weights = MatrixView(
                <float*>weights.data, weights.strides[0] // cnp.PyArray_ITEMSIZE(weights)
            )
            layer.bias = vector(self, intercepts, i, layer.units, "intercepts_")
            layer.input_dropout = dropout_of(dropout[i] if dropout else 0)
            if norms and i < hidden:
                layer.scale = vector(self, norms[0], i, layer.units, "bn_scales_")
                layer.offset = vector(self, norms[1], i, layer.units, "bn_offsets_")
                layer.running_mean = vector(self, norms[2], i, layer.units, "bn_means_")
                layer.running_variance = vector(self, norms[3], i, layer.units, "bn_variances_")
                layer.norm_eps = BATCH_NORM_EPS
        if loss_parameters is not None:
            self.net.loss_parameters = vector(
                self, [loss_parameters], 0, self.net.layers[n_layers - 1].units, "loss_parameters"
            )

    def __dealloc__(self):
        PyMem_Free(self.net.layers)

    cdef check(self, const DatasetView* source, bint needs_targets):
        cdef Py_ssize_t inputs = self.net.layers[0].inputs
        cdef Py_ssize_t outputs = self.net.layers[self.net.n_layers - 1].units
        if source.features != inputs:
            raise ValueError(f"X has {source.features} features, but coefs_[0] has {inputs} rows.")
        if self.net.float64 and needs_targets:
            raise ValueError("A float64 network takes no targets.")
        if needs_targets and self.net.hidden == self.net.n_layers:
            raise ValueError("A network without a loss takes no targets.")
        if needs_targets and not (
            source.labels != NULL and source.classes <= outputs if self.net.loss == SOFTMAX_LOG
            else source.targets != NULL and source.outputs == outputs
        ):
            raise ValueError(f"y does not match the {outputs} outputs of the network.")


cdef named(dict known, name, str kind):
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"{kind} must be one of {tuple(known)}, got {name!r}.")
    return known[name]


cdef inline bint has_type(values, int typenum) noexcept:
    return cnp.PyArray_Check(values) and cnp.PyArray_TYPE(<cnp.ndarray>values) == typenum


cdef cnp.ndarray as_rows(NetworkView owner, values, int typenum):
    cdef cnp.ndarray array = <cnp.ndarray>values
    if not (
        has_type(values, typenum)
        and cnp.PyArray_ISBEHAVED_RO(array)
        and array.ndim > 0
        and array.strides[array.ndim - 1] == cnp.PyArray_ITEMSIZE(array)
    ):
        array = cnp.PyArray_FROM_OTF(
            values, typenum, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
        )
    owner.arrays.append(array)
    return array


cdef float* vector(NetworkView owner, arrays, int i, Py_ssize_t size, str name) except NULL:
    cdef int typenum = cnp.NPY_FLOAT64 if owner.net.float64 else cnp.NPY_FLOAT32
    cdef cnp.ndarray array = as_rows(owner, arrays[i], typenum)
    if array.ndim != 1 or array.shape[0] != size:
        raise ValueError(f"{name}[{i}] must have shape ({size},), got {(<object>array).shape}.")
    return <float*>array.data


cdef double microseconds_per_row(const Net* net, const DatasetView* source) noexcept:
    """At 6,000 vector operations a microsecond."""
    cdef double operations = 0, inputs
    cdef int i
    for i in range(net.n_layers):
        inputs = net.layers[i].inputs
        if i == 0 and source.as_lists:
            inputs = 4.0 * source.values.columns / source.rows
        operations += (inputs + 16) * round_up(net.layers[i].units, LANES) / LANES
    return operations * (2 if net.float64 else 1) / 6000
