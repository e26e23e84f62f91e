"""One call of `fit` or `partial_fit`, and the attributes that it gives the model."""

import copy
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastnn._core.nn.checks import are_same
from fastnn.mlp._data.rows import Rows, checksum
from fastnn.mlp._data.schema import ABSENT, Schema
from fastnn.mlp._fitted import FittedMLP
from fastnn.mlp._network import ARRAYS, Arrays, Network
from fastnn.mlp._training.engine import Engine
from fastnn.mlp._training.state import CURVES, FINISHED
from fastnn.mlp._training.validation import EarlyStopping
from fastnn.mlp._weights import copies

# scikit-learn's callbacks hang their bookkeeping on the estimator, and it may not pickle.
CALLBACK_PREFIXES = ("_skl_callbacks", "_parent_callback", "_callback_fit")


@dataclass
class Call:
    model: FittedMLP  # which does not change until the call has succeeded
    known: Mapping[str, Any]  # the attributes that it starts from: the model's, or none
    schema: Schema
    rows: Rows
    engine: Engine

    def model_so_far(self) -> FittedMLP:
        """A new estimator with the result so far, which shares nothing that training changes."""
        attributes = self.attributes(copies(self.engine.weights.arrays))
        attributes |= {name: copy.copy(attributes[name]) for name in CURVES if name in attributes}
        slots = list(map(copies, self.engine.state.solver_slots))
        attributes["_training"] = attributes["_training"] | {"solver_slots": slots}
        model = object.__new__(type(self.model))
        model.__dict__ = {
            name: value
            for name, value in attributes.items()
            if not name.startswith(CALLBACK_PREFIXES)
        }
        return model

    def progress(self, arrays: Arrays) -> dict[str, Any]:
        """The attributes that each call replaces. The engine changes the others in place."""
        engine, state = self.engine, self.engine.state
        return {
            "_network": Network(arrays, engine.scaling),
            "n_iter_": state.n_iter,
            "t_": state.rows_seen,
            "loss_": engine.history.loss,
            "best_loss_": None if engine.settings.early_stopping else state.best_loss,
        }

    def attributes(self, arrays: Arrays) -> dict[str, Any]:
        """All of the new model's, with whatever the user has put on the old one."""
        engine, state, history = self.engine, self.engine.state, self.engine.history
        learned = self.progress(arrays) | self.schema.attributes()
        for name, curve in zip(CURVES, history.curves, strict=True):
            learned[name] = curve or ABSENT
        learned["n_layers_"] = len(engine.weights.units)
        learned["_training"] = self._training(arrays)
        learned["_kept"] = ABSENT
        if history.loss is None:
            learned["loss_"] = self.known.get("loss_", ABSENT)
        if engine.solver.takes_batches:
            early = EarlyStopping(*state.early)
            learned |= {"best_epoch_": early.epoch, "best_validation_score_": early.score}
            learned["learning_rate_init_"] = state.initial_rate
            if not (state.early or engine.settings.scoring) or not history.validation_scores:
                learned["validation_scores_"] = None
        else:
            learned |= {"best_epoch_": ABSENT, "best_validation_score_": ABSENT}
            for name in ("best_loss_", "learning_rate_init_"):
                learned[name] = self.known.get(name, ABSENT)
        attributes = vars(self.model) | learned | dict.fromkeys(ARRAYS, ABSENT)
        return {name: value for name, value in attributes.items() if value is not ABSENT}

    def _training(self, arrays: Arrays) -> dict[str, Any]:
        """An unfinished fit notes what `warm_start` will know it by."""
        settings, state = self.engine.settings, vars(self.engine.state)
        if settings.incremental:
            return state
        if self.engine.history.is_finished:
            return state | FINISHED | {"order": None}
        digest = settings.digest(len(self.rows.targets.values))
        return state | {
            "unfinished": digest,
            "checksum": checksum_with(arrays, self._rows_checksum),
        }

    @cached_property
    def _rows_checksum(self) -> int:
        return self.rows.checksum()


def checksum_with(arrays: Arrays, rows_checksum: int) -> int:
    ordered = (array for name in ARRAYS for array in arrays.get(name, ()))
    return checksum((np.asarray(array, np.float32) for array in ordered), rows_checksum)


class Kept(NamedTuple):
    """What a model keeps for its next `partial_fit`. It is current while nothing is changed."""

    engine: Engine
    schema: Schema
    attributes: dict[str, Any]  # as the last call left them
    arrays: list[object]  # the items of `coefs_` and the like
    mutables: list[object]  # the parameters that can be edited in place, such as lists
    pickled: bytes  # their values

    @classmethod
    def after(cls, call: Call, attributes: dict[str, Any]) -> "Kept":
        arrays = list(chain(*attributes["_network"].arrays.values()))
        parameters = (attributes[name] for name in call.model._rules)
        mutables = [p for p in parameters if isinstance(p, list | dict) or hasattr(p, "__array__")]
        return cls(
            call.engine, call.schema, attributes.copy(), arrays, mutables, pickle.dumps(mutables)
        )

    @staticmethod
    def taken_from(attributes: dict[str, Any]) -> "Kept | None":
        """It leaves its holder, a list, during a call. So no two threads ever run its engine."""
        holder = attributes.get("_kept")
        return holder.pop() if holder else None

    def put_back(self, attributes: dict[str, Any], progress: dict[str, Any]) -> None:
        """After a call that has replaced only the attributes in `progress`."""
        self.attributes.update(progress)
        attributes["_kept"].append(self)

    def is_current(self, now: dict[str, Any]) -> bool:
        if not are_same(now, self.attributes, now["_network"].arrays.values(), self.arrays):
            return False
        return not self.mutables or pickle.dumps(self.mutables) == self.pickled
