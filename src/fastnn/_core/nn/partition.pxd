# How a team divides a matrix. The pieces (groups of rows, panels of columns) depend on the shape
# alone and sums are kept by piece, so results are bit-identical at any thread count.

from fastnn._core.gemm.gemm cimport columns_of, count_panels
from fastnn._core.runtime.simd cimport ceil_div
from fastnn._core.runtime.team cimport Span, Team, barrier, share, span

cdef enum:
    MOST_PARTS = 8  # of a product's depth: see split_k.pxd
    STRIP_COLUMNS = 256
    FEWEST_ROWS = 24  # for a thread; with fewer, reading the weights dominates
    MOST_GROUPS = 64
    GROUP_ROWS = 16  # at least, unless there is only one group


cdef struct ThreadBlock:  # one thread's part
    Py_ssize_t all_rows
    Py_ssize_t all_groups
    Span groups
    Span rows
    Span panels
    Span columns
    bint whole_rows  # no thread shares a row with another
    bint whole_columns
    bint leads  # of the threads that share these columns, the one that writes their results


cdef inline Py_ssize_t count_groups(Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t groups = 1
    # Each group's sums have to be merged, so past a few the groups are larger.
    while groups < MOST_GROUPS and 2 * groups * GROUP_ROWS * (1 if groups < 8 else 8) <= rows:
        groups *= 2
    return groups


cdef inline Span rows_of(const ThreadBlock* block, Py_ssize_t group) noexcept nogil:
    return share(block.all_rows, group, block.all_groups)


cdef inline ThreadBlock split(
    const Team* team, Py_ssize_t rows, Py_ssize_t columns, int column_parts, bint grouped
) noexcept nogil:
    """Rows are `grouped` where BatchNorm sums over them. Otherwise each is a group of its own."""
    cdef ThreadBlock block
    cdef int row_parts = team.size // column_parts, row_part = team.rank // column_parts
    block.all_rows = block.all_groups = rows
    block.rows = block.groups = share(rows, row_part, row_parts)
    if grouped:
        block.all_groups = count_groups(rows)
        block.groups = share(block.all_groups, row_part, row_parts)
        block.rows = span(
            rows_of(&block, block.groups.start).start, rows_of(&block, block.groups.stop).start
        )
    block.panels = share(count_panels(columns), team.rank % column_parts, column_parts)
    block.columns = columns_of(block.panels, columns)
    block.whole_rows, block.whole_columns = column_parts == 1, row_parts == 1
    block.leads = row_part == row_parts - 1  # the last part is never empty
    return block


cdef inline int count_column_parts(
    const Team* team, Py_ssize_t rows, Py_ssize_t units
) noexcept nogil:
    """Return how many strips of columns a layer is cut into. Each stays in one core's cache.

    The CPU's prefetcher runs on into the next thread's strip and takes its cache lines, so strips
    are narrow only where rows are scarce.
    """
    cdef Py_ssize_t panels = count_panels(units)
    cdef Py_ssize_t wanted = max(units // STRIP_COLUMNS, ceil_div(team.size * FEWEST_ROWS, rows))
    cdef int parts = min(<Py_ssize_t>team.size, panels, wanted)
    # The strips must divide the team, and the widest may be at most 8/7 of an even share.
    while parts > 1 and (team.size % parts or 7 * ceil_div(panels, parts) * parts > 8 * panels):
        parts -= 1
    return parts


cdef inline void barrier_unless_same_rows(
    Team* team, const ThreadBlock* writer, const ThreadBlock* reader
) noexcept nogil:
    """Wait for the team, unless each thread goes on with only the rows that it wrote."""
    if not (writer.whole_rows and reader.whole_rows):
        barrier(team)
