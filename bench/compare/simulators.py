"""Noise-free simulators to fit surrogates to, each with the ranges of its inputs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fastnn._common.arrays import Array, Floats


class Simulator(NamedTuple):
    function: Callable[[Array], Array]  # takes a row for each input
    ranges: Sequence[tuple[float, float]]

    def sample(self, rows: int, test_rows: int) -> tuple[Floats, Floats, Floats, Floats]:
        """X, X_test, y and y_test: uniform inputs, with X and y standardised."""
        low, high = np.transpose(self.ranges)
        X = np.random.default_rng(0).uniform(low, high, (rows + test_rows, len(low)))
        X, y = (np.float32((a - a.mean(axis=0)) / a.std(axis=0)) for a in (X, self.function(X.T)))
        return X[:rows], X[rows:], y[:rows], y[rows:]


def borehole(x: Array) -> Array:
    """The flow of water through a borehole between two aquifers."""
    radius, influence, upper, upper_head, lower, lower_head, length, conductivity = x
    log = np.log(influence / radius)
    resistance = 1 + 2 * length * upper / (log * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (log * resistance)


def robot_arm(x: Array) -> Array:
    """The distance from the shoulder to the end of an arm, by its segments' lengths and angles."""
    return np.abs((x[:4] * np.exp(1j * x[4:].cumsum(axis=0))).sum(axis=0))


def black_scholes(x: Array) -> Array:
    """The price of a European call with a strike of 1."""
    spot, years, rate, volatility = x
    deviation = volatility * np.sqrt(years)
    d = (np.log(spot) + rate * years) / deviation + deviation / 2
    return spot * ndtr(d) - np.exp(-rate * years) * ndtr(d - deviation)


def piston(x: Array) -> Array:
    """The time of a piston's cycle."""
    mass, area, start, spring, pressure, ambient, filling = x
    force, gas = pressure * area + 19.62 * mass - spring * start / area, pressure * start / filling
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas * ambient) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas * ambient / volume**2))


def circuit(x: Array) -> Array:
    """The midpoint voltage of a push-pull circuit with no output transformer."""
    base_1, base_2, feedback, collector_1, collector_2, gain = x
    base, load = 12 * base_2 / (base_1 + base_2), gain * (collector_2 + 9)
    total = (base + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector_1
    return total / (load + feedback)


def wing_weight(x: Array) -> Array:
    """The weight of a light aircraft's wing."""
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = x
    cos = np.cos(np.radians(sweep))
    shape = (aspect / cos**2) ** 0.6 * taper**0.04 * (100 * thickness / cos) ** -0.3
    stress = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * stress + area * paint


def ishigami(x: Array) -> Array:
    return np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2


def friedman(x: Array) -> Array:
    """Five of its ten inputs have no effect."""
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


# fmt: off
TUNING = {
    "Borehole": Simulator(borehole, [
        (0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110), (63.1, 116), (700, 820),
        (1120, 1680), (9855, 12_045),
    ]),
    "Robot arm": Simulator(robot_arm, [(0, 1)] * 4 + [(0, 2 * np.pi)] * 4),
    "Black-Scholes": Simulator(black_scholes, [(0.5, 1.5), (0.1, 2), (0, 0.1), (0.1, 0.6)]),
}
UNSEEN = {  # chosen before any model was run on them, and never to be used for tuning
    "Piston": Simulator(piston, [
        (30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (90_000, 110_000), (290, 296),
        (340, 360),
    ]),
    "Circuit": Simulator(circuit, [
        (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300),
    ]),
    "Wing weight": Simulator(wing_weight, [
        (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6),
        (1700, 2500), (0.025, 0.08),
    ]),
    "Ishigami": Simulator(ishigami, [(-np.pi, np.pi)] * 3),
    "Friedman": Simulator(friedman, [(0, 1)] * 10),
}
# fmt: on
