# The same reduction in float64.

include "tridiagonal.pyx"
