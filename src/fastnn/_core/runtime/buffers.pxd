cimport numpy as cnp


# An uninitialised C-order array that starts on a cache line.
cdef cnp.ndarray aligned_empty(tuple shape, int typenum)
# The data of an aligned, native, C-order array of this type and size, else a ValueError.
cdef void* checked_data(array, int typenum, Py_ssize_t size, str name) except? NULL
