from libc.stdint cimport uint64_t


cdef extern from "machine.h" nogil:
    bint has_avx2()
    bint has_avx512()

    enum:
        FLUSH_DENORMALS
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)

    Py_ssize_t atomic_read(Py_ssize_t* p)
    Py_ssize_t atomic_add(Py_ssize_t* p, Py_ssize_t n)  # returns the value before
    void rewrite(void* p)  # stores the byte that is there, which makes its cache line this core's
    void spin_pause()
    void yield_core()

    # These are real only in `team`, the one module that is compiled with OpenMP.
    const bint HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_num_threads()
    int omp_get_thread_num()
    bint omp_in_parallel()
    void release_threads()
