"""Kernels on the arrays of a CSR matrix. They compute in float64, on the calling thread."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, HALF
from fastnn._core.arrays.strided cimport StridedArray, Window, read_floats, strided_array
from fastnn._core.runtime.buffers cimport aligned_empty
from fastnn._core.runtime.simd cimport (
    ceil_div, dload, dload_upto, dmuladd, dsplat, dstore, dstore_upto, dvec, round_up,
)

import numpy as np

cnp.import_array()

cdef enum:
    SCORES = 8  # of a row, that stay in registers
    SCORE_VECTORS = SCORES // HALF

ctypedef fused Index:
    int32_t
    int64_t

cdef struct EntrySums:  # of one column's stored entries, as `Tally` in moments.pyx
    double count
    double origin
    double sum
    double squares
    double low
    double high
    double entries  # including NaN
    double nan_weight


cdef inline int require(bint is_valid) except -1 nogil:
    if not is_valid:
        raise ValueError("The sparse matrix has an index that points outside it.")


def stored_sums(
    cnp.ndarray data not None, const Index[::1] indices not None,
    const int64_t[::1] indptr not None, Py_ssize_t columns, const double[::1] weights,
):
    """Return a table with a row for each field of `EntrySums`. No entry may be a duplicate."""
    cdef StridedArray stored = strided_array(data[None])
    cdef cnp.ndarray table = aligned_empty((columns, 8), cnp.NPY_DOUBLE)  # a cache line a column
    table[:] = 0, 0, 0, 0, INFINITY, -INFINITY, 0, 0
    cdef double values[BUFFER_VALUES]  # entries first:last
    cdef double value, deviation, weight
    cdef Py_ssize_t row, entry, column, first = 0, last = 0, rows = indptr.shape[0] - 1
    cdef EntrySums* sums = <EntrySums*>table.data
    cdef EntrySums* t
    require(indices.shape[0] == stored.columns and (weights is None or weights.shape[0] == rows))
    with nogil:
        for row in range(rows):
            weight = 1 if weights is None else weights[row]
            require(0 <= indptr[row] <= indptr[row + 1] <= stored.columns)
            for entry in range(indptr[row], indptr[row + 1] if weight else 0):
                if entry >= last:
                    first, last = entry, min(entry + <Py_ssize_t>BUFFER_VALUES, stored.columns)
                    read_floats(&stored, Window(NULL, 0, 1, first, last - first), values, 0)
                column, value = indices[entry], values[entry - first]
                require(<size_t>column < <size_t>columns)
                t = sums + column
                t.entries += 1
                if value == value:
                    if t.count < weight * 1e-3:  # this value dominates the mean: make it the origin
                        deviation = value - t.origin
                        t.squares += deviation * (t.count * deviation - 2 * t.sum)
                        t.sum -= t.count * deviation
                        t.origin = value
                    deviation = value - t.origin
                    t.count += weight
                    t.sum += weight * deviation
                    t.squares += weight * deviation * deviation
                    t.low, t.high = min(t.low, value), max(t.high, value)
                else:
                    t.nan_weight += weight
    return table.T


def scale_entries(
    cnp.ndarray data not None, const Index[::1] indices not None,
    const double[::1] scale not None, floating[::1] out not None,
):
    """Write data * scale[indices] to `out`, whose dtype holds data's. False if any is infinite."""
    cdef StridedArray stored = strided_array(data[None])
    cdef Py_ssize_t entry, infinities = 0
    require(indices.shape[0] == stored.columns == out.shape[0] > 0)
    with nogil:
        read_floats(&stored, Window(NULL, 0, 1, 0, stored.columns), &out[0], 0)
        for entry in range(out.shape[0]):
            require(0 <= indices[entry] < scale.shape[0])
            out[entry] = <floating>(out[entry] * scale[indices[entry]])
            infinities += fabs(out[entry]) == INFINITY
    return infinities == 0


cdef inline void add_scores(
    const floating* data, const Index* indices, Py_ssize_t entries, const double* offset,
    const double* vectors, double* total, Py_ssize_t stride, Py_ssize_t count, dvec* scores,
) noexcept nogil:
    """For one row a and `count` columns of `vectors`: scores += a @ vectors, total += aᵀ scores."""
    cdef Py_ssize_t entry, place, left
    cdef dvec value, sums
    cdef int i
    for entry in range(entries):
        value = dsplat(data[entry] - offset[indices[entry]])
        for i in range(<int>SCORE_VECTORS):
            place, left = indices[entry] * stride + i * HALF, count - i * HALF
            if left > 0:
                scores[i] = dmuladd(value, dload_upto(vectors + place, left), scores[i])
    for entry in range(entries):
        value = dsplat(data[entry] - offset[indices[entry]])
        for i in range(<int>SCORE_VECTORS):
            place, left = indices[entry] * stride + i * HALF, count - i * HALF
            if left > 0:
                sums = dmuladd(value, scores[i], dload_upto(total + place, left))
                dstore_upto(total + place, sums, left)


def scatter_times_vectors(
    const floating[::1] data not None, const Index[::1] indices not None,
    const int64_t[::1] indptr not None, const double[::1] offset not None,
    const double[:, ::1] vectors not None, const double[::1] baseline not None,
):
    """Return AᵀS and the sum of S's rows, for S = A @ vectors - baseline.

    A is the stored entries, each less its column's `offset`.
    """
    cdef Py_ssize_t width = vectors.shape[0], count = vectors.shape[1]
    cdef Py_ssize_t row, entry, entries, group, left
    cdef double[:, ::1] total = aligned_empty((width, count), cnp.NPY_DOUBLE)
    cdef double[::1] score_sums = np.zeros(round_up(count, SCORES))
    cdef double[::1] starts = np.zeros(round_up(count, SCORES))
    cdef dvec scores[SCORE_VECTORS]
    cdef double* sums
    cdef int i
    require(indices.shape[0] == data.shape[0] and offset.shape[0] == width > 0)
    require(baseline.shape[0] == count > 0)
    with nogil:
        memset(&total[0, 0], 0, width * count * sizeof(double))
        memcpy(&starts[0], &baseline[0], count * sizeof(double))
        for row in range(indptr.shape[0] - 1):
            require(0 <= indptr[row] <= indptr[row + 1] <= data.shape[0])
            for entry in range(indptr[row], indptr[row + 1]):
                require(0 <= indices[entry] < width)
            entry, entries = indptr[row], indptr[row + 1] - indptr[row]
            for group in range(ceil_div(count, SCORES)):
                left = group * SCORES
                for i in range(<int>SCORE_VECTORS):
                    scores[i] = -dload(&starts[left + i * HALF])
                if entries and count - left >= SCORES:  # a constant leaves no branch in the loops
                    add_scores(
                        &data[entry], &indices[entry], entries, &offset[0], &vectors[0, left],
                        &total[0, left], count, SCORES, scores,
                    )
                elif entries:
                    add_scores(
                        &data[entry], &indices[entry], entries, &offset[0], &vectors[0, left],
                        &total[0, left], count, count - left, scores,
                    )
                for i in range(<int>SCORE_VECTORS):
                    sums = &score_sums[left + i * HALF]
                    dstore(sums, dload(sums) + scores[i])
    return total.base, score_sums.base[:count]
