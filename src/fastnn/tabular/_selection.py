"""The choice among candidates, from their outputs on held-out rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import huber
from sklearn.metrics import mean_tweedie_deviance

from fastnn._arrays import Array

Loss = Callable[[Array], float]  # of the outputs for the held-out rows

LEAST_PROBABILITY = 1e-4  # so that one row cannot decide
CLEARLY_WORSE = 1.01


def log_loss(weights: Array | None) -> Loss:
    """The outputs are the probabilities of the true classes."""
    return lambda outputs: float(
        np.average(-np.log(outputs.clip(LEAST_PROBABILITY)), None, weights)
    )


def regression_loss(network: Any, y: Array, weights: Array | None) -> Loss:
    """The loss that the network trains on. The outputs have shape (rows, targets or levels)."""
    y = y.reshape(len(y), -1)
    power = {"poisson": 1, "gamma": 2, "tweedie": network.tweedie_power}.get(network.loss)
    levels = np.asarray(network.quantile)

    def deviance(outputs: Array) -> float:
        return sum(
            mean_tweedie_deviance(truth, mean, sample_weight=weights, power=power)
            for truth, mean in zip(y.T, outputs.T.clip(1e-30), strict=True)
        )

    if power is not None:
        return deviance
    by_name: dict[str, Any] = {
        "squared_error": np.square,
        "absolute_error": np.abs,
        "huber": lambda errors: huber(network.huber_delta, errors),
        "quantile": lambda errors: errors * (levels - (errors < 0)),
    }
    of_errors = by_name[network.loss]
    return lambda outputs: float(np.average(of_errors(y - outputs).sum(axis=1), None, weights))


def picks(outputs: list[Array], loss: Loss, count: int) -> list[int]:
    """Pick, one at a time and repeats allowed, the candidate that gives the best average."""
    chosen: list[int] = []
    total = np.zeros_like(outputs[0])
    for size in range(1, count + 1):
        chosen.append(int(np.argmin([loss((total + each) / size) for each in outputs])))
        total += outputs[chosen[-1]]
    return chosen


def is_past_the_best(outputs: list[Array], loss: Loss, count: int) -> bool:
    """Whether the last candidate is worse than the best, and adds nothing to the average."""
    is_worse = loss(outputs[-1]) > CLEARLY_WORSE * min(map(loss, outputs))
    return is_worse and len(outputs) - 1 not in picks(outputs, loss, count)
