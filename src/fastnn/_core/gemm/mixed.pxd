from fastnn._core.gemm.microkernels cimport Operand, PanelPass
from fastnn._core.gemm.tuning cimport BLOCK_ROWS, KEPT_ROUNDINGS, MIXED_DEPTH, WIDEST_PANEL
from fastnn._core.runtime.team cimport Span

cdef enum:
    WORDS = MIXED_DEPTH // 2  # of 32 bits, that hold one row's terms in a pass


cdef struct Rounded:  # a thread's 16-bit copies of the operands; the words are typed as floats
    float b[WORDS * WIDEST_PANEL]
    float column_scales[WIDEST_PANEL]
    float row_scales[KEPT_ROUNDINGS][BLOCK_ROWS]
    float a[KEPT_ROUNDINGS][BLOCK_ROWS * WORDS]


cdef void round_a(
    Operand a, Py_ssize_t rows, Py_ssize_t depth, Rounded* out, int slot
) noexcept nogil
cdef void round_b(Operand b, Py_ssize_t depth, Py_ssize_t columns, Rounded* out) noexcept nogil
# The kernel. It reads p.a and p.b as rounded words, and p.row_scales and p.column_scales.
cdef void mixed_rows(const PanelPass* p, Span rows) noexcept nogil
