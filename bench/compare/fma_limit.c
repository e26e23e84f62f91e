/* Independent multiply-adds on registers: the most arithmetic that a core can do. */
#include "simd.h"

#if defined(__aarch64__)
#define CHAINS 24
#else
#define CHAINS 12
#endif

volatile float sink;

/* Returns the number of floating-point operations done. */
int64_t multiply_add(int64_t steps) {
    vec sums[CHAINS], factor = splat(sink + 1e-3f);
    for (int i = 0; i < CHAINS; i++) sums[i] = splat(i);
    for (int64_t step = 0; step < steps; step++)
        for (int i = 0; i < CHAINS; i++) sums[i] = muladd(factor, factor, sums[i]);
    for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
    sink = sums[0][0] * 0;
    return steps * CHAINS * LANES * 2;
}
