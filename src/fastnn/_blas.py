"""Spreads BLAS calls over the core's threads, and keeps BLAS's own asleep.

Once woken, BLAS's threads spin for 0.1 s and starve whatever runs next. NumPy and SciPy may even
each bring a set. So they get only the jobs that are too large to give each thread a copy of.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial, reduce
from operator import iadd
from typing import Any

from threadpoolctl import ThreadpoolController

from fastnn._arrays import Array
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.team import kept_threads, max_threads

ROUND = 16  # items that a thread sums before an error or Ctrl-C can stop it
WORKSPACE_VALUES = 5_000_000  # float64 working memory, over all threads

_limit_is_taken = threading.Lock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _openmp_blas() -> ThreadpoolController:
    """These have a limit for each thread: that of their OpenMP runtime, which may be ours."""
    return _blas().select(internal_api="openblas").select(threading_layer="openmp")


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    with ExitStack() as undo:
        if wanted and _openmp_blas():
            undo.callback(kept_threads.reset, kept_threads.set(max_threads()))
            undo.enter_context(_openmp_blas().limit(limits=1))
        # Other limits are the whole process's, so only the Python thread that set one restores it.
        if wanted and _limit_is_taken.acquire(blocking=False):
            undo.callback(_limit_is_taken.release)
            undo.enter_context(_blas().limit(limits=1))
        yield


def fits_each_thread(workspace: int) -> bool:
    return workspace * max_threads() <= WORKSPACE_VALUES


def blas_map(function: Callable[[Any], Any], items: Sequence, workspace: int) -> list:
    """Return the results of all items, given the values of memory that one call needs."""
    if not fits_each_thread(workspace):
        return [function(item) for item in items]
    with one_blas_thread():
        return parallel_map(one_blas_thread()(function) if _openmp_blas() else function, items)


def blas_sum(function: Callable[[Any], Array], items: Sequence, workspace: int) -> Array:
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
        blas_map(partial(add_to_part, start=start), range(parts), workspace)
    return reduce(iadd, totals)
