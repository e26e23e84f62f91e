"""Eigenvalues and singular values of a matrix in memory, with LAPACK's limits and codes checked."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from fastnn._common.arrays import Array, block_slices
from fastnn._common.blas import THREADED_SIDE, one_blas_thread
from fastnn._core.gemm.gemm64 import matmul
from fastnn._core.stats import tridiagonal, tridiagonal64
from fastnn._core.stats.eigenvectors import largest_pairs

RESOLVED = 1e-10  # of the largest eigenvalue or singular value: float64 gives 5 digits above it
LARGEST_SIDE = 23_000  # workspaces of 4 * side ** 2 values must be counted in 32 bits
TINY_SIDE = 16  # below it, one call of LAPACK is quickest
ROTATED_AT_ONCE = 512  # eigenvectors; SciPy copies them twice
MOST_OVERLAP = 1e-3  # of two eigenvectors, that can be mended
NEGLIGIBLE_OVERLAP = 1e-12
# For a reduction in float32:
FLOAT32_ERROR = 3e-5  # the most that it may add to a row of the whitened covariance
FLOAT32_REST = 1e-3  # the least share of the trace that it resolves beside the pairs found
PROBES = 4  # random vectors that measure its error


class Pairs(NamedTuple):
    values: Array  # largest first
    vectors: Array  # one in each row


def require_32_bit_sizes(rows: int, columns: int) -> None:
    if min(rows, columns) > LARGEST_SIDE or rows * columns >= 2**31:
        raise ValueError(
            f"Decomposing a {rows:,} × {columns:,} matrix is beyond LAPACK's 32-bit sizes. "
            "Ask PCA for a small number of components, with svd_solver='auto'."
        )


def eigenpairs(matrix: Array, count: int | None = None) -> Pairs:
    """Return the largest pairs of a symmetric matrix: at least `count`, or all."""
    size = len(matrix)
    if size < TINY_SIDE:
        values, vectors = np.linalg.eigh(matrix)
        return Pairs(values[::-1], vectors.T[::-1])
    form = tridiagonal64.tridiagonal_form(np.ascontiguousarray(matrix))
    return _pairs_of_form(form, min(count or size, size))


def float32_eigenpairs(matrix: Array, count: int, is_gram: bool) -> Pairs | None:
    """Reduce the matrix M in float32, which halves the memory read. None if that is too coarse.

    For eigenvectors V in rows, the error is Λ^-½ V M Vᵀ Λ^-½ - I, the whitened covariance's. The
    axes of a Gram matrix take one more product with the data, so there it is V M Vᵀ Λ^-1 - I.
    """
    values, vectors = _pairs_of_form(tridiagonal.tridiagonal_form(matrix), count)
    trace = matrix.trace()
    if values[-1] <= RESOLVED * values[0] or values.sum() > (1 - FLOAT32_REST) * trace:
        return None
    left = np.ones(count) if is_gram else values**-0.5
    right = 1 / (left * values)
    probes = probes_for(count)
    images = right[:, None] * probes
    for factor in vectors.T, matrix, vectors:
        images = matmul(factor, images, skip_zeros=False)
    errors = left[:, None] * images - probes
    return Pairs(values, vectors) if np.abs(errors).max() < FLOAT32_ERROR else None


@lru_cache(maxsize=1)
def probes_for(count: int) -> Array:
    """Return fixed random columns. A matrix times them shows about the length of each row."""
    return np.random.default_rng(0).standard_normal((count, PROBES))


def _pairs_of_form(form: tuple[Array, Array, Array, Array], count: int) -> Pairs:
    """Finish from `tridiagonal_form`. LAPACK takes eigenvalues that our solver cannot part."""
    found = largest_pairs(*form, count)
    if found and _orthogonalise(found[1]):
        return Pairs(*found)
    del found
    reflectors, diagonal, off_diagonal, factors = form
    with one_blas_thread(len(diagonal) < THREADED_SIDE):
        values, vectors = _tridiagonal_pairs(diagonal, off_diagonal, count)
        workspace = 64 * (len(diagonal) + 65)
        for some in block_slices(count, ROTATED_AT_ONCE):
            rotated, _, info = lapack.dormqr(
                "L", "N", reflectors, factors, vectors[1:, some], workspace
            )
            _require_success("dormqr", info)
            vectors[1:, some] = rotated
    return Pairs(values[::-1], vectors.T[::-1])


def _tridiagonal_pairs(diagonal: Array, off_diagonal: Array, count: int) -> tuple[Array, Array]:
    """Return rising eigenvalues, and their vectors in columns."""
    size = len(diagonal)
    largest = {"select": "i", "select_range": (size - count, size - 1)} if count < size else {}
    try:
        return linalg.eigh_tridiagonal(diagonal, off_diagonal, lapack_driver="stemr", **largest)
    except linalg.LinAlgError:  # inverse iteration is slower, but copes with tight clusters
        values, vectors = linalg.eigh_tridiagonal(diagonal, off_diagonal, lapack_driver="stebz")
        return values[-count:], vectors[:, -count:]


def _require_success(routine: str, info: int) -> None:
    if info:
        raise linalg.LinAlgError(f"LAPACK's {routine} failed with code {info}.")


def _orthogonalise(rows: Array) -> bool:
    """Make nearly orthogonal unit rows orthogonal, in place. Return False if some are far off."""
    errors = np.abs(np.einsum("ij,j->i", rows, rows.sum(axis=0)) - 1)  # einsum wakes no threads
    # That sums each row's overlaps, and those with its two neighbours may cancel.
    neighbours = np.abs(np.einsum("ij,ij->i", rows[1:], rows[:-1]))
    errors[1:] += neighbours
    errors[:-1] += neighbours
    if not errors.max() < MOST_OVERLAP:
        return False
    is_off = errors > NEGLIGIBLE_OVERLAP
    if is_off.any():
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
    _require_success("dgejsv", info)
    return values * (work[0] / work[1]), vectors[np.argsort(order)].T
