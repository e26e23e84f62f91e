"""The half of an MLP that needs no training: its fitted attributes, and their storage."""

import copy
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np

from fastnn._common.arrays import Array
from fastnn._common.losses import Loss
from fastnn._common.rules import Rule
from fastnn._common.stored import damaged
from fastnn.mlp._attributes import NetworkArrays, RawArrays, network_of
from fastnn.mlp._data.schema import ClassTotals, Encoder, Targets
from fastnn.mlp._network import Network
from fastnn.mlp._old_formats import upgrade
from fastnn.mlp._parameters import SharedParameters
from fastnn.mlp._prediction import checked_view, require_fitted, run
from fastnn.mlp._scaling import Scaling, Units
from fastnn.mlp._training.state import CURVES, FINISHED, STORED_RULES


class FittedMLP(SharedParameters):
    coefs_ = RawArrays()
    intercepts_ = RawArrays()
    bn_scales_ = NetworkArrays()
    bn_offsets_ = NetworkArrays()
    bn_means_ = NetworkArrays()
    bn_variances_ = NetworkArrays()

    activation: str
    classes_: Array
    quantiles_: Any
    out_activation_: str
    n_outputs_: int
    _network: Network
    _training: dict[str, Any]
    # These defaults serve a model that was given its weights.
    _image_shape: tuple[int, ...] | None = None
    _byte_divisor: int | None = None
    _fitted_on_byte_images = False
    _preprocesses_images = False

    @property
    def standardized_(self) -> tuple[str, ...]:
        """What the model scales: "X", "y", both or neither."""
        return self._network.scaling.names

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
        layers = range(len(network_of(self).arrays["coefs_"]) - 1)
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
        if hasattr(self, "bn_scales_"):
            plain._network = plain._network.without_batch_norm(np.float32)
            plain._forget_solver_state()
        return plain

    def _fitted_copy(self) -> Self:
        require_fitted(self)
        checked_view(self, np.float32)
        return copy.deepcopy(self)

    def _forget_solver_state(self) -> None:
        """It was for other weights."""
        if "_training" in vars(self):
            self._training |= {"updates": 0, "solver_slots": [], "drift": None} | FINISHED

    _upgrade = staticmethod(upgrade)

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, without the kept engine. A copy shares nothing that the engine changes."""
        state = super().__getstate__()
        if "_network" in state:
            arrays, (x, y, setting, is_pending) = state["_network"]
            state["_network"] = {
                "arrays": arrays,
                "x": x._asdict(),
                "y": y._asdict(),
                "setting": setting,
                "is_pending": is_pending,
            }
        if state.pop("_kept", None) is not None:
            state["_names"].remove("_kept")
            state |= {name: copy.copy(state[name]) for name in CURVES if name in state}
            state |= copy.deepcopy({name: state[name] for name in ("_network", "_training")})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Refuse damaged state. The arrays' shapes are checked at each use."""
        super().__setstate__(state)
        if (plain := vars(self).get("_network")) is not None:
            try:
                x, y = Units(**plain["x"]), Units(**plain["y"])
                scaling = Scaling(x, y, plain["setting"], plain["is_pending"])
                self._network = Network(dict(plain["arrays"]), scaling)
            except (KeyError, TypeError, ValueError) as error:
                raise damaged(type(self), f"its network is not whole ({error!r})") from error
        if "_training" in vars(self):
            stored = self._training if isinstance(self._training, dict) else {}
            for name, rule in STORED_RULES.items():
                if name not in stored or not rule.accepts(stored[name]):
                    raise damaged(type(self), f"its training state's {name} must be {rule.wanted}")

    def __sklearn_is_fitted__(self) -> bool:
        return "_network" in self.__dict__ or "coefs_" in self.__dict__  # `network_of` refuses that


def loss_of(model: FittedMLP) -> Loss:
    """The record of the loss that a model's parameters ask for."""
    model._check_parameters()
    return model._loss()
