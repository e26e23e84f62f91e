"""PCA's products in float32."""

from fastnn._core.gemm.gemm cimport (
    Gemm, OutputTile, count_panels, gemm, gemm_of, operand, scratch_bytes,
)

include "projection.pxi"
