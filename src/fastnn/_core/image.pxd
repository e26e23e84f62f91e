# One contiguous image of uint8 or float32, and the rules for what lies outside it.

from libc.stdint cimport uint8_t

from fastnn._core.simd cimport (
    LANES, as_bits, from_bits, load, load_bytes, load_upto, nonzero_lanes, prefetch, splat,
    store_bytes, store_upto, usplat, uvec, vec, vmax, vmin,
)

ctypedef fused Pixel:
    uint8_t
    float

cdef struct Shape:
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t channels

cdef struct Guard:  # checks a float image's range bit by bit, while a kernel has it in cache
    const float* next
    const float* end
    bint failed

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


cdef inline void prefetch_bytes(const void* start, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t line
    for line in range((size + 63) >> 6):
        prefetch(<const char*>start + 64 * line)


cdef inline uvec outside(vec values) noexcept nogil:
    """Sets the sign bit for anything outside [0, 1], NaN too. Adding 0 turns -0 into 0."""
    cdef uvec bits = as_bits(values + splat(0))
    return bits | (usplat(0x3F800000) - bits)


cdef inline void check_up_to(Guard* guard, const void* stop) noexcept nogil:
    cdef const float* values = guard.next
    if values == guard.end or <const float*>stop <= values:
        return
    guard.next = min(<const float*>stop, guard.end)
    cdef Py_ssize_t i, size = guard.next - values
    cdef uvec signs = usplat(0), odd_signs = usplat(0)
    for i in range(size // (2 * LANES)):
        signs = signs | outside(load(values))
        odd_signs = odd_signs | outside(load(values + LANES))
        values += 2 * LANES
    while values < guard.next:
        signs = signs | outside(load_upto(values, guard.next - values))
        values += LANES
    guard.failed |= nonzero_lanes(from_bits(((signs | odd_signs) >> 31) << 30)) != 0
