from fastnn._arrays import Array

def scatter_times_vector(
    data: Array, indices: Array, indptr: Array, offset: Array | None, vector: Array, baseline: float
) -> tuple[Array, float]: ...
