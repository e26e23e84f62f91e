"""How far apart two cores are. A virtual machine's host may move them at any time."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path

from bench.compare import RESULTS

FAR = 120e-9  # seconds for a cache line's trip


@cache
def compiled(name: str) -> ctypes.CDLL:
    """A C file of this folder."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    source, library = Path(__file__).with_name(name), RESULTS.resolve() / f"{name}.so"
    flags = ["-O3", "-march=native", "-shared", "-fPIC", "-Isrc/fastnn/_core/runtime"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(library)


def line_trip() -> float:
    """The seconds that a cache line takes from one core to another. Both must be idle."""
    function = compiled("line_trip.c").line_trip
    function.restype = ctypes.c_double
    return 1e-9 * function()


def state_of(trips: list[float]) -> str:
    far = sum(trip > FAR for trip in trips) / len(trips)
    return {0: "near", 1: "far"}.get(far, f"{far:.0%} far")
