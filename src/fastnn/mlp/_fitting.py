"""One call of `fit` or `partial_fit`: from an estimator to values, and from the result back.

    parameters -> Settings      X, y -> Data      fitted attributes -> TrainingState
    train(Setup(settings, data, state), hooks) -> Result -> the estimator's new attributes

The estimator is written once, at the end, so a call that fails has nothing to undo on it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics import check_scoring

from fastnn._arrays import Array, check_weights
from fastnn._warnings import warn
from fastnn.mlp._data.inputs import count_rows, take_rows
from fastnn.mlp._data.targets import ClassTotals, Encoder, check_rows, require_targets
from fastnn.mlp._fitted import check_inputs, input_format
from fastnn.mlp._settings import settings_of
from fastnn.mlp._solvers import SOLVERS
from fastnn.mlp._training.state import Data, Result, attributes_of, state_of
from fastnn.mlp._weights import ARRAYS

if TYPE_CHECKING:
    from fastnn.mlp._base import BaseMLP

CURVES = ("loss_curve_", "learning_rate_curve_", "validation_loss_curve_", "validation_scores_")
LEARNED = {
    *ARRAYS,
    *CURVES,
    *("classes_", "quantiles_", "out_activation_", "n_outputs_", "n_layers_", "standardized_"),
    *("n_features_in_", "feature_names_in_", "preprocess_", "learning_rate_init_"),
    *("n_iter_", "t_", "loss_", "best_loss_", "best_validation_score_", "best_epoch_"),
    *("_training", "_scaling", "_needs_float64", "_sparse_targets", "_image_shape"),
    *("_byte_divisor", "_fitted_on_byte_images", "_preprocesses_images", "_needs_float64_results"),
}
CALLBACKS = ("_skl_callbacks", "_parent_callback_ctx")  # scikit-learn's, which may not pickle


class FitCall:
    """What it learns of X and y before training, such as `classes_`, goes on `draft`."""

    encoder: Encoder  # of targets, once `read` has seen them

    def __init__(self, estimator: "BaseMLP", incremental: bool = False) -> None:
        estimator._check_parameters()
        self.estimator = estimator
        self.settings = settings_of(vars(estimator), estimator._loss(), incremental)
        SOLVERS[self.settings.solver].check(self.settings)
        goes_on = estimator.__sklearn_is_fitted__() and (incremental or estimator.warm_start)
        if self.settings.frozen_layers and estimator.__sklearn_is_fitted__() and not goes_on:
            warn("Without warm_start, fit starts afresh, so frozen_layers freezes random weights.")
        attributes = vars(estimator).copy()
        for name in () if goes_on else LEARNED:
            attributes.pop(name, None)
        if goes_on and (estimator.preprocess is not None) != ("preprocess_" in attributes):
            raise ValueError(
                "preprocess cannot be added to a fitted model, or taken from it. To start "
                "afresh, call fit without warm_start."
            )
        self.fresh, self.draft = not goes_on, _twin(estimator, attributes)
        self.state = state_of(attributes, self.settings, estimator.random_state)

    def read(self, X: Any, y: Any, sample_weight: Any, totals: ClassTotals | None = None) -> Data:
        """Check the training rows. `totals` tells of all classes, if y is only a part."""
        X = check_inputs(self.draft, X, reset=self.fresh)
        require_targets(y, self.estimator)
        self.encoder, targets = self.draft._learn_targets(y, sample_weight, totals)
        self.settings = self.settings._replace(loss=self.encoder.loss)
        check_rows(X, targets, may_be_weightless=totals is not None or self.settings.incremental)
        return Data(X, y, targets, self.encoder.n_outputs, input_format(self.draft))

    def with_validation(self, data: Data, X: Any, y: Any, sample_weight: Any) -> Data:
        X, targets = check_inputs(self.draft, X), self.encoder(y, sample_weight)
        check_rows(X, targets, "_val")
        if self.settings.early_stopping and count_rows(X) < 2:
            raise ValueError("X_val is too small: early_stopping needs 2 rows.")
        return data._replace(validation=(X, targets))

    def scorer(self) -> Callable[["BaseMLP", Any, Any, Any], float] | None:
        """`scoring` as a function of a model, X, y and weights. None if it needs no model."""
        if self.settings.scoring in (None, "loss"):
            return None
        return partial(_score, check_scoring(self.estimator, self.settings.scoring))

    def score_hook(
        self, training: tuple, validation: tuple | None
    ) -> Callable[[Result, Array | None], float] | None:
        """Each is X, y and the sample weights, as the user passed them."""
        if (scorer := self.scorer()) is None:
            return None

        def score(result: Result, held: Any) -> float:
            if validation is not None:
                return scorer(self.model_after(result), *validation)
            X, y, weights = training
            weights = check_weights(weights, count_rows(X), np.float64)
            rows = [None if part is None else take_rows(part, held) for part in (X, y, weights)]
            return scorer(self.model_after(result), *rows)

        return score

    @contextmanager
    def rewinding(self) -> Iterator[None]:
        """The random stream is all that training changes in place, and a model may own it."""
        position = self.state.rng.get_state() if "_training" in vars(self.draft) else None
        try:
            yield
        except BaseException:
            if position is not None:
                self.state.rng.set_state(position)
            raise

    def finish(self, result: Result) -> None:
        """Give the estimator the result."""
        after, before = self.attributes_after(result, in_place=True), vars(self.estimator)
        # scikit-learn's callbacks hang their bookkeeping on the estimator while it fits.
        added = {name: before[name] for name in before.keys() - after.keys() - LEARNED}
        self.estimator.__dict__ = after | added

    def model_after(self, result: Result) -> "BaseMLP":
        """A new estimator with the result so far."""
        attributes = self.attributes_after(result).items()
        return _twin(self.estimator, {name: a for name, a in attributes if name not in CALLBACKS})

    def attributes_after(self, result: Result, in_place: bool = False) -> dict[str, Any]:
        """`in_place` extends the old curves, whose copies would take `partial_fit` ever longer."""
        state, history = result.state, result.history
        learned = vars(self.draft) | attributes_of(state)
        learned["n_iter_"] = history.n_iter

        def extend(name: str, values: list[float]) -> None:
            old = learned.get(name)
            if not (in_place and isinstance(old, list)):
                learned[name] = [] if old is None else list(old)
            learned[name] += values

        if history.loss is not None:
            learned["loss_"] = history.loss
        if result.inputs.preprocess is not None:
            learned["preprocess_"] = result.inputs.preprocess
            learned["_preprocesses_images"] = result.inputs.preprocess_takes_images
        if SOLVERS[state.solver].takes_batches:
            extend("loss_curve_", history.losses)
            extend("learning_rate_curve_", history.rates)
            learned["learning_rate_init_"] = state.initial_rate
            learned["best_loss_"] = None if self.settings.early_stopping else state.best_loss
            learned["best_epoch_"] = best = history.best_epoch
            learned["best_validation_score_"] = best and history.scores[best - 1]
            if not history.scores:
                learned["validation_scores_"] = None
        else:  # L-BFGS keeps no best epoch, and as it starts afresh, so do its curves
            stale = ("best_epoch_", "best_validation_score_")
            for name in stale + (CURVES[2:] if history.validation_losses else ()):
                learned.pop(name, None)
        for name, values in zip(
            CURVES[2:], (history.validation_losses, history.scores), strict=True
        ):
            if values:
                extend(name, values)
        return learned


def _twin(model: "BaseMLP", attributes: dict[str, Any]) -> "BaseMLP":
    twin = object.__new__(type(model))
    twin.__dict__ = attributes
    return twin


def _score(scorer: Callable[..., float], model: "BaseMLP", X: Any, y: Any, weights: Any) -> float:
    return scorer(model, X, y) if weights is None else scorer(model, X, y, sample_weight=weights)
