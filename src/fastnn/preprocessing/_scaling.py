"""The units in which an MLP trains, as a value that it stores. _units.py has the rule for them.

The network trains on x' = (x - x_offset) / x_scale and y' = (y - y_offset) / y_scale. Between calls
that is folded into its first and last layers, so that they map raw x to raw y.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastnn._arrays import Array
from fastnn.preprocessing._moments import Moments
from fastnn.preprocessing._units import CONSTANT_TARGET, Units

# Offsets, in scales, past which float32 loses too many digits ...
FLOAT32_OFFSET = 32  # ... to sum in
FLOAT32_RESULT_OFFSET = 10_000  # ... to hold a prediction
STORED_NAMES = ("x_offset", "x_scale", "y_offset", "y_scale")


@dataclass(frozen=True, eq=False)
class Scaling:
    x: Units = Units()
    y: Units = Units()  # under a log link it has no offset

    @cached_property
    def x_factors(self) -> Array | None:
        """What the core multiplies by, as it reads each row."""
        return None if self.x.scale is None else 1 / self.x.scale

    def of_outputs(self, link: str) -> Units:
        """From the last layer's outputs to raw ones. A log link makes an offset of the scale."""
        return Units(np.log(self.y.scale)) if link == "exp" and self.y.scale is not None else self.y

    def check(self, n_features: int, n_outputs: int) -> None:
        """Refuse stored parts that are not whole."""
        for units, size in (self.x, n_features), (self.y, n_outputs):
            parts = [part for part in units if part is not None]
            is_whole = all(np.shape(a) == (size,) and np.asarray(a).dtype == float for a in parts)
            if not (is_whole and (units.scale is None or (units.scale > 0).all())):
                raise ValueError(
                    "The model's standardisation does not fit this data. To start afresh, call fit "
                    "without warm_start."
                )

    def attributes(self) -> dict[str, Any]:
        x, y = _largest_offset(self.x, np.inf), _largest_offset(self.y, 0.5 / CONSTANT_TARGET)
        names = ("X",) * (self.x.scale is not None) + ("y",) * (self.y.scale is not None)
        return {
            "standardized_": names,
            "_scaling": dict(zip(STORED_NAMES, (*self.x, *self.y), strict=True)),
            "_needs_float64": max(x, y) > FLOAT32_OFFSET,
            "_needs_float64_results": y > FLOAT32_RESULT_OFFSET,
        }


class Totals(NamedTuple):
    """What a first call needs to know of its training rows. Those of several blocks merge."""

    n_rows: int  # whose weight is not 0
    weight: float
    moments: dict[str, Moments]  # of "X" and "y". Empty if they have not been computed.

    def merge(self, other: "Totals") -> "Totals":
        moments = {name: own.merge(other.moments[name]) for name, own in self.moments.items()}
        return Totals(self.n_rows + other.n_rows, self.weight + other.weight, moments)


def scaling_of(attributes: Mapping[str, Any]) -> Scaling:
    """Weights that were set by hand have none, and go on in raw units."""
    stored = attributes.get("_scaling")
    parts = [stored.get(name) if isinstance(stored, dict) else None for name in STORED_NAMES]
    return Scaling(Units(*parts[:2]), Units(*parts[2:]))


def _largest_offset(units: Units, ignored_from: float) -> float:
    """In scales. A constant target's is huge, but it has no digits to lose."""
    if units.offset is None or units.scale is None:
        return 0
    offsets = np.abs(units.offset) / units.scale
    return float(offsets.max(initial=0, where=offsets < ignored_from))
