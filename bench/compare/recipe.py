"""A network and its training, described once for every contender."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

MOMENTUM = 0.9  # Nesterov's, which is scikit-learn's default


@dataclass(frozen=True)
class Recipe:
    widths: tuple[int, ...]  # from inputs to classes, or to a regression's one output
    batch_size: int
    batch_norm: bool = False
    dropout: float = 0.0
    activation: str = "relu"
    solver: str = "sgd"
    rate: float = 0.01
    l2: float = 1e-5

    def __str__(self) -> str:
        layers = "-".join(map(str, self.widths))
        kind = " BN" * self.batch_norm + f" {self.activation}" * (self.activation != "relu")
        return f"{layers}{kind}, batch {self.batch_size}"

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return list(pairwise(self.widths))

    @property
    def flops_per_row(self) -> int:
        """Three dense products a layer, less the first layer's input gradient."""
        weights = [fan_in * fan_out for fan_in, fan_out in self.shapes]
        return 2 * (3 * sum(weights) - weights[0])

    def sklearn_parameters(self) -> dict[str, Any]:
        return {
            "hidden_layer_sizes": self.widths[1:-1],
            "activation": self.activation,
            "solver": self.solver,
            "batch_size": self.batch_size,
            "learning_rate_init": self.rate,
            "momentum": MOMENTUM,
            "alpha": self.l2 * self.batch_size,
            "random_state": 0,
        }

    def fastnn_parameters(self) -> dict[str, Any]:
        return self.sklearn_parameters() | {"batch_norm": self.batch_norm, "dropout": self.dropout}
