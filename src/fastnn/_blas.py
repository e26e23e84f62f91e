"""Spreads BLAS calls over the core's threads, and keeps BLAS's own asleep.

Once woken, BLAS's threads spin for 0.1 s and starve whatever runs next. NumPy and SciPy may even
each bring a set. So they get only the jobs that are too large to give each thread a copy of.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from operator import iadd
from typing import Any

from threadpoolctl import ThreadpoolController

from fastnn._arrays import Array
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.team import max_threads

ROUND = 16  # items that a thread sums before an error or Ctrl-C can stop it
WORKSPACE_VALUES = 5_000_000  # float64 working memory, over all threads

_limit_is_taken = threading.Lock()


@cache
def _blas_pools() -> list:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    # The limit is the whole process's, so only the Python thread that set it may restore it.
    if not (wanted and _limit_is_taken.acquire(blocking=False)):
        yield
        return
    before = []
    try:
        for pool in _blas_pools():
            before.append((pool, pool.num_threads))
            pool.set_num_threads(1)
        yield
    finally:
        for pool, threads in before:
            pool.set_num_threads(threads)
        _limit_is_taken.release()


def fits_each_thread(workspace: int) -> bool:
    return workspace * max_threads() <= WORKSPACE_VALUES


def each(function: Callable[[Any], Any], items: Sequence, workspace: int) -> list:
    """Return the results of all items, given the values of memory that one call needs."""
    is_small = fits_each_thread(workspace)
    with one_blas_thread(is_small):
        return parallel_map(function, items) if is_small else [function(item) for item in items]


def summed(function: Callable[[Any], Array], items: Sequence, workspace: int) -> Array:
    """Return the sum of the results, which must be new arrays. `workspace` counts two of them."""
    parts = min(max_threads(), len(items)) if fits_each_thread(workspace) else 1

    totals: list[Any] = [None] * parts

    def add_to_part(part: int, start: int) -> None:
        for item in items[start + part : start + ROUND * parts : parts]:
            if totals[part] is None:
                totals[part] = function(item)
            else:
                totals[part] += function(item)

    for start in range(0, len(items), ROUND * parts):
        each(partial(add_to_part, start=start), range(parts), workspace)
    return reduce(iadd, totals)
