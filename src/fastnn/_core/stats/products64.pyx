"""PCA's products in float64."""

from fastnn._core.gemm.gemm64 cimport (
    Gemm, OutputTile, TileTarget, count_panels, gemm, gemm_of, scratch_bytes, write_out,
)

include "centred_blocks.pxi"
include "parts.pxi"
include "symmetric.pxi"
include "scatter.pxi"
include "weighted_rows.pxi"
include "projection.pxi"
