from typing import TypeAlias

from fastnn._common.arrays import Array

TELLING_ROWS: int
NEAR_UNIT: float
CONSTANT_TARGET: float
_Units: TypeAlias = tuple[Array | None, Array] | None

def constant_columns(summary: Array) -> Array: ...
def input_units(
    summary: Array, *, is_stream: bool, is_sparse: bool, may_leave: bool, uses_range: bool = True
) -> _Units: ...
def plain_units(summary: Array, *, is_sparse: bool) -> _Units: ...
def target_units(
    summary: Array, *, is_stream: bool, has_log_link: bool, may_leave: bool
) -> _Units: ...
def summary_with(
    summary: Array, X: Array, weights: Array | None, tames: bool
) -> tuple[Array, float]: ...
