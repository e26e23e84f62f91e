from typing import Any

from fastnn._arrays import Array
from fastnn._core.dataset import Dataset
from fastnn._core.network import Network

OUTPUTS: tuple[str, ...]

class Overflow(ValueError): ...

def predict(
    network: Network,
    data: Dataset,
    output: str,
    order: Array | None = None,
    with_losses: bool = False,
) -> Any: ...
