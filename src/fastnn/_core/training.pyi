from fastnn._arrays import Array, Floats
from fastnn._core.dataset import Dataset
from fastnn._core.network import Network

RULES: tuple[str, ...]

class Trainer:
    steps: tuple[int, int]
    def __init__(self, network: Network, slots: Floats, key: int, input_l1: float = 0) -> None: ...
    def train(
        self,
        data: Dataset,
        order: Array | None,
        batch_size: int,
        rule: str,
        rate: float,
        alpha: float,
        decay: float = 0,
        square_decay: float = 0,
        epsilon: float = 0,
        lock_free: bool = False,
    ) -> tuple[float, float]: ...
    def gradient(self, data: Dataset, order: Array | None, clip: bool = False) -> float: ...
    def last_block(self, layer: int) -> tuple[Floats, Floats]: ...

def sums_gradient(batch_size: int, batch_norm: bool) -> bool: ...
