# One contiguous image of uint8 or float32, and the rules for what lies outside it.

from libc.stdint cimport uint8_t

from fastnn._core.simd cimport (
    load_bytes, load_upto, splat, store_bytes, store_upto, vec, vmax, vmin,
)

ctypedef fused Pixel:
    uint8_t
    float

cdef struct Shape:
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t channels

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
