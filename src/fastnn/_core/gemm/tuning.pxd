# The product's block sizes and thresholds. None changes a result, except for MIXED_DEPTH.

from fastnn._core.runtime.simd cimport LANES, REGISTERS

cdef enum:
    # Blocks for the caches
    BLOCK_ROWS = 288  # of C at a time; their sums stay in L2
    PANEL_VECTORS = 8  # of C's columns at a time; enough sums to hide the latency of two FMA units
    LONE_PANEL_VECTORS = 13  # as many sums as 16 registers hold
    WIDEST_PANEL = 128  # in elements, on any instruction set
    DEPTH = 64  # terms in a pass; a row's mask is then one word, and a panel of B stays in L1
    MIXED_DEPTH = 128  # the same in mixed precision
    KEPT_MASKS = 64  # passes whose masks of A are kept from one panel to the next
    KEPT_ROUNDINGS = 16  # the same for A's rounded values

    # Tiles for the registers
    TILE_ROWS = 6
    BAND_ROWS = 12  # for each call of an epilogue; twice as many in a narrow or shallow product
    GEMV_TERMS = 4  # that `gemv` adds in one sweep over its sums

    # Which kernel runs
    FEW_ROWS = 5  # up to so many go one at a time, and do not repay a copy of B
    FEW_VECTORS = 4  # in a product this narrow, finding the zeros costs what skipping them saves
    LEAST_GEMV = 16384  # elements of B, from which a lone row goes to `gemv`
    TRANSPOSE_COST = 12  # in multiply-adds, for each vector of C, if it is computed as B' A'
    LEAST_TRANSPOSED = 16  # rows or terms; fewer never repay that, so their zeros are not sampled
    ZERO_SAMPLES = 8  # runs of DEPTH values, from which an operand's share of zeros is estimated
    PACK_AHEAD = 12  # rows of B that are prefetched while it is copied


cdef inline Py_ssize_t lone_panel_width() noexcept nogil:
    """One wide panel is faster than two narrow ones, but with AVX-512 it would overflow L1."""
    return (LONE_PANEL_VECTORS if REGISTERS == 16 else PANEL_VECTORS) * LANES
