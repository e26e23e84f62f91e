# The index map behind shifts, flips and crops: each output pixel is one source pixel, or black.

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy, memset

from fastnn._core.image cimport CONSTANT, Pixel, Shape, inside
from fastnn._core.simd cimport LANES, as_bits, load, pick_bytes, pick_lanes, store

cdef struct Mirror:  # how to reverse the whole pixels in one block of values
    Py_ssize_t whole  # values that belong to whole pixels
    uint8_t bytes[2][16]  # [0] moves a block's last pixels to its front, [1] its first to its back
    uint32_t lanes[2][LANES]

cdef struct Map:
    Py_ssize_t top  # where the output's corner lies in the source
    Py_ssize_t left
    int border
    bint upside_down
    const Mirror* mirror  # or NULL; only for a map that keeps every column


cdef inline void plan_mirror(Mirror* mirror, Py_ssize_t channels, bint floats) noexcept nogil:
    cdef Py_ssize_t i, source, block = LANES if floats else 16
    mirror.whole = block // channels * channels
    memset(mirror.bytes, 0, sizeof(mirror.bytes))
    memset(mirror.lanes, 0, sizeof(mirror.lanes))
    cdef Py_ssize_t spare = block - mirror.whole
    for i in range(mirror.whole):
        source = mirror.whole - (i // channels + 1) * channels + i % channels
        if floats:
            mirror.lanes[0][i], mirror.lanes[1][spare + i] = spare + source, source
        else:
            mirror.bytes[0][i], mirror.bytes[1][spare + i] = spare + source, source


cdef inline void mirror_block(
    const Pixel* source, Pixel* out, const Mirror* mirror, int which
) noexcept nogil:
    if Pixel is float:
        store(out, pick_lanes(load(source), as_bits(load(<const float*>mirror.lanes[which]))))
    else:
        pick_bytes(out, source, mirror.bytes[which])


cdef inline void mirror_row(
    const Pixel* source, Pixel* out, Py_ssize_t size, Py_ssize_t channels, const Mirror* mirror
) noexcept nogil:
    cdef Py_ssize_t i, done = 0, block = LANES if Pixel is float else 16, whole = mirror.whole
    if size < block or whole == 0:
        while done < size:
            for i in range(channels):
                out[done + i] = source[size - channels - done + i]
            done += channels
        return
    # Each block spills into the next pixel, which the next block overwrites. The last block
    # spills backwards, and that is mended value by value.
    while done < size - whole:
        mirror_block(source + size - block - done, out + done, mirror, 0)
        done += whole
    mirror_block(source, out + size - block, mirror, 1)
    for i in range(1, 16):
        if i > block - whole:
            break
        out[size - whole - i] = source[whole + channels - i]


cdef inline void copy_rows(
    const Pixel* source, Shape shape, Pixel* out, Shape to, Map map, Py_ssize_t first,
    Py_ssize_t stop, Py_ssize_t* columns,
) noexcept nogil:
    """Write output rows first:stop. `columns` is scratch, one for each value of an output row."""
    cdef Py_ssize_t x, y, i, channels = shape.channels, size = to.width * channels
    # Output columns begin:end lie within the source; the rest are margins.
    cdef Py_ssize_t begin = min(max(-map.left, 0), to.width)
    cdef Py_ssize_t end = max(min(shape.width - map.left, to.width), begin)
    cdef const Pixel* row
    cdef Pixel* target
    if map.border != CONSTANT:
        for x in range(begin + to.width - end):
            y = x if x < begin else x - begin + end
            for i in range(channels):
                columns[y * channels + i] = (
                    inside(y + map.left, shape.width, map.border) * channels + i
                )
    elif end - begin < to.width or map.top + first < 0 or map.top + stop > shape.height:
        memset(out + first * size, 0, (stop - first) * size * sizeof(Pixel))
    begin, end = begin * channels, end * channels
    for y in range(first, stop):
        i = inside(map.top + (to.height - 1 - y if map.upside_down else y), shape.height, map.border)
        if i < 0:
            continue
        row, target = source + i * shape.width * channels, out + y * size
        if map.mirror:
            mirror_row(row, target, size, channels, map.mirror)
        elif end > begin:
            memcpy(target + begin, row + map.left * channels + begin, (end - begin) * sizeof(Pixel))
        if map.border != CONSTANT:
            for i in range(begin):
                target[i] = row[columns[i]]
            for i in range(end, size):
                target[i] = row[columns[i]]
