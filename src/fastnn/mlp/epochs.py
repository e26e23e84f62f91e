"""The epoch loop of the mini-batch solvers."""

import math
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastnn._arrays import Array
from fastnn._core.nn.prediction import predict
from fastnn._core.nn.training import Trainer
from fastnn._core.runtime.shuffle import shuffle
from fastnn.mlp.problem import Problem
from fastnn.mlp.progress import progress_bar
from fastnn.mlp.schedules import Schedule, largest_stable_rate
from fastnn.mlp.solvers import Solver
from fastnn.mlp.state import CURVES
from fastnn.mlp.stopping import Validation, count_stale, has_diverged

TRIAL_STEPS = 40  # of each rate that "auto" tries
TRIAL_ROWS = 20_000


def train(problem: Problem, incremental: bool, loop: "Callable[..., Loop] | None" = None) -> None:
    """Run the epochs of one call, and record them on the model."""
    model, state = problem.model, problem.model._training
    problem.warn_of_clipped_batch()
    if model.learning_rate_init != "auto":
        model.learning_rate_init_ = float(model.learning_rate_init)
    elif not incremental or "learning_rate_init_" not in vars(model):
        model.learning_rate_init_ = _find_rate(problem)
    _start_records(problem, incremental)
    solver = problem.solver(problem.trainer)
    solver.resume(state["solver_slots"])
    schedule = Schedule(model, state["rate_factor"])
    order = _first_order(problem, incremental)

    (loop or Loop)(problem, solver, schedule, order).run(incremental)

    state["steps"], state["updates"] = problem.trainer.steps
    state["solver_slots"] = solver.state()
    state["rate_factor"] = schedule.factor if schedule.kind in ("invscaling", "adaptive") else 1.0
    state["order"] = order.astype(np.min_scalar_type(len(order))) if incremental else None


def _first_order(problem: Problem, incremental: bool) -> Array:
    """Each epoch shuffles the last one's order, so `partial_fit` does too."""
    order = problem.model._training["order"]
    if (
        incremental
        and problem.model.shuffle
        and order is not None
        and len(order) == len(problem.rows)
    ):
        return order.astype(np.intp)
    return problem.rows


def _start_records(problem: Problem, incremental: bool) -> None:
    model = problem.model
    for name in CURVES if problem.validation is not None else CURVES[:2]:
        curve = getattr(model, name, ())
        if not isinstance(curve, list):  # a copy at each `partial_fit` would take ever longer
            setattr(model, name, list(curve))
    if model.early_stopping:
        model.validation_scores_ = list(getattr(model, "validation_scores_", None) or ())
        model.best_loss_, model.best_validation_score_ = None, -math.inf
    else:
        model.validation_scores_ = model.best_validation_score_ = None
        if not incremental or getattr(model, "best_loss_", None) is None:
            model.best_loss_ = math.inf
    model.n_iter_ = 0


def _find_rate(problem: Problem) -> float:
    """Train briefly at each rate of a ladder, from the same weights and on the same rows."""
    model, weights, size = problem.model, problem.weights, problem.batch_size
    rng = np.random.default_rng(0)  # not the model's stream: "auto" must equal the rate it finds
    rows, sample_weights = problem.rows, problem.targets.weights
    if sample_weights is not None:
        rows = rows[sample_weights[rows] > 0]
        if not len(rows):
            raise ValueError("learning_rate_init='auto' needs a sample weight that is not zero.")
    rows = rng.permutation(rows)[: min(TRIAL_STEPS * size, TRIAL_ROWS)]
    data, order = problem.feed.plain(rows)
    probe = Validation(data, order, problem.targets.take(rows))
    start = weights.slots[0].copy()

    def count_answers() -> int:
        sample = np.arange(min(len(rows), 256)) if order is None else order[:256]
        return len(np.unique(predict(problem.network, data, "logits", sample)[:, 0]))

    def loss_after_trial(rate: float) -> float:
        trainer = Trainer(problem.network, weights.slots, problem.key)
        solver = problem.solver(trainer)
        for _ in range(max(1, TRIAL_STEPS // math.ceil(len(rows) / size))):
            last_loss = solver.train(data, order, rows, rate)[0] / len(rows) * model._reported_share
        # An unstable run can end on a lucky step, so the way there counts too.
        loss = probe.evaluate(model, problem.network)[0] + last_loss
        # Units that have died or saturated give many rows one answer, at a tolerable loss.
        stable = math.isfinite(loss) and count_answers() >= answers / 4
        weights.slots[0], weights.slots[1:] = start, 0
        return loss / 2 if stable else math.inf

    answers = count_answers()
    return largest_stable_rate(loss_after_trial, probe.evaluate(model, problem.network)[0])


def one_pass(problem: Problem, solver: Solver, rows: Array, rate: float) -> float:
    """Shuffle the rows in place, train on them, and return their mean loss."""
    model = problem.model
    if model.shuffle:
        shuffle(rows, model._training["rng"])
    total, done = 0.0, 0
    epoch = len(model.loss_curve_)
    for data, order in problem.feed.chunks(rows, problem.batch_size, problem.key, epoch):
        count = len(data if order is None else order)
        loss, penalty = solver.train(data, order, rows[done : done + count], rate)
        total += loss * model._reported_share + penalty
        done += count
    return total / len(rows)


class Loop:
    def __init__(self, problem: Problem, solver: Solver, schedule: Schedule, order: Array) -> None:
        self.problem, self.solver, self.schedule, self.order = problem, solver, schedule, order
        self.model, self.n_rows = problem.model, len(order)
        self.best: Array | None = None

    def run(self, incremental: bool) -> None:
        model = self.model
        # `partial_fit` counts epochs through the model's life, and `fit` from its own start.
        epochs = [len(model.loss_curve_)] if incremental else range(model.max_iter)
        try:
            with progress_bar(model, len(epochs)) as advance:
                for epoch in epochs:
                    if self._epoch(self.schedule.rate(epoch)):
                        break
                    advance(model.loss_)
                else:
                    if not incremental and self.schedule.kind != "cosine":
                        warnings.warn(
                            f"Stochastic Optimizer: Maximum iterations ({model.max_iter}) reached "
                            "before the loss converged.",
                            ConvergenceWarning,
                            stacklevel=2,
                        )
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=2)
            if self.best is None and has_diverged(0, self.problem.weights, self.problem.targets):
                self._diverge()
        if self.best is not None:
            self.problem.weights.slots[0] = self.best

    def _epoch(self, rate: float) -> bool:
        """Train for an epoch, and say whether to stop."""
        problem, model, state = self.problem, self.model, self.model._training
        loss = self._train(rate)
        validation_loss, score = 0.0, 0.0
        if problem.validation is not None:
            validation_loss, score = problem.validation.evaluate(model, problem.network)
        diverged = math.isnan(score) or has_diverged(loss, problem.weights, problem.targets)
        if diverged:
            self._diverge()

        model.n_iter_ += 1
        model.t_ += self.n_rows
        model.loss_curve_.append(loss)
        model.learning_rate_curve_.append(rate)
        if problem.validation is not None:
            model.validation_loss_curve_.append(validation_loss)
        if diverged:
            model.validation_scores_.append(math.nan)
            return True
        model.loss_ = loss
        if model.early_stopping and score > model.best_validation_score_:
            self.best = problem.weights.slots[0].copy()
        stale = count_stale(model, state["stale_epochs"], score if model.early_stopping else None)
        state["stale_epochs"], stop = self.schedule.advance(stale)
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
            if problem.validation is not None:
                print(f"Validation score: {score:f}")
            if stop:
                print(f"No gain of tol={model.tol:f} for {stale} epochs. Stopping.")
        return stop

    def _train(self, rate: float) -> float:
        return one_pass(self.problem, self.solver, self.order, rate)

    def _diverge(self) -> None:
        message = (
            f"Training diverged in epoch {self.model.n_iter_ + 1}: the loss or the weights grew "
            "without bound. Try a lower learning_rate_init, or scale X and y."
        )
        if self.best is None:
            raise ValueError(message)
        self.problem.weights.slots[1:] = 0  # the solver's state diverged too
        self.problem.trainer.steps = self.problem.trainer.steps[0], 0
        warnings.warn(f"{message} Keeping the best epoch.", ConvergenceWarning, stacklevel=2)
