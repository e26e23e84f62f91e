"""PCA's products in float32."""

from fastnn._core.gemm.gemm cimport (
    Gemm, OutputTile, TileTarget, count_panels, gemm, gemm_of, scratch_bytes,
)

include "centred_blocks.pxi"
include "scatter.pxi"
include "projection.pxi"
