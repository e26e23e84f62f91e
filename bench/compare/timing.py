"""The timing method that every section shares."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from fastnn._core.runtime import team

OURS = "fastnn"
MIXED = "fastnn, mixed"  # a second contender of ours, with precision="mixed"
THREADS = team.max_threads()  # every contender gets as many; OMP_NUM_THREADS changes it
ROUNDS = 3
NEAR_FASTEST = 1.3  # a peer within this factor of the fastest goes on to the final rounds
IDLE_SECONDS = 0.3  # a pool's threads spin after their work, which would slow the next contender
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

    Each contender's first call is left out, and with it all compilation.
    """
    check(ours())
    for peer in peers.values():
        peer()
    return Row(alternate({OURS: ours, **peers}, finals))


def alternate(calls: Mapping[str, Call], finals: int = 0) -> dict[str, float]:
    """The median seconds of each call, over rounds in which they take turns.

    `finals` more rounds, of fastnn and the fastest peers alone, steady the ratio.
    """
    seconds: dict[str, list[float]] = {name: [] for name in calls}

    def play(names: list[str], rounds: int) -> dict[str, float]:
        for name in names * rounds:
            seconds[name].append(turn(calls[name]))
        return {name: median(times) for name, times in seconds.items()}

    peers = peers_of(play(list(calls), ROUNDS))
    slow = [name for name, value in peers.items() if value >= NEAR_FASTEST * min(peers.values())]
    return play([name for name in calls if name not in slow], finals)


def turn(call: Call) -> float:
    """The seconds of one call, after a rest. A short one is repeated, and gives its median."""
    time.sleep(IDLE_SECONDS)
    seconds: list[float] = []
    sum_seconds = 0.0
    # Three calls if they are not long: a virtual machine can be slow to supply the first's pages.
    while sum_seconds < (TURN_SECONDS if len(seconds) >= 3 else LONG_SECONDS):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
        sum_seconds += seconds[-1]
    return median(seconds)
