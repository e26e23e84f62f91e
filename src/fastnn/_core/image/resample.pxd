# The separable resampler behind zoom, blur and the pyramid.
#
# A weighted sum (a mix) of whole rows vectorises for any filter and channel count. So a band of
# output rows is mixed from source rows, transposed, mixed again and transposed back.

from libc.math cimport ceil, floor
from libc.string cimport memset

from fastnn._core.image.pixels cimport (
    Pixel, RangeCheck, Shape, check_up_to, inside, load_pixels, store_pixels,
)
from fastnn._core.runtime.arena cimport Arena, take
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, held_address, int_to_float, lane_numbers, load, load_transposed, muladd,
    prefetch, round_up, splat, store, sum_lanes, transpose_square, vec, vmax, vmin, where_less,
)
from fastnn._core.runtime.vmath cimport vabs, vexp

cdef enum:
    BAND = 16  # output rows at a time
    GROUP = 4  # outputs of a blur that share their loads
    RUN = 96  # values of a row at a time; a multiple of 6 * LANES

cdef struct Filter:
    double step  # source pixels for each output pixel; the two centres coincide
    double reach  # weights are 0 from this distance on
    double sigma  # of a Gaussian, or 0 for a triangle
    int border

cdef struct AxisFilter:  # a filter along one axis
    Py_ssize_t taps
    const char** lines  # the source's rows or columns, continued by the border rule
    Py_ssize_t origin  # the index in the source of line 0
    Py_ssize_t* first  # for each output, its first line
    float* weights  # at [tap * tap_step + output * output_step]
    Py_ssize_t tap_step
    Py_ssize_t output_step
    Py_ssize_t ahead  # bytes from where each result goes to an address to prefetch
    bint slides  # each output has the same weights as the one before, and starts a line later

cdef struct FilterScratch:
    AxisFilter down
    AxisFilter across
    float* black  # one line of zeros
    float* band  # RUN values of each of its rows
    float* strip  # the band, transposed
    float* tile  # BAND of its output columns


cdef inline Filter triangle(double factor, int border) noexcept nogil:
    """The bilinear filter. When shrinking it widens, which antialiases."""
    return Filter(1 / factor, max(1 / factor, 1.0), 0, border)


cdef inline Filter gaussian(double sigma, double step, int border) noexcept nogil:
    """Cut off at four sigma, rounded to whole pixels."""
    return Filter(step, floor(4 * sigma + 0.5) + 0.5, sigma, border)


cdef inline AxisFilter take_filter(Arena* arena, Filter kernel, Py_ssize_t outputs) noexcept nogil:
    cdef AxisFilter along
    cdef bint is_shared = kernel.sigma > 0  # all outputs of a Gaussian have the same weights
    along.taps, along.output_step = <Py_ssize_t>ceil(2 * kernel.reach), not is_shared
    along.slides = is_shared and kernel.step == 1
    along.tap_step = 1 if is_shared else round_up(outputs, LANES)
    along.origin = along.ahead = 0
    cdef Py_ssize_t lines = <Py_ssize_t>(outputs * kernel.step) + along.taps + BAND
    along.lines = <const char**>take(arena, lines * sizeof(char*))
    along.first = <Py_ssize_t*>take(arena, outputs * sizeof(Py_ssize_t))
    along.weights = <float*>take(arena, 4 * round_up(along.taps * along.tap_step, LANES))
    return along


cdef inline void take_filter_scratch(
    Arena* arena, FilterScratch* space, Filter kernel, Shape shape, Shape to
) noexcept nogil:
    """The size grows with the filter's reach."""
    cdef Py_ssize_t row = round_up(shape.width * shape.channels, BAND)
    cdef Py_ssize_t column = BAND * shape.channels
    space.down = take_filter(arena, kernel, to.height)
    space.across = take_filter(arena, kernel, to.width)
    space.black = <float*>take(arena, max(row, column) * sizeof(float))
    space.band = <float*>take(arena, BAND * RUN * sizeof(float))
    space.strip = <float*>take(arena, row * BAND * sizeof(float))
    space.tile = <float*>take(arena, column * BAND * sizeof(float))
    if arena.memory:
        memset(space.black, 0, max(row, column) * sizeof(float))


cdef inline void point_lines(
    AxisFilter* along, int border, Py_ssize_t size, Py_ssize_t outputs, const void* source,
    Py_ssize_t line_bytes, const float* black,
) noexcept nogil:
    cdef Py_ssize_t i, line, origin = along.origin
    cdef Py_ssize_t spare = -outputs & (GROUP - 1) if along.slides else 0  # for a whole group
    cdef const char** lines = along.lines
    cdef Py_ssize_t count = along.first[outputs - 1] + along.taps + spare
    for i in range(count):
        lines[i] = <const char*>source + (origin + i) * line_bytes
    cdef Py_ssize_t begin = min(max(-origin, 0), count), end = max(min(size - origin, count), begin)
    for i in range(begin + count - end):
        i = i if i < begin else i - begin + end
        line = inside(origin + i, size, border)
        lines[i] = <const char*>black if line < 0 else <const char*>source + line * line_bytes


cdef inline void fill_gaussian(AxisFilter* along, Filter kernel, float offset) noexcept nogil:
    """The weights that all outputs share. `offset` is the first tap's from the centre."""
    cdef Py_ssize_t i, vectors = ceil_div(along.taps, LANES)
    cdef vec distance, weight, total = splat(0)
    for i in range(vectors):
        distance = vabs(int_to_float(lane_numbers()) + splat(offset + i * LANES))
        weight = vexp(distance * distance * splat(-0.5 / (kernel.sigma * kernel.sigma)))
        weight = where_less(distance, splat(kernel.reach), weight, splat(0))
        store(along.weights + i * LANES, weight)
        total += weight
    total = splat(1 / sum_lanes(total))
    for i in range(vectors):
        store(along.weights + i * LANES, load(along.weights + i * LANES) * total)


cdef inline void fill_triangles(AxisFilter* along, Filter kernel, double start) noexcept nogil:
    """Each output's own weights. `start` is the first output's position, from 0 to 1."""
    cdef Py_ssize_t tap, step = along.tap_step
    cdef int i
    cdef double position
    cdef float* weights = along.weights
    cdef vec offset, total, weight
    for i in range(<int>step):  # the first tap's offset from the centre, until weights replace it
        position = start + i * kernel.step
        weights[i] = 1 - kernel.reach - (position - floor(position))
    for i in range(step // LANES):
        weights = along.weights + i * LANES
        offset, total = load(weights), splat(0)
        for tap in range(along.taps):
            weight = vmax(splat(0), splat(kernel.reach) - vabs(offset + splat(tap)))
            store(weights + tap * step, weight)
            total += weight
        total = splat(1) / total
        for tap in range(along.taps):
            store(weights + tap * step, load(weights + tap * step) * total)


cdef inline void fill_filter(
    AxisFilter* along, Filter kernel, Py_ssize_t size, Py_ssize_t outputs
) noexcept nogil:
    cdef double start = 0.5 * (size - 1) - 0.5 * (outputs - 1) * kernel.step - kernel.reach
    cdef Py_ssize_t* first = along.first
    cdef int i
    along.origin = <Py_ssize_t>floor(start) + 1
    start -= floor(start)
    for i in range(<int>outputs):
        first[i] = <Py_ssize_t>(start + i * kernel.step)
    if kernel.sigma > 0:
        fill_gaussian(along, kernel, 1 - kernel.reach - start)
    else:
        fill_triangles(along, kernel, start)


cdef inline void put(AxisFilter along, float* out, vec v, bint starts_line) noexcept nogil:
    store(out, v)
    if starts_line:
        prefetch(<char*>out + along.ahead)


cdef inline void mix_vectors(
    const Pixel* kind, AxisFilter along, Py_ssize_t first, Py_ssize_t outputs, Py_ssize_t start,
    Py_ssize_t taps, int vectors, Py_ssize_t available, float* out, Py_ssize_t stride,
) noexcept nogil:
    cdef vec sums[6]
    cdef vec weight
    cdef const char** lines
    cdef const float* weights
    cdef const Pixel* line
    cdef Py_ssize_t i, tap
    cdef int j
    for i in range(outputs):
        lines = along.lines + along.first[first + i]
        weights = along.weights + (first + i) * along.output_step
        weight, line = splat(weights[0]), <const Pixel*>lines[0] + start
        for j in range(vectors):
            sums[j] = weight * load_pixels(line + j * LANES, available)
        for tap in range(1, taps):
            weight, line = splat(weights[tap * along.tap_step]), <const Pixel*>lines[tap] + start
            for j in range(vectors):
                sums[j] = muladd(weight, load_pixels(line + j * LANES, available), sums[j])
        for j in range(vectors):
            put(along, out + i * stride + j * LANES, sums[j], j * LANES % 16 == 0)


cdef inline void mix_sliding(
    const Pixel* kind, AxisFilter along, Py_ssize_t first, Py_ssize_t outputs, Py_ssize_t start,
    Py_ssize_t available, float* out, Py_ssize_t stride,
) noexcept nogil:
    """One vector of several outputs at a time, so that each load serves them all.

    Two windows slide outwards from the middle tap, since lines at one distance share a weight.
    """
    cdef vec sums[GROUP]
    cdef vec before[GROUP]
    cdef vec after[GROUP]
    cdef vec weight, pair
    cdef const char** low
    cdef const char** high
    cdef const float* weights
    cdef Py_ssize_t i, radius = along.taps >> 1
    cdef int j, k
    for i in range(ceil_div(outputs, GROUP)):
        low, weights = along.lines + first + i * GROUP + radius, along.weights + radius
        high, weight = low + GROUP - 1, splat(weights[0])
        for j in range(<int>GROUP):
            before[j] = after[j] = load_pixels(<const Pixel*>low[j] + start, available)
            sums[j] = weight * after[j]
        while weights != along.weights:
            for k in range(<int>GROUP):  # each window is a ring, so no vector changes register
                if weights == along.weights:
                    break
                low, high, weights = low - 1, high + 1, weights - 1
                before[GROUP - 1 - k] = load_pixels(<const Pixel*>low[0] + start, available)
                after[k] = load_pixels(<const Pixel*>high[0] + start, available)
                weight = splat(weights[0])
                for j in range(<int>GROUP):
                    pair = before[(j + GROUP - 1 - k) % GROUP] + after[(j + 1 + k) % GROUP]
                    sums[j] = muladd(weight, pair, sums[j])
        for j in range(<int>GROUP):
            put(along, out + (i * GROUP + j) * stride, sums[j], True)


cdef inline void mix_some(
    const Pixel* kind, AxisFilter along, Py_ssize_t first, Py_ssize_t outputs, Py_ssize_t start,
    int vectors, Py_ssize_t available, float* out, Py_ssize_t stride,
) noexcept nogil:
    if vectors == 1 and along.slides:
        mix_sliding(kind, along, first, outputs, start, available, out, stride)
    elif along.taps == 2:  # so few taps that the loop over them would cost as much as they do
        mix_vectors(kind, along, first, outputs, start, 2, vectors, available, out, stride)
    elif along.taps == 3:
        mix_vectors(kind, along, first, outputs, start, 3, vectors, available, out, stride)
    else:
        mix_vectors(kind, along, first, outputs, start, along.taps, vectors, available, out, stride)


cdef inline void mix(
    const Pixel* kind, AxisFilter along, Py_ssize_t first, Py_ssize_t outputs, Py_ssize_t start,
    Py_ssize_t count, float* out, Py_ssize_t stride,
) noexcept nogil:
    """Compute values start:start + count of some lines. `kind` only gives the source's type."""
    cdef Py_ssize_t left, done = 0
    while done < count:
        left = count - done
        if left >= 6 * LANES and not along.slides:
            mix_some(kind, along, first, outputs, start + done, 6, LANES, out + done, stride)
            done += 6 * LANES
        elif left >= 3 * LANES and not along.slides:
            mix_some(kind, along, first, outputs, start + done, 3, LANES, out + done, stride)
            done += 3 * LANES
        elif left >= LANES:
            mix_some(kind, along, first, outputs, start + done, 1, LANES, out + done, stride)
            done += LANES
        else:
            mix_some(kind, along, first, outputs, start + done, 1, left, out + done, stride)
            done += LANES


cdef inline void store_square(
    const float* tile, Pixel* out, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    cdef vec square[LANES]
    cdef int i
    load_transposed(tile, BAND, LANES, LANES, square)
    for i in range(<int>LANES):
        if i < rows:
            if Pixel is float:  # weights are positive, and their sum can round to just above 1
                square[i] = vmin(splat(1), square[i])
            store_pixels(out, square[i], columns)
            out = <Pixel*>held_address(<float*>(out + stride))


cdef inline void store_tile(
    const float* tile, Pixel* out, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """Transpose it back, into `rows` by `columns` values. It is read in whole squares."""
    cdef Py_ssize_t i, j, top, left
    cdef const float* corner
    cdef Pixel* target
    for i in range(ceil_div(rows, LANES)):
        for j in range(ceil_div(columns, LANES)):
            top, left = i * LANES, j * LANES
            corner, target = tile + left * BAND + top, out + top * stride + left
            if rows - top >= LANES and columns - left >= LANES:
                store_square(corner, target, stride, LANES, LANES)
            else:
                store_square(corner, target, stride, rows - top, columns - left)


cdef inline void prepare(
    FilterScratch* space, const Pixel* source, Shape shape, Shape to, Filter kernel, Arena arena
) noexcept nogil:
    take_filter_scratch(&arena, space, kernel, shape, to)
    fill_filter(&space.down, kernel, shape.height, to.height)
    if shape.width == shape.height and to.width == to.height:
        space.across.origin, space.across.first = space.down.origin, space.down.first
        space.across.weights = space.down.weights
    else:
        fill_filter(&space.across, kernel, shape.width, to.width)
    point_lines(
        &space.down, kernel.border, shape.height, to.height, source,
        shape.width * shape.channels * sizeof(Pixel), space.black,
    )
    point_lines(
        &space.across, kernel.border, shape.width, to.width, space.strip,
        BAND * shape.channels * sizeof(float), space.black,
    )
    if to.height < BAND:  # unused lanes must not hold denormals, which are slow
        memset(space.band, 0, BAND * RUN * sizeof(float))


cdef inline void resample(
    const Pixel* source, Shape shape, Pixel* out, Shape to, Filter kernel, RangeCheck* check,
    const Pixel* upcoming, Arena arena,
) noexcept nogil:
    """Filter one image. Meanwhile prefetch the input at `upcoming`, and the output's next band."""
    cdef FilterScratch space
    cdef Py_ssize_t i, j, x, y, top, rows, last, start, count, channels = shape.channels
    cdef Py_ssize_t size = shape.width * channels, out_size = to.width * channels
    cdef Py_ssize_t column = BAND * channels
    cdef const Pixel* later
    prepare(&space, source, shape, to, kernel, arena)
    for i in range(ceil_div(to.height, BAND)):
        top = i * BAND
        rows = min(to.height - top, <Py_ssize_t>BAND)
        for j in range(ceil_div(size, RUN)):
            start = j * RUN
            count = min(size - start, <Py_ssize_t>RUN)
            later = upcoming + top * size + start * BAND
            space.down.ahead = <char*>later - <char*>space.band
            mix(source, space.down, top, rows, start, count, space.band, RUN)
            for x in range(ceil_div(count, LANES)):
                for y in range(BAND // LANES):
                    transpose_square(
                        space.band + (y * RUN + x) * LANES, RUN, LANES, LANES,
                        space.strip + start * BAND + (x * BAND + y) * LANES, BAND,
                    )
        last = space.down.origin + space.down.first[top + rows - 1] + space.down.taps
        check_up_to(check, source + min(max(last, 0), shape.height) * size)
        for j in range(ceil_div(to.width, BAND)):
            start = j * BAND
            count = min(to.width - start, <Py_ssize_t>BAND)
            later = out + (top + BAND) * out_size + start * column
            space.across.ahead = <char*>later - <char*>space.tile
            mix(space.strip, space.across, start, count, 0, column, space.tile, column)
            store_tile(
                space.tile, out + top * out_size + start * channels, out_size, rows,
                count * channels,
            )
