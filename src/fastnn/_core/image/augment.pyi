from typing import Any

from numpy.typing import NDArray

def in_range(images: NDArray[Any]) -> bool: ...
def apply(
    images: NDArray[Any],
    plan: list[dict[str, Any]],
    key: int,
    rows: NDArray[Any] | None,
    check: bool,
) -> NDArray[Any] | None: ...
