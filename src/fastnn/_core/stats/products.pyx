"""PCA's products in float32."""

from fastnn._core.gemm.gemm cimport (
    Gemm, OutputTile, TileTarget, count_panels, gemm, gemm_of, scratch_bytes, write_out,
)
from fastnn._core.gemm.pairs cimport add_pairs, has_vnni, pair_of
from fastnn._core.runtime.simd cimport as_bits, int_to_float, splat_bits, usplat, uvec, vmax, vsqrt
from fastnn._core.runtime.vmath cimport vabs

include "centred_blocks.pxi"
include "parts.pxi"
include "symmetric.pxi"
include "scatter.pxi"
include "weighted_rows.pxi"
include "rounded.pxi"
include "projection.pxi"
