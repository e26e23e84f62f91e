"""Initial weights. Each function returns a float32 array of shape ``(fan_in, fan_out)``.

Pass one to an MLP's ``init`` by name, or as a callable such as ``partial(gaussian, std=0.1)``.
`seed` is an int, None, or a NumPy Generator, which is advanced.
"""

import numpy as np

from fastnn._common.arrays import Floats, Seed
from fastnn._common.rules import SEED, integer, real

__all__ = ["gaussian", "he", "lecun", "sparse", "xavier"]

_LARGEST = 1e36  # of a mean or a deviation, so that no draw overflows float32


def gaussian(
    fan_in: int, fan_out: int, *, mean: float = 0.0, std: float = 0.01, seed: Seed = None
) -> Floats:
    """Draw Gaussian weights whose deviation does not depend on the layer's size.

    Examples
    --------
    >>> round(float(gaussian(300, 200, seed=0).std()), 3)
    0.01
    """
    rng = _generator(fan_in, fan_out, seed, "gaussian")
    real(-_LARGEST, _LARGEST).check(mean, "mean", "gaussian")
    real(0, _LARGEST).check(std, "std", "gaussian")
    return rng.standard_normal((fan_in, fan_out), np.float32) * float(std) + float(mean)


def lecun(fan_in: int, fan_out: int, *, seed: Seed = None) -> Floats:
    """Draw Gaussian weights of variance 1 / fan_in: the 1/√n rule.

    Examples
    --------
    >>> round(float(lecun(100, 500, seed=0).std()), 2)
    0.1
    """
    rng = _generator(fan_in, fan_out, seed, "lecun")
    return gaussian(fan_in, fan_out, std=(1 / fan_in) ** 0.5, seed=rng)


def he(fan_in: int, fan_out: int, *, seed: Seed = None) -> Floats:
    """Draw Gaussian weights of variance 2 / fan_in, which keeps a signal's size through ReLUs.

    Examples
    --------
    >>> round(float(he(200, 500, seed=0).std()), 2)
    0.1
    """
    rng = _generator(fan_in, fan_out, seed, "he")
    return gaussian(fan_in, fan_out, std=(2 / fan_in) ** 0.5, seed=rng)


def xavier(fan_in: int, fan_out: int, *, seed: Seed = None) -> Floats:
    """Draw uniform weights of variance 2 / (fan_in + fan_out).

    Examples
    --------
    >>> round(float(xavier(400, 200, seed=0).max()), 2)
    0.1
    """
    rng = _generator(fan_in, fan_out, seed, "xavier")
    bound = (6 / (int(fan_in) + int(fan_out))) ** 0.5
    return rng.uniform(-bound, bound, (fan_in, fan_out)).astype(np.float32)


def sparse(
    fan_in: int, fan_out: int, *, connections: int = 10, std: float = 0.01, seed: Seed = None
) -> Floats:
    """Give each unit `connections` Gaussian weights (at most `fan_in`), and zeros elsewhere.

    Examples
    --------
    >>> np.count_nonzero(sparse(50, 3, seed=0), axis=0).tolist()
    [10, 10, 10]
    """
    rng = _generator(fan_in, fan_out, seed, "sparse")
    integer(1).check(connections, "connections", "sparse")
    values = gaussian(min(connections, fan_in), fan_out, std=std, seed=rng)
    weights = np.zeros((fan_in, fan_out), np.float32)
    for unit in range(fan_out):
        weights[rng.choice(fan_in, len(values), replace=False), unit] = values[:, unit]
    return weights


def _generator(fan_in: int, fan_out: int, seed: Seed, owner: str) -> np.random.Generator:
    integer(1).check(fan_in, "fan_in", owner)
    integer(1).check(fan_out, "fan_out", owner)
    SEED.check(seed, "seed", owner)
    return np.random.default_rng(seed)
