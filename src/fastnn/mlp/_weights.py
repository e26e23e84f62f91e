"""The buffer that a model's arrays are trained in, and their initial values."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from fastnn import init
from fastnn._common.arrays import Array, Floats
from fastnn._common.rows import pieces_of
from fastnn._core.nn.dataset import copy_rows
from fastnn._core.nn.network import NetworkView, stride_for
from fastnn._core.runtime.buffers import empty_floats
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn.mlp._network import NORMS, TRAINED, Arrays, norms_of
from fastnn.mlp._settings import Settings

LARGE = 2**24  # weights that are worth threads, and not worth a copy


class Weights:
    """One padded float32 buffer, whose rows are called slots.

    Slot 0 holds the model, in standardised units, and `arrays` are views of it. The further slots
    have the same layout, and hold the solver's state and the gradient.
    """

    def __init__(self, units: Sequence[int], batch_norm: bool, n_slots: int) -> None:
        self.units, self.layout = units, (units, batch_norm, n_slots)
        shapes: dict[str, list[tuple[int, ...]]] = {
            "coefs_": list(pairwise(units)),
            "intercepts_": [(n,) for n in units[1:]],
        }
        if batch_norm:
            shapes |= {name: [(n,) for n in units[1:-1]] for name in NORMS}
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
        self.first_layer_size = units[0] * stride_for(units[1])
        self.slots = empty_floats((n_slots, stride_for(size)))
        _in_bands(lambda _, band: band.fill(0), self.slots.reshape(-1, 16))
        self._room = self.slots[:, :0]  # for `saved`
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

    def saved(self, features: Array | None) -> list[Floats]:
        """A copy of the slots, or of all but the first layer's rows for the other features."""
        if features is None:
            return [self.slots.copy()]
        rest, first_layers = self._split_slots()
        if self._room.shape[1] < len(features):  # kept, since new pages cost more than the copy
            self._room = empty_floats(
                (len(self.slots), len(features) * 5 // 4, first_layers[0].shape[1])
            )
        pairs = zip(first_layers, self._room[:, : len(features)], strict=True)
        return [rest.copy(), *(copy_rows(layer, features, room) for layer, room in pairs)]

    def restore(self, features: Array | None, saved: list[Floats]) -> None:
        rest, first_layers = (self.slots, []) if features is None else self._split_slots()
        rest[...] = saved[0]
        for layer, rows in zip(first_layers, saved[1:], strict=True):
            layer[features] = rows

    def _split_slots(self) -> tuple[Floats, list[Floats]]:
        size = self.first_layer_size
        return self.slots[:, size:], [slot[:size].reshape(self.units[0], -1) for slot in self.slots]

    def coefs_from(self, layer: int) -> slice:
        """Where in a slot the `coefs_` of this layer and the later ones lie."""
        return slice(self._places["coefs_"][layer][1], self.coefs_size)

    def for_training(self, settings: Settings) -> NetworkView:
        return NetworkView(
            self.arrays["coefs_"],
            self.arrays["intercepts_"],
            norms_of(self.arrays),
            settings.activation,
            settings.loss.core_name,
            settings.loss.core_parameters(self.units[-1]),
            settings.dropout_rates,
            settings.frozen_layers,
            mixed=settings.precision == "mixed",
        )

    def holds(self, layout: tuple, arrays: Arrays) -> bool:
        """Whether it has that layout, and a model's arrays are still its own."""
        ids = [id(array) for name in self.arrays for array in arrays.get(name, ())]
        return layout == self.layout and ids == list(map(id, chain(*self.arrays.values())))

    def penalty(self, alpha: float, frozen_layers: int) -> float:
        coefs = self.slots[0, self.coefs_from(frozen_layers)]
        return 0.5 * alpha * float(np.einsum("i,i", coefs, coefs, dtype=np.float64))


def _in_bands(function: Callable[[int, Floats], object], matrix: Floats) -> None:
    """Number the bands of rows by the shape alone, and give each to some thread."""
    if matrix.size <= LARGE:
        function(0, matrix)
    else:
        parallel_map(
            lambda item: function(*item), enumerate(pieces_of(matrix, 2**20 // matrix.shape[1]))
        )


def copies(arrays: Arrays, largest: float = np.inf) -> Arrays:
    """Contiguous copies, of those arrays that have at most `largest` values."""
    return {
        name: [_aligned_copy(array) if array.size <= largest else array for array in group]
        for name, group in arrays.items()
    }


def _aligned_copy(array: Array) -> Array:
    copy = empty_floats(array.shape) if array.dtype == np.float32 else np.empty_like(array)
    copy[...] = array
    return copy


def load(views: Arrays, stored: Mapping[str, Any]) -> None:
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


def initialize(arrays: Arrays, settings: Settings, rng: np.random.RandomState) -> None:
    """By default, scikit-learn's uniform weights. A very large layer draws them on threads."""
    gain = 2 if settings.activation == "logistic" else 6
    draw = getattr(init, settings.init) if isinstance(settings.init, str) else settings.init
    for coefs, intercepts in zip(arrays["coefs_"], arrays["intercepts_"], strict=True):
        bound = (gain / sum(coefs.shape)) ** 0.5
        if draw is None and coefs.size > LARGE:
            _in_bands(partial(_fill_uniform, bound, rng.randint(2**31, size=4)), coefs)
            intercepts[...] = rng.uniform(-bound, bound, intercepts.shape)
        elif draw is None:  # scikit-learn's own draws, a few at a time so that they stay in cache
            for rows in (*pieces_of(coefs, 2**14 // coefs.shape[1]), intercepts):
                rows[...] = rng.uniform(-bound, bound, rows.shape)
        else:
            drawn = draw(*coefs.shape, seed=np.random.default_rng(rng.randint(2**31, size=4)))
            if np.shape(drawn) != coefs.shape or not np.isfinite(drawn).all():
                raise ValueError(
                    f"init must return finite weights of shape {coefs.shape}, "
                    f"got shape {np.shape(drawn)}."
                )
            coefs[...] = drawn
        if settings.bias_init is not None:
            intercepts.fill(settings.bias_init)
    for ones in arrays.get("bn_scales_", []) + arrays.get("bn_variances_", []):
        ones.fill(1)


def _fill_uniform(bound: float, seed: Array, number: int, band: Floats) -> None:
    draws = np.random.default_rng([*seed, number]).random(band.shape, np.float32)
    draws -= 0.5
    np.multiply(draws, 2 * bound, out=band)
