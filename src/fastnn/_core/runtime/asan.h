/* Help for AddressSanitizer. In any other build these do nothing. */
#pragma once

#if defined(SANITIZE)
#include <sanitizer/asan_interface.h>
/* NumPy reuses blocks below this size without freeing them, which would leave them poisoned. */
#define GUARD_BYTES 1024
#define poison(p, n) __asan_poison_memory_region(p, n)
#define unpoison(p, n) __asan_unpoison_memory_region(p, n)
/* GCC does not check masked loads and stores, so read their last element in the plain way. */
#define check_end(p, n) ((n) > 0 ? (void)((const volatile __typeof__(*(p)) *)(p))[(n) - 1] : (void)0)
#else
#define GUARD_BYTES 0
#define poison(p, n)
#define unpoison(p, n)
#define check_end(p, n) ((void)0)
#endif
