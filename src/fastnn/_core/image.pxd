# One contiguous image of uint8 or float32, and the rules for what lies outside it.

from libc.stdint cimport uint8_t

from fastnn._core.simd cimport (
    LANES, as_bits, load, load_bytes, load_upto, nonzero_lanes, prefetch, splat,
    store_bytes, store_upto, umax, usplat, uvec, vec, vmax, vmin, where_below,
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


cdef inline bint any_above_one(const float* values, Py_ssize_t size, bint exact) noexcept nogil:
    """As unsigned integers, NaN and negative floats are above 1 too. So is -0, unless `exact`."""
    cdef uvec highest[4]
    cdef vec v
    cdef Py_ssize_t j, done = min(<Py_ssize_t>(LANES - <size_t>values // 4 % LANES), size)
    for j in range(4):
        highest[j] = usplat(0)
    highest[0] = as_bits(load_upto(values, done) + splat(0))  # the rest is aligned
    while done + 4 * LANES <= size:
        for j in range(4):
            v = load(values + done + j * LANES)
            highest[j] = umax(highest[j], as_bits(v + splat(0) if exact else v))
        done += 4 * LANES
    while done < size:
        highest[0] = umax(highest[0], as_bits(load_upto(values + done, size - done) + splat(0)))
        done += LANES
    highest[0] = umax(umax(highest[0], highest[1]), umax(highest[2], highest[3]))
    return nonzero_lanes(where_below(as_bits(splat(1)), highest[0], splat(1), splat(0))) != 0


cdef inline void check_up_to(Guard* guard, const void* stop) noexcept nogil:
    cdef const float* values = guard.next
    if values == guard.end or <const float*>stop <= values:
        return
    guard.next = min(<const float*>stop, guard.end)
    if any_above_one(values, guard.next - values, False):
        guard.failed |= any_above_one(values, guard.next - values, True)
