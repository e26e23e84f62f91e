"""The learning rate: its initial value, and how each schedule moves it from epoch to epoch."""

import math
from collections.abc import Callable

import numpy as np

from fastnn._common.losses import NotFiniteError
from fastnn._common.rules import real
from fastnn._core.nn.prediction import predict
from fastnn.mlp._data.feed import Batches, Feed
from fastnn.mlp._settings import Settings
from fastnn.mlp._training.engine import Engine
from fastnn.mlp._training.state import TrainingState
from fastnn.mlp._training.validation import Validation

SMALLEST_RATE = 1e-6
ADAPTIVE_DIVISOR = 5  # scikit-learn's
TRIAL_STEPS = 40  # of each rate
TRIAL_ROWS = 20_000
PROBE_ROWS = 256  # on which a trial's different answers are counted
LADDER = [2.0**-rung for rung in range(25)]
SETBACK = 0.2  # a trial's loss is worse than a lower rate's by this share, beyond noise
_RATE = real(0)


def next_rate(engine: Engine) -> float:
    """`partial_fit` counts epochs through the model's life, and `fit` from its own start."""
    settings, state, kind = engine.settings, engine.state, engine.settings.learning_rate
    if callable(kind):
        epoch = len(engine.history.losses) if settings.incremental else state.n_iter
        _RATE.check(rate := kind(epoch), "result", "learning_rate")
        return float(rate)
    if kind == "cosine":
        return state.initial_rate * ((1 + math.cos(math.pi * state.n_iter / settings.max_iter)) / 2)
    return state.initial_rate * (1 if kind == "constant" else state.rate_factor)


def advance(settings: Settings, state: TrainingState, has_gained: bool) -> bool:
    """Move the schedule on by an epoch, and say whether training is over."""
    kind, rate = settings.learning_rate, state.initial_rate * state.rate_factor
    state.stale_epochs = 0 if has_gained else state.stale_epochs + 1
    is_exhausted = state.stale_epochs > settings.n_iter_no_change
    if kind == "invscaling":
        state.rate_factor = (state.rows_seen + 1.0) ** -settings.power_t
    elif kind == "adaptive" and is_exhausted and rate > SMALLEST_RATE:
        state.rate_factor, state.stale_epochs = state.rate_factor / ADAPTIVE_DIVISOR, 0
        return False
    elif kind == "halving" and not has_gained:
        state.rate_factor /= 2
        if rate / 2 < SMALLEST_RATE:
            return True
    # These two plan their own end.
    return is_exhausted and (settings.early_stopping or kind not in ("cosine", "halving"))


def initial_rate(engine: Engine, feed: Feed) -> float:
    """For "auto", train briefly at each rate of a ladder, from the same weights and rows."""
    if engine.settings.learning_rate_init != "auto":
        return float(engine.settings.learning_rate_init)
    loss, weights, size = engine.settings.loss, engine.weights, feed.batch_size
    rng = np.random.default_rng(0)  # not the model's own: "auto" must equal the rate that it finds
    rows = rng.permutation(feed.all_rows())[: min(TRIAL_STEPS * size, TRIAL_ROWS)]
    if engine.settings.normalizes:  # BatchNorm cannot train on a tiny last batch
        size = min(size, len(rows))
        rows = rows[: len(rows) // size * size]
    (data, order), validate = feed.plain(rows), Validation(feed, rows)
    start, share = weights.slots[0].copy(), loss.reported_share(weights.units[-1])

    def count_answers() -> int:
        sample = np.arange(min(len(rows), PROBE_ROWS)) if order is None else order[:PROBE_ROWS]
        return len(np.unique(predict(engine.view, data, "logits", sample)[:, 0]))

    def loss_after_trial(rate: float) -> float:
        solver = engine.new_solver()
        try:
            for _ in range(max(1, TRIAL_STEPS // math.ceil(len(rows) / size))):
                loss_sum, _ = solver.train(feed, Batches(data, order, rows, size), rate)
            # An unstable run can end on a lucky step, so the way there counts too.
            total = validate(engine.view).loss + loss_sum / len(rows) * share
        except NotFiniteError:  # the user's loss function overflowed
            total = math.inf
        # Units that have died or saturated give many rows one answer, at a tolerable loss.
        stable = math.isfinite(total) and count_answers() >= answers / 4
        weights.slots[0], weights.slots[1:] = start, 0
        return total / 2 if stable else math.inf

    answers = count_answers()
    return largest_stable_rate(loss_after_trial, validate(engine.view).loss)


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
    best, half = len(losses) - 1, initial_loss - abs(initial_loss) / 2  # a loss may be negative
    for rung in reversed(range(best)):
        if losses[rung] > losses[best] + SETBACK * abs(losses[best]) and losses[best] < half:
            break
        if losses[rung] < losses[best]:
            best = rung
    if not math.isfinite(losses[best]):
        raise ValueError("learning_rate_init='auto' found no stable rate. Scale X and y.")
    return LADDER[best]
