from fastnn._common.arrays import Array

def divide_by_ranges(
    X: Array,
    out: Array,
    offset: Array,
    scale: Array,
    shift: Array,
    bounds: tuple[float, float, float],
    ranges: Array,
) -> tuple[bool, bool] | None: ...
