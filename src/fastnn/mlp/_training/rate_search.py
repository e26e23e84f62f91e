"""The initial learning rate: the user's, or the largest that trains stably."""

import math
from collections.abc import Callable

import numpy as np

from fastnn._core.nn.prediction import predict
from fastnn.mlp._settings import DEFAULT_RATE
from fastnn.mlp._training.setup import Setup
from fastnn.mlp._training.validation import evaluate

TRIAL_STEPS = 40  # of each rate
TRIAL_ROWS = 20_000
LADDER = [2.0**-rung for rung in range(25)]
SETBACK = 1.2  # a trial's loss over that of a lower rate, beyond noise


def initial_rate(setup: Setup) -> float:
    rate = setup.settings.learning_rate_init
    if rate == DEFAULT_RATE:
        rate = setup.solver.default_rate
    if rate != "auto":
        return float(rate)
    return setup.start.initial_rate or _find_rate(setup)


def _find_rate(setup: Setup) -> float:
    """Train briefly at each rate of a ladder, from the same weights and on the same rows."""
    loss, weights, size = setup.settings.loss, setup.weights, setup.batch_size
    rng = np.random.default_rng(0)  # not the model's stream: "auto" must equal the rate it finds
    rows, sample_weights = setup.rows, setup.feed.targets.weights
    if sample_weights is not None:
        rows = rows[sample_weights[rows] > 0]
        if not len(rows):
            raise ValueError("learning_rate_init='auto' needs a sample weight that is not zero.")
    rows = rng.permutation(rows)[: min(TRIAL_STEPS * size, TRIAL_ROWS)]
    (data, order), targets = setup.feed.plain(rows), setup.feed.targets.take(rows)
    start, share = weights.slots[0].copy(), loss.reported_share(weights.units[-1])

    def present_loss() -> float:
        return evaluate(setup.network, loss, [(data, order)], targets).loss

    def count_answers() -> int:
        sample = np.arange(min(len(rows), 256)) if order is None else order[:256]
        return len(np.unique(predict(setup.network, data, "logits", sample)[:, 0]))

    def loss_after_trial(rate: float) -> float:
        solver = setup.new_solver()
        for _ in range(max(1, TRIAL_STEPS // math.ceil(len(rows) / size))):
            last_loss = solver.train(data, order, rows, rate)[0] / len(rows) * share
        # An unstable run can end on a lucky step, so the way there counts too.
        total = present_loss() + last_loss
        # Units that have died or saturated give many rows one answer, at a tolerable loss.
        stable = math.isfinite(total) and count_answers() >= answers / 4
        weights.slots[0], weights.slots[1:] = start, 0
        return total / 2 if stable else math.inf

    answers = count_answers()
    return largest_stable_rate(loss_after_trial, present_loss())


def largest_stable_rate(loss_after_trial: Callable[[float], float], initial_loss: float) -> float:
    """Go down a halving ladder until training is merely slow, then up while the loss falls.

    A rate far too high can reach a low loss by luck, so once the loss has halved, nothing above a
    setback counts.
    """
    losses: list[float] = []
    for rate in LADDER:
        losses.append(loss_after_trial(rate))
        last, halfway = losses[-4:], (min(losses) + initial_loss) / 2
        if len(last) == 4 and last == sorted(last) and halfway < last[3] < initial_loss:
            break
    best = len(losses) - 1
    for rung in reversed(range(best)):
        if losses[rung] > SETBACK * losses[best] and losses[best] < initial_loss / 2:
            break
        if losses[rung] < losses[best]:
            best = rung
    if not math.isfinite(losses[best]):
        raise ValueError("learning_rate_init='auto' found no stable rate. Scale X and y.")
    return LADDER[best]
