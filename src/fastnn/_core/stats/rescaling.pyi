from fastnn._common.arrays import Array

def rescale(
    X: Array,
    out: Array,
    offset: Array,
    scale: Array,
    shift: Array,
    bounds: tuple[float, float, float] = ...,
    threaded: bool = True,
) -> tuple[bool, bool]: ...
def whitening_factors(variances: Array, eps: float, inverse: bool) -> Array: ...
