"""scikit-learn's containers: Pipelines, column choices, searches, votes and thresholds.

skl2onnx's own converters for these can lose the order of columns, a column, or the threshold.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from fastnn._common.pipelines import parts_of, steps_of
from fastnn.export._graph import Tensor, concat, convert, convert_step
from fastnn.export._inputs import Columns, Input, floats_of
from fastnn.export._networks import most_probable
from fastnn.export._transformers import FUNCTIONS
from fastnn.tabular import TableEncoder
from fastnn.tabular._columns import frame_of


def takes_columns(model: BaseEstimator, rows: Any) -> bool:
    """Whether the graph has an input for each column."""
    parts = parts_of(model)
    if any(isinstance(part, TableEncoder) and "reader_" in vars(part) for part in parts):
        return True
    if not hasattr(rows, "columns"):
        return False
    pickers = [part for part in parts if "transformers_" in vars(part)]
    # The remainder, which is last, has names even where the user gave positions.
    picks = [picked for p in pickers for _, _, picked in p.transformers_[: len(p.transformers)]]
    return any(map(_are_names, picks)) or not frame_of(rows).are_numbers().all()


def _are_names(picked: Any) -> bool:
    ends = [picked.start, picked.stop] if isinstance(picked, slice) else np.ravel(picked)
    return any(isinstance(end, str) for end in ends)


@convert.register
def _pipeline(model: Pipeline, x: Input) -> list[Tensor]:
    outputs: list[Any] = [x]
    for name, step in steps_of(model):
        outputs = convert_step(name, step, outputs[-1])  # after KMeans, its distances
    return [floats_of(x)] if isinstance(outputs[0], Columns) else outputs


@convert.register
def _search(model: GridSearchCV | RandomizedSearchCV, x: Input) -> list[Tensor]:
    return convert(model.best_estimator_, x)


@convert.register
def _frozen(model: FrozenEstimator, x: Input) -> list[Tensor]:
    return convert(model.estimator, x)


@convert.register
def _function(model: FunctionTransformer, x: Input) -> list[Tensor]:
    if model.func not in FUNCTIONS or model.kw_args:
        raise ValueError(f"Its function is none of {[f and f.__name__ for f in FUNCTIONS]}.")
    return [FUNCTIONS[model.func](floats_of(x))]


@convert.register
def _feature_union(model: FeatureUnion, x: Input) -> list[Tensor]:
    return _side_by_side(model, [(name, part, x) for name, part in model.transformer_list])


@convert.register
def _column_transformer(model: ColumnTransformer, x: Input) -> list[Tensor]:
    names = list(getattr(model, "feature_names_in_", ()))
    branches = []
    for name, part, picked in model.transformers_:
        places = _positions(picked, names, model.n_features_in_)
        if places and part != "drop":
            if names and isinstance(x, Columns) and x.frame.labels:  # by name, as transform does
                places = [x.names.index(names[i]) for i in places]
            branches.append((name, part, x.take(places)))
    return _side_by_side(model, branches)


def _positions(picked: Any, names: list[str], width: int) -> list[int]:
    if not _are_names(picked):
        is_empty = not isinstance(picked, slice) and not np.size(picked)
        return [] if is_empty else np.ravel(np.arange(width)[picked]).tolist()
    if isinstance(picked, slice):  # with its end, as in pandas
        start = None if picked.start is None else names.index(picked.start)
        stop = None if picked.stop is None else names.index(picked.stop) + 1
        return list(range(width)[start:stop])
    return [names.index(name) for name in np.ravel(picked)]


def _side_by_side(
    model: BaseEstimator, branches: list[tuple[str, BaseEstimator, Input]]
) -> list[Tensor]:
    weights = model.transformer_weights or {}
    results = []
    for name, part, x in branches:
        if part != "drop":
            result = floats_of(x if part == "passthrough" else convert_step(name, part, x)[-1])
            results.append(result * weights[name] if name in weights else result)
    return [concat(results)]


@convert.register
def _voting_regressor(model: VotingRegressor, x: Input) -> list[Tensor]:
    return [_vote(model, [outputs[0] for outputs in _voters(model, x)])]


@convert.register
def _voting_classifier(model: VotingClassifier, x: Input) -> list[Tensor]:
    voters = _voters(model, x)  # whose labels are positions in classes_
    if model.voting == "soft":
        shares = _vote(model, [probabilities for _, probabilities in voters])
    else:
        one_column = x.graph.constant([-1, 1])
        classes = np.arange(len(model.classes_))
        votes = [labels.op("Reshape", one_column).op("Equal", classes) for labels, *_ in voters]
        shares = _vote(model, [vote.astype(np.float64) for vote in votes])
    return [most_probable(shares, model.classes_), shares]


def _voters(model: BaseEstimator, x: Input) -> list[list[Tensor]]:
    voters = model.named_estimators_.items()
    return [convert_step(name, voter, x) for name, voter in voters if voter != "drop"]


def _vote(model: BaseEstimator, votes: list[Tensor]) -> Tensor:
    weights = np.ones(len(model.estimators)) if model.weights is None else np.array(model.weights)
    weights = weights[[voter != "drop" for _, voter in model.estimators]]
    dtype = np.result_type(*(vote.dtype for vote in votes))
    first, *rest = (v.astype(dtype) * weight for v, weight in zip(votes, weights, strict=True))
    return first.op("Sum", *rest) / weights.sum()


@convert.register
def _threshold(
    model: FixedThresholdClassifier | TunedThresholdClassifierCV, x: Input
) -> list[Tensor]:
    inner = getattr(model, "estimator_", model.estimator)
    if model.response_method == "decision_function" or not hasattr(inner, "predict_proba"):
        raise ValueError("Its threshold must be one of probabilities.")
    threshold = model.best_threshold_ if hasattr(model, "best_threshold_") else model.threshold
    # A tuned model keeps its pos_label private. If that is the first class, to_onnx's check fails.
    classes = list(inner.classes_)
    positive = 1 if getattr(model, "pos_label", None) is None else classes.index(model.pos_label)
    _, probabilities = convert_step("estimator", inner, x)
    x.graph.threshold = 0.5 if threshold == "auto" else threshold
    passes = probabilities.take([positive]).op("GreaterOrEqual", x.graph.threshold)
    score = passes.astype(np.float32) - 0.5
    scores = concat([-score, score] if positive else [score, -score])
    return [most_probable(scores, inner.classes_), probabilities]
