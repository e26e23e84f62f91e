"""MLPRegressor."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastnn._common.arrays import Array
from fastnn._common.estimator import with_parameters
from fastnn._common.frames import decoded_values
from fastnn._common.losses import REGRESSION_LOSSES, CustomLoss, Loss, Quantile, uncrossing
from fastnn._common.rules import CALLABLE, NONE, Rule, integer, one_of, parameter, real, sequence_of
from fastnn.mlp._base import BaseMLP, takes_batches
from fastnn.mlp._data.schema import ClassTotals, NumberEncoder, Targets, paired
from fastnn.mlp._fitted import loss_of
from fastnn.mlp._fitting import fit_model
from fastnn.mlp._given_weights import checked_layers, model_with
from fastnn.mlp._parameters import ACTIVATION, LAYER_SIZES, with_shared_sections
from fastnn.mlp._prediction import input_gradient, run, without_lone_output
from fastnn.mlp._samples import Samples

_LEVEL = real(0, 1, "()")
_SOME = sequence_of(_LEVEL)
LEVELS = _LEVEL | Rule(_SOME.wanted, lambda levels: _SOME.accepts(levels) and len(levels) > 0)


@with_parameters
@with_shared_sections
class MLPRegressor(RegressorMixin, BaseMLP):
    """A multilayer perceptron for numbers: scikit-learn's, faster, with BatchNorm and dropout.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        {losses}
        - A function ``loss(y, outputs)`` of a batch, which returns each row's loss and its gradient
          by the outputs. It gets y as given, in two dimensions, unscaled and with any NaN.
    {parameters}
    quantile : float or sequence of float, default=0.5
        The level in (0, 1) that loss="quantile" fits. With a list of them, for one target,
        `predict` has a column for each, and they never cross.
    huber_delta : float, default=1.0
        In y's units, or where y is standardised in its standard deviations, wild values aside.
    tweedie_power : float, default=1.5
        1 is Poisson's and 2 is gamma's. No distribution has one between 0 and 1.
    n_outputs : int or None, default=None
        The width of the last layer, for a loss function. By default it is that of y.

    Attributes
    ----------
    {attributes}
    quantiles_ : float or ndarray
        The levels that loss="quantile" fitted.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> mlp = MLPRegressor(learning_rate="cosine", random_state=0).fit(X, X[:, 0] * X[:, 1])
    >>> mlp.predict([[1, -1]]).round().tolist()
    [-1.0]
    """

    loss: str | Callable = parameter(one_of(*REGRESSION_LOSSES) | CALLABLE, default="squared_error")
    hidden_layer_sizes: Any = parameter(LAYER_SIZES, default=(100,))
    activation: str = parameter(ACTIVATION, default="relu")
    _: KW_ONLY
    quantile: Any = parameter(LEVELS, default=0.5)
    huber_delta: float = parameter(real(1e-30, 1e30), default=1.0)
    tweedie_power: float = parameter(real(1, 10, "[]") | real(-10, 0, "[]"), default=1.5)
    n_outputs: int | None = parameter(NONE | integer(1), default=None)

    @classmethod
    def from_weights(
        cls, coefs: Iterable[Any], intercepts: Iterable[Any], **parameters: Any
    ) -> Self:
        """Return a fitted model with these weights. It trains on from them, with no scaling.

        Parameters
        ----------
        coefs, intercepts : sequence of array-like
            For each layer, of shapes (n_inputs, n_outputs) and (n_outputs,). They are copied.
        **parameters
            Any but `preprocess`. The shapes give `hidden_layer_sizes` and `n_outputs`.
            `warm_start` is True by default, and `batch_norm` starts as the identity.

        Returns
        -------
        model : MLPRegressor
        """
        model = model_with(cls, *checked_layers(coefs, intercepts), parameters)
        loss, width = loss_of(model), model.n_outputs_
        if model.n_outputs not in (None, width):
            raise ValueError(f"n_outputs is {model.n_outputs}, but coefs have {width} outputs.")
        if np.ndim(loss.value) and len(loss.value) != width:
            raise ValueError(f"quantile is {model.quantile}, but coefs have {width} outputs.")
        if loss.is_custom:
            model.n_outputs = width
        if isinstance(loss, Quantile):
            model.quantiles_ = NumberEncoder(loss, width).attributes()["quantiles_"]
        model.out_activation_ = loss.link
        return model

    @available_if(takes_batches)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, carrying on from earlier calls.

        Parameters
        ----------
        X, y, sample_weight : array-like
            As in `fit`.

        Returns
        -------
        self
        """
        fit_model(self, Samples(X, y, sample_weight), incremental=True)
        return self

    def predict(self, X: Any) -> Array:
        """Return the predictions, of shape (n_samples,) or (n_samples, n_outputs)."""
        outputs = run(self, X, "linked")
        if self._has_levels():
            return np.take_along_axis(outputs, uncrossing(outputs, self.quantiles_), axis=1)
        return without_lone_output(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the outputs.

        After loss="quantile" it is D² of the pinball loss, and with a loss function minus its mean.
        """
        y, sample_weight = decoded_values(y), decoded_values(sample_weight)
        if not (hasattr(self, "quantiles_") or callable(self.loss)):
            return super().score(X, y, sample_weight)
        loss = CustomLoss(self.loss) if callable(self.loss) else Quantile(self.quantiles_)
        outputs = run(self, X, "linked")
        targets = NumberEncoder(loss, self.n_outputs_)(y, sample_weight)
        truth, weights = paired(outputs, targets)[1]
        return loss.score(truth, outputs, weights).value

    def input_gradient(self, X: Any) -> Array:
        """Return the exact derivative of `predict` with respect to X.

        An optimiser that gets it as the Jacobian needs no finite differences.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or an image stack
            Where to take the derivative. It passes through a `preprocess` that is one of fastnn's
            transformers and does not clip, and through an `augment` that does not crop.

        Returns
        -------
        gradient : ndarray
            Of X's shape, or with several outputs of shape (n_samples, n_outputs, ...).
        """
        gradient = input_gradient(self, X, link=None)
        if not self._has_levels():
            return without_lone_output(gradient)
        order = uncrossing(run(self, X, "linked"), self.quantiles_)
        return gradient[np.arange(len(order))[:, None], order]

    def _has_levels(self) -> bool:
        """Whether the outputs are several quantiles of one target."""
        return isinstance(vars(self).get("quantiles_"), np.ndarray)

    def _loss(self) -> Loss:
        if callable(self.loss):
            return CustomLoss(self.loss)
        kind = REGRESSION_LOSSES[self.loss]
        return kind(kind.parameter and getattr(self, kind.parameter))

    def _learn_targets(
        self, known: Mapping[str, Any], y: Any, sample_weight: Any, totals: ClassTotals | None
    ) -> tuple[NumberEncoder, Targets]:
        loss, n_outputs = self._loss(), self.n_outputs or known.get("n_outputs_", 0)
        if loss.link != known.get("out_activation_", loss.link):
            raise ValueError(f"loss={self.loss!r} cannot carry on from a fit with another link.")
        if loss.is_custom and known and "y" in self.standardized_:
            raise ValueError(
                "A loss function takes y unscaled, so it cannot carry on from a fit that has "
                "standardised y. Fit with standardize=False, or start afresh."
            )
        targets = NumberEncoder(loss, n_outputs)(y, sample_weight)
        return NumberEncoder(loss, n_outputs or targets.values.shape[1]), targets
