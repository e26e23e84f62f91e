from fastnn._common.arrays import Floats

def dropout(x: Floats, out: Floats, p: float, key: int) -> None: ...
def step(
    param: Floats,
    grad: Floats,
    first: Floats,
    second: Floats,
    rule: str,
    number: float,
    lr: float,
    l2: float,
    beta_1: float,
    beta_2: float = 0,
    eps: float = 0,
) -> None: ...
