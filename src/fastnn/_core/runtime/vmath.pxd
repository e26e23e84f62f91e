# Elementary functions on vectors, good to a few units in the last place, in either precision.

from libc.math cimport erfc

from fastnn._core.runtime.simd cimport (
    FLOAT64, LANES, as_bits, from_bits, int_to_float, load, muladd, real, splat, store, ureal,
    usplat, uvec, vec, vmax, vmin, where_less,
)


cdef inline int fraction_bits() noexcept nogil:
    return 52 if FLOAT64 else 23


cdef inline int exponent_bias() noexcept nogil:
    return 1023 if FLOAT64 else 127


cdef inline vec vabs(vec x) noexcept nogil:
    return from_bits(as_bits(x) & ~as_bits(splat(-0.0)))


cdef inline vec with_sign(vec magnitude, vec x) noexcept nogil:
    return from_bits(as_bits(magnitude) | (as_bits(x) & as_bits(splat(-0.0))))


cdef inline vec expm1_near_zero(vec r) noexcept nogil:
    """Taylor's series, for |r| up to ln(2) / 2."""
    cdef double factorial = 6227020800.0 if FLOAT64 else 5040.0
    cdef vec p = splat(1 / factorial)
    cdef int n
    for n in range(13 if FLOAT64 else 7, 2, -1):  # the compiler unrolls it
        factorial /= n
        p = muladd(p, r, splat(1 / factorial))
    return muladd(p, r * r, r)


cdef inline vec split_exp(vec x, vec* power) noexcept nogil:
    """Return e such that exp(x) = power * (1 + e).

    The power is 0 below -87.7 and inf above 88.4, or in float64 below -708.7 and above 709.4.
    """
    # Adding it leaves the biased exponent in the low bits.
    cdef vec rounder = splat(1.5 * (1LL << fraction_bits()) + exponent_bias())
    x = vmin(splat(710.0 if FLOAT64 else 89.0), vmax(splat(-709.0 if FLOAT64 else -88.0), x))
    cdef vec shifted = muladd(x, splat(1.4426950408889634), rounder)
    cdef vec n = shifted - rounder
    power[0] = from_bits(as_bits(shifted) << fraction_bits())
    x = muladd(n, splat(-0.693359375), x)  # ln(2) in two parts, the first of which is exact
    return expm1_near_zero(muladd(n, splat(2.1219444005469057e-4), x))


cdef inline vec vexp(vec x) noexcept nogil:
    cdef vec power
    cdef vec rest = split_exp(x, &power)
    return power * (rest + splat(1))


cdef inline vec vlog(vec x) noexcept nogil:
    """For positive normal x."""
    cdef uvec root_half = as_bits(splat(0.7071067811865476))
    cdef uvec shifted = as_bits(x) + (as_bits(splat(1)) - root_half)
    cdef vec exponent = int_to_float((shifted >> fraction_bits()) - usplat(exponent_bias()))
    cdef vec mantissa = from_bits((shifted & usplat((<ureal>1 << fraction_bits()) - 1)) + root_half)
    cdef vec s = (mantissa - splat(1)) / (mantissa + splat(1))  # log(m) = 2 atanh(s)
    cdef vec square = s * s
    cdef int n, degree = 21 if FLOAT64 else 9
    cdef vec p = splat(2.0 / degree)
    for n in range(degree - 2, 0, -2):
        p = muladd(p, square, splat(2.0 / n))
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
    """In float32, Abramowitz and Stegun's 26.2.17, within 1e-7."""
    cdef real lanes[LANES]
    cdef int i
    density[0] = splat(0.3989422804014327) * vexp(splat(-0.5) * x * x)
    if FLOAT64:
        store(lanes, x * splat(-0.7071067811865476))
        for i in range(<int>LANES):
            lanes[i] = 0.5 * erfc(lanes[i])
        return load(lanes)
    cdef vec t = splat(1) / muladd(vabs(x), splat(0.2316419), splat(1))
    cdef vec p = muladd(t, splat(1.330274429), splat(-1.821255978))
    p = muladd(p, t, splat(1.781477937))
    p = muladd(p, t, splat(-0.356563782))
    p = muladd(p, t, splat(0.319381530))
    cdef vec tail = density[0] * p * t
    return where_less(x, splat(0), tail, splat(1) - tail)
