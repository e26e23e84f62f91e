from fastnn._core.arrays.matrix_view cimport MatrixView
from fastnn._core.gemm.microkernels cimport SparseRows
from fastnn._core.nn.dataset cimport DatasetView, Rows
from fastnn._core.nn.network cimport Net
from fastnn._core.nn.outputs cimport Destination, Outcome
from fastnn._core.runtime.arena cimport Arena


cdef struct Buffers64:  # of one layer; each matrix is (rows, units)
    MatrixView outputs
    MatrixView derivatives
    MatrixView deltas
    double* gain  # BatchNorm's scale / std


cdef struct Workspace64:  # of one thread
    MatrixView inputs  # dense rows, and then the input gradient
    SparseRows lists  # CSR rows
    Py_ssize_t capacity  # of the lists
    Buffers64* layers
    void* scratch


cdef Workspace64* take_workspaces64(
    Arena* arena, int count, const Net* net, const DatasetView* source, Py_ssize_t rows,
    bint gradients,
) noexcept
cdef Outcome predict_block64(
    const Net* net, const DatasetView* source, Rows rows, const Workspace64* work, Destination out
) noexcept nogil
