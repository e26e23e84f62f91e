"""Multiplies a layer's gradient by the inverse of its Kronecker-factored Fisher block.

A is the covariance of the layer's inputs, m their mean, and G the second moment of its deltas.
With inputs centred on m, the bias is independent of the weights. So for the weights W (inputs by
units) and the gradients dW and db, the directions D and d are

    T = dW + l2 W - m db'        D = inv(A) T inv(G)
    u = inv(G) db                d = c u - D' m

where c is the damped inverse of the bias's own moment, 1.
"""

cimport numpy as cnp
from libc.string cimport memcpy

from fastnn._core.arrays.matrix_view cimport MatrixView, row_of, take_matrix
from fastnn._core.gemm.gemm cimport Gemm, Operand, count_panels, gemm, gemm_of, scratch_bytes
from fastnn._core.runtime.arena cimport Arena, allocate, take
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, load_upto, muladd, splat, store_upto, sum_lanes, vec,
)
from fastnn._core.runtime.team cimport Span, Team, barrier, run, share, span, team_size

cnp.import_array()


cdef struct Inverse:  # of a factor: a square matrix, or only its diagonal
    const float* data
    Py_ssize_t size
    bint is_diagonal


cdef struct Job:
    Py_ssize_t inputs
    Py_ssize_t units
    MatrixView weights
    MatrixView gradient
    float* bias_gradient
    const float* mean
    Inverse of_inputs
    Inverse of_deltas
    MatrixView first  # T with db as a last row, and later D
    MatrixView second  # T inv(G), with u as a last row
    int threads
    char* scratch


cdef double centre(Job job, float l2) noexcept nogil:
    """Add the L2 term to the gradient, fill `first`, and return |W|^2."""
    cdef Py_ssize_t i, j, vector, left
    cdef vec w, g, db, squares
    cdef double total = 0
    memcpy(row_of(job.first, job.inputs), job.bias_gradient, job.units * sizeof(float))
    for i in range(job.inputs):
        squares = splat(0)
        for vector in range(ceil_div(job.units, LANES)):
            j, left = vector * LANES, job.units - vector * LANES
            w = load_upto(row_of(job.weights, i) + j, left)
            g = muladd(splat(l2), w, load_upto(row_of(job.gradient, i) + j, left))
            db, squares = load_upto(job.bias_gradient + j, left), muladd(w, w, squares)
            store_upto(row_of(job.gradient, i) + j, g, left)
            store_upto(row_of(job.first, i) + j, muladd(splat(-job.mean[i]), db, g), left)
        total += sum_lanes(squares)
    return total


cdef void multiply(
    const Job* job, Inverse inverse, bint on_left, MatrixView x, MatrixView out, const Team* team
) noexcept nogil:
    """This thread's rows of `out`, which is inverse @ x or else x @ inverse."""
    cdef Span rows = share(job.inputs + (not on_left), team.rank, team.size)
    cdef Span panels = span(0, count_panels(job.units))
    cdef Py_ssize_t i, j
    if inverse.is_diagonal:
        for i in range(rows.start, rows.stop):
            for j in range(job.units):
                row_of(out, i)[j] = row_of(x, i)[j] * inverse.data[i if on_left else j]
        return
    a, b = Operand(x.data, x.stride, 1), Operand(inverse.data, inverse.size, 1)
    cdef Gemm product = gemm_of(b if on_left else a, a if on_left else b, inverse.size, job.units)
    product.c, product.c_stride = out.data, out.stride
    gemm(&product, rows, panels, job.scratch + team.rank * scratch_bytes())


cdef void products_task(void* context, Team* team) noexcept nogil:
    cdef const Job* job = <Job*>context
    multiply(job, job.of_deltas, False, job.first, job.second, team)
    barrier(team)
    multiply(job, job.of_inputs, True, job.second, job.first, team)


cdef (double, double) finish(Job job, float c) noexcept nogil:
    """Replace the gradients by D and d. Return the gradients' dot product with them, and |D|^2."""
    cdef const float* u = row_of(job.second, job.inputs)
    cdef Py_ssize_t i, j, vector, left
    cdef vec change, d, dots = splat(0), squares = splat(0)
    for vector in range(ceil_div(job.units, LANES)):
        j, left = vector * LANES, job.units - vector * LANES
        d = splat(c) * load_upto(u + j, left)
        for i in range(job.inputs):
            change = load_upto(row_of(job.first, i) + j, left)
            dots = muladd(load_upto(row_of(job.gradient, i) + j, left), change, dots)
            d, squares = muladd(splat(-job.mean[i]), change, d), muladd(change, change, squares)
            store_upto(row_of(job.gradient, i) + j, change, left)
        dots = muladd(load_upto(job.bias_gradient + j, left), d, dots)
        store_upto(job.bias_gradient + j, d, left)
    return sum_lanes(dots), sum_lanes(squares)


cdef void lay_out(void* context, Arena* arena) noexcept:
    cdef Job* job = <Job*>context
    job.first = take_matrix(arena, job.inputs + 1, job.units)
    job.second = take_matrix(arena, job.inputs + 1, job.units)
    job.scratch = <char*>take(arena, job.threads * scratch_bytes())


cdef Inverse inverse_of(array, Py_ssize_t size) except *:
    cdef bint is_diagonal = getattr(array, "ndim", 0) == 1
    cdef Py_ssize_t count = size if is_diagonal else size * size
    cdef void* data = checked_data(array, cnp.NPY_FLOAT32, count, "A factor")
    return Inverse(<float*>data, size, is_diagonal)


cdef MatrixView rows_of(float[:, :] array, const Job* job) except *:
    cdef bint fits = array.shape[0] == job.inputs > 0 and array.shape[1] == job.units > 0
    if not fits or array.strides[1] != 4:
        raise ValueError(f"A layer must have {job.inputs} contiguous rows of {job.units} values.")
    return MatrixView(&array[0, 0], array.strides[0] // 4)


cdef class Preconditioner:
    """Keeps its working memory from one call to the next."""

    cdef cnp.ndarray memory

    def apply(self, weights, gradient, bias_gradient, mean, of_inputs, of_deltas, c, *, double l2):
        """Replace the gradients by D and d. Return the dot product of the two, |W|^2 and |D|^2."""
        cdef Job job
        job.inputs, job.units = weights.shape
        job.weights, job.gradient = rows_of(weights, &job), rows_of(gradient, &job)
        job.bias_gradient = <float*>checked_data(bias_gradient, cnp.NPY_FLOAT32, job.units, "db")
        job.mean = <float*>checked_data(mean, cnp.NPY_FLOAT32, job.inputs, "The inputs' mean")
        job.of_inputs = inverse_of(of_inputs, job.inputs)
        job.of_deltas = inverse_of(of_deltas, job.units)
        cdef float of_bias = inverse_of(c, 1).data[0]
        cdef double terms = job.units * of_inputs.size + job.inputs * of_deltas.size
        cdef double microseconds = terms / (4000 * LANES), dot, weight_squares, direction_squares
        job.threads = team_size(microseconds)
        self.memory = allocate(lay_out, &job, self.memory)
        with nogil:
            weight_squares = centre(job, l2)
            run(products_task, &job, job.threads, microseconds)
            dot, direction_squares = finish(job, of_bias)
        return dot, weight_squares, direction_squares
