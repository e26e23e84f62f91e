"""One call of `fit` or `partial_fit`: from an estimator to an engine, and from the result back.

    parameters -> Settings        X, y -> Schema, Targets        `_training` -> TrainingState
    Engine(settings, state, fitted attributes).feed(rows) -> Feed        train(engine, feed, hooks)

The estimator's attributes change once, at the end. `partial_fit` trains in the model's own arrays,
so it backs them up first. If a call fails, `FitCall.__exit__` puts everything back.
"""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.metrics import check_scoring

from fastnn._common.arrays import Array, check_weights
from fastnn._common.labels import require_targets
from fastnn._common.rows import take_rows
from fastnn._common.validation_scale import check_validation_scale
from fastnn._common.warnings import warn
from fastnn._core.nn.standardize import are_same
from fastnn._core.runtime.shuffle import Bookmark
from fastnn.mlp._data.feed import Feed, Source
from fastnn.mlp._data.inputs import InputFormat, check_entries
from fastnn.mlp._data.schema import ABSENT, ClassTotals, Schema, Targets, columns_of, paired
from fastnn.mlp._fitted import FittedMLP, input_format, loss_of
from fastnn.mlp._parameters import settings_of
from fastnn.mlp._training.engine import Backup, Engine
from fastnn.mlp._training.loop import Hooks
from fastnn.mlp._training.state import CURVES, FINISHED, state_of
from fastnn.mlp._training.validation import EarlyStopping, Validation, split_rows
from fastnn.mlp._weights import ARRAYS, LARGE, copies
from fastnn.preprocessing._scaling import Scaling

# scikit-learn's callbacks hang their bookkeeping on the estimator, and it may not pickle.
CALLBACK_PREFIXES = ("_skl_callbacks", "_parent_callback", "_callback_fit")
NO_HOOKS = Hooks()

Samples = tuple[Any, Any, Any]  # X, y and the sample weights, as the user passed them


class Kept(NamedTuple):
    """What a model keeps for its next `partial_fit`. It is current while nothing is replaced."""

    engine: Engine
    schema: Schema
    attributes: dict[str, Any]  # as the last call left them
    containers: list[Iterable]  # those of them whose items can be replaced, such as `coefs_`
    items: list[object]  # what those held

    def is_current(self, now: dict[str, Any]) -> bool:
        return are_same(now, self.attributes, self.containers, self.items)


class FitCall:
    """Use it as a context manager: `prepare` the rows, train, and `finish`."""

    engine: Engine
    schema: Schema
    scaling: Scaling  # as the call found it
    backup: Backup | None = None  # of the model's own arrays
    bookmark: Bookmark | None = None  # of its random sequence
    has_folded = False  # the model's float64 layers have changed
    result: dict[str, Any] | None = None  # once it is known, the call cannot fail

    def __init__(self, model: FittedMLP, incremental: bool = False) -> None:
        self.model, self.incremental = model, incremental
        self.known = attributes = model.__dict__  # what the call starts from: these, or nothing
        # The engine leaves its holder, a list, during a call. So no two threads ever run it.
        self.holder: list[Kept] = attributes.get("_engine", [])
        self.kept = kept = self.holder.pop() if self.holder else None
        self.reuses = incremental and kept is not None and kept.is_current(attributes)
        if kept and self.reuses:
            self.engine, self.schema, self.settings = kept.engine, kept.schema, kept.engine.settings
            self.state = self.engine.state
            return
        self.settings = settings_of(attributes, loss_of(model), incremental)
        if not (model.__sklearn_is_fitted__() and (incremental or model.warm_start)):
            self.known = {}
        if self.settings.frozen_layers and model.__sklearn_is_fitted__() and not self.known:
            warn("Without warm_start, fit starts afresh, so frozen_layers freezes random weights.")
        if self.known and (model.preprocess is not None) != ("preprocess_" in attributes):
            raise ValueError(
                "preprocess cannot be added to a fitted model, or taken from it. To start "
                "afresh, call fit without warm_start."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if error is None:
            return
        if self.result is not None:  # Ctrl-C came too late
            self.model.__dict__.update(self.result)
            return
        if self.backup is not None:
            self.backup.restore()
            if self.has_folded:
                self.engine.fold()
        if self.bookmark is not None:
            self.bookmark.rewind()
        if self.kept is not None:  # it is no longer current, so only its buffer is used again
            self.holder.append(self.kept._replace(attributes={}))

    def read(
        self, X: Any, y: Any, sample_weight: Any, totals: ClassTotals | None = None
    ) -> tuple[Any, Targets]:
        """Check the training rows, and make the schema. `totals` tells of all classes."""
        model, known = self.model, self.known
        require_targets(y, model)
        columns = columns_of(known, type(model).__name__)
        inputs = input_format(model) if known else InputFormat(model.augment, model.preprocess)
        X = inputs.checked(X, columns, reset=not known)
        encoder, targets = model._learn_targets(known, y, sample_weight, totals)
        self.schema = Schema(columns, inputs if known else inputs.fitted_to(X), encoder)
        self.settings.loss = encoder.loss
        if not (self.incremental or totals or targets.weights is None or targets.weights.any()):
            raise ValueError("Every weight in sample_weight is zero.")
        return paired(X, targets)

    def start(self, n_rows: int) -> None:
        """Take up the model's state. The number of rows helps to recognise an unfinished fit."""
        self.n_rows = n_rows
        self.state = state_of(self.known, self.settings, self.model.random_state, n_rows)
        self.bookmark = Bookmark(self.state.rng) if self.known else None

    def prepare(
        self, samples: Samples, validation: Samples | None, totals: ClassTotals | None
    ) -> tuple[Feed, Hooks]:
        """Random numbers are drawn in scikit-learn's order: the weights, and then the split."""
        if self.reuses:
            X, targets = self.schema.read(*samples)
        else:
            X, targets = self.read(*samples, totals)
            self.start(len(targets.values))
        settings, state, split = self.settings, self.state, None
        holds_out = settings.early_stopping and validation is None
        if settings.preprocess is not None and not self.known:
            # The weights' shapes depend on what this learns, so here the split comes first.
            rows, _ = split = split_rows(settings, state, targets, holds_out)
            some_X, some_y = (a if rows is None else take_rows(a, rows) for a in (X, samples[1]))
            inputs = self.schema.inputs.with_own_preprocess()
            fitted = inputs.preprocess.fit(inputs.preprocess_input(some_X), some_y)
            self.schema = self.schema._replace(inputs=inputs._replace(preprocess=fitted))
        source = self.ready_engine(X)
        if settings.preprocess is not None:  # it must keep every row
            paired(source.X, targets)
        rows, held = split or split_rows(settings, state, targets, holds_out)
        feed = self.engine.feed(source, targets, rows)
        if validation is not None:
            return feed, self._hooks(self._validation(X, samples[1], validation), validation)
        if held is not None:
            return feed, self._hooks(Validation(feed, held), samples, held)
        return feed, NO_HOOKS

    def ready_engine(self, X: Any) -> Source:
        """Build the engine, unless it was kept. For `partial_fit`, back it up."""
        source, settings = Source(self.schema.inputs, X), self.settings
        if source.is_sparse:
            check_entries(source.X, settings.batch_size if settings.whole_batches else 0)
        if not self.reuses:
            sizes = source.n_features, self.schema.encoder.n_outputs
            last = self.kept.engine if self.kept and self.incremental else None
            self.engine = Engine(self.settings, self.state, self.known, sizes, last)
        engine = self.engine
        self.scaling = engine.weights.scaling
        if self.incremental:
            engine.features = engine.features_of(source) if source.is_sparse else None
            engine.weights.unfold(engine.features)
            self.backup, self.state.n_iter = Backup(engine), 0
        return source

    def _validation(self, X: Any, y: Any, validation: Samples) -> Validation:
        numbers = () if self.settings.loss.classifies else (y, validation[1])
        check_validation_scale(X, validation[0], *numbers)
        X_val, (values, weights) = self.schema.read(*validation, "_val")
        if weights is not None and not weights.any():
            raise ValueError("Every weight in sample_weight_val is zero.")
        if self.settings.early_stopping and len(values) < 2:
            raise ValueError("X_val is too small: early_stopping needs 2 rows.")
        targets = Targets(values, None if weights is None else weights / weights.max())
        rows, _ = split_rows(self.settings, self.state, targets, holds_out=False)
        source, scaling = Source(self.schema.inputs, X_val), self.engine.weights.scaling
        feed = Feed(source, *targets, rows, scaling, self.settings)
        return Validation(feed, feed.all_rows())

    def _hooks(self, validate: Validation, samples: tuple, rows: Array | None = None) -> Hooks:
        """A scorer gets the validation rows as the user passed them."""
        if (scorer := self.scorer()) is None:
            return Hooks(validate)
        if rows is not None:
            parts = *samples[:2], check_weights(samples[2], self.n_rows, np.float64)
            samples = tuple(part if part is None else take_rows(part, rows) for part in parts)
        return Hooks(validate, lambda: scorer(self.model_so_far(), *samples))

    def scorer(self) -> Callable[..., float] | None:
        """`scoring` as a function of a model, X, y and weights. None if it needs no model."""
        if self.settings.scoring in (None, "loss"):
            return None
        return partial(_score, check_scoring(self.model, self.settings.scoring))

    def finish(self) -> None:
        """Give the estimator the result, and after `partial_fit` the engine too."""
        engine, kept, attributes = self.engine, self.kept, self.model.__dict__
        self.has_folded = True
        engine.fold()
        if kept and self.reuses and engine.weights.scaling is self.scaling:
            self.result = self._progress()
            attributes.update(self.result)
            kept.attributes.update(self.result)
            self.holder.append(kept)
            return
        raw = engine.weights.raw
        attributes = self._attributes(raw if self.incremental else copies(raw, LARGE))
        if self.incremental and engine.history.loss is not None:
            self.holder = attributes["_engine"] = []
            containers = [
                value.values() if type(value) is dict else value
                for name, value in attributes.items()
                if type(value) in (list, dict) and name[0] != "_" and name not in CURVES
            ]
            items = list(chain(*containers))
            self.holder.append(Kept(engine, self.schema, attributes.copy(), containers, items))
        self.result = self.model.__dict__ = attributes

    def model_so_far(self) -> FittedMLP:
        """A new estimator with the result so far, which shares nothing that training changes."""
        self.has_folded = True
        self.engine.fold()
        attributes = self._attributes(copies(self.engine.weights.raw))
        attributes |= {name: copy.copy(attributes[name]) for name in CURVES if name in attributes}
        rng, slots = copy.deepcopy(self.state.rng), list(map(copies, self.state.solver_slots))
        attributes["_training"] = attributes["_training"] | {"rng": rng, "solver_slots": slots}
        model = object.__new__(type(self.model))
        model.__dict__ = {
            k: v for k, v in attributes.items() if not k.startswith(CALLBACK_PREFIXES)
        }
        return model

    def _progress(self) -> dict[str, Any]:
        """The attributes that each call replaces. The engine changes the others in place."""
        state = self.state
        best_loss = None if self.settings.early_stopping else state.best_loss
        loss = self.engine.history.loss
        return {
            "n_iter_": state.n_iter,
            "t_": state.rows_seen,
            "loss_": loss,
            "best_loss_": best_loss,
        }

    def _attributes(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """All of the new model's, with whatever the user has put on the old one."""
        engine, state, history = self.engine, self.state, self.engine.history
        learned = dict.fromkeys(ARRAYS, ABSENT) | arrays | self._progress() | {"_engine": ABSENT}
        learned |= self.schema.attributes() | engine.weights.scaling.attributes()
        learned |= {
            name: curve or ABSENT for name, curve in zip(CURVES, history.curves, strict=True)
        }
        learned |= {"n_layers_": len(engine.weights.units), "_training": vars(state)}
        if history.loss is None:
            learned["loss_"] = self.known.get("loss_", ABSENT)
        if not self.incremental and history.is_finished:
            learned["_training"] = vars(state) | FINISHED | {"order": None}
        elif not self.incremental:
            learned["_training"] = vars(state) | {"unfinished": self.settings.digest(self.n_rows)}
        early = EarlyStopping(*state.early)
        if engine.solver.takes_batches:
            learned |= {"best_epoch_": early.epoch, "best_validation_score_": early.score}
            learned["learning_rate_init_"] = state.initial_rate
            if not (state.early or self.settings.scoring) or not history.curves[3]:
                learned["validation_scores_"] = None
        else:
            learned |= dict.fromkeys(("best_epoch_", "best_validation_score_"), ABSENT)
            learned |= {n: self.known.get(n, ABSENT) for n in ("best_loss_", "learning_rate_init_")}
        attributes = vars(self.model) | learned
        return {name: value for name, value in attributes.items() if value is not ABSENT}


def _score(scorer: Callable[..., float], model: FittedMLP, X: Any, y: Any, weights: Any) -> float:
    return scorer(model, X, y) if weights is None else scorer(model, X, y, sample_weight=weights)
