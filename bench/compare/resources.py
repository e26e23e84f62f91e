"""Limits on memory, and on time with more rows or busy cores. Memory is read from Linux's /proc."""

import pickle
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import fastnn
from bench.benchmarks.data import classification, gaussian
from bench.compare.report import duration, durations
from bench.compare.sweep import FORMS
from bench.compare.timing import THREADS, Row, alternate

MB = 2**20
WORKSPACE = 64 * MB
ROW_BYTES = 32  # labels and indices
MOST_SLOWDOWN = 11  # for ten times the rows
MOST_CROWDING = 1.5  # the team's time over one thread's, when every core has other work
MOST_GROWTH = 1 * MB  # in 10,000 rounds, so about 100 bytes each


def mlp(**parameters: Any) -> fastnn.MLPClassifier:
    return fastnn.MLPClassifier((50, 30), max_iter=1, random_state=0, **parameters)


MODELS: dict[str, Callable[[], Any]] = {
    "StandardScaler": fastnn.StandardScaler,
    "MinMaxScaler": fastnn.MinMaxScaler,
    "PCA": partial(fastnn.PCA, 20, whiten=True),
    "ZCA": fastnn.ZCA,
    "MLP": partial(mlp, batch_norm=True, dropout=0.2),
    "MLP, early stopping": partial(mlp, early_stopping=True),
    "MLP, full batch": partial(mlp, batch_size="full"),
    "MLP, lbfgs": partial(mlp, solver="lbfgs"),
}


def inputs(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = gaussian(rows, 101)
    return X, X[:, :3].argmax(axis=1)


def output(model: Any, X: Any) -> np.ndarray:
    return model.transform(X) if hasattr(model, "transform") else model.predict_proba(X)


def resident(field: str) -> int:
    """Bytes now (VmRSS) or at the peak (VmHWM)."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def with_peak(call: Callable[[], Any]) -> tuple[Any, int]:
    """The call's result, and the most memory that it added."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    return call(), resident("VmHWM") - before


def in_new_process(case: Callable[..., Row], *arguments: object) -> Row:
    """Memory that earlier cases freed would be reused, and hide what this one needs."""
    silence = partial(warnings.simplefilter, "ignore", ConvergenceWarning)
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=silence) as pool:
        return pool.submit(case, *arguments).result()


def peak_memory(name: str, form: str) -> Row:
    X, y = inputs(1_000_003)
    return peaks_of(MODELS[name](), FORMS[form](X), y if name.startswith("MLP") else None)


def peaks_of(model: Any, X: Any, y: np.ndarray | None) -> Row:
    fit_peak = with_peak(lambda: model.fit(X, y))[1]
    result, use_peak = with_peak(lambda: output(model, X))
    allowance = 3 * len(pickle.dumps(model)) + WORKSPACE
    peaks = {
        "fit": (fit_peak, allowance + (0 if y is None else ROW_BYTES * len(y))),
        "transform or predict": (use_peak, allowance + result.nbytes),
    }
    notes = {step: f"{peak / MB:.0f} of {most / MB:.0f} MB" for step, (peak, most) in peaks.items()}
    over = [step for step, (peak, most) in peaks.items() if peak > most]
    return Row(notes=notes, failure=f"too much memory in {', '.join(over)}" if over else "")


def peak_memory_of_all_components(side: int) -> Row:
    return peaks_of(fastnn.PCA(whiten=True), gaussian(2 * side, side), None)


def tenfold_rows(name: str) -> Row:
    """One job on all the rows, beside the mean of ten jobs on a tenth each.

    So neither size finds its rows in a cache. There is no rest between rounds, and the first is
    shown apart: a virtual machine may hand pages that stay free for two seconds back to its host,
    and fetching them again takes thirty times as long as an ordinary page fault.
    """
    X, y = inputs(2_000_000)
    model = MODELS[name]()

    def seconds_for_each(parts: int) -> float:
        start = time.perf_counter()
        for rows, labels in zip(np.split(X, parts), np.split(y, parts), strict=True):
            output(model.fit(rows, labels), rows)
        return (time.perf_counter() - start) / parts

    first, *rounds = [(seconds_for_each(10), seconds_for_each(1)) for _ in range(6)]
    few, many = np.median(rounds, axis=0)
    notes = {
        "200,000 rows": duration(few),
        "2,000,000 rows": duration(many),
        "Growth": f"{many / few:.1f}x",
        "First call on 2,000,000": duration(first[1]),
    }
    return Row(notes=notes, failure=f"over {MOST_SLOWDOWN}x" if many > MOST_SLOWDOWN * few else "")


def busy_neighbours() -> Row:
    X, y = inputs(200_000)
    model = fastnn.MLPClassifier((256, 128), batch_norm=True, max_iter=1, random_state=0)

    def job(threads: int) -> None:
        with threadpool_limits(threads, "openmp"):
            model.fit(X, y)

    spin = [sys.executable, "-c", "import time\nwhile time.process_time() < 60: pass"]
    neighbours = [subprocess.Popen(spin) for _ in range(THREADS)]
    try:
        seconds = alternate({"One thread": partial(job, 1), "All threads": partial(job, THREADS)})
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
    alone, together = seconds.values()
    failure = f"over {MOST_CROWDING}x one thread" if together > MOST_CROWDING * alone else ""
    return Row(notes=durations(seconds), failure=failure)


def many_calls() -> Row:
    X, y = classification(64, 11, 3)

    def repeat(times: int) -> int:
        for _ in range(times):
            model = make_pipeline(fastnn.StandardScaler(), fastnn.PCA(5), MODELS["MLP"]())
            model.fit(X, y).predict_proba(X)
        return resident("VmRSS")

    settled = repeat(1000)
    growth = repeat(10_000) - settled
    failure = f"over {MOST_GROWTH / MB:g} MB" if growth > MOST_GROWTH else ""
    return Row(notes={"Growth": f"{growth / MB:.2f} MB"}, failure=failure)


MEMORY_CASES = [(name, "float32") for name in MODELS] + [
    (name, form) for name in ("PCA", "MLP") for form in ("pandas", "float16 memory map")
]
TABLES = {
    "Peak memory on 1,000,003×101, used and allowed": {
        f"{name}, {form}": partial(in_new_process, peak_memory, name, form)
        for name, form in MEMORY_CASES
    },
    "Peak memory of PCA with all components, used and allowed": {
        f"{2 * side}×{side}": partial(in_new_process, peak_memory_of_all_components, side)
        for side in (1100, 3000)
    },
    "Ten times the rows, fit and then transform or predict": {
        name: partial(tenfold_rows, name) for name in ("StandardScaler", "PCA", "MLP")
    },
    "Beside a busy program for each core": {"MLP, one epoch": busy_neighbours},
    "Memory after 10,000 fits and predictions": {
        "StandardScaler, PCA and MLP": partial(in_new_process, many_calls)
    },
}
