"""What a model carries from call to call: how it is rewound, and checked on loading."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastnn._rules import NONE, Rule, integer, real
from fastnn.mlp.parameters import RULES, Parameters
from fastnn.mlp.weights import NORMS

CURVES = ("loss_curve_", "learning_rate_curve_", "validation_loss_curve_")
LEARNED = {"classes_", "feature_names_in_", "_training", *NORMS} | {
    name for name in Parameters.__annotations__ if name.endswith("_")
}
_ALWAYS_FITTED = ("coefs_", "intercepts_", "out_activation_", "n_outputs_", "n_features_in_")


def _is_permutation(order: Any) -> bool:
    return np.ndim(order) == 1 and np.array_equal(np.sort(order), np.arange(len(order)))


_STEPS = Rule("an int in [0, 2**62)", lambda count: integer(0).accepts(count) and count < 2**62)
_TRAINING_RULES = {
    "rng": NONE | Rule("a RandomState", lambda rng: isinstance(rng, np.random.RandomState)),
    "key": NONE | Rule("a 64-bit key", lambda key: integer(0).accepts(key) and key < 2**64),
    "steps": _STEPS,
    "solver": RULES["solver"],
    "updates": _STEPS,
    "solver_slots": Rule(
        "a list of dicts",
        lambda slots: isinstance(slots, list) and all(isinstance(slot, dict) for slot in slots),
    ),
    "rate_factor": real(0),
    "stale_epochs": integer(0),
    "order": NONE | Rule("a permutation", _is_permutation),
}


@contextmanager
def rewound_on_failure(model: Parameters) -> Iterator[None]:
    """Training changes the random stream and the curves in place, and replaces all else."""
    attributes = vars(model)
    rng = attributes["_training"]["rng"] if "_training" in attributes else None
    position = rng and rng.get_state()
    curves = [(c, len(c)) for c in map(attributes.get, CURVES) if isinstance(c, list)]
    try:
        yield
    except BaseException:
        if rng:
            rng.set_state(position)
        for curve, length in curves:
            del curve[length:]
        raise


def check_stored(model: Parameters) -> None:
    """Refuse a loaded model with parts missing. Arrays' shapes are checked at each use."""
    attributes, damaged = vars(model), f"This stored {type(model).__name__} is damaged"
    needed = list(model._rules)
    if "_training" in attributes and attributes.keys() & {"coefs_", "intercepts_"}:
        needed += _ALWAYS_FITTED
    if attributes.keys() & NORMS:
        needed += NORMS
    if missing := [name for name in needed if name not in attributes]:
        raise ValueError(f"{damaged}: it has no {missing[0]}.")
    if "_training" in attributes:
        state = model._training if isinstance(model._training, dict) else {}
        for name, rule in _TRAINING_RULES.items():
            if name not in state or not rule.accepts(state[name]):
                raise ValueError(f"{damaged}: its training state's {name} must be {rule.wanted}.")
