/* What Cython cannot say: CPU detection, the floating-point mode, atomics, optional OpenMP. */
#pragma once
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && \
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2"))
#define has_avx512() (has_avx2() && \
                      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && \
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#define FLUSH_DENORMALS 0x8040
#define float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#define spin_pause() _mm_pause()
#else
#define has_avx2() 0
#define has_avx512() 0
#define FLUSH_DENORMALS (1 << 24)
static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
#define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)) : "memory")
#define spin_pause() __asm__ volatile("yield")
#endif

#define rewrite(p) (*(volatile char *)(p) = *(volatile char *)(p))
#define atomic_read(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define atomic_add(p, n) __atomic_fetch_add(p, n, __ATOMIC_ACQ_REL)

#if defined(_WIN32)
__declspec(dllimport) int __stdcall SwitchToThread(void);
#define yield_core() SwitchToThread()
#else
#include <sched.h>
#define yield_core() sched_yield()
#endif

#if defined(_OPENMP)
#include <omp.h>
#define HAS_OPENMP 1
#else
#define HAS_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#define omp_get_num_threads() 1
#define omp_get_thread_num() 0
#define omp_in_parallel() 0
#endif

/* A pause ends GNU's threads, but LLVM's and Intel's only sleep, and importing scikit-learn turns
   off their own handling of fork. A child would wait for them forever, so it works alone. */
#if defined(_OPENMP) && !defined(_WIN32)
#include <pthread.h>
extern int kmp_get_blocktime(void) __attribute__((weak)); /* null in GNU's runtime */
static int watches_forks, is_stranded;
static void strand(void) { is_stranded = 1; }
static inline void release_threads(void) {
    if (!kmp_get_blocktime) omp_pause_resource_all(omp_pause_soft);
    else if (!watches_forks) watches_forks = !pthread_atfork(0, 0, strand);
}
#define omp_get_max_threads() (is_stranded ? 1 : omp_get_max_threads())
#else
#define release_threads()
#endif
