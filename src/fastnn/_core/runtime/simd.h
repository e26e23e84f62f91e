/* Vector types and primitives, at the width that this variant is compiled for. */
#pragma once
#include <stdint.h>
#include <string.h>
#include "asan.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define REGISTERS (sizeof(vec) == 64 ? 32 : 16)
#elif defined(__aarch64__)
#include <arm_neon.h>
#define REGISTERS 32
#else
#error "fastnn needs x86-64 or aarch64"
#endif

/* Kernels take their tile sizes as arguments, and rely on inlining to make them constants. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define PRIMITIVE static CYTHON_INLINE

/* EACH_LANE(F, ...) is the list F(0, ...), F(1, ...), up to F(LANES - 1, ...). */
#define FOUR(F, i, ...) \
    F(i, __VA_ARGS__), F(i + 1, __VA_ARGS__), F(i + 2, __VA_ARGS__), F(i + 3, __VA_ARGS__)
#define EIGHT(F, i, ...) FOUR(F, i, __VA_ARGS__), FOUR(F, i + 4, __VA_ARGS__)

#if defined(__AVX512F__)
#define LANES 16
#define X86(name) _mm512_##name
#define EACH_LANE(F, ...) EIGHT(F, 0, __VA_ARGS__), EIGHT(F, 8, __VA_ARGS__)
#elif defined(__AVX2__)
#define LANES 8
#define X86(name) _mm256_##name
#define EACH_LANE(F, ...) EIGHT(F, 0, __VA_ARGS__)
#else
#define LANES 4
#define X86(name) _mm_##name
#define EACH_LANE(F, ...) FOUR(F, 0, __VA_ARGS__)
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
typedef long long lvec __attribute__((vector_size(4 * LANES)));

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif

/* Not memcpy: GCC would keep a second, integer copy of each vector, and spill a tile's sums. */
typedef vec loose_vec __attribute__((aligned(1), may_alias));  /* it also moves bytes */
typedef dvec loose_dvec __attribute__((aligned(8), may_alias));
typedef float loose_float __attribute__((may_alias));  /* it also moves the halves of doubles */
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
PRIMITIVE dvec dabs(dvec a) { return (dvec)((lvec)a & INT64_MAX); }
PRIMITIVE vec int_to_float(uvec v) { return __builtin_convertvector((ivec)v, vec); }
#define LANE_NUMBER(i, unused) i
PRIMITIVE uvec lane_numbers(void) { return (uvec){EACH_LANE(LANE_NUMBER, 0)}; }
PRIMITIVE float first_lane(vec v) { return v[0]; }
PRIMITIVE void prefetch(const void *p) { __builtin_prefetch(p, 0, 2); }
PRIMITIVE void prefetch_near(const void *p) { __builtin_prefetch(p, 0, 3); }
PRIMITIVE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
PRIMITIVE int count_bits(uint64_t bits) { return __builtin_popcountll(bits); }

/* x in the lanes where a comparison holds, else y. Compilers make one blend of this form. */
#define WHERE(test, x, y) \
    (__typeof__(x))(((test) & (__typeof__(test))(x)) | (~(test) & (__typeof__(test))(y)))
PRIMITIVE vec where_less(vec a, vec b, vec x, vec y) { return WHERE(a < b, x, y); }
PRIMITIVE vec where_below(uvec a, uvec b, vec x, vec y) { return WHERE(a < b, x, y); }
PRIMITIVE uvec where_nonzero(vec v, uvec x) { return (uvec)(v != 0) & x; }
PRIMITIVE dvec dwhere_at_most(dvec a, dvec b, dvec x, dvec y) { return WHERE(a <= b, x, y); }

#if defined(__AVX512F__)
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
#if defined(__x86_64__)
PRIMITIVE uint64_t nonzero_lanes(vec v) { return X86(movemask_ps)((vec)(v != 0)); }
#else
PRIMITIVE uint64_t nonzero_lanes(vec v) { return vaddvq_u32((uvec)(v != 0) & (uvec){1, 2, 4, 8}); }
#endif
PRIMITIVE vec load_few(const loose_float *p, int n) {
#if defined(__AVX2__)
    check_end(p, n);
    return _mm256_maskload_ps(p, (__m256i)((ivec)lane_numbers() < n));
#else
    return (vec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
#endif
}
PRIMITIVE void store_few(loose_float *p, vec v, int n) {
    for (int i = 0; i < LANES - 1; i++) if (i < n) p[i] = v[i];
}
#endif

/* The first min(n, LANES) floats, for n >= 1. Lanes past them load as 0 and are not stored. */
PRIMITIVE vec load_upto(const float *p, int64_t n) { return n >= LANES ? load(p) : load_few(p, n); }
PRIMITIVE void store_upto(float *p, vec v, int64_t n) {
    if (n >= LANES) store(p, v); else store_few(p, v, n);
}
PRIMITIVE vec load_floats(const float *p, int64_t n) { return load_upto(p, n); }
/* The same for doubles, where n may also be 0 or less. */
PRIMITIVE dvec dload_upto(const double *p, int64_t n) {
    return n >= LANES / 2 ? dload(p) : n > 0 ? (dvec)load_few((const float *)p, 2 * n) : (dvec){0};
}
PRIMITIVE void dstore_upto(double *p, dvec v, int64_t n) {
    if (n >= LANES / 2) dstore(p, v); else if (n > 0) store_few((float *)p, (vec)v, 2 * n);
}

/* These force a value into a register. The compiler would load or compute it again at each use. */
#if defined(__x86_64__)
PRIMITIVE vec held(vec v) { __asm__("" : "+v"(v)); return v; }
#else
PRIMITIVE vec held(vec v) { return v; }
#endif
PRIMITIVE dvec dheld(dvec v) { return (dvec)held((vec)v); }
PRIMITIVE void *held_address(const void *p) { __asm__("" : "+r"(p)); return (void *)p; }

/* vmin and vmax give NaN if b is NaN. dmin and dmax give b if either is NaN. */
#if defined(__x86_64__)
PRIMITIVE vec vmin(vec a, vec b) { return X86(min_ps)(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return X86(max_ps)(a, b); }
PRIMITIVE dvec dmin(dvec a, dvec b) { return X86(min_pd)(a, b); }
PRIMITIVE dvec dmax(dvec a, dvec b) { return X86(max_pd)(a, b); }
PRIMITIVE vec vsqrt(vec a) { return X86(sqrt_ps)(a); }
PRIMITIVE dvec dsqrt(dvec a) { return X86(sqrt_pd)(a); }
#else
PRIMITIVE vec vmin(vec a, vec b) { return vminq_f32(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return vmaxq_f32(a, b); }
PRIMITIVE dvec dmin(dvec a, dvec b) { return WHERE(a <= b, a, b); }
PRIMITIVE dvec dmax(dvec a, dvec b) { return WHERE(b <= a, a, b); }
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

/* A vec widens to two dvecs, its low and high lanes, and two narrow to one.
 * With __builtin_convertvector, GCC 12 passes the halves through memory. */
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

/* In each span of lanes, a's even or odd pieces of `size` lanes, and then b's. With a span of 4 and
 * a size of 1, the even ones are a0 a2 b0 b2. Each form used below is one instruction. */
#define UNZIPPED(i, span, size, odd) ((i) / span * span + (i) % span / (span / 2) * LANES + \
                                      ((i) % (span / 2) / size * 2 + odd) * size + (i) % size)
#define UNZIP(a, b, span, size, odd) SHUFFLE(a, b, EACH_LANE(UNZIPPED, span, size, odd))

/* Transposes a square in place: LANES rows of floats, or half as many of doubles. Pairs of rows are
 * unzipped, at first in pieces of four lanes, and then within those pieces. */
PRIMITIVE void transpose_rows(loose_vec *s, int rows) {
    enum { PIECE = LANES > 4 ? 4 : 2 };  /* with four lanes it is unused, but must compile */
    const int distances[] = {4, 8, 1, 2};  /* between the rows of a pair; half that for doubles */
    _Pragma("GCC unroll 4") for (int level = 0; level < 4; level++)
        _Pragma("GCC unroll 16") for (int i = 0; i < LANES; i++) {
            int apart = distances[level] * rows / LANES;
            if (!apart || i & apart || i + apart >= rows) continue;
            vec a = s[i], b = s[i + apart];
            if (level < 2)
                s[i] = UNZIP(a, b, LANES, PIECE, 0), s[i + apart] = UNZIP(a, b, LANES, PIECE, 1);
            else if (rows == LANES)
                s[i] = UNZIP(a, b, 4, 1, 0), s[i + apart] = UNZIP(a, b, 4, 1, 1);
            else
                s[i] = UNZIP(a, b, 4, 2, 0), s[i + apart] = UNZIP(a, b, 4, 2, 1);
        }
}
PRIMITIVE void transpose(vec *s) { transpose_rows(s, LANES); }

/* Writes the transpose of x, which fills at most one vector each way. A double is two `words`.
 * Stepping the addresses is faster than keeping so many offsets. */
PRIMITIVE void transpose_values(
    const void *x, int64_t stride, int64_t rows, int64_t columns, void *out, int64_t out_stride,
    int words
) {
    vec s[LANES];
    for (int i = 0; i < LANES / words; i++) {
        s[i] = load_upto(x, columns * words);
        x = held_address((const float *)x + (i + 1 < rows ? stride * words : 0));
    }
    transpose_rows(s, LANES / words);
    for (int i = 0; i < LANES / words; i++) {
        if (i < columns) store_upto(out, s[i], rows * words);
        out = held_address((float *)out + out_stride * words);
    }
}
#define transpose_square(x, ...) transpose_values(x, __VA_ARGS__, sizeof *(x) / 4)

#if defined(__AVX2__)
PRIMITIVE uvec umax(uvec a, uvec b) { return (uvec)X86(max_epu32)((lvec)a, (lvec)b); }
#else
PRIMITIVE uvec umax(uvec a, uvec b) { return WHERE(a < b, b, a); }
#endif

/* Each lane holds two int16, and gets a.low * b.low + a.high * b.high. */
PRIMITIVE uvec dot_pairs(uvec a, uvec b) {
#if defined(__x86_64__)
    return (uvec)X86(madd_epi16)((lvec)a, (lvec)b);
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
