from collections.abc import Sequence

from numpy.typing import DTypeLike

from fastnn._common.arrays import Array

BATCH_NORM_EPS: float

def link_of(loss: str) -> str: ...
def stride_for(columns: int) -> int: ...

class NetworkView:
    def __init__(
        self,
        coefs: Sequence[Array],
        intercepts: Sequence[Array],
        norms: Sequence[Sequence[Array]],
        activation: str,
        loss: str | None,
        loss_parameters: Array | None = None,
        dropout: Sequence[float] = (),
        frozen: int = 0,
        dtype: DTypeLike | None = None,
        mixed: bool = False,
    ) -> None: ...
