"""A few networks averaged, with their settings chosen on held-out rows."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastnn._common.arrays import Array, LazyRows, result_dtype
from fastnn._common.estimator import Estimator, check_parameters, with_parameters
from fastnn._common.frames import check_weights, decoded_values
from fastnn._common.labels import check_targets, class_weights, renumber
from fastnn._common.progress import ProgressBar
from fastnn._common.rows import network_blocks, subset
from fastnn._common.rules import (
    BOOLEAN,
    RANDOM_STATE,
    instance_of,
    integer,
    one_of,
    parameter,
    sequence_of,
)
from fastnn._common.validation_scale import check_validation_scale
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp._fitted import loss_of
from fastnn.tabular._candidates import Candidate, CandidateTrainer, Job
from fastnn.tabular._held_out import HeldOut, Splitter
from fastnn.tabular._old_formats import upgrade_ensemble
from fastnn.tabular._selection import Judge, Trial
from fastnn.tabular._targets import (
    WeightedTargets,
    read_classes,
    read_numbers,
    warn_of_outliers,
    weighted,
)
from fastnn.tabular._whitening import moments

ROWS_WITHOUT_REFIT = 100_000  # A trial then sees at least nine tenths of them.
CANDIDATES = sequence_of(instance_of(dict))


class Rows(NamedTuple):
    """Encoded rows with their targets."""

    X: Any
    targets: WeightedTargets


@with_parameters
class Ensemble(MetaEstimatorMixin, Estimator):
    """What the classifier and the regressor share. Each of them reads its own targets."""

    estimator: Any
    candidates: Any = parameter(CANDIDATES, default=())
    _: KW_ONLY
    n_networks: int = parameter(integer(1), default=4)
    ordered: bool = parameter(BOOLEAN, default=False)
    refit: bool | str = parameter(BOOLEAN | one_of("auto"), default="auto")
    cv: Any = None
    random_state: Any = parameter(RANDOM_STATE, default=None)

    # Checks y or y_val, and returns it as the networks take it.
    _targets: ClassVar[Callable[..., WeightedTargets]]

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One that is set on `estimator` leaves the candidates, and so holds."""
        before = self.get_params()
        super().set_params(**params)
        changed = {key: value for key, value in params.items() if key.startswith("estimator__")}
        if "candidates" in params:  # which win, unless this call changes the same parameter
            changed = _changed(changed, before)
        elif isinstance(params.get("estimator"), MLPClassifier | MLPRegressor):
            defaults = type(self.estimator)().get_params()
            changed |= _changed(self.estimator.get_params(deep=False), defaults)
        if CANDIDATES.accepts(self.candidates):
            fixed = {key.removeprefix("estimator__") for key in changed}
            self.candidates = _without(fixed, self.candidates)
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        encoder: Any = None,
    ) -> Self:
        """Fit as `TablePipeline.fit` does, on encoded rows or, with its `encoder`, on a table."""
        with self._fitting():
            kind = MLPRegressor if isinstance(self, RegressorMixin) else MLPClassifier
            instance_of(kind).check(self.estimator, "estimator", type(self).__name__)
            check_parameters(self.estimator)
            seed = self.estimator.random_state if self.random_state is None else self.random_state
            rng = check_random_state(seed)
            targets = self._targets(y, sample_weight)
            seeds = rng.randint(2**30, size=len(self.candidates) + 1 + self.n_networks).tolist()
            splitter = Splitter(X, targets, rng, groups=groups, cv=self.cv, y=self._y_for_cv(y))
            if encoder is None:
                X = self._rows(X, reset=True)
                held = splitter.split([X])
            else:
                X, held = encoder.fit_transform_lazily(X, targets.values, splitter)
                X = self._rows(X, reset=True)

            training = judged = Rows(X, targets)
            if not (X_val is None and y_val is None and sample_weight_val is None):
                judged = self._validation_rows(X_val, y_val, sample_weight_val, encoder)
                targets_to_compare = () if is_classifier(self) else (y, y_val)
                check_validation_scale(X, judged.X, *targets_to_compare)
                held = held._replace(trials=[(held.rows, np.flatnonzero(judged.targets.weights))])
            self._train(training, judged, held, seeds)

            for network in self.estimators_:
                if encoder is not None and network.preprocess is None:
                    encoder.categories_.center(network)
        return self

    def _y_for_cv(self, y: Any) -> Array | None:
        """A regressor's own targets are scaled, and a splitter may need counts as they are."""
        if self.cv is None or is_classifier(self):
            return None
        numbers = read_numbers(y, self)
        return numbers[:, 0] if numbers.shape[1] == 1 else numbers

    def _validation_rows(self, X_val: Any, y_val: Any, weights: Any, encoder: Any) -> Rows:
        if X_val is None or y_val is None:
            raise ValueError("X_val and y_val must be given together, for a validation set.")
        if encoder is not None:
            X_val = encoder.transform_lazily(X_val)
        X_val = self._rows(X_val, reset=False)
        targets = self._targets(y_val, weights, "y_val")
        n_rows, n_targets = X_val.shape[0], len(targets.values)
        if n_rows != n_targets:
            raise ValueError(f"X_val has {n_rows} rows, but y_val has {n_targets}.")
        return Rows(X_val, targets)

    def _rows(self, X: Any, *, reset: bool) -> Any:
        if isinstance(X, LazyRows):
            self._validate_rows(X.take(np.arange(1)), reset=reset, accept_sparse=True)
            return X
        X = self._validate_rows(X, reset=reset, accept_sparse=True)
        return X if sparse.issparse(X) else np.ascontiguousarray(X)

    def _train(self, training: Rows, judged: Rows, held: HeldOut, seeds: list[int]) -> None:
        """Set `estimators_`. Each trial trains on some rows of `training`, and is `judged`."""
        candidates = list(self.candidates) or [{}]
        wants_trials = len(candidates) > 1 or self.cv is not None or judged is not training
        tries = wants_trials and len(held.trials) > 0
        refits = not tries or self._wants_refit(len(held.rows))
        n_trials = len(held.trials) * len(candidates) if tries else 0
        n_refits = self.n_networks if refits else 0

        self.choices_ = [i % len(candidates) for i in range(self.n_networks)]
        self.validation_errors_: Array | None = None
        self.validation_loss_: float | None = None
        self.baseline_loss_: float | None = None
        with ProgressBar(self.estimator, n_trials + n_refits, "network") as advance:
            trainer = CandidateTrainer(self.estimator, training.X, training.targets, advance)
            trials = self._try(trainer, candidates, seeds, judged, held) if tries else []
            if refits:
                jobs = [Job(candidates[i], seeds.pop(), held.rows) for i in self.choices_]
                self.estimators_ = trainer.train(jobs)
            else:  # A repeated pick needs a copy, as calibration changes it.
                self.estimators_ = [copy.deepcopy(trials[i].network) for i in self.choices_]
        if tries:
            for i, network in zip(self.choices_, self.estimators_, strict=True):
                trials[i].calibrate(network)

    def _wants_refit(self, n_rows: int) -> bool:
        if self.refit == "auto":
            return n_rows < ROWS_WITHOUT_REFIT or self.cv is not None
        return bool(self.refit)

    def _try(
        self,
        trainer: CandidateTrainer,
        candidates: list[Candidate],
        seeds: list[int],
        judged: Rows,
        held: HeldOut,
    ) -> list[Trial]:
        """Try the candidates in turn, and set `choices_` and the held-out losses."""
        trains, tests = zip(*held.trials, strict=True)
        loss = None if is_classifier(self) else loss_of(self.estimator)
        judge = Judge(trainer.targets, judged.targets.take(np.concatenate(tests)), loss)
        inputs = [subset(judged.X, test) for test in tests]
        trials = []
        for networks in trainer.in_turn(candidates, seeds, trains):
            trials.append(judge.trial(networks, inputs))
            if self.ordered and judge.is_past_the_best(trials, self.n_networks):
                break

        self.choices_ = judge.picks(trials, self.n_networks)
        units = 1 if loss is None else vars(self)["scale_"] ** loss.degree  # of the unscaled y
        average = np.mean([trials[i].predictions for i in self.choices_], axis=0)
        self.validation_loss_ = judge.loss(average, units)
        self.baseline_loss_ = judge.loss(judge.baseline, units)
        errors = [judge.loss(trial.predictions, units) for trial in trials]
        not_tried = [np.inf] * (len(candidates) - len(trials))
        self.validation_errors_ = np.array(errors + not_tried)
        return trials

    def _averages(self, X: Any, method: str, finish: Callable[[Array, Any], Array]) -> Array:
        """Return `finish(the mean result of method, rows)`, computed a block of rows at a time."""
        if "estimators_" not in vars(self):
            check_is_fitted(self)
        networks, parts = self.estimators_, []
        for block in network_blocks(self._rows(X, reset=False), networks[0].n_outputs_):
            # Starting from a float64 array widens the sum without a copy of each term.
            total: Any = sum((getattr(each, method)(block) for each in networks), np.zeros(1))
            parts.append(finish(total / len(networks), block))
        return np.concatenate(parts)

    _upgrade = staticmethod(upgrade_ensemble)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags


def _changed(params: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if repr(value) != repr(before.get(key))}


def _without(names: set[str], candidates: Any) -> Any:
    """Take these parameters out of the candidates, and keep one of any that are then equal."""
    if not any(names & set(candidate) for candidate in candidates):
        return candidates
    distinct = {}
    for candidate in candidates:
        rest = {name: value for name, value in candidate.items() if name not in names}
        distinct[repr(rest)] = rest
    return list(distinct.values())


class EnsembleClassifier(ClassifierMixin, Ensemble):
    """Average the probabilities of a few networks, whose settings are chosen on held-out rows.

    Each candidate is trained without some rows, and gets a temperature from its outputs for
    those. Candidates are then picked one at a time, repeats allowed, to give their average the
    least loss there. Each pick is trained anew on all rows, and keeps its temperature.

    Parameters
    ----------
    estimator : MLPClassifier
        The network. With ``batch_size="auto"`` an epoch has 32 steps, if a batch of 16 to 256
        rows allows it. Otherwise a candidate's `max_iter` is multiplied by √(32 / steps), and
        past 65,536 rows it falls so that the steps in all stay the same. A sequence for `dropout`
        is for the last layers. Its `progress` is for the ensemble's one bar.
    candidates : sequence of dict, default=()
        Each holds parameters to set on `estimator`. With fewer than two, and no `cv` or `X_val`,
        nothing is tried or calibrated.
    n_networks : int, default=4
        How many networks to average.
    ordered : bool, default=False
        Whether the candidates go from simple to flexible. The trials then end at the first that
        is worse than the last and the best, and adds nothing to the average.
    refit : bool or "auto", default="auto"
        Whether each pick is trained anew, rather than being its trial's network. "auto" does so
        below 100,000 rows, and always with `cv`.
    cv : splitter, int, list of splits or None, default=None
        Which rows are held out, as in scikit-learn. Its splits are used from the last backwards,
        until enough rows are held out. More than ten folds, as of `LeaveOneGroupOut`, are joined
        into five. None takes fifths of the rows, and keeps a group, or the copies of a row, on one
        side.
    random_state : int, RandomState or None, default=None
        Seeds the folds and the networks.

    Attributes
    ----------
    estimators_ : list of MLPClassifier
        The networks, which take a class's position in `classes_` as its label.
    choices_ : list of int
        Each network's position in `candidates`.
    validation_errors_ : ndarray of shape (n_candidates,) or None
        Each candidate's mean loss on the held-out rows, or infinity if it was not tried.
    validation_loss_, baseline_loss_ : float or None
        That of the picks' average, and that of the best constant.
    classes_ : ndarray
        The class labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> mlp = MLPClassifier(learning_rate="cosine", max_iter=100)
    >>> EnsembleClassifier(mlp, [{"alpha": 100}, {"alpha": 0}], random_state=0).fit(X, y).choices_
    [1, 1, 1, 1]
    """

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class in `classes_`."""
        return self._averages(X, "predict_proba", _rounded)

    def predict(self, X: Any) -> Array:
        """Return each row's most probable class."""
        numbers = self._averages(X, "predict_proba", _most_probable)
        return self.classes_[numbers]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        labels = check_targets(y, self, numeric=False)
        return super().score(X, labels, check_weights(sample_weight, len(labels), np.float64))

    def _targets(self, y: Any, sample_weight: Any, name: str = "y") -> WeightedTargets:
        classes, numbers = read_classes(y, self, name)
        weights = weighted(numbers, sample_weight).weights
        class_weight = self.estimator.class_weight
        if name == "y":
            if len(classes) == 1:
                raise ValueError(f"y has only one class, {classes[0]}, and needs at least two.")
            self.classes_ = classes
            self._class_weights: Any = class_weights(class_weight, classes, numbers, weights)
        numbers = renumber(numbers, classes, self.classes_)
        if class_weight is not None:
            weights = weights * self._class_weights[numbers]
        return weighted(numbers, weights)


def _most_probable(probabilities: Array, X: Any) -> Array:
    return _rounded(probabilities, X).argmax(axis=1)


def _rounded(probabilities: Array, X: Any) -> Array:
    return probabilities.astype(result_dtype(X), copy=False)


class EnsembleRegressor(RegressorMixin, Ensemble):
    """Average the predictions of a few networks, whose settings are chosen on held-out rows.

    The method, the parameters and the attributes are those of `EnsembleClassifier`, with an
    `MLPRegressor` as the `estimator`, by whose `loss` the candidates are judged. Calibration also
    makes quantiles cover their share of the held-out targets, and counts and amounts add up.

    Attributes
    ----------
    center_, scale_ : ndarray of shape (n_targets,)
        The networks learn ``(y - center_) / scale_``, in the way that suits their loss.
    target_range_ : ndarray of shape (2, n_targets)
        The least and the greatest training target, to which predictions are clipped.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> mlp = MLPRegressor(learning_rate="cosine", max_iter=30)
    >>> ensemble = EnsembleRegressor(mlp, random_state=0).fit(X, X[:, 0] * X[:, 1])
    >>> ensemble.predict([[1, -1]]).round().tolist()
    [-1.0]
    """

    _is_column = False  # whether y had shape (rows, 1), which predictions then have too

    def predict(self, X: Any) -> Array:
        """Return the predictions: a column for each target, or level of `quantile`, if several."""
        scaled = self._averages(X, "predict", lambda mean, _: mean)
        predicted = (scaled * self.scale_ + self.center_).clip(*self.target_range_)
        return predicted.reshape(len(predicted), -1) if self._is_column else predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² or, for quantiles, D² of the pinball loss."""
        sample_weight = decoded_values(sample_weight)
        if self.estimator.loss != "quantile":
            return super().score(X, decoded_values(y), sample_weight)
        loss, predicted = loss_of(self.estimator), self.predict(X)
        truth = loss.targets(read_numbers(y, self))
        return loss.score(truth, predicted.reshape(len(predicted), -1), sample_weight).value

    def _targets(self, y: Any, sample_weight: Any, name: str = "y") -> WeightedTargets:
        values, weights = weighted(read_numbers(y, self, name), sample_weight)
        loss, rows = loss_of(self.estimator), np.flatnonzero(weights)
        if loss.is_custom:
            raise ValueError("A table model cannot calibrate a loss function. Use MLPRegressor.")
        counted = values[rows]  # A row without weight may hold anything.
        loss.targets(counted)  # This refuses wrong targets in the user's own units.
        if name == "y":
            if loss.name == "squared_error":
                warn_of_outliers(counted, y.index[rows] if hasattr(y, "iloc") else rows)
            self.center_, scale = loss.center_and_scale(counted, *moments(counted))
            self.scale_ = np.where((scale > 0) & (scale < np.inf), scale, 1)
            self.target_range_ = np.array([counted.min(axis=0), counted.max(axis=0)])
            self._is_column = getattr(y, "shape", ())[1:] == (1,)
        elif values.shape[1] != len(self.scale_):
            raise ValueError(f"y_val must have the columns of y, but has shape {values.shape}.")
        return WeightedTargets((values - self.center_) / self.scale_, weights)
