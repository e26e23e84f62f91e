"""What one call hands on to the next: the state of training, and the record of it."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn._common.rules import NONE, Rule, integer, one_of, real
from fastnn._core.runtime.shuffle import SEQUENCE_SHAPE
from fastnn.mlp._network import Arrays
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import SOLVERS

CURVES = ("loss_curve_", "learning_rate_curve_", "validation_loss_curve_", "validation_scores_")


@dataclass
class TrainingState:
    """A model's `_training` is the dict of these plain values. Older formats get the defaults.

    Training replaces them. Only the solver's slots change in place.
    """

    solver: str  # whose state this holds
    frozen_layers: int  # that the solver passed over
    sequence: Any = None  # of random numbers, for the shuffles. None until the engine is built.
    key: int | None = None  # of dropout and augmentation
    steps: int = 0  # in the model's life
    updates: int = 0  # since the solver's state was new
    solver_slots: list[Arrays] = field(default_factory=list)
    initial_rate: float = 0  # 0 until it is known
    rate_factor: float = 1.0  # by which the schedule has lowered the initial rate
    best_loss: float = math.inf
    stale_epochs: int = 0  # since the last gain
    rows_seen: int = 0
    order: Array | None = None  # of the last epoch's rows. The next epoch shuffles it further.
    mean_weight: float | None = None  # of all rows so far. None until a call has had weights.
    mean_sample_weight: float | None = None  # the same without the classes' weights, if any
    drift: tuple | None = None  # how the batches' means have varied. Empty after a warning of that.
    split: tuple[int, np.random.RandomState] | None = None  # how many rows were split, and by what

    # These belong to one fit. A finished one clears them.
    n_iter: int = 0
    unfinished: str | None = None  # the digest of the fit's settings
    checksum: int | None = None  # of its data, and of the weights that it left
    is_done: bool = False  # no further epoch is wanted
    early: tuple = ()  # the values of an EarlyStopping
    latest: Arrays | None = None  # the last epoch's weights, while the model has the best epoch's

    def rng_for_split(self, rng: np.random.RandomState, n_rows: int) -> np.random.RandomState:
        """A warm start on as many rows holds out the same ones, which it has never trained on."""
        if self.split is not None and self.split[0] == n_rows:
            return copy.deepcopy(self.split[1])
        self.split = n_rows, copy.deepcopy(rng)
        return rng


FINISHED = {
    "n_iter": 0,
    "unfinished": None,
    "checksum": None,
    "is_done": False,
    "early": (),
    "latest": None,
}


class History:
    """A model's curves, in the order of CURVES, and how its last call ended."""

    loss: float | None = None  # the last that was finite
    is_finished = False  # else a hook or Ctrl-C has stopped the call, or it still runs
    interrupt: KeyboardInterrupt | None = None

    def __init__(self, attributes: Mapping[str, Any], in_place: bool) -> None:
        """`in_place` extends the model's own lists, whose copies would take ever longer."""
        old: list = [[] if attributes.get(name) is None else attributes[name] for name in CURVES]
        self.curves = [a if in_place and type(a) is list else list(a) for a in old]
        self.losses, self.rates, self.validation_losses, self.validation_scores = self.curves


def _is_permutation(order: Any) -> bool:
    return np.ndim(order) == 1 and np.array_equal(np.sort(order), np.arange(len(order)))


_STEPS = Rule("an int in [0, 2**62)", lambda count: integer(0).accepts(count) and count < 2**62)
STORED_RULES = {  # for the parts that every format has
    "sequence": Rule("a generator's state", lambda words: np.shape(words) == SEQUENCE_SHAPE),
    "key": NONE | Rule("a 64-bit key", lambda key: integer(0).accepts(key) and key < 2**64),
    "steps": _STEPS,
    "solver": one_of(*SOLVERS),
    "frozen_layers": integer(0),
    "updates": _STEPS,
    "solver_slots": Rule(
        "a list of dicts",
        lambda slots: isinstance(slots, list) and all(isinstance(slot, dict) for slot in slots),
    ),
    "rate_factor": real(0),
    "stale_epochs": integer(0),
    "order": NONE | Rule("a permutation", _is_permutation),
}


def state_of(attributes: Mapping[str, Any], settings: Settings) -> TrainingState:
    """A new fit keeps only what a model has learnt. `partial_fit` also keeps how it trained."""
    stored = attributes.get("_training", {})
    if stored and settings.incremental:
        state = TrainingState(**stored | FINISHED)
        best_loss, rate = attributes.get("best_loss_"), attributes.get("learning_rate_init_", 0)
        state.best_loss = math.inf if best_loss is None else best_loss
        has_found_rate = settings.learning_rate_init == "auto" and state.solver == settings.solver
        state.initial_rate = rate if has_found_rate else 0
    else:
        lasting = {name: stored[name] for name in ("steps", "split") if name in stored}
        state = TrainingState(settings.solver, 0, **lasting)
    if (state.solver, state.frozen_layers) != (settings.solver, settings.frozen_layers):
        state.solver, state.frozen_layers = settings.solver, settings.frozen_layers
        state.updates, state.solver_slots = 0, []
    state.rows_seen = attributes.get("t_", 0)
    return state
