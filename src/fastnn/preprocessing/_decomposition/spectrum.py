"""Principal axes from a scatter matrix, a Gram matrix or a factor of the data.

A solver's errors are relative to the largest variance. That is enough for most data. Where a wanted
variance lies far below, the matrix is decomposed again with its columns scaled to unit length,
which tells a direction in small units from one with no variance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import lapack

from fastnn._common.arrays import Array, require_memory
from fastnn._common.blas import one_blas_thread
from fastnn._core.stats.axes import uncorrelated_squares
from fastnn.preprocessing._blocks import cache_blocks, centred
from fastnn.preprocessing._decomposition.eigen import (
    RESOLVED,
    Pairs,
    eigenpairs,
    require_32_bit_sizes,
    singular_pairs,
)
from fastnn.preprocessing._decomposition.products import left_product
from fastnn.preprocessing._decomposition.units import NULL, in_units
from fastnn.preprocessing._moments import Matrix, Moments

UNWHITENED_NOISE = 1e-2  # the most of a column's squares that is taken for noise without whitening
GRAM_RESOLVED = 10 * RESOLVED  # a Gram matrix's axes take one more product with the data

Solver = Callable[[Array], Pairs]  # returns at least the wanted pairs of a symmetric matrix


class Spectrum(NamedTuple):
    """The wanted directions that have variance, largest first."""

    squares: Array  # the sum of squared scores along each axis
    axes: Array  # one in each row, in C order; float32 if they are no more accurate
    wanted: int  # how many; those beyond `axes` have no variance
    rest: float  # the sum of squares along all other directions
    scores: Array | None = None  # of the rows, at unit length and in a row for each axis, if known
    room: Array | None = None  # `wanted` rows that begin with the axes, which then need no copy


@dataclass(frozen=True)
class Request:
    """Which axes a fit wants, and what tells them from noise."""

    moments: Moments
    wanted: int | Callable[[Array], int]  # a count, or a rule that picks one from all variances
    noise: Array  # for each column, the sum of squares that rounding the input could explain

    def select(self, squares: Array, axes: Array, diagonal: Array | None = None) -> Spectrum:
        """Drop noise and keep what is wanted. With only the largest, pass XᵀX's diagonal."""
        axes = np.ascontiguousarray(axes)
        if squares.min(initial=np.inf) <= self.noise.max():  # no axis has more noise than that
            is_signal = squares > uncorrelated_squares(axes, self.noise)
            if not is_signal.all():
                squares, axes = squares[is_signal], axes[is_signal]
        count = self.count(squares)
        if diagonal is None:
            return Spectrum(squares[:count], axes[:count], count, float(squares[count:].sum()))
        squares, axes = squares[:count], axes[:count]
        # Subtract by columns, so that rounding in a large one does not hide the small ones.
        left = diagonal - np.einsum("i,ij,ij->j", squares, axes, axes)
        rest = left[np.abs(left) > NULL * diagonal + self.noise].sum()
        return Spectrum(squares, axes, count, max(float(rest), 0))

    def nothing(self) -> Spectrum:
        """Return a spectrum with no axes, as of data that does not vary."""
        return self.select(np.zeros(0), np.zeros((0, len(self.noise))))

    def count(self, squares: Array) -> int:
        if isinstance(self.wanted, int):
            return self.wanted
        variances = np.zeros(min(self.moments.rows, len(self.noise)))
        variances[: len(squares)] = np.maximum(squares, 0) / max(self.moments.rows - 1, 1)
        return self.wanted(variances)

    @property
    def fixed_count(self) -> int | None:
        """None for a rule, which may depend on every variance."""
        return self.wanted if isinstance(self.wanted, int) else None


def request_for(moments: Moments, wanted: int | Callable[[Array], int], whiten: bool) -> Request:
    # Rounding adds up to half an ulp of noise, whose largest eigenvalue exceeds the mean by chance.
    chance = (1 + np.sqrt(len(moments.mean) / moments.rows)) ** 2
    spacing = moments.resolution / 2
    rounding = spacing**2 * moments.squares + moments.rows * (spacing * moments.mean) ** 2
    noise = chance * rounding
    if whiten:
        moments.require_divisible_spread()
    else:  # a column that varies only in its last bit is harmless unless it is whitened
        noise = np.minimum(noise, UNWHITENED_NOISE * moments.squares)
    return Request(moments, wanted, noise)


def keeps_share(spectrum: Spectrum, per_column: Array, share: float) -> bool:
    """Whether each axis has this share of the sum of squares that it would without cancellation."""
    if spectrum.squares.min(initial=np.inf) >= share * per_column.max():  # which spares a pass
        return True
    uncancelled = uncorrelated_squares(spectrum.axes, per_column)
    return bool((spectrum.squares >= share * uncancelled).all())


def _with_constant_columns(axes: Array, varies: Array) -> Array:
    """Put zeros back for the constant columns."""
    if axes.shape[1] == len(varies):
        return np.ascontiguousarray(axes)
    wide = np.zeros((len(axes), len(varies)))
    wide[:, varies] = axes
    return wide


def without_constants(scatter: Array, moments: Moments) -> Array:
    """Return the XᵀX of the columns that vary."""
    varies = moments.squares > 0
    return scatter if varies.all() else scatter.compress(varies, 0).compress(varies, 1)


def of_scatter(
    scatter: Array, request: Request, solve: Solver, approximate: bool = False
) -> Spectrum:
    """Decompose the XᵀX of the columns that vary, with three such matrices alive at most.

    An `approximate` one gives too few axes where small variances would need a second look.
    """
    moments = request.moments
    varies = moments.squares > 0
    most = min(moments.rows - 1, len(scatter))
    squares, axes = solve(scatter)
    if len(squares) < len(scatter):  # Only the largest pairs, which do if all are resolved.
        diagonal = _with_constant_columns(scatter.diagonal()[None], varies)[0]
        spectrum = request.select(squares, _with_constant_columns(axes, varies), diagonal)
        if len(spectrum.axes) == len(squares) and squares[-1] > RESOLVED * squares[0]:
            return spectrum
        if approximate:
            return request.nothing()
        del spectrum, axes
        squares, axes = eigenpairs(scatter)
    # With all pairs known, a short rank may be real, or only come from columns in small units.
    rank = min(most, int(np.count_nonzero(squares > RESOLVED * squares[0])))
    if rank < most and not approximate:
        lengths = np.sqrt(moments.squares[varies])
        if _rank_of(_scaled(scatter, lengths)) > rank:
            squares, axes = in_units(*eigenpairs(_scaled(scatter, lengths)), lengths)
            rank = min(most, len(squares))
    axes = _with_constant_columns(axes[:rank], varies)
    return request.select(squares[:rank], axes)


def _rank_of(matrix: Array) -> int:
    """By a pivoted Cholesky factorisation, far quicker than eigenvalues. It overwrites `matrix`."""
    with one_blas_thread():
        _, _, rank, _ = lapack.dpstrf(matrix.T, tol=NULL, overwrite_a=True)
    return int(rank)


def _scaled(scatter: Array, lengths: Array) -> Array:
    scaled = scatter / lengths
    scaled /= lengths[:, None]
    return scaled


def of_gram_pairs(
    X: Matrix, pairs: Pairs, request: Request, dtype: DTypeLike = np.float64
) -> Spectrum | None:
    """From the eigenpairs of XXᵀ to the axes. Return None if a wanted variance is unresolved."""
    moments = request.moments
    squares = pairs.values[: moments.rows - 1]  # centring leaves the last direction empty
    wanted = request.count(squares)
    count = min(wanted, len(squares))
    weakest = squares[: request.fixed_count or None][-1]  # a rule may depend on every variance
    if not count or weakest <= GRAM_RESOLVED * squares[0]:
        return None
    squares, scores = squares[:count], pairs.vectors[:count]
    weights = np.zeros((wanted, moments.rows), dtype)
    weights[:count] = scores / np.sqrt(squares[:, None])
    room = left_product(X, moments.mean, weights)
    diagonal = None if count == moments.rows - 1 else moments.squares
    spectrum = replace(request, wanted=wanted).select(squares, room[:count], diagonal)
    return spectrum._replace(scores=scores, room=room) if len(spectrum.axes) == count else None


def of_data(X: Matrix, request: Request) -> Spectrum:
    """Take the SVD of the centred data; for tall data, through the triangle of its QR."""
    moments = request.moments
    rows, width = X.shape
    require_memory(6 * 8.0 * min(rows, width) * width, f"The SVD of {rows:,} × {width:,} values")
    require_32_bit_sizes(min(rows, width), width)
    varies = moments.squares > 0
    most = min(rows - 1, int(varies.sum()))
    if most == 0:
        return request.nothing()
    factor = centred(X, moments.mean) if rows <= width else _r_factor(X, moments.mean)
    if not varies.all():
        factor = factor[:, varies]
    values, axes = singular_pairs(factor)
    squares = values**2
    if values[most - 1] <= RESOLVED * values[0]:
        del axes
        lengths = np.sqrt(moments.squares[varies])
        factor /= lengths
        values, axes = singular_pairs(factor)
        squares, axes = in_units(values**2, axes, lengths)
    return request.select(squares[:most], _with_constant_columns(axes[:most], varies))


def _r_factor(X: Array, mean: Array) -> Array:
    """Return R of the centred data's QR, taking in a block of rows at a time."""
    width = X.shape[1]
    triangle = np.zeros((width, width), order="F")
    with one_blas_thread(width < 256):
        for rows in cache_blocks(len(X), width, least=min(4 * width, 2048)):
            block = centred(X[rows], mean)
            triangle, *_ = lapack.dtpqrt(0, min(width, 32), triangle, block, overwrite_a=True)
    return triangle
