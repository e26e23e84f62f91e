"""The buffer that a model's arrays are trained in, and their initial values."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from fastnn import init
from fastnn._common.arrays import Array, Floats, require_memory
from fastnn._common.rows import pieces_of
from fastnn._core.nn.dataset import copy_rows
from fastnn._core.nn.network import Network, stride_for
from fastnn._core.nn.standardize import FoldedLayer, is_finite
from fastnn._core.runtime.buffers import empty_floats
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn.mlp._settings import Settings
from fastnn.preprocessing._scaling import SETTLING_STEPS, Scaling, Units

Arrays = dict[str, list[Array]]  # by attribute name, then by layer

NORMS = ("bn_scales_", "bn_offsets_", "bn_means_", "bn_variances_")
TRAINED = ("coefs_", "intercepts_", *NORMS[:2])
ARRAYS = ("coefs_", "intercepts_", *NORMS)
LARGE = 2**24  # weights that are worth threads, and not worth a copy


class Weights:
    """One padded float32 buffer, whose rows are called slots.

    Slot 0 holds the model, in standardised units, and `arrays` are views of it. The further slots
    have the same layout, and hold the solver's state and the gradient.

    `raw` is what users see as `coefs_` and the rest. It has the same views, except in a first or
    last layer that a scaling is folded into. Those have float64 arrays of their own, which `fold`
    and `unfold` keep in step with slot 0.
    """

    def __init__(self, units: Sequence[int], batch_norm: bool, n_slots: int) -> None:
        self.units, self.layout = units, (units, batch_norm, n_slots)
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
        self.first_layer_size = units[0] * stride_for(units[1])
        self.slots = empty_floats((n_slots, stride_for(size)))
        _in_bands(lambda _, band: band.fill(0), self.slots.reshape(-1, 16))
        self._room = self.slots[:, :0]  # for `saved`
        self.arrays = self.views(0, tuple(shapes))
        self.set_scaling(Scaling(), "identity")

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

    def network(self, settings: Settings) -> Network:
        return Network(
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

    def set_scaling(self, scaling: Scaling, link: str) -> None:
        """Leave slot 0 as it is, and make new raw arrays of it."""
        self.scaling, self.raw = scaling, {name: list(group) for name, group in self.arrays.items()}
        self._folded: dict[int, FoldedLayer] = {}
        last = len(self.units) - 2
        for i in {0, last}:
            x = scaling.x if i == 0 else Units()
            y = scaling.of_outputs(link) if i == last else Units()
            if x.scale is not None or y.scale is not None or y.offset is not None:
                trained = self.arrays["coefs_"][i], self.arrays["intercepts_"][i]
                self._folded[i] = layer = FoldedLayer(*trained, *x, *y)
                self.raw["coefs_"][i], self.raw["intercepts_"][i] = layer.coefs, layer.intercepts
        self._own = list(chain(*self.raw.values()))  # a user may change the lists

    def rescale(self, new: Scaling, link: str, steps: int) -> None:
        """Change to a new scaling, in the middle of a stream.

        To keep its function, a network would multiply its weights by the ratio of the scales. That
        suits a trained network and a modest ratio. But random weights, times a million, would never
        recover. So the gain is limited to `most`, which grows from 1 to 16 as the network settles.
        """
        self.unfold()
        coefs, intercepts = self.arrays["coefs_"], self.arrays["intercepts_"]
        most = min(16, 1 + steps / SETTLING_STEPS)
        if new.x is not self.scaling.x:
            offset, scale = self.scaling.x.filled(self.units[0])
            new_offset, new_scale = new.x.filled(self.units[0])
            gain = np.clip(new_scale / scale, 1 / most**2, most)
            shift = (new_offset - offset) / np.maximum(scale, new_scale / gain)
            intercepts[0] += np.einsum("i,ij->j", shift.clip(1 - most, most - 1), coefs[0])
            coefs[0] *= gain[:, None]
        if new.y is not self.scaling.y:
            offset, scale = self.scaling.of_outputs(link).filled(self.units[-1])
            new_offset, new_scale = new.of_outputs(link).filled(self.units[-1])
            gain = np.minimum(scale / new_scale, most)  # smaller output weights do no harm
            shift = (offset - new_offset) * gain / scale
            intercepts[-1][...] = intercepts[-1] * gain + shift.clip(1 - most, most - 1)
            coefs[-1] *= gain
        self.set_scaling(new, link)

    def unfold(self, features: Array | None = None) -> None:
        """Take in the raw arrays, which may have been edited. `features` limits the first layer."""
        for i, layer in self._folded.items():
            layer.unfold(None if i else features)

    def fold(self, frozen_layers: int, features: Array | None = None) -> None:
        """Bring the raw arrays up to date. Frozen layers are not even rounded."""
        for i, layer in self._folded.items():
            if i >= frozen_layers:
                layer.fold(None if i else features)

    def load(self, stored: Mapping[str, Any], scaling: Scaling, link: str) -> None:
        """Take in a model's fitted arrays."""
        if "bn_scales_" in stored and "bn_scales_" not in self.raw:
            raise ValueError(
                "The model was fitted with batch_norm=True. To train it on without, use "
                "fold_batch_norm()."
            )
        scaling.check(self.units[0], self.units[-1])
        self.set_scaling(scaling, link)
        load(self.raw, stored)
        self.unfold()
        if not is_finite(self.slots[0]):
            raise ValueError("The model's fitted arrays contain NaN or infinity.")

    def holds(self, layout: tuple, stored: Mapping[str, Any]) -> bool:
        """Whether it has that layout, and a model's fitted arrays are still its own."""
        ids = [id(array) for name in self.raw for array in stored.get(name, ())]
        return layout == self.layout and ids == list(map(id, self._own))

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


def norms_of(arrays: Mapping[str, Any]) -> list[Any]:
    """BatchNorm's arrays, as `Network` takes them."""
    return [arrays.get(name, ()) for name in NORMS] if "bn_scales_" in arrays else []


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
