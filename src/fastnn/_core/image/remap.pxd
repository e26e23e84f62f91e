# The index map behind shifts, flips and crops: each output pixel is one source pixel, or black.

from libc.string cimport memcpy, memmove, memset

from fastnn._core.image.hflip cimport HFlip, hflip_row
from fastnn._core.image.pixels cimport CONSTANT, Pixel, RangeCheck, Shape, check_up_to, inside
from fastnn._core.runtime.arena cimport Arena, take
from fastnn._core.runtime.simd cimport (
    LANES, ceil_div, load, prefetch, prefetch_near, round_up, store, stream,
)
from fastnn._core.runtime.team cimport Span

cdef enum:  # bytes of output rows at a time
    SLICE = 16384
    STREAMED_SLICE = 2048

cdef enum:  # in bytes
    SHORT_COPY = 8192  # below this, memcpy is slow to start on unaligned data
    COPY_CHUNK = 1024  # of a long copy, between range checks
    READ_AHEAD = 12288  # how far streaming prefetches
    WRITE_AHEAD = 16384

cdef struct Map:
    Py_ssize_t top  # where the output's corner lies in the source
    Py_ssize_t left
    int border
    bint vflip
    const HFlip* hflip  # or NULL; only for a map that keeps every pixel
    bint streamed  # write past the caches


cdef inline void copy_piece(char* out, const char* source, int size) noexcept nogil:
    cdef int i
    if size < 4 * LANES:
        memcpy(out, source, size)
    for i in range(size // (4 * LANES)):
        store(<float*>out + i * LANES, load(<const float*>source + i * LANES))


cdef inline void copy_pieces(
    char* out, Py_ssize_t step, const char* source, Py_ssize_t stride, Py_ssize_t rows,
    Py_ssize_t size, int piece, bint many, RangeCheck* check,
) noexcept nogil:
    """Copy each row in two pieces of a constant size, or in `many`. The last two may overlap."""
    cdef Py_ssize_t _row, i
    for _row in range(rows):
        if check:
            check_up_to(check, source + size)
        for i in range((size - 1) // piece if many else 1):
            copy_piece(out + i * piece, source + i * piece, piece)
        copy_piece(out + size - piece, source + size - piece, piece)
        out += step
        source += stride


cdef inline void copy_rows(
    char* out, Py_ssize_t step, const char* source, Py_ssize_t stride, Py_ssize_t rows,
    Py_ssize_t size, RangeCheck* check,
) noexcept nogil:
    """memcpy costs too much for a short row, and for a long one it waits for streamed stores."""
    if size > 128:
        copy_pieces(out, step, source, stride, rows, size, 128, True, check)
    elif size >= 64:
        copy_pieces(out, step, source, stride, rows, size, 64, False, check)
    elif size >= 32:
        copy_pieces(out, step, source, stride, rows, size, 32, False, NULL)
    elif size >= 16:
        copy_pieces(out, step, source, stride, rows, size, 16, False, NULL)
    elif size >= 8:
        copy_pieces(out, step, source, stride, rows, size, 8, False, NULL)
    elif size >= 4:
        copy_pieces(out, step, source, stride, rows, size, 4, False, NULL)
    elif size >= 2:
        copy_pieces(out, step, source, stride, rows, size, 2, False, NULL)
    elif size == 1:
        copy_pieces(out, step, source, stride, rows, size, 1, False, NULL)


cdef inline void copy_long(
    char* out, const char* source, Py_ssize_t size, RangeCheck* check
) noexcept nogil:
    cdef Py_ssize_t part
    while size:
        part = size if size < 2 * COPY_CHUNK else COPY_CHUNK - <size_t>out % 64
        copy_rows(out, 0, source, 0, 1, part, check)
        out, source, size = out + part, source + part, size - part


cdef inline Py_ssize_t stream_lines(
    char* out, char* buffer, Py_ssize_t size, const char* read_next
) noexcept nogil:
    """Write whole cache lines past the caches, which saves reading them first.

    That halves the time to shift or flip a large stack of uint8 photos.
    Return the bytes that are left over, now at the front of the buffer.
    """
    cdef Py_ssize_t i, done = min(<Py_ssize_t>(-<size_t>out % 64), size)
    if done:
        memcpy(out, buffer, done)
    prefetch(<char*>(<size_t>(out + WRITE_AHEAD) // 4096 * 4096))  # for the page's address
    while done + 64 <= size:
        prefetch_near(read_next + READ_AHEAD + done)
        for i in range(16 // LANES):
            stream(<float*>(out + done) + i * LANES, load(<float*>(buffer + done) + i * LANES))
        done += 64
    memmove(buffer, buffer + done, 64)
    return size - done


cdef inline void map_rows(
    const Pixel* source, Shape shape, Pixel* out, Py_ssize_t rows, Py_ssize_t size, Py_ssize_t top,
    Map map, Span within, const Py_ssize_t* margins, const char* black, RangeCheck* check,
) noexcept nogil:
    """Write rows of `size` values, from the source's rows top:top + rows."""
    cdef Py_ssize_t y, i, stride = shape.width * shape.channels, unit = sizeof(Pixel)
    cdef Py_ssize_t start = within.start, stop = within.stop, count = stop - start, step = size
    cdef Py_ssize_t left = map.left * shape.channels + start
    cdef HFlip hflip
    cdef const Pixel* row
    cdef char* target
    if map.hflip:
        hflip = map.hflip[0]  # a local copy can stay in registers
        for y in range(rows):
            row = source + (top + y) * size
            if check:
                check_up_to(check, row + size)
            hflip_row(row, out + y * size, size, shape.channels, &hflip)
        return
    if map.vflip:
        out, step = out + (rows - 1) * size, -size

    # Rows first:last lie within the source. At equal widths, copy them in one piece, and
    # overwrite the margins afterwards.
    cdef Py_ssize_t first = min(max(-top, 0), rows)
    cdef Py_ssize_t last = max(min(shape.height - top, rows), first)
    if count and first < last:
        target, row = <char*>(out + first * step + start), source + (top + first) * stride + left
        i = ((last - 1 - first) * size + count) * unit
        if step != stride:
            copy_rows(
                target, step * unit, <char*>row, stride * unit, last - first, count * unit, check
            )
        elif check or map.streamed or i < SHORT_COPY:
            copy_long(target, <char*>row, i, check)
        else:
            memcpy(target, row, i)

    if map.border == CONSTANT:
        copy_rows(<char*>out, step * unit, black, 0, first, size * unit, NULL)
        copy_rows(<char*>(out + last * step), step * unit, black, 0, rows - last, size * unit, NULL)
        target, rows = <char*>(out + first * step), last - first
        copy_rows(target, step * unit, black, 0, rows, start * unit, NULL)
        copy_rows(target + stop * unit, step * unit, black, 0, rows, (size - stop) * unit, NULL)
        return
    for y in range(rows):
        row = source + inside(top + y, shape.height, map.border) * stride
        if count and not first <= y < last:
            copy_rows(<char*>(out + start), 0, <char*>(row + left), 0, 1, count * unit, NULL)
        for i in range(start):
            out[i] = row[margins[i]]
        for i in range(stop, size):
            out[i] = row[margins[i]]
        out += step


cdef inline char* take_remap_scratch(Arena* arena, Shape to) noexcept nogil:
    """Room for a row of indices or of black pixels, and then for a slice of the output."""
    return <char*>take(
        arena, to.width * to.channels * (sizeof(Py_ssize_t) + 4) + STREAMED_SLICE + 256
    )


cdef inline void remap(
    const Pixel* source, Shape shape, Pixel* out, Shape to, Map map, RangeCheck* check, Arena arena
) noexcept nogil:
    cdef char* memory = take_remap_scratch(&arena, to)
    cdef Py_ssize_t x, i, channels = shape.channels, size = to.width * channels
    cdef Py_ssize_t* margins = <Py_ssize_t*>memory
    cdef char* buffer = memory + round_up(size * sizeof(Py_ssize_t), 64)
    # Output columns begin:end lie within the source. The others take their values by index.
    cdef Py_ssize_t begin = min(max(-map.left, 0), to.width)
    cdef Py_ssize_t end = max(min(shape.width - map.left, to.width), begin)
    if map.border == CONSTANT:
        memset(memory, 0, size * sizeof(Pixel))
    else:
        for x in range(begin + to.width - end):
            x = x if x < begin else x - begin + end
            for i in range(channels):
                margins[x * channels + i] = (
                    inside(x + map.left, shape.width, map.border) * channels + i
                )

    cdef Span within = Span(begin * channels, end * channels)
    cdef Py_ssize_t done = 0, held = 0, rows = to.height, row_bytes = size * sizeof(Pixel)
    cdef const Pixel* read
    cdef Pixel* target
    map.streamed &= not map.vflip
    cdef Py_ssize_t most = STREAMED_SLICE if map.streamed else SLICE
    if rows * row_bytes > most:
        rows = ceil_div(most, row_bytes)
    while done < to.height:
        rows = min(rows, to.height - done)
        target = out + (to.height - done - rows if map.vflip else done) * size
        read = source + min(max(map.top + done + rows, 0), shape.height) * shape.width * channels
        map_rows(
            source, shape, <Pixel*>(buffer + held) if map.streamed else target, rows, size,
            map.top + done, map, within, margins, memory, check if Pixel is float else NULL,
        )
        if map.streamed:
            held = stream_lines(<char*>target - held, buffer, held + rows * row_bytes, <char*>read)
        done += rows
    if held:
        memcpy(<char*>(out + done * size) - held, buffer, held)
