from fastnn._core.gemm.microkernels cimport Operand, SparseRows
from fastnn._core.gemm.tuning cimport PANEL_VECTORS, lone_panel_width
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, load, nonzero_lanes, real, splat, store_upto, vec,
)
from fastnn._core.runtime.team cimport Span, share, span


cdef struct OutputTile:  # finished rows of one panel, still in the nearest cache
    const real* data
    Py_ssize_t stride
    Span rows
    Span columns
    Py_ssize_t panel


ctypedef void (*Epilogue)(void* context, const OutputTile* sums) noexcept nogil


cdef struct TileTarget:  # a matrix with no padding, for an epilogue to write to
    void* corner
    Py_ssize_t stride
    bint is_faulty  # whether a value was not finite


cdef struct Gemm:  # bias + a @ b
    Operand a  # rows by depth
    const SparseRows* lists  # if set, stands for `a`, and b.column_step must be 1
    Operand b  # depth by columns; one of its steps is 1
    Py_ssize_t depth
    Py_ssize_t columns
    bint skip_zeros  # look for zeros in `a`, one of whose steps must then be 1
    bint skip_either  # or in b, if that saves more; needs a.row_step = b.column_step = 1, no bias
    bint mixed  # round a and b to 16 bits, if `a` is a matrix with a step of 1; see mixed.pyx
    bint b_is_padded  # its rows are whole aligned vectors; with `skip_either`, a's columns too
    bint b_is_float32  # for the float64 product, which then widens it
    const real* bias  # or NULL
    # The result goes to `c`, in whole vectors, or if that is NULL to `epilogue`.
    real* c
    Py_ssize_t c_stride
    Epilogue epilogue
    void* context


# Bytes of working memory, aligned to a cache line, that each thread needs for `gemm`.
cdef Py_ssize_t scratch_bytes(bint mixed=*) noexcept nogil
# Compute some rows of some panels, on the calling thread.
cdef void gemm(const Gemm* args, Span rows, Span panels, void* scratch) noexcept nogil


cdef inline void write_out(void* context, const OutputTile* sums) noexcept nogil:
    """An epilogue that copies the result to a TileTarget."""
    cdef TileTarget* target = <TileTarget*>context
    cdef Py_ssize_t row, j, width = sums.columns.stop - sums.columns.start
    cdef const real* source = sums.data
    cdef real* out
    cdef vec values, poison = splat(0)  # turns NaN on a value that is not finite
    for row in range(sums.rows.start, sums.rows.stop):
        out = <real*>target.corner + row * target.stride + sums.columns.start
        for j in range(ceil_div(width, LANES)):
            values = load(source + j * LANES)
            poison += values - values
            store_upto(out + j * LANES, values, width - j * LANES)
        source += sums.stride
    target.is_faulty |= nonzero_lanes(poison) != 0


cdef inline Gemm gemm_of(
    Operand a, Operand b, Py_ssize_t depth, Py_ssize_t columns
) noexcept nogil:
    """A product with every option off. The caller still sets `c` or `epilogue`."""
    cdef Gemm p
    p.a, p.b, p.depth, p.columns = a, b, depth, columns
    p.skip_zeros = p.skip_either = p.mixed = p.b_is_padded = p.b_is_float32 = False
    p.lists, p.bias, p.c, p.c_stride, p.epilogue, p.context = NULL, NULL, NULL, 0, NULL, NULL
    return p


cdef inline Py_ssize_t count_panels(Py_ssize_t columns) noexcept nogil:
    return 1 if columns <= lone_panel_width() else ceil_div(columns, PANEL_VECTORS * LANES)


cdef inline Span columns_of(Span panels, Py_ssize_t columns) noexcept nogil:
    """Panels share the vectors evenly, since a narrow one runs below full speed."""
    cdef Py_ssize_t vectors = ceil_div(columns, LANES), count = count_panels(columns)
    if count == 1:
        return span(panels.start * columns, panels.stop * columns)
    return span(
        min(columns, share(vectors, panels.start, count).start * LANES),
        min(columns, share(vectors, panels.stop, count).start * LANES),
    )
