"""PCA's products in float64."""

from fastnn._core.gemm.gemm64 cimport (
    Gemm, OutputTile, count_panels, gemm, gemm_of, operand, scratch_bytes,
)

include "projection.pxi"
