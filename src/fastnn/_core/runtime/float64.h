/* Compiled with FLOAT64, a module's `real` is a double, and its `vec` holds half as many lanes.
 * So one source gives a kernel in both precisions. simd.h includes this last. */
#pragma once

typedef uint64_t ulvec __attribute__((vector_size(4 * LANES)));

PRIMITIVE dvec dload_floats(const float *p, int64_t n) {
    if (n < LANES / 2) return widen_low(load_few(p, n));
#if defined(__AVX512F__)
    return _mm512_cvtps_pd(_mm256_loadu_ps(p));
#elif defined(__AVX2__)
    return _mm256_cvtps_pd(_mm_loadu_ps(p));
#else
    return (dvec){p[0], p[1]};
#endif
}

PRIMITIVE uint64_t dnonzero_lanes(dvec v) {
#if defined(__AVX512F__)
    return _mm512_cmp_pd_mask(v, (dvec){0}, _CMP_NEQ_UQ);
#elif defined(__x86_64__)
    return X86(movemask_pd)((dvec)(v != 0));
#else
    return (v[0] != 0) | (v[1] != 0) << 1;
#endif
}

PRIMITIVE dvec dwhere(lvec mask, dvec x, dvec y) { return WHERE(mask, x, y); }

#define vec dvec
#define uvec ulvec
#define load(p) dload(p)
#define load_upto(p, n) dload_upto(p, n)
#define load_floats(p, n) dload_floats(p, n)
#define store(p, v) dstore(p, v)
#define store_upto(p, v, n) dstore_upto(p, v, n)
#define ustore(p, v) memcpy(p, (ulvec[]){v}, sizeof(ulvec))
#define splat(x) dsplat(x)
#define usplat(x) ((uint64_t)(x) + (ulvec){0})
#define LOW_WORD_NUMBER(i, unused) ((i) % 2 ? 0 : (i) / 2)
#define lane_numbers() ((ulvec)(ivec){EACH_LANE(LOW_WORD_NUMBER, 0)})
#define first_lane(v) (v)[0]
#define as_bits(v) ((ulvec)(v))
#define from_bits(v) ((dvec)(v))
#define int_to_float(v) __builtin_convertvector((lvec)(v), dvec)
#define held(v) ((dvec)held((loose_vec)(v)))
#define muladd(a, b, c) dmuladd(a, b, c)
#define vsqrt(a) dsqrt(a)
#define vmin(a, b) dmin(a, b)
#define vmax(a, b) dmax(a, b)
#define where_less(a, b, x, y) dwhere((lvec)((a) < (b)), x, y)
#define where_below(a, b, x, y) where_less(a, b, x, y)
#define where_nonzero(v, x) ((ulvec)((v) != 0) & (x))
#define nonzero_lanes(v) dnonzero_lanes(v)
#define transpose(square) transpose_rows((loose_vec *)(square), LANES)

enum { DOUBLE_LANES = LANES / 2 };
#undef LANES
#define LANES DOUBLE_LANES
