"""The working copy of a model's arrays, and their initial values."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastnn import init
from fastnn._arrays import Array, Floats, require_memory
from fastnn._core.nn.network import Network, stride_for
from fastnn._core.runtime.buffers import empty_floats
from fastnn._core.runtime.parallel_map import parallel_map
from fastnn.mlp._settings import Settings

Arrays = dict[str, list[Array]]  # by attribute name, then by layer

NORMS = ("bn_scales_", "bn_offsets_", "bn_means_", "bn_variances_")
TRAINED = ("coefs_", "intercepts_", *NORMS[:2])
ARRAYS = ("coefs_", "intercepts_", *NORMS)
LARGE = 2**24  # weights that are worth threads, and not worth a copy


class Weights:
    """One padded buffer. Slot 0 holds the model; further slots, of the same layout, a solver's."""

    def __init__(self, units: Sequence[int], batch_norm: bool, n_slots: int) -> None:
        self.units = units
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

    def coefs_from(self, layer: int) -> slice:
        """Where in a slot the `coefs_` of this layer and the later ones lie."""
        return slice(self._places["coefs_"][layer][1], self.coefs_size)

    def network(self, settings: Settings) -> Network:
        return Network(
            self.arrays["coefs_"],
            self.arrays["intercepts_"],
            norms_of(self.arrays),
            settings.activation.name,
            settings.loss.core_name,
            settings.loss.core_parameters(self.units[-1]),
            settings.dropout_rates,
            settings.frozen_layers,
            mixed=settings.precision == "mixed",
        )

    def copies(self, is_last_use: bool = False) -> Arrays:
        """The model's arrays, unpadded, to keep. At the last use, large ones are not copied."""
        return {
            name: [a if is_last_use and a.size > LARGE else _unpadded(a) for a in views]
            for name, views in self.arrays.items()
        }

    def penalty(self, alpha: float, frozen_layers: int) -> float:
        coefs = self.slots[0, self.coefs_from(frozen_layers)]
        return 0.5 * alpha * float(np.einsum("i,i", coefs, coefs, dtype=np.float64))


def _in_bands(function: Callable[[int, Floats], object], matrix: Floats) -> None:
    """Number the bands of rows by the shape alone, and give each to some thread."""
    if matrix.size <= LARGE:
        function(0, matrix)
    else:
        parallel_map(lambda item: function(*item), enumerate(_bands(matrix, 2**20)))


def _unpadded(view: Floats) -> Floats:
    array = empty_floats(view.shape)
    array[...] = view
    return array


def is_finite(values: Floats) -> bool:
    """These two stop at NaN, need no copy, and start much quicker than `max` and `min` do."""
    return math.isfinite(values[values.argmax()]) and math.isfinite(values[values.argmin()])


def norms_of(arrays: Mapping[str, Any]) -> list[Any]:
    """BatchNorm's arrays, as `Network` takes them."""
    return [arrays.get(name, ()) for name in NORMS] if "bn_scales_" in arrays else []


def check_shapes(views: Arrays, stored: Mapping[str, Any]) -> None:
    """Of arrays that the user may have changed."""
    for name, group in views.items():
        shapes, found = [view.shape for view in group], [np.shape(a) for a in stored.get(name, ())]
        if found != shapes:
            raise ValueError(
                f"{name} has shapes {found}, but the data, hidden_layer_sizes and batch_norm call "
                f"for {shapes}. To start afresh, call fit without warm_start."
            )


def load(views: Arrays, stored: Mapping[str, Any]) -> None:
    check_shapes(views, stored)
    for name, group in views.items():
        for view, array in zip(group, stored[name], strict=True):
            view[...] = array


def initialize(
    arrays: Arrays, settings: Settings, rng: np.random.RandomState, any_draws: bool = False
) -> None:
    """With `any_draws`, a large layer takes quicker ones than scikit-learn's, of the same law."""
    draw = getattr(init, settings.init) if isinstance(settings.init, str) else settings.init
    for coefs, intercepts in zip(arrays["coefs_"], arrays["intercepts_"], strict=True):
        bound = (settings.activation.init_gain / sum(coefs.shape)) ** 0.5
        if draw is None and any_draws and coefs.size > LARGE:
            _in_bands(partial(_fill_uniform, bound, rng.randint(2**31, size=4)), coefs)
            intercepts[...] = rng.uniform(-bound, bound, intercepts.shape)
        elif draw is None:  # scikit-learn's draws, in its order; as float64, a few stay in cache
            for rows in (*_bands(coefs, 2**14), intercepts):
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


def _bands(matrix: Floats, size: int) -> list[Floats]:
    """Rows, about `size` values at a time."""
    height = max(1, size // matrix.shape[1])
    return [matrix[top : top + height] for top in range(0, len(matrix), height)]
