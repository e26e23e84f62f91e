# A symmetric product's rows are cut into parts with float64 sums of their own, so that threads need
# share nothing. The shape alone sets the parts, so the result is bit-identical at any thread count.

cdef enum:
    MOST_PARTS = 16
    LEAST_PART_ROWS = 256
    PARTS_VALUES = 2200000  # over all parts' sums
    MIRRORED_ROWS = 8  # at a time. They fill a cache line of each row below, and fit in one set

cdef struct Parts:
    Py_ssize_t count
    Py_ssize_t side
    double* first  # the caller's sums
    double* others


cdef double* writeable_square(cnp.ndarray sums, Py_ssize_t side) except NULL:
    if not cnp.PyArray_ISWRITEABLE(sums):
        raise ValueError("sums must be writeable.")
    return <double*>checked_data(sums, cnp.NPY_DOUBLE, side * side, "sums")


cdef cnp.ndarray make_parts(Parts* parts, const StridedArray* x, cnp.ndarray sums):
    """Double the parts while their sums are small, and there are ever more rows to repay them.

    Return the array that holds the sums of all but the first.
    """
    cdef Py_ssize_t side = x.columns, count = 1
    while (
        count < MOST_PARTS
        and 2.0 * count * side * side <= PARTS_VALUES
        and count * count * (8 * side + LEAST_PART_ROWS) <= x.rows
    ):
        count *= 2
    cdef cnp.ndarray others = np.zeros((count - 1, side, side))
    parts[0] = Parts(count, side, writeable_square(sums, side), <double*>others.data)
    return others


cdef inline double* sums_of(const Parts* parts, Py_ssize_t part) noexcept nogil:
    return parts.others + (part - 1) * parts.side * parts.side if part else parts.first


cdef void join_parts(const Parts* parts) noexcept nogil:
    """Add the other parts' upper triangles to the first."""
    cdef Py_ssize_t i, j, part, side = parts.side
    cdef const double* sums
    for i in range(side):
        for part in range(1, parts.count):
            sums = sums_of(parts, part)
            for j in range(i, side):
                parts.first[i * side + j] += sums[i * side + j]


cdef double product_microseconds(const StridedArray* x) noexcept:
    return <double>x.rows * x.columns * (x.columns + 48) / (8000 * LANES)


cdef struct MirrorJob:
    double* sums
    Py_ssize_t side


cdef void mirror_task(void* shared, Team* team) noexcept nogil:
    cdef MirrorJob job = (<MirrorJob*>shared)[0]
    cdef Py_ssize_t i, j, top = next_ticket(team) * MIRRORED_ROWS
    while top < job.side:
        for j in range(top, job.side):
            for i in range(top, min(top + <Py_ssize_t>MIRRORED_ROWS, j)):
                job.sums[j * job.side + i] = job.sums[i * job.side + j]
        top = next_ticket(team) * MIRRORED_ROWS


def mirror(cnp.ndarray sums not None):
    """Copy the upper triangle of a square float64 matrix to the lower one."""
    cdef MirrorJob job = MirrorJob(writeable_square(sums, len(sums)), len(sums))
    launch(mirror_task, &job, 5e-4 * job.side * job.side)
