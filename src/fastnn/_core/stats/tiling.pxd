# How a pass that treats each column by itself walks through X.

from fastnn._core.arrays.blocks cimport BUFFER_VALUES
from fastnn._core.arrays.strided cimport StridedArray, Window, is_column_major
from fastnn._core.runtime.simd cimport LANES

cdef enum:
    BAND = 4  # rows that share one load of their columns' values
    WIDEST_TILE = BUFFER_VALUES // BAND
    WIDEST_TRANSPOSED_TILE = 64

cdef struct Tiling:
    int height
    int width
    int fold  # so many narrow rows are taken as one long row, which fills whole vectors


cdef inline Tiling tiling_of(const StridedArray* x) noexcept nogil:
    cdef Py_ssize_t widest = WIDEST_TRANSPOSED_TILE if is_column_major(x) else WIDEST_TILE
    cdef Tiling tiling
    tiling.width = max(1, min(x.columns, widest))
    tiling.fold = LANES if x.columns <= widest and x.columns * LANES <= WIDEST_TILE else 1
    tiling.height = BUFFER_VALUES // tiling.width
    tiling.height -= tiling.height % (BAND * tiling.fold)
    return tiling


cdef inline Py_ssize_t count_long_rows(Window tile, Py_ssize_t stride, int fold) noexcept nogil:
    """How many long rows a tile starts with. Rows with gaps between them cannot be joined."""
    return tile.rows // fold if stride == tile.columns else 0
