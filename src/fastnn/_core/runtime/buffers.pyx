"""Allocates arrays for the kernels, and checks those that come from outside."""

cimport numpy as cnp

from fastnn._core.runtime.asan cimport GUARD_BYTES, poison, unpoison

cnp.import_array()

cdef enum:
    LINE = 64


cdef cnp.ndarray aligned_empty(tuple shape, int typenum):
    cdef cnp.npy_intp sizes[64]
    cdef cnp.npy_intp size = cnp.PyArray_DescrFromType(typenum).itemsize
    cdef double exact_size = size
    cdef int axis, ndim = len(shape)
    if ndim > 64:
        raise ValueError("An array has at most 64 axes.")
    for axis in range(ndim):
        sizes[axis] = shape[axis]
        size *= sizes[axis]
        exact_size *= sizes[axis]
    if not 0 <= exact_size < 2.0 ** 62:
        raise MemoryError(f"Unable to allocate {exact_size:.3g} bytes.")
    size += LINE + GUARD_BYTES
    cdef cnp.ndarray owner = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
        ndim, sizes, typenum, owner.data + -<size_t>owner.data % LINE
    )
    poison(owner.data, size)
    unpoison(array.data, cnp.PyArray_NBYTES(array))
    cnp.set_array_base(array, owner)
    return array


def empty_floats(tuple shape not None):
    """An uninitialised float32 array that starts on a cache line."""
    return aligned_empty(shape, cnp.NPY_FLOAT32)


cdef void* checked_data(array, int typenum, Py_ssize_t size, str name) except? NULL:
    if not (
        cnp.PyArray_Check(array)
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), typenum)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) == size
    ):
        raise ValueError(
            f"{name} must be a contiguous {cnp.PyArray_DescrFromType(typenum)} array "
            f"of {size} values."
        )
    return cnp.PyArray_DATA(array)
