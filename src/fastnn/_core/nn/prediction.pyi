from typing import Any

from fastnn._common.arrays import Array
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import NetworkView

OUTPUTS: tuple[str, ...]

class Overflow(ValueError): ...

def predict(
    network: NetworkView,
    data: Dataset,
    output: str,
    order: Array | None = None,
    with_losses: bool = False,
) -> Any: ...
