"""Checks the arrays of `ops`. Compiled, since in Python they take longer than a small kernel.

Where a function takes `like` and `axis`, the array must have the shape ``like.shape[axis:]``.
"""

cimport numpy as cnp

import numpy as np

from fastnn._common.arrays import readable

cnp.import_array()


cdef inline bint is_float32(array) noexcept:
    return cnp.PyArray_Check(array) and cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32


cdef shaped(cnp.ndarray array, str name, cnp.ndarray like, int axis):
    if like is None:
        return array
    cdef int i, first = max(0, like.ndim + axis) if axis < 0 else min(axis, like.ndim)
    cdef bint same = array.ndim == like.ndim - first
    for i in range(array.ndim if same else 0):
        same &= array.shape[i] == like.shape[first + i]
    if not same:
        wanted, found = (<object>like).shape[first:], (<object>array).shape
        raise ValueError(f"{name} must have shape {wanted}, got {found}.")
    return array


def floats(values, str name, cnp.ndarray like=None, int axis=0):
    """Contiguous float32 values."""
    if not (is_float32(values) and cnp.PyArray_ISCARRAY_RO(values)):
        try:
            with np.errstate(over="raise"):
                values = np.asarray(readable(values, name), np.float32, order="C")
        except FloatingPointError:
            raise ValueError(f"{name} has a value too large for float32.") from None
    return shaped(values, name, like, axis)


def writable(array, str name, cnp.ndarray like=None, int axis=0):
    if not (is_float32(array) and cnp.PyArray_ISCARRAY(array)):
        raise ValueError(
            f"{name} is written in place, so it must be a writable, C-contiguous float32 array."
        )
    return shaped(array, name, like, axis)


cdef inline bint overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    return a.data < b.data + cnp.PyArray_NBYTES(b) and b.data < a.data + cnp.PyArray_NBYTES(a)


def apart_from(dict written not None, cnp.ndarray array not None):
    """Refuse outputs that overlap one another. Return the input, copied if it overlaps one."""
    cdef bint copies = False
    for name, output in written.items():
        copies |= overlap(<cnp.ndarray?>output, array)
        for earlier_name, earlier in written.items():
            if earlier_name is name:
                break
            if overlap(earlier, output):
                raise ValueError(f"{earlier_name} and {name} must not share memory.")
    return array.copy() if copies else array
