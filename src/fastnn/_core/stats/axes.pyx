"""Passes over principal axes, float32 or float64 in rows, that NumPy would make several times."""

from cython cimport floating
from libc.math cimport fabs, fabsf
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastnn._core.arrays.blocks cimport load_wide, sum_doubles
from fastnn._core.runtime.simd cimport LANES, ceil_div, dmuladd, dsplat, dvec

import numpy as np

cdef enum:
    RUN = 64  # entries that are searched at a time

cdef double TIE = 1e-11  # relative, between two entries of an axis


def uncorrelated_squares(const floating[:, ::1] axes not None, const double[::1] weights not None):
    """Return the sum of squares along each axis, for uncorrelated columns with sums `weights`.

    That is axes ** 2 @ weights, with no temporary array and without waking BLAS's threads.
    """
    cdef Py_ssize_t row, group, left, width = axes.shape[1]
    cdef double[::1] out = np.zeros(axes.shape[0])
    cdef dvec values[2]
    cdef dvec factors[2]
    cdef dvec sums[2]
    cdef int h
    if weights.shape[0] != width:
        raise ValueError("The arrays differ in length.")
    for row in range(axes.shape[0]):
        sums[0] = sums[1] = dsplat(0)
        for group in range(ceil_div(width, LANES)):
            left = group * LANES
            load_wide(&axes[row, left], width - left, values)
            load_wide(&weights[left], width - left, factors)
            for h in range(2):
                sums[h] = dmuladd(values[h] * values[h], factors[h], sums[h])
        out[row] = sum_doubles(sums[0] + sums[1])
    return out.base


cdef inline floating largest_magnitude(const floating* values, Py_ssize_t count) noexcept nogil:
    """Magnitudes are in the order of their bits, and compilers vectorise a maximum of integers."""
    cdef int32_t bits = 0, largest = 0
    cdef int64_t wide_bits = 0, wide_largest = 0
    cdef floating magnitude, result = 0
    cdef Py_ssize_t j
    for j in range(count):
        if floating is float:
            magnitude = fabsf(values[j])
            memcpy(&bits, &magnitude, sizeof(bits))
            largest = max(largest, bits)
        else:
            magnitude = fabs(values[j])
            memcpy(&wide_bits, &magnitude, sizeof(wide_bits))
            wide_largest = max(wide_largest, wide_bits)
    memcpy(&result, <void*>&largest if floating is float else <void*>&wide_largest, sizeof(result))
    return result


cdef Py_ssize_t first_reaching(const floating* axis, Py_ssize_t width, double size) noexcept nogil:
    """Return the place of the first entry of at least this magnitude, or else the last place."""
    cdef Py_ssize_t place = 0
    while place + RUN < width and largest_magnitude(axis + place, RUN) < size:
        place += RUN
    while place + 1 < width and fabs(axis[place]) < size:
        place += 1
    return place


def orient(floating[:, ::1] axes not None):
    """Make each axis's largest entry positive, in place, and return the signs that did so.

    Of entries that tie within rounding the first wins, so that every solver gives the same sign.
    """
    cdef Py_ssize_t row, j, first, width = axes.shape[1]
    cdef double[::1] signs = np.ones(axes.shape[0])
    cdef floating* axis
    cdef double peak
    for row in range(axes.shape[0] if width else 0):
        axis = &axes[row, 0]
        peak = largest_magnitude(axis, width)
        first = first_reaching(axis, width, peak * (1 - TIE))
        if axis[first] < 0:
            signs[row] = -1
            for j in range(width):
                axis[j] = -axis[j]
        axis[first] = <floating>peak
    return signs.base
