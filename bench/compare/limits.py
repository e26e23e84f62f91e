"""What the hardware allows, measured on the benchmark's threads."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from bench.compare.cores import compiled
from bench.compare.timing import OURS, THREADS, Row, rest

BEYOND_CACHE = 100e6  # bytes


def best_rate(work: Callable[[int], int]) -> float:
    """The most units a second that `work(rank)` gets through, run on every thread at once."""
    rest()
    rates = []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(10):
            start = time.perf_counter()
            rates.append(sum(pool.map(work, range(THREADS))) / (time.perf_counter() - start))
    return max(rates)


@cache
def flops_per_second() -> float:
    """The dense limit: float32 fused multiply-adds in the CPU's widest vectors."""
    multiply_add = compiled("fma_limit.c").multiply_add
    multiply_add.argtypes, multiply_add.restype = [ctypes.c_int64], ctypes.c_int64
    return best_rate(lambda rank: multiply_add(20_000_000))


@cache
def bytes_per_second() -> float:
    """The memory limit: bytes read plus bytes written, in a copy far larger than any cache."""
    source, target = np.ones((2, THREADS, 2**29 // THREADS), np.uint8)

    def copy(rank: int) -> int:
        target[rank] = source[rank]
        return 2 * source[rank].nbytes

    return best_rate(copy)


def note_memory_share(row: Row, traffic: int) -> Row:
    """Add our share of the memory limit, given the bytes of the job's inputs and outputs."""
    if traffic > BEYOND_CACHE:
        limit = bytes_per_second()
        share = traffic / row.seconds[OURS] / limit
        row.notes["Share of the memory limit"] = f"{share:.0%} of {limit / 1e9:.0f} GB/s"
    return row
