from collections.abc import Callable
from typing import Any

from fastnn._common.arrays import Array, Floats

class Dataset:
    def __init__(
        self,
        X: Any,
        targets: Array | Callable[[Array, Floats], tuple[Array, Array]] | None = None,
        weights: Floats | None = None,
        divisor: float = 1,
        offset: Array | None = None,
        factor: Array | None = None,
        limit: float = ...,
    ) -> None: ...
    def __len__(self) -> int: ...

def copy_rows(X: Array, order: Array | None, out: Floats) -> Floats: ...
