"""Which cores the process may use. It loads before the OpenMP runtime does."""

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Importing it also lets a second copy of LLVM's runtime load, such as PyTorch's on macOS.
from threadpoolctl import ThreadpoolController

BINDS_THREADS = sys.platform == "linux" and any(
    name in os.environ for name in ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
)


@contextmanager
def unbound() -> Iterator[None]:
    """Give this thread the CPUs of all OpenMP places for a while.

    Told to bind threads, GNU's runtime pins the thread that loads it to the first place. Whatever
    asks for that thread's CPUs then finds one core, and so does a second runtime as it loads.
    """
    if not BINDS_THREADS:
        yield
        return
    cpus = before = os.sched_getaffinity(0)
    for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
        openmp = runtime.dynlib
        for place in range(openmp.omp_get_num_places()):
            ids = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, ids)
            cpus = cpus | set(ids)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        if os.sched_getaffinity(0) == cpus:  # else a runtime has just pinned it, and relies on that
            os.sched_setaffinity(0, before)


@functools.cache
def usable_cores() -> int:
    """The physical cores, within the affinity mask and the container's quota."""
    # It is slow to import, and small jobs never ask. joblib.cpu_count would give 1 wherever
    # JOBLIB_MULTIPROCESSING=0, which forbids processes but not threads.
    from joblib.externals.loky import cpu_count

    if sys.platform != "linux":
        return cpu_count(only_physical_cores=True)
    # joblib would run `lscpu` or `cat`, and print a traceback in a container without them.
    with unbound():
        return min(cpu_count(), len({_siblings(cpu) for cpu in os.sched_getaffinity(0)}))


def _siblings(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:  # some sandboxes hide the topology
        return str(cpu)
