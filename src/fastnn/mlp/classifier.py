"""MLPClassifier."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if

from fastnn._common.arrays import Array
from fastnn._common.estimator import in_configured_interface, with_parameters
from fastnn._common.frames import check_weights
from fastnn._common.labels import check_targets, class_weights, find_classes, sorted_classes
from fastnn._common.losses import Loss, SoftmaxLog, loss_with_link
from fastnn._common.rules import NONE, Rule, one_of, parameter, real
from fastnn._common.warnings import warn
from fastnn._core.nn.units import TELLING_ROWS
from fastnn.mlp._base import BaseMLP, takes_batches
from fastnn.mlp._data.schema import ClassEncoder, ClassTotals, Targets
from fastnn.mlp._fitted import loss_of
from fastnn.mlp._fitting import fit_model
from fastnn.mlp._given_weights import checked_layers, model_with
from fastnn.mlp._network import LAYERS
from fastnn.mlp._parameters import ACTIVATION, LAYER_SIZES, settings_of, with_shared_sections
from fastnn.mlp._prediction import input_gradient, run, without_lone_output
from fastnn.mlp._samples import Samples
from fastnn.mlp._weights import Weights, initialize

_WEIGHTS_BY_CLASS = Rule(
    "a dict of weights that are not negative",
    lambda value: isinstance(value, dict) and all(map(real(0, 1e38).accepts, value.values())),
)


@with_parameters
@with_shared_sections
class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron for classes: scikit-learn's, faster, with BatchNorm and dropout.

    Parameters
    ----------
    {parameters}
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies `sample_weight`. Not for multilabel targets.
        `partial_fit` cannot take "balanced".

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

    hidden_layer_sizes: Any = parameter(LAYER_SIZES, default=(100,))
    activation: str = parameter(ACTIVATION, default="relu")
    _: KW_ONLY
    class_weight: Any = parameter(NONE | one_of("balanced") | _WEIGHTS_BY_CLASS, default=None)

    loss = "log_loss"
    _sparse_targets = False

    @classmethod
    def from_weights(
        cls, coefs: Iterable[Any], intercepts: Iterable[Any], *, classes: Any, **parameters: Any
    ) -> Self:
        """Return a fitted model with these weights. It trains on from them, with no scaling.

        Parameters
        ----------
        coefs, intercepts : sequence of array-like
            For each layer, of shapes (n_inputs, n_outputs) and (n_outputs,). They are copied.
        classes : array-like
            Each output's label. Two classes may share one output, the second one's logit. For
            several labels a row, a 0/1 matrix with a column for each, such as ``np.eye(k)`` or y.
        **parameters
            Any but `preprocess`. The shapes give `hidden_layer_sizes`.
            `warm_start` is True by default, and `batch_norm` starts as the identity.

        Returns
        -------
        model : MLPClassifier
        """
        coefs, intercepts = checked_layers(coefs, intercepts)
        labels = classes.toarray() if sparse.issparse(classes) else np.asarray(classes)
        multilabel = labels.ndim == 2 and bool(np.isin(labels, (0, 1)).all())
        known = np.arange(labels.shape[1]) if multilabel else sorted_classes(labels.ravel())
        last = np.vstack([coefs[-1], intercepts[-1]])  # a column for each output
        if last.shape[1] == 1 and not multilabel:
            last = np.hstack([np.zeros_like(last), last])
        are_distinct = multilabel or labels.shape == known.shape
        if not (are_distinct and len(known) == last.shape[1] > 1):
            raise ValueError(
                f"classes={classes!r} does not match the last layer's {len(intercepts[-1])} "
                "outputs. Pass two or more distinct labels, or a 0/1 matrix with a column for each."
            )
        link, n_outputs = _output_layer(known, multilabel)
        last = last if multilabel else last.take(labels.argsort(), axis=1)
        last = last[:, 1:] - last[:, :1] if n_outputs == 1 else last
        coefs[-1], intercepts[-1] = last[:-1], last[-1]
        model = model_with(cls, coefs, intercepts, parameters)
        model.classes_, model.out_activation_ = known, link
        return model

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
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "partial_fit does not support class_weight='balanced', which needs all of y. Pass "
                "a dict of each class's weight, such as {0: 1, 1: 50}."
            )
        totals = None
        if not (self.__sklearn_is_fitted__() and hasattr(self, "classes_")):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            totals = ClassTotals(sorted_classes(classes))
        elif not (
            classes is None
            or np.array_equal(classes, self.classes_)
            or np.array_equal(sorted_classes(classes), self.classes_)
        ):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}.")
        fit_model(self, Samples(X, y, sample_weight, None, totals), incremental=True)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's most probable class, or for multilabel targets a 0/1 matrix."""
        if getattr(self, "out_activation_", None) == "softmax":
            numbers = run(self, X, "argmax")
        else:
            numbers = (run(self, X, "logits") > 0).astype(int)
            if self.n_outputs_ > 1:
                if not self._sparse_targets:
                    return numbers
                return in_configured_interface(sparse.csr_matrix(numbers))
            numbers = numbers[:, 0]
        count = len(self.classes_)
        if count != self.n_outputs_ and (self.n_outputs_, count) != (1, 2):
            raise ValueError(f"{count} classes_ do not fit {self.n_outputs_} outputs.")
        return np.asarray(self.classes_).take(numbers, mode="clip")  # there may be just one class

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class in `classes_`, of shape (n_samples, n_classes)."""
        return run(self, X, "pairs" if getattr(self, "n_outputs_", None) == 1 else "linked")

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log of `predict_proba`, computed from the logits so that it stays finite."""
        logits = run(self, X, "logits")
        if self.n_outputs_ == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        elif self.out_activation_ == "logistic":
            return log_expit(logits)
        return log_softmax(logits, axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. `y` may be held in any way that `fit` takes."""
        labels = check_targets(y, self, numeric=False)
        return super().score(X, labels, check_weights(sample_weight, len(labels), np.float64))

    def input_gradient(self, X: Any) -> Array:
        """Return the exact derivative of the logits with respect to X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or an image stack
            As in `MLPRegressor.input_gradient`.

        Returns
        -------
        gradient : ndarray
            Of shape (n_samples, n_classes, ...). Two classes have one logit, the second one's log
            odds, so their gradient has X's shape.
        """
        return without_lone_output(input_gradient(self, X, link="identity"))

    def with_classes(self, classes: Any) -> Self:
        """Return a fitted copy for another set of classes, to be trained on.

        The hidden layers stay. Known classes keep their output weights, and new ones get fresh
        ones. Carry on with `partial_fit`, or with `fit` and `warm_start`.

        Parameters
        ----------
        classes : array-like
            Two or more labels. For a multilabel model, the numbers of its new columns.

        Returns
        -------
        model : MLPClassifier

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> mlp = MLPClassifier().partial_fit(X[:100], y[:100], classes=[0, 1])
        >>> mlp.with_classes([0, 1, 2]).partial_fit(X, y).predict_proba(X).shape
        (150, 3)
        """
        model, classes = self._fitted_copy(), sorted_classes(classes)
        multilabel = self.out_activation_ == "logistic" and self.n_outputs_ > 1
        if len(classes) < 2 or (multilabel and classes.tolist() != list(range(len(classes)))):
            wanted = "the columns 0, 1, ..." if multilabel else "at least two classes"
            raise ValueError(f"with_classes needs {wanted}, got {classes}.")
        coefs, intercepts = (list(model._network.arrays[name]) for name in LAYERS)
        old = np.vstack([coefs[-1], intercepts[-1]])  # a column for each output
        if self.n_outputs_ == 1:  # a lone logit is the second class's, less the first's
            old = np.hstack([np.zeros_like(old), old])
        new = self._fresh_outputs(len(coefs[-1]), len(classes))
        known = {label: i for i, label in enumerate(np.asarray(self.classes_).tolist())}
        for i, label in enumerate(classes.tolist()):
            if label in known:
                new[:, i] = old[:, known[label]]
        model.classes_ = classes
        model.out_activation_, model.n_outputs_ = _output_layer(classes, multilabel)
        if model.n_outputs_ == 1:
            new = new[:, 1:] - new[:, :1]
        coefs[-1], intercepts[-1] = new[:-1].copy(), new[-1].copy()
        model._network.arrays.update(coefs_=coefs, intercepts_=intercepts)
        model._forget_solver_state()
        return model

    def _fresh_outputs(self, n_inputs: int, n_outputs: int) -> Array:
        """Initial weights of the output layer, with its biases as a last row."""
        layer = Weights([n_inputs, n_outputs], batch_norm=False, n_slots=1)
        settings = settings_of(vars(self), loss_of(self), incremental=False)
        initialize(layer.arrays, settings, check_random_state(self.random_state))
        return np.vstack(layer.arrays["coefs_"] + layer.arrays["intercepts_"])

    def _loss(self) -> Loss:
        return SoftmaxLog()

    def _learn_targets(
        self, known: Mapping[str, Any], y: Any, sample_weight: Any, totals: ClassTotals | None
    ) -> tuple[ClassEncoder, Targets]:
        labels, numbers = check_targets(y, self, numeric=False), None
        if "classes_" in known:
            classes, was_sparse = np.asarray(self.classes_), self._sparse_targets
            link, n_outputs = self.out_activation_, self.n_outputs_
        else:
            (classes, numbers), was_sparse = find_classes(labels), sparse.issparse(y)
            if totals is not None and labels.ndim == 1:
                classes, numbers = totals.classes, None
            link, n_outputs = _output_layer(classes, multilabel=labels.ndim == 2)
            if labels.ndim == 2:
                _warn_if_one_hot(labels)
        encoder = ClassEncoder(loss_with_link(link), n_outputs, classes, was_sparse)
        numbers = encoder.numbers(labels) if numbers is None else numbers
        counted = numbers, check_weights(sample_weight, len(numbers), np.float64)
        if totals is not None and totals.weights is not None and numbers.ndim == 1:
            counted = encoder.numbers(totals.classes), totals.weights
        encoder = encoder._replace(
            class_weights=class_weights(self.class_weight, classes, *counted)
        )
        return encoder, encoder.targets(numbers, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _warn_if_one_hot(labels: Array) -> None:
    if len(labels) >= TELLING_ROWS and ((labels > 0).sum(axis=1) == 1).all():
        warn(
            "y looks one-hot, but its columns are learnt as separate labels, so a row may get no "
            "class or several. Pass each row's label instead: y.argmax(axis=1)."
        )


def _output_layer(classes: Array, multilabel: bool) -> tuple[str, int]:
    """Its activation and its width. Two classes share one output."""
    if multilabel or len(classes) <= 2:
        return "logistic", len(classes) if multilabel else 1
    return "softmax", len(classes)
