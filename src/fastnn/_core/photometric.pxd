# Changes to an image's values, each of which may work in place. The slow ones prefetch as many
# values as they change, from `upcoming` on.

from libc.math cimport log1pf
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastnn._core.draws cimport random_bits
from fastnn._core.image cimport (
    Guard, Pixel, Shape, check_up_to, load_pixels, store_clipped, store_pixels, values_in, white_of,
)
from fastnn._core.simd cimport (
    LANES, ceil_div, int_to_float, lane_numbers, muladd, pick_lanes, prefetch, splat, store,
    usplat, ustore, uvec, vec, vmax, vmin, vsqrt, where_below,
)
from fastnn._core.vmath cimport vlog

cdef enum:
    CHUNK = 768  # values at a time; a multiple of 6 * LANES
    MOST_PAIRS = 96  # of vectors in a chunk, at four lanes
    AHEAD = 2 * CHUNK  # values between a prefetch and their use


cdef inline void look_ahead(const Pixel* upcoming, Pixel* out) noexcept nogil:
    if Pixel is float:  # bytes arrive sooner than the arithmetic needs them
        prefetch(upcoming)
        prefetch(out + AHEAD)


cdef inline vec positive_uniform(uvec bits) noexcept nogil:
    """A number in (0, 1], from the top 24 bits."""
    return muladd(int_to_float(bits >> 8), splat(2.0 ** -24), splat(2.0 ** -25))


cdef inline vec normal_pair(uvec bits, vec radius, vec* second) noexcept nogil:
    """Box and Muller's two normal numbers, from twice their radius and the low 16 bits."""
    cdef vec half = int_to_float(bits << 16) * splat(3.141592653589793 / 2.0 ** 32)
    cdef vec square = half * half
    # Taylor's series of the half angle, within 3e-5.
    cdef vec sine = muladd(square, splat(1.0 / 362880), splat(-1.0 / 5040))
    cdef vec cosine = muladd(square, splat(1.0 / 40320), splat(-1.0 / 720))
    sine = muladd(muladd(sine, square, splat(1.0 / 120)), square, splat(-1.0 / 6))
    cosine = muladd(muladd(cosine, square, splat(1.0 / 24)), square, splat(-0.5))
    sine = muladd(sine, square * half, half)
    cosine = muladd(cosine, square, splat(1))
    second[0] = radius * (sine * cosine)
    return radius * muladd(sine, sine, splat(-0.5))


cdef inline void add_to(const Pixel* source, Pixel* out, vec noise, Py_ssize_t n) noexcept nogil:
    if n >= LANES:
        store_clipped(out, load_pixels(source, LANES) + noise, LANES)
    elif n > 0:
        store_clipped(out, load_pixels(source, n) + noise, n)


cdef inline void add_noise(
    const Pixel* source, Pixel* out, Py_ssize_t size, float std, uint64_t key, Guard* guard,
    const Pixel* upcoming,
) noexcept nogil:
    """Each pair of draws serves one value in each half of a chunk, at any vector width."""
    cdef uvec bits[MOST_PAIRS]
    cdef vec radii[MOST_PAIRS]
    cdef vec first, second, scale = splat(-8 * (std * white_of(source)) * (std * white_of(source)))
    cdef Py_ssize_t i, at, count, half, stop, start = 0
    while start < size:  # in stages, since one long chain of operations leaves the core waiting
        stop = min(start + CHUNK, size)
        half = ceil_div(stop - start, 2)
        count = ceil_div(half, LANES)
        check_up_to(guard, source + stop)
        for i in range(count):
            bits[i] = random_bits(key, start + i * LANES)
            radii[i] = positive_uniform(bits[i])
        for i in range(count):
            radii[i] = vlog(radii[i])
        for i in range(count):
            at = start + i * LANES
            first = normal_pair(bits[i], vsqrt(radii[i] * scale), &second)
            look_ahead(upcoming + at, out + at)
            look_ahead(upcoming + half + at, out + half + at)
            add_to(source + at, out + at, first, start + half - at)
            add_to(source + half + at, out + half + at, second, stop - half - at)
        start = stop


cdef inline void add_specks(Pixel* image, Shape shape, float amount, uint64_t key) noexcept nogil:
    """Draws the geometric gaps between specks, so the work follows their number."""
    cdef float gaps[LANES]
    cdef uint32_t bits[LANES]
    cdef Py_ssize_t lane, channel, pixel = -1, pixels = shape.height * shape.width
    cdef uint32_t position = 0
    cdef vec scale = splat(max(1 / log1pf(-amount), -1e30))
    cdef uvec random
    cdef Pixel value
    while True:
        random = random_bits(key, position)
        position += LANES
        ustore(bits, random)
        store(gaps, vmin(splat(2.0 ** 40), vlog(positive_uniform(random)) * scale))
        for lane in range(<int>LANES):
            pixel += 1 + <Py_ssize_t>gaps[lane]
            if pixel >= pixels:
                return
            value = <Pixel>(<int>(bits[lane] & 1) * <int>white_of(image))
            if shape.channels == 3:
                image[3 * pixel] = image[3 * pixel + 1] = image[3 * pixel + 2] = value
            else:
                for channel in range(shape.channels):
                    image[pixel * shape.channels + channel] = value


cdef inline vec where_channel(int part, int channel, vec x, vec y) noexcept nogil:
    """x in the lanes where vector `part` of LANES RGB pixels holds `channel`, else y."""
    cdef uvec distance = (lane_numbers() + usplat(part * LANES + 3 - channel)) % usplat(3)
    return where_below(distance, usplat(1), x, y)


cdef inline vec rotated(vec v, int lanes) noexcept nogil:
    if lanes == 0:
        return v
    return pick_lanes(v, (lane_numbers() + usplat(LANES + lanes)) % usplat(LANES))


cdef inline void jitter_pixels(
    const Pixel* source, Pixel* out, vec saturation, vec brightness
) noexcept nogil:
    """Scale S and V of LANES RGB pixels.

    At a fixed hue, every channel's distance below V changes by one factor, S'V' / SV.
    """
    cdef vec parts[3]
    cdef vec rgb[3]
    cdef int i
    for i in range(3):
        parts[i] = load_pixels(source + i * LANES, LANES)
    for i in range(3):  # LANES is no multiple of 3, so each lane has each channel in one part
        rgb[i] = rotated(where_channel(0, i, parts[0], where_channel(1, i, parts[1], parts[2])), i)
    cdef vec value = vmax(rgb[0], vmax(rgb[1], rgb[2]))
    cdef vec chroma = value - vmin(rgb[0], vmin(rgb[1], rgb[2]))
    cdef vec new_value = vmin(splat(white_of(source)), value * brightness)
    cdef vec factor = new_value * saturation / vmax(vmax(value, splat(1e-30)), chroma * saturation)
    for i in range(3):
        rgb[i] = rotated(muladd(rgb[i] - value, factor, new_value), -i)
    for i in range(3):
        parts[i] = where_channel(i, 0, rgb[0], where_channel(i, 1, rgb[1], rgb[2]))
        store_pixels(out + i * LANES, vmax(splat(0), parts[i]), LANES)


cdef inline void jitter_colour(
    const Pixel* source, Pixel* out, Shape shape, float saturation, float brightness, Guard* guard,
    const Pixel* upcoming,
) noexcept nogil:
    cdef Pixel last[3 * LANES]
    cdef Py_ssize_t i = 0, j, stop, size = values_in(shape)
    if shape.channels != 3:
        check_up_to(guard, source + size)
        while i < size:
            store_clipped(out + i, load_pixels(source + i, size - i) * splat(brightness), size - i)
            i += LANES
        return
    while i + 3 * LANES <= size:
        stop = min(i + CHUNK, size)
        check_up_to(guard, source + stop)
        while i + 3 * LANES <= stop:
            for j in range(3):
                look_ahead(upcoming + i + j * LANES, out + i + j * LANES)
            jitter_pixels(source + i, out + i, splat(saturation), splat(brightness))
            i += 3 * LANES
    if i < size:
        check_up_to(guard, source + size)
        memset(last, 0, sizeof(last))
        memcpy(last, source + i, (size - i) * sizeof(Pixel))
        jitter_pixels(<Pixel*>last, <Pixel*>last, splat(saturation), splat(brightness))
        memcpy(out + i, last, (size - i) * sizeof(Pixel))
