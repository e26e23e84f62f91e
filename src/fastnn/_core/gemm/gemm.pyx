"""The matrix product C = bias + A B, for A (rows, depth) and B (depth, columns).

It blocks the operands for the cache, and picks a microkernel for each block:

    for each block I of up to BLOCK_ROWS rows           gemm           C[I, J] stays in L2
        for each panel J of about eight vectors
            for each block K of up to DEPTH terms       gemm_panel     B[K, J] stays in L1
                C[I, J] += A[I, K] B[K, J]              a microkernel  a few rows in registers
"""

cimport numpy as cnp
from libc.stdint cimport uint64_t

from fastnn._core.gemm.gemv cimport Gemv, gemv
from fastnn._core.gemm.microkernels cimport (
    BLOCK_ROWS, DEPTH, NARROW_TILE_ROWS, TILE_ROWS, WIDEST_PANEL, Operand, PanelPass, SparseRows,
    advanced, compressed_tile, corner_of, dense_tile, itemsize,
)
from fastnn._core.gemm.mixed cimport KEPT_PASSES, MIXED_DEPTH, Rounded, mixed_rows, round_a, round_b
from fastnn._core.gemm.packing cimport pack, pack_transposed
from fastnn._core.gemm.sparsity cimport (
    DENSE, MIXED, PAIRED, SINGLE, Microkernel, Nonzeros, fastest_kernel, find_nonzeros,
)
from fastnn._core.runtime.buffers cimport aligned_empty
from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, REGISTERS, ceil_div, load_upto, real, round_up, splat, store, store_upto, vec,
)
from fastnn._core.runtime.team cimport Span, Team, next_ticket, run, share, span, team_size

cnp.import_array()

cdef enum:
    MASK_BLOCKS = 64  # depth blocks whose masks are kept from one panel to the next
    LEAST_GEMV = 16384  # elements of b
    FEW_ROWS = 5  # so few do not repay a copy of b
    # Rows of b so far apart take more pages than the first TLB holds. Many rows then repay a copy.
    FAR_ROWS = 768
    MANY_ROWS = 64

cdef struct Scratch:
    real packed[DEPTH * WIDEST_PANEL]
    real start[WIDEST_PANEL]
    real sums[BLOCK_ROWS * WIDEST_PANEL]
    uint64_t masks[MASK_BLOCKS][BLOCK_ROWS]
    Nonzeros nonzeros[MASK_BLOCKS]
    Rounded rounded  # left off unless it is asked for


cdef Py_ssize_t scratch_bytes(bint mixed=False) noexcept nogil:
    return round_up(sizeof(Scratch) - (0 if mixed else sizeof(Rounded)), 64)


cdef inline void compressed_rows(
    PanelPass p, Span rows, const uint64_t* masks, const SparseRows* lists, int height, int vectors
) noexcept nogil:
    cdef bint may_be_wide = REGISTERS == 16 and height == 1
    if may_be_wide and vectors == 13:
        compressed_tile(p, rows, masks, lists, 1, 13)
    elif may_be_wide and vectors == 12:
        compressed_tile(p, rows, masks, lists, 1, 12)
    elif may_be_wide and vectors == 11:
        compressed_tile(p, rows, masks, lists, 1, 11)
    elif may_be_wide and vectors == 10:
        compressed_tile(p, rows, masks, lists, 1, 10)
    elif may_be_wide and vectors == 9:
        compressed_tile(p, rows, masks, lists, 1, 9)
    elif vectors == 8:
        compressed_tile(p, rows, masks, lists, height, 8)
    elif vectors == 7:
        compressed_tile(p, rows, masks, lists, height, 7)
    elif vectors == 6:
        compressed_tile(p, rows, masks, lists, height, 6)
    elif vectors == 5:
        compressed_tile(p, rows, masks, lists, height, 5)
    elif vectors == 4:
        compressed_tile(p, rows, masks, lists, height, 4)
    elif vectors == 3:
        compressed_tile(p, rows, masks, lists, height, 3)
    elif vectors == 2:
        compressed_tile(p, rows, masks, lists, height, 2)
    else:
        compressed_tile(p, rows, masks, lists, height, 1)


cdef void listed_rows(const PanelPass* p, Span rows, SparseRows lists, int vectors) noexcept nogil:
    compressed_rows(p[0], rows, NULL, &lists, 1, vectors)


cdef void masked_rows(
    const PanelPass* p, Span rows, const uint64_t* masks, int vectors
) noexcept nogil:
    cdef PanelPass known = p[0]  # the usual cases get loops of their own, with these as constants
    known.b_is_float32 = False
    if FLOAT64 and p.b_is_float32:
        known.b_is_float32 = True
        compressed_rows(known, rows, masks, NULL, 1, vectors)
    elif p.last_lanes < LANES:
        compressed_rows(known, rows, masks, NULL, 1, vectors)
    elif p.a.column_step == 1:
        known.last_lanes, known.a.column_step = LANES, 1
        compressed_rows(known, rows, masks, NULL, 1, vectors)
    else:
        known.last_lanes = LANES
        compressed_rows(known, rows, masks, NULL, 1, vectors)


cdef void paired_rows(
    const PanelPass* p, Span rows, const uint64_t* masks, int vectors
) noexcept nogil:
    cdef PanelPass known = p[0]
    cdef Span even = span(rows.start, rows.stop - (rows.stop - rows.start) % 2)
    known.last_lanes, known.b_is_float32 = LANES, False
    if p.a.column_step == 1:
        known.a.column_step = 1
        compressed_rows(known, even, masks, NULL, 2, vectors)
    else:
        known.a.row_step = 1
        compressed_rows(known, even, masks, NULL, 2, vectors)
    if even.stop < rows.stop:
        masked_rows(p, span(even.stop, rows.stop), masks, vectors)


cdef void unmasked_rows(const PanelPass* p, Span rows, int vectors) noexcept nogil:
    cdef uint64_t masks[BLOCK_ROWS]
    cdef Py_ssize_t row
    for row in range(rows.start, rows.stop):
        masks[row] = ~0ULL >> (DEPTH - p.depth)
    if rows.start < rows.stop:
        masked_rows(p, rows, masks, vectors)


cdef inline void dense_band(
    const PanelPass* p, Py_ssize_t row, int rows, int vectors
) noexcept nogil:
    cdef int done = 0, left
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


cdef void dense_rows(const PanelPass* p, Span rows, int vectors) noexcept nogil:
    cdef Py_ssize_t row = rows.start
    while vectors == 1 and row + NARROW_TILE_ROWS <= rows.stop:
        dense_tile(p, row, 0, NARROW_TILE_ROWS, 1)
        row += NARROW_TILE_ROWS
    while row + TILE_ROWS <= rows.stop:
        dense_band(p, row, TILE_ROWS, vectors)
        row += TILE_ROWS
    if row + 4 <= rows.stop:
        dense_band(p, row, 4, vectors)
        row += 4
    if row + 2 <= rows.stop:
        dense_band(p, row, 2, vectors)
        row += 2
    unmasked_rows(p, span(row, rows.stop), vectors)


cdef void point_at_b(
    const Gemm* args, Py_ssize_t k, Span columns, bint copy, PanelPass* p, Scratch* scratch
) noexcept nogil:
    cdef Operand b = args.b
    cdef Py_ssize_t width = columns.stop - columns.start
    cdef bint narrow = FLOAT64 and args.b_is_float32
    p.b = advanced(b.data, (k * b.row_step + columns.start * b.column_step) * itemsize(narrow))
    p.b_stride, p.last_lanes, p.b_is_float32 = b.row_step, LANES, narrow
    cdef bint as_if_packed = (
        b.row_step == width and width % LANES == 0 and <size_t>p.b % sizeof(vec) == 0 and not narrow
    )
    if b.column_step != 1:
        pack_transposed(p.b, narrow, b.column_step, p.depth, width, scratch.packed)
    elif copy and not as_if_packed:
        pack(p.b, narrow, b.row_step, p.depth, width, scratch.packed)
    else:
        if not args.b_is_padded:
            p.last_lanes = (width - 1) % LANES + 1
        return
    p.b, p.b_stride, p.b_is_float32 = scratch.packed, round_up(width, LANES), False


cdef inline void copy_bias(const Gemm* args, Span columns, real* out) noexcept nogil:
    cdef Py_ssize_t j = columns.start
    while j < columns.stop:
        store(out, load_upto(args.bias + j, columns.stop - j) if args.bias else splat(0))
        out, j = out + LANES, j + LANES


cdef void gemm_panel(
    const Gemm* args, Span block, Py_ssize_t panel, bint has_a, Scratch* scratch
) noexcept nogil:
    """C[I, J] = bias[J] + the sum over K of A[I, K] B[K, J], in one pass for each K.

    A pass reads the sums so far from `p.source` (at first the bias) and writes `p.target`. The
    last writes C itself, or else hands the epilogue a few rows at a time, while they are in L1.
    `has_a` says that the panel before this one has found the zeros of A[I], or rounded it.
    """
    cdef Span columns = columns_of(span(panel, panel + 1), args.columns)
    cdef Py_ssize_t rows = block.stop - block.start, width = columns.stop - columns.start
    cdef int vectors = ceil_div(width, LANES)
    cdef bint by_rows = args.lists != NULL or rows <= FEW_ROWS
    cdef bint mixed = not FLOAT64 and args.mixed and not args.lists and (
        args.a.row_step == 1 or args.a.column_step == 1
    )
    cdef bint copy_b = not by_rows and (
        not args.b_is_padded or args.b.row_step >= FAR_ROWS and rows >= MANY_ROWS
    )
    cdef Py_ssize_t passes = (
        1 if args.lists else ceil_div(args.depth, MIXED_DEPTH if mixed else DEPTH)
    )
    cdef Py_ssize_t block_depth = DEPTH, index, k, slot, row, step
    cdef Microkernel kernel
    cdef SparseRows lists
    cdef PanelPass p
    cdef OutputTile sums

    if args.lists or mixed or args.a.column_step != 1:  # no need to start on a whole vector
        block_depth = ceil_div(args.depth, passes)
    copy_bias(args, columns, scratch.start)
    p.a, p.source, p.source_stride = args.a, scratch.start, 0
    p.target, p.target_stride = scratch.sums, vectors * LANES
    if args.lists:
        lists = args.lists[0]
        lists.heads += block.start

    for index in range(passes):
        k, slot, kernel = index * block_depth, index % MASK_BLOCKS, DENSE
        p.depth = min(block_depth, args.depth - k)
        if not args.lists:
            p.a = corner_of(args.a, block.start, k)
        if mixed:
            kernel, slot = MIXED, index % KEPT_PASSES
            if not has_a or passes > KEPT_PASSES:
                round_a(p.a, rows, p.depth, &scratch.rounded, slot)
            round_b(corner_of(args.b, k, columns.start), p.depth, width, &scratch.rounded)
        elif args.skip_zeros and not args.lists and (by_rows or args.columns > 4 * LANES):
            # Only here: in a narrow product, finding the zeros costs what skipping them saves.
            if not has_a or passes > MASK_BLOCKS:
                scratch.nonzeros[slot] = find_nonzeros(&p, rows, scratch.masks[slot])
            if not by_rows:
                kernel = fastest_kernel(scratch.nonzeros[slot], rows, p.depth, vectors)
            elif scratch.nonzeros[slot].in_rows >= 0:
                kernel = SINGLE
        if not mixed:
            point_at_b(args, k, columns, copy_b, &p, scratch)

        step = rows
        if index == passes - 1 and args.c:
            p.target = args.c + block.start * args.c_stride + columns.start
            p.target_stride = args.c_stride
        elif index == passes - 1:
            step = TILE_ROWS * (2 if vectors > 4 and args.depth > DEPTH else 4)
        row = 0
        while row < rows:
            sums.rows = span(row, min(rows, row + step))
            if args.lists:
                listed_rows(&p, sums.rows, lists, vectors)
            elif kernel == MIXED:
                mixed_rows(&p, &scratch.rounded, slot, sums.rows, vectors)
            elif kernel == SINGLE:
                masked_rows(&p, sums.rows, scratch.masks[slot], vectors)
            elif kernel == PAIRED:
                paired_rows(&p, sums.rows, scratch.masks[slot], vectors)
            elif by_rows:
                unmasked_rows(&p, sums.rows, vectors)
            else:
                dense_rows(&p, sums.rows, vectors)
            if index == passes - 1 and not args.c:
                sums.data, sums.stride = p.target + row * p.target_stride, p.target_stride
                sums.rows = span(block.start + row, block.start + sums.rows.stop)
                sums.columns, sums.panel = columns, panel
                args.epilogue(args.context, &sums)
            row += step
        p.source, p.source_stride = p.target, p.target_stride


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
    if count <= 0 or count == 1 and took_gemv(args, top, columns_of(panels, args.columns)):
        return
    height = round_up(ceil_div(count, ceil_div(count, BLOCK_ROWS)), 48)
    while top < rows.stop:
        for panel in range(panels.start, panels.stop):
            gemm_panel(
                args, span(top, min(rows.stop, top + height)), panel, panel > panels.start,
                <Scratch*>scratch,
            )
        top += height


cdef int TYPENUM = cnp.NPY_FLOAT64 if FLOAT64 else cnp.NPY_FLOAT32


cdef struct MatmulJob:
    Gemm args
    Py_ssize_t rows
    real* out
    char* scratch
    Py_ssize_t scratch_step


cdef void copy_out(void* context, const OutputTile* sums) noexcept nogil:
    cdef MatmulJob* job = <MatmulJob*>context
    cdef Py_ssize_t row, j, width = sums.columns.stop - sums.columns.start
    cdef const real* source = sums.data
    for row in range(sums.rows.start, sums.rows.stop):
        for j in range(ceil_div(width, LANES)):
            store_upto(
                job.out + row * job.args.columns + sums.columns.start + j * LANES,
                load_upto(source + j * LANES, LANES),
                width - j * LANES,
            )
        source += sums.stride


cdef void matmul_task(void* context, Team* team) noexcept nogil:
    cdef MatmulJob* job = <MatmulJob*>context
    cdef Py_ssize_t blocks = round_up(ceil_div(job.rows, BLOCK_ROWS), team.size)
    cdef Py_ssize_t ticket = next_ticket(team)
    while ticket < blocks:
        gemm(
            &job.args, share(job.rows, ticket, blocks),
            span(0, count_panels(job.args.columns)), job.scratch + team.rank * job.scratch_step,
        )
        ticket = next_ticket(team)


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
    return operand(<const real*>array.data, row_step, column_step)


def matmul(cnp.ndarray a not None, cnp.ndarray b not None, bint skip_zeros=True, bint mixed=False):
    """a @ b on our own team, for loops where BLAS's threads would starve it."""
    cdef MatmulJob job
    job.args = gemm_of(operand_of(a, "a"), operand_of(b, "b"), a.shape[1], b.shape[1])
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"a has {a.shape[1]} columns, but b has {b.shape[0]} rows.")
    cdef cnp.npy_intp[2] shape = [a.shape[0], b.shape[1]]
    cdef double microseconds = <double>shape[0] * shape[1] * a.shape[1] / (4000 * LANES)
    cdef int threads = team_size(microseconds)
    cdef cnp.npy_intp size = threads * scratch_bytes(mixed)
    cdef cnp.ndarray out = aligned_empty(2, shape, TYPENUM)
    cdef cnp.ndarray scratch = aligned_empty(1, &size, cnp.NPY_UINT8)
    job.args.skip_zeros, job.args.epilogue, job.args.context = skip_zeros, copy_out, &job
    job.args.mixed, job.scratch_step = mixed, scratch_bytes(mixed)
    job.rows, job.out, job.scratch = shape[0], <real*>out.data, scratch.data
    with nogil:
        run(matmul_task, &job, threads, microseconds)
    return out
