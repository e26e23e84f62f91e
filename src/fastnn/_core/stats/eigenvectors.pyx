"""The largest eigenpairs of a matrix in tridiagonal form, one in each lane of the vectors.

Bisection finds each eigenvalue, a twisted factorisation (Dhillon and Parlett, 2004) its vector, and
the reflectors take that back to the matrix's own axes. Each pair is found by itself, so the vectors
of close eigenvalues may not be orthogonal. The caller checks that, and can fall back on LAPACK.
"""

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs

from fastnn._core.arrays.blocks cimport HALF, dot
from fastnn._core.runtime.buffers cimport checked_data
from fastnn._core.runtime.machine cimport atomic_add, atomic_read
from fastnn._core.runtime.simd cimport (
    ceil_div, dabs, dheld, dload, dmuladd, dsplat, dsqrt, dvec, dwhere_at_most, round_up,
)
from fastnn._core.runtime.team cimport Team, launch, next_ticket

import numpy as np

cnp.import_array()

cdef enum:
    CHAINS = 4  # vectors of eigenvalues at a time, which hide the latency of a division
    GROUP = CHAINS * HALF
    RAYLEIGH_STEPS = 3
    BLOCK = 4  # reflectors that are applied together

cdef double BRACKET = 1e-7  # relative to an eigenvalue, at which Rayleigh quotients take over
cdef double TINY = 1e-100  # stands for a pivot of 0
cdef double MOST_RESIDUAL = 1e-13

cdef struct Job:  # T is scaled so that its eigenvalues lie within ±1
    Py_ssize_t size
    Py_ssize_t count
    const double* diagonal
    const double* off_diagonal  # [i] joins rows i - 1 and i; it has a 0 at each end
    const double* reflectors  # row k is u_k, from its entry 1 on
    const double* factors
    const double* overlaps  # for each block, u_a · u_b with a < b
    double* values
    double* vectors
    Py_ssize_t failures


cdef inline double lane(const dvec* chains, Py_ssize_t i) noexcept nogil:
    return (<const double*>chains)[i]


cdef double bisect(const Job* job, const double* ranks, dvec* middle) noexcept nogil:
    """By Sylvester's law, T - x has as many pivots of at least 0 as T has eigenvalues from x up.

    Return the half-width of the brackets about `middle`.
    """
    cdef dvec pivot[CHAINS]
    cdef dvec above[CHAINS]
    cdef dvec x[CHAINS]
    cdef dvec diagonal, square
    cdef double step = 0.5
    cdef Py_ssize_t i
    cdef int c
    for c in range(<int>CHAINS):
        middle[c] = x[c] = dsplat(0)
    while step > max(BRACKET * lane(middle, GROUP - 1), DBL_EPSILON / 4):
        for c in range(<int>CHAINS):
            pivot[c], above[c] = dsplat(1), dsplat(0)
        for i in range(job.size):
            diagonal = dsplat(job.diagonal[i])
            square = dsplat(job.off_diagonal[i] * job.off_diagonal[i] + TINY * TINY)
            for c in range(<int>CHAINS):
                pivot[c] = diagonal - x[c] - square / pivot[c]
                above[c] += dwhere_at_most(dsplat(0), pivot[c], dsplat(1), dsplat(0))
        for c in range(<int>CHAINS):
            x[c] += dwhere_at_most(above[c], dload(ranks + c * HALF), dsplat(-step), dsplat(step))
            middle[c] = x[c]
        step /= 2
    return 2 * step


cdef inline dvec nonzero(dvec pivot) noexcept nogil:
    return dwhere_at_most(dabs(pivot), dsplat(TINY), dsplat(TINY), pivot)


cdef void solve_twisted(const Job* job, dvec* x, dvec* z, dvec* residuals) noexcept nogil:
    """Set z to unit vectors with (T - x) z = residual × e_r, and x to their Rayleigh quotients.

    T - x is eliminated from the top and from the bottom. The two meet in the row r where what is
    left, gamma, is least. From z_r = 1, each side's multipliers then give the other entries.
    """
    cdef Py_ssize_t i, at, size = job.size
    cdef const double* e = job.off_diagonal
    cdef dvec* lower = z + size * CHAINS
    cdef dvec* upper = lower + size * CHAINS
    cdef dvec carried[CHAINS]
    cdef dvec gamma[CHAINS]
    cdef dvec twist[CHAINS]
    cdef dvec squares[CHAINS]
    cdef dvec left, row, zero = dsplat(0), one = dsplat(1)
    cdef int c
    for c in range(<int>CHAINS):
        carried[c], gamma[c], twist[c], squares[c] = zero, dsplat(1 / TINY), zero, zero
    for i in range(size):  # z holds the pivots for now
        for c in range(<int>CHAINS):
            at = i * CHAINS + c
            z[at] = nonzero(dsplat(job.diagonal[i]) - x[c] - dsplat(e[i]) * carried[c])
            lower[at] = carried[c] = dsplat(e[i + 1]) / z[at]
    for i in reversed(range(size)):
        for c in range(<int>CHAINS):
            at = i * CHAINS + c
            carried[c] *= dsplat(e[i + 1])
            left = z[at] - carried[c]
            twist[c] = dwhere_at_most(dabs(left), dabs(gamma[c]), dsplat(i), twist[c])
            gamma[c] = dwhere_at_most(dabs(left), dabs(gamma[c]), left, gamma[c])
            left = nonzero(dsplat(job.diagonal[i]) - x[c] - carried[c])
            upper[at] = carried[c] = dsplat(e[i]) / left
    for i in reversed(range(size)):
        row = dsplat(i)
        for c in range(<int>CHAINS):
            carried[c] = dwhere_at_most(twist[c], row, one, -lower[i * CHAINS + c] * carried[c])
            z[i * CHAINS + c] = carried[c]
    for i in range(size):
        row = dsplat(i)
        for c in range(<int>CHAINS):
            at = i * CHAINS + c
            z[at] = carried[c] = dwhere_at_most(row, twist[c], z[at], -upper[at] * carried[c])
            squares[c] = dmuladd(carried[c], carried[c], squares[c])
    for c in range(<int>CHAINS):
        x[c] += gamma[c] / squares[c]
        carried[c] = one / dsqrt(squares[c])
        residuals[c] = gamma[c] * carried[c]
    for i in range(size):
        for c in range(<int>CHAINS):
            z[i * CHAINS + c] *= carried[c]


cdef inline const double* reflector(const Job* job, Py_ssize_t k) noexcept nogil:
    """The last block repeats the last reflector, with a factor of 0."""
    return job.reflectors + min(k, job.size - 2) * (job.size - 1)


cdef void reflect(const Job* job, Py_ssize_t first, dvec* z) noexcept nogil:
    """z ← H_first ⋯ H_last z for two chains, where H = I - factor × u uᵀ."""
    cdef const double* overlaps = job.overlaps + first * BLOCK
    cdef const double* u[BLOCK]
    cdef dvec w[BLOCK][2]
    cdef dvec row[2]
    cdef dvec entry
    cdef double factor
    cdef Py_ssize_t j
    cdef int a, b, c
    for a in range(<int>BLOCK):
        u[a], w[a][0], w[a][1] = reflector(job, first + a), dsplat(0), dsplat(0)
    for j in range(first, job.size - 1):
        for c in range(2):
            entry = dheld(z[2 * (j + 1) + c])
            for a in range(<int>BLOCK):
                w[a][c] = dmuladd(dsplat(u[a][j]), entry, w[a][c])
    for a in reversed(range(<int>BLOCK)):
        factor = job.factors[first + a] if first + a < job.size - 1 else 0
        for c in range(2):
            for b in range(a + 1, <int>BLOCK):
                w[a][c] = dmuladd(dsplat(overlaps[a * BLOCK + b]), w[b][c], w[a][c])
            w[a][c] *= dsplat(-factor)
    for j in range(first, job.size - 1):
        for c in range(2):
            row[c] = z[2 * (j + 1) + c]
        for a in range(<int>BLOCK):
            for c in range(2):
                row[c] = dmuladd(dsplat(u[a][j]), w[a][c], row[c])
        for c in range(2):
            z[2 * (j + 1) + c] = row[c]


cdef bint find_group(const Job* job, Py_ssize_t first, dvec* z) noexcept nogil:
    cdef Py_ssize_t i, j, block, count = min(<Py_ssize_t>GROUP, job.count - first)
    cdef double ranks[GROUP]
    cdef dvec start[CHAINS]
    cdef dvec x[CHAINS]
    cdef dvec residuals[CHAINS]
    cdef dvec* pair = z + job.size * CHAINS
    cdef double value
    cdef int c, _round
    for i in range(<int>GROUP):
        ranks[i] = first + min(i, count - 1)
    cdef double radius = bisect(job, ranks, start)
    for c in range(<int>CHAINS):
        x[c] = start[c]
    for _round in range(<int>RAYLEIGH_STEPS):
        solve_twisted(job, x, z, residuals)
    for i in range(count):
        job.values[first + i] = value = lane(x, i)
        if not (
            fabs(lane(residuals, i)) < MOST_RESIDUAL
            and fabs(value - lane(start, i)) < radius + MOST_RESIDUAL
            and (i == 0 or lane(start, i) < lane(start, i - 1))
        ):
            return False
    for c in range(ceil_div(count, 2 * HALF)):  # two chains at a time stay in the nearest cache
        for j in range(job.size):
            pair[2 * j], pair[2 * j + 1] = z[j * CHAINS + 2 * c], z[j * CHAINS + 2 * c + 1]
        for block in reversed(range(ceil_div(job.size - 1, BLOCK))):
            reflect(job, block * BLOCK, pair)
        for i in range(2 * c * HALF, min(2 * (c + 1) * HALF, count)):
            for j in range(job.size):
                job.vectors[(first + i) * job.size + j] = lane(pair + 2 * j, i - 2 * c * HALF)
    return True


cdef void find_groups(void* shared, Team* team) noexcept nogil:
    cdef Job* job = <Job*>shared
    cdef dvec* z = <dvec*>team.scratch  # three arrays of size × CHAINS
    cdef Py_ssize_t groups = ceil_div(job.count, GROUP), ticket = next_ticket(team)
    while ticket < groups and not atomic_read(&job.failures):
        # The smallest eigenvalues go first, as the likeliest to fail.
        atomic_add(&job.failures, not find_group(job, (groups - 1 - ticket) * GROUP, z))
        ticket = next_ticket(team)


def largest_pairs(reflectors, diagonal, off_diagonal, factors, Py_ssize_t count):
    """From `tridiagonal_form`'s result, return falling eigenvalues and their vectors in rows.

    Return None if two of the eigenvalues are too close to tell apart.
    """
    cdef Job job
    cdef Py_ssize_t i, j, size = len(diagonal)
    if not (0 < count <= size and 0 < len(off_diagonal) == size - 1):
        raise ValueError(f"Cannot find {count} eigenpairs of a matrix of size {size}.")
    job.reflectors = <double*>checked_data(
        reflectors.T, cnp.NPY_DOUBLE, (size - 1) * (size - 1), "reflectors"
    )
    job.factors = <double*>checked_data(factors, cnp.NPY_DOUBLE, size - 1, "factors")
    job.size, job.count, job.failures = size, count, 0
    cdef double[:, ::1] overlaps = np.empty((round_up(size - 1, BLOCK), BLOCK))
    for i in range(overlaps.shape[0]):
        for j in range(i + 1, round_up(i + 1, BLOCK)):
            overlaps[i, j % BLOCK] = dot(reflector(&job, i), reflector(&job, j), size - 1)
    cdef cnp.ndarray scaled = np.concatenate([diagonal, [0], off_diagonal, [0]], dtype=np.float64)
    cdef cnp.ndarray values = np.empty(count), vectors = np.empty((count, size))
    cdef double* t = <double*>scaled.data
    cdef double unit = 1e-300
    for i in range(size):  # Gershgorin's bound
        unit = max(unit, fabs(t[i]) + fabs(t[size + i]) + fabs(t[size + i + 1]))
    scaled /= unit
    job.diagonal, job.off_diagonal, job.overlaps = t, t + size, &overlaps[0, 0]
    job.values, job.vectors = <double*>values.data, <double*>vectors.data
    launch(find_groups, &job, 3e-5 * count * size * (size + 700), 3 * size * CHAINS * sizeof(dvec))
    return None if job.failures else (values * unit, vectors)
