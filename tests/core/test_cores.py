"""The team keeps its threads in any process, and leaves other libraries theirs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from fastnn import PCA, _blas
from fastnn._core.runtime import cores, team

pytestmark = pytest.mark.skipif(not team.OPENMP, reason="needs threads")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's affinity masks")

CPUS_AT_WORK = """
import os, threading
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.team import max_threads

def cpus(_):
    everyone.wait(60)
    return os.sched_getaffinity(0)

everyone = threading.Barrier(max_threads())
print(max_threads(), len(set().union(*parallel_map(cpus, range(max_threads())))) >= max_threads())
"""


@linux_only
@pytest.mark.parametrize("first", ["", "import sklearn"])  # which has a runtime of its own
@pytest.mark.parametrize(
    "setting", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}, {"PATH": ""}], ids=str
)
def test_all_cores_are_found_in_silence(first, setting, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    command = [sys.executable, "-c", first + CPUS_AT_WORK]
    done = subprocess.run(command, env=os.environ | setting, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{cores.usable_cores()} True\n", "")


@linux_only
def test_hyperthreads_count_once(monkeypatch):
    monkeypatch.setattr(cores, "_siblings", lambda cpu: "0-255")
    assert cores.usable_cores.__wrapped__() == 1


def test_a_fit_leaves_blas_for_another_thread_to_limit():
    def limited():
        with threadpool_limits(1, "blas"):
            return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    PCA().fit(np.random.default_rng(0).random((3000, 200)))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() <= {1}


def test_an_openmp_build_of_blas_does_not_shrink_the_team(monkeypatch):
    """To limit such a build is to limit its OpenMP runtime, which stands in for it here."""
    openmp = ThreadpoolController().select(user_api="openmp")
    monkeypatch.setattr(_blas, "_blas", lambda: openmp)
    monkeypatch.setattr(_blas, "_openmp_blas", lambda: openmp)

    def limits(_=None):
        return {pool["num_threads"] for pool in openmp.info()}

    with openmp.limit(limits=3):
        before = team.max_threads()
        with _blas.one_blas_thread():
            assert (team.max_threads(), limits()) == (before, {1})
        assert _blas.blas_map(limits, range(30), 0) == [{1}] * 30
        assert (team.max_threads(), limits()) == (before, {3})
