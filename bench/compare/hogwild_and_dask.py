"""Hogwild, and Dask on two worker processes."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster
from sklearn import neural_network
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from bench.benchmarks.data import classification, documents, gaussian
from bench.compare.inputs import fashion_mnist
from bench.compare.report import duration
from bench.compare.timing import OURS, Row, alternate, seconds_of
from fastnn import PCA, MLPClassifier, distributed

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def unless(holds: bool, failure: str) -> str:
    return "" if holds else failure


def hogwild_threads(batch_size: int) -> Row:
    X, y = documents(110_000, 50_000, 10)
    X, y, X_test, y_test = X[:100_000], y[:100_000], X[100_000:], y[100_000:]
    model = MLPClassifier(solver="hogwild", batch_size=batch_size, learning_rate_init=0.1)
    models = {threads: clone(model).set_params(max_iter=5, random_state=0) for threads in (1, 2)}

    def fit(threads: int) -> None:
        with threadpool_limits(threads):
            models[threads].fit(X, y)

    row = Row(alternate({OURS: partial(fit, 2), "One thread": partial(fit, 1)}))
    one, two = (models[threads].score(X_test, y_test) for threads in (1, 2))
    row.notes = {"Accuracy": f"{two:.4f}", "One thread's accuracy": f"{one:.4f}"}
    row.failure = unless(row.ratio >= 1.5 and abs(one - two) <= 0.01, "1.5x, within a point")
    return row


def hogwild_beside_scikit_learn() -> Row:
    X, y = documents(100_000, 50_000, 10)
    options = {"learning_rate_init": 0.1, "momentum": 0, "max_iter": 1, "random_state": 0}
    ours = MLPClassifier(solver="hogwild", **options)
    peer = neural_network.MLPClassifier(solver="sgd", nesterovs_momentum=False, **options)
    row = Row(alternate({OURS: partial(ours.fit, X, y)}))
    row.seconds["scikit-learn"] = seconds_of(partial(peer.fit, X, y))
    row.notes = {"Loss": f"{ours.loss_:.3f}", "Peer's loss": f"{peer.loss_:.3f}"}
    row.failure = unless(row.ratio >= 10, "10x")
    return row


@contextmanager
def two_workers(**options: Any) -> Iterator[Client]:
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def in_blocks(X: np.ndarray) -> da.Array:
    """Hand the rows to the workers."""
    blocks = Client.current().scatter(np.array_split(X, 12))
    shape = (len(X) // 12, X.shape[1])
    return da.concatenate([da.from_delayed(block, shape, X.dtype) for block in blocks])


def fashion_on_dask(sort: bool) -> Row:
    X, X_test, y, y_test = fashion_mnist()
    order = np.argsort(y, kind="stable") if sort else np.arange(len(y))
    model = MLPClassifier((256, 128), batch_norm=True, dropout=0.2, learning_rate="cosine")
    alone = clone(model.set_params(max_iter=10, random_state=0)).fit(X, y).score(X_test, y_test)
    with two_workers():
        blocks = in_blocks(X[order])
        variances = distributed.fit(PCA(), blocks).explained_variance_
        seconds = seconds_of(partial(distributed.fit, model, blocks, y[order]))
    error = np.abs(variances / PCA().fit(X).explained_variance_ - 1).max()
    accuracy = model.score(X_test, y_test)
    notes = {"Accuracy": f"{accuracy:.4f}", "One machine's": f"{alone:.4f}"}
    notes["PCA's largest relative difference"] = f"{error:.1e}"
    holds = error <= 1e-4 and accuracy >= alone - 0.01
    return Row({OURS: seconds}, notes, unless(holds, "1e-4 and one point"))


def noisy_rows(y: np.ndarray, width: int, block_id: tuple[int, ...] = (1, 1)) -> np.ndarray:
    X = np.random.default_rng(block_id).random((len(y), width), np.float32)
    X[:, 0] += y
    return X


def beyond_memory(limit: int) -> Row:
    """Four times the memory of both workers, under Dask's default thresholds."""
    rows, width = 8 * limit // (4 * 500), 500
    y = da.arange(rows, chunks=6250) >= rows // 2  # sorted by class
    X = y.map_blocks(noisy_rows, width, new_axis=1, chunks=(y.chunks[0], width), dtype=np.float32)
    model = MLPClassifier((16,), max_iter=1, random_state=0)
    with two_workers(memory_limit=limit) as client:
        workers, start = set(client.nthreads()), time.process_time()
        seconds = seconds_of(partial(distributed.fit, model, X, y))
        cpu = time.process_time() - start + sum(client.run(time.process_time).values())
        lost = len(workers - set(client.nthreads()))
        peaks = client.run(lambda dask_worker: max(dask_worker.monitor.quantities["memory"]))
    y_test = np.arange(10_000) % 2 == 0
    accuracy = model.score(noisy_rows(y_test, width), y_test)
    notes = {"Data": f"{X.nbytes / 1e9:.1f} GB", "Workers lost": str(lost)}
    notes |= {
        "Largest worker": f"{max(peaks.values()) / 1e6:.0f} MB",
        "CPU time": duration(cpu),
        "Accuracy": f"{accuracy:.3f}",
    }
    return Row(
        {OURS: seconds}, notes, unless(accuracy > 0.95 and not lost, "0.95, with no worker lost")
    )


def killed_worker() -> Row:
    X = da.random.default_rng(0).standard_normal((200_000, 100), chunks=(20_000, 100))
    y = X[:, :4].argmax(axis=1)
    whole = MLPClassifier(dropout=0.1, max_iter=8, random_state=0)
    impatient = {"distributed.comm.timeouts.connect": "2s"}  # with the killed worker
    with dask.config.set(impatient), two_workers() as client:
        distributed.fit(clone(whole).set_params(max_iter=1), X, y)  # the workers' imports
        undisturbed = seconds_of(partial(distributed.fit, whole, X, y))
        address, pid = client.run(os.getpid).popitem()
        threading.Timer(undisturbed / 2, os.kill, (pid, signal.SIGKILL)).start()
        seconds = seconds_of(partial(distributed.fit, hurt := clone(whole), X, y))
        lost = address not in client.nthreads()
    same = all(map(np.array_equal, whole.coefs_, hurt.coefs_))
    notes = {"Undisturbed": duration(undisturbed), "Workers lost": str(int(lost))}
    notes["Same bits"] = "yes" if same else "no"
    return Row({OURS: seconds}, notes, unless(same and lost, "the same result"))


def per_round(model: MLPClassifier, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Seconds and bytes: medians over epochs of 8 rounds, which the schedule's calls mark."""
    marks = []

    def rate(epoch: int) -> float:
        marks.append(
            (time.perf_counter(), psutil.net_io_counters(pernic=True)[LOOPBACK].bytes_sent)
        )
        return 0.001

    distributed.fit(clone(model).set_params(learning_rate=rate, max_iter=4), in_blocks(X), y)
    return np.median(np.diff(marks, axis=0), axis=0) / 8


def cost_of_a_round(layers: tuple[int, ...]) -> Row:
    """docs/scaling.md's formulas, whose constants come from other jobs, beside a measurement."""
    X, _, y, _ = fashion_mnist()
    model = MLPClassifier(layers, solver="sgd", random_state=0)
    shard = len(X) // 16
    with threadpool_limits(1):
        fit = partial(model.partial_fit, X[:shard], y[:shard], classes=range(10))
        training = alternate({OURS: fit})[OURS]
    state = 2 * sum(array.nbytes for array in model.coefs_ + model.intercepts_)

    with two_workers() as client:
        latency, _ = per_round(MLPClassifier((1,), batch_size=8), *classification(600, 2, 2))
        payload = gaussian(2_000_000)
        echo = alternate({OURS: lambda: client.submit(np.negative, payload, pure=False).result()})
        bandwidth = 4 * payload.nbytes / echo[OURS]  # each way is two hops
        seconds, sent = per_round(model, X, y)
    hops = 2 * (2 + 1)
    notes = {"Formula": duration(latency + training + hops * state / bandwidth)}
    notes |= {"L": duration(latency), "T": duration(training), "B": f"{bandwidth / 1e9:.2f} GB/s"}
    notes |= {"S": f"{state / 1e6:.2f} MB", "Sent": f"{sent / 1e6:.1f} MB"}
    notes["Sent, by formula"] = f"{hops * state / 1e6:.1f} MB"
    return Row({OURS: seconds}, notes)


TABLES = {
    "Hogwild, 5 epochs on two threads": {
        f"batches of {size}": partial(hogwild_threads, size) for size in (200, 32)
    },
    "Hogwild, one epoch": {"batches of 200": hogwild_beside_scikit_learn},
    "Fashion-MNIST on Dask, 10 epochs": {
        "shuffled": partial(fashion_on_dask, False),
        "sorted": partial(fashion_on_dask, True),
    },
    "Dask under strain": {
        "worker processes of 600 MB": partial(beyond_memory, 600_000_000),
        "killed worker": killed_worker,
    },
    "A round of local SGD": {
        "784-256-128-10": partial(cost_of_a_round, (256, 128)),
        "784-1024-1024-10": partial(cost_of_a_round, (1024, 1024)),
    },
}
