"""The matrix product C = bias + A B, for A (rows, depth) and B (depth, columns).

It blocks the operands for the cache, and picks a microkernel for each block:

    for each block I of up to BLOCK_ROWS rows           gemm           C[I, J] stays in L2
        for each panel J of about eight vectors
            for each block K of up to DEPTH terms       gemm_panel     B[K, J] stays in L1
                C[I, J] += A[I, K] B[K, J]              a microkernel  a few rows in registers

The kernels skip the zeros of A. To skip those of B, `gemm_transposed` computes C' = B' A'.
"""

cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fastnn._core.gemm.gemv cimport Gemv, gemv
from fastnn._core.gemm.microkernels cimport (
    Operand, PanelPass, advanced, compressed_tile, corner_of, dense_tile, itemsize, transposed,
)
from fastnn._core.gemm.mixed cimport WORDS, Rounded, mixed_rows, round_lines
from fastnn._core.gemm.packing cimport pack, pack_transposed
from fastnn._core.gemm.sparsity cimport (
    Nonzeros, compressed_cost, dense_cost, find_nonzeros, product_cost,
)
from fastnn._core.gemm.tuning cimport (
    BAND_ROWS, BLOCK_ROWS, DEPTH, FEW_ROWS, FEW_VECTORS, KEPT_MASKS, KEPT_ROUNDINGS,
    LEAST_GEMV, LEAST_TRANSPOSED, MIXED_DEPTH, PANEL_VECTORS, TILE_ROWS,
    TRANSPOSE_COST, WIDEST_PANEL, lone_panel_width,
)
from fastnn._core.runtime.buffers cimport aligned_empty
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, REGISTERS, ceil_div, load_upto, real, round_up, splat, store,
    transpose_square, vec,
)
from fastnn._core.runtime.team cimport Span, Team, launch, share, span

cnp.import_array()


cdef struct Scratch:
    real packed[DEPTH * WIDEST_PANEL]
    real start[WIDEST_PANEL]
    real sums[BLOCK_ROWS * WIDEST_PANEL]
    uint64_t masks[KEPT_MASKS][BLOCK_ROWS]
    Nonzeros nonzeros[KEPT_MASKS]
    Rounded rounded  # allocated only for mixed precision


cdef struct Block:  # C[I, J]
    const Gemm* args
    Scratch* scratch
    Span rows
    Span columns
    Py_ssize_t panel
    bint knows_a  # an earlier panel has left the masks of A[I], or its rounded values, in `scratch`
    Py_ssize_t depth  # of every pass but the last


ctypedef void (*Kernel)(const PanelPass* p, Span rows) noexcept nogil
# Points `p` at the operands of the pass that starts at depth k, and returns the kernel for them.
ctypedef Kernel (*Preparation)(const Block* block, Py_ssize_t k, PanelPass* p) noexcept nogil


cdef Py_ssize_t scratch_bytes(bint mixed=False) noexcept nogil:
    return round_up(sizeof(Scratch) - (0 if mixed else sizeof(Rounded)), 64)


cdef inline void compressed_rows(PanelPass p, Span rows, bint listed, int height) noexcept nogil:
    """Compile the kernel for each width of a panel."""
    cdef int vectors = p.vectors
    cdef bint may_be_wide = REGISTERS == 16 and height == 1
    if may_be_wide and vectors == 13:
        compressed_tile(p, rows, listed, 1, 13)
    elif may_be_wide and vectors == 12:
        compressed_tile(p, rows, listed, 1, 12)
    elif may_be_wide and vectors == 11:
        compressed_tile(p, rows, listed, 1, 11)
    elif may_be_wide and vectors == 10:
        compressed_tile(p, rows, listed, 1, 10)
    elif may_be_wide and vectors == 9:
        compressed_tile(p, rows, listed, 1, 9)
    elif vectors == 8:
        compressed_tile(p, rows, listed, height, 8)
    elif vectors == 7:
        compressed_tile(p, rows, listed, height, 7)
    elif vectors == 6:
        compressed_tile(p, rows, listed, height, 6)
    elif vectors == 5:
        compressed_tile(p, rows, listed, height, 5)
    elif vectors == 4:
        compressed_tile(p, rows, listed, height, 4)
    elif vectors == 3:
        compressed_tile(p, rows, listed, height, 3)
    elif vectors == 2:
        compressed_tile(p, rows, listed, height, 2)
    else:
        compressed_tile(p, rows, listed, height, 1)


cdef void listed_rows(const PanelPass* p, Span rows) noexcept nogil:
    compressed_rows(p[0], rows, True, 1)


cdef void masked_rows(const PanelPass* p, Span rows) noexcept nogil:
    cdef PanelPass known = p[0]  # the usual cases get loops of their own, with these as constants
    known.b_is_float32 = False
    if FLOAT64 and p.b_is_float32:
        known.b_is_float32 = True
        compressed_rows(known, rows, False, 1)
    elif p.last_lanes < LANES:
        compressed_rows(known, rows, False, 1)
    elif p.a.column_step == 1:
        known.last_lanes, known.a.column_step = LANES, 1
        compressed_rows(known, rows, False, 1)
    else:
        known.last_lanes = LANES
        compressed_rows(known, rows, False, 1)


cdef void paired_rows(const PanelPass* p, Span rows) noexcept nogil:
    cdef PanelPass known = p[0]
    cdef Span even = span(rows.start, rows.stop - (rows.stop - rows.start) % 2)
    known.last_lanes, known.b_is_float32 = LANES, False
    if p.a.column_step == 1:
        known.a.column_step = 1
        compressed_rows(known, even, False, 2)
    else:
        known.a.row_step = 1
        compressed_rows(known, even, False, 2)
    if even.stop < rows.stop:
        masked_rows(p, span(even.stop, rows.stop))


cdef void unmasked_rows(const PanelPass* p, Span rows) noexcept nogil:
    """Every term, a row at a time: for rows that are too few for a dense tile."""
    cdef uint64_t masks[BLOCK_ROWS]
    cdef PanelPass full = p[0]
    cdef Py_ssize_t row
    for row in range(rows.start, rows.stop):
        masks[row] = ~0ULL >> (DEPTH - p.depth)
    full.masks = masks
    masked_rows(&full, rows)


cdef inline void dense_band(const PanelPass* p, Py_ssize_t row, int rows) noexcept nogil:
    cdef int done = 0, left, vectors = p.vectors
    while done < vectors:
        left = vectors - done
        if REGISTERS == 32 and left >= 4 and left != 5:
            dense_tile(p, row, done * LANES, rows, 4)
            done += 4
        elif REGISTERS == 32 and left >= 3:
            dense_tile(p, row, done * LANES, rows, 3)
            done += 3
        elif left >= 2:
            dense_tile(p, row, done * LANES, rows, 2)
            done += 2
        else:
            dense_tile(p, row, done * LANES, rows, 1)
            done += 1


cdef void dense_rows(const PanelPass* p, Span rows) noexcept nogil:
    cdef Py_ssize_t row = rows.start
    while row + TILE_ROWS <= rows.stop:
        dense_band(p, row, TILE_ROWS)
        row += TILE_ROWS
    if row + 4 <= rows.stop:
        dense_band(p, row, 4)
        row += 4
    if row + 2 <= rows.stop:
        dense_band(p, row, 2)
        row += 2
    if row < rows.stop:
        unmasked_rows(p, span(row, rows.stop))


cdef void point_at_b(const Block* block, Py_ssize_t k, bint copy, PanelPass* p) noexcept nogil:
    cdef Operand b = block.args.b
    cdef Py_ssize_t left = block.columns.start, width = block.columns.stop - left
    cdef bint narrow = FLOAT64 and block.args.b_is_float32
    p.b = advanced(b.data, (k * b.row_step + left * b.column_step) * itemsize(narrow))
    p.b_stride, p.last_lanes, p.b_is_float32 = b.row_step, LANES, narrow
    cdef bint as_if_packed = (
        b.row_step == width and width % LANES == 0 and <size_t>p.b % sizeof(vec) == 0 and not narrow
    )
    if b.column_step != 1:
        pack_transposed(p.b, narrow, b.column_step, p.depth, width, block.scratch.packed)
    elif copy and not as_if_packed:
        pack(p.b, narrow, b.row_step, p.depth, width, block.scratch.packed)
    else:
        if not block.args.b_is_padded:
            p.last_lanes = (width - 1) % LANES + 1
        return
    p.b, p.b_stride, p.b_is_float32 = block.scratch.packed, round_up(width, LANES), False


cdef Kernel prepare_lists(const Block* block, Py_ssize_t k, PanelPass* p) noexcept nogil:
    p.a, p.lists = block.args.a, block.args.lists[0]
    p.lists.heads += block.rows.start
    point_at_b(block, k, False, p)
    return listed_rows


cdef Kernel prepare_mixed(const Block* block, Py_ssize_t k, PanelPass* p) noexcept nogil:
    cdef Rounded* rounded = &block.scratch.rounded
    cdef Py_ssize_t top = block.rows.start, left = block.columns.start
    cdef int slot = k // block.depth % KEPT_ROUNDINGS
    p.a, p.row_scales = Operand(<real*>rounded.a[slot], WORDS, 1), rounded.row_scales[slot]
    p.b, p.b_stride, p.column_scales = <real*>rounded.b, p.vectors * LANES, rounded.column_scales
    if not block.knows_a or block.args.depth > KEPT_ROUNDINGS * block.depth:
        round_lines(
            corner_of(block.args.a, top, k), block.rows.stop - top, p.depth, p.a, p.row_scales
        )
    round_lines(
        transposed(corner_of(block.args.b, k, left)), block.columns.stop - left, p.depth,
        Operand(p.b, 1, p.b_stride), p.column_scales,
    )
    return mixed_rows


cdef Kernel prepare_floats(const Block* block, Py_ssize_t k, PanelPass* p) noexcept nogil:
    """These kernels give bit-identical results, so each pass takes the fastest for its zeros."""
    cdef const Gemm* args = block.args
    cdef Py_ssize_t rows = block.rows.stop - block.rows.start, slot = k // block.depth % KEPT_MASKS
    cdef bint few_rows = rows <= FEW_ROWS
    cdef Nonzeros nonzeros = Nonzeros(-1, -1)
    p.a, p.masks = corner_of(args.a, block.rows.start, k), block.scratch.masks[slot]
    if args.skip_zeros and (few_rows or args.columns > FEW_VECTORS * LANES):
        if not block.knows_a or args.depth > KEPT_MASKS * block.depth:
            block.scratch.nonzeros[slot] = find_nonzeros(p, rows, block.scratch.masks[slot])
        nonzeros = block.scratch.nonzeros[slot]
    point_at_b(block, k, not few_rows and not args.b_is_padded, p)
    if few_rows:
        return masked_rows if nonzeros.in_rows >= 0 else unmasked_rows
    cdef double single = compressed_cost(nonzeros.in_rows, rows, 1, p.vectors), paired = single
    if 2 * p.vectors + 3 <= REGISTERS:
        paired = compressed_cost(nonzeros.in_pairs, rows, 2, p.vectors)
    if nonzeros.in_rows < 0 or min(single, paired) > dense_cost(rows * p.depth, p.vectors):
        return dense_rows
    return paired_rows if paired < single else masked_rows


cdef inline void copy_bias(const Gemm* args, Span columns, real* out) noexcept nogil:
    cdef Py_ssize_t j = columns.start
    while j < columns.stop:
        store(out, load_upto(args.bias + j, columns.stop - j) if args.bias else splat(0))
        out, j = out + LANES, j + LANES


cdef inline Span shifted(Span x, Py_ssize_t offset) noexcept nogil:
    return span(x.start + offset, x.stop + offset)


cdef inline void run_epilogue(const Block* block, Kernel kernel, const PanelPass* p) noexcept nogil:
    """Run the last pass in bands of rows, and hand each to the epilogue while it is in L1."""
    cdef Py_ssize_t top = 0, height = block.rows.stop - block.rows.start
    cdef int step = BAND_ROWS * (1 if p.vectors > FEW_VECTORS and block.args.depth > DEPTH else 2)
    cdef OutputTile tile = OutputTile(NULL, p.target_stride, block.rows, block.columns, block.panel)
    cdef Span band
    while top < height:
        band = span(top, min(height, top + step))
        kernel(p, band)
        tile.data, tile.rows = p.target + top * p.target_stride, shifted(band, block.rows.start)
        block.args.epilogue(block.args.context, &tile)
        top = band.stop


cdef void gemm_panel(Block block) noexcept nogil:
    """C[I, J] = bias[J] + the sum over K of A[I, K] B[K, J], in one pass for each K.

    A pass reads the sums so far from `p.source` (at first the bias) and writes `scratch.sums`.
    The last one delivers them to `args.c` or to the epilogue, if there is either.
    """
    cdef const Gemm* args = block.args
    cdef Py_ssize_t k = 0
    cdef Preparation prepare = prepare_floats
    cdef Kernel kernel
    cdef PanelPass p
    if args.lists:
        prepare, block.depth = prepare_lists, args.depth
    elif not FLOAT64 and args.mixed and (args.a.row_step == 1 or args.a.column_step == 1):
        prepare = prepare_mixed
        block.depth = ceil_div(args.depth, ceil_div(args.depth, MIXED_DEPTH))
    elif args.a.column_step != 1:  # a pass need not start on a whole vector, so they can be even
        block.depth = ceil_div(args.depth, ceil_div(args.depth, DEPTH))

    copy_bias(args, block.columns, block.scratch.start)
    p.vectors = ceil_div(block.columns.stop - block.columns.start, LANES)
    p.source, p.source_stride = block.scratch.start, 0
    p.target, p.target_stride = block.scratch.sums, p.vectors * LANES
    while k < args.depth:
        p.depth = min(block.depth, args.depth - k)
        kernel, k = prepare(&block, k, &p), k + block.depth
        if k >= args.depth and args.c:
            p.target = args.c + block.rows.start * args.c_stride + block.columns.start
            p.target_stride = args.c_stride
        elif k >= args.depth and args.epilogue:
            run_epilogue(&block, kernel, &p)
            return
        kernel(&p, span(0, block.rows.stop - block.rows.start))
        p.source, p.source_stride = p.target, p.target_stride


cdef void deliver_transposed(
    const Gemm* args, Span rows, Span panels, Scratch* scratch
) noexcept nogil:
    """`scratch.sums` holds C[rows, panels]'. Transpose it into C, or for the epilogue."""
    cdef Span columns = columns_of(panels, args.columns)
    cdef Py_ssize_t stride = round_up(rows.stop - rows.start, LANES), band, panel, top, j, row
    cdef Py_ssize_t width = columns.stop - columns.start, padding = round_up(width, LANES) - width
    cdef const real* source
    cdef OutputTile tile
    memset(scratch.sums + width * stride, 0, padding * stride * sizeof(real))
    for band in range(stride // LANES):
        source, top = scratch.sums + band * LANES, rows.start + band * LANES
        tile.data, tile.rows = scratch.packed, span(top, min(rows.stop, top + LANES))
        for panel in range(panels.start, panels.stop):
            tile.panel, tile.columns = panel, columns_of(span(panel, panel + 1), args.columns)
            tile.stride = round_up(tile.columns.stop - tile.columns.start, LANES)
            for j in range(tile.stride // LANES):
                transpose_square(
                    source, stride, LANES, LANES, scratch.packed + j * LANES, tile.stride
                )
                source += LANES * stride
            if not args.c:
                args.epilogue(args.context, &tile)
                continue
            for row in range(top, tile.rows.stop):
                memcpy(
                    args.c + row * args.c_stride + tile.columns.start,
                    tile.data + (row - top) * tile.stride, tile.stride * sizeof(real),
                )


cdef void gemm_transposed(
    const Gemm* args, Span rows, Span panels, Scratch* scratch
) noexcept nogil:
    """C' = B' A'. Each sum has the same terms in the same order, so C is bit-identical."""
    cdef Py_ssize_t height = rows.stop - rows.start, count = panels.stop - panels.start, i, j
    cdef Py_ssize_t blocks = ceil_div(count, BLOCK_ROWS // (PANEL_VECTORS * LANES))
    cdef Py_ssize_t strips = ceil_div(height, lone_panel_width())
    cdef Gemm flipped = gemm_of(
        transposed(args.b), transposed(corner_of(args.a, rows.start, 0)), args.depth, height
    )
    cdef Span some, columns, strip
    flipped.skip_zeros, flipped.b_is_padded = True, args.b_is_padded and rows.start % LANES == 0
    for i in range(blocks):
        some = shifted(share(count, i, blocks), panels.start)
        columns = columns_of(some, args.columns)
        for j in range(strips):
            strip = share(ceil_div(height, LANES), j, strips)
            strip = span(strip.start * LANES, min(height, strip.stop * LANES))
            gemm_panel(Block(&flipped, scratch, columns, strip, j, j > 0, DEPTH))
            deliver_transposed(args, shifted(strip, rows.start), some, scratch)


cdef bint transposing_pays(const Gemm* args, Span rows, Span panels) noexcept nogil:
    """Whether skipping the zeros of B would be faster than skipping those of A."""
    cdef Py_ssize_t height = rows.stop - rows.start
    if args.lists or args.mixed or min(height, args.depth) < LEAST_TRANSPOSED:
        return False
    cdef Span columns = columns_of(panels, args.columns)
    cdef Py_ssize_t width = columns.stop - columns.start
    return (
        product_cost(transposed(corner_of(args.b, 0, columns.start)), width, args.depth, height)
        + TRANSPOSE_COST * height * ceil_div(width, LANES)
        < product_cost(corner_of(args.a, rows.start, 0), height, args.depth, width)
    )


cdef bint took_gemv(const Gemm* args, Py_ssize_t row, Span columns) noexcept nogil:
    """Compute one row, if `gemv` can and would be faster."""
    cdef Py_ssize_t width = columns.stop - columns.start
    if not (args.c and args.skip_zeros) or args.lists or args.mixed:
        return False
    if args.a.column_step != 1 or args.b.column_step != 1:
        return False
    if count_panels(width) == 1 or args.depth * width < LEAST_GEMV:
        return False
    cdef Gemv one = Gemv(
        args.a.data + row * args.a.row_step,
        advanced(args.b.data, columns.start * itemsize(args.b_is_float32)), args.b.row_step,
        args.depth, width, args.c + row * args.c_stride + columns.start,
    )
    copy_bias(args, columns, one.c)
    if FLOAT64 and args.b_is_float32:
        gemv(one, True)
    else:
        gemv(one, False)
    return True


cdef void gemm(const Gemm* args, Span rows, Span panels, void* scratch) noexcept nogil:
    cdef Py_ssize_t count = rows.stop - rows.start, panel, top = rows.start, height
    cdef Span some
    if count <= 0 or panels.start >= panels.stop:
        return
    if count == 1 and took_gemv(args, top, columns_of(panels, args.columns)):
        return
    if args.skip_either and transposing_pays(args, rows, panels):
        gemm_transposed(args, rows, panels, <Scratch*>scratch)
        return
    height = round_up(ceil_div(count, ceil_div(count, BLOCK_ROWS)), 48)
    while top < rows.stop:
        some = span(top, min(rows.stop, top + height))
        for panel in range(panels.start, panels.stop):
            gemm_panel(Block(
                args, <Scratch*>scratch, some, columns_of(span(panel, panel + 1), args.columns),
                panel, panel > panels.start, DEPTH,
            ))
        top += height


cdef int TYPENUM = cnp.NPY_FLOAT64 if FLOAT64 else cnp.NPY_FLOAT32


cdef struct MatmulJob:
    Gemm args
    Py_ssize_t rows
    TileTarget out


cdef void matmul_task(void* context, Team* team) noexcept nogil:
    cdef MatmulJob job = (<MatmulJob*>context)[0]
    cdef Span rows = share(job.rows, team.rank, team.size)
    job.args.epilogue, job.args.context = write_out, &job.out
    gemm(&job.args, rows, span(0, count_panels(job.args.columns)), team.scratch)


cdef Operand operand_of(cnp.ndarray array, str name) except *:
    if not (
        array.ndim == 2
        and cnp.PyArray_TYPE(array) == TYPENUM
        and cnp.PyArray_ISBEHAVED_RO(array)
        and cnp.PyArray_SIZE(array) > 0
    ):
        raise ValueError(f"{name} must be a 2-D float{8 * sizeof(real)} array that is not empty.")
    cdef Py_ssize_t size = sizeof(real)
    cdef Py_ssize_t row_step = array.strides[0] // size if array.shape[0] > 1 else 1
    cdef Py_ssize_t column_step = array.strides[1] // size if array.shape[1] > 1 else 1
    if row_step != 1 and column_step != 1:
        raise ValueError(f"{name} must be contiguous along one axis.")
    return Operand(<const real*>array.data, row_step, column_step)


def matmul(cnp.ndarray a not None, cnp.ndarray b not None, bint skip_zeros=True, bint mixed=False):
    """a @ b on our own team, for loops where BLAS's threads would starve it."""
    cdef MatmulJob job
    job.args = gemm_of(operand_of(a, "a"), operand_of(b, "b"), a.shape[1], b.shape[1])
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"a has {a.shape[1]} columns, but b has {b.shape[0]} rows.")
    cdef cnp.ndarray out = aligned_empty((a.shape[0], b.shape[1]), TYPENUM)
    cdef double terms = <double>cnp.PyArray_SIZE(out) * a.shape[1]
    job.args.skip_zeros, job.args.mixed = skip_zeros, mixed
    job.args.skip_either = skip_zeros and job.args.a.row_step == job.args.b.column_step == 1
    job.rows, job.out = a.shape[0], TileTarget(out.data, b.shape[1], False)
    launch(matmul_task, &job, terms / (4000 * LANES), scratch_bytes(mixed))
    return out
