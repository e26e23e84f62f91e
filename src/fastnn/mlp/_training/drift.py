"""Warns when BatchNorm's batches are not alike, as in sorted rows or a stream in time order.

BatchNorm subtracts each batch's mean, so it cannot learn what tells the batches apart. That harms a
model only if y differs between them. Of y's variance over n rows in k batches, chance puts a share
of about (k - 1) / n between the batches.
"""

import numpy as np

from fastnn._common.warnings import warn
from fastnn._core.nn.units import summary_with
from fastnn.mlp._data.rows import Rows
from fastnn.mlp._scaling import COUNT, MEAN, SQUARES, ZEROS
from fastnn.mlp._training.engine import Engine

HARMFUL_SHARE = 0.1
CHANCE_FACTOR, CHANCE_MARGIN = 2, 30  # n times the share is far past chance above 2 k + 30
EVERY = 8  # of a stream's calls, only one in so many is looked at, since they can be very quick


def watch_for_drift(engine: Engine, rows: Rows) -> None:
    settings, state = engine.settings, engine.state
    is_due = (
        len(engine.history.losses) % EVERY == 0 if settings.incremental else not settings.shuffle
    )
    values = rows.targets.values if rows.train is None else rows.targets.values[rows.train]
    if not (is_due and len(values)) or state.drift == () or settings.loss.is_custom:
        return
    values = values.reshape(len(values), -1)
    # A call's shuffled batches are alike, so they count as one.
    starts = np.arange(0, len(values), len(values) if settings.shuffle else settings.batch_size)
    counts = np.diff(starts, append=len(values)).astype(float)
    means = np.add.reduceat(values, starts, dtype=float) / counts[:, None]

    empty = np.zeros((ZEROS + 1, values.shape[1]))
    empty[MEAN] = means[0]
    of_rows, of_means, n_batches = state.drift or (empty, empty, 0)
    of_rows, _ = summary_with(of_rows, values, None, False)
    of_means, _ = summary_with(of_means, means, counts, False)
    n_batches += len(starts)
    state.drift = of_rows, of_means, n_batches

    chance = (CHANCE_FACTOR * n_batches + CHANCE_MARGIN) / of_rows[COUNT, 0]
    if (of_means[SQUARES] > max(chance, HARMFUL_SHARE) * of_rows[SQUARES]).any():
        state.drift = ()
        warn(
            "The batches' means of y differ far more than chance allows, as if the rows were "
            "sorted or in time order. BatchNorm subtracts each batch's mean, and with it what "
            "tells the batches apart. Shuffle the rows (shuffle=True in fit), or drop batch_norm."
        )
