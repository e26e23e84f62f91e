# How a team divides a matrix. The pieces (groups of rows, panels of columns) depend on the shape
# alone and sums are kept by piece, so the thread count changes no bit.

from fastnn._core.gemm.gemm cimport columns_of, count_panels
from fastnn._core.runtime.simd cimport ceil_div
from fastnn._core.runtime.team cimport Span, Team, barrier, share, solo_team, span

cdef enum:
    MOST_GROUPS = 64
    GROUP_ROWS = 16  # at least, unless there is only one group


cdef struct Block:  # one thread's part
    Py_ssize_t all_rows
    Py_ssize_t all_groups
    Span groups
    Span rows
    Span panels
    Span columns
    bint whole_rows  # no thread shares a row with another
    bint whole_columns
    bint leads  # of the threads that share these columns, the one that writes their results


cdef struct Subteam:  # a sum may be cut into halves, each of which half of the team works on
    Span halves  # that fall to this thread: both if it is alone, and only the first if uncut
    Team team  # those who work on the same, for `split` alone


cdef inline Py_ssize_t count_groups(Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t groups = 1
    # Each group's sums have to be merged, so past a few the groups are larger.
    while groups < MOST_GROUPS and 2 * groups * GROUP_ROWS * (1 if groups < 8 else 8) <= rows:
        groups *= 2
    return groups


cdef inline Span rows_of(const Block* block, Py_ssize_t group) noexcept nogil:
    return share(block.all_rows, group, block.all_groups)


cdef inline Block split(
    const Team* team, Py_ssize_t rows, Py_ssize_t columns, int column_parts
) noexcept nogil:
    cdef Block block
    cdef int row_parts = team.size // column_parts, row_part = team.rank // column_parts
    block.all_rows, block.all_groups = rows, count_groups(rows)
    block.groups = share(block.all_groups, row_part, row_parts)
    block.rows = span(
        rows_of(&block, block.groups.start).start, rows_of(&block, block.groups.stop).start
    )
    block.panels = share(count_panels(columns), team.rank % column_parts, column_parts)
    block.columns = columns_of(block.panels, columns)
    block.whole_rows, block.whole_columns = column_parts == 1, row_parts == 1
    block.leads = row_part == row_parts - 1  # the last part is never empty
    return block


cdef inline Block block_of(const Team* team, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Split by columns as far as the panels divide evenly, so that weights stay in one cache."""
    cdef Py_ssize_t panels = count_panels(columns)
    cdef int parts = min(<Py_ssize_t>team.size, panels)
    while parts > 1 and (team.size % parts or 7 * ceil_div(panels, parts) * parts > 8 * panels):
        parts -= 1
    return split(team, rows, columns, max(parts, 1))


cdef inline Subteam subteam_of(const Team* team, bint halved) noexcept nogil:
    cdef int half = team.rank >= team.size // 2
    cdef Span threads = share(team.size, half, 2)
    cdef Subteam subteam
    subteam.halves, subteam.team = span(0, 1 + halved), team[0]
    if halved and team.size > 1:
        subteam.halves, subteam.team = span(half, half + 1), solo_team()
        subteam.team.rank = team.rank - threads.start
        subteam.team.size = threads.stop - threads.start
    return subteam


cdef inline void hand_over(Team* team, const Block* writer, const Block* reader) noexcept nogil:
    """Wait for the team, unless each thread goes on with the very rows that it wrote."""
    if not (writer.whole_rows and reader.whole_rows):
        barrier(team)
