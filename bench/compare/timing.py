"""The timing method that every section shares."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from bench.compare import cores
from fastnn._core.runtime import team

OURS = "fastnn"
MIXED = "fastnn, mixed"  # a second contender of ours, with precision="mixed"
THREADS = team.max_threads()  # every contender gets as many; OMP_NUM_THREADS changes it
ROUNDS = 3
# A peer within these factors of the fastest goes on after the first round, and to the final ones.
NOT_HOPELESS, NEAR_FASTEST = 2, 1.3
NAP_SECONDS, MOST_NAPS = 0.025, 12
TURN_SECONDS = 0.05
LONG_SECONDS = 0.3

Call = Callable[[], Any]


@dataclass
class Row:
    """One case's result: seconds by contender, further columns, and the limit it broke, if any."""

    seconds: dict[str, float] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    failure: str = ""

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        return self.speed_up(OURS)

    def speed_up(self, name: str) -> float | None:
        peers = peers_of(self.seconds)
        return min(peers.values()) / self.seconds[name] if peers and name in self.seconds else None


def peers_of(seconds: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in seconds.items() if name not in (OURS, MIXED)}


def race(
    ours: Call, peers: Mapping[str, Call], check: Callable[[Any], object], finals: int = 0
) -> Row:
    """Time `ours` beside `peers`. `check` gets our first result, and raises if it is wrong.

    Each contender's first call is left out, and with it all compilation. `finals` more rounds, of
    fastnn and the fastest peers alone, steady the ratio.
    """
    check(ours())
    for peer in peers.values():
        peer()
    calls = {OURS: ours, **peers}
    times: dict[str, list[float]] = {name: [] for name in calls}
    trips: list[float] = []

    def play(rounds: int, names: list[str]) -> None:
        for name in names * rounds:
            rest()
            if team.max_threads() > 1:
                trips.append(cores.line_trip())
            times[name].append(turn(calls[name]))

    def within(factor: float) -> list[str]:
        rivals = peers_of(medians(times))
        return [name for name in calls if rivals.get(name, 0) < factor * min(rivals.values())]

    play(1, list(calls))
    for _ in range(ROUNDS - 1):
        play(1, within(NOT_HOPELESS))
    play(finals, within(NEAR_FASTEST))
    return Row(medians(times), {"Cores": cores.state_of(trips)} if trips else {})


def alternate(calls: Mapping[str, Call]) -> dict[str, float]:
    """The median seconds of each call, over rounds in which they all take turns."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for name in list(calls) * ROUNDS:
        rest()
        times[name].append(turn(calls[name]))
    return medians(times)


def medians(times: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: median(own) for name, own in times.items()}


def rest() -> None:
    """Wait until the process is idle. A pool's threads spin after their work, and slow the next."""
    for _ in range(MOST_NAPS):
        start = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - start < NAP_SECONDS / 20:
            return


def turn(call: Call) -> float:
    """The seconds of one call. A short one is repeated, and gives its median."""
    seconds: list[float] = []
    sum_seconds = 0.0
    # Three calls if they are not long: a virtual machine can be slow to supply the first's pages.
    while sum_seconds < (TURN_SECONDS if len(seconds) >= 3 else LONG_SECONDS):
        seconds.append(seconds_of(call))
        sum_seconds += seconds[-1]
    return median(seconds)


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
