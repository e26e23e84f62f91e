# The same passes in float64. Float32 weights are widened as the product reads them.

include "passes.pyx"
