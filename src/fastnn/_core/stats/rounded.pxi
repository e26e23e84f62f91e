# The symmetric product from 16-bit integers, which most CPUs multiply faster than float32.
#
# Each column x of a block is rounded to q = rint(x / scale), and a step holds two rows of it. By
# Cauchy and Schwarz |q · q'| ≤ ‖q‖ ‖q'‖, so the scale need only bound a column's length for its
# sums to be exact in 32 bits. That keeps more digits than training's bound on each term.

cdef enum:
    ROUNDED_ROWS = 2 * STEPS
    LONGEST = 46000  # ‖q‖ before rounding; its square is below 2 ** 31
    LARGEST = 32700  # |q|

# The share of a column's sum of squares that its rounding errors have, at most about.
ROUNDING_SHARE = ROUNDED_ROWS / (12.0 * LARGEST * LARGEST)


cdef void pack_rounded(const real* strip, Py_ssize_t rows, Panel* panel) noexcept nogil:
    cdef vec squares[2]
    cdef vec largest[2]
    cdef vec inverse[2]
    cdef vec x, scale
    cdef const real* line
    cdef Py_ssize_t row, step
    cdef int j
    for j in range(2):
        squares[j] = splat(1e-34)  # more than the squares that underflow
        largest[j] = splat(0)
    for row in range(rows):
        for j in range(2):
            x = load(strip + row * STRIP_STRIDE + j * LANES)
            squares[j] = muladd(x, x, squares[j])
            largest[j] = vmax(largest[j], vabs(x))
    for j in range(2):
        scale = vmax(vsqrt(squares[j]) / splat(LONGEST), largest[j] / splat(LARGEST))
        store(panel.scales + j * LANES, scale)
        inverse[j] = splat(1) / scale
    for step in range(ceil_div(rows, 2)):
        for j in range(2):
            line = strip + 2 * step * STRIP_STRIDE + j * LANES
            x = load(line + STRIP_STRIDE) if 2 * step + 1 < rows else splat(0)
            store(panel.steps[step] + j * LANES, pair_of(load(line), x, inverse[j]))


cdef inline void rounded_tile(
    const Panel* a, Py_ssize_t first, const Panel* b, Py_ssize_t rows, real* tile, bint vnni
) noexcept nogil:
    cdef uvec sums[BAND][2]
    cdef uvec right[2]
    cdef uvec left
    cdef vec scales
    cdef const real* a_step = a.steps[0] + first
    cdef const real* b_step = b.steps[0]
    cdef const real* end = b_step + ceil_div(rows, 2) * PANEL
    cdef int i, j
    for i in range(<int>BAND):
        sums[i][0] = sums[i][1] = usplat(0)
    while b_step != end:
        for j in range(2):
            right[j] = as_bits(held(load(b_step + j * LANES)))
        for i in range(<int>BAND):
            left = splat_bits(a_step + i)
            for j in range(2):
                sums[i][j] = add_pairs(sums[i][j], left, right[j], vnni)
        a_step += PANEL
        b_step += PANEL
    for i in range(<int>BAND):
        for j in range(2):
            scales = splat(a.scales[first + i]) * load(b.scales + j * LANES)
            store(tile + i * PANEL + j * LANES, int_to_float(sums[i][j]) * scales)


cdef void multiply_rounded(
    const Panel* a, Py_ssize_t first, const Panel* b, Py_ssize_t rows, real* tile
) noexcept nogil:
    if has_vnni():
        rounded_tile(a, first, b, rows, tile, True)
    else:
        rounded_tile(a, first, b, rows, tile, False)


def add_rounded_scatter(cnp.ndarray X not None, mean, cnp.ndarray sums not None):
    """As `add_scatter`, with each block of the centred X rounded to 16 bits."""
    add_symmetric(X, mean, sums, False, Kernel(ROUNDED_ROWS, pack_rounded, multiply_rounded))
