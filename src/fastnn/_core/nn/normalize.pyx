"""Drivers for BatchNorm on whole arrays, whose last axis holds the features."""

cimport numpy as cnp

from fastnn._core.arrays.matrix_view cimport MatrixView, padded_stride
from fastnn._core.nn.batch_norm cimport Norm, batch_norm_backward, batch_norm_forward
from fastnn._core.nn.partition cimport ThreadBlock, count_groups, split
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.simd cimport LANES
from fastnn._core.runtime.team cimport Team, launch

cnp.import_array()


cdef struct NormJob:
    Norm norm
    Py_ssize_t rows
    Py_ssize_t columns
    MatrixView x
    MatrixView dy  # no data in the forward pass
    MatrixView out


cdef void task(void* context, Team* team) noexcept nogil:
    cdef NormJob* job = <NormJob*>context
    cdef bint few_rows = count_groups(job.rows) < team.size
    cdef ThreadBlock block = split(team, job.rows, job.columns, team.size if few_rows else 1, True)
    if job.dy.data:
        batch_norm_backward(&job.norm, job.x, job.dy, job.out, &block, team)
    else:
        batch_norm_forward(&job.norm, job.x, job.out, &block, team)


cdef float* floats(array, Py_ssize_t size, str name) except? NULL:
    return <float*>checked_data(array, cnp.NPY_FLOAT32, size, name)


cdef prepare(NormJob* job, cnp.ndarray x, gamma, out, bint training):
    if x.ndim == 0 or cnp.PyArray_SIZE(x) == 0:
        raise ValueError("x must have rows and features.")
    job.columns = x.shape[x.ndim - 1]
    job.rows = cnp.PyArray_SIZE(x) // job.columns
    job.x = MatrixView(floats(x, job.rows * job.columns, "x"), job.columns)
    job.out = MatrixView(floats(out, job.rows * job.columns, "out"), job.columns)
    job.dy = MatrixView(NULL, job.columns)
    job.norm.scale, job.norm.training = floats(gamma, job.columns, "gamma"), training
    job.norm.partials_stride = padded_stride(job.columns)


cdef run_job(NormJob* job, statistics):
    cdef Py_ssize_t stride = job.norm.partials_stride
    cdef cnp.ndarray partials = aligned_empty((2 * count_groups(job.rows), stride), cnp.NPY_FLOAT64)
    job.norm.partials = <double*>partials.data
    job.norm.mean = <double*>checked_data(statistics, cnp.NPY_FLOAT64, 2 * stride, "The cache")
    job.norm.inverse_std = job.norm.mean + stride
    launch(task, job, job.rows * job.columns / (300.0 * LANES))


def forward(
    cnp.ndarray x not None, gamma, beta, running_mean, running_var, bint training, double momentum,
    double eps, out,
):
    """Fill `out`, and return the statistics that `backward` needs."""
    cdef NormJob job
    prepare(&job, x, gamma, out, training)
    job.norm.offset = floats(beta, job.columns, "beta")
    job.norm.running_mean = job.norm.running_variance = NULL
    if running_mean is not None or not training:
        job.norm.running_mean = floats(running_mean, job.columns, "running_mean")
        job.norm.running_variance = floats(running_var, job.columns, "running_var")
    job.norm.momentum, job.norm.eps = momentum, eps
    cdef cnp.npy_intp[2] shape = [2, job.norm.partials_stride]
    statistics = cnp.PyArray_ZEROS(2, shape, cnp.NPY_FLOAT64, 0)
    run_job(&job, statistics)
    return statistics


def backward(cnp.ndarray x not None, gamma, statistics, bint training, dy, out):
    """Fill `out` with dx, and return dgamma and dbeta."""
    cdef NormJob job
    prepare(&job, x, gamma, out, training)
    job.dy.data = floats(dy, job.rows * job.columns, "dy")
    cdef cnp.npy_intp columns = job.columns
    cdef cnp.ndarray dgamma = cnp.PyArray_EMPTY(1, &columns, cnp.NPY_FLOAT32, 0)
    cdef cnp.ndarray dbeta = cnp.PyArray_EMPTY(1, &columns, cnp.NPY_FLOAT32, 0)
    job.norm.scale_gradient, job.norm.offset_gradient = <float*>dgamma.data, <float*>dbeta.data
    run_job(&job, statistics)
    return dgamma, dbeta
