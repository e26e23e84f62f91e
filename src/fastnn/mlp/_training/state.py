"""The values that go into training and come out, and how a model's attributes hold them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from fastnn._arrays import Array
from fastnn._rules import NONE, Rule, integer, one_of, real
from fastnn.mlp._data.inputs import InputFormat
from fastnn.mlp._data.scaling import Scaling
from fastnn.mlp._data.targets import Targets
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers import SOLVERS
from fastnn.mlp._weights import ARRAYS, Arrays


class Data(NamedTuple):
    X: Any  # checked
    y: Any  # as it was passed, for `preprocess`
    targets: Targets
    n_outputs: int
    inputs: InputFormat
    validation: tuple[Any, Targets] | None = None


class TrainingState(NamedTuple):
    """All that one call hands to the next."""

    rng: np.random.RandomState  # the one part that training changes in place
    solver: str  # whose state this holds
    frozen_layers: int  # that the solver passed over
    key: int | None = None  # of dropout and augmentation
    steps: int = 0  # in the model's life
    updates: int = 0  # since the solver's state was new
    solver_slots: list[Arrays] = []  # noqa: RUF012
    rate_factor: float = 1.0
    stale_epochs: int = 0
    order: Array | None = None  # of `partial_fit`'s last rows
    # The rest comes from attributes of their own. None is for training to decide.
    arrays: Arrays | None = None
    scaling: Scaling | None = None
    initial_rate: float | None = None
    best_loss: float = math.inf
    epochs: int = 0
    rows_seen: int = 0


@dataclass
class History:
    """One call's epochs, or iterations of L-BFGS."""

    n_iter: int = 0
    loss: float | None = None  # the last that was finite
    losses: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # the one that early stopping keeps, counted from 1


class Result(NamedTuple):
    state: TrainingState
    inputs: InputFormat
    history: History
    interrupt: KeyboardInterrupt | None = None  # that ended training early


class Hooks(NamedTuple):
    """How training reaches what needs a whole model. Each gets the result so far, to keep."""

    score: Callable[[Result, Array | None], float] | None = None  # with the rows held out, if any
    after_epoch: Callable[[Callable[[], Result]], bool] | None = None  # true to stop


def _is_permutation(order: Any) -> bool:
    return np.ndim(order) == 1 and np.array_equal(np.sort(order), np.arange(len(order)))


_STEPS = Rule("an int in [0, 2**62)", lambda count: integer(0).accepts(count) and count < 2**62)
STORED_RULES = {  # for the parts that a model keeps in its `_training`, a plain dict
    "rng": Rule("a RandomState", lambda rng: isinstance(rng, np.random.RandomState)),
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


def state_of(attributes: Mapping[str, Any], settings: Settings, random_state: Any) -> TrainingState:
    """`fit` keeps only what a model has learnt. `partial_fit` also keeps how it was training."""
    stored, incremental = attributes.get("_training"), settings.incremental
    setting: dict[str, Any] = {"solver": settings.solver, "frozen_layers": settings.frozen_layers}
    same_solver = stored is None or stored["solver"] == settings.solver
    if stored is None or not incremental:
        steps = stored["steps"] if stored else 0
        state = TrainingState(check_random_state(random_state), steps=steps, **setting)
    else:
        state = TrainingState(**{name: stored[name] for name in STORED_RULES})
        if any(stored[name] != value for name, value in setting.items()):
            state = state._replace(updates=0, solver_slots=[], **setting)
    if "coefs_" not in attributes:
        return state
    best_loss = attributes.get("best_loss_") if incremental else None
    return state._replace(
        arrays={name: attributes[name] for name in ARRAYS if name in attributes},
        scaling=scaling_of(attributes),
        initial_rate=attributes.get("learning_rate_init_") if incremental and same_solver else None,
        best_loss=math.inf if best_loss is None else best_loss,
        epochs=len(attributes.get("loss_curve_", ())),
        rows_seen=attributes.get("t_", 0),
    )


def scaling_of(attributes: Mapping[str, Any]) -> Scaling | None:
    stored = attributes.get("_scaling")
    return Scaling(*map(stored.get, Scaling._fields)) if isinstance(stored, dict) else None


def attributes_of(state: TrainingState) -> dict[str, Any]:
    """The other way, for a state that training has returned."""
    assert state.arrays is not None and state.scaling is not None
    return state.arrays | {
        "_training": {name: getattr(state, name) for name in STORED_RULES},
        "_scaling": state.scaling._asdict(),
        "_needs_float64": state.scaling.needs_float64,
        "_needs_float64_results": state.scaling.needs_float64_results,
        "standardized_": state.scaling.names,
        "n_layers_": len(state.arrays["coefs_"]) + 1,
        "t_": state.rows_seen,
    }
