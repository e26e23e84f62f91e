# One contiguous image of uint8 or float32, and the rules for what lies outside it.

from libc.stdint cimport uint8_t

from fastnn._core.runtime.simd cimport (
    LANES, as_bits, load_bytes, load_upto, nonzero_lanes, splat, store_bytes, store_upto,
    umax, uvec, vec, vmax, vmin, where_below,
)

ctypedef fused Pixel:
    uint8_t
    float

cdef struct Shape:
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t channels

cdef struct RangeCheck:  # checks that floats are in [0, 1], in step with the kernel that reads them
    const float* next
    const float* end
    uvec highest

cdef enum:  # borders, as np.pad names them
    CONSTANT, REFLECT, EDGE


cdef inline Py_ssize_t values_in(Shape shape) noexcept nogil:
    return shape.height * shape.width * shape.channels


cdef inline float white_of(const Pixel* image) noexcept nogil:
    return 255 if Pixel is uint8_t else 1


cdef inline Py_ssize_t inside(Py_ssize_t index, Py_ssize_t size, int border) noexcept nogil:
    """The index in [0, size) that stands for `index`, or -1 for black."""
    if 0 <= index < size:
        return index
    if border == CONSTANT:
        return -1
    if border == EDGE or size == 1:
        return 0 if index < 0 else size - 1
    cdef Py_ssize_t period = 2 * (size - 1)
    index = max(index, -index)
    if index > period:
        index %= period
    return min(index, period - index)


cdef inline vec load_pixels(const Pixel* p, Py_ssize_t n) noexcept nogil:
    """The first min(n, LANES) values."""
    if Pixel is float:
        return load_upto(p, n)
    else:
        return load_bytes(p, n)


cdef inline void store_pixels(Pixel* p, vec v, Py_ssize_t n) noexcept nogil:
    if Pixel is float:
        store_upto(p, v, n)
    else:
        store_bytes(p, v, n)


cdef inline void store_clipped(Pixel* p, vec v, Py_ssize_t n) noexcept nogil:
    store_pixels(p, vmin(splat(white_of(p)), vmax(splat(0), v)), n)


cdef inline uvec magnitudes(const float* values, Py_ssize_t n) noexcept nogil:
    """Read as unsigned integers, NaN and negative floats are above 1. Adding 0 turns -0 into 0."""
    return as_bits(load_upto(values, n) + splat(0))


cdef inline void start_check(RangeCheck* check, const float* image, Py_ssize_t size) noexcept nogil:
    check.highest = umax(check.highest, magnitudes(image, size))
    check.next = image + LANES - <size_t>image // 4 % LANES  # the rest is aligned
    check.end = image + size


cdef inline void check_up_to(RangeCheck* check, const void* stop) noexcept nogil:
    """Cheap enough to call for each row, so that reading and writing memory overlap."""
    cdef const float* values = check.next
    cdef const float* last = min(<const float*>stop, check.end)
    cdef uvec part, highest = check.highest
    cdef int j
    while values < last:
        part = magnitudes(values, check.end - values)
        if check.end - values >= 4 * LANES:
            for j in range(1, 4):
                part = umax(part, magnitudes(values + j * LANES, LANES))
            values += 3 * LANES
        values += LANES
        highest = umax(highest, part)
    check.next, check.highest = values, highest


cdef inline bint has_failed(const RangeCheck* check) noexcept nogil:
    return nonzero_lanes(where_below(as_bits(splat(1)), check.highest, splat(1), splat(0))) != 0
