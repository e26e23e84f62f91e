"""One class for each solver, which also states what it can do."""

from fastnn.mlp._solvers.base import Solver
from fastnn.mlp._solvers.first_order import SGD, Adam, Hogwild, SparseAdam
from fastnn.mlp._solvers.lbfgs import LBFGS
from fastnn.mlp._solvers.natural import Natural

SOLVERS: dict[str, type[Solver]] = {
    solver.name: solver for solver in (Adam, SparseAdam, SGD, LBFGS, Hogwild, Natural)
}
