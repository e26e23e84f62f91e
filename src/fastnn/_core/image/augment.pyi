from collections.abc import Sequence

from fastnn._common.arrays import Array

def in_range(images: Array) -> bool: ...
def apply(
    images: Array, plan: Sequence[tuple], key: int, rows: Array | None, check: bool
) -> Array | None: ...
