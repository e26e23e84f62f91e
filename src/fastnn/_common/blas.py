"""The one place that changes other libraries' thread limits, and BLAS calls on our own threads.

After a call, BLAS's threads spin for 0.1 s and slow whatever runs next, and NumPy and SciPy may
each have a pool of them. So they work only where a workspace for each of ours would not fit.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial, reduce
from operator import iadd
from typing import Any

from threadpoolctl import LibController, ThreadpoolController

from fastnn._common.arrays import Array
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.restoring import Restoring
from fastnn._core.runtime.team import kept_threads, max_threads

ITEMS_PER_TURN = 16  # items that a thread sums before an error or Ctrl-C can stop it
THREADED_SIDE = 1200  # of a square matrix: from here on, work on it repays waking BLAS's threads
WORKSPACE_VALUES = 5_000_000  # float64 working memory, over all threads

_pools = cache(ThreadpoolController)


@cache
def _blas() -> ThreadpoolController:
    return _pools().select(user_api="blas")


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[None]:
    """Within the block, BLAS has one thread and fastnn keeps its own."""
    return _one_thread_each(_blas(), max_threads()) if wanted else nullcontext()


def own_threads(count: int) -> AbstractContextManager[None]:
    """Within the block, fastnn has `count` threads, and BLAS and other users of OpenMP have one."""
    return _one_thread_each(_pools(), count)


def _one_thread_each(pools: ThreadpoolController, team: int) -> Restoring:
    # Most limits are the whole process's. One that is 1 already may be another Python thread's
    # doing, so it is left to that thread to restore. Blocks can then overlap without a lock.
    limits = [(pool, pool.num_threads) for pool in pools.lib_controllers]
    before = [(pool, count) for pool, count in limits if count > 1]
    team_before = kept_threads.get()

    def change() -> None:
        kept_threads.set(team)
        for pool, _ in before:
            _set_limit(pool, 1)

    def undo() -> None:
        kept_threads.set(team_before)
        for pool, count in before:
            _set_limit(pool, count)

    return Restoring(change, undo)


def _set_limit(pool: LibController, count: int) -> None:
    # In threadpoolctl 3.8, the public method reserves OpenBLAS for the first thread that calls it,
    # and ignores the others. The method beneath it neither makes nor heeds that reservation.
    getattr(pool, "_real_set_num_threads", pool.set_num_threads)(count)


def fits_each_thread(workspace: int) -> bool:
    return workspace * max_threads() <= WORKSPACE_VALUES


def blas_map(function: Callable[[Any], Any], items: Sequence, workspace: int) -> list:
    """Return each item's result. `workspace` is the number of values that one call needs."""
    if not fits_each_thread(workspace):
        return [function(item) for item in items]

    def with_own_limit(item: Any) -> Any:
        with one_blas_thread():  # an OpenMP build of BLAS has a limit for each calling thread
            return function(item)

    with one_blas_thread():
        return parallel_map(with_own_limit, items)


def blas_sum(function: Callable[[Any], Array], items: Sequence, workspace: int) -> Array:
    """Return the sum of the results, which must be new arrays. `workspace` counts two of them."""
    parts = min(max_threads(), len(items)) if fits_each_thread(workspace) else 1
    totals: list[Any] = [None] * parts
    turn = ITEMS_PER_TURN * parts

    def add_to_part(part: int, start: int) -> None:
        for item in items[start + part : start + turn : parts]:
            if totals[part] is None:
                totals[part] = function(item)
            else:
                totals[part] += function(item)

    for start in range(0, len(items), turn):
        blas_map(partial(add_to_part, start=start), range(parts), workspace)
    return reduce(iadd, totals)
