"""Runs one call's epochs, or L-BFGS's iterations, and records them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastnn._common.losses import Evaluation, Score
from fastnn._common.progress import ProgressBar
from fastnn._common.warnings import warn
from fastnn._core.nn.checks import is_finite
from fastnn._core.nn.network import NetworkView
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._solvers import LBFGS
from fastnn.mlp._training.engine import Backup, Engine
from fastnn.mlp._training.schedules import advance, initial_rate, next_rate
from fastnn.mlp._training.validation import EarlyStopping
from fastnn.mlp._weights import LARGE, copies, load

RUNAWAY = 1e4  # a loss so many times the targets' size, with a weight this large, has diverged


class Hooks(NamedTuple):
    """How training reaches what lies outside the engine."""

    validate: Callable[[NetworkView], Evaluation] | None = None
    score: Callable[[], float] | None = None  # by `scoring`, which needs a whole estimator
    train_epoch: Callable[[Feed, float], float] | None = None  # for rows that lie elsewhere
    before_epoch: Callable[[], None] | None = None
    after_epoch: Callable[[], bool] | None = None  # true to stop


def train(engine: Engine, feed: Feed, hooks: Hooks) -> None:
    """After Ctrl-C, `fit` keeps the epochs so far. With none, or in `partial_fit`, it is raised."""
    settings, state, history = engine.settings, engine.state, engine.history
    if settings.incremental:
        state.n_iter = 0
    if not feed.n_rows:
        return
    if settings.warns_of_size and settings.batch_size > feed.n_rows:
        warn(
            f"batch_size={settings.batch_size} is larger than the {feed.n_rows} training rows, "
            "and is clipped to them."
        )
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
    can_save_slots = not (feed.source.is_sparse and engine.weights.slots.size > LARGE)
    for epoch in range(settings.max_iter - state.n_iter):
        # Without a finished epoch the call fails, and its weights are thrown away.
        backup = Backup(engine, saves_slots=can_save_slots and epoch > 0)
        try:
            state.is_done = run_epoch(engine, feed, hooks)
        except KeyboardInterrupt:
            backup.restore()
            raise
        show(engine.history.losses[-1])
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
        engine.history.validation_losses.clear()
        engine.history.validation_scores.clear()
    engine.history.loss = engine.solver.minimize(feed, count, hooks.before_epoch, after_iteration)
    return not is_stopped


def run_epoch(engine: Engine, feed: Feed, hooks: Hooks) -> bool:
    """Train for an epoch, check and record it, and say whether training is over."""
    settings, state, history = engine.settings, engine.state, engine.history
    if hooks.before_epoch:
        hooks.before_epoch()
    rate = next_rate(engine)
    loss = (hooks.train_epoch or engine.train_epoch)(feed, rate)
    evaluation = hooks.validate and _evaluate(engine, hooks)
    history.losses.append(loss)
    history.rates.append(rate)
    state.rows_seen += feed.n_rows
    if _has_diverged(engine, feed, loss) or (evaluation and math.isnan(evaluation.score.value)):
        _give_up(engine, evaluation)
        return True
    engine.note_steps()
    _record(engine, loss, evaluation)
    if evaluation and settings.early_stopping:
        early = EarlyStopping(*state.early)
        has_gained = early.gains(evaluation, settings)
        state.early = tuple(early.after(evaluation, state.n_iter, engine.weights.arrays))
    else:
        has_gained = loss <= state.best_loss - settings.tol
        state.best_loss = min(state.best_loss, loss)
    return advance(settings, state, has_gained)


def _evaluate(engine: Engine, hooks: Hooks) -> Evaluation | None:
    if hooks.validate is None:
        return None
    evaluation, scoring = hooks.validate(engine.view), engine.settings.scoring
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
        history.validation_losses.append(evaluation.loss)
        if settings.early_stopping or settings.scoring is not None:
            history.validation_scores.append(evaluation.score.value)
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
