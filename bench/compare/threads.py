"""Two threads over one, by how far apart their cores are; more threads; and fits side by side."""

import math
import random
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
from joblib import parallel_config
from sklearn.model_selection import GridSearchCV
from threadpoolctl import ThreadpoolController

from bench.benchmarks.data import classification
from bench.compare import cores
from bench.compare.cores import FAR
from bench.compare.inputs import inputs
from bench.compare.report import duration, durations
from bench.compare.step_model import Costs, Shape, fit_costs
from bench.compare.timing import THREADS, Row, alternate
from fastnn import MLPClassifier, tabular_pipeline
from fastnn._core.runtime import team

TUNED_ON = [
    Shape((784, 100, 10), 200),
    Shape((784, 256, 128, 10), 128, True),
    Shape((128, 256, 128, 10), 128, True),
    Shape((54, 128, 64, 7), 128, True),
    Shape((54, 100, 7), 200),
    Shape((20, 100, 100, 3), 64),
    Shape((384, 256, 20), 200),
]
HELD_OUT = [
    Shape((1536, 128, 5), 128),
    Shape((200, 400, 200, 12), 256),
    Shape((90, 192, 192, 4), 256, True),
    Shape((30, 64, 32, 3), 512),
    Shape((640, 640, 320, 40), 100, True),
]
STATES = ("near", "far")
SECONDS = 120  # of rounds: a host may leave two cores in one state for minutes
MULTIPLY_ADDS = 1.5e9  # in a fit's forward passes
LEAST_GAIN = 0.97
MOST_SLOWDOWN = 1.2  # with more threads than cores

OPENMP = ThreadpoolController().select(user_api="openmp")


class Round(NamedTuple):  # in seconds; the last three are for a step
    trip: float
    one: float
    two: float  # as many of two threads as fastnn finds to pay
    both: float  # whether they pay or not


def line_trip() -> float:
    time.sleep(0.01)  # until the team stops spinning
    return cores.line_trip()


@cache
def fit_of(shape: Shape) -> Callable[[], float]:
    """A call that fits for two epochs, and returns a step's seconds, without the set-up."""
    units, batch, batch_norm = shape
    steps = min(int(MULTIPLY_ADDS / sum(a * b for a, b in pairwise(units))), 60_000) // batch
    X, y = inputs(units, steps * batch)
    model = MLPClassifier(units[1:-1], batch_size=batch, batch_norm=batch_norm, max_iter=2)

    def fit() -> float:
        starts: list[float] = []
        model.set_params(learning_rate=lambda _: starts.append(time.perf_counter()) or 1e-3)
        model.set_params(random_state=0).fit(X, y)
        return (time.perf_counter() - starts[0]) / (2 * steps)

    fit()
    return fit


def play_round(shape: Shape) -> Round | None:
    """None if the cores moved meanwhile."""
    fit, seconds, before = fit_of(shape), {}, line_trip()
    for name in random.sample(["one", "two", "both"], 3):
        team.measure_only(name == "both")
        with OPENMP.limit(limits=1 if name == "one" else 2):
            seconds[name] = fit()
    team.measure_only(0)
    after = line_trip()
    return Round((before + after) / 2, **seconds) if (before > FAR) == (after > FAR) else None


@cache
def all_rounds() -> list[tuple[Shape, Round]]:
    rounds, end = [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        rounds += [(shape, one) for shape in TUNED_ON + HELD_OUT if (one := play_round(shape))]
    return rounds


def rounds_of(shape: Shape, state: str) -> list[Round]:
    return [r for own, r in all_rounds() if own == shape and STATES[r.trip > FAR] == state]


def gain(shape: Shape, state: str, team: str = "two") -> float:
    """NaN if the cores were never in that state."""
    return median([r.one / getattr(r, team) for r in rounds_of(shape, state)] or [math.nan])


def alone(shape: Shape) -> float:
    return median(r.one for own, r in all_rounds() if own == shape)


def text(ratio: float, digits: int = 2) -> str:
    return "not seen" if math.isnan(ratio) else f"{ratio:.{digits}f}"


def gains(shapes: list[Shape]) -> Row:
    ratios = {state: geometric_mean(gain(shape, state) for shape in shapes) for state in STATES}
    notes = {"One thread's step": duration(alone(shapes[0])) if len(shapes) == 1 else ""}
    notes |= {state.title(): text(ratio) for state, ratio in ratios.items()}
    loses = any(ratio < LEAST_GAIN for ratio in ratios.values())
    return Row(notes=notes, failure=f"under {LEAST_GAIN} of one thread" if loses else "")


@cache
def costs_of(state: str) -> Costs:
    seen = [shape for shape in TUNED_ON if rounds_of(shape, state)]
    if not seen:
        return Costs(math.nan, math.nan)
    timings = {shape: (alone(shape), alone(shape) / gain(shape, state, "both")) for shape in seen}
    return fit_costs(median(r.trip for shape in seen for r in rounds_of(shape, state)), timings)


def modelled_gain(shape: Shape, state: str, threads: int) -> float:
    return alone(shape) / costs_of(state).seconds(shape, alone(shape), threads)


def model_check(shape: Shape) -> Row:
    notes = {}
    for state in STATES:
        notes[f"{state.title()}, measured"] = text(gain(shape, state, "both"))
        notes[f"{state.title()}, model"] = text(modelled_gain(shape, state, 2))
    return Row(notes=notes)


def model_costs(state: str) -> Row:
    trip, byte = costs_of(state)
    if math.isnan(trip):
        return Row(notes={"A line's trip": text(trip)})
    return Row(notes={"A line's trip": f"{trip * 1e9:.0f} ns", "64 bytes": f"{byte * 64e9:.0f} ns"})


def predictions(shape: Shape) -> Row:
    """The best size within each count, which is the one that fastnn would keep."""

    def best(state: str, level: int) -> str:
        gains = [modelled_gain(shape, state, 2**i) for i in range(level + 1)]
        return text(np.max(gains), 1)

    return Row(notes={str(2**i): " / ".join(best(s, i) for s in STATES) for i in range(2, 7)})


def on_threads(threads: int, call: Callable[[], object]) -> None:
    with OPENMP.limit(limits=threads):
        call()


def more_threads_than_cores(shape: Shape) -> Row:
    counts = (THREADS, THREADS + 1, 4 * THREADS, 32 * THREADS)
    seconds = alternate({f"{n} threads": partial(on_threads, n, fit_of(shape)) for n in counts})
    matched, *more = seconds.values()
    failure = f"over {MOST_SLOWDOWN}x" if max(more) > MOST_SLOWDOWN * matched else ""
    return Row(notes=durations(seconds), failure=failure)


def side_by_side(backend: str | None) -> Row:
    X, y = classification(6000, 40, 5)

    def job(threads: int) -> None:
        if backend is None:
            return on_threads(
                threads, partial(tabular_pipeline("classifier").fit, X[:1500], y[:1500])
            )
        model = MLPClassifier((128, 64), learning_rate="cosine", max_iter=10)
        search = GridSearchCV(model, {"alpha": [0, 0.1]}, cv=4, refit=False, n_jobs=threads)
        with parallel_config(backend):
            return on_threads(threads, partial(search.fit, X, y))

    job(THREADS)
    one, many = alternate({str(n): partial(job, n) for n in (1, THREADS)}).values()
    notes = {"One core": duration(one), "All cores": duration(many), "Gain": text(one / many)}
    return Row(notes=notes, failure="no gain" if LEAST_GAIN * many > one else "")


def by_shape(case: Callable[[Shape], Row], shapes: list[Shape]) -> dict[str, Callable[[], Row]]:
    return {str(shape): partial(case, shape) for shape in shapes}


def gain_table(shapes: list[Shape]) -> dict[str, Callable[[], Row]]:
    return by_shape(lambda shape: gains([shape]), shapes) | {"Mean": partial(gains, shapes)}


TABLES = {
    "Two threads over one": gain_table(TUNED_ON),
    "Two threads over one, on shapes that nothing was tuned on": gain_table(HELD_OUT),
    "The model's costs": {state.title(): partial(model_costs, state) for state in STATES},
    "The model, beside two threads that always share": by_shape(model_check, TUNED_ON + HELD_OUT),
    "Predicted gain by threads, near / far": by_shape(predictions, TUNED_ON + HELD_OUT),
    "More threads than cores": by_shape(more_threads_than_cores, [TUNED_ON[0], TUNED_ON[3]]),
    "Small networks side by side": {
        "`tabular_pipeline`": partial(side_by_side, None),
        "`GridSearchCV`, processes": partial(side_by_side, "loky"),
        "`GridSearchCV`, threads": partial(side_by_side, "threading"),
    },
}
