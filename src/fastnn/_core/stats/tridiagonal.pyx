"""Householder reduction of a symmetric float64 matrix, in LAPACK's dsytrd format.

One sweep applies a reflector and multiplies by the next, so the matrix is read once a step. That
read limits a large matrix, which this module therefore holds in float32; tridiagonal64 does not.
"""

cimport numpy as cnp
from libc.math cimport copysign, sqrt
from libc.string cimport memset

from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, held, load, muladd, real, round_up, splat, store, vec,
)
from fastnn._core.runtime.team cimport Team, barrier, launch

import numpy as np

cnp.import_array()

cdef enum:
    # Rows that share a first column. Their square on the diagonal is kept whole.
    BAND = 16 - 8 * FLOAT64
    ROWS = 2  # swept together
    PARTS = 4  # of the bands, each with its own sums, so any thread count is bit-identical

cdef double NEGLIGIBLE = 1e-280 if FLOAT64 else 1e-30  # a sum of squares that is near underflow

cdef struct ReduceJob:
    const double* matrix
    double unit  # the matrix is divided by it, so that no square overflows
    Py_ssize_t size
    Py_ssize_t stride  # of every padded row or vector
    real* upper
    real* sums  # PARTS vectors for even steps, and as many for odd ones
    double* reflectors
    double* diagonal
    double* off_diagonal
    double* factors

cdef struct Reflectors:  # A -= v wᵀ + w vᵀ is pending, and u is the next reflector
    real* v
    real* w
    real* u


cdef inline real total_of(vec lanes) noexcept nogil:
    cdef real values[LANES]
    cdef int i, half = LANES // 2
    store(values, lanes)
    while half:
        for i in range(half):
            values[i] += values[half + i]
        half //= 2
    return values[0]


cdef inline real dot(const real* a, const real* b, Py_ssize_t count) noexcept nogil:
    """`count` is a whole number of vectors."""
    cdef vec lanes = splat(0)
    cdef Py_ssize_t j
    for j in range(count // LANES):
        lanes = muladd(load(a + j * LANES), load(b + j * LANES), lanes)
    return total_of(lanes)


cdef inline void sweep_rows(
    real* rows, Py_ssize_t top, Py_ssize_t stride, Reflectors s, real* sums
) noexcept nogil:
    """Update ROWS rows of the upper triangle, and add their share of A u to `sums`."""
    cdef vec dots[ROWS]
    cdef vec minus_v[ROWS]
    cdef vec minus_w[ROWS]
    cdef vec own_u[ROWS]
    cdef vec a, v, w, u, mirrored
    cdef Py_ssize_t group, j, first = top // BAND * BAND
    cdef int i
    for i in range(<int>ROWS):
        dots[i], own_u[i] = splat(0), splat(s.u[top + i])
        minus_v[i], minus_w[i] = splat(-s.v[top + i]), splat(-s.w[top + i])
    for group in range(first // LANES, stride // LANES):
        j = group * LANES
        v, w, u = held(load(s.v + j)), held(load(s.w + j)), held(load(s.u + j))
        mirrored = load(sums + j)
        for i in range(<int>ROWS):
            a = muladd(minus_v[i], w, muladd(minus_w[i], v, load(rows + i * stride + j)))
            store(rows + i * stride + j, a)
            dots[i], mirrored = muladd(a, u, dots[i]), muladd(a, own_u[i], mirrored)
        if j >= first + BAND:
            store(sums + j, mirrored)
    for i in range(<int>ROWS):
        sums[top + i] += total_of(dots[i])


cdef void sweep_part(
    const ReduceJob* job, Py_ssize_t k, Py_ssize_t part, Reflectors s, real* sums
) noexcept nogil:
    # Row k may be written while others read it, but with the values that it already has.
    cdef Py_ssize_t group, top
    memset(sums + k, 0, (job.stride - k) * sizeof(real))
    for group in range((k + 1) // ROWS, round_up(job.size, ROWS) // ROWS):
        top = group * ROWS
        if top // BAND % PARTS == part:
            sweep_rows(job.upper + top * job.stride, top, job.stride, s, sums)


cdef void record_reflector(
    const ReduceJob* job, Py_ssize_t k, const real* u, bint reflects
) noexcept nogil:
    """The factor is taken anew in float64, so that the reflection is orthogonal to all digits."""
    cdef double* kept = job.reflectors + k * (job.size - 1) + k
    cdef double squares = 0
    cdef Py_ssize_t j, count = job.size - 1 - k
    for j in range(count):
        kept[j] = u[k + 1 + j]
        squares += kept[j] * kept[j]
    job.factors[k] = 2 / squares if reflects else 0


cdef real next_reflector(
    const ReduceJob* job, Py_ssize_t k, Reflectors s, bint record
) noexcept nogil:
    """Set u to the reflector that clears row k beyond its neighbour, and return its factor."""
    cdef const real* row = job.upper + k * job.stride
    cdef Py_ssize_t j, size = job.size, first = k // BAND * BAND
    cdef real v = s.v[k], w = s.w[k], factor = 0, scale = 0, head, off_diagonal, tail
    for j in range(k, size):
        s.u[j] = row[j] - v * s.w[j] - w * s.v[j]
    if record:
        job.diagonal[k] = s.u[k] * job.unit
    if k == size - 1:
        return 0
    head = off_diagonal = s.u[k + 1]
    s.u[k] = s.u[k + 1] = s.v[k] = s.w[k] = 0
    tail = dot(s.u + first, s.u + first, job.stride - first)
    if tail > NEGLIGIBLE:
        off_diagonal = -copysign(sqrt(head * head + tail), head)
        factor, scale = (off_diagonal - head) / off_diagonal, 1 / (head - off_diagonal)
    for j in range(k + 2, size):
        s.u[j] *= scale
    s.u[k + 1] = 1
    if record:
        job.off_diagonal[k] = off_diagonal * job.unit
        record_reflector(job, k, s.u, factor != 0)
    return factor


cdef void finish_step(
    Reflectors* s, const real* sums, real factor, Py_ssize_t k, Py_ssize_t size,
    Py_ssize_t stride,
) noexcept nogil:
    """Make u the pending reflector, given the parts of A u."""
    cdef Py_ssize_t j, part, first = k // BAND * BAND
    cdef real* w = s.w
    cdef real value
    s.v, s.u = s.u, s.v
    for j in range(k + 1, size):
        value = 0
        for part in range(<int>PARTS):
            value += sums[part * stride + j]
        w[j] = factor * value
    value = factor / 2 * dot(w + first, s.v + first, stride - first)
    for j in range(k + 1, size):
        w[j] -= value * s.v[j]


cdef void reduce_task(void* shared, Team* team) noexcept nogil:
    cdef ReduceJob job = (<ReduceJob*>shared)[0]
    cdef Py_ssize_t k, i, j, part, size = job.size, stride = job.stride
    cdef real* own = <real*>memset(team.scratch, 0, 3 * stride * sizeof(real))
    cdef Reflectors step = Reflectors(own, own + stride, own + 2 * stride)
    cdef real* sums
    cdef real factor
    cdef double scale = 1 / job.unit
    for i in range(stride):
        if i // BAND % PARTS % team.size == team.rank:
            for j in range(i // BAND * BAND, stride):
                job.upper[i * stride + j] = 0
            for j in range(i // BAND * BAND, size if i < size else 0):
                job.upper[i * stride + j] = job.matrix[i * size + j] * scale
    barrier(team)
    for k in range(size - 1):
        factor = next_reflector(&job, k, step, team.rank == 0)
        sums = job.sums + k % 2 * PARTS * stride
        for part in range(<int>PARTS):
            if part % team.size == team.rank:
                sweep_part(&job, k, part, step, sums + part * stride)
        barrier(team)
        finish_step(&step, sums, factor, k, size, stride)
    next_reflector(&job, size - 1, step, team.rank == 0)


def tridiagonal_form(matrix):
    """Return the reflectors as dorgqr takes them, the diagonal, off-diagonal and factors."""
    cdef ReduceJob job
    cdef int typenum = cnp.NPY_DOUBLE if FLOAT64 else cnp.NPY_FLOAT
    cdef Py_ssize_t size = len(matrix)
    job.matrix = <double*>checked_data(matrix, cnp.NPY_DOUBLE, size * size, "matrix")
    job.size, job.stride = size, BAND * (round_up(size, BAND) // BAND | 1)
    job.unit = max(np.abs(matrix.diagonal()).max(), 1e-300)
    cdef cnp.ndarray upper = aligned_empty((job.stride, job.stride), typenum)
    cdef cnp.ndarray sums = aligned_empty((2 * PARTS, job.stride), typenum)
    cdef cnp.ndarray reflectors = np.zeros((size - 1, size - 1)), lines = np.empty((3, size))
    sums.fill(0)
    job.upper, job.sums = <real*>upper.data, <real*>sums.data
    job.reflectors = <double*>reflectors.data
    job.diagonal = <double*>lines.data
    job.off_diagonal, job.factors = job.diagonal + size, job.diagonal + 2 * size
    launch(reduce_task, &job, 1e-5 * size * size * size if size > 200 else 0, 3 * 8 * job.stride)
    return reflectors.T, lines[0], lines[1, : size - 1], lines[2, : size - 1]
