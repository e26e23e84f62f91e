from fastnn._core.nn.dataset cimport DatasetView
from fastnn._core.nn.network cimport Net


# Set each layer's `mixed` flags, for training on blocks of so many rows.
cdef choose_kernels(Net* net, const DatasetView* source, Py_ssize_t rows)
