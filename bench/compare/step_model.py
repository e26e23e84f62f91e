"""A model of a training step on more threads than this machine has.

    time = one thread's time * the busiest thread's share of the work
           + the bytes that it receives from other cores * a cost for each byte
           + barriers * a cache line's trip * (1 + log2(threads))

The core says how it would divide the step. The cost of a byte is fitted to timings of two threads.
The model leaves out memory bandwidth, and takes every pair of cores to be equally far apart.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyximport

from bench.compare import RESULTS
from fastnn._core.nn.network import NetworkView

pyximport.install(build_dir=str(RESULTS.resolve() / "pyximport"), language_level=3)


class Shape(NamedTuple):
    units: tuple[int, ...]
    batch: int
    batch_norm: bool = False

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.units))}{' BN' * self.batch_norm}, {self.batch}"


class Step(NamedTuple):
    share: float
    bytes: float
    barriers: int


def largest_share(count: int, parts: int) -> float:
    return math.ceil(count / parts) / count


def count_step(shape: Shape, threads: int) -> Step:
    from bench.compare.division import division  # compiled at its first use

    layers, rows = list(pairwise(shape.units)), shape.batch
    coefs = [np.empty(layer, np.float32) for layer in layers]
    network = NetworkView(coefs, [W[0] for W in coefs], [], "relu", "softmax_log")
    axis, subteams, groups, strips, owner_strips = division(network, rows, threads)
    members, groups = threads // subteams, groups if shape.batch_norm else rows
    others = subteams - (members == 1)  # whose sums a thread adds up
    work = whole = floats = 0.0
    barriers = 2 + shape.batch_norm + (axis == "features") + (axis is not None and members > 1)
    for i, ((n, u), c) in enumerate(zip(layers, strips, strict=True)):
        bands, passes = threads // c, 2 if i else 1  # of rows; forward, and backward
        own_rows, own_weights = largest_share(groups, bands) / c, largest_share(n, bands) / c
        if axis == "rows":  # all the weights, the other subteams' gradients, and the members' rows
            floats += n * u * (1 - 1 / threads + others / threads)
            floats += rows / subteams * (1 - 1 / members) * (u + n / members)
        elif axis == "features" and i == 0:  # as below within a subteam, and the others' sums
            sub_bands, part = members // owner_strips, n / subteams
            own_rows = largest_share(groups, sub_bands) / owner_strips / subteams
            floats += part * (u / owner_strips + rows / sub_bands) * (1 - 1 / sub_bands)
            floats += rows / sub_bands * part * (1 - 1 / owner_strips)
            floats += rows * u * (others / threads + (1 - 1 / threads) / owner_strips)
        else:  # its strip's weights and deltas, and some inputs, from the other bands of rows
            floats += (n * u / c + rows * u / c + rows * n / bands) * (1 - 1 / bands)
            floats += rows / bands * (n + u * (i > 0)) * (1 - 1 / c)  # its rows, from other strips
            if i and max(c, strips[i - 1]) > 1:  # the backward pass reads across the strips
                floats += n * u / strips[i - 1] * (1 - 1 / threads)
                barriers += 2
        if shape.batch_norm and i < len(layers) - 1 and bands > 1:
            floats += 8 * groups * u / c * (1 - 1 / bands)
            barriers += 2
        work += n * u * (passes * own_rows + own_weights)
        whole += n * u * (passes + 1)
    return Step(work / whole, 4 * floats, barriers) if threads > 1 else Step(1, 0, 0)


class Costs(NamedTuple):  # in seconds
    trip: float
    byte: float

    def seconds(self, shape: Shape, alone: float, threads: int) -> float:
        share, n_bytes, barriers = count_step(shape, threads)
        return alone * share + n_bytes * self.byte + barriers * self.trip * (1 + math.log2(threads))


def fit_costs(trip: float, timings: dict[Shape, tuple[float, float]]) -> Costs:
    """From each shape's seconds for a step on one thread and on two."""
    free = Costs(trip, 0)
    per_byte = [
        (two - free.seconds(shape, one, 2)) / count_step(shape, 2).bytes
        for shape, (one, two) in timings.items()
    ]
    return Costs(trip, float(np.median(per_byte)))
