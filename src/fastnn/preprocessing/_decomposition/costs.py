"""What each route is likely to cost, in the time of one float32 multiply-add of a large product.

The factors are measured. They need only be right within a half, as routes differ by far more
except where either will do.
"""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastnn.preprocessing._blocks import is_very_sparse
from fastnn.preprocessing._decomposition.checks import require_square_fits
from fastnn.preprocessing._decomposition.eigen import RESOLVED
from fastnn.preprocessing._decomposition.lanczos import IterationOptions
from fastnn.preprocessing._decomposition.spectrum import Request
from fastnn.preprocessing._moments import Matrix


class Factors(NamedTuple):
    product: float  # each term of a scatter or Gram matrix, counting both triangles
    reduction: float  # to tridiagonal form, for each side ** 3
    dense_pass: float  # each value of X, for each vector that an iteration multiplies


IN_FLOAT32 = Factors(product=0.45, reduction=1.5, dense_pass=5)
IN_FLOAT64 = Factors(product=1.1, reduction=2.8, dense_pass=9)
EIGENVECTOR = 3  # from the tridiagonal form, for each side ** 2
SVD = 60  # for each short side ** 2 * long side
EXPANSION = 200  # each value of a sparse X whose blocks are made dense
SPARSE_TERM = 800  # of a sparse scatter or Gram matrix
SPARSE_SQUARE = 800  # each entry of that matrix, to make it dense and centre it
# For each vector that an iteration multiplies:
SPARSE_PASS = 40  # each stored entry
MATRIX_PASS = 3  # each entry of a scatter or Gram matrix
BASIS_PASS = 6  # each entry of the basis
OVERHEAD = 3e6

# An iteration's cost depends on the variances, which are not known yet.
LEAST_GAIN = 1.3  # that it must promise over the other route
MOST_OVERRUN = 100  # times its likely cost, where no other route can take over


class Plan(NamedTuple):
    """Each iteration's budget: the vectors that cost as much as the next route. 0 rules it out."""

    over_data: float = 0
    over_matrix: float = 0  # the scatter or Gram matrix
    before_svd: float = 0  # over the data, if the Gram matrix leaves a variance unresolved


def plan_for_rows(
    X: Matrix, request: Request, options: IterationOptions | None, in_float32: bool
) -> Plan:
    """Iterate where that is likely to be quicker, and give up where it turns out far slower."""
    count, side = request.fixed_count, min(X.shape)
    if options is None or count is None:
        return Plan()
    factors = IN_FLOAT32 if in_float32 else IN_FLOAT64
    if sparse.issparse(X):
        over_data = Iteration(SPARSE_PASS * X.nnz, side, count)
    else:
        over_data = Iteration(factors.dense_pass * X.size, X.shape[1], count)
    over_matrix = Iteration(MATRIX_PASS * side**2, side, count)
    eigenproblem = _eigenproblem(side, count, factors)
    direct = _matrix_of(X, factors) + min(eigenproblem, over_matrix.likely_cost())
    if _looks_unresolved(request):
        direct += SVD * side**3
    if not _square_fits(side):
        direct = inf
    data_budget = over_data.budget_beside(direct)
    svd_budget = 0 if data_budget else over_data.budget_beside(SVD * side**2 * max(X.shape))
    return Plan(data_budget, over_matrix.budget_beside(eigenproblem), svd_budget)


def plan_for_scatter(request: Request, options: IterationOptions | None) -> Plan:
    """The same for a float64 scatter matrix that is there already."""
    count, side = request.fixed_count, len(request.moments.mean)
    if options is None or count is None:
        return Plan()
    over_matrix = Iteration(MATRIX_PASS * side**2, side, count)
    return Plan(over_matrix=over_matrix.budget_beside(_eigenproblem(side, count, IN_FLOAT64)))


class Iteration(NamedTuple):
    product: float  # the cost of multiplying one vector
    side: int
    wanted: int

    def likely_cost(self) -> float:
        return self._likely_vectors() * self._vector_cost()

    def budget_beside(self, other_cost: float) -> float:
        if other_cost < LEAST_GAIN * self.likely_cost():
            return 0
        budget = min(other_cost, MOST_OVERRUN * self.likely_cost())
        return budget / self._vector_cost()

    def _likely_vectors(self) -> float:
        """As counted where the variances fall as 1 / i. Pure noise takes up to five times more."""
        return 2 * self.wanted + 16 * sqrt(self.wanted) + 24

    def _vector_cost(self) -> float:
        mean_basis = self.side * self._likely_vectors() / 2
        checks = 4 * IN_FLOAT64.reduction * self._likely_vectors() ** 2
        return self.product + BASIS_PASS * mean_basis + checks + OVERHEAD


def _matrix_of(X: Matrix, factors: Factors) -> float:
    side, length = sorted(X.shape)
    if is_very_sparse(X):
        return SPARSE_TERM * X.nnz**2 / length + SPARSE_SQUARE * side**2
    return side * length * (factors.product * side + EXPANSION * sparse.issparse(X))


def _eigenproblem(side: int, count: int, factors: Factors) -> float:
    return side**2 * (factors.reduction * side + EIGENVECTOR * count)


def _looks_unresolved(request: Request) -> bool:
    """Whether the columns' own variances span more than an eigenproblem resolves."""
    largest = np.sort(request.moments.squares)[::-1][: request.fixed_count]
    return bool(largest[-1] < 10 * RESOLVED * largest[0])


def _square_fits(side: int) -> bool:
    try:
        require_square_fits(side, "features")
    except (MemoryError, ValueError):
        return False
    return True
