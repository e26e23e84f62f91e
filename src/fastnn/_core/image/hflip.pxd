# Reverses the order of the pixels in a row, a block of values at a time. A plain loop takes about
# five times as long on uint8, and up to three times on float32.

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memset

from fastnn._core.image.pixels cimport Pixel
from fastnn._core.runtime.simd cimport LANES, as_bits, load, pick_bytes, pick_lanes, store

cdef struct HFlip:  # a block is 16 bytes, or a vector of floats
    Py_ssize_t whole  # values of a block that belong to whole pixels
    uint8_t bytes[2][16]  # [0] moves a block's last pixels to its front, [1] its first to its back
    uint32_t lanes[2][LANES]


cdef inline void plan_hflip(HFlip* plan, Py_ssize_t channels, bint floats) noexcept nogil:
    cdef Py_ssize_t i, source, block = LANES if floats else 16
    memset(plan, 0, sizeof(HFlip))
    plan.whole = block // channels * channels
    cdef Py_ssize_t spare = block - plan.whole
    for i in range(plan.whole):
        source = plan.whole - (i // channels + 1) * channels + i % channels  # the mirror image of i
        if floats:
            plan.lanes[0][i], plan.lanes[1][spare + i] = spare + source, source
        else:
            plan.bytes[0][i], plan.bytes[1][spare + i] = spare + source, source


cdef inline void hflip_block(
    const Pixel* source, Pixel* out, const HFlip* plan, int which
) noexcept nogil:
    if Pixel is float:
        store(out, pick_lanes(load(source), as_bits(load(<const float*>plan.lanes[which]))))
    else:
        pick_bytes(out, source, plan.bytes[which])


cdef inline void hflip_row(
    const Pixel* source, Pixel* out, Py_ssize_t size, Py_ssize_t channels, const HFlip* plan
) noexcept nogil:
    cdef Py_ssize_t i, done = 0, block = LANES if Pixel is float else 16, whole = plan.whole
    if size < block or whole == 0:
        while done < size:
            for i in range(channels):
                out[done + i] = source[size - channels - done + i]
            done += channels
        return
    # Each store spills into the next pixels, which the next store overwrites. The last one
    # spills backwards, and that is mended value by value.
    while done < size - whole:
        hflip_block(source + size - block - done, out + done, plan, 0)
        done += whole
    hflip_block(source, out + size - block, plan, 1)
    for i in range(1, 16):  # a fixed bound keeps the compiler from vectorising so short a loop
        if i > block - whole:
            break
        out[size - whole - i] = source[whole + channels - i]
