"""Brings the stored state of an MLP in formats 1 to 3 up to date."""

import copy
from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn._core.nn.units import TELLING_ROWS
from fastnn._core.runtime.shuffle import sequence_of
from fastnn.mlp._network import ARRAYS, Network
from fastnn.mlp._scaling import COUNT, HIGH, LOW, ZEROS, Scaling, Units


def upgrade(state: dict[str, Any], version: int) -> None:
    if version == 1:
        _upgrade_format_1(state)
    if state.get("learning_rate_init") == 0.001 and state.get("solver") in ("natural", "hogwild"):
        state["learning_rate_init"] = None  # that number stood for the solver's own rate

    summaries = None  # empty if the model has yet to see a row that has weight
    if isinstance(state.get("_training"), dict):
        training = state["_training"] = dict(state["_training"])
        summaries = training.pop("summaries", None)
        training.pop("has_given_weights", None)
        if isinstance(rng := training.pop("rng", None), np.random.RandomState):
            training["sequence"] = sequence_of(copy.deepcopy(rng))
    if "coefs_" in state:
        state["_network"] = _network_in(state, summaries or {}) | {"is_pending": summaries == {}}
    for name in ("standardized_", "_scaling", "_needs_float64", "_needs_float64_results"):
        state.pop(name, None)


def _upgrade_format_1(state: dict[str, Any]) -> None:
    state["standardize"] = False
    if isinstance(state.get("_training"), dict):
        state["_training"] = state["_training"] | {"frozen_layers": 0}
    if "best_validation_score_" in state:
        best, scores = state["best_validation_score_"], state["validation_scores_"] or []
        last_call = scores[-state["n_iter_"] :]
        state["best_epoch_"] = last_call.index(best) + 1 if best in last_call else None
    state.pop("_class_weights", None)


def _network_in(state: dict[str, Any], summaries: dict[str, Array | None]) -> dict[str, Any]:
    """The weights were stored in raw units. The scaling stays as it is, and does not clip."""
    old = state.get("_scaling") or {}
    x = _units(old.get("x_offset"), old.get("x_scale"), summaries.get("X"))
    y = _units(old.get("y_offset"), old.get("y_scale"), summaries.get("y"))
    arrays = {name: state.pop(name) for name in ARRAYS if name in state}
    if (network := Network(arrays, Scaling(x, y))).scaling.names:
        layers = arrays["coefs_"], arrays["intercepts_"], state["out_activation_"]
        unfolded = network.with_raw_layers(*layers).arrays
        arrays = {name: [np.float32(a) for a in group] for name, group in unfolded.items()}
    setting = state["standardize"] if "_training" in state else None
    return dict(arrays=arrays, x=x._asdict(), y=y._asdict(), setting=setting)


def _units(offset: Array | None, scale: Array | None, old_summary: Array | None) -> Units:
    """A column that has been constant still gets its scale when it first varies."""
    units = Units(offset, None if scale is None else 1 / scale)
    if old_summary is None or not (is_constant := old_summary[LOW] == old_summary[HIGH]).any():
        return units
    summary = np.array(old_summary[: ZEROS + 1])
    summary[COUNT] = np.maximum(summary[COUNT], TELLING_ROWS)  # `fit` did not count its rows
    summary[ZEROS] = summary[COUNT] * (is_constant & (summary[LOW] == 0))
    return units._replace(summary=summary, unsettled=is_constant)
