/* Two threads pass a counter back and forth: how far apart their cores are. */
#include <pthread.h>
#include <time.h>

enum { RUNS = 20, PASSES = 2000 };
static _Alignas(128) long counter;

static void pass(long n) {
    while (__atomic_load_n(&counter, __ATOMIC_ACQUIRE) != n) continue;
    __atomic_store_n(&counter, n + 1, __ATOMIC_RELEASE);
}

static void *partner(void *unused) {
    for (long n = 1; n < RUNS * PASSES; n += 2) pass(n);
    return unused;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* Nanoseconds for one way, in the best run. */
double line_trip(void) {
    pthread_t thread;
    double best = 1e18;
    counter = 0;
    pthread_create(&thread, 0, partner, 0);
    for (long run = 0; run < RUNS; run++) {
        double start = now();
        for (long n = 0; n < PASSES; n += 2) pass(run * PASSES + n);
        double time = now() - start;
        best = time < best ? time : best;
    }
    pthread_join(thread, 0);
    return best / PASSES;
}
