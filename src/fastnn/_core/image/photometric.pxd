# Noise and colour jitter. Each kernel may work in place. The slow ones prefetch the input that
# comes next, from `upcoming` on, at the pace at which they work.

from libc.math cimport log1pf
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastnn._core.image.pixels cimport (
    Pixel, RangeCheck, Shape, check_up_to, load_pixels, store_clipped, store_pixels,
    values_in, white_of,
)
from fastnn._core.runtime.random cimport random_bits
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, int_to_float, lane_numbers, muladd, pick_lanes, prefetch_bytes, splat, store,
    usplat, ustore, uvec, vec, vmax, vmin, vsqrt, where_below,
)
from fastnn._core.runtime.vmath cimport vlog

cdef enum:
    CHUNK = 768  # values at a time; a multiple of 6 * LANES
    MOST_PAIRS = 96  # of vectors in a chunk, at four lanes
    MOST_TONES = 64  # in a chunk, at four lanes
    AHEAD = 2 * CHUNK  # values between a prefetch and their use


cdef inline void look_ahead(const Pixel* upcoming, Pixel* out, int values) noexcept nogil:
    if Pixel is float:  # bytes arrive sooner than the arithmetic needs them
        prefetch_bytes(upcoming, values * sizeof(float))
        prefetch_bytes(out + AHEAD, values * sizeof(float))


cdef inline vec positive_uniform(uvec bits) noexcept nogil:
    """A number in (0, 1], from the top 24 bits."""
    return muladd(int_to_float(bits >> 8), splat(2.0 ** -24), splat(2.0 ** -25))


cdef inline void add_normal_pair(
    const Pixel* source, Pixel* out, Py_ssize_t apart, Py_ssize_t count, Py_ssize_t second_count,
    uvec bits, vec radius,
) noexcept nogil:
    """Add the two normal numbers of a Box-Muller transform to values that lie `apart`.

    The low 16 `bits` give the angle, and `radius` is twice the transform's radius.
    """
    cdef vec half = int_to_float(bits << 16) * splat(2.0 ** -31)  # half the angle, over pi / 2
    cdef vec square = half * half
    # Minimax polynomials, within 1e-5.
    cdef vec sine = muladd(square, splat(-0.004333095), splat(0.07943434))
    cdef vec cosine = muladd(square, splat(-0.01909573), splat(0.2525802))
    sine = half * muladd(muladd(sine, square, splat(-0.6458928)), square, splat(1.570791))
    cosine = muladd(muladd(cosine, square, splat(-1.2334845)), square, splat(0.9999933))
    cdef vec noisy = muladd(radius, muladd(sine, sine, splat(-0.5)), load_pixels(source, count))
    store_clipped(out, noisy, count)
    if second_count > 0:
        noisy = muladd(radius * sine, cosine, load_pixels(source + apart, second_count))
        store_clipped(out + apart, noisy, second_count)


cdef inline void add_noise(
    const Pixel* source, Pixel* out, Py_ssize_t size, float std, uint64_t key, RangeCheck* check,
    const Pixel* upcoming,
) noexcept nogil:
    """Each pair of draws serves one value in each half of a chunk, at any vector width."""
    cdef uvec bits[MOST_PAIRS]
    cdef vec radii[MOST_PAIRS]
    cdef vec scale = splat(-8 * (std * white_of(source)) * (std * white_of(source)))
    cdef Py_ssize_t i, at, count, whole, half, stop, start = 0
    while start < size:  # in stages, since one long chain of operations leaves the core waiting
        stop = min(start + CHUNK, size)
        half = ceil_div(stop - start, 2)
        count, whole = ceil_div(half, LANES), (stop - start - half) // LANES
        check_up_to(check, source + stop)
        for i in range(count):
            bits[i] = random_bits(key, start + i * LANES)
            radii[i] = positive_uniform(bits[i])
        for i in range(count):
            radii[i] = vlog(radii[i]) * scale  # squared
        for i in range(whole):
            at = start + i * LANES
            look_ahead(upcoming + at + i * LANES, out + at + i * LANES, 2 * LANES)
            add_normal_pair(source + at, out + at, half, LANES, LANES, bits[i], vsqrt(radii[i]))
        for i in range(whole, count):
            at = start + i * LANES
            add_normal_pair(
                source + at, out + at, half, start + half - at, stop - half - at, bits[i],
                vsqrt(radii[i]),
            )
        start = stop


cdef inline void salt_and_pepper(
    Pixel* image, Shape shape, float amount, uint64_t key
) noexcept nogil:
    """Draw the geometric gaps between specks, so that the work grows only with their number."""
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


cdef struct Tones:  # LANES RGB pixels; each channel is value + factor * below
    vec below[3]
    vec factor
    vec value


cdef inline void jitter_pixels(
    const Pixel* source, vec saturation, vec brightness, Tones* tones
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
    for i in range(3):
        tones.below[i] = rgb[i] - value
    tones.value = vmin(splat(white_of(source)), value * brightness)
    tones.factor = tones.value * saturation / vmax(vmax(value, splat(1e-30)), chroma * saturation)


cdef inline void store_tones(Pixel* out, const Tones* tones) noexcept nogil:
    cdef vec rgb[3]
    cdef vec part
    cdef int i
    for i in range(3):
        rgb[i] = rotated(muladd(tones.below[i], tones.factor, tones.value), -i)
    for i in range(3):
        part = where_channel(i, 0, rgb[0], where_channel(i, 1, rgb[1], rgb[2]))
        store_pixels(out + i * LANES, vmax(splat(0), part), LANES)


cdef inline void jitter_colour(
    const Pixel* source, Pixel* out, Shape shape, float saturation, float brightness,
    RangeCheck* check, const Pixel* upcoming,
) noexcept nogil:
    cdef Pixel last[3 * LANES]
    cdef Tones tones[MOST_TONES]
    cdef Py_ssize_t i = 0, j, at, count, size = values_in(shape)
    if shape.channels != 3:
        check_up_to(check, source + size)
        while i < size:
            store_clipped(out + i, load_pixels(source + i, size - i) * splat(brightness), size - i)
            i += LANES
        return
    while i + 3 * LANES <= size:
        count = min(<Py_ssize_t>CHUNK, size - i) // (3 * LANES)
        check_up_to(check, source + i + count * 3 * LANES)
        for j in range(count):  # in two stages, as for noise
            at = i + j * 3 * LANES
            look_ahead(upcoming + at, out + at, 3 * LANES)
            jitter_pixels(source + at, splat(saturation), splat(brightness), tones + j)
        for j in range(count):
            store_tones(out + i + j * 3 * LANES, tones + j)
        i += count * 3 * LANES
    if i < size:
        check_up_to(check, source + size)
        memset(last, 0, sizeof(last))
        memcpy(last, source + i, (size - i) * sizeof(Pixel))
        jitter_pixels(<Pixel*>last, splat(saturation), splat(brightness), tones)
        store_tones(<Pixel*>last, tones)
        memcpy(out + i, last, (size - i) * sizeof(Pixel))
