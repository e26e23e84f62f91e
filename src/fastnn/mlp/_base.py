"""The half of an MLP that trains. The classifier and the regressor add their targets to it."""

from collections.abc import Callable
from typing import Any, Self

from sklearn.utils import Tags

from fastnn._common.rules import CALLABLE, NONE
from fastnn.mlp._callbacks import CallbackSupportMixin
from fastnn.mlp._fitted import FittedMLP
from fastnn.mlp._fitting import fit_model
from fastnn.mlp._samples import Samples
from fastnn.mlp._solvers import LBFGS, Hogwild


def takes_batches(model: "BaseMLP") -> bool:
    if str(model.solver) == LBFGS.name:  # it may not have been checked yet
        raise AttributeError(
            f"partial_fit needs a mini-batch solver, and {model.solver} is not one."
        )
    return True


class BaseMLP(CallbackSupportMixin, FittedMLP):
    # So that a Pipeline with `transform_input` routes the validation set here unasked.
    __metadata_request__fit = dict.fromkeys(
        ("X_val", "y_val", "sample_weight_val", "callback"), True
    )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callback: Callable[[Any], Any] | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or an image stack
            Stacks of shape (n, h, w) or (n, h, w, c) are flattened, and uint8 ones divided by 255.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight in the loss. Only their ratios matter, and a row of weight 0 is as if
            absent.
        X_val, y_val, sample_weight_val : array-like, optional
            A validation set, which fills `validation_loss_curve_`. With `early_stopping` it
            replaces the held-out fraction.
        callback : callable, optional
            Called as ``callback(model)`` after each epoch, with a new model that can predict, be
            stored, and finish this fit under `warm_start`. A true result stops training. If it
            raises, this model stays as it was.

        Returns
        -------
        self

        Examples
        --------
        Before scikit-learn 1.10, a Pipeline needs ``transform_input`` to transform `X_val`:

        >>> import sklearn
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.pipeline import make_pipeline
        >>> from fastnn import MLPClassifier, StandardScaler
        >>> X, y = load_iris(return_X_y=True)
        >>> mlp = MLPClassifier(learning_rate="cosine", max_iter=5)
        >>> with sklearn.config_context(enable_metadata_routing=True):
        ...     pipeline = make_pipeline(StandardScaler(), mlp, transform_input=["X_val"])
        ...     _ = pipeline.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
        >>> len(mlp.validation_loss_curve_)
        5

        `preprocess` does the same with no Pipeline:

        >>> mlp = MLPClassifier(learning_rate="cosine", max_iter=5, preprocess=StandardScaler())
        >>> len(mlp.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2]).validation_loss_curve_)
        5
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        (NONE | CALLABLE).check(callback, "callback", "fit")
        validation = None if X_val is None else Samples(X_val, y_val, sample_weight_val)
        if interrupt := fit_model(self, Samples(X, y, sample_weight, validation), False, callback):
            raise interrupt  # now that the model has its finished epochs
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.non_deterministic = str(self.solver) == Hogwild.name
        return tags
