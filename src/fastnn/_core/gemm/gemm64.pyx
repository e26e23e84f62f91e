# The same product in float64: setup.py defines FLOAT64 for a module whose name ends in 64.

include "gemm.pyx"
