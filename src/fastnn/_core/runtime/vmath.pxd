# Elementary functions on vectors, good to a few units in the last place.

from fastnn._core.runtime.simd cimport (
    as_bits, from_bits, int_to_float, muladd, splat, usplat, uvec, vec, vmax, vmin, where_less,
)


cdef inline vec vabs(vec x) noexcept nogil:
    return from_bits(as_bits(x) & usplat(0x7FFFFFFF))


cdef inline vec with_sign(vec magnitude, vec x) noexcept nogil:
    return from_bits(as_bits(magnitude) | (as_bits(x) & usplat(0x80000000U)))


cdef inline vec expm1_near_zero(vec r) noexcept nogil:
    """Taylor's series, for |r| up to ln(2) / 2."""
    cdef vec p = muladd(r, splat(1.0 / 5040), splat(1.0 / 720))
    p = muladd(p, r, splat(1.0 / 120))
    p = muladd(p, r, splat(1.0 / 24))
    p = muladd(p, r, splat(1.0 / 6))
    p = muladd(p, r, splat(0.5))
    return muladd(p, r * r, r)


cdef inline vec split_exp(vec x, vec* power) noexcept nogil:
    """Return e such that exp(x) = power * (1 + e). The power is 0 below -87.7, inf above 88.4."""
    cdef vec rounder = splat(12582912 + 127)  # leaves the biased exponent in the low bits
    x = vmin(splat(89), vmax(splat(-88), x))
    cdef vec shifted = muladd(x, splat(1.4426950408889634), rounder)
    cdef vec n = shifted - rounder
    power[0] = from_bits(as_bits(shifted) << 23)
    return expm1_near_zero(muladd(n, splat(2.12194440e-4), muladd(n, splat(-0.693359375), x)))


cdef inline vec vexp(vec x) noexcept nogil:
    cdef vec power
    cdef vec rest = split_exp(x, &power)
    return power * (rest + splat(1))


cdef inline vec vlog(vec x) noexcept nogil:
    """For positive normal x."""
    cdef uvec root_half = usplat(0x3F3504F3)
    cdef uvec shifted = as_bits(x) + (usplat(0x3F800000) - root_half)
    cdef vec exponent = int_to_float((shifted >> 23) - usplat(127))
    cdef vec mantissa = from_bits((shifted & usplat(0x7FFFFF)) + root_half)
    cdef vec s = (mantissa - splat(1)) / (mantissa + splat(1))  # log(m) = 2 atanh(s)
    cdef vec square = s * s
    cdef vec p = muladd(square, splat(2.0 / 9), splat(2.0 / 7))
    p = muladd(p, square, splat(2.0 / 5))
    p = muladd(p, square, splat(2.0 / 3))
    p = muladd(p, square, splat(2))
    return muladd(exponent, splat(0.6931471805599453), p * s)


cdef inline vec vlogistic(vec x) noexcept nogil:
    return splat(1) / (splat(1) + vexp(-x))


cdef inline vec vsoftplus(vec x) noexcept nogil:
    """log(1 + exp(x))"""
    cdef vec small = vexp(-vabs(x))
    cdef vec total = splat(1) + small
    return vmax(splat(0), x) + (vlog(total) + (small - (total - splat(1))) / total)


cdef inline vec vtanh(vec x) noexcept nogil:
    cdef vec power
    cdef vec rest = split_exp(splat(-2) * vabs(x), &power)
    cdef vec drop = muladd(power, rest, power - splat(1))  # exp(-2|x|) - 1
    return with_sign(vabs(drop / (splat(2) + drop)), x)


cdef inline vec normal_cdf(vec x, vec* density) noexcept nogil:
    """Abramowitz and Stegun's 26.2.17, within 1e-7."""
    cdef vec t = splat(1) / muladd(vabs(x), splat(0.2316419), splat(1))
    cdef vec p = muladd(t, splat(1.330274429), splat(-1.821255978))
    p = muladd(p, t, splat(1.781477937))
    p = muladd(p, t, splat(-0.356563782))
    p = muladd(p, t, splat(0.319381530))
    density[0] = splat(0.3989422804014327) * vexp(splat(-0.5) * x * x)
    cdef vec tail = density[0] * p * t
    return where_less(x, splat(0), tail, splat(1) - tail)
