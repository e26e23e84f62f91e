"""The process around a model: forks, OpenMP's settings, signals, threads and other libraries."""

import _thread
import gc
import hashlib
import importlib.util
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from pathlib import Path

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from problems import bits, problem, small
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_limits

from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.prediction import predict
from fastnn._core.nn.training import Trainer
from fastnn.mlp._prediction import checked_view

X, y = problem(rows=600, features=150)


def wide(**options):
    return small(hidden_layer_sizes=(130, 70), **options)


def digest():
    model = wide(batch_norm=True, dropout=0.2).fit(X, y)
    return hashlib.sha256(b"".join(bits(model))).hexdigest()


def printed_by(script, first="", **environment):
    """Run a script in a new process, where it can call `digest`."""
    folders = [str(folder) for folder in Path(__file__).parents[:2]]
    source = (
        f"{first}\nimport sys\nsys.path += {folders}\nfrom test_process import digest\n{script}"
    )
    command = [sys.executable, "-c", source]
    return subprocess.check_output(
        command, env=os.environ | environment, text=True, timeout=900
    ).split()


@pytest.mark.parametrize(
    "environment",
    [
        {"OMP_NUM_THREADS": "4", "OMP_THREAD_LIMIT": "1"},
        {"OMP_NUM_THREADS": "7", "OMP_DYNAMIC": "true"},
    ],
    ids=["limit", "dynamic"],
)
def test_openmp_settings_change_no_bit(environment):
    assert printed_by("print(digest())", **environment) == [digest()]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fit_on_seven_threads_then_fork_and_fit():
    script = """
import multiprocessing
print(digest(), flush=True)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(digest).get(600), digest())
"""
    assert printed_by(script, OMP_NUM_THREADS="7") == [digest()] * 3


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs PyTorch")
@pytest.mark.parametrize("first", ["import torch", ""], ids=["before", "after"])
def test_beside_pytorch(first):
    script = """
print(digest())
import torch
ones = torch.ones(300, 300)
print(int((ones @ ones).mean()), digest())
"""
    assert printed_by(script, first) == [digest(), "300", digest()]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_parallel_cross_validation(backend):
    want = cross_val_score(wide(), X, y, cv=2)
    with parallel_config(backend):
        assert_array_equal(cross_val_score(wide(), X, y, cv=2, n_jobs=2), want)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 1},
        {"early_stopping": True},
        {"solver": "hogwild", "batch_size": 8, "learning_rate_init": 0.01},
    ],
    ids=str,
)
def test_ctrl_c_stops_within_an_epoch_and_keeps_the_model(options, monkeypatch):
    X, y = problem(rows=3000, features=100)
    repeats, taken = 2000, []

    class Interrupted(Trainer):
        def train(self, data, order, *arguments, **keywords):
            if not self.steps[0]:
                return super().train(data, order, *arguments, **keywords)
            try:
                interrupted(super().train, data, np.tile(order, repeats), *arguments, **keywords)
            finally:
                taken.append(self.steps[0])

    one_epoch = wide(max_iter=1, **options).fit(X, y)._training["steps"]
    monkeypatch.setattr("fastnn.mlp._training.engine.Trainer", Interrupted)
    model = wide(**options)
    with threadpool_limits(3), pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.n_iter_ == 1
    assert model._training["steps"] == one_epoch < taken[0] < one_epoch * repeats / 2
    assert model.score(X, y) > 0.3


def interrupted(function, *arguments, **keywords):
    """No Python code runs between these two, so the core is the first to see the signal."""
    return list(map(call, [_thread.interrupt_main, partial(function, *arguments, **keywords)]))[1]


def test_ctrl_c_stops_a_long_prediction():
    network = checked_view(small(hidden_layer_sizes=(1024, 1024), max_iter=1).fit(X, y), np.float32)
    last_is_nan = np.vstack([X[:1], X[:1] * np.nan])
    rows = np.repeat([0, 1], [200_000, 1])
    with pytest.raises(KeyboardInterrupt):  # and no ValueError, so the last row was not reached
        interrupted(predict, network, Dataset(last_is_nan), "argmax", rows)


def test_ctrl_c_in_lbfgs_keeps_the_last_iteration(monkeypatch):
    def interrupt_the_third(line):
        if line.startswith("Iteration 3"):
            raise KeyboardInterrupt

    monkeypatch.setattr("builtins.print", interrupt_the_third)
    model = small(solver="lbfgs", batch_norm=True, max_iter=100, verbose=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    want = small(solver="lbfgs", batch_norm=True, max_iter=3).fit(X, y)
    assert bits(model) == bits(want)
    assert model.loss_ == pytest.approx(want.loss_)


def test_denormals_survive_a_fit():
    wide().fit(X, y).predict(X)
    assert np.float32(1e-40) * np.float32(1) != 0


def test_eight_threads_predict_on_one_model():
    model = wide(batch_norm=True).fit(X, y)
    batches = [X[start:] for start in range(0, 600, 10)]
    with ThreadPoolExecutor(8) as pool:
        for batch, got in zip(batches, pool.map(model.predict_proba, batches), strict=True):
            assert_array_equal(got, model.predict_proba(batch))


def test_threads_fit_models_of_their_own():
    with ThreadPoolExecutor(4) as pool:
        models = pool.map(lambda _: wide(dropout=0.2).fit(X, y), range(4))
    assert [bits(model) for model in models] == [bits(wide(dropout=0.2).fit(X, y))] * 4


def test_repeated_fits_leave_memory_flat():
    model = small(batch_norm=True, dropout=0.2, learning_rate="cosine", max_iter=1)
    tracemalloc.start()
    used = []
    for _ in range(3):
        for _ in range(100):
            model.fit(X[:20], y[:20]).predict(X[:20])
        gc.collect()
        sys._clear_type_cache()  # it keeps names alive, more or fewer by their addresses
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[2] - used[0] < 20_000
