"""The team keeps its threads in any process, and leaves other libraries theirs."""

import importlib.util
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from fastnn import PCA, tabular_pipeline
from fastnn._common import blas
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
    "setting",
    [
        {"OMP_PROC_BIND": "true"},
        {"OMP_PLACES": "cores"},
        {"PATH": ""},
        {"JOBLIB_MULTIPROCESSING": "0"},
    ],
    ids=str,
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
    monkeypatch.setattr(blas, "_blas", lambda: openmp)

    def limits(_=None):
        return {pool["num_threads"] for pool in openmp.info()}

    with openmp.limit(limits=3):
        before = team.max_threads()
        with blas.one_blas_thread():
            assert (team.max_threads(), limits()) == (before, {1})
        assert blas.blas_map(limits, range(30), 0) == [{1}] * 30
        assert (team.max_threads(), limits()) == (before, {3})


@pytest.fixture
def blas_limits():
    """A function that reads BLAS's limits. They start at 2, and any thread may change them."""
    pools = blas._blas()

    def set_all(counts):
        with pools.select().limit():
            for pool, count in zip(pools.lib_controllers, counts, strict=True):
                pool.set_num_threads(count)

    before = [pool.num_threads for pool in pools.lib_controllers]
    set_all([2] * len(before))
    yield lambda: {pool.num_threads for pool in pools.lib_controllers}
    set_all(before)


@pytest.mark.parametrize("other", [blas.one_blas_thread, lambda: blas.own_threads(1)])
def test_blocks_that_overlap_on_two_threads_restore_the_limits(other, blas_limits):
    entered, left = threading.Event(), threading.Event()

    def outlast():
        with other():
            entered.set()
            left.wait(60)

    with ThreadPoolExecutor(1) as pool:
        with blas.one_blas_thread():
            pool.submit(outlast)
            assert entered.wait(60) and blas_limits() == {1}
        left.set()
    assert blas_limits() == {2}


@pytest.mark.parametrize("limited", [blas.one_blas_thread, lambda: blas.own_threads(1)])
def test_a_worker_limits_blas_after_a_bare_limit_on_the_main_thread(limited, blas_limits):
    def work():
        with limited():
            return blas_limits()

    threadpool_limits(2, "blas")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == {1}
    assert blas_limits() == {2}


def test_table_fits_on_threads_restore_the_limits(blas_limits):
    X = np.random.default_rng(0).normal(size=(60, 6)) @ np.triu(np.ones((6, 6)))
    models = [tabular_pipeline("regressor", max_iter=2) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda model: model.fit(X, X[:, 0]), models))
    assert blas_limits() == {2}


@pytest.mark.usefixtures("no_collector")
def test_ctrl_c_on_entering_any_function_restores_the_limits(blas_limits):
    """That is where Python looks for a signal. Each pass interrupts one call later."""

    def interrupt(*_):
        nonlocal calls_left
        calls_left -= 1
        if calls_left == 0:
            raise KeyboardInterrupt

    threads, tracer, errors = team.max_threads(), sys.gettrace(), []
    while True:
        calls_left = len(errors) + 1
        sys.settrace(interrupt)
        try:
            with blas.own_threads(threads + 1):
                pass
            break
        except KeyboardInterrupt as error:
            errors.append(error)  # a console keeps the traceback, and with it the frames
        finally:
            sys.settrace(tracer)
        assert (blas_limits(), team.max_threads()) == ({2}, threads)
    assert len(errors) > 10


@linux_only
@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs PyTorch")
def test_a_fork_after_pytorch_has_used_the_threads():
    script = """
import fastnn, torch, multiprocessing, numpy
torch.set_num_threads(2)
torch.ones(1000, 1000).exp()

def child():
    return fastnn.StandardScaler().fit(numpy.ones((5000, 200))).mean_[0]

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(child).get(200))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "1.0\n"
