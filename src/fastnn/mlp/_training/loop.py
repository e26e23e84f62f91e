"""Runs one call's epochs, or L-BFGS's iterations, and records them."""

import copy
import math
from collections.abc import Callable

from sklearn.exceptions import ConvergenceWarning

from fastnn._arrays import Floats
from fastnn._warnings import warn
from fastnn.mlp._losses import Score
from fastnn.mlp._solvers import LBFGS
from fastnn.mlp._training.diagnostics import warn_of_batches
from fastnn.mlp._training.progress import progress_bar
from fastnn.mlp._training.rate_search import initial_rate
from fastnn.mlp._training.schedules import Schedule
from fastnn.mlp._training.setup import Setup
from fastnn.mlp._training.state import History, Hooks, Result, TrainingState
from fastnn.mlp._training.stopping import Best, EarlyStopping, has_diverged
from fastnn.mlp._training.validation import Evaluation
from fastnn.mlp._weights import is_finite


def train(setup: Setup, hooks: Hooks) -> Result:
    """After Ctrl-C, the result so far. With no finished epoch there is none, and it is raised."""
    loop = (Epochs if setup.solver.takes_batches else Iterations)(setup, hooks)
    settings, interrupt = setup.settings, None
    try:
        with progress_bar(settings, 1 if settings.incremental else settings.max_iter) as advance:
            loop.run(advance)
    except KeyboardInterrupt as error:
        if not (loop.history.n_iter and loop.drop_unfinished_epoch()):
            raise
        interrupt = error
    return Result(loop.final_state(), setup.inputs, loop.history, interrupt)


class Loop:
    def __init__(self, setup: Setup, hooks: Hooks) -> None:
        self.setup, self.settings, self.hooks = setup, setup.settings, hooks
        self.history = History()

    def run(self, advance: Callable[[float], None]) -> None:
        raise NotImplementedError

    def state(self, is_final: bool = False) -> TrainingState:
        return self.setup.state(is_final)

    def final_state(self) -> TrainingState:
        return self.state(is_final=True)

    def drop_unfinished_epoch(self) -> bool:
        """After Ctrl-C. Say whether the weights are then fit to keep."""
        return is_finite(self.setup.weights.slots[0])

    def snapshot(self) -> Result:
        """The result so far, sharing nothing that training goes on to change."""
        state = self.state()
        rng, slots, history = copy.deepcopy((state.rng, state.solver_slots, self.history))
        return Result(state._replace(rng=rng, solver_slots=slots), self.setup.inputs, history)

    def evaluate(self) -> Evaluation | None:
        if not self.setup.validates:
            return None
        evaluation = self.setup.validate()
        if self.settings.scoring is None or math.isnan(evaluation.loss):
            return evaluation
        if self.hooks.score is None:  # scoring="loss"
            return evaluation._replace(score=Score(-evaluation.loss))
        score = float(self.hooks.score(self.snapshot(), self.setup.held))
        if math.isnan(score):
            raise ValueError(f"scoring={self.settings.scoring!r} gave NaN on the validation set.")
        return evaluation._replace(score=Score(score))

    def record(self, evaluation: Evaluation | None) -> None:
        self.history.n_iter += 1
        if evaluation is not None:
            self.history.validation_losses.append(evaluation.loss)
            if self.setup.stops_early or self.settings.scoring is not None:
                self.history.scores.append(evaluation.score.value)

    def report(self, evaluation: Evaluation | None, advance: Callable[[float], None]) -> bool:
        """Show a recorded epoch to the user, and say whether the user's hook asks to stop."""
        assert self.history.loss is not None
        advance(self.history.loss)
        if self.settings.verbose:
            print(f"Iteration {self.history.n_iter}, loss = {self.history.loss:.8f}")
            if evaluation is not None:
                print(f"Validation score: {evaluation.score.value:f}")
        return self.hooks.after_epoch is not None and self.hooks.after_epoch(self.snapshot)


class Iterations(Loop):
    def run(self, advance: Callable[[float], None]) -> None:
        def after_iteration(loss: float) -> bool:
            evaluation = self.evaluate()
            self.history.loss = loss
            self.record(evaluation)
            return self.report(evaluation, advance)

        assert isinstance(self.setup.solver, LBFGS)
        self.history.loss = self.setup.solver.minimize(self.setup.rows, after_iteration)


class Epochs(Loop):
    def __init__(self, setup: Setup, hooks: Hooks) -> None:
        super().__init__(setup, hooks)
        settings, start = self.settings, setup.start
        warn_of_batches(setup)
        self.schedule = Schedule(settings, initial_rate(setup), start.rate_factor)
        self.best_loss, self.stale_epochs = Best(settings.tol, start.best_loss), start.stale_epochs
        self.early = EarlyStopping(settings.tol, by_score_alone=settings.scoring is not None)
        self.finished: tuple[int, Floats] | None = None  # the weights after so many epochs

    def run(self, advance: Callable[[float], None]) -> None:
        settings, history = self.settings, self.history
        # `partial_fit` counts epochs through the model's life, and `fit` from its own start.
        for epoch in (
            [self.setup.start.epochs] if settings.incremental else range(settings.max_iter)
        ):
            # A sparse solver's epoch can take less time than this copy.
            if history.n_iter and not (self.setup.stops_early or self.setup.solver.touched_only):
                self.finished = history.n_iter, self.setup.weights.slots[0].copy()
            rate = self.schedule.rate(epoch)
            loss = self.setup.train_epoch(rate, self.setup.start.epochs + history.n_iter)
            evaluation = self.evaluate()
            history.losses.append(loss)
            history.rates.append(rate)
            if has_diverged(loss, self.setup.solver, self.setup.feed.targets) or (
                evaluation is not None and math.isnan(evaluation.score.value)
            ):
                self._give_up(evaluation)
                return
            history.loss = loss
            self.record(evaluation)
            is_done = self._is_done(loss, evaluation)
            is_stopped = self.report(evaluation, advance)
            if is_done and settings.verbose:
                print(f"No gain of tol={settings.tol:f} for {self.stale_epochs} epochs. Stopping.")
            if is_done or is_stopped:
                return
        if not settings.incremental and self.schedule.kind != "cosine":
            warn(
                f"Stochastic Optimizer: Maximum iterations ({settings.max_iter}) reached before "
                "the loss converged.",
                ConvergenceWarning,
            )

    def state(self, is_final: bool = False) -> TrainingState:
        state = super().state(is_final)
        return state._replace(
            rate_factor=self.schedule.lasting_factor,
            stale_epochs=self.stale_epochs,
            initial_rate=self.schedule.initial_rate,
            best_loss=self.best_loss.value,
            epochs=state.epochs + self.history.n_iter,
            rows_seen=self._rows_seen(),
        )

    def final_state(self) -> TrainingState:
        if self.early.weights is not None:
            self.setup.weights.slots[0] = self.early.weights
        return super().final_state()

    def drop_unfinished_epoch(self) -> bool:
        if self.finished is not None and self.finished[0] == self.history.n_iter:
            self.setup.weights.slots[0] = self.finished[1]
        return self.early.weights is not None or super().drop_unfinished_epoch()

    def _rows_seen(self) -> int:
        return self.setup.start.rows_seen + self.history.n_iter * self.setup.n_rows

    def _is_done(self, loss: float, evaluation: Evaluation | None) -> bool:
        if self.setup.stops_early:
            assert evaluation is not None
            gained = self.early.gains(evaluation)
            if self.early.keeps(evaluation, self.setup.weights):
                self.history.best_epoch = self.history.n_iter
        else:
            gained = self.best_loss.gains(loss)
        stale_epochs = 0 if gained else self.stale_epochs + 1
        self.stale_epochs, is_done = self.schedule.advance(stale_epochs, self._rows_seen())
        return is_done

    def _give_up(self, evaluation: Evaluation | None) -> None:
        message = (
            f"Training diverged in epoch {self.history.n_iter + 1}: the loss or the weights grew "
            "without bound. Try a lower learning_rate_init, or scale X and y."
        )
        if self.early.weights is None or evaluation is None:
            raise ValueError(message)
        self.record(evaluation._replace(score=Score(math.nan)))
        trainer = self.setup.solver.trainer
        self.setup.weights.slots[1:] = 0  # the solver's state diverged too
        trainer.steps = trainer.steps[0], 0
        warn(f"{message} Keeping the best epoch.", ConvergenceWarning)
