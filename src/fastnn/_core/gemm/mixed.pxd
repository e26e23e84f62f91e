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


# Round x[line, k] into out[line, word]. A line of `out` has WORDS words, or else its lines adjoin.
cdef void round_lines(
    Operand x, Py_ssize_t lines, Py_ssize_t depth, Operand out, float* scales
) noexcept nogil
# The kernel. It reads p.a and p.b as rounded words, and p.row_scales and p.column_scales.
cdef void mixed_rows(const PanelPass* p, Span rows) noexcept nogil
