"""Kernels on the arrays of a CSR matrix. They compute in float64, on the calling thread."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, HALF
from fastnn._core.arrays.strided cimport StridedArray, Window, read_floats, strided_array
from fastnn._core.runtime.buffers cimport aligned_empty
from fastnn._core.runtime.simd cimport ceil_div, dload_upto, dmuladd, dsplat, dstore_upto

import numpy as np

cnp.import_array()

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


cdef inline void add_multiple(
    double* total, double factor, const double* values, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t group, j
    for group in range(ceil_div(count, HALF)):
        j = group * HALF
        dstore_upto(total + j, dmuladd(
            dsplat(factor), dload_upto(values + j, count - j), dload_upto(total + j, count - j)
        ), count - j)


def scatter_times_vectors(
    const floating[::1] data not None, const Index[::1] indices not None,
    const int64_t[::1] indptr not None, const double[::1] offset not None,
    const double[:, ::1] vectors not None, const double[::1] baseline not None,
):
    """Return AᵀS and the sum of S's rows, for S = A @ vectors - baseline.

    A is the stored entries, each less its column's `offset`.
    """
    cdef Py_ssize_t row, entry, column, j, width = vectors.shape[0], count = vectors.shape[1]
    cdef double[:, ::1] total = np.zeros((width, count))
    cdef double[::1] score = np.empty(count), scores = np.zeros(count)
    cdef double value
    require(indices.shape[0] == data.shape[0] and offset.shape[0] == width)
    require(baseline.shape[0] == count > 0)
    with nogil:
        for row in range(indptr.shape[0] - 1):
            require(0 <= indptr[row] <= indptr[row + 1] <= data.shape[0])
            for j in range(count):
                score[j] = -baseline[j]
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                require(0 <= column < width)
                value = data[entry] - offset[column]
                add_multiple(&score[0], value, &vectors[column, 0], count)
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                value = data[entry] - offset[column]
                add_multiple(&total[column, 0], value, &score[0], count)
            add_multiple(&scores[0], 1, &score[0], count)
    return total.base, scores.base
