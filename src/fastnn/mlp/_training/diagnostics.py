"""Warnings about batches that will not train as the user expects."""

import numpy as np

from fastnn._warnings import warn
from fastnn.mlp._training.setup import Setup

SORTED_SHARE = 0.5  # of the targets' variance, that lies between batches
FEW_ROWS = 8  # a batch this small can hold one class by chance


def warn_of_batches(setup: Setup) -> None:
    settings, size = setup.settings, setup.batch_size
    if not isinstance(settings.batch_size, str) and settings.batch_size > size:
        warn(
            f"batch_size={settings.batch_size} is larger than the {size} training rows, and is "
            "clipped to them."
        )
    if settings.normalizes and not settings.shuffle and size >= FEW_ROWS:
        values = setup.feed.targets.values[setup.rows].reshape(len(setup.rows), -1)
        starts = np.arange(0, len(values), size)
        counts = np.diff(starts, append=len(values))[:, None]
        centred = values - values.mean(axis=0)
        between = (np.add.reduceat(centred, starts) ** 2 / counts).sum(axis=0)
        if (between > SORTED_SHARE * (centred**2).sum(axis=0)).any():
            warn(
                "The rows are sorted by y, and shuffle=False keeps them so. BatchNorm subtracts "
                "each batch's mean, and with it what tells the batches apart. Use shuffle=True."
            )
