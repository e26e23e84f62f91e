"""The half of an MLP that needs no training: its fitted attributes, prediction and storage."""

import copy
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastnn._common.arrays import Array, is_clean, result_dtype
from fastnn._common.losses import Loss, loss_with_link
from fastnn._common.rules import Rule
from fastnn._common.stored import damaged
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import BATCH_NORM_EPS, Network
from fastnn._core.nn.prediction import Overflow, predict
from fastnn.mlp._data.inputs import InputFormat, fits_core
from fastnn.mlp._data.schema import ClassTotals, Encoder, Targets
from fastnn.mlp._parameters import SharedParameters
from fastnn.mlp._training.state import CURVES, FINISHED, STORED_RULES
from fastnn.mlp._weights import ARRAYS, NORMS, norms_of

_PLAIN_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
_CSR = (sparse.csr_array, sparse.csr_matrix)


class FittedMLP(SharedParameters):
    activation: str
    classes_: Array
    quantiles_: Any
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

    def _loss(self) -> Loss:
        """The loss that the parameters ask for. A classifier's is settled by its targets."""
        raise NotImplementedError

    def _learn_targets(
        self, known: Mapping[str, Any], y: Any, sample_weight: Any, totals: ClassTotals | None
    ) -> tuple[Encoder, Targets]:
        """Check training targets. They shape the output layer, unless `known` has one."""
        raise NotImplementedError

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
        model = copy.deepcopy(self)
        model.coefs_, model.intercepts_ = list(model.coefs_), list(model.intercepts_)
        return model

    def _forget_solver_state(self) -> None:
        """It was for other weights."""
        if "_training" in vars(self):
            self._training |= {"updates": 0, "solver_slots": []} | FINISHED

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

    def __getstate__(self) -> dict[str, Any]:
        """Leave the engine out. A copy of the model shares nothing that the engine changes."""
        state = super().__getstate__()
        if state.pop("_engine", None) is not None:
            state["_names"].remove("_engine")
            state |= {name: copy.copy(state[name]) for name in CURVES if name in state}
            state |= copy.deepcopy({n: state[n] for n in (*ARRAYS, "_training") if n in state})
        elif isinstance(training := state.get("_training"), dict):
            state["_training"] = training | {"rng": copy.deepcopy(training.get("rng"))}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Refuse a damaged training state. The arrays' shapes are checked at each use."""
        super().__setstate__(state)
        if "_training" in vars(self):
            stored = self._training if isinstance(self._training, dict) else {}
            for name, rule in STORED_RULES.items():
                if name not in stored or not rule.accepts(stored[name]):
                    raise damaged(type(self), f"its training state's {name} must be {rule.wanted}")

    def __sklearn_is_fitted__(self) -> bool:
        return "coefs_" in self.__dict__


def input_format(model: FittedMLP) -> InputFormat:
    return InputFormat(
        model.augment,
        vars(model).get("preprocess_"),
        model._preprocesses_images,
        model._byte_divisor,
        model._image_shape,
        model._fitted_on_byte_images,
    )


def loss_of(model: FittedMLP) -> Loss:
    """The record of the loss that a regressor's parameters ask for."""
    model._check_parameters()
    return model._loss()


def compute_dtype(model: FittedMLP, dtype: DTypeLike) -> DTypeLike:
    """What to compute in for a result in `dtype`: float64 too if a folded offset needs it."""
    return _PLAIN_DTYPES[1] if model._needs_float64 else dtype


def output_dtype(model: FittedMLP, dtype: DTypeLike) -> DTypeLike:
    """That of X's results, unless float32 could not tell the model's predictions apart."""
    return _PLAIN_DTYPES[1] if model._needs_float64_results else dtype


def checked_inputs(model: FittedMLP, X: Any) -> tuple[Any, InputFormat]:
    require_fitted(model)
    inputs = input_format(model)
    return inputs.checked(X, model), inputs


def network_of(model: FittedMLP, dtype: DTypeLike, depth: int | None = None) -> Network:
    """The fitted arrays as they stand, checked. With `depth`, so many hidden layers alone."""
    coefs, intercepts, norms = model.coefs_, model.intercepts_, norms_of(vars(model))
    if depth is not None:
        norms = [arrays[:depth] for arrays in norms]
        return Network(
            coefs[:depth], intercepts[:depth], norms, model.activation, None, dtype=dtype
        )
    loss = loss_with_link(model.out_activation_).core_name
    network = Network(coefs, intercepts, norms, model.activation, loss, dtype=dtype)
    if len(intercepts[-1]) != model.n_outputs_:
        raise ValueError(
            f"coefs_ give {len(intercepts[-1])} outputs, but n_outputs_ is {model.n_outputs_}."
        )
    return network


def require_fitted(model: FittedMLP) -> None:
    if not model.__sklearn_is_fitted__():  # the full check takes longer than a row does
        check_is_fitted(model)


def run(model: FittedMLP, X: Any, output: str, depth: int | None = None) -> Array:
    """One of the core's outputs for each row of X, in the dtype that X calls for."""
    if _is_plain(model, X):
        return run_on_table(model, X, 1, output, depth)
    X, inputs = checked_inputs(model, X)
    tables = inputs.plain_tables(X)
    results = [run_on_table(model, table, divisor, output, depth) for table, divisor in tables]
    return results[0] if len(results) == 1 else np.concatenate(results)


def run_on_table(
    model: FittedMLP, table: Any, divisor: int, output: str, depth: int | None = None
) -> Array:
    dtype: Any = table.dtype if table.dtype in _PLAIN_DTYPES else result_dtype(table)
    network = network_of(model, compute_dtype(model, dtype), depth)
    result = predict(network, Dataset(table, None, None, divisor), output)
    dtype = output_dtype(model, dtype) if output == "linked" else dtype
    if result.dtype == dtype or output == "argmax":
        return result
    try:
        with np.errstate(over="raise"):
            return result.astype(dtype)
    except FloatingPointError:
        raise Overflow("The network's output is too large for float32. Pass float64.") from None


def _is_plain(model: FittedMLP, X: Any) -> bool:
    """Whether no check would change or refuse X. The checks take longer than a row does.

    The core checks a CSR matrix's indices itself.
    """
    attributes = vars(model)
    return (
        (is_clean(X) or (type(X) in _CSR and fits_core(X)))
        and X.dtype in _PLAIN_DTYPES
        and X.shape[1:] == (attributes.get("n_features_in_"),)
        and "coefs_" in attributes
        and X.shape[0] > 0
        and model.augment is None
        and not model._fitted_on_byte_images
        and "preprocess_" not in attributes
        and "feature_names_in_" not in attributes
    )
