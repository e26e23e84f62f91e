"""XᵀX times one vector for a CSR matrix, in one pass and in float64."""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

import numpy as np

ctypedef fused Index:
    int32_t
    int64_t


def scatter_times_vector(
    const floating[::1] data not None,
    const Index[::1] indices not None,
    const int64_t[::1] indptr not None,
    const double[::1] offset,
    const double[::1] vector not None,
    double baseline,
):
    """Return Aᵀs and the sum of s = A @ vector - baseline, where A is the entries less `offset`.

    That may be None, which saves two reads from scattered places for each entry.
    """
    cdef Py_ssize_t row, entry, column, width = vector.shape[0]
    cdef double[::1] total = np.zeros(width)
    cdef double score, scores = 0
    cdef bint centres = offset is not None
    if indices.shape[0] != data.shape[0] or (centres and offset.shape[0] != width):
        raise ValueError("The arrays differ in length.")
    with nogil:
        for row in range(indptr.shape[0] - 1):
            if not 0 <= indptr[row] <= indptr[row + 1] <= data.shape[0]:
                raise ValueError("The sparse matrix has a row that points outside it.")
            score = -baseline
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                if not 0 <= column < width:
                    raise ValueError("The sparse matrix has a column that points outside it.")
                score += (data[entry] - (offset[column] if centres else 0)) * vector[column]
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                total[column] += (data[entry] - (offset[column] if centres else 0)) * score
            scores += score
    return total.base, scores
