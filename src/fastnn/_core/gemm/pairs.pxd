# Pairs of 16-bit integers in 32-bit lanes, which one instruction multiplies and adds.

from fastnn._core.runtime.simd cimport as_bits, dot_pairs, from_bits, splat, usplat, uvec, vec

# VNNI's vpdpwssd is `sums += dot_pairs(a, b)` in one instruction. The variants also run on CPUs
# without it, so it is written in assembly and chosen at run time.
cdef extern from *:
    """
    #if defined(__AVX512F__)
    #define has_vnni() __builtin_cpu_supports("avx512vnni")
    #define VNNI(s, a, b) __asm__("vpdpwssd %2, %1, %0" : "+v"(s) : "v"(a), "v"(b))
    #elif defined(__AVX2__) && __GNUC__ >= 11
    #define has_vnni() __builtin_cpu_supports("avxvnni")
    #define VNNI(s, a, b) __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(s) : "x"(a), "x"(b))
    #else
    #define has_vnni() 0
    #define VNNI(s, a, b)
    #endif
    PRIMITIVE uvec vnni_sum(uvec sums, uvec a, uvec b) { VNNI(sums, a, b); return sums; }
    """
    bint has_vnni() noexcept nogil
    uvec vnni_sum(uvec sums, uvec a, uvec b) noexcept nogil


cdef inline vec pair_of(vec low, vec high, vec inverse) noexcept nogil:
    cdef vec rounder = splat(12582912)  # adding it leaves the nearest integer in the low bits
    return from_bits(
        as_bits(low * inverse + rounder) & usplat(0xFFFF) | as_bits(high * inverse + rounder) << 16
    )


cdef inline uvec add_pairs(uvec sums, uvec a, uvec b, bint vnni) noexcept nogil:
    return vnni_sum(sums, a, b) if vnni else sums + dot_pairs(a, b)
