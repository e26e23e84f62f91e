"""Runs one call's epochs at their learning rates, or L-BFGS's iterations, and records them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastnn._common.losses import Evaluation, NotFiniteError, Score
from fastnn._common.progress import ProgressBar
from fastnn._common.rules import real
from fastnn._common.warnings import warn
from fastnn._core.nn.network import Network
from fastnn._core.nn.prediction import predict
from fastnn._core.nn.standardize import is_finite
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import LBFGS
from fastnn.mlp._training.engine import Backup, Engine
from fastnn.mlp._training.state import TrainingState
from fastnn.mlp._training.validation import EarlyStopping, Validation
from fastnn.mlp._weights import LARGE, copies, load

RUNAWAY = 1e4  # a loss so many times the targets' size, with a weight this large, has diverged
SORTED_SHARE = 0.5  # of the targets' variance, that lies between batches
FEW_ROWS = 8  # a batch this small can hold one class by chance
SMALLEST_RATE = 1e-6
TRIAL_STEPS = 40  # of each rate
TRIAL_ROWS = 20_000
LADDER = [2.0**-rung for rung in range(25)]
SETBACK = 0.2  # a trial's loss is worse than a lower rate's by this share, beyond noise
_RATE = real(0)


class Hooks(NamedTuple):
    """How training reaches what lies outside the engine."""

    validate: Callable[[Network], Evaluation] | None = None
    score: Callable[[], float] | None = None  # by `scoring`, which needs a whole estimator
    after_epoch: Callable[[], bool] | None = None  # true to stop
    train_epoch: Callable[[Feed, float], float] | None = None  # for rows that lie elsewhere


def train(engine: Engine, feed: Feed, hooks: Hooks) -> None:
    """After Ctrl-C, `fit` keeps the epochs so far. With none, or in `partial_fit`, it is raised."""
    settings, state, history = engine.settings, engine.state, engine.history
    if not feed.n_rows:
        return
    if settings.warns_of_size or not settings.shuffle:
        _warn_of_batches(feed)
    if not state.initial_rate and engine.solver.takes_batches:
        state.initial_rate = initial_rate(engine, feed)
    if settings.incremental:
        run_epoch(engine, feed, hooks)
        if hooks.after_epoch:
            hooks.after_epoch()
        return
    done_before = state.n_iter
    try:
        history.is_finished = state.is_done or state.n_iter >= settings.max_iter
        if not history.is_finished:
            with ProgressBar(settings, settings.max_iter - state.n_iter) as show:
                run = _run_epochs if engine.solver.takes_batches else _run_iterations
                history.is_finished = run(engine, feed, hooks, show)
    except KeyboardInterrupt as error:
        if state.n_iter == done_before or not is_finite(engine.weights.slots[0]):
            raise
        history.interrupt = error
    if (best := EarlyStopping(*state.early).arrays) is not None:
        state.latest = None if history.is_finished else copies(engine.weights.arrays)
        load(engine.weights.arrays, best)


def _run_epochs(engine: Engine, feed: Feed, hooks: Hooks, show: Callable[[float], None]) -> bool:
    """Say whether the fit has come to its end, rather than been stopped by a hook."""
    settings, state = engine.settings, engine.state
    # On sparse rows, a very large network's epoch can take less time than its backup.
    backs_up = not (feed.source.is_sparse and engine.weights.slots.size > LARGE)
    for epoch in range(settings.max_iter - state.n_iter):
        backup = Backup(engine) if backs_up and epoch else None
        try:
            state.is_done = run_epoch(engine, feed, hooks)
        except KeyboardInterrupt:
            if backup is not None:
                backup.restore()
            raise
        show(engine.history.curves[0][-1])
        is_stopped = bool(hooks.after_epoch and hooks.after_epoch())
        if state.is_done and settings.verbose:
            print(f"No gain of tol={settings.tol:f} for {state.stale_epochs} epochs. Stopping.")
        if state.is_done or is_stopped:
            return state.is_done or state.n_iter == settings.max_iter
    if settings.learning_rate != "cosine":
        warn(
            f"Stochastic Optimizer: Maximum iterations ({settings.max_iter}) reached before the "
            "loss converged.",
            ConvergenceWarning,
        )
    return True


def _run_iterations(
    engine: Engine, feed: Feed, hooks: Hooks, show: Callable[[float], None]
) -> bool:
    is_stopped, count = False, engine.settings.max_iter - engine.state.n_iter

    def after_iteration(loss: float) -> bool:
        nonlocal is_stopped
        _record(engine, loss, _evaluate(engine, hooks))
        show(loss)
        is_stopped = bool(hooks.after_epoch and hooks.after_epoch())
        return is_stopped

    assert isinstance(engine.solver, LBFGS)
    if hooks.validate and not engine.state.n_iter:  # it starts afresh, and so do its curves
        engine.history.curves[2:] = [], []
    engine.history.loss = engine.solver.minimize(feed, count, after_iteration)
    return not is_stopped


def run_epoch(engine: Engine, feed: Feed, hooks: Hooks) -> bool:
    """Train for an epoch, check and record it, and say whether training is over."""
    settings, state, history = engine.settings, engine.state, engine.history
    rate = next_rate(engine)
    loss = (hooks.train_epoch or engine.train_epoch)(feed, rate)
    evaluation = hooks.validate and _evaluate(engine, hooks)
    history.curves[0].append(loss)
    history.curves[1].append(rate)
    state.rows_seen += feed.n_rows
    if _has_diverged(engine, feed, loss) or (evaluation and math.isnan(evaluation.score.value)):
        _give_up(engine, evaluation)
        return True
    engine.note_steps()
    _record(engine, loss, evaluation)
    if evaluation and settings.early_stopping:
        early = EarlyStopping(*state.early)
        has_gained = early.gains(evaluation, settings)
        state.early = tuple(early.after(evaluation, settings, state.n_iter, engine.weights.arrays))
    else:
        has_gained = loss <= state.best_loss - settings.tol
        state.best_loss = min(state.best_loss, loss)
    return advance(settings, state, has_gained)


def _evaluate(engine: Engine, hooks: Hooks) -> Evaluation | None:
    if hooks.validate is None:
        return None
    evaluation, scoring = hooks.validate(engine.network), engine.settings.scoring
    if scoring is None or math.isnan(evaluation.loss):
        return evaluation
    score = -evaluation.loss if hooks.score is None else float(hooks.score())  # scoring="loss"
    if math.isnan(score):
        raise ValueError(f"scoring={scoring!r} gave NaN on the validation set.")
    return evaluation._replace(score=Score(score))


def _record(engine: Engine, loss: float | None, evaluation: Evaluation | None) -> None:
    settings, history = engine.settings, engine.history
    history.loss = loss
    engine.state.n_iter += 1
    if settings.verbose:
        print(f"Iteration {engine.state.n_iter}, loss = {loss:.8f}")
    if evaluation is not None:
        history.curves[2].append(evaluation.loss)
        if settings.early_stopping or settings.scoring is not None:
            history.curves[3].append(evaluation.score.value)
        if settings.verbose:
            print(f"Validation score: {evaluation.score.value:f}")


def _has_diverged(engine: Engine, feed: Feed, loss: float) -> bool:
    weights = engine.weights
    return not (math.isfinite(loss) and is_finite(engine.solver.watched(0))) or (
        loss > RUNAWAY
        and np.abs(weights.slots[0, : weights.coefs_size]).max() > RUNAWAY
        and loss > RUNAWAY * np.square(feed.targets.values, dtype=np.float64).mean()
    )


def _give_up(engine: Engine, evaluation: Evaluation | None) -> None:
    state = engine.state
    message = (
        f"Training diverged in epoch {state.n_iter + 1}: the loss or the weights grew without "
        "bound. Try a lower learning_rate_init, or scale X and y."
    )
    if (best := EarlyStopping(*state.early).arrays) is None or evaluation is None:
        raise ValueError(message)
    _record(engine, engine.history.loss, evaluation._replace(score=Score(math.nan)))
    load(engine.weights.arrays, best)
    state.updates, state.solver_slots = 0, []  # the solver's state diverged too
    warn(f"{message} Keeping the best epoch.", ConvergenceWarning)


def _warn_of_batches(feed: Feed) -> None:
    """Of those that will not train as the user expects."""
    settings, size = feed.settings, feed.batch_size
    if settings.warns_of_size and settings.batch_size > size:
        warn(
            f"batch_size={settings.batch_size} is larger than the {size} training rows, and is "
            "clipped to them."
        )
    if not settings.shuffle and settings.normalizes and size >= FEW_ROWS:
        values = feed.targets.values[rows := feed.all_rows()].reshape(len(rows), -1)
        starts = np.arange(0, len(values), size)
        counts = np.diff(starts, append=len(values))[:, None]
        centred = values - values.mean(axis=0)
        between = (np.add.reduceat(centred, starts) ** 2 / counts).sum(axis=0)
        if (between > SORTED_SHARE * (centred**2).sum(axis=0)).any():
            warn(
                "The rows are sorted by y, and shuffle=False keeps them so. BatchNorm subtracts "
                "each batch's mean, and with it what tells the batches apart. Use shuffle=True."
            )


def next_rate(engine: Engine) -> float:
    """`partial_fit` counts epochs through the model's life, and `fit` from its own start."""
    settings, state, kind = engine.settings, engine.state, engine.settings.learning_rate
    if callable(kind):
        epoch = len(engine.history.curves[0]) if settings.incremental else state.n_iter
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
        state.rate_factor, state.stale_epochs = state.rate_factor / 5, 0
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
    (data, order), validate = feed.plain(rows), Validation(feed, rows)
    start, share = weights.slots[0].copy(), loss.reported_share(weights.units[-1])

    def count_answers() -> int:
        sample = np.arange(min(len(rows), 256)) if order is None else order[:256]
        return len(np.unique(predict(engine.network, data, "logits", sample)[:, 0]))

    def loss_after_trial(rate: float) -> float:
        solver = engine.new_solver()
        try:
            for _ in range(max(1, TRIAL_STEPS // math.ceil(len(rows) / size))):
                last_loss = solver.train(feed, (data, order), rows, rate)[0] / len(rows) * share
            # An unstable run can end on a lucky step, so the way there counts too.
            total = validate(engine.network).loss + last_loss
        except NotFiniteError:  # the user's loss function overflowed
            total = math.inf
        # Units that have died or saturated give many rows one answer, at a tolerable loss.
        stable = math.isfinite(total) and count_answers() >= answers / 4
        weights.slots[0], weights.slots[1:] = start, 0
        return total / 2 if stable else math.inf

    answers = count_answers()
    return largest_stable_rate(loss_after_trial, validate(engine.network).loss)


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
