from fastnn._common.arrays import Array, Floats

LARGEST: float

def encode(
    X: Array, centers: Array, scales: Array, flagged: Array, n_bins: Array, edges: Array
) -> Floats: ...
