"""One record for each hidden activation. Its formula is in _core/nn/activations.pxd."""

from typing import NamedTuple


class Activation(NamedTuple):
    name: str  # for users, and for the core
    init_gain: float = 6  # the default initial weights lie within ±√(gain / (fan_in + fan_out))


ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("relu"),
        Activation("identity"),
        Activation("logistic", init_gain=2),
        Activation("tanh"),
        Activation("leaky_relu"),
        Activation("gelu"),
        Activation("silu"),
    )
}
