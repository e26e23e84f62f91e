"""The piecewise-linear encoding of numbers, computed in float64 and rounded once."""

cimport numpy as cnp
from libc.math cimport isnan, sqrt
from libc.stdint cimport uint8_t

from fastnn._core.arrays.blocks cimport BUFFER_VALUES, load_wide, next_tile, store_wide
from fastnn._core.arrays.strided cimport StridedArray, Window, read_floats, strided_array
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.simd cimport LANES, ceil_div, dmax, dmin, dsplat, dvec
from fastnn._core.runtime.team cimport Span, Team, launch, share

cnp.import_array()

cdef double LIMIT = 1e300  # larger values count as this, so that differences stay finite
cdef double REACH = 3  # the soft clip's bound, in units of the scale
cdef double FAR = 1e9  # from here on the soft clip equals its bound in float32

LARGEST = LIMIT


cdef struct EncodeJob:
    StridedArray x
    const double* centers
    const double* scales
    const uint8_t* flagged  # whether a column has an output for "missing"
    const Py_ssize_t* n_bins
    const double* edges  # each column's n_bins + 1, one after the other
    float* out
    Py_ssize_t width


cdef inline double clip(double x, double reach) noexcept nogil:
    return max(-reach, min(x, reach))


cdef inline float soft_clip(double z) noexcept nogil:
    z = clip(z, FAR)
    return z / sqrt(1 + z * z * (1 / (REACH * REACH)))


cdef inline void fill_bins(
    double x, double center, const double* edges, Py_ssize_t count, float* out
) noexcept nogil:
    """Write the fraction of each bin that lies between the centre and x, negative below it."""
    cdef dvec low[2]
    cdef dvec high[2]
    cdef dvec shares[2]
    cdef Py_ssize_t group, left
    cdef int h
    for group in range(ceil_div(count, LANES)):
        left = group * LANES
        load_wide(edges + left, count - left, low)
        load_wide(edges + left + 1, count - left, high)
        for h in range(2):
            shares[h] = (
                dmin(dmax(dsplat(x), low[h]), high[h]) - dmin(dmax(dsplat(center), low[h]), high[h])
            ) / (high[h] - low[h])
        store_wide(out + left, shares, count - left)


cdef void encode_task(void* context, Team* team) noexcept nogil:
    cdef const EncodeJob* job = <EncodeJob*>context
    cdef Span part = share(job.x.rows, team.rank, team.size)
    cdef Window whole = Window(NULL, part.start, part.stop - part.start, 0, job.x.columns), tile
    cdef double values[BUFFER_VALUES]
    cdef const double* edges = NULL
    cdef float* out = NULL
    cdef Py_ssize_t row, column, width = max(1, min(whole.columns, <Py_ssize_t>BUFFER_VALUES))
    cdef double x, center
    cdef bint missing
    tile.rows = 0
    while next_tile(&tile, whole, BUFFER_VALUES // width, width):  # whole rows, or part of one
        read_floats(&job.x, tile, values, width)
        for row in range(tile.rows):
            if tile.first_column == 0:
                edges, out = job.edges, job.out + (tile.first + row) * job.width
            for column in range(tile.first_column, tile.first_column + tile.columns):
                x, center = values[row * width + column - tile.first_column], job.centers[column]
                missing = isnan(x) != 0
                x = center if missing else clip(x, LIMIT)
                out[0] = soft_clip((x - center) / job.scales[column])
                out += 1
                if job.flagged[column]:
                    out[0] = missing
                    out += 1
                fill_bins(x, center, edges, job.n_bins[column], out)
                out += job.n_bins[column]
                edges += job.n_bins[column] + 1


def encode(cnp.ndarray X not None, centers, scales, flagged, n_bins, edges):
    """For each column: its scaled value, if flagged whether it is NaN, and its bins."""
    cdef EncodeJob job
    job.x = strided_array(X)
    cdef Py_ssize_t column, columns = job.x.columns, n_edges = 0
    job.centers = <double*>checked_data(centers, cnp.NPY_FLOAT64, columns, "center_")
    job.scales = <double*>checked_data(scales, cnp.NPY_FLOAT64, columns, "scale_")
    job.flagged = <uint8_t*>checked_data(flagged, cnp.NPY_BOOL, columns, "has_missing_")
    job.n_bins = <Py_ssize_t*>checked_data(n_bins, cnp.NPY_INTP, columns, "The bin counts")
    job.width = 0
    for column in range(columns):
        if not 0 <= job.n_bins[column] < len(edges):
            raise ValueError("Each column needs an edge more than it has bins.")
        n_edges += job.n_bins[column] + 1
        job.width += job.n_bins[column] + 1 + (job.flagged[column] != 0)
    job.edges = <double*>checked_data(edges, cnp.NPY_FLOAT64, n_edges, "bin_edges_")
    cdef cnp.ndarray out = aligned_empty((job.x.rows, job.width), cnp.NPY_FLOAT32)
    job.out = <float*>out.data
    launch(encode_task, &job, job.x.rows * job.width / 2000.0)
    return out
