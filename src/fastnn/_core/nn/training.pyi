from typing import NamedTuple

from fastnn._common.arrays import Array, Floats
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import NetworkView

BLOCK_ROWS: int

def count_state_slots(rule: str) -> int: ...

class Optimizer(NamedTuple):
    rule: str
    rate: float
    beta_1: float = 0
    beta_2: float = 0
    epsilon: float = 0
    alpha: float = 0
    input_l1: float = 0
    weight_decay: float = 0
    lock_free: bool = False
    touched_only: bool = False

class Trainer:
    steps: tuple[int, int]
    def __init__(self, network: NetworkView, slots: Floats, key: int) -> None: ...
    def train(
        self, data: Dataset, order: Array | None, batch_size: int, optimizer: Optimizer
    ) -> tuple[float, float]: ...
    def gradient(self, data: Dataset, order: Array | None, clip: bool = False) -> float: ...
    def last_block(self, layer: int) -> tuple[Floats, Floats]: ...
