"""A few networks averaged, with their settings chosen on held-out rows."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone, is_classifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastnn._common.arrays import Array, LazyRows, result_dtype
from fastnn._common.estimator import Estimator, check_parameters, with_parameters
from fastnn._common.labels import class_weights, renumber
from fastnn._common.progress import ProgressBar
from fastnn._common.rows import blocks_of, subset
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
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._core.runtime.team import max_threads
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp._protocol import loss_of
from fastnn.tabular._held_out import HeldOut, hold_out
from fastnn.tabular._old_formats import upgrade_ensemble
from fastnn.tabular._selection import Judge, Trial
from fastnn.tabular._targets import Targets, read_classes, read_numbers, warn_of_outliers, weighted
from fastnn.tabular._whitening import moments

STEPS = 32  # An epoch has so many steps, unless the batch would be outside these sizes:
SMALLEST_BATCH, LARGEST_BATCH = 16, 256
MANY_ROWS = 2**16  # More rows get no more steps in all, down to one epoch.
SIDE_BY_SIDE_INPUTS = 2**14  # A network with no more inputs trains on a thread of its own.

Job = tuple[dict[str, Any], int, Array]  # a candidate, a seed, and the rows to train on
ROWS_WITHOUT_REFIT = 100_000  # A trial then sees at least nine tenths of them.

CANDIDATES = sequence_of(instance_of(dict))


class Trainer:
    """Trains clones of `estimator` on rows of X, and gives each one's loss to `advance`."""

    def __init__(
        self, estimator: Any, X: Any, targets: Targets, n_rows: int, advance: Callable
    ) -> None:
        self.estimator, self.X, self.targets, self.n_rows = estimator, X, targets, n_rows
        self.advance, self.one_at_a_time = advance, threading.Lock()

    def train(self, jobs: list[Job]) -> list[Any]:
        """Small steps do not pay for a team's barriers, so small networks train side by side."""
        each: Any = parallel_map if self.X.shape[1] <= SIDE_BY_SIDE_INPUTS else map
        return list(each(self._train_one, jobs))

    def in_turn(
        self, candidates: list[dict[str, Any]], seeds: list[int], folds: Sequence[Array]
    ) -> Iterator[list[Any]]:
        """Yield each candidate's networks, one for each fold of training rows.

        Spare threads train the next candidates ahead of need, which changes no result.
        """
        jobs = [
            (candidate, seed + k, rows)
            for candidate, seed in zip(candidates, seeds, strict=False)
            for k, rows in enumerate(folds)
        ]
        step = len(folds) * max(max_threads() // len(folds), 1)
        for start in range(0, len(jobs), step):
            networks = self.train(jobs[start : start + step])
            yield from (networks[i : i + len(folds)] for i in range(0, len(networks), len(folds)))

    def _train_one(self, job: Job) -> Any:
        candidate, seed, rows = job
        network = _network_for(self.estimator, candidate, self.n_rows, seed)
        y = self.targets.values
        if is_classifier(network):  # The targets' weights include those of the classes.
            network.class_weight = None
            firsts = np.unique(y, return_index=True)[1]  # Each class needs an output, so a row.
            rows = np.union1d(rows, np.delete(firsts, y[rows]))
        y, weights = self.targets.take(rows)
        if not isinstance(network.batch_size, str):
            network.batch_size = min(network.batch_size, int(np.count_nonzero(weights)))
        y = y.ravel() if y.size == len(y) else y
        network.fit(subset(self.X, rows), y, weights if np.ptp(weights) else None)
        with self.one_at_a_time:
            self.advance(network.loss_)
        return network


def _network_for(estimator: Any, candidate: dict[str, Any], n_rows: int, seed: int) -> Any:
    """Return an unfitted network, with batches and epochs that suit a table of so many rows."""
    network = clone(estimator).set_params(**candidate, random_state=seed, progress=False)
    check_parameters(network)
    if isinstance(network.dropout, tuple | list):  # The rates are for the last layers.
        n_layers, rates = np.size(network.hidden_layer_sizes), np.trim_zeros(network.dropout, "f")
        network.dropout = (0,) * (n_layers - len(rates)) + tuple(rates) if n_layers else 0.0
    if network.batch_size == "auto":
        network.batch_size = min(max(n_rows // STEPS, SMALLEST_BATCH), LARGEST_BATCH)
        if "max_iter" in candidate:
            # Past the largest batch, the steps in all grow with the square root of the rows.
            rows = (STEPS * network.batch_size * min(n_rows, MANY_ROWS)) ** 0.5
            network.max_iter = max(round(network.max_iter * rows / n_rows), 1)
    return network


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
    _targets: ClassVar[Callable[..., Targets]]

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One that is set on `estimator` leaves the candidates, and so holds."""
        before = self.get_params()
        super().set_params(**params)
        named = {key: value for key, value in params.items() if key.startswith("estimator__")}
        if "candidates" in params:  # which win, unless this call changes the same parameter
            named = _changed(named, before)
        elif isinstance(params.get("estimator"), MLPClassifier | MLPRegressor):
            defaults = type(self.estimator)().get_params()
            named |= _changed(self.estimator.get_params(deep=False), defaults)
        fixed = {key.removeprefix("estimator__") for key in named}
        is_valid = CANDIDATES.accepts(self.candidates)
        if is_valid and any(fixed & set(c) for c in self.candidates):
            rest = [{key: c[key] for key in c if key not in fixed} for c in self.candidates]
            self.candidates = list({repr(c): c for c in rest}.values())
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
            rng, targets = check_random_state(seed), self._targets(y, sample_weight)
            seeds = rng.randint(2**30, size=len(self.candidates) + 1 + self.n_networks).tolist()
            split = partial(hold_out, X, targets, rng, groups, self.cv)
            if encoder is not None:
                X, held = encoder.fit_transform_lazily(X, targets.values, split)
                X_val = None if X_val is None else encoder.transform_lazily(X_val)
            X = self._rows(X, reset=True)
            held = split([X]) if encoder is None else held
            if X_val is None and y_val is None and sample_weight_val is None:
                X_val, validation = X, targets
            elif X_val is None or y_val is None:
                raise ValueError("X_val and y_val must be given together, for a validation set.")
            else:
                X_val = self._rows(X_val, reset=False)
                validation = self._targets(y_val, sample_weight_val, "y_val")
                if X_val.shape[0] != (n_targets := len(validation.values)):
                    raise ValueError(f"X_val has {X_val.shape[0]} rows, but y_val has {n_targets}.")
                check_validation_scale(X, X_val, *(() if is_classifier(self) else (y, y_val)))
                held = held._replace(trials=[(held.rows, np.flatnonzero(validation.weights))])
            self._train(X, targets, X_val, validation, held, seeds)
            for network in self.estimators_:
                if encoder and network.preprocess is None:
                    encoder.categories_.center(network)
        return self

    def _rows(self, X: Any, *, reset: bool) -> Any:
        if isinstance(X, LazyRows):
            self._validate_rows(X.take(np.arange(1)), reset=reset, accept_sparse=True)
            return X
        X = self._validate_rows(X, reset=reset, accept_sparse=True)
        return X if sparse.issparse(X) else np.ascontiguousarray(X)

    def _train(
        self, X: Any, targets: Targets, X_val: Any, validation: Targets, held: HeldOut, seeds: list
    ) -> None:
        """Set `estimators_`. Each trial trains on rows of X, and is judged on rows of `X_val`."""
        candidates = list(self.candidates) or [{}]
        tries = len(candidates) > 1 or self.cv is not None or validation is not targets
        is_small = len(held.rows) < ROWS_WITHOUT_REFIT or self.cv is not None
        refits = not (tries and held.trials) or (is_small if self.refit == "auto" else self.refit)
        total = tries * len(held.trials) * len(candidates) + bool(refits) * self.n_networks

        self.choices_ = [i % len(candidates) for i in range(self.n_networks)]
        self.validation_errors_: Array | None = None
        self.validation_loss_: float | None = None
        self.baseline_loss_: float | None = None
        with ProgressBar(self.estimator, total, "network") as advance:
            trainer, trials = Trainer(self.estimator, X, targets, len(held.rows), advance), []
            if tries and held.trials:
                trains, tests = zip(*held.trials, strict=True)
                loss = None if is_classifier(self) else loss_of(self.estimator)
                judge = Judge(targets, validation.take(np.concatenate(tests)), loss)
                inputs = [subset(X_val, test) for test in tests]
                for networks in trainer.in_turn(candidates, seeds, trains):
                    trials.append(judge.trial(networks, inputs))
                    if self.ordered and judge.is_past_the_best(trials, self.n_networks):
                        break
                self._choose(judge, trials, vars(self)["scale_"] ** loss.degree if loss else 1)
            if refits:
                jobs = [(candidates[i], seeds.pop(), held.rows) for i in self.choices_]
                self.estimators_ = trainer.train(jobs)
            else:  # A repeated pick needs a copy, as calibration changes it.
                self.estimators_ = [copy.deepcopy(trials[i].network) for i in self.choices_]
        for i, network in zip(self.choices_, self.estimators_, strict=True) if trials else ():
            trials[i].calibrate(network)

    def _choose(self, judge: Judge, trials: list[Trial], units: Any) -> None:
        """Set `choices_` and the losses, which `units` turn into those of the unscaled y."""
        self.choices_ = judge.picks(trials, self.n_networks)
        average = np.mean([trials[i].predictions for i in self.choices_], axis=0)
        self.validation_loss_ = judge.loss(average, units)
        self.baseline_loss_ = judge.loss(judge.baseline, units)
        errors = [judge.loss(trial.predictions, units) for trial in trials]
        self.validation_errors_ = np.array(errors + [np.inf] * (len(self.candidates) - len(errors)))

    def _averages(self, X: Any, method: str, finish: Callable[[Array, Any], Array]) -> Array:
        """Return `finish(the mean result of method, rows)`, computed a block of rows at a time."""
        if "estimators_" not in vars(self):
            check_is_fitted(self)
        networks, parts = self.estimators_, []
        for block in blocks_of(self._rows(X, reset=False), networks[0].n_outputs_):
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
        until enough rows are held out. None takes fifths of the rows, and keeps a group, or the
        copies of a row, on one side.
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
        numbers = self._averages(X, "predict_proba", lambda *block: _rounded(*block).argmax(axis=1))
        return self.classes_[numbers]

    def _targets(self, y: Any, sample_weight: Any, name: str = "y") -> Targets:
        classes, numbers = read_classes(y, self, name)
        weights, wanted = weighted(numbers, sample_weight).weights, self.estimator.class_weight
        if name == "y":
            if len(classes) == 1:
                raise ValueError(f"y has only one class, {classes[0]}, and needs at least two.")
            self.classes_ = classes
            self._class_weights: Any = class_weights(wanted, classes, numbers, weights)
        numbers = renumber(numbers, classes, self.classes_)
        return weighted(numbers, weights * (1 if wanted is None else self._class_weights[numbers]))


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
        if self.estimator.loss != "quantile":
            return super().score(X, y, sample_weight)
        loss, predicted = loss_of(self.estimator), self.predict(X)
        truth = loss.targets(read_numbers(y, self))
        return loss.score(truth, predicted.reshape(len(predicted), -1), sample_weight).value

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``regressor__<name>`` is another spelling of ``<name>``."""
        return super().set_params(**{k.removeprefix("regressor__"): v for k, v in params.items()})

    @property
    def regressor_(self) -> Self:
        """The ensemble itself."""
        return self

    def _targets(self, y: Any, sample_weight: Any, name: str = "y") -> Targets:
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
        return Targets((values - self.center_) / self.scale_, weights)
