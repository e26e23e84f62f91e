from fastnn._common.arrays import Array, Floats

def forward(
    x: Floats,
    gamma: Floats,
    beta: Floats,
    running_mean: Floats | None,
    running_var: Floats | None,
    training: bool,
    momentum: float,
    eps: float,
    out: Floats,
) -> Array: ...
def backward(
    x: Floats, gamma: Floats, statistics: Array, training: bool, dy: Floats, out: Floats
) -> tuple[Floats, Floats]: ...
