"""`coefs_`, `intercepts_` and BatchNorm's attributes, which read and replace a model's Network."""

from typing import Any, NoReturn

import numpy as np

from fastnn._common.arrays import Array
from fastnn.mlp._network import Network
from fastnn.mlp._scaling import Scaling


def network_of(model: Any) -> Network:
    """A fitted model's."""
    attributes = model.__dict__
    if "coefs_" in attributes:
        raise ValueError(
            "Weights cannot be put in a model's __dict__. Use from_weights, or assign to coefs_ "
            "and intercepts_."
        )
    return attributes["_network"]


class NetworkArrays:
    """An attribute that is one of the Network's own lists of arrays."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if not (model.__sklearn_is_fitted__() and self.name in network_of(model).arrays):
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {self.name!r}")
        return network_of(model).arrays[self.name]

    def __set__(self, model: Any, arrays: Any) -> None:
        network = vars(model).get("_network", Network({}))
        model._network = network._replace(arrays=network.arrays | {self.name: arrays})


class RawArrays(NetworkArrays):
    """`coefs_` or `intercepts_`. With a scaling they are computed, so they cannot be edited."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        own = super().__get__(model, owner)
        if model is None or not (network := network_of(model)).scaling.names:
            return own
        fold = network.raw_coefs if self.name == "coefs_" else network.raw_intercepts
        return ReadOnlyList(map(_read_only, fold(model.out_activation_)))

    def __set__(self, model: Any, arrays: Any) -> None:
        """Given weights fix the scaling, since they would not follow it."""
        network = vars(model).get("_network", Network({}))
        if not network.scaling.names:
            own = list(map(np.array, arrays)) if isinstance(arrays, ReadOnlyList) else arrays
            model._network = Network(network.arrays | {self.name: own})
            return
        coefs = arrays if self.name == "coefs_" else model.coefs_
        intercepts = arrays if self.name == "intercepts_" else model.intercepts_
        x, y, setting, _ = network.scaling
        fixed = Scaling(x.for_given_weights(), y.for_given_weights(), setting)
        network = network._replace(scaling=fixed)
        model._network = network.with_raw_layers(coefs, intercepts, model.out_activation_)


def _read_only(array: Array) -> Array:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


class ReadOnlyList(list):
    """A change to it would be lost. Its copies, slices and sums are ordinary lists."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "On a model with a scaling, coefs_ and intercepts_ cannot be edited in place. Assign "
            "a whole list instead: model.coefs_ = new_coefs."
        )

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = clear = reverse = sort = _refuse

    def __reduce__(self) -> tuple[type, tuple[list]]:
        return list, (list(self),)
