from fastnn._common.arrays import Array

def largest_pairs(
    reflectors: Array, diagonal: Array, off_diagonal: Array, factors: Array, count: int
) -> tuple[Array, Array] | None: ...
