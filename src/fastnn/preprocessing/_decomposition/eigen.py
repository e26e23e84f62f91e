"""Eigenvalues and singular values through LAPACK, with its limits and failure codes checked."""

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from fastnn._common.arrays import Array
from fastnn._common.blas import THREADED_SIDE, one_blas_thread
from fastnn._core.stats.eigenvectors import largest_pairs
from fastnn._core.stats.tridiagonal import tridiagonal_form

LARGEST_SIDE = 23_000  # workspaces of 4 * side ** 2 values must be counted in 32 bits


def require_32_bit_sizes(rows: int, columns: int) -> None:
    if min(rows, columns) > LARGEST_SIDE or rows * columns >= 2**31:
        raise ValueError(
            f"Decomposing a {rows:,} × {columns:,} matrix is beyond LAPACK's 32-bit sizes. "
            "Ask PCA for a small number of components, with svd_solver='auto'."
        )


def eigenpairs(matrix: Array, count: int | None = None) -> tuple[Array, Array]:
    """Return eigenvalues, largest first, and vectors in rows: at least the first `count`."""
    size, count = len(matrix), min(count or len(matrix), len(matrix))
    if size < 16:
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1], vectors.T[::-1]
    if size < THREADED_SIDE:
        found = largest_pairs(*tridiagonal_form(np.ascontiguousarray(matrix)), count)
        if found and _orthogonalise(found[1]):
            return found
    # LAPACK finds a subset by bisection, which for more than a few is slower than finding all.
    subset = (size - count, size - 1) if count <= size // 8 else None
    with one_blas_thread(size < THREADED_SIDE):
        values, vectors = linalg.eigh(matrix.T, subset_by_index=subset, check_finite=False)
        if len(values) < count:  # bisection can miss an eigenvalue that repeats
            values, vectors = linalg.eigh(matrix.T, check_finite=False)
    return values[::-1][:count], vectors.T[::-1][:count]


def _orthogonalise(rows: Array) -> bool:
    """Make nearly orthogonal unit rows orthogonal, in place. Return False if some are far off."""
    errors = np.abs(np.einsum("ij,j->i", rows, rows.sum(axis=0)) - 1)  # einsum wakes no threads
    # That sums each row's overlaps, and those with its two neighbours may cancel.
    neighbours = np.abs(np.einsum("ij,ij->i", rows[1:], rows[:-1]))
    errors[1:] += neighbours
    errors[:-1] += neighbours
    if not errors.max() < 1e-3:
        return False
    if (is_off := errors > 1e-12).any():
        some = rows[is_off]
        with one_blas_thread():
            rows[is_off] = np.linalg.inv(np.linalg.cholesky(some @ some.T)) @ some
    return True


def singular_pairs(matrix: Array) -> tuple[Array, Array]:
    """Return singular values, largest first, and right singular vectors in rows."""
    try:
        with one_blas_thread(matrix.size < 300_000):
            vectors, values, _ = linalg.svd(matrix.T, full_matrices=False, check_finite=False)
    except linalg.LinAlgError:  # divide and conquer can fail where plain QR iteration does not
        vectors, values, _ = linalg.svd(matrix.T, full_matrices=False, lapack_driver="gesvd")
    return values, vectors.T


def graded_singular_pairs(matrix: Array, pivots: Array) -> tuple[Array, Array]:
    """Return the SVD of a pivoted QR's R by Jacobi's method: slow, but accurate at any scaling."""
    # LAPACK's own order, by size, would pivot on a long column's duplicate. That leaves rounding
    # in the short axes, just where the long column magnifies it.
    order = np.append(pivots, np.setdiff1d(np.arange(matrix.shape[1]), pivots))
    with one_blas_thread():  # asked for both sets of vectors, it drops the tiniest rotations
        values, vectors, _, work, _, info = lapack.dgejsv(
            matrix.T[order], joba=0, jobv=3, jobr=0, jobp=0
        )
    if info:
        raise linalg.LinAlgError(f"LAPACK's dgejsv failed with code {info}.")
    return values * (work[0] / work[1]), vectors[np.argsort(order)].T
