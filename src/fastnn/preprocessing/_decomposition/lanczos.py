"""The largest eigenpairs of a matrix A that is known by its products: block Lanczos's method.

Each step multiplies the newest block of an orthonormal basis Q by A, and what is new in the product
is the next block. The eigenpairs (θ, s) of the small matrix T = QᵀAQ give pairs (θ, Qs) of A. When
Q is full, its best half starts it again (Wu and Simon's thick restart, 2000).

ARPACK takes one vector at a time, so it waits for memory, and can miss a repeated eigenvalue.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from fastnn._common.arrays import Array
from fastnn._common.blas import one_blas_thread
from fastnn._core.gemm.gemm64 import matmul
from fastnn.preprocessing._decomposition.eigen import RESOLVED, Pairs, eigenpairs
from fastnn.preprocessing._moments import EPS

ACCURACY = 1e-3  # of each variance, relative
# Vectors in a block. Fewer take less work in all, but a product then waits for memory.
DENSE_BLOCK = 16
SPARSE_BLOCK = 8
GAP_SHARE = 0.03  # of the gap below an eigenvalue, that its residual may reach
CHECK_GROWTH = 1.125  # of the basis between two checks, each of which costs several steps
WELL_CONDITIONED = 1e-4  # of a block's squares; making it orthonormal then loses few digits
ENOUGH_LEFT = 0.5  # of a unit vector, after a projection; less is inexact, and is projected again
MOST_LOSS = 2  # budgets
# For a forecast of the work left:
LEAST_PROGRESS = 0.07  # that it assumes, of the digits missing; residuals may rise for a while
SLOWING = 1.4  # even variances gain their last digits slowest
# Shares of the largest eigenvalue:
FLOAT64_RESIDUAL = 1e-14  # the least residual that float64 products reach
SET_ASIDE = 1e-5  # an eigenpair above it is exact enough to deflate

Product = Callable[[Array], Array]  # A times some columns


class IterationOptions(NamedTuple):
    n_oversamples: int
    random_state: int | np.random.RandomState | None
    tolerance: float = ACCURACY  # of each residual, relative to its eigenvalue
    n_iter: int | None = None  # stop after the work of this many power iterations, settled or not

    def are_few(self, count: int, side: int) -> bool:
        """Whether a matrix of this side has room for the basis."""
        return 0 < count < side // 5 - self.n_oversamples


class Basis:
    """Q and T. The columns of Q from `multiplied` to `size` are the newest block."""

    def __init__(self, side: int, block: int, capacity: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._q = np.empty((side, capacity + block), order="F")
        self._t = np.zeros((capacity, capacity))
        self._coupled = 0  # A times the newest block is orthogonal to the columns before this
        self._remainder = np.zeros((block, block))  # RᵀR, for the last product's part R outside Q
        self.block, self.capacity = block, capacity
        self.multiplied = self.size = 0
        self.has_restarted = False
        self._append(rng.uniform(-1, 1, (side, block)))

    def extend(self, times: Product) -> None:
        newest, coupled = slice(self.multiplied, self.size), slice(self._coupled, self.size)
        product = times(np.ascontiguousarray(self._q[:, newest]))
        overlaps = _remove(self._q[:, coupled], product)
        self._t[coupled, newest] = overlaps
        self._t[newest, coupled] = overlaps.T
        self._remainder = _times(product.T, product)
        self._coupled, self.multiplied = self.multiplied, self.size
        self._append(product)

    def ritz_pairs(self, count: int) -> tuple[Array, Array, Array]:
        """Return the largest θ, their s in rows, and the residuals ‖AQs - θQs‖."""
        values, rotation = eigenpairs(self._t[: self.multiplied, : self.multiplied], count)
        ends = rotation[:count, -self.block :]
        squares = np.einsum("ij,jk,ik->i", ends, self._remainder, ends)
        return values[:count], rotation[:count], np.sqrt(np.abs(squares))

    def vectors(self, rotation: Array) -> Array:
        """Return Qs in a column for each row s."""
        return _times(self._q[:, : self.multiplied], np.ascontiguousarray(rotation.T))

    def restart(self) -> None:
        kept = self.capacity // 2
        values, rotation, _ = self.ritz_pairs(kept)
        self._q[:, :kept] = self.vectors(rotation)
        self._q[:, kept : kept + self.block] = self._q[:, self.multiplied : self.size]
        self.has_restarted = True
        self._t[:] = 0
        self._t[:kept, :kept] = np.diag(values)
        self._coupled, self.multiplied, self.size = 0, kept, kept + self.block

    def _append(self, block: Array) -> None:
        """Add orthonormal columns that span the block. Rounding has let Q's directions into it."""
        block, _ = self._orthonormal(block)
        shortest = 0.0
        while self.size and shortest < ENOUGH_LEFT:
            _remove(self._q[:, : self.size], block)
            block, shortest = self._orthonormal(block)
        self._q[:, self.size : self.size + self.block] = block
        self.size += self.block

    def _orthonormal(self, block: Array) -> tuple[Array, float]:
        """Also return the least singular value. A missing direction becomes a random one."""
        squares, rotation = np.linalg.eigh(_times(block.T, block))
        if squares[0] > WELL_CONDITIONED * squares[-1]:
            return _times(block, rotation / np.sqrt(squares)), float(np.sqrt(squares[0]))
        rounding = EPS / 2 * np.abs(block).max() or 1
        with one_blas_thread():
            return np.linalg.qr(block + self._rng.uniform(-rounding, rounding, block.shape))[0], 0


def _times(a: Array, b: Array) -> Array:
    return matmul(a, b, skip_zeros=False)


def _remove(basis: Array, vectors: Array) -> Array:
    """Project the orthonormal `basis` out of `vectors`, in place, and return their overlaps."""
    overlaps = _times(basis.T, vectors)
    vectors -= _times(basis, overlaps)
    return overlaps


class Forecast:
    """Extends the rate at which the residuals have gained digits since the first check."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None

    def vectors_left(self, excess: Array, multiplied: int) -> float:
        """`excess` is each residual over its limit, and one at least is above 1."""
        missing = float(np.log(np.maximum(excess, 1)).sum())
        if self._first is None:
            self._first = missing, multiplied
        missing_then, multiplied_then = self._first
        gained = max(missing_then - missing, LEAST_PROGRESS * missing)
        return SLOWING * (multiplied - multiplied_then) * missing / gained


class Lanczos:
    """Runs of the method that share a budget: the vectors that cost as much as another route.

    A run gives up if it expects to need more than that yet, or has spent MOST_LOSS budgets.
    """

    def __init__(self, options: IterationOptions, budget: float, block: int) -> None:
        self._options, self._budget, self._block = options, budget, block
        self._spent = 0
        seed = check_random_state(options.random_state).randint(2**31, dtype=np.int64)
        self._rng = np.random.default_rng(seed)

    def largest_pairs(
        self, times: Product, side: int, count: int, trace: float, least_residual: float = 0
    ) -> Pairs | None:
        """Return None if the budget is spent, or if coarse products' `least_residual` is too large.

        If the last value is below RESOLVED of the first, only those above SET_ASIDE are accurate.
        """

        def scaled(vectors: Array) -> Array:  # so that no square overflows
            return times(vectors) / trace

        widest = count + self._options.n_oversamples
        block = min(self._block, widest)
        while pairs := self._run(scaled, side, count, block, least_residual):
            if block == widest or not _may_miss_repeats(pairs.values, side, block):
                return Pairs(pairs.values * trace, pairs.vectors)
            block = min(2 * block, widest)
        return None

    def _run(
        self, times: Product, side: int, count: int, block: int, least_residual: float
    ) -> Pairs | None:
        options = self._options
        # Most runs end before the basis is full, and only the columns that they use take memory.
        capacity = min(4 * count + 12 * block, side - block)
        basis = Basis(side, block, capacity, self._rng)
        most_vectors = (options.n_iter or np.inf) * (count + options.n_oversamples)
        n_vectors = 0  # that this run has multiplied
        next_check: float = 2 * (count + block)
        forecast = Forecast()
        while self._spent < MOST_LOSS * self._budget:
            basis.extend(times)
            self._spent += block
            n_vectors += block
            must_stop = n_vectors >= most_vectors
            is_full = basis.size > capacity
            if not (must_stop or is_full or basis.multiplied >= next_check):
                continue
            values, rotation, residuals = basis.ritz_pairs(count + block)
            if values[0] <= 0:
                return None
            shares = values / values[0]
            tolerances = _tolerances(shares, side, block, options.tolerance)
            if least_residual and tolerances.min() < least_residual:
                return None
            if shares[count - 1] <= RESOLVED:  # the small pairs are left to a later run
                tolerances[shares[:count] <= SET_ASIDE] = np.inf
            limits = values[0] * np.maximum(tolerances, FLOAT64_RESIDUAL)
            if must_stop or (residuals[:count] <= limits).all():
                return Pairs(values[:count], basis.vectors(rotation[:count]).T)
            if is_full:
                basis.restart()
            elif not options.n_iter and not basis.has_restarted:
                to_do = forecast.vectors_left(residuals[:count] / limits, basis.multiplied)
                if to_do > self._budget:
                    return None
            next_check = basis.multiplied * CHECK_GROWTH
        return None


def _tolerances(shares: Array, side: int, block: int, tolerance: float) -> Array:
    """Return the residual that each but the last `block` values may have, as a share of the first.

    A small residual shows that some eigenvalue is near. It is the right one only if the residual
    is also small beside the gap to the values that follow.
    """
    wanted = shares[:-block]
    gaps = wanted - shares[block - 1 : -1]
    beside_gaps = np.maximum(GAP_SHARE * gaps, _tight_tolerance(side) * wanted)
    return np.minimum(tolerance * wanted, beside_gaps)


def _tight_tolerance(side: int) -> float:
    """A random start holds about 1 / √side of any axis, so a missed one adds little residual."""
    return ACCURACY / np.sqrt(side) / 10


def _may_miss_repeats(values: Array, side: int, block: int) -> bool:
    """A run finds only `block` copies of an eigenvalue. More would displace the last values."""
    # The two ends of each stretch of `block` consecutive values.
    firsts, lasts = values[: 1 - block], values[block - 1 :]
    are_equal = lasts > firsts * (1 - 10 * _tight_tolerance(side))
    would_displace = firsts > max(values[-1] * (1 + ACCURACY / 3), RESOLVED * values[0])
    return bool((are_equal & would_displace).any())
