"""MLPRegressor."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array
from fastnn._core.nn.prediction import predict
from fastnn._rules import one_of
from fastnn.mlp.base import BaseMLP, takes_batches
from fastnn.mlp.docstrings import with_shared_sections
from fastnn.mlp.inputs import check_inputs, divisor_of, plain_data
from fastnn.mlp.parameters import RULES
from fastnn.mlp.targets import Targets, check_targets, check_weights, finite_floats


@with_shared_sections
class MLPRegressor(RegressorMixin, BaseMLP):
    """A multilayer perceptron for numbers: scikit-learn's, faster, with BatchNorm and dropout.

    Parameters
    ----------
    loss : {{"squared_error", "absolute_error", "poisson"}}, default="squared_error"
        "absolute_error" fits the median. "poisson" predicts through an exponential, for targets
        that are not negative.
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> mlp = MLPRegressor(learning_rate="cosine", random_state=0).fit(X, X[:, 0] * X[:, 1])
    >>> mlp.predict([[1, -1]]).round().tolist()
    [-1.0]
    """

    _rules = RULES | {"loss": one_of("squared_error", "absolute_error", "poisson")}

    def __init__(
        self,
        loss: str = "squared_error",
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
    ) -> None:
        self._keep_arguments(locals())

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
        return self._fit(X, y, sample_weight, None, incremental=True)

    def predict(self, X: Any) -> Array:
        """Return the predictions, of shape (n_samples,) or (n_samples, n_outputs)."""
        return _without_lone_output(self._run(X, "linked"))

    def input_gradient(self, X: Any) -> Array:
        """Return the exact derivative of `predict` with respect to X.

        Give it to an optimiser as the Jacobian: float32 defeats default finite differences.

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
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = check_inputs(self, X, reset=False)
        X = X.toarray() if sparse.issparse(X) else X  # the result is as large
        if self.augment is not None and self.augment._centre(X) is not X:
            raise ValueError("input_gradient cannot differentiate through the crop in augment.")
        gradient = predict(self._network(), plain_data(self, X), "input_gradient")
        if "preprocess_" in self.__dict__:
            gradient = _before(self.preprocess_, gradient)
        if (divisor := divisor_of(self, X)) != 1:
            gradient /= divisor
        return _without_lone_output(gradient.reshape(*gradient.shape[:2], *np.shape(X)[1:]))

    def _learn_targets(self, y: Any, sample_weight: Any, fresh: bool, **options: Any) -> Targets:
        activation = "exp" if self.loss == "poisson" else "identity"
        if fresh:
            self.out_activation_, self.n_outputs_ = activation, 0
        elif activation != self.out_activation_:
            raise ValueError(f"loss={self.loss!r} cannot carry on from a fit with another link.")
        return self._validation_targets(y, sample_weight)

    def _validation_targets(self, y: Any, sample_weight: Any) -> Targets:
        y = check_targets(y, self, numeric=True)
        values = finite_floats(y, "y").reshape(len(y), -1)
        self.n_outputs_ = self.n_outputs_ or values.shape[1]
        if values.shape[1] != self.n_outputs_:
            raise ValueError(
                f"y has {values.shape[1]} outputs, but the model has {self.n_outputs_}."
            )
        if self.loss == "poisson" and values.min() < 0:
            raise ValueError("loss='poisson' needs y that is not negative.")
        return Targets(values, check_weights(sample_weight, len(values)))


def _before(transformer: Any, gradient: Array) -> Array:
    """From the gradient at a transformer's output to that at its input."""
    form = transformer._affine() if hasattr(transformer, "_affine") else None
    if form is None or form.bounds[2] == np.inf:
        raise ValueError(f"input_gradient cannot differentiate through preprocess={transformer}.")
    rows = gradient.reshape(-1, gradient.shape[-1])
    rows = (rows if form.rotation is None else rows @ form.rotation.T) * form.scale
    rows = rows if form.matrix is None else rows @ form.matrix.T
    return rows.astype(np.float32).reshape(*gradient.shape[:2], -1)


def _without_lone_output(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values
