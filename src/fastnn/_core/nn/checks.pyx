"""Checks around each step of partial_fit, where Python's and NumPy's overhead would show."""

cimport numpy as cnp
from cpython.dict cimport PyDict_Next
from cpython.ref cimport PyObject
from libc.math cimport isfinite

from fastnn._core.nn.dataset cimport all_finite

cnp.import_array()


def is_finite(cnp.ndarray values not None):
    """`np.isfinite(values).all()`, in a tenth of the time for a small array."""
    cdef Py_ssize_t i, size = cnp.PyArray_SIZE(values)
    if cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32 and cnp.PyArray_ISCARRAY_RO(values):
        return all_finite(<float*>values.data, size)
    values = cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    for i in range(size):
        if not isfinite((<double*>values.data)[i]):
            return False
    return True


def are_same(dict first not None, dict second not None, containers, list items not None):
    """Whether two dicts have the very same values, and the containers hold just these items."""
    cdef Py_ssize_t place = 0, other_place = 0, count = 0
    cdef PyObject* value
    cdef PyObject* other
    while PyDict_Next(first, &place, NULL, &value):
        if not PyDict_Next(second, &other_place, NULL, &other) or value != other:
            return False
    for container in containers:
        for item in container:
            if count == len(items) or item is not items[count]:
                return False
            count += 1
    return len(first) == len(second) and count == len(items)
