/* Vector types and primitives, at the width that this variant is compiled for. */
#pragma once
#include <stdint.h>
#include "asan.h"
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "fastnn needs x86-64 or aarch64"
#endif

/* Kernels take their tile sizes as arguments, and rely on inlining to make them constants. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define PRIMITIVE static CYTHON_INLINE

#if defined(__AVX512F__)
#define LANES 16
#define REGISTERS 32
#define X86(name) _mm512_##name
#define FIRST_HALF 0, 1, 2, 3, 4, 5, 6, 7
#define SECOND_HALF 8, 9, 10, 11, 12, 13, 14, 15
#define ZIP(i) i, i + 16, i + 1, i + 17, i + 2, i + 18, i + 3, i + 19, \
               i + 4, i + 20, i + 5, i + 21, i + 6, i + 22, i + 7, i + 23
#elif defined(__AVX2__)
#define LANES 8
#define REGISTERS 16
#define X86(name) _mm256_##name
#define FIRST_HALF 0, 1, 2, 3
#define SECOND_HALF 4, 5, 6, 7
#define ZIP(i) i, i + 8, i + 1, i + 9, i + 2, i + 10, i + 3, i + 11
#else
#define LANES 4
#define FIRST_HALF 0, 1
#define SECOND_HALF 2, 3
#define ZIP(i) i, i + 4, i + 1, i + 5
#if defined(__x86_64__)
#define REGISTERS 16
#define X86(name) _mm_##name
#else
#define REGISTERS 32
#endif
#endif

#if defined(FLOAT64)  /* see float64.h */
typedef double real;
typedef uint64_t ureal;
#else
#define FLOAT64 0
typedef float real;
typedef uint32_t ureal;
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef double dvec __attribute__((vector_size(4 * LANES)));

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif

/* Not memcpy: GCC would keep a second, integer copy of each vector, and spill a tile's sums. */
typedef vec loose_vec __attribute__((aligned(1), may_alias));  /* it also moves bytes */
typedef dvec loose_dvec __attribute__((aligned(8), may_alias));
PRIMITIVE vec load(const float *p) { return *(const loose_vec *)p; }
PRIMITIVE dvec dload(const double *p) { return *(const loose_dvec *)p; }
PRIMITIVE void store(float *p, vec v) { *(loose_vec *)p = v; }
PRIMITIVE void dstore(double *p, dvec v) { *(loose_dvec *)p = v; }
PRIMITIVE void ustore(uint32_t *p, uvec v) { memcpy(p, &v, sizeof v); }
PRIMITIVE vec splat(float x) { return x - (vec){0}; }
PRIMITIVE dvec dsplat(double x) { return x - (dvec){0}; }
PRIMITIVE uvec usplat(uint32_t x) { return x + (uvec){0}; }
PRIMITIVE uvec as_bits(vec v) { return (uvec)v; }
PRIMITIVE vec from_bits(uvec v) { return (vec)v; }
PRIMITIVE vec int_to_float(uvec v) { return __builtin_convertvector((ivec)v, vec); }
PRIMITIVE vec zip_low(vec a, vec b) { return SHUFFLE(a, b, ZIP(0)); }
PRIMITIVE vec zip_high(vec a, vec b) { return SHUFFLE(a, b, ZIP(LANES / 2)); }
PRIMITIVE uvec lane_numbers(void) { return (uvec){FIRST_HALF, SECOND_HALF}; }
PRIMITIVE float first_lane(vec v) { return v[0]; }
PRIMITIVE void prefetch(const void *p) { __builtin_prefetch(p, 0, 2); }
PRIMITIVE void prefetch_near(const void *p) { __builtin_prefetch(p, 0, 3); }
PRIMITIVE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
PRIMITIVE int count_bits(uint64_t bits) { return __builtin_popcountll(bits); }

PRIMITIVE vec blend(ivec mask, vec x, vec y) { return (vec)((mask & (ivec)x) | (~mask & (ivec)y)); }

#if defined(__AVX512F__)
PRIMITIVE vec where_less(vec a, vec b, vec x, vec y) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), y, x);
}
PRIMITIVE vec where_below(uvec a, uvec b, vec x, vec y) {
    return _mm512_mask_blend_ps(_mm512_cmplt_epu32_mask((__m512i)a, (__m512i)b), y, x);
}
PRIMITIVE uint64_t nonzero_lanes(vec v) { return _mm512_cmp_ps_mask(v, (vec){0}, _CMP_NEQ_UQ); }
PRIMITIVE vec load_few(const float *p, int n) {
    check_end(p, n);
    return _mm512_maskz_loadu_ps((1u << n) - 1, p);
}
PRIMITIVE void store_few(float *p, vec v, int n) {
    check_end(p, n);
    _mm512_mask_storeu_ps(p, (1u << n) - 1, v);
}
#else
PRIMITIVE vec where_less(vec a, vec b, vec x, vec y) { return blend(a < b, x, y); }
PRIMITIVE vec where_below(uvec a, uvec b, vec x, vec y) { return blend(a < b, x, y); }
#if defined(__x86_64__)
PRIMITIVE uint64_t nonzero_lanes(vec v) { return X86(movemask_ps)((vec)(v != 0)); }
#else
PRIMITIVE uint64_t nonzero_lanes(vec v) { return vaddvq_u32((uvec)(v != 0) & (uvec){1, 2, 4, 8}); }
#endif
PRIMITIVE vec load_few(const float *p, int n) {
#if defined(__AVX2__)
    check_end(p, n);
    return _mm256_maskload_ps(p, (__m256i)((ivec)lane_numbers() < n));
#else
    return (vec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
#endif
}
PRIMITIVE void store_few(float *p, vec v, int n) {
    for (int i = 0; i < LANES - 1; i++) if (i < n) p[i] = v[i];
}
#endif

/* The first min(n, LANES) floats, for n >= 1. Lanes past them load as 0 and are not stored. */
PRIMITIVE vec load_upto(const float *p, int64_t n) { return n >= LANES ? load(p) : load_few(p, n); }
PRIMITIVE void store_upto(float *p, vec v, int64_t n) {
    if (n >= LANES) store(p, v); else store_few(p, v, n);
}
PRIMITIVE vec load_floats(const float *p, int64_t n) { return load_upto(p, n); }
PRIMITIVE uvec where_nonzero(vec v, uvec x) { return (uvec)(v != 0) & x; }

/* These keep a value in a register, where the compiler would fold its making into each use. */
#if defined(__x86_64__)
PRIMITIVE vec held(vec v) { __asm__("" : "+v"(v)); return v; }
#else
PRIMITIVE vec held(vec v) { return v; }
#endif
PRIMITIVE dvec dheld(dvec v) { return (dvec)held((vec)v); }
PRIMITIVE const real *held_address(const real *p) { __asm__("" : "+r"(p)); return p; }

/* vmin and vmax give NaN when their second argument is NaN. */
#if defined(__x86_64__)
PRIMITIVE vec vmin(vec a, vec b) { return X86(min_ps)(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return X86(max_ps)(a, b); }
PRIMITIVE vec vsqrt(vec a) { return X86(sqrt_ps)(a); }
PRIMITIVE dvec dsqrt(dvec a) { return X86(sqrt_pd)(a); }
#else
PRIMITIVE vec vmin(vec a, vec b) { return vminq_f32(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return vmaxq_f32(a, b); }
PRIMITIVE vec vsqrt(vec a) { return vsqrtq_f32(a); }
PRIMITIVE dvec dsqrt(dvec a) { return vsqrtq_f64(a); }
#endif

#if defined(__FMA__) && defined(__x86_64__)
PRIMITIVE vec muladd(vec a, vec b, vec c) { return X86(fmadd_ps)(a, b, c); }
PRIMITIVE dvec dmuladd(dvec a, dvec b, dvec c) { return X86(fmadd_pd)(a, b, c); }
#elif defined(__aarch64__)
PRIMITIVE vec muladd(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
PRIMITIVE dvec dmuladd(dvec a, dvec b, dvec c) { return vfmaq_f64(c, a, b); }
#else
PRIMITIVE vec muladd(vec a, vec b, vec c) { return a * b + c; }
PRIMITIVE dvec dmuladd(dvec a, dvec b, dvec c) { return a * b + c; }
#endif

/* A vec widens to two dvecs, its low and high lanes, and two narrow to one. */
#if defined(__AVX512F__)
PRIMITIVE dvec widen_low(vec v) { return _mm512_cvtps_pd(_mm512_castps512_ps256(v)); }
PRIMITIVE dvec widen_high(vec v) { return _mm512_cvtps_pd(_mm512_extractf32x8_ps(v, 1)); }
PRIMITIVE vec narrow(dvec low, dvec high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}
#elif defined(__AVX2__)
PRIMITIVE dvec widen_low(vec v) { return _mm256_cvtps_pd(_mm256_castps256_ps128(v)); }
PRIMITIVE dvec widen_high(vec v) { return _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1)); }
PRIMITIVE vec narrow(dvec low, dvec high) {
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}
#elif defined(__x86_64__)
/* Not casts of the lanes: GCC 12 drops the rounding from a narrowing that is widened again. */
PRIMITIVE dvec widen_low(vec v) { return _mm_cvtps_pd(v); }
PRIMITIVE dvec widen_high(vec v) { return _mm_cvtps_pd(_mm_movehl_ps(v, v)); }
PRIMITIVE vec narrow(dvec low, dvec high) {
    return _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
}
#else
PRIMITIVE dvec widen_low(vec v) { return vcvt_f64_f32(vget_low_f32(v)); }
PRIMITIVE dvec widen_high(vec v) { return vcvt_high_f64_f32(v); }
PRIMITIVE vec narrow(dvec low, dvec high) { return vcvt_high_f32_f64(vcvt_f32_f64(low), high); }
#endif

PRIMITIVE float sum_lanes(vec v) {
#if defined(__AVX512F__)
    return _mm512_reduce_add_ps(v);
#elif defined(__AVX2__)
    __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
#else
    return (v[0] + v[2]) + (v[1] + v[3]);
#endif
}

/* The same for doubles. dload_upto and dstore_upto also take n <= 0. */
typedef int64_t lvec __attribute__((vector_size(4 * LANES)));
PRIMITIVE dvec dload_upto(const double *p, int64_t n) {
    if (n >= LANES / 2) return dload(p);
#if defined(__AVX2__)
    return n > 0 ? (dvec)load_few((const float *)p, 2 * n) : (dvec){0};
#else
    return (dvec){n > 0 ? p[0] : 0, 0};
#endif
}
PRIMITIVE void dstore_upto(double *p, dvec v, int64_t n) {
    if (n >= LANES / 2) return dstore(p, v);
#if defined(__AVX512F__)
    check_end(p, n);
    if (n > 0) _mm512_mask_storeu_pd(p, (1u << n) - 1, v);
#else
    for (int i = 0; i < LANES / 2 - 1; i++) if (i < n) p[i] = v[i];
#endif
}
PRIMITIVE dvec dabs(dvec a) { return (dvec)((lvec)a & INT64_MAX); }
PRIMITIVE dvec dwhere_at_most(dvec a, dvec b, dvec x, dvec y) {
#if defined(__AVX512F__)
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LE_OQ), y, x);
#else
    return (dvec)blend((ivec)(a <= b), (vec)x, (vec)y);
#endif
}
/* dmin and dmax give their second argument when either is NaN. */
#if defined(__x86_64__)
PRIMITIVE dvec dmin(dvec a, dvec b) { return X86(min_pd)(a, b); }
PRIMITIVE dvec dmax(dvec a, dvec b) { return X86(max_pd)(a, b); }
#else
PRIMITIVE dvec dmin(dvec a, dvec b) { return dwhere_at_most(a, b, a, b); }
PRIMITIVE dvec dmax(dvec a, dvec b) { return dwhere_at_most(b, a, a, b); }
#endif

/* The first min(n, LANES) bytes as floats, and back: rounded, from values in [0, 255]. */
#if defined(__AVX512F__)
PRIMITIVE vec load_bytes(const uint8_t *p, int64_t n) {
    check_end(p, n < LANES ? n : LANES);
    __m128i bytes = n >= LANES ? _mm_loadu_si128((const __m128i *)p)
                               : _mm_maskz_loadu_epi8((1u << n) - 1, p);
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes));
}
PRIMITIVE void store_bytes(uint8_t *p, vec v, int64_t n) {
    __m128i bytes = _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(v));
    check_end(p, n < LANES ? n : LANES);
    if (n >= LANES) _mm_storeu_si128((__m128i *)p, bytes);
    else _mm_mask_storeu_epi8(p, (1u << n) - 1, bytes);
}
#else
PRIMITIVE vec load_bytes(const uint8_t *p, int64_t n) {
    uint64_t bytes = 0;
    if (n >= LANES) memcpy(&bytes, p, LANES);
    else for (int i = 0; i < LANES - 1; i++) if (i < n) bytes |= (uint64_t)p[i] << 8 * i;
#if defined(__AVX2__)
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes)));
#elif defined(__x86_64__)
    __m128i zero = {0}, words = _mm_unpacklo_epi8(_mm_cvtsi64_si128(bytes), zero);
    return _mm_cvtepi32_ps(_mm_unpacklo_epi16(words, zero));
#else
    return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes)))));
#endif
}
PRIMITIVE void store_bytes(uint8_t *p, vec v, int64_t n) {
#if defined(__AVX2__)
    __m256i whole = _mm256_cvtps_epi32(v);
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    uint64_t bytes = _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
#elif defined(__x86_64__)
    __m128i whole = _mm_cvtps_epi32(v), words = _mm_packs_epi32(whole, whole);
    uint64_t bytes = _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
#else
    uint16x4_t words = vqmovn_u32(vcvtnq_u32_f32(v));
    uint64_t bytes = vget_lane_u64(vreinterpret_u64_u8(vqmovn_u16(vcombine_u16(words, words))), 0);
#endif
    if (n >= LANES) memcpy(p, &bytes, LANES);
    else for (int i = 0; i < LANES - 1; i++) if (i < n) p[i] = bytes >> 8 * i;
}
#endif

/* Lane i takes lane order[i], which is below LANES. */
PRIMITIVE vec pick_lanes(vec v, uvec order) {
#if defined(__AVX512F__)
    return _mm512_permutexvar_ps((__m512i)order, v);
#elif defined(__AVX2__)
    return _mm256_permutevar8x32_ps(v, (__m256i)order);
#else
    return (vec){v[order[0]], v[order[1]], v[order[2]], v[order[3]]};
#endif
}

/* to[i] = from[order[i]] for 16 bytes, with each order[i] below 16. */
PRIMITIVE void pick_bytes(uint8_t *to, const uint8_t *from, const uint8_t *order) {
#if defined(__AVX2__)
    _mm_storeu_si128((__m128i *)to, _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)from),
                                                     _mm_loadu_si128((const __m128i *)order)));
#elif defined(__aarch64__)
    vst1q_u8(to, vqtbl1q_u8(vld1q_u8(from), vld1q_u8(order)));
#else
    for (int i = 0; i < 16; i++) to[i] = from[order[i]];
#endif
}

/* A store past the caches, to an aligned address. Call finish_streams before others read it. */
#if defined(__x86_64__)
PRIMITIVE void stream(float *p, vec v) { X86(stream_ps)(p, v); }
PRIMITIVE void finish_streams(void) { _mm_sfence(); }
#else
PRIMITIVE void stream(float *p, vec v) { store(p, v); }
PRIMITIVE void finish_streams(void) {}
#endif

#if LANES == 16
#define DZIP(i) i, i + 8, i + 1, i + 9, i + 2, i + 10, i + 3, i + 11
#elif LANES == 8
#define DZIP(i) i, i + 4, i + 1, i + 5
#else
#define DZIP(i) i, i + 2
#endif
#if defined(__clang__) || __GNUC__ >= 12
#define DSHUFFLE SHUFFLE
#else
#define DSHUFFLE(a, b, ...) __builtin_shuffle(a, b, (lvec){__VA_ARGS__})
#endif
PRIMITIVE dvec dzip_low(dvec a, dvec b) { return DSHUFFLE(a, b, DZIP(0)); }
PRIMITIVE dvec dzip_high(dvec a, dvec b) { return DSHUFFLE(a, b, DZIP(LANES / 4)); }
PRIMITIVE void dtranspose(dvec *s) {
    for (int done = 1; done < LANES / 2; done *= 2) {
        dvec zipped[LANES / 2];
        for (int i = 0; i < LANES / 4; i++) {
            zipped[2 * i] = dzip_low(s[i], s[i + LANES / 4]);
            zipped[2 * i + 1] = dzip_high(s[i], s[i + LANES / 4]);
        }
        for (int i = 0; i < LANES / 2; i++) s[i] = zipped[i];
    }
}

#if defined(__x86_64__)
#define ZIP_LOW4 X86(unpacklo_ps)
#define ZIP_HIGH4 X86(unpackhi_ps)
#else
#define ZIP_LOW4 zip_low
#define ZIP_HIGH4 zip_high
#endif

/* Transposes LANES vectors in place: first their groups of four lanes, then within each group. */
PRIMITIVE void transpose(vec *s) {
    for (int i = 0; i < 4; i++) {
#if defined(__AVX512F__)
        vec a = _mm512_shuffle_f32x4(s[i], s[i + 4], 0x88);
        vec b = _mm512_shuffle_f32x4(s[i], s[i + 4], 0xDD);
        vec c = _mm512_shuffle_f32x4(s[i + 8], s[i + 12], 0x88);
        vec d = _mm512_shuffle_f32x4(s[i + 8], s[i + 12], 0xDD);
        s[i] = _mm512_shuffle_f32x4(a, c, 0x88), s[i + 8] = _mm512_shuffle_f32x4(a, c, 0xDD);
        s[i + 4] = _mm512_shuffle_f32x4(b, d, 0x88), s[i + 12] = _mm512_shuffle_f32x4(b, d, 0xDD);
#elif defined(__AVX2__)
        vec a = s[i], b = s[i + 4];
        s[i] = _mm256_permute2f128_ps(a, b, 0x20), s[i + 4] = _mm256_permute2f128_ps(a, b, 0x31);
#endif
    }
    for (int i = 0; i < LANES; i += 4) {
        vec a = ZIP_LOW4(s[i], s[i + 2]), b = ZIP_LOW4(s[i + 1], s[i + 3]);
        vec c = ZIP_HIGH4(s[i], s[i + 2]), d = ZIP_HIGH4(s[i + 1], s[i + 3]);
        s[i] = ZIP_LOW4(a, b), s[i + 1] = ZIP_HIGH4(a, b);
        s[i + 2] = ZIP_LOW4(c, d), s[i + 3] = ZIP_HIGH4(c, d);
    }
}

PRIMITIVE uvec umax(uvec a, uvec b) {
#if defined(__AVX512F__)
    return (uvec)_mm512_max_epu32((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (uvec)_mm256_max_epu32((__m256i)a, (__m256i)b);
#else
    return (uvec)blend(a < b, (vec)b, (vec)a);
#endif
}

/* Each lane holds two int16, and gets a.low * b.low + a.high * b.high. */
PRIMITIVE uvec dot_pairs(uvec a, uvec b) {
#if defined(__x86_64__)
    typedef long long words __attribute__((vector_size(4 * LANES)));
    return (uvec)X86(madd_epi16)((words)a, (words)b);
#else
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (uvec)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#endif
}
PRIMITIVE uvec splat_bits(const void *p) {
    uint32_t bits;
    memcpy(&bits, p, 4);
    return usplat(bits);
}

#if FLOAT64
#include "float64.h"
#endif
