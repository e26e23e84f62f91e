"""MLPClassifier."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastnn._arrays import Array
from fastnn._rules import NONE, Rule, one_of, real
from fastnn.mlp.base import BaseMLP, takes_batches
from fastnn.mlp.docstrings import with_shared_sections
from fastnn.mlp.parameters import RULES
from fastnn.mlp.targets import (
    Targets,
    check_targets,
    check_weights,
    class_weights,
    find_classes,
    renumber,
    sorted_classes,
)

_WEIGHTS_BY_CLASS = Rule(
    "a dict of weights that are not negative",
    lambda value: isinstance(value, dict) and all(map(real(0, 1e38).accepts, value.values())),
)


@with_shared_sections
class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron for classes: scikit-learn's, faster, with BatchNorm and dropout.

    Parameters
    ----------
    {parameters}
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies `sample_weight`. Not for multilabel targets.

    Attributes
    ----------
    classes_ : ndarray
        The class labels.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> mlp = MLPClassifier(batch_norm=True, dropout=0.2, learning_rate="cosine", random_state=0)
    >>> mlp.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    """

    loss = "log_loss"
    _rules = RULES | {"class_weight": NONE | one_of("balanced") | _WEIGHTS_BY_CLASS}
    class_weight: Any
    classes_: Array
    _sparse_targets = False

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: Any = "constant",
        learning_rate_init: float | str = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        batch_norm: bool = False,
        dropout: Any = 0.0,
        input_dropout: float = 0.0,
        input_l1: float = 0.0,
        init: Any = None,
        bias_init: float | None = None,
        augment: Any = None,
        preprocess: Any = None,
        progress: bool | str = "auto",
        class_weight: Any = None,
    ) -> None:
        self._keep_arguments(locals())

    @available_if(takes_batches)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows, carrying on from earlier calls.

        Parameters
        ----------
        X, y, sample_weight : array-like
            As in `fit`.
        classes : array-like, optional
            Every class that any call will bring. The first call needs it.

        Returns
        -------
        self
        """
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit does not support class_weight='balanced', which needs all of y. Pass "
                "a dict from sklearn.utils.class_weight.compute_class_weight."
            )
        if not (self.__sklearn_is_fitted__() and hasattr(self, "classes_")):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            classes = sorted_classes(classes)
        elif not (
            classes is None
            or np.array_equal(classes, self.classes_)
            or np.array_equal(sorted_classes(classes), self.classes_)
        ):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}.")
        return self._fit(X, y, sample_weight, None, incremental=True, classes=classes)

    def predict(self, X: Any) -> Array:
        """Return each row's most probable class, or for multilabel targets a 0/1 matrix."""
        if getattr(self, "out_activation_", None) == "softmax":
            numbers = self._run(X, "argmax")
        else:
            numbers = (self._run(X, "logits") > 0).astype(int)
            if self.n_outputs_ > 1:
                return sparse.csr_matrix(numbers) if self._sparse_targets else numbers
            numbers = numbers[:, 0]
        count = len(self.classes_)
        if count != self.n_outputs_ and (self.n_outputs_, count) != (1, 2):
            raise ValueError(f"{count} classes_ do not fit {self.n_outputs_} outputs.")
        return np.asarray(self.classes_).take(numbers, mode="clip")  # there may be just one class

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class in `classes_`, of shape (n_samples, n_classes)."""
        return self._run(X, "pairs" if getattr(self, "n_outputs_", None) == 1 else "linked")

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log of `predict_proba`, computed from the logits so that it stays finite."""
        logits = self._run(X, "logits")
        if self.n_outputs_ == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        elif self.out_activation_ == "logistic":
            return log_expit(logits)
        return log_softmax(logits, axis=1)

    def _learn_targets(self, y: Any, sample_weight: Any, fresh: bool, **options: Any) -> Targets:
        found, numbers = find_classes(check_targets(y, self, numeric=False))
        multilabel = numbers.ndim == 2
        if fresh or not hasattr(self, "classes_"):  # the weights may have been set by hand
            self.classes_ = (
                found if multilabel or not options["incremental"] else options["classes"]
            )
            softmax = len(self.classes_) > 2 and not multilabel
            self.n_outputs_ = len(self.classes_) if softmax or multilabel else 1
            self.out_activation_ = "softmax" if softmax else "logistic"
            self._sparse_targets = sparse.issparse(y)
        elif not options["incremental"] and not np.array_equal(found, np.unique(self.classes_)):
            raise ValueError(
                f"warm_start needs the classes of the last fit, {self.classes_}, but y has {found}."
            )
        numbers = self._known_numbers(found, numbers)
        weights = check_weights(sample_weight, len(numbers))
        self._class_weights = class_weights(self.class_weight, self.classes_, numbers, weights)
        return self._targets(numbers, weights)

    def _validation_targets(self, y: Any, sample_weight: Any) -> Targets:
        numbers = self._known_numbers(*find_classes(check_targets(y, self, numeric=False)))
        return self._targets(numbers, check_weights(sample_weight, len(numbers)))

    def _known_numbers(self, found: Array, numbers: Array) -> Array:
        multilabel = self.out_activation_ == "logistic" and self.n_outputs_ > 1
        if numbers.shape[1:] != ((self.n_outputs_,) if multilabel else ()):
            wanted = f"{self.n_outputs_} label columns" if multilabel else "one class a row"
            raise ValueError(f"y has shape {numbers.shape}, but the model takes {wanted}.")
        return numbers if multilabel else renumber(numbers, found, self.classes_)

    def _targets(self, numbers: Array, weights: Array | None) -> Targets:
        if self._class_weights is not None:
            by_row = self._class_weights[numbers]
            weights = check_weights(by_row if weights is None else by_row * weights, len(numbers))
        if self.n_outputs_ == 1:
            numbers = numbers.astype(np.float32)[:, None]
        return Targets(numbers, weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
