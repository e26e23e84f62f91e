"""A few networks averaged, with their regularisation chosen on held-out rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array, check_weights
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn._estimator import Estimator, check_parameters
from fastnn._rules import RANDOM_STATE, Rule, integer, sequence_of
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp._data.targets import (
    Targets,
    check_rows,
    check_targets,
    find_classes,
    finite_floats,
    weights_by_label,
)

FOLDS = 5
ENOUGH_HELD_OUT = 600  # rows; further folds are tried until there are so many
STEPS = 32  # in an epoch, unless the batch would be outside these sizes:
SMALLEST_BATCH, LARGEST_BATCH = 16, 256
SIDE_BY_SIDE_VALUES = 20_000_000  # a table up to this size trains one network on each thread

_CANDIDATES = sequence_of(Rule("a dict of parameters", lambda value: isinstance(value, dict)))


class Rows(NamedTuple):
    X: Any
    y: Array
    weights: Array | None

    def take(self, rows: Array) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.X[rows], self.y[rows], weights)


class Ensemble(MetaEstimatorMixin, Estimator):
    def __init__(
        self,
        estimator: Any,
        candidates: Any = (),
        *,
        n_networks: int = 4,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.candidates = candidates
        self.n_networks = n_networks
        self.random_state = random_state

    def _learn_targets(self, y: Any) -> Array:
        raise NotImplementedError

    def _folds(self, y: Array, order: Array) -> Array:
        """Each row's fold, or -1 to train on it always. `order` is a shuffle of the rows."""
        raise NotImplementedError

    def _outputs(self, network: Any, X: Any) -> Array:
        raise NotImplementedError

    def _errors(self, network: Any, held: Rows) -> Array:
        """The outputs minus the truth, with a row for each row."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Try the candidates, and train the networks on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Encoded rows.
        y : array-like
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, in training and in the choice.

        Returns
        -------
        self
        """
        with self._fitting():
            y = self._learn_targets(y)
            data = Rows(self._rows(X, reset=True), y, check_weights(sample_weight, len(y)))
            check_rows(data.X, Targets(y, data.weights))
            rng = check_random_state(self.random_state)
            candidates = list(self.candidates) or [{}]
            self.choices_ = self._choose(candidates, data, rng)
            networks = [self._network(candidates[i], len(y), rng) for i in self.choices_]
            self.estimators_ = _each(lambda network: _train(network, data), networks, data)
        return self

    def _rows(self, X: Any, *, reset: bool) -> Any:
        X = self._validate_rows(X, reset=reset, accept_sparse=True)
        return X if sparse.issparse(X) else np.ascontiguousarray(X)

    def _network(self, candidate: dict[str, Any], n_rows: int, rng: Any) -> Any:
        network = clone(self.estimator).set_params(**candidate, random_state=rng.randint(2**31))
        check_parameters(network)
        if network.batch_size == "auto":
            network.batch_size = min(max(n_rows // STEPS, SMALLEST_BATCH), LARGEST_BATCH)
            # Past the largest batch, the steps in all grow with the square root of the rows.
            stretch = math.sqrt(STEPS * network.batch_size / n_rows)
            network.max_iter = math.ceil(network.max_iter * stretch)
        return network

    def _choose(self, candidates: list[dict[str, Any]], data: Rows, rng: Any) -> list[int]:
        """Pick, one network at a time, the candidate that most lowers the average's error."""
        n_rows = len(data.y)
        order = rng.permutation(n_rows)
        if data.weights is not None:
            order = order[data.weights[order] > 0]
        folds = self._folds(data.y, order)
        n_folds = min(math.ceil(ENOUGH_HELD_OUT * FOLDS / n_rows), folds.max() + 1)
        self.validation_errors_ = None
        if len(candidates) == 1 or not n_folds:
            return [i % len(candidates) for i in range(self.n_networks)]

        def try_on(fold: int) -> Array:
            train, held = data.take(folds != fold), data.take(folds == fold)
            networks = [self._network(candidate, n_rows, rng) for candidate in candidates]
            errors = _each(lambda net: self._errors(_train(net, train), held), networks, data)
            return np.array(errors, np.float64)

        errors = np.concatenate([try_on(fold) for fold in range(n_folds)], axis=1)
        weights = None
        if data.weights is not None:
            weights = np.concatenate([data.weights[folds == fold] for fold in range(n_folds)])

        def mean_squares(errors: Array) -> Array:
            return np.average(np.square(errors).sum(axis=2), axis=1, weights=weights)

        self.validation_errors_ = mean_squares(errors)
        choices: list[int] = []
        for _ in range(self.n_networks):
            choices.append(int(mean_squares(errors + errors[choices].sum(axis=0)).argmin()))
        return choices

    def _average(self, X: Any) -> Array:
        check_is_fitted(self)
        X = self._rows(X, reset=False)
        outputs = np.array([self._outputs(network, X) for network in self.estimators_])
        return outputs.mean(axis=0, dtype=np.float64)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _rules_for(network: type) -> dict[str, Rule]:
    return {
        "estimator": Rule(f"a fastnn.{network.__name__}", lambda value: isinstance(value, network)),
        "candidates": _CANDIDATES,
        "n_networks": integer(1),
        "random_state": RANDOM_STATE,
    }


def _each(function: Callable[[Any], Any], networks: list[Any], data: Rows) -> list[Any]:
    """Small steps do not pay for a team's barriers, so small networks train side by side."""
    if data.X.size <= SIDE_BY_SIDE_VALUES:
        return parallel_map(function, networks)
    return [function(network) for network in networks]


def _train(network: Any, data: Rows) -> Any:
    if not isinstance(network.batch_size, str):
        network.batch_size = min(network.batch_size, len(data.y))
    network.fit(*data)
    return network


def _dealt(n_rows: int, order: Array) -> Array:
    folds = np.full(n_rows, -1)
    folds[order] = np.arange(len(order)) % FOLDS
    return folds


class EnsembleClassifier(ClassifierMixin, Ensemble):
    """Average the probabilities of a few networks, whose settings are chosen on held-out rows.

    Each candidate is trained on four fifths of the rows, and on further folds while fewer than
    600 rows have been held out. Candidates are then picked one at a time, repeats allowed, to
    give their average the least squared error. Each pick is trained anew on all rows.

    Parameters
    ----------
    estimator : MLPClassifier
        The network. With ``batch_size="auto"`` an epoch has 32 steps, if a batch of 16 to 256
        rows allows it. Otherwise `max_iter` is multiplied by √(32 / steps).
    candidates : sequence of dict, default=()
        Each holds parameters to set on `estimator`. With fewer than two, none is tried.
    n_networks : int, default=4
        How many networks to average.
    random_state : int, RandomState or None, default=None
        Seeds the folds and the networks.

    Attributes
    ----------
    estimators_ : list of MLPClassifier
        The networks, which take a class's position in `classes_` as its label.
    choices_ : list of int
        Each network's position in `candidates`.
    validation_errors_ : ndarray of shape (n_candidates,) or None
        Each candidate's mean squared error (Brier score) on the held-out rows.
    classes_ : ndarray
        The class labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> mlp = MLPClassifier(learning_rate="cosine", max_iter=50)
    >>> EnsembleClassifier(mlp, [{"alpha": 100}, {"alpha": 0}], random_state=0).fit(X, y).choices_
    [1, 1, 1, 1]
    """

    _rules = _rules_for(MLPClassifier)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class in `classes_`."""
        return self._average(X).astype(np.float32)

    def predict(self, X: Any) -> Array:
        """Return each row's most probable class."""
        numbers = self.predict_proba(X).argmax(axis=1)
        return self.classes_[numbers]

    def _learn_targets(self, y: Any) -> Array:
        y = check_targets(y, self, numeric=False)
        if y.ndim != 1:
            raise ValueError(f"y must hold one class for each row, but has shape {y.shape}.")
        self.classes_, numbers = find_classes(y)
        if len(self.classes_) == 1:
            raise ValueError(f"y has only one class, {self.classes_[0]}, and needs at least two.")
        return numbers

    def _network(self, candidate: dict[str, Any], n_rows: int, rng: Any) -> Any:
        network = super()._network(candidate, n_rows, rng)
        if isinstance(network.class_weight, dict):  # by label, and the network sees positions
            weights = weights_by_label(network.class_weight, self.classes_)
            network.class_weight = dict(enumerate(weights.tolist()))
        return network

    def _folds(self, y: Array, order: Array) -> Array:
        order = order[np.argsort(y[order], kind="stable")]
        firsts = np.unique(y[order], return_index=True)[1]  # so that each network has every class
        return _dealt(len(y), np.delete(order, firsts))

    def _outputs(self, network: Any, X: Any) -> Array:
        return network.predict_proba(X)

    def _errors(self, network: Any, held: Rows) -> Array:
        errors = network.predict_proba(held.X)
        errors[np.arange(len(errors)), held.y] -= 1
        return errors


class EnsembleRegressor(RegressorMixin, Ensemble):
    """Average the predictions of a few networks, whose settings are chosen on held-out rows.

    The method, the parameters and the attributes are those of `EnsembleClassifier`, with an
    `MLPRegressor` as the `estimator`. Predictions are clipped to `target_range_`, the least and
    the greatest training target.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> mlp = MLPRegressor(learning_rate="cosine", max_iter=30)
    >>> ensemble = EnsembleRegressor(mlp, random_state=0).fit(X, X[:, 0] * X[:, 1])
    >>> ensemble.predict([[1, -1]]).round().tolist()
    [-1.0]
    """

    _rules = _rules_for(MLPRegressor)

    def predict(self, X: Any) -> Array:
        """Return the mean prediction, in float64 so that a target's offset can be added to it."""
        return self._average(X).clip(*self.target_range_)

    def _learn_targets(self, y: Any) -> Array:
        y = finite_floats(check_targets(y, self, numeric=True), "y")
        self.target_range_ = np.array([y.min(axis=0), y.max(axis=0)])
        return y

    def _folds(self, y: Array, order: Array) -> Array:
        return _dealt(len(y), order[1:])

    def _outputs(self, network: Any, X: Any) -> Array:
        return network.predict(X)

    def _errors(self, network: Any, held: Rows) -> Array:
        return (network.predict(held.X) - held.y).reshape(len(held.y), -1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
