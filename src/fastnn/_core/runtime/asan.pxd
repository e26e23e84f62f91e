cdef extern from "asan.h" nogil:
    const Py_ssize_t GUARD_BYTES  # 0 unless the build is sanitized
    void poison(const void* memory, Py_ssize_t n_bytes)
    void unpoison(const void* memory, Py_ssize_t n_bytes)
