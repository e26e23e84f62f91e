"""A few networks averaged, with their settings chosen on held-out rows."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.utils import Tags

from fastnn._arrays import Array, check_weights, result_dtype
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp._data.targets import class_weights, renumber
from fastnn.mlp._losses import Quantile
from fastnn.tabular._ensemble_base import Ensemble, rules_for
from fastnn.tabular._rows import blocks_of
from fastnn.tabular._selection import Loss, log_loss, regression_loss
from fastnn.tabular._targets import read_classes, read_numbers
from fastnn.tabular._trainer import Rows


class EnsembleClassifier(ClassifierMixin, Ensemble):
    """Average the probabilities of a few networks, whose settings are chosen on held-out rows.

    Each candidate is trained on four fifths of the rows, and on further folds while fewer than
    600 rows have been held out. Candidates are then picked one at a time, repeats allowed, to
    give their average the least loss. Each pick is trained anew on all rows.

    Parameters
    ----------
    estimator : MLPClassifier
        The network. With ``batch_size="auto"`` an epoch has 32 steps, if a batch of 16 to 256
        rows allows it. Otherwise a candidate's `max_iter` is multiplied by √(32 / steps), and
        past 65,536 rows it falls so that the steps in all stay the same. A sequence for `dropout`
        is for the last layers. Its `progress` is for the ensemble's one bar.
    candidates : sequence of dict, default=()
        Each holds parameters to set on `estimator`. With fewer than two, none is tried.
    n_networks : int, default=4
        How many networks to average.
    ordered : bool, default=False
        Whether the candidates go from simple to flexible. The trials then end at the first that
        is worse than the best and adds nothing to the average.
    refit : bool or "auto", default="auto"
        Whether each pick is trained anew, rather than being its trial's network. "auto" does so
        below 100,000 rows.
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

    _rules = rules_for(MLPClassifier)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class in `classes_`."""
        return self._averages(X, _rounded)

    def predict(self, X: Any) -> Array:
        """Return each row's most probable class."""
        numbers = self._averages(X, lambda mean, rows: _rounded(mean, rows).argmax(axis=1))
        return self.classes_[numbers]

    def _learn_targets(self, y: Any, sample_weight: Any) -> tuple[Array, Any]:
        self.classes_, numbers = read_classes(y, self)
        if len(self.classes_) == 1:
            raise ValueError(f"y has only one class, {self.classes_[0]}, and needs at least two.")
        estimator, wanted = clone(self.estimator), self.estimator.class_weight
        if wanted is not None:
            row_weights = check_weights(sample_weight, len(numbers))
            weights: Any = class_weights(wanted, self.classes_, numbers, row_weights)
            estimator.class_weight = dict(enumerate(weights.tolist()))  # by position
        return numbers, estimator

    def _validation_targets(self, y: Any) -> Array:
        classes, numbers = read_classes(y, self)
        return renumber(numbers, classes, self.classes_)

    def _to_hold_out(self, y: Array, order: Array) -> Array:
        order = order[np.argsort(y[order], kind="stable")]
        firsts = np.unique(y[order], return_index=True)[1]  # so that each network has every class
        return np.delete(order, firsts)

    def _outputs(self, network: Any, X: Any) -> Array:
        return network.predict_proba(X)

    def _judged_outputs(self, network: Any, held: Rows) -> Array:
        blocks = blocks_of(held.X, len(self.classes_))
        return np.concatenate(
            [
                np.take_along_axis(network.predict_proba(X), held.y[rows, None], 1)[:, 0]
                for rows, X in blocks
            ]
        )

    def _loss(self, estimator: Any, y: Array, weights: Array | None) -> Loss:
        if isinstance(estimator.class_weight, dict):
            by_class = np.array(list(estimator.class_weight.values()))[y]
            weights = by_class if weights is None else by_class * weights
        return log_loss(weights if weights is None or weights.any() else None)


def _rounded(probabilities: Array, X: Any) -> Array:
    return probabilities.astype(result_dtype(X), copy=False)


class EnsembleRegressor(RegressorMixin, Ensemble):
    """Average the predictions of a few networks, whose settings are chosen on held-out rows.

    The method, the parameters and the attributes are those of `EnsembleClassifier`, with an
    `MLPRegressor` as the `estimator`, by whose `loss` the candidates are judged. Predictions are
    clipped to `target_range_`, the least and the greatest training target.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> mlp = MLPRegressor(learning_rate="cosine", max_iter=30)
    >>> ensemble = EnsembleRegressor(mlp, random_state=0).fit(X, X[:, 0] * X[:, 1])
    >>> ensemble.predict([[1, -1]]).round().tolist()
    [-1.0]
    """

    _rules = rules_for(MLPRegressor)

    def predict(self, X: Any) -> Array:
        """Return the mean prediction, in float64 so that a target's offset can be added to it."""
        return self._averages(X, lambda mean, _: mean.clip(*self.target_range_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² or, for quantiles, D² of the pinball loss."""
        if self.estimator.loss != "quantile":
            return super().score(X, y, sample_weight)
        loss, predicted, y = (
            Quantile(self.estimator.quantile),
            self.predict(X),
            read_numbers(y, self),
        )
        truth = loss.targets(y.reshape(len(y), -1))
        return loss.score(truth, predicted.reshape(len(predicted), -1), sample_weight).value

    def _learn_targets(self, y: Any, sample_weight: Any) -> tuple[Array, Any]:
        y = read_numbers(y, self)
        self.target_range_ = np.array([y.min(axis=0), y.max(axis=0)])
        return y, self.estimator

    def _validation_targets(self, y: Any) -> Array:
        y = read_numbers(y, self)
        if y.shape[1:] != self.target_range_.shape[1:]:
            raise ValueError(f"y_val must have the columns of y, but has shape {y.shape}.")
        return y

    def _to_hold_out(self, y: Array, order: Array) -> Array:
        return order[1:]

    def _outputs(self, network: Any, X: Any) -> Array:
        return network.predict(X)

    def _judged_outputs(self, network: Any, held: Rows) -> Array:
        return network.predict(held.X).reshape(len(held.y), -1)

    def _loss(self, estimator: Any, y: Array, weights: Array | None) -> Loss:
        return regression_loss(estimator, y, weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
