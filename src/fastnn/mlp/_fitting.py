"""The one path of `fit`, `partial_fit` and `distributed.fit`: check, build, train and publish.

The estimator's attributes change once, at the end. `partial_fit` trains in the model's own arrays,
so it backs them up first, and puts them back if the call fails.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fastnn._common.arrays import Array
from fastnn._common.frames import check_weights
from fastnn._common.labels import require_targets
from fastnn._common.validation_scale import check_validation_scale
from fastnn._common.warnings import warn
from fastnn._core.runtime.shuffle import random_state_for, sequence_of
from fastnn.mlp._attributes import network_of
from fastnn.mlp._call import Call, Kept, checksum_with
from fastnn.mlp._callbacks import train_watched
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._data.inputs import InputFormat, check_entries
from fastnn.mlp._data.rows import Rows, Totals
from fastnn.mlp._data.schema import Schema, Targets, columns_of, paired
from fastnn.mlp._data.source import Source
from fastnn.mlp._fitted import FittedMLP, loss_of
from fastnn.mlp._network import Arrays
from fastnn.mlp._parameters import settings_of
from fastnn.mlp._prediction import input_format
from fastnn.mlp._samples import Samples
from fastnn.mlp._scaling import FirstRows, Scaling
from fastnn.mlp._settings import Settings
from fastnn.mlp._training.drift import watch_for_drift
from fastnn.mlp._training.engine import Backup, Engine, layout_for, weights_with
from fastnn.mlp._training.state import History, TrainingState, state_of
from fastnn.mlp._training.validation import hold_out, weighted_rows
from fastnn.mlp._weights import LARGE, Weights, copies, initialize, load


def fit_model(
    model: FittedMLP,
    given: Samples,
    incremental: bool,
    callback: Callable[[Any], Any] | None = None,
) -> KeyboardInterrupt | None:
    """Train the model. Return the Ctrl-C that cut a fit short, if the model kept some epochs."""
    attributes = model.__dict__
    kept = Kept.taken_from(attributes)
    is_current = incremental and kept is not None and kept.is_current(attributes)
    backup = None
    try:
        # Check the rows, and take up the last call's engine or build one.
        if kept and is_current:
            samples, call = given, _taken_up(model, given, kept)
        else:
            samples, call = _built(model, given, incremental, kept if incremental else None)
        engine = call.engine
        if incremental:
            backup = Backup(engine, engine.features_of(call.rows.source))

        # Weight and scale the rows, and train on them.
        totals = samples.totals(call)
        rows = call.rows if call.rows.targets.weights is None else _weighted(call, samples, totals)
        engine.scaling = _scaling_after(call, samples, rows, totals)
        if engine.settings.normalizes:
            watch_for_drift(engine, rows)
        feed = Feed(rows, engine.scaling, engine.settings)
        feed.n_rows = totals.n_rows  # on Dask, an epoch has more than those at hand
        train_watched(call, feed, samples.hooks(call, feed), given, callback)

        # Publish. Each branch ends in one assignment, which Ctrl-C cannot cut in two.
        stays_kept = is_current and totals.n_rows > 0
        if stays_kept:
            progress = call.progress(attributes["_network"].arrays)
            attributes |= progress
        else:
            model.__dict__ = _new_attributes(call)
    except BaseException:
        if backup is not None:
            backup.restore()
        if kept is not None:  # it is no longer current, so only its buffer is used again
            attributes["_kept"].append(kept._replace(attributes={}))
        raise
    if kept and stays_kept:
        kept.put_back(attributes, progress)
    return engine.history.interrupt


def _taken_up(model: FittedMLP, samples: Samples, kept: Kept) -> Call:
    X, targets = kept.schema.read(samples.X, samples.y, samples.weights)
    rows = Rows(_source(kept.schema, X, kept.engine.settings), targets, weighted_rows(targets))
    if kept.schema.inputs.preprocess is not None:  # it must keep every row
        paired(rows.source.X, targets)
    return Call(model, model.__dict__, kept.schema, rows, kept.engine)


def _built(
    model: FittedMLP, samples: Samples, incremental: bool, last: Kept | None
) -> tuple[Samples, Call]:
    """Random numbers are drawn in scikit-learn's order: the weights, the split, the shuffles."""
    settings = settings_of(vars(model), loss_of(model), incremental)
    known = _known(model, settings)
    state = state_of(known, settings)
    rng = random_state_for(model.random_state)
    rng_for_split = partial(state.rng_for_split, rng)
    require_targets(samples.y, model)
    samples = samples.at_hand(model, settings, rng_for_split)
    schema, X, targets = _read(model, known, samples, settings)

    split = partial(_split, samples, targets, settings, rng_for_split)
    early_split = None
    if settings.preprocess is not None and not known:
        early_split = split()  # since the weights' shapes depend on what `preprocess` learns
        schema = schema._replace(inputs=schema.inputs.with_own_preprocess())
        samples.fit_preprocess(schema.inputs, X, early_split[0])
    source = _source(schema, X, settings)
    paired(source.X, targets)

    layout = layout_for(settings, (source.n_features, schema.encoder.n_outputs))
    if known:
        arrays, scaling = network_of(model)
        weights = _weights_holding(arrays, layout, last if state.solver_slots else None)
    else:
        scaling = Scaling(setting=settings.standardize, is_pending=bool(settings.standardize))
        weights = Weights(*layout)
        initialize(weights.arrays, settings, rng)

    train, held = early_split or split()
    rows = Rows(source, targets, train, held, _validation(samples, X, schema, settings))
    if _finishes_a_fit(known, settings, rows):
        state = TrainingState(**known["_training"])
        if state.latest is not None:
            load(weights.arrays, state.latest)
            state.latest = None
    if state.sequence is None:
        state.sequence = sequence_of(rng)
    history = History(known, in_place=last is not None)
    engine = Engine(settings, state, history, weights, scaling)
    return samples, Call(model, known, schema, rows, engine)


def _split(
    samples: Samples, targets: Targets, settings: Settings, rng_for_split: Callable
) -> tuple[Array | None, Array | None]:
    """The rows that train (None for all), and those that are held out."""
    if samples.holds_out(settings):
        return hold_out(settings, targets, rng_for_split)
    return weighted_rows(targets), None


def _weights_holding(arrays: Arrays, layout: tuple, last: Kept | None) -> Weights:
    """The last engine's buffer serves again if only parameters have changed."""
    if last is not None and last.engine.weights.holds(layout, arrays):
        return last.engine.weights
    return weights_with(layout, arrays)


def _known(model: FittedMLP, settings: Settings) -> Mapping[str, Any]:
    """The attributes that the call starts from: the model's, or none."""
    if not model.__sklearn_is_fitted__():
        return {}
    if not (settings.incremental or model.warm_start):
        if settings.frozen_layers:
            warn("Without warm_start, fit starts afresh, so frozen_layers freezes random weights.")
        return {}
    afresh = "To start afresh, call fit without warm_start."
    if (model.preprocess is not None) != ("preprocess_" in vars(model)):
        raise ValueError(
            f"preprocess cannot be added to a fitted model, or taken from it. {afresh}"
        )
    if (setting := network_of(model).scaling.setting) not in (None, settings.standardize):
        raise ValueError(
            f"standardize cannot change from {setting!r} on a model that trains on. {afresh}"
        )
    return vars(model)


def _read(
    model: FittedMLP, known: Mapping[str, Any], samples: Samples, settings: Settings
) -> tuple[Schema, Any, Targets]:
    """Check the training rows, and make the schema. A classifier's targets settle its loss."""
    columns = columns_of(known, type(model).__name__)
    inputs = input_format(model) if known else InputFormat(model.augment, model.preprocess)
    X = inputs.checked(samples.X, columns, reset=not known)
    encoder, targets = model._learn_targets(known, samples.y, samples.weights, samples.classes)
    settings.loss = encoder.loss
    has_all_rows = not settings.incremental and samples.classes is None
    if has_all_rows and targets.weights is not None and not targets.weights.any():
        raise ValueError("Every weight in sample_weight is zero.")
    return Schema(columns, inputs if known else inputs.fitted_to(X), encoder), *paired(X, targets)


def _source(schema: Schema, X: Any, settings: Settings) -> Source:
    source = Source(schema.inputs, X)
    if source.is_sparse:
        check_entries(source.X, settings.batch_size if settings.whole_batches else 0)
    return source


def _validation(samples: Samples, X: Any, schema: Schema, settings: Settings) -> Rows | None:
    if (given := samples.validation) is None:
        return None
    numbers = () if settings.loss.classifies else (samples.y, given.y)
    check_validation_scale(X, given.X, *numbers)
    X_val, (values, weights) = schema.read(given.X, given.y, given.weights, "_val")
    if weights is not None and not weights.any():
        raise ValueError("Every weight in sample_weight_val is zero.")
    if settings.early_stopping and len(values) < 2:
        raise ValueError("X_val is too small: early_stopping needs 2 rows.")
    targets = Targets(values, None if weights is None else weights / weights.max())
    return Rows(Source(schema.inputs, X_val), targets, weighted_rows(targets))


def _finishes_a_fit(known: Mapping[str, Any], settings: Settings, rows: Rows) -> bool:
    """Whether the model's last fit was stopped, and had these settings, data and weights."""
    stored = known.get("_training", {})
    if not stored.get("unfinished"):
        return False
    if stored["unfinished"] != settings.digest(len(rows.targets.values)):
        return False
    noted = stored.get("checksum")  # format 3 has none
    return noted is None or noted == checksum_with(known["_network"].arrays, rows.checksum())


def _weighted(call: Call, samples: Samples, totals: Totals) -> Rows:
    """The rows, with weights that have no unit. Both means are over all training rows so far:

        weight = class_weight * sample_weight / mean_sample_weight / mean_weight

    A batch's own mean would bias its gradient. The first mean is needed only beside class weights,
    for the sake of another call that has those alone.
    """
    rows, state = call.rows, call.engine.state
    if not totals.n_rows:
        return rows
    rows_before = state.rows_seen if call.engine.settings.incremental else 0

    def running(old: float | None, mean: float) -> float:
        share = totals.n_rows / (totals.n_rows + rows_before)
        return mean if old is None or share == 1 else (1 - share) * old + share * mean

    unit = 1.0
    if samples.weights is not None and getattr(call.model, "class_weight", None) is not None:
        given = check_weights(samples.weights, len(rows.targets.values), np.float64)
        assert given is not None
        mean = float(given.mean(where=given > 0)) if given.any() else 1
        unit = state.mean_sample_weight = running(state.mean_sample_weight, mean)
    state.mean_weight = running(state.mean_weight, totals.weight / totals.n_rows / unit)
    return rows.with_weights_over(unit * state.mean_weight)


def _scaling_after(call: Call, samples: Samples, rows: Rows, totals: Totals) -> Scaling:
    """A model's first rows decide its scaling, and later ones may move it."""
    engine, settings, source = call.engine, call.engine.settings, rows.source
    x, y, setting, is_pending = engine.scaling
    if not totals.n_rows:
        return engine.scaling
    values, weights = rows.targets.values, rows.training_weights()

    if is_pending:
        shares = np.ones(len(values)) if weights is None else weights
        if "X" in totals.moments:
            is_whole = weights is None and not settings.early_stopping
            whole = None if is_whole else partial(samples.whole_moments, call)
            first = FirstRows(
                totals.moments["X"], totals.n_rows, source.take, shares, source.is_sparse, whole
            )
            x = engine.x_standardizer.first(first, settings.incremental)
        if "y" in totals.moments:
            first = FirstRows(totals.moments["y"], totals.n_rows, values.__getitem__, shares)
            y = engine.y_standardizer.first(first, settings.incremental)
        return Scaling(x, y, setting)

    if x.can_move and not settings.frozen_layers:
        for table, part in source.plain_tables():
            x = engine.x_standardizer.followed(x, table, None if weights is None else weights[part])
    if y.can_move and settings.scales_targets:
        y = engine.y_standardizer.followed(y, values, weights)
    if not settings.incremental:
        x, y = x.after_fit(), y.after_fit()
    return Scaling(x, y, setting)


def _new_attributes(call: Call) -> dict[str, Any]:
    """After `partial_fit` the model's arrays are the engine's, and it keeps the engine."""
    engine = call.engine
    if not engine.settings.incremental:
        return call.attributes(copies(engine.weights.arrays, LARGE))
    # Lists of its own, whose items a user may replace.
    attributes = call.attributes({n: list(group) for n, group in engine.weights.arrays.items()})
    holder = attributes["_kept"] = []
    if engine.history.loss is not None:  # else there are no curves yet to extend in place
        holder.append(Kept.after(call, attributes))
    return attributes
