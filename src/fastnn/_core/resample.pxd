# The separable resampler behind zoom, blur and the pyramid.
#
# A band of output rows is mixed from whole source rows, and given margins by the border rule. Then
# each vector of output is mixed from loads of the band that start one pixel apart. Every lane has
# its own weights, so this vectorises for any filter and channel count.

from libc.math cimport ceil, fabs, floor
from libc.string cimport memset

from fastnn._core.image cimport (
    CONSTANT, Guard, Pixel, Shape, check_up_to, inside, load_pixels, prefetch_bytes, store_pixels,
    white_of,
)
from fastnn._core.simd cimport (
    LANES, ceil_div, int_to_float, lane_numbers, load, muladd, round_up, splat, store,
    sum_lanes, vec, vmax, vmin, where_less,
)
from fastnn._core.vmath cimport vabs, vexp

cdef enum:
    BAND = 8  # output rows at a time
    GROUP = 4  # of them that slide together

cdef struct Kernel:
    double step  # source pixels for each output pixel; the two centres coincide
    double reach  # weights are 0 from this distance on
    double sigma  # of a Gaussian, or 0 for a triangle
    int border

cdef struct Down:  # a kernel over rows
    Py_ssize_t taps
    const char** lines  # the source's rows, continued by the border rule
    Py_ssize_t origin  # the index in the source of line 0
    Py_ssize_t* first  # for each output, its first line
    float* weights  # at [tap * tap_step + output * output_step]
    Py_ssize_t tap_step
    Py_ssize_t output_step
    Py_ssize_t size  # values in a row
    bint slides  # each output has the weights of the one before, one line on

cdef struct Across:  # a kernel along a row
    Py_ssize_t taps
    Py_ssize_t channels
    Py_ssize_t* first  # for each vector of output, where in the row its first load starts
    float* weights  # a vector for each tap, from [vector * vector_step] on
    Py_ssize_t vector_step

cdef struct Workspace:
    Down down
    Across across
    float* black  # a row of zeros, for as long as the margins are black
    float* band
    Py_ssize_t stride
    Py_ssize_t margin  # pixels on each side of a row


cdef inline Kernel triangle(double factor, int border) noexcept nogil:
    """Bilinear, and widened to the output's pixels when those are the larger."""
    return Kernel(1 / factor, max(1 / factor, 1.0), 0, border)


cdef inline Kernel gaussian(double sigma, double step, int border) noexcept nogil:
    """Cut off at four sigma, rounded to whole pixels."""
    return Kernel(step, floor(4 * sigma + 0.5) + 0.5, sigma, border)


cdef inline double centre_of(
    Py_ssize_t output, Kernel kernel, Py_ssize_t size, Py_ssize_t outputs
) noexcept nogil:
    return 0.5 * (size - 1) + (output - 0.5 * (outputs - 1)) * kernel.step


cdef inline Py_ssize_t later_pixels(Py_ssize_t channels) noexcept nogil:
    """How many pixels a vector can reach after that of its first lane."""
    return ceil_div(LANES - 1, channels)


cdef inline void* take(char* memory, Py_ssize_t* used, Py_ssize_t size) noexcept nogil:
    used[0] += round_up(size, 64)
    return memory + used[0] - round_up(size, 64) if memory else NULL


cdef inline void place_down(
    Down* down, Kernel kernel, Py_ssize_t outputs, char* memory, Py_ssize_t* used
) noexcept nogil:
    down.taps = <Py_ssize_t>ceil(2 * kernel.reach)
    down.output_step = kernel.sigma == 0
    down.slides = kernel.sigma > 0 and kernel.step == 1
    down.tap_step = round_up(outputs, LANES) if down.output_step else 1
    cdef Py_ssize_t lines = <Py_ssize_t>(outputs * kernel.step) + down.taps + BAND
    down.lines = <const char**>take(memory, used, lines * sizeof(char*))
    down.first = <Py_ssize_t*>take(memory, used, outputs * sizeof(Py_ssize_t))
    down.weights = <float*>take(memory, used, down.taps * down.tap_step * sizeof(float))


cdef inline Py_ssize_t place_workspace(
    Workspace* space, Kernel kernel, Shape shape, Shape to, char* memory
) noexcept nogil:
    """Divide `memory` (which may be NULL) and return the bytes used. These grow with the reach."""
    cdef Py_ssize_t used = 0, channels = shape.channels, size = shape.width * channels
    cdef Py_ssize_t vectors = ceil_div(to.width * channels, LANES)
    cdef Py_ssize_t drift = <Py_ssize_t>ceil(later_pixels(channels) * max(kernel.step - 1, 1.0))
    place_down(&space.down, kernel, to.height, memory, &used)
    space.down.size = size
    cdef Py_ssize_t weights = (1 if space.down.slides else vectors) * (space.down.taps + drift + 1)
    space.across.first = <Py_ssize_t*>take(memory, &used, vectors * sizeof(Py_ssize_t))
    space.across.weights = <float*>take(memory, &used, weights * sizeof(vec))

    cdef double leftmost = floor(centre_of(0, kernel, shape.width, to.width) - kernel.reach) + 1
    space.margin = <Py_ssize_t>max(-leftmost, 0.0)
    space.stride = round_up(size, 16) + round_up(2 * space.margin * channels, 16)
    # Lanes with no weight read past the margins, and must find nothing but ordinary numbers.
    cdef Py_ssize_t lead = round_up(max(size, (space.margin + drift + 3) * channels + LANES), 16)
    cdef Py_ssize_t zeros = (2 * lead + BAND * space.stride) * sizeof(float)
    space.black = <float*>take(memory, &used, zeros)
    space.band = space.black + lead if memory else NULL
    if memory:
        memset(space.black, 0, zeros)
    return used


cdef inline vec weight_at(vec distance, Kernel kernel) noexcept nogil:
    cdef vec weight, reach = splat(kernel.reach)
    if kernel.sigma == 0:
        return vmax(splat(0), reach - vabs(distance))
    weight = vexp(distance * distance * splat(-0.5 / (kernel.sigma * kernel.sigma)))
    return where_less(vabs(distance), reach, weight, splat(0))


cdef inline void fill_lanes(
    float* weights, Py_ssize_t step, Py_ssize_t taps, Kernel kernel, vec offset
) noexcept nogil:
    """Weights for one output in each lane. `offset` is the first tap's from the centre."""
    cdef vec weight, total = splat(0)
    cdef Py_ssize_t tap
    for tap in range(taps):
        weight = weight_at(offset + splat(tap), kernel)
        store(weights + tap * step, weight)
        total += weight
    total = splat(1) / total
    for tap in range(taps):
        store(weights + tap * step, load(weights + tap * step) * total)


cdef inline void fill_shared(
    float* weights, Py_ssize_t taps, Kernel kernel, float offset
) noexcept nogil:
    """The weights that all outputs have, one after another."""
    cdef Py_ssize_t i, vectors = ceil_div(taps, LANES)
    cdef vec weight, total = splat(0)
    for i in range(vectors):
        weight = weight_at(int_to_float(lane_numbers()) + splat(offset + i * LANES), kernel)
        store(weights + i * LANES, weight)
        total += weight
    total = splat(1 / sum_lanes(total))
    for i in range(vectors):
        store(weights + i * LANES, load(weights + i * LANES) * total)


cdef inline void fill_down(
    Down* down, Kernel kernel, Py_ssize_t height, Py_ssize_t outputs
) noexcept nogil:
    cdef double position, start = centre_of(0, kernel, height, outputs) - kernel.reach
    cdef Py_ssize_t* first = down.first
    cdef float offsets[LANES]
    cdef Py_ssize_t i
    cdef int lane
    down.origin = <Py_ssize_t>floor(start) + 1
    start -= floor(start)
    for i in range(outputs):
        first[i] = <Py_ssize_t>(start + i * kernel.step)
    if not down.output_step:
        fill_shared(down.weights, down.taps, kernel, 1 - kernel.reach - start)
        return
    for i in range(down.tap_step // LANES):
        for lane in range(<int>LANES):
            position = start + (<double>(i * LANES) + lane) * kernel.step
            offsets[lane] = 1 - kernel.reach - (position - floor(position))
        fill_lanes(down.weights + i * LANES, down.tap_step, down.taps, kernel, load(offsets))


cdef inline void point_lines(
    const Down* down, int border, Py_ssize_t height, Py_ssize_t outputs, const void* source,
    Py_ssize_t line_bytes, const float* black,
) noexcept nogil:
    cdef Py_ssize_t i, line, origin = down.origin
    cdef const char** lines = down.lines
    for i in range(down.first[outputs - 1] + down.taps + GROUP - 1):  # groups slide whole
        line = inside(origin + i, height, border)
        lines[i] = <const char*>black if line < 0 else <const char*>source + line * line_bytes


cdef inline vec pixels_on(Py_ssize_t channel, Py_ssize_t channels) noexcept nogil:
    """For each lane, how many pixels it lies after the first lane, which holds `channel`."""
    cdef Py_ssize_t period = min(channels, <Py_ssize_t>LANES)
    cdef float phase = period - min(channels - channel, period) - 0.5 * (period - 1)
    cdef vec rounder = splat(12582912)
    return (int_to_float(lane_numbers()) + splat(phase)) * splat(1.0 / period) + rounder - rounder


cdef inline void fill_across(
    Across* across, const Down* down, Kernel kernel, Shape shape, Py_ssize_t outputs
) noexcept nogil:
    """Unless the step is 1, a vector's lanes drift apart in the source, and need more taps."""
    cdef Py_ssize_t i, pixel, channel, channels = shape.channels
    cdef double first, centre, drift = later_pixels(channels) * (kernel.step - 1)
    cdef vec offset
    across.taps, across.channels = <Py_ssize_t>ceil(2 * kernel.reach + fabs(drift)), channels
    across.vector_step = 0 if down.slides else across.taps * LANES
    if down.slides:
        for i in range(across.taps):
            store(across.weights + i * LANES, splat(down.weights[i]))
        for i in range(ceil_div(outputs * channels, LANES)):
            across.first[i] = i * LANES - (across.taps >> 1) * channels
        return
    for i in range(ceil_div(outputs * channels, LANES)):
        pixel, channel = i * LANES // channels, i * LANES % channels
        centre = centre_of(pixel, kernel, shape.width, outputs)
        first = floor(centre - kernel.reach + min(drift, 0.0)) + 1
        across.first[i] = <Py_ssize_t>first * channels + channel
        offset = muladd(pixels_on(channel, channels), splat(1 - kernel.step), splat(first - centre))
        fill_lanes(across.weights + i * across.vector_step, LANES, across.taps, kernel, offset)


cdef inline void mix_vectors(
    const Pixel* upcoming, Down down, Py_ssize_t top, Py_ssize_t rows, Py_ssize_t start,
    Py_ssize_t taps, int vectors, Py_ssize_t available, float* out, Py_ssize_t stride,
) noexcept nogil:
    cdef vec sums[6]
    cdef vec weight
    cdef const char** lines
    cdef const float* weights
    cdef const Pixel* line
    cdef Py_ssize_t i, tap
    cdef int j
    for i in range(rows):
        lines = down.lines + down.first[top + i]
        weights = down.weights + (top + i) * down.output_step
        weight, line = splat(weights[0]), <const Pixel*>lines[0] + start
        for j in range(vectors):
            sums[j] = weight * load_pixels(line + j * LANES, available)
        for tap in range(1, taps):
            weight, line = splat(weights[tap * down.tap_step]), <const Pixel*>lines[tap] + start
            for j in range(vectors):
                sums[j] = muladd(weight, load_pixels(line + j * LANES, available), sums[j])
        for j in range(vectors):
            store(out + i * stride + start + j * LANES, sums[j])
        prefetch_bytes(upcoming + (top + i) * down.size + start, vectors * LANES * sizeof(Pixel))


cdef inline void mix_some(
    const Pixel* upcoming, Down down, Py_ssize_t top, Py_ssize_t rows, Py_ssize_t start,
    int vectors, Py_ssize_t available, float* out, Py_ssize_t stride,
) noexcept nogil:
    if down.taps == 2:  # so few taps that the loop over them would cost as much as they do
        mix_vectors(upcoming, down, top, rows, start, 2, vectors, available, out, stride)
    elif down.taps == 3:
        mix_vectors(upcoming, down, top, rows, start, 3, vectors, available, out, stride)
    else:
        mix_vectors(upcoming, down, top, rows, start, down.taps, vectors, available, out, stride)


cdef inline void mix_sliding(
    const Pixel* upcoming, Down down, Py_ssize_t top, Py_ssize_t start, Py_ssize_t available,
    float* out, Py_ssize_t stride,
) noexcept nogil:
    """One vector of a group of rows, so that each load serves them all.

    Two windows slide outwards from the middle tap, since lines at one distance share a weight.
    """
    cdef vec sums[GROUP]
    cdef vec before[GROUP]
    cdef vec after[GROUP]
    cdef Py_ssize_t radius = down.taps >> 1
    cdef const char** low = down.lines + top + radius
    cdef const char** high = low + GROUP - 1
    cdef const float* weights = down.weights + radius
    cdef vec pair, weight = splat(weights[0])
    cdef int j, k
    for j in range(<int>GROUP):
        before[j] = after[j] = load_pixels(<const Pixel*>low[j] + start, available)
        sums[j] = weight * after[j]
    while weights != down.weights:
        for k in range(<int>GROUP):  # each window is a ring, so that no vector changes register
            if weights == down.weights:
                break
            low, high, weights = low - 1, high + 1, weights - 1
            before[GROUP - 1 - k] = load_pixels(<const Pixel*>low[0] + start, available)
            after[k] = load_pixels(<const Pixel*>high[0] + start, available)
            weight = splat(weights[0])
            for j in range(<int>GROUP):
                pair = before[(j + GROUP - 1 - k) % GROUP] + after[(j + 1 + k) % GROUP]
                sums[j] = muladd(weight, pair, sums[j])
    for j in range(<int>GROUP):
        store(out + j * stride + start, sums[j])
    prefetch_bytes(upcoming + top * down.size + GROUP * start, GROUP * LANES * sizeof(Pixel))


cdef inline void mix_down(
    const Pixel* upcoming, Down down, Py_ssize_t top, Py_ssize_t rows, float* out,
    Py_ssize_t stride,
) noexcept nogil:
    """Fill the band with rows top:top + rows. Prefetch the same rows from `upcoming` on."""
    cdef Py_ssize_t _group, done = 0, size = down.size
    if down.slides:
        for _group in range(ceil_div(rows, GROUP)):
            done = 0
            while done + LANES <= size:
                mix_sliding(upcoming, down, top, done, LANES, out, stride)
                done += LANES
            if done < size:
                mix_sliding(upcoming, down, top, done, size - done, out, stride)
            top, out = top + GROUP, out + GROUP * stride
        return
    while done + 6 * LANES <= size:
        mix_some(upcoming, down, top, rows, done, 6, LANES, out, stride)
        done += 6 * LANES
    if done + 3 * LANES <= size:
        mix_some(upcoming, down, top, rows, done, 3, LANES, out, stride)
        done += 3 * LANES
    while done < size:
        mix_some(upcoming, down, top, rows, done, 1, size - done, out, stride)
        done += LANES


cdef inline void fill_margins(const Workspace* space, Shape shape, int border) noexcept nogil:
    cdef Py_ssize_t i, x, row, distance, stride = space.stride, channels = shape.channels
    cdef float* value
    for i in range(2 * space.margin):
        x = i - space.margin + (0 if i < space.margin else shape.width)
        distance = (inside(x, shape.width, border) - x) * channels
        value = space.band + x * channels
        while value < space.band + (x + 1) * channels:
            for row in range(<int>BAND):
                value[row * stride] = value[row * stride + distance]
            value += 1


cdef inline void mix_column(
    Across across, Py_ssize_t vector, const float* band, Py_ssize_t stride, Pixel* out,
    Py_ssize_t size, Py_ssize_t rows, Py_ssize_t available,
) noexcept nogil:
    """One vector of each of the band's rows."""
    cdef vec sums[BAND]
    cdef const float* weights = across.weights + vector * across.vector_step
    cdef vec weight = load(weights)
    cdef Py_ssize_t tap
    cdef int j
    band, out = band + across.first[vector], out + vector * LANES
    for j in range(<int>BAND):
        sums[j] = weight * load(band + j * stride)
    for tap in range(1, across.taps):
        band, weight = band + across.channels, load(weights + tap * LANES)
        for j in range(<int>BAND):
            sums[j] = muladd(weight, load(band + j * stride), sums[j])
    for j in range(<int>BAND):
        if j < rows:
            if Pixel is float:  # weights are positive, and their sum can round to just above 1
                sums[j] = vmin(splat(white_of(out)), sums[j])
            store_pixels(out + j * size, sums[j], available)


cdef inline void mix_across(
    const Workspace* space, Pixel* out, Py_ssize_t size, Py_ssize_t rows
) noexcept nogil:
    """While it writes a band of rows, it prefetches the next."""
    cdef Across across = space.across
    cdef const float* band = space.band
    cdef Py_ssize_t i, stride = space.stride, whole = size // LANES if rows == BAND else 0
    for i in range(whole):
        prefetch_bytes(out + BAND * (size + i * LANES), BAND * LANES * sizeof(Pixel))
        mix_column(across, i, band, stride, out, size, BAND, LANES)
    for i in range(whole, ceil_div(size, LANES)):
        mix_column(across, i, band, stride, out, size, rows, size - i * LANES)


cdef inline void resample(
    const Pixel* source, Shape shape, Pixel* out, Shape to, Kernel kernel, Guard* guard,
    const Pixel* upcoming, char* memory,
) noexcept nogil:
    cdef Workspace space
    cdef Py_ssize_t i, top, rows, last
    cdef Py_ssize_t size = shape.width * shape.channels, out_size = to.width * shape.channels
    place_workspace(&space, kernel, shape, to, memory)
    fill_down(&space.down, kernel, shape.height, to.height)
    fill_across(&space.across, &space.down, kernel, shape, to.width)
    point_lines(
        &space.down, kernel.border, shape.height, to.height, source, size * sizeof(Pixel),
        space.black,
    )
    for i in range(ceil_div(to.height, BAND)):
        top = i * BAND
        rows = min(to.height - top, <Py_ssize_t>BAND)
        mix_down(upcoming, space.down, top, rows, space.band, space.stride)
        last = space.down.origin + space.down.first[top + rows - 1] + space.down.taps
        check_up_to(guard, source + min(max(last, 0), shape.height) * size)
        if kernel.border != CONSTANT:
            fill_margins(&space, shape, kernel.border)
        mix_across(&space, out + top * out_size, out_size, rows)
