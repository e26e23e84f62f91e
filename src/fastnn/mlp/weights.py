"""The working copy of a model's arrays, and their initial values."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastnn import init
from fastnn._arrays import Floats, require_memory
from fastnn._core.nn.network import Network, stride_for
from fastnn._core.runtime.buffers import empty_floats
from fastnn.mlp.parameters import Parameters

Arrays = dict[str, list[Floats]]  # by attribute name, then by layer

NORMS = ("bn_scales_", "bn_offsets_", "bn_means_", "bn_variances_")
TRAINED = ("coefs_", "intercepts_", *NORMS[:2])


class Weights:
    """One padded buffer. Slot 0 holds the model; further slots, of the same layout, a solver's."""

    def __init__(self, units: Sequence[int], batch_norm: bool, n_slots: int) -> None:
        shapes: dict[str, list[tuple[int, ...]]] = {
            "coefs_": list(pairwise(units)),
            "intercepts_": [(n,) for n in units[1:]],
        }
        if batch_norm:
            shapes |= {name: [(n,) for n in units[1:-1]] for name in NORMS}
        purpose = f"A network with layers of {list(units)}"
        require_memory(4 * (n_slots + 2) * sum(a * b for a, b in pairwise(units)), purpose)
        self._places: dict[str, list[tuple[tuple[int, ...], int, tuple[int, ...]]]] = {}
        size = 0
        for name, group in shapes.items():
            self._places[name] = []
            for shape in group:
                stride = stride_for(shape[-1])
                self._places[name].append((shape, size, (4 * stride, 4)[-len(shape) :]))
                size += stride * (shape[0] if len(shape) == 2 else 1)
            if name == "coefs_":
                self.coefs_size = size  # L2 applies to this much of a slot
        self.slots = empty_floats((n_slots, stride_for(size)))
        self.slots.fill(0)
        self.arrays = self.views(0, tuple(shapes))

    def views(self, slot: int, names: Sequence[str] = TRAINED) -> Arrays:
        row = self.slots[slot]
        return {
            name: [
                np.ndarray(shape, np.float32, row, 4 * start, strides)
                for shape, start, strides in places
            ]
            for name, places in self._places.items()
            if name in names
        }

    def network(self, model: Parameters) -> Network:
        return network_of(self.arrays, model, model._dropout_rates)

    def copies(self) -> Arrays:
        """The model's arrays, unpadded, to keep."""
        return {name: [_unpadded(view) for view in views] for name, views in self.arrays.items()}

    def penalty(self, alpha: float) -> float:
        coefs = self.slots[0, : self.coefs_size]
        return 0.5 * alpha * float(np.einsum("i,i", coefs, coefs, dtype=np.float64))


def _unpadded(view: Floats) -> Floats:
    array = empty_floats(view.shape)
    array[...] = view
    return array


def network_of(arrays: Arrays, model: Parameters, dropout: Sequence[float] = ()) -> Network:
    norms = [arrays.get(name, ()) for name in NORMS] if "bn_scales_" in arrays else []
    return Network(
        arrays["coefs_"],
        arrays["intercepts_"],
        norms,
        model.activation,
        model._loss_name,
        None,
        dropout,
    )


def load(views: Arrays, stored: dict[str, Any]) -> None:
    """Copy in arrays that the user may have changed."""
    for name, group in views.items():
        shapes, found = [view.shape for view in group], [np.shape(a) for a in stored.get(name, ())]
        if found != shapes:
            raise ValueError(
                f"{name} has shapes {found}, but the data, hidden_layer_sizes and batch_norm call "
                f"for {shapes}. To start afresh, call fit without warm_start."
            )
        for view, array in zip(group, stored[name], strict=True):
            view[...] = array


def initialize(arrays: Arrays, model: Parameters, rng: np.random.RandomState) -> None:
    draw = getattr(init, model.init) if isinstance(model.init, str) else model.init
    for coefs, intercepts in zip(arrays["coefs_"], arrays["intercepts_"], strict=True):
        if draw is None:  # scikit-learn's draws, in its order
            bound = ((2 if model.activation == "logistic" else 6) / sum(coefs.shape)) ** 0.5
            for rows in (*_bands(coefs), intercepts):
                rows[...] = rng.uniform(-bound, bound, rows.shape)
        else:
            drawn = draw(*coefs.shape, seed=np.random.default_rng(rng.randint(2**31, size=4)))
            if np.shape(drawn) != coefs.shape or not np.isfinite(drawn).all():
                raise ValueError(
                    f"init must return finite weights of shape {coefs.shape}, "
                    f"got shape {np.shape(drawn)}."
                )
            coefs[...] = drawn
        if model.bias_init is not None:
            intercepts.fill(model.bias_init)
    for ones in arrays.get("bn_scales_", []) + arrays.get("bn_variances_", []):
        ones.fill(1)


def _bands(matrix: Floats) -> list[Floats]:
    """Rows a few at a time, so that their float64 draws stay in cache."""
    height = max(1, 2**14 // matrix.shape[1])
    return [matrix[top : top + height] for top in range(0, len(matrix), height)]
