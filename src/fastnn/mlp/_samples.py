"""The data of one call. These are in memory; `distributed` has subclasses for data on a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from fastnn._common.arrays import Array
from fastnn._common.frames import check_weights
from fastnn._common.rows import take_rows
from fastnn.mlp._call import Call
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._data.inputs import InputFormat
from fastnn.mlp._data.rows import Totals
from fastnn.mlp._data.schema import ClassTotals
from fastnn.mlp._settings import Settings
from fastnn.mlp._training.loop import Hooks
from fastnn.mlp._training.validation import Validation
from fastnn.preprocessing._protocol import Moments

NO_HOOKS = Hooks()


@dataclass(slots=True)
class Samples:
    """X, y and the sample weights, as the user passed them."""

    X: Any
    y: Any
    weights: Any = None
    validation: "Samples | None" = None
    classes: ClassTotals | None = None  # where y may not have them all

    def at_hand(
        self, model: Any, settings: Settings, rng_for_split: Callable[[int], np.random.RandomState]
    ) -> "Samples":
        """The samples to set a model up on."""
        return self

    def holds_out(self, settings: Settings) -> bool:
        """Whether early stopping takes its validation rows from these."""
        return settings.early_stopping and self.validation is None

    def fit_preprocess(self, inputs: InputFormat, X: Any, train: Array | None) -> None:
        """On the training rows of X, which has been checked."""
        X, y = (part if train is None else take_rows(part, train) for part in (X, self.y))
        inputs.preprocess.fit(inputs.preprocess_input(X), y)

    def totals(self, call: Call) -> Totals:
        return call.rows.totals(call.engine.settings, call.engine.scaling.is_pending)

    def whole_moments(self, call: Call) -> Moments:
        """Of X as it was prepared: with the held-out rows, and unweighted."""
        return call.rows.whole_moments()

    def hooks(self, call: Call, feed: Feed) -> Hooks:
        """How each epoch is validated. A scorer gets the rows as the user passed them."""
        rows, engine = call.rows, call.engine
        if rows.validation is not None:
            own_feed = Feed(rows.validation, engine.scaling, engine.settings)
            validate = Validation(own_feed, own_feed.all_rows())
        elif rows.held is not None:
            validate = Validation(feed, rows.held)
        else:
            return NO_HOOKS
        if (scorer := scorer_of(call)) is None:
            return Hooks(validate)
        scored = self.validation or self._some(rows.held, len(rows.targets.values))
        return Hooks(
            validate, lambda: scorer(call.model_so_far(), scored.X, scored.y, scored.weights)
        )

    def _some(self, rows: Any, n_rows: int) -> "Samples":
        weights = check_weights(self.weights, n_rows, np.float64)
        weights = None if weights is None else weights[rows]
        return Samples(take_rows(self.X, rows), take_rows(self.y, rows), weights)


def scorer_of(call: Call) -> Callable[..., float] | None:
    """`scoring` as a function of a model, X, y and weights. None if it needs no model."""
    scoring = call.engine.settings.scoring
    return (
        None if scoring in (None, "loss") else partial(_score, check_scoring(call.model, scoring))
    )


def _score(scorer: Callable[..., float], model: Any, X: Any, y: Any, weights: Any) -> float:
    return scorer(model, X, y) if weights is None else scorer(model, X, y, sample_weight=weights)
