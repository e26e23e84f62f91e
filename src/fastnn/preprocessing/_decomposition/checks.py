"""What the shape and the column moments say about X before any product is formed."""

from fastnn._common.arrays import Array, require_memory
from fastnn.preprocessing._decomposition.eigen import require_32_bit_sizes
from fastnn.preprocessing._decomposition.lanczos import IterationOptions
from fastnn.preprocessing._moments import NAN_MESSAGE, Matrix, Moments, moments_of

FAR_MEAN = 4  # standard deviations
FLOAT32_VARIANCES = 1e-24, 1e24  # whose sums of products stay clear of float32's limits


def complete_moments(X: Matrix) -> Moments:
    moments = moments_of(X)
    if moments.count.min() < moments.rows:
        raise ValueError(NAN_MESSAGE)
    moments.require_finite_squares()
    return moments


def has_float32_range(moments: Moments) -> bool:
    variances = moments.squares[moments.squares > 0] / moments.rows
    least, most = FLOAT32_VARIANCES
    return bool(least < variances.min(initial=1) and variances.max(initial=1) < most)


def require_problem_fits(
    shape: tuple[int, int], wanted: object, options: IterationOptions | None = None
) -> None:
    """Refuse a fit that is too large, before any pass over the data."""
    count = wanted if isinstance(wanted, int) else min(shape)
    require_memory(2 * 8.0 * count * shape[1], f"Finding {count:,} axes of {shape[1]:,} features")
    if options is None:
        require_square_fits(min(shape), "features" if shape[1] <= shape[0] else "rows")


def require_square_fits(side: int, items: str) -> None:
    require_memory(4 * 8.0 * side**2, f"Decomposing the products of {side:,} {items}")
    require_32_bit_sizes(side, side)


def is_far_from_zero(moments: Moments) -> Array:
    """Return which columns would lose digits if they were centred after a product."""
    return moments.rows * moments.mean**2 > FAR_MEAN**2 * moments.squares
