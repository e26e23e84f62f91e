# Split-K: a product whose depth is cut into parts, so that less passes between cores.
#
#     C = (A[:, K0] B[K0] + A[:, K1] B[K1]) + (A[:, K2] B[K2] + A[:, K3] B[K3])
#
# The shape alone fixes the number of parts, a power of two, and they are always added as this
# tree. A team divides into subteams that each sum one subtree, so any size gives the same result.

from fastnn._core.arrays.matrix_view cimport MatrixView, add_block, take_matrix
from fastnn._core.gemm.gemm cimport Gemm, OutputTile, columns_of, gemm
from fastnn._core.gemm.microkernels cimport SparseRows
from fastnn._core.gemm.tuning cimport WIDEST_PANEL
from fastnn._core.nn.network cimport Net
from fastnn._core.nn.partition cimport MOST_PARTS, STRIP_COLUMNS, ThreadBlock
from fastnn._core.runtime.arena cimport Arena
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, count_bits, load, real, round_up, store, vec,
)
from fastnn._core.runtime.team cimport Span, Team, share, solo_team, span

cdef enum:
    TILE_HEIGHT = 24


cdef enum SplitAxis:
    NO_SPLIT
    SPLIT_FEATURES  # the first layer's sums: its inputs and weights then stay with one subteam
    SPLIT_ROWS  # the weights' gradients: a row then stays with one thread throughout


cdef struct SplitK:
    SplitAxis axis
    int parts
    Py_ssize_t depth  # features or rows


cdef struct Partials:  # a matrix for each part. A subtree's sum ends up in its first part's.
    MatrixView parts[MOST_PARTS]


cdef struct Subteam:
    int count  # of subteams
    int step  # parts in a subtree. A lone subteam leaves two, which saves a pass over the sums.
    Span parts  # that this subteam sums
    Team team  # its members, for dividing a matrix among them. They have no barrier of their own.


cdef inline SplitK no_split() noexcept nogil:
    return SplitK(NO_SPLIT, 1, 0)


cdef inline SplitK split_k_for(
    const Net* net, Py_ssize_t rows, Py_ssize_t most_rows, bint by_rows
) noexcept nogil:
    """Double the parts while that lessens the traffic between cores and leaves them deep enough.

    Split by features, a part sends its (rows, units) sums. It no longer reads (rows, features /
    parts) inputs from other cores, nor, in a layer too narrow for strips, their weights. Split by
    rows, it sends a gradient of every weight instead of (rows, units) activations.

    A short last block splits its features in the same way as a full one of `most_rows`.
    """
    cdef Py_ssize_t features = net.layers[0].inputs, width = net.layers[0].units
    cdef Py_ssize_t weights = 0, units = 0
    cdef int i, parts = 1
    if width < 2 * STRIP_COLUMNS and features >= max(256, 3 * most_rows // 2):
        parts = 2
    while parts < MOST_PARTS and features >= parts * max(512, 3 * width):
        parts *= 2
    if parts > 1:
        return SplitK(SPLIT_FEATURES, parts, features)
    for i in range(net.n_layers):
        weights += net.layers[i].inputs * net.layers[i].units
        units += net.layers[i].units
    while by_rows and parts < MOST_PARTS and parts * weights <= rows * units and (
        rows >= (64 if parts == 1 else 128 * parts)
    ):
        parts *= 2
    return SplitK(SPLIT_ROWS, parts, rows) if parts > 1 else no_split()


cdef inline Py_ssize_t features_per_part(SplitK split) noexcept nogil:
    """Parts are whole cache lines wide. The last part takes what is left."""
    return round_up(ceil_div(split.depth, split.parts), 16)


cdef inline Span depth_of(SplitK split, Span parts) noexcept nogil:
    if split.axis == SPLIT_ROWS:
        return span(
            share(split.depth, parts.start, split.parts).start,
            share(split.depth, parts.stop, split.parts).start,
        )
    return span(
        parts.start * features_per_part(split),
        min(split.depth, parts.stop * features_per_part(split)),
    )


cdef inline Subteam subteam_of(const Team* team, int parts) noexcept nogil:
    """As many subteams as divide the threads evenly."""
    cdef Subteam subteam
    subteam.count, subteam.team = min(parts, team.size & -team.size), solo_team()
    subteam.step = parts // max(subteam.count, 2)
    subteam.team.size = team.size // subteam.count
    subteam.team.rank = team.rank % subteam.team.size
    subteam.parts = share(parts, team.rank // subteam.team.size, subteam.count)
    return subteam


cdef inline Partials take_partials(
    Arena* arena, int parts, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    cdef Partials partials
    cdef int part
    for part in range(<int>MOST_PARTS):
        partials.parts[part] = take_matrix(arena, rows if part < parts else 0, columns)
    return partials


cdef inline void gemm_parts(
    const Gemm* whole, SplitK split, const Subteam* subteam, const Partials* partials,
    const ThreadBlock* block, void* scratch,
) noexcept nogil:
    """One thread's block of its subteam's sum. `gemm_total` follows, after a barrier."""
    cdef const MatrixView* stack
    cdef Py_ssize_t part, top, done
    cdef SparseRows lists
    cdef Span depth
    cdef Gemm args
    for part in range(subteam.parts.start, subteam.parts.stop):
        args, depth = whole[0], depth_of(split, span(part, part + 1))
        done = part % subteam.step
        stack = partials.parts + part - done
        top = count_bits(done)  # the stack holds one finished subtree for each 1 bit of `done`
        args.c, args.c_stride = stack[top].data, stack[top].stride
        if part:
            args.bias = NULL
        if args.lists:
            lists, args.lists = whole.lists[0], &lists
            lists.heads += part * block.all_rows
        else:
            args.a.data += depth.start * args.a.column_step
            args.b.data += depth.start * args.b.row_step
            args.depth = depth.stop - depth.start
        gemm(&args, block.rows, block.panels, scratch)
        while done & 1:
            add_block(stack[top - 1], stack[top], block.rows, block.columns)
            done, top = done >> 1, top - 1


cdef inline vec subtree(const real** rows, int count, Py_ssize_t j) noexcept nogil:
    """Add two rows, or the first four if there are more, at column j."""
    cdef vec total = load(rows[0] + j) + load(rows[1] + j)
    return total if count == 2 else total + (load(rows[2] + j) + load(rows[3] + j))


cdef inline void add_subtrees(
    const Partials* partials, int count, int step, Span rows, Span columns, real* out,
    Py_ssize_t stride,
) noexcept nogil:
    cdef const real* sums[MOST_PARTS]
    cdef Py_ssize_t row, j, at, their_stride = partials.parts[0].stride
    cdef vec total
    cdef int i
    for i in range(<int>MOST_PARTS):
        sums[i] = partials.parts[i * step if i < count else 0].data + columns.start
    for row in range(rows.start, rows.stop):
        for j in range(ceil_div(columns.stop - columns.start, LANES)):
            at = row * their_stride + j * LANES
            total = subtree(sums, count, at)
            store(out + j * LANES, total + subtree(sums + 4, 4, at) if count > 4 else total)
        out += stride


cdef inline void gemm_total(
    const Gemm* args, SplitK split, const Team* team, const Partials* partials,
    const ThreadBlock* block,
) noexcept nogil:
    """Add up the subteams' sums, and deliver a block of the result as `gemm` would."""
    cdef int step = subteam_of(team, split.parts).step, count = split.parts // step
    cdef real tile[TILE_HEIGHT * WIDEST_PANEL]
    cdef Py_ssize_t panel, band, top
    cdef OutputTile sums
    if args.c:
        add_subtrees(
            partials, count, step, block.rows, block.columns,
            args.c + block.rows.start * args.c_stride + block.columns.start, args.c_stride,
        )
        return
    sums.data, sums.stride = tile, WIDEST_PANEL
    for band in range(ceil_div(block.rows.stop - block.rows.start, TILE_HEIGHT)):
        top = block.rows.start + band * TILE_HEIGHT
        sums.rows = span(top, min(block.rows.stop, top + TILE_HEIGHT))
        for panel in range(block.panels.start, block.panels.stop):
            sums.columns, sums.panel = columns_of(span(panel, panel + 1), args.columns), panel
            add_subtrees(partials, count, step, sums.rows, sums.columns, tile, sums.stride)
            args.epilogue(args.context, &sums)
