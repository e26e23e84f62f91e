# Vector primitives. Cython takes the vector types for scalars, and C applies each operator to
# every lane. Write constants as splat(0.1), and compare through the where_ functions.

from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef extern from "simd.h" nogil:
    enum:
        LANES  # floats in a vec; a dvec holds half as many doubles
        REGISTERS
        FLOAT64  # whether this module's `real` and `vec` hold doubles; see float64.h

    ctypedef float real
    ctypedef uint32_t ureal  # as wide as a real
    ctypedef float vec
    ctypedef double dvec
    ctypedef uint32_t uvec

    vec load(const real* p)
    vec load_upto(const real* p, Py_ssize_t n)  # the first min(n, LANES); other lanes are 0
    vec load_floats(const float* p, Py_ssize_t n)  # the same, widened in a float64 module
    dvec dload(const double* p)
    void store(real* p, vec v)
    void store_upto(real* p, vec v, Py_ssize_t n)
    void dstore(double* p, dvec v)
    void ustore(ureal* p, uvec v)
    void prefetch(const void* p)  # into L2
    void prefetch_near(const void* p)  # into L1
    void stream(float* p, vec v)  # past the caches; p is aligned to a vec
    void finish_streams()  # before another thread reads them

    vec held(vec v)  # forces it into a register
    dvec dheld(dvec v)
    const real* held_address(const real* p)

    vec splat(real x)
    dvec dsplat(double x)
    uvec usplat(ureal x)
    uvec lane_numbers()
    real first_lane(vec v)

    uvec as_bits(vec v)
    vec from_bits(uvec v)
    vec int_to_float(uvec v)  # reads the lanes as signed
    dvec widen_low(vec v)
    dvec widen_high(vec v)
    vec narrow(dvec low, dvec high)

    vec muladd(vec a, vec b, vec c)
    dvec dmuladd(dvec a, dvec b, dvec c)
    vec vmin(vec a, vec b)
    vec vmax(vec a, vec b)
    vec vsqrt(vec a)
    dvec dsqrt(dvec a)
    float sum_lanes(vec v)

    vec where_less(vec a, vec b, vec x, vec y)  # x where a < b, else y
    vec where_below(uvec a, uvec b, vec x, vec y)
    uvec where_nonzero(vec v, uvec x)  # x where v is not 0, else 0
    uint64_t nonzero_lanes(vec v)  # one bit a lane
    int lowest_bit(uint64_t bits)
    int count_bits(uint64_t bits)

    dvec dload_upto(const double* p, Py_ssize_t n)
    void dstore_upto(double* p, dvec v, Py_ssize_t n)
    dvec dabs(dvec a)
    dvec dmin(dvec a, dvec b)  # b if either is NaN
    dvec dmax(dvec a, dvec b)
    dvec dwhere_at_most(dvec a, dvec b, dvec x, dvec y)  # x where a <= b, else y

    vec load_bytes(const uint8_t* p, Py_ssize_t n)  # the first min(n, LANES)
    void store_bytes(uint8_t* p, vec v, Py_ssize_t n)  # rounds values in [0, 255]
    vec pick_lanes(vec v, uvec order)
    void pick_bytes(uint8_t* to, const uint8_t* source, const uint8_t* order)  # 16 of them
    void transpose(vec* square)  # LANES vectors, in place
    # For float or double x, of at most a vector's lanes each way. Strides count values.
    void transpose_square(
        const void* x, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns, void* out,
        Py_ssize_t out_stride,
    )
    uvec umax(uvec a, uvec b)
    uvec dot_pairs(uvec a, uvec b)  # in each lane, the dot product of two pairs of int16
    uvec splat_bits(const real* p)


cdef inline Py_ssize_t ceil_div(Py_ssize_t n, Py_ssize_t unit) noexcept nogil:
    return (n + unit - 1) // unit


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t unit) noexcept nogil:
    return ceil_div(n, unit) * unit


cdef inline void prefetch_bytes(const void* start, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t line
    for line in range((size + 63) >> 6):
        prefetch(<const char*>start + 64 * line)


cdef inline void load_transposed(
    const real* x, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns, vec* square
) noexcept nogil:
    """Load up to LANES rows and columns, as one vector a column. The last row fills spare lanes."""
    cdef int i
    for i in range(<int>LANES):
        square[i] = load_upto(x + min(i, rows - 1) * stride, columns)
    transpose(square)
