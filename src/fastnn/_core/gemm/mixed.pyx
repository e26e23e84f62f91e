"""The mixed-precision kernel: 16-bit integer operands, exact 32-bit sums, float32 results.

In one pass, over up to MIXED_DEPTH terms, each line (a row of a, or a column of b) is rounded
with a scale of its own:

    scale = max |x| / LEVELS        q = rint(x / scale)
    target[i, j] = source[i, j] + (sum over k of qa[i, k] qb[k, j]) * scale_a[i] * scale_b[j]

A 32-bit word holds terms k and k + half, since one instruction multiplies and adds such pairs.
No line depends on another, so the result is the same however threads divide the product.
"""

from fastnn._core.gemm.microkernels cimport Operand, PanelPass, corner_of
from fastnn._core.gemm.pairs cimport add_pairs, has_vnni, pair_of
from fastnn._core.gemm.tuning cimport TILE_ROWS
from fastnn._core.runtime.simd cimport (
    LANES, REGISTERS, as_bits, ceil_div, from_bits, int_to_float, load, load_upto,
    muladd, splat, splat_bits, store, transpose, transpose_square, umax, usplat, uvec, vec,
)
from fastnn._core.runtime.team cimport Span
from fastnn._core.runtime.vmath cimport vabs

cdef enum:
    LEVELS = 4095  # MIXED_DEPTH * LEVELS ** 2 < 2 ** 31


def mixed_pays():
    """Whether this instruction set multiplies 16-bit integers faster than float32.

    With 32 registers that takes VNNI: AVX-512 without it needs as many instructions as float32
    does, on as few ports in Intel's CPUs, and NEON needs more.
    """
    return REGISTERS == 16 or has_vnni()


cdef inline uvec larger(uvec largest, vec x) noexcept nogil:
    """Compare magnitudes as integers. NaN is then the largest, and so reaches the result."""
    return umax(largest, as_bits(vabs(x)))


cdef inline vec store_scales(uvec largest, float* scales) noexcept nogil:
    """Store the scales of lines with these largest magnitudes, and return their inverses."""
    cdef vec bound = from_bits(larger(largest, splat(1e-30)))
    store(scales, bound / splat(LEVELS))
    return splat(LEVELS) / bound


cdef void round_along(
    const float* x, Py_ssize_t stride, Py_ssize_t lines, Py_ssize_t depth, float* out,
    float* scales,
) noexcept nogil:
    """From x[line, k] to out[line, word], for up to LANES lines. A line of `out` has WORDS."""
    cdef vec largest[LANES]
    cdef float inverses[LANES]
    cdef uvec bound
    cdef Py_ssize_t i, j, k, half = ceil_div(depth, 2)
    for i in range(<int>LANES):
        bound = usplat(0)
        for j in range(ceil_div(depth, LANES) if i < lines else 0):
            bound = larger(bound, load_upto(x + i * stride + j * LANES, depth - j * LANES))
        largest[i] = from_bits(bound)
    transpose(largest)
    bound = usplat(0)
    for i in range(<int>LANES):
        bound = umax(bound, as_bits(largest[i]))
    store(inverses, store_scales(bound, scales))
    for i in range(min(lines, <Py_ssize_t>LANES)):
        for j in range(ceil_div(half, LANES)):
            k = j * LANES
            store(out + k, pair_of(
                load_upto(x + k, depth - k),
                load_upto(x + half + k, depth - half - k) if half + k < depth else splat(0),
                splat(inverses[i]),
            ))
        x, out = x + stride, out + WORDS


cdef void round_across(
    const float* x, Py_ssize_t stride, Py_ssize_t lines, Py_ssize_t depth, float* out,
    Py_ssize_t out_stride, float* scales,
) noexcept nogil:
    """From x[k, line] to out[word, line], for up to LANES lines."""
    cdef Py_ssize_t k, half = ceil_div(depth, 2)
    cdef const float* high = x + half * stride
    cdef uvec bound = larger(usplat(0), load_upto(high - stride, lines)), other = usplat(0)
    for k in range(depth - half):
        bound = larger(bound, load_upto(x + k * stride, lines))
        other = larger(other, load_upto(high + k * stride, lines))
    cdef vec inverse = store_scales(umax(bound, other), scales)
    for k in range(depth - half):
        store(out + k * out_stride, pair_of(
            load_upto(x + k * stride, lines), load_upto(high + k * stride, lines), inverse
        ))
    if depth % 2:
        store(
            out + (half - 1) * out_stride,
            pair_of(load_upto(high - stride, lines), splat(0), inverse),
        )


cdef void round_lines(
    Operand x, Py_ssize_t lines, Py_ssize_t depth, Operand out, float* scales
) noexcept nogil:
    cdef float band[LANES * WORDS]  # holds the words, if they still have to be transposed
    cdef bint along = x.column_step == 1, direct = along == (out.column_step == 1)
    cdef Py_ssize_t i, j, top, left, step = max(out.row_step, out.column_step)
    cdef float* words
    for i in range(ceil_div(lines, LANES)):
        top, left = i * LANES, lines - i * LANES
        words = <float*>corner_of(out, top, 0).data if direct else band
        if along:
            round_along(x.data + top * x.row_step, x.row_step, left, depth, words, scales + top)
        else:
            round_across(
                x.data + top, x.column_step, left, depth, words, step if direct else LANES,
                scales + top,
            )
        for j in range(0 if direct else ceil_div(depth, 2 * LANES)):
            transpose_square(
                words + j * (LANES if along else LANES * LANES), WORDS if along else LANES, LANES,
                LANES, <float*>corner_of(out, top, j * LANES).data, step,
            )


cdef inline void mixed_tile(
    const PanelPass* p, Py_ssize_t row, Py_ssize_t column, int rows, int vectors, bint vnni
) noexcept nogil:
    cdef uvec sums[TILE_ROWS][4]
    cdef uvec weights[4]
    cdef uvec factor
    cdef const float* a = p.a.data + row * WORDS
    cdef const float* b = p.b + column
    cdef const float* source = p.source + row * p.source_stride + column
    cdef float* target = p.target + row * p.target_stride + column
    cdef const float* end = a + ceil_div(p.depth, 2)
    cdef int i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = usplat(0)
    while True:
        for j in range(vectors):
            weights[j] = as_bits(load(b + j * LANES))
        for i in range(rows):
            factor = splat_bits(a + i * WORDS)
            for j in range(vectors):
                sums[i][j] = add_pairs(sums[i][j], factor, weights[j], vnni)
        a, b = a + 1, b + p.b_stride
        if a == end:
            break
    for i in range(rows):
        for j in range(vectors):
            store(target + j * LANES, muladd(
                int_to_float(sums[i][j]) * splat(p.row_scales[row + i]),
                load(p.column_scales + column + j * LANES), load(source + j * LANES),
            ))
        source, target = source + p.source_stride, target + p.target_stride


cdef inline void mixed_band(PanelPass p, Py_ssize_t row, int rows, bint vnni) noexcept nogil:
    cdef int done = 0
    while REGISTERS == 32 and done + 4 <= p.vectors:
        mixed_tile(&p, row, done * LANES, rows, 4, vnni)
        done += 4
    while done + 2 <= p.vectors:
        mixed_tile(&p, row, done * LANES, rows, 2, vnni)
        done += 2
    if done < p.vectors:
        mixed_tile(&p, row, done * LANES, rows, 1, vnni)


cdef void mixed_rows(const PanelPass* p, Span rows) noexcept nogil:
    cdef Py_ssize_t row = rows.start
    while row + TILE_ROWS <= rows.stop:
        if has_vnni():
            mixed_band(p[0], row, TILE_ROWS, True)
        else:
            mixed_band(p[0], row, TILE_ROWS, False)
        row += TILE_ROWS
    while row + 2 <= rows.stop:  # the last rows are too few to need VNNI
        mixed_band(p[0], row, 2, False)
        row += 2
    if row < rows.stop:
        mixed_band(p[0], row, 1, False)
