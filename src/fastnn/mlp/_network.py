"""A fitted network, as the one value that training, prediction and export all read.

Its layers are in standardised units: they map x' = (x - offset) * factor to y', likewise. Users see
`coefs_` and `intercepts_` in raw units, with the scaling folded into the first and the last layer:

    first layer    W = x_factor W'        b = b' - (x_offset x_factor) @ W'
    last layer     W = W' / y_factor      b = b' / y_factor + y_offset
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastnn._common.arrays import Array
from fastnn._core.nn.network import BATCH_NORM_EPS, NetworkView
from fastnn.mlp._scaling import Scaling, Units

Arrays = dict[str, list[Array]]  # by attribute name, then by layer

LAYERS = ("coefs_", "intercepts_")
NORMS = ("bn_scales_", "bn_offsets_", "bn_means_", "bn_variances_")
TRAINED = (*LAYERS, *NORMS[:2])
ARRAYS = (*LAYERS, *NORMS)


class Network(NamedTuple):
    arrays: Arrays  # Users can replace any of them, so each use checks their shapes.
    scaling: Scaling = Scaling()

    def view(
        self, activation: str, loss: str | None, dtype: DTypeLike, depth: int | None = None
    ) -> NetworkView:
        """For the core to predict with. With `depth` and no loss, so many hidden layers alone."""
        arrays = self.arrays
        if depth is not None:
            arrays = {name: group[:depth] for name, group in arrays.items()}
        coefs, intercepts = arrays.get("coefs_", ()), arrays.get("intercepts_", ())
        return NetworkView(coefs, intercepts, norms_of(arrays), activation, loss, dtype=dtype)

    def raw_coefs(self, link: str) -> list[Array]:
        """A layer that the scaling is folded into is a new float64 array."""
        coefs, x, y = list(self.arrays["coefs_"]), self.scaling.x, self._output_units(link)
        if x.factor is not None:
            coefs[0] = coefs[0] * x.factor[:, None]
        if y.factor is not None:
            coefs[-1] = coefs[-1] / y.factor
        return coefs

    def raw_intercepts(self, link: str) -> list[Array]:
        intercepts, y = list(self.arrays["intercepts_"]), self._output_units(link)
        if self.scaling.x.factor is not None:
            intercepts[0] = intercepts[0] - self._shift(self.arrays["coefs_"][0])
        if y.factor is not None:
            intercepts[-1] = intercepts[-1] / y.factor
        if y.offset is not None:
            intercepts[-1] = intercepts[-1] + y.offset
        return intercepts

    def with_raw_layers(
        self, coefs: Sequence[Any], intercepts: Sequence[Any], link: str
    ) -> "Network":
        """With these weights, in this scaling.

        Unfolded layers stay float64 until they are trained. So with a large offset, new `coefs_`
        lose no digits while they wait for their `intercepts_`.
        """
        coefs, intercepts = [np.array(w) for w in coefs], [np.array(b) for b in intercepts]
        x, y = self.scaling.x, self._output_units(link)
        self._check_fit(coefs, intercepts)
        if y.offset is not None:
            intercepts[-1] = intercepts[-1] - y.offset
        if y.factor is not None:
            coefs[-1] = coefs[-1] * y.factor
            intercepts[-1] = intercepts[-1] * y.factor
        if x.factor is not None:
            coefs[0] = coefs[0] / x.factor[:, None]
            intercepts[0] = intercepts[0] + self._shift(coefs[0])
        return self._replace(arrays=self.arrays | {"coefs_": coefs, "intercepts_": intercepts})

    def without_batch_norm(self, dtype: DTypeLike) -> "Network":
        """The same function, in new arrays. Each layer takes in its BatchNorm."""
        coefs, intercepts = ([np.asarray(a, float) for a in self.arrays[name]] for name in LAYERS)
        norms = zip(*norms_of(self.arrays), strict=True)
        for i, (scale, offset, mean, variance) in enumerate(norms):
            gain = scale / np.sqrt(np.asarray(variance, float) + BATCH_NORM_EPS)
            coefs[i] = coefs[i] * gain
            intercepts[i] = (intercepts[i] - mean) * gain + offset
        groups = zip(LAYERS, (coefs, intercepts), strict=True)
        return self._replace(arrays={n: [a.astype(dtype) for a in group] for n, group in groups})

    def _output_units(self, link: str) -> Units:
        """Of the last layer's sums. A log link makes an offset of y's factor."""
        y = self.scaling.y
        return Units(-np.log(y.factor)) if link == "exp" and y.factor is not None else y

    def _shift(self, first_coefs: Array) -> Array:
        x = self.scaling.x
        if x.offset is None:
            return np.zeros(np.shape(first_coefs)[1])
        return np.einsum("i,ij->j", x.offset * x.factor, first_coefs)

    def _check_fit(self, coefs: list[Array], intercepts: list[Array]) -> None:
        """The first and the last layer must each be whole, and as wide as their scaling."""
        x, y = self.scaling.x.factor, self.scaling.y.factor
        fits = bool(coefs and intercepts)
        if fits and x is not None:
            fits = coefs[0].shape == (*x.shape, *intercepts[0].shape)
        if fits and y is not None:
            fits = coefs[-1].shape[1:] == intercepts[-1].shape == y.shape
        if not fits:
            raise ValueError(
                f"coefs_ of shapes {[w.shape for w in coefs]} and intercepts_ of shapes "
                f"{[b.shape for b in intercepts]} do not fit this model's scaling. For a network "
                "of another shape, use from_weights."
            )


def norms_of(arrays: Mapping[str, Any]) -> list[Any]:
    """BatchNorm's arrays, as the core takes them."""
    return [arrays.get(name, ()) for name in NORMS] if "bn_scales_" in arrays else []
