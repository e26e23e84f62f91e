from fastnn._arrays import Floats

def dropout(x: Floats, out: Floats, p: float, key: int) -> None: ...
def momentum_step(
    param: Floats,
    grad: Floats,
    velocity: Floats,
    lr: float,
    momentum: float,
    l2: float,
    nesterov: bool,
) -> None: ...
def adam_step(
    param: Floats,
    grad: Floats,
    m: Floats,
    v: Floats,
    number: float,
    lr: float,
    beta_1: float,
    beta_2: float,
    eps: float,
    l2: float,
) -> None: ...
