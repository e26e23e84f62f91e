from typing import Any

from fastnn._common.arrays import Array
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import Network

OUTPUTS: tuple[str, ...]

class Overflow(ValueError): ...

def predict(
    network: Network,
    data: Dataset,
    output: str,
    order: Array | None = None,
    with_losses: bool = False,
) -> Any: ...
