"""The parameters of one call, checked. Training reads these, never the estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from fastnn._common.losses import Loss
from fastnn.augment import Transform

# Their formulas are in _core/nn/activations.pxd.
ACTIVATIONS = ("relu", "identity", "logistic", "tanh", "leaky_relu", "gelu", "silu")


@dataclass(slots=True)  # a named tuple's fields are slower to read
class Settings:
    hidden_layer_sizes: tuple[int, ...]
    activation: str
    loss: Loss
    batch_norm: bool
    dropout: tuple[float, ...]
    input_dropout: float
    init: str | Callable[..., Any] | None
    bias_init: float | None
    frozen_layers: int

    solver: str
    precision: str
    alpha: float
    input_l1: float
    weight_decay: float
    batch_size: int  # "full" is more rows than there can be
    warns_of_size: bool  # the user chose the number, and should hear if it is clipped
    shuffle: bool
    momentum: float
    nesterovs_momentum: bool
    beta_1: float
    beta_2: float
    epsilon: float

    learning_rate: str | Callable[[int], float]
    learning_rate_init: float | str
    power_t: float
    max_iter: int
    max_fun: int
    tol: float
    n_iter_no_change: float
    early_stopping: bool
    validation_fraction: float
    scoring: str | Callable[..., float] | None

    augment: Transform | None
    preprocess: Any
    standardize: bool | str
    verbose: int
    progress: bool | str
    normalizes: bool  # there is a BatchNorm layer
    whole_batches: bool  # the core cannot take a large batch in blocks
    incremental: bool  # one epoch that carries on from the last call, as `partial_fit` takes

    @property
    def dropout_rates(self) -> tuple[float, ...]:
        """The rate at each layer's input."""
        return self.input_dropout, *self.dropout

    @property
    def scales_targets(self) -> bool:
        """Whether `standardize` applies to y. A loss function gets it as it is."""
        return not (self.loss.classifies or self.loss.is_custom)

    def scales_inputs(self, divisor: int) -> bool:
        """Whether it applies to X. Under "auto", not to bytes that are divided down to [0, 1]."""
        return divisor == 1 or self.standardize != "auto"

    def digest(self, n_rows: int) -> str:
        """Tells one fit from another, in any process. So a function counts only by its type."""
        loss = ("classes",) if self.loss.classifies else (self.loss.name, self.loss.value)
        values = [
            getattr(self, name) for name in FIELDS if name not in ("verbose", "progress", "loss")
        ]
        return " ".join(
            str(value if isinstance(value, (str, Real, tuple, list)) else type(value).__name__)
            for value in (n_rows, *loss, *values)
        )


FIELDS = tuple(Settings.__annotations__)
