# The symmetric product AᵀA of a dense A, which is the centred X or its transpose.
#
#     for each block of A's rows
#         the team packs it into panels of PANEL columns: panel[step, column]
#         for each run of panels, which stays in L2
#             for each band of rows of the upper triangle, dealt to the threads in turn
#                 add a tile for each panel to the float64 sums
#
# Both factors of a tile come from the same panels. Passing them between distant cores slows a small
# product by a third, so where the parts go round, each thread is a team by itself.

cdef enum:
    PANEL = 2 * LANES
    BAND = 4 + 4 * (REGISTERS == 32) * (PANEL >= 8)  # rows of a tile; it divides PANEL
    STEPS = 256  # in a panel. A tile sums over them before it is added in float64
    RUN_BYTES = 196608
    STRIP = 64  # columns that are read at a time
    STRIP_STRIDE = STRIP + 16

cdef Py_ssize_t STRIP_BYTES = 2 * STEPS * STRIP_STRIDE * sizeof(real)  # a step may hold two rows

cdef struct Panel:
    real steps[STEPS][PANEL]
    real scales[PANEL]  # of rounded columns

# Fill a panel from `rows` centred rows of a strip.
ctypedef void (*Packer)(const real* strip, Py_ssize_t rows, Panel* panel) noexcept nogil
# Write the products of a's columns from `first` on with b's to tile[BAND][PANEL].
ctypedef void (*Multiplier)(
    const Panel* a, Py_ssize_t first, const Panel* b, Py_ssize_t rows, real* tile
) noexcept nogil

cdef struct Kernel:
    Py_ssize_t block_rows
    Packer pack
    Multiplier multiply

cdef struct SymmetricJob:
    BlockReader reader  # of A
    bint is_transposed  # then each row of A has a mean, and not each column
    Kernel kernel
    Parts parts
    Panel* panels  # for a team that works on one part together

cdef struct Workspace:  # of one part
    Panel* panels
    double* sums


cdef void pack_reals(const real* strip, Py_ssize_t rows, Panel* panel) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        memcpy(panel.steps[row], strip + row * STRIP_STRIDE, PANEL * sizeof(real))


cdef void multiply_reals(
    const Panel* a, Py_ssize_t first, const Panel* b, Py_ssize_t rows, real* tile
) noexcept nogil:
    cdef vec sums[BAND][2]
    cdef vec right[2]
    cdef vec left
    cdef Py_ssize_t step
    cdef int i, j
    for i in range(<int>BAND):
        sums[i][0] = sums[i][1] = splat(0)
    for step in range(rows):
        for j in range(2):
            right[j] = held(load(b.steps[step] + j * LANES))
        for i in range(<int>BAND):
            left = splat(a.steps[step][first + i])
            for j in range(2):
                sums[i][j] = muladd(left, right[j], sums[i][j])
    for i in range(<int>BAND):
        for j in range(2):
            store(tile + i * PANEL + j * LANES, sums[i][j])


cdef void read_strip(const SymmetricJob* job, Window window, real* strip) noexcept nogil:
    """Read a window of A less its mean, and pad it with zeros to whole panels."""
    cdef BlockReader s = job.reader
    cdef Py_ssize_t row, group, left, groups = ceil_div(window.columns, LANES)
    cdef Operand source = Operand(strip, STRIP_STRIDE, 1)
    cdef real* line
    cdef vec values
    if has_real_rows(&s.x):
        source = block_of(&s, span(window.first, window.first + window.rows), NULL)
        source.data += window.first_column
    else:
        read_reals(&s.x, window, strip, STRIP_STRIDE)
    for row in range(window.rows):
        line = strip + row * STRIP_STRIDE
        for group in range(groups):
            left = group * LANES
            values = load_upto(source.data + row * source.row_step + left, window.columns - left)
            if job.is_transposed:
                values -= splat(s.mean[window.first + row])
                values -= splat(s.mean_rest[window.first + row])
            else:
                values = less_mean(&s, values, window.first_column + left)
            store(line + left, values)
        if groups % 2:
            store(line + groups * LANES, splat(0))


cdef void pack_block(
    const SymmetricJob* job, Workspace work, Span rows, Span panels, real* strip
) noexcept nogil:
    cdef Py_ssize_t panel, place, width = min(job.reader.x.columns, panels.stop * PANEL)
    cdef Window window = Window(NULL, rows.start, rows.stop - rows.start, 0, 0)
    for panel in range(panels.start, panels.stop):
        place = (panel - panels.start) * PANEL % STRIP
        if place == 0:
            window.first_column = panel * PANEL
            window.columns = min(<Py_ssize_t>STRIP, width - window.first_column)
            read_strip(job, window, strip)
        job.kernel.pack(strip + place, window.rows, work.panels + panel)


cdef inline void add_tile(
    const real* tile, Py_ssize_t rows, Py_ssize_t columns, double* corner, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j in range(columns):
            corner[i * stride + j] += tile[i * PANEL + j]


cdef void add_band(
    const SymmetricJob* job, Workspace work, Py_ssize_t top, Span panels, Py_ssize_t rows
) noexcept nogil:
    cdef real tile[BAND * PANEL]
    cdef Py_ssize_t panel, i, columns, side = job.reader.x.columns
    cdef Py_ssize_t height = min(<Py_ssize_t>BAND, side - top)
    cdef const Panel* own_panel = work.panels + top // PANEL
    cdef double* corner
    for panel in range(max(panels.start, top // PANEL), panels.stop):
        corner = work.sums + top * side + panel * PANEL
        columns = min(<Py_ssize_t>PANEL, side - panel * PANEL)
        for i in range(height):
            prefetch_bytes(corner + i * side, PANEL * sizeof(double) + LINE)
        job.kernel.multiply(own_panel, top % PANEL, work.panels + panel, rows, tile)
        if columns == PANEL:  # a constant lets the loop be unrolled
            add_tile(tile, height, PANEL, corner, side)
        else:
            add_tile(tile, height, columns, corner, side)


cdef void add_part(
    const SymmetricJob* job, Py_ssize_t part, Panel* panels, Team* team
) noexcept nogil:
    cdef Workspace work = Workspace(panels, sums_of(&job.parts, part))
    cdef Span own_rows = share(job.reader.x.rows, part, job.parts.count), rows, some
    cdef Py_ssize_t height = own_rows.stop - own_rows.start, side = job.reader.x.columns
    cdef Py_ssize_t blocks = ceil_div(height, job.kernel.block_rows), count = ceil_div(side, PANEL)
    cdef Py_ssize_t runs = ceil_div(count, RUN_BYTES // sizeof(panels.steps))
    cdef Py_ssize_t block, run, top
    for block in range(blocks):
        rows = share(height, block, blocks)
        rows = span(own_rows.start + rows.start, own_rows.start + rows.stop)
        pack_block(job, work, rows, share(count, team.rank, team.size), <real*>team.scratch)
        barrier(team)
        for run in range(runs):
            some = share(count, run, runs)
            top = team.rank * BAND
            while top < min(side, some.stop * PANEL):
                add_band(job, work, top, some, rows.stop - rows.start)
                top += team.size * BAND
        barrier(team)


cdef void symmetric_task(void* shared, Team* team) noexcept nogil:
    cdef const SymmetricJob* job = <SymmetricJob*>shared
    cdef Team alone = solo_team()
    cdef Py_ssize_t part
    if job.parts.count == 1 or job.parts.count % team.size:
        for part in range(job.parts.count):
            add_part(job, part, job.panels, team)
        return
    alone.scratch = team.scratch
    part = next_ticket(team)
    while part < job.parts.count:
        add_part(job, part, <Panel*>(team.scratch + STRIP_BYTES), &alone)
        part = next_ticket(team)


cdef add_symmetric(cnp.ndarray X, mean, cnp.ndarray sums, bint is_transposed, Kernel kernel):
    cdef SymmetricJob job
    job.reader = reader_of(X)
    _mean = split_mean(&job.reader, mean)
    if is_transposed:
        job.reader.x = strided_array(X.T)
    job.is_transposed = is_transposed
    job.kernel = kernel
    _sums = make_parts(&job.parts, &job.reader.x, sums)
    cdef Py_ssize_t panel_bytes = ceil_div(job.reader.x.columns, PANEL) * sizeof(Panel)
    cdef cnp.ndarray panels = aligned_empty((panel_bytes,), cnp.NPY_UINT8)
    job.panels = <Panel*>panels.data
    cdef Py_ssize_t own_bytes = STRIP_BYTES + (panel_bytes if job.parts.count > 1 else 0)
    launch(symmetric_task, &job, product_microseconds(&job.reader.x), own_bytes)
    join_parts(&job.parts)


def add_gram(cnp.ndarray X not None, mean, cnp.ndarray sums not None):
    """Add AAᵀ, for A = X - mean, to the upper triangle of the float64 `sums`."""
    add_symmetric(X, mean, sums, True, Kernel(STEPS, pack_reals, multiply_reals))
