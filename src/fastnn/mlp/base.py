"""What the classifier and the regressor share."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array
from fastnn._core.nn.network import BATCH_NORM_EPS, Network
from fastnn._core.nn.prediction import predict
from fastnn.mlp import epochs, lbfgs
from fastnn.mlp.inputs import check_inputs, check_rows, count_rows, plain_data, prediction_data
from fastnn.mlp.parameters import Parameters
from fastnn.mlp.problem import Problem, new_state
from fastnn.mlp.state import LEARNED, check_stored, rewound_on_failure
from fastnn.mlp.stopping import Validation
from fastnn.mlp.targets import Targets
from fastnn.mlp.weights import NORMS, network_of


def takes_batches(model: Parameters) -> bool:
    if model.solver == "lbfgs":
        raise AttributeError("partial_fit needs a mini-batch solver, and lbfgs is not one.")
    return True


class BaseMLP(Parameters):
    # So that a Pipeline with `transform_input` routes the validation set here unasked.
    __metadata_request__fit = {"X_val": True, "y_val": True, "sample_weight_val": True}  # noqa: RUF012

    def _keep_arguments(self, arguments: dict[str, Any]) -> None:
        for name in self._rules:
            setattr(self, name, arguments[name])

    def _learn_targets(self, y: Any, sample_weight: Any, fresh: bool, **options: Any) -> Targets:
        """Check training targets, and if `fresh` set the output layer's attributes from them."""
        raise NotImplementedError

    def _validation_targets(self, y: Any, sample_weight: Any) -> Targets:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or an image stack
            Stacks of shape (n, h, w) or (n, h, w, c) are flattened, and uint8 ones divided by 255.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight in the loss.
        X_val, y_val, sample_weight_val : array-like, optional
            A validation set, which fills `validation_loss_curve_`. With `early_stopping` it
            replaces the held-out fraction.

        Returns
        -------
        self

        Examples
        --------
        A Pipeline passes `X_val` on untransformed unless it has ``transform_input``:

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
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit(X, y, sample_weight, validation, incremental=False)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, validation: Any, incremental: bool, **options: Any
    ) -> Self:
        with self._fitting(), rewound_on_failure(self):
            fresh = self._starts_afresh(incremental)
            X = check_inputs(self, X, reset=fresh)
            targets = self._learn_targets(
                y, sample_weight, fresh, incremental=incremental, **options
            )
            check_rows(X, targets, may_be_weightless=incremental)
            if validation is not None:
                X_val = check_inputs(self, validation[0], reset=False)
                val_targets = self._validation_targets(*validation[1:])
                check_rows(X_val, val_targets, "_val")
                if self.early_stopping and count_rows(X_val) < 2:
                    raise ValueError("X_val is too small: early_stopping needs 2 rows.")
            self._start_state(incremental)
            holds_out = self.early_stopping and validation is None and self.solver != "lbfgs"
            problem = Problem(self, X, y, targets, fresh=fresh, holds_out=holds_out)
            if validation is not None:
                problem.validation = Validation(
                    plain_data(self, X_val, val_targets), None, val_targets
                )
            if self.solver == "lbfgs":
                lbfgs.train(problem)
            else:
                epochs.train(problem, incremental)
            self.__dict__.update(problem.weights.copies())
        return self

    def _starts_afresh(self, incremental: bool) -> bool:
        """Say whether this call starts from new weights, and if so forget the last fit."""
        self._check_combinations(incremental)
        fresh = not (self.__sklearn_is_fitted__() and (incremental or self.warm_start))
        if fresh:
            for name in LEARNED & vars(self).keys():
                delattr(self, name)
        elif (self.preprocess is not None) != ("preprocess_" in vars(self)):
            raise ValueError(
                "preprocess cannot be added to a fitted model, or taken from it. To start "
                "afresh, call fit without warm_start."
            )
        self.t_ = getattr(self, "t_", 0)  # the weights may have been set by hand
        return fresh

    def _start_state(self, incremental: bool) -> None:
        old = vars(self).get("_training")
        if old is None or not incremental:
            self._training = new_state(self, old["steps"] if old else 0)
        elif old["rng"] is None:
            raise ValueError("The training state is damaged: it has no rng. Call fit.")
        elif old["solver"] != self.solver:
            self._training = {**old, "solver": self.solver, "updates": 0, "solver_slots": []}
        else:
            self._training = dict(old)

    def _run(self, X: Any, output: str) -> Array:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return predict(self._network(), prediction_data(self, X), output)

    def _network(self) -> Network:
        """The fitted arrays as they stand, checked."""
        network = network_of(self.__dict__, self)
        if len(self.intercepts_[-1]) != self.n_outputs_:
            raise ValueError(
                f"coefs_ give {len(self.intercepts_[-1])} outputs, but n_outputs_ is "
                f"{self.n_outputs_}."
            )
        return network

    def fold_batch_norm(self) -> Self:
        """Return an equivalent model without BatchNorm, whose `coefs_` tell the whole story.

        Returns
        -------
        model : estimator
            A fitted copy with ``batch_norm=False``.
        """
        check_is_fitted(self)
        self._network()  # checks the shapes
        plain = copy.deepcopy(self).set_params(batch_norm=False)
        plain.coefs_, plain.intercepts_ = list(plain.coefs_), list(plain.intercepts_)
        norms = [vars(plain).pop(name, ()) for name in NORMS]
        for i, (scale, offset, mean, variance) in enumerate(zip(*norms, strict=True)):
            gain = scale / np.sqrt(np.asarray(variance, np.float64) + BATCH_NORM_EPS)
            centred = np.asarray(plain.intercepts_[i], np.float64) - mean
            plain.coefs_[i] = (plain.coefs_[i] * gain).astype(np.float32)
            plain.intercepts_[i] = (centred * gain + offset).astype(np.float32)
        if norms[0] and "_training" in vars(plain):  # the solver's state was for the old weights
            plain._training |= {"updates": 0, "solver_slots": []}
        return plain

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        check_stored(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "coefs_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.non_deterministic = self.solver == "hogwild"
        return tags
