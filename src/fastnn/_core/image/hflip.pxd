# Reverses the order of the pixels in a row, a block of values at a time.

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memset

from fastnn._core.image.pixels cimport Pixel
from fastnn._core.runtime.simd cimport (
    LANES, as_bits, load, pick_bytes, pick_bytes_within, pick_lanes, store, vec,
)

cdef struct HFlip:  # a block is 16 bytes, or a vector of floats
    Py_ssize_t whole  # values of a block that belong to whole pixels
    uint8_t bytes[2][16]  # [0] moves a block's last pixels to its front, [1] its first to its back
    uint32_t lanes[2][LANES]
    # A whole vector of bytes goes in groups of whole pixels that are also whole lanes.
    Py_ssize_t group  # in bytes, or 0 if there is none
    uint32_t spread[LANES]  # a group to each 16 bytes, the last group first
    uint8_t within[16]
    uint32_t pack[LANES]


cdef inline Py_ssize_t mirrored(Py_ssize_t i, Py_ssize_t size, Py_ssize_t channels) noexcept nogil:
    return size - (i // channels + 1) * channels + i % channels


cdef inline void plan_hflip(HFlip* plan, Py_ssize_t channels, bint floats) noexcept nogil:
    cdef Py_ssize_t i, source, lanes, block = LANES if floats else 16
    memset(plan, 0, sizeof(HFlip))
    plan.whole = block // channels * channels
    cdef Py_ssize_t spare = block - plan.whole
    for i in range(plan.whole):
        source = mirrored(i, plan.whole, channels)
        if floats:
            plan.lanes[0][i], plan.lanes[1][spare + i] = spare + source, source
        else:
            plan.bytes[0][i], plan.bytes[1][spare + i] = spare + source, source

    plan.group = 16 if 16 % channels == 0 else 12 if 12 % channels == 0 else 0
    lanes = plan.group // 4
    for i in range(plan.group):
        plan.within[i] = mirrored(i, plan.group, channels)
    for i in range(LANES // 4 * lanes):
        plan.pack[i] = i // lanes * 4 + i % lanes
        plan.spread[plan.pack[i]] = LANES - (i // lanes + 1) * lanes + i % lanes


cdef inline vec reordered(vec v, const uint32_t* order) noexcept nogil:
    return pick_lanes(v, as_bits(load(<const float*>order)))


cdef inline void hflip_block(
    const Pixel* source, Pixel* out, const HFlip* plan, int which
) noexcept nogil:
    if Pixel is float:
        store(out, reordered(load(source), plan.lanes[which]))
    else:
        pick_bytes(out, source, plan.bytes[which])


cdef inline void hflip_row(
    const Pixel* source, Pixel* out, Py_ssize_t size, Py_ssize_t channels, const HFlip* plan
) noexcept nogil:
    cdef Py_ssize_t i, done = 0, block = LANES if Pixel is float else 16, whole = plan.whole
    cdef vec groups
    if size < block or whole == 0:
        while done < size:
            for i in range(channels):
                out[done + i] = source[size - channels - done + i]
            done += channels
        return
    # Each store spills into the next pixels, which the next store overwrites. The last one
    # spills backwards, and that is mended value by value.
    if Pixel is uint8_t and LANES > 4 and plan.group:
        while done + 4 * LANES <= size:
            groups = reordered(load(<float*>(source + size - 4 * LANES - done)), plan.spread)
            groups = pick_bytes_within(groups, plan.within)
            store(<float*>(out + done), reordered(groups, plan.pack))
            done += LANES // 4 * plan.group
    while done < size - whole:
        hflip_block(source + size - block - done, out + done, plan, 0)
        done += whole
    hflip_block(source, out + size - block, plan, 1)
    for i in range(1, 16):  # a fixed bound keeps the compiler from vectorising so short a loop
        if i > block - whole:
            break
        out[size - whole - i] = source[whole + channels - i]
