# Counter-based random numbers: a draw depends on its key and position, never on the thread.

from libc.stdint cimport uint32_t, uint64_t

from fastnn._core.runtime.simd cimport lane_numbers, usplat, uvec


cdef inline uint64_t fold_in(uint64_t key, uint64_t index) noexcept nogil:
    """Output number `index` of SplitMix64: 64 random bits, or the key of a further sequence."""
    cdef uint64_t x = key + (index + 1) * 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline uvec random_bits(uint64_t key, uint32_t position) noexcept nogil:
    """32 random bits for each of the LANES positions from `position` on."""
    cdef uvec x = lane_numbers() + usplat(position + <uint32_t>key)
    # Wellons's lowbias32 hash, with the key's other half mixed in between its rounds.
    x = (x ^ (x >> 16)) * usplat(0x7FEB352D)
    x = (x ^ (x >> 15) ^ usplat(<uint32_t>(key >> 32))) * usplat(0x846CA68BU)
    return x ^ (x >> 16)
