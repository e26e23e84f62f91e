from fastnn._core.gemm.microkernels cimport BLOCK_ROWS, WIDEST_PANEL, Operand, PanelPass
from fastnn._core.runtime.team cimport Span

cdef enum:
    MIXED_DEPTH = 128  # of a pass
    WORDS = MIXED_DEPTH // 2
    KEPT_PASSES = 16  # whose rounded rows are kept from one panel to the next


cdef struct Rounded:  # a thread's 16-bit copies of the operands; the words are typed as floats
    float b[WORDS * WIDEST_PANEL]
    float column_scales[WIDEST_PANEL]
    float row_scales[KEPT_PASSES][BLOCK_ROWS]
    float a[KEPT_PASSES][BLOCK_ROWS * WORDS]


cdef void round_a(
    Operand a, Py_ssize_t rows, Py_ssize_t depth, Rounded* out, int slot
) noexcept nogil
cdef void round_b(Operand b, Py_ssize_t depth, Py_ssize_t columns, Rounded* out) noexcept nogil
# The pass, with the rounded operands in place of its own.
cdef void mixed_rows(
    const PanelPass* p, const Rounded* rounded, int slot, Span rows, int vectors
) noexcept nogil
