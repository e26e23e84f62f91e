"""What the classifier and the regressor share."""

import copy
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from fastnn._arrays import Array
from fastnn._core.nn.network import BATCH_NORM_EPS
from fastnn._estimator import Estimator
from fastnn._rules import CALLABLE, NONE, Rule
from fastnn._stored import damaged
from fastnn.augment import Transform
from fastnn.mlp._callbacks import CallbackSupportMixin, Watchers, with_callbacks
from fastnn.mlp._data.targets import ClassTotals, Encoder, Targets
from fastnn.mlp._fitted import network_of, require_fitted, run
from fastnn.mlp._fitting import FitCall
from fastnn.mlp._losses import Loss
from fastnn.mlp._pipeline_check import refuse_untransformed
from fastnn.mlp._solvers import SOLVERS, Solver
from fastnn.mlp._training.loop import train
from fastnn.mlp._training.narrowing import can_narrow, train_narrowed
from fastnn.mlp._training.setup import Setup
from fastnn.mlp._training.state import STORED_RULES, Hooks
from fastnn.mlp._weights import NORMS

_ALWAYS_FITTED = ("coefs_", "intercepts_", "out_activation_", "n_outputs_", "n_features_in_")


def takes_batches(model: "BaseMLP") -> bool:
    if not model._solver_class().takes_batches:
        raise AttributeError(
            f"partial_fit needs a mini-batch solver, and {model.solver} is not one."
        )
    return True


class BaseMLP(CallbackSupportMixin, Estimator):
    # So that a Pipeline with `transform_input` routes the validation set here unasked.
    __metadata_request__fit = dict.fromkeys(
        ("X_val", "y_val", "sample_weight_val", "callback"), True
    )

    activation: str
    solver: str
    random_state: Any
    warm_start: bool
    augment: Transform | None
    preprocess: Any

    coefs_: list[Any]
    intercepts_: list[Any]
    out_activation_: str
    n_outputs_: int
    _training: dict[str, Any]
    # These defaults serve a model whose fitted arrays were set by hand.
    _image_shape: tuple[int, ...] | None = None
    _byte_divisor: int | None = None
    _fitted_on_byte_images = False
    _preprocesses_images = False
    _needs_float64 = _needs_float64_results = False

    def _keep_arguments(self, arguments: dict[str, Any]) -> None:
        for name in self._rules:
            setattr(self, name, arguments[name])

    def _solver_class(self) -> type[Solver]:
        """The parameter may not have been checked yet."""
        return SOLVERS.get(self.solver, Solver) if isinstance(self.solver, str) else Solver

    def _loss(self) -> Loss:
        """The loss that the parameters ask for. A classifier's is settled by its targets."""
        raise NotImplementedError

    def _learn_targets(
        self, y: Any, sample_weight: Any, totals: ClassTotals | None
    ) -> tuple[Encoder, Targets]:
        """Check training targets. A model with no output layer yet takes its shape from them."""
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
            Each row's weight in the loss.
        X_val, y_val, sample_weight_val : array-like, optional
            A validation set, which fills `validation_loss_curve_`. With `early_stopping` it
            replaces the held-out fraction.
        callback : callable, optional
            Called as ``callback(model)`` after each epoch, with a new model that can predict and
            be stored. A true result stops training. If it raises, this model stays as it was.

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
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit(FitCall(self), (X, y, sample_weight), validation, callback)

    @with_callbacks
    def _fit(
        self,
        call: FitCall,
        rows: tuple[Any, Any, Any],
        validation: tuple[Any, Any, Any] | None = None,
        callback: Callable[[Any], Any] | None = None,
        totals: ClassTotals | None = None,
    ) -> Self:
        data = call.read(*rows, totals)
        if validation is not None:
            refuse_untransformed(rows, validation)
            data = call.with_validation(data, *validation)
        watchers = Watchers(call, callback, rows, validation)
        hooks = Hooks(call.score_hook(rows, validation), watchers.after_epoch)
        with call.rewinding():
            if watchers.task is None and can_narrow(call.settings, data, call.state):
                result = train_narrowed(call.settings, data, call.state, call.finish)
            else:
                result = train(Setup(call.settings, data, call.state), hooks)
                watchers.after_fit(result)
                call.finish(result)
        if result.interrupt is not None:
            raise result.interrupt
        return self

    def hidden_activations(self, X: Any, layer: int = -1) -> Array:
        """Return a hidden layer's outputs, as prediction sees them.

        Parameters
        ----------
        X : array-like, sparse matrix or image stack
            As in `predict`.
        layer : int, default=-1
            Which hidden layer: 0 is the first, and -1 the last.

        Returns
        -------
        ndarray of shape (n_samples, n_units)
        """
        require_fitted(self)
        layers = range(len(self.coefs_) - 1)
        Rule(
            f"an index among the model's {len(layers)} hidden layers",
            lambda i: isinstance(i, Integral) and -len(layers) <= int(i) < len(layers),
        ).check(layer, "layer", "hidden_activations")
        return run(self, X, "logits", depth=layers[layer] + 1)

    def fold_batch_norm(self) -> Self:
        """Return an equivalent model without BatchNorm, whose `coefs_` tell the whole story.

        Returns
        -------
        model : estimator
            A fitted copy with ``batch_norm=False``.
        """
        plain = self._fitted_copy().set_params(batch_norm=False)
        norms = [vars(plain).pop(name, ()) for name in NORMS]
        for i, (scale, offset, mean, variance) in enumerate(zip(*norms, strict=True)):
            gain = scale / np.sqrt(np.asarray(variance, np.float64) + BATCH_NORM_EPS)
            centred = np.asarray(plain.intercepts_[i], np.float64) - mean
            is_folded = i == 0 and "X" in getattr(self, "standardized_", ())
            dtype = np.float64 if is_folded else np.float32
            plain.coefs_[i] = (plain.coefs_[i] * gain).astype(dtype)
            plain.intercepts_[i] = (centred * gain + offset).astype(dtype)
        if norms[0]:
            plain._forget_solver_state()
        return plain

    def _fitted_copy(self) -> Self:
        require_fitted(self)
        network_of(self, np.float32)  # checks the shapes
        twin = copy.deepcopy(self)
        twin.coefs_, twin.intercepts_ = list(twin.coefs_), list(twin.intercepts_)
        return twin

    def _forget_solver_state(self) -> None:
        """It was for other weights."""
        if "_training" in vars(self):
            self._training |= {"updates": 0, "solver_slots": []}

    @staticmethod
    def _upgrade(state: dict[str, Any], format: int) -> None:
        if format > 1:
            return
        state["standardize"] = False
        if isinstance(state.get("_training"), dict):
            state["_training"] = state["_training"] | {"frozen_layers": 0}
            state |= {"standardized_": (), "_scaling": {}}
        if "best_validation_score_" in state:
            best, scores = state["best_validation_score_"], state["validation_scores_"] or []
            last_call = scores[-state["n_iter_"] :]
            state["best_epoch_"] = last_call.index(best) + 1 if best in last_call else None
        state.pop("_class_weights", None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Refuse a model with parts missing. The arrays' shapes are checked at each use."""
        super().__setstate__(state)
        attributes = vars(self)
        needed: list[str] = []
        if "_training" in attributes and attributes.keys() & {"coefs_", "intercepts_"}:
            needed += _ALWAYS_FITTED
        if attributes.keys() & NORMS:
            needed += NORMS
        if missing := [name for name in needed if name not in attributes]:
            raise damaged(type(self), f"it has no {missing[0]}")
        if "_training" in attributes:
            stored = self._training if isinstance(self._training, dict) else {}
            for name, rule in STORED_RULES.items():
                if name not in stored or not rule.accepts(stored[name]):
                    raise damaged(type(self), f"its training state's {name} must be {rule.wanted}")

    def __sklearn_is_fitted__(self) -> bool:
        return "coefs_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.non_deterministic = self._solver_class().lock_free
        return tags
