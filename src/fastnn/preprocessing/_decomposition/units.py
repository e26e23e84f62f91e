"""From the axes of columns scaled to unit length back to those of the columns as they are."""

import numpy as np

from fastnn._common.arrays import Array
from fastnn._core.stats.axes import uncorrelated_squares
from fastnn.preprocessing._decomposition.eigen import (
    RESOLVED,
    graded_singular_pairs,
    singular_pairs,
)

NULL = 5e-13  # of the largest eigenvalue, with columns scaled to unit length
# A null direction within this factor of the weakest real one mixes with it, so it is dropped later.
MIXING = 1e-4
# A column is used up when less of its length is left than both of these:
USED_UP = 3e-7
USED_UP_SHARE = 1e-3  # of the weakest direction's length


def in_units(scaled_squares: Array, scaled_axes: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the squares and axes of columns of these lengths, without the null directions."""
    null = NULL * scaled_squares[0]
    weakest = scaled_squares[scaled_squares > null][-1]
    least_kept = np.clip(MIXING * weakest, MIXING * null, null)
    rank = np.count_nonzero(scaled_squares > least_kept)
    factor = np.sqrt(scaled_squares[:rank, None]) * scaled_axes[:rank]
    values, axes = singular_pairs(factor * lengths)
    if values[-1] < RESOLVED * values[0]:
        tolerance = min(USED_UP_SHARE * weakest**0.5, USED_UP)
        factor, pivots = _pivoted_r_factor(factor, lengths, tolerance)
        values, axes = graded_singular_pairs(factor * lengths, pivots)
    is_real = values**2 > null * uncorrelated_squares(np.ascontiguousarray(axes), lengths**2)
    return values[is_real] ** 2, axes[is_real]


def _pivoted_r_factor(factor: Array, lengths: Array, tolerance: float) -> tuple[Array, Array]:
    """Return R and the pivots of a QR that takes long columns first, and clears those used up.

    The rounding left in the duplicate of a long column would otherwise outweigh a short column.
    """
    rest, rows, pivots = factor.copy(), [], []
    for _ in range(len(factor)):
        norms = np.sqrt(np.einsum("ij,ij->j", rest, rest))
        is_used_up = norms < tolerance
        rest[:, is_used_up] = 0
        norms[is_used_up] = 0
        if not norms.any():
            break
        pivot = np.argmax(norms * lengths)
        direction = rest[:, pivot] / norms[pivot]
        rows.append(np.einsum("i,ij->j", direction, rest))
        pivots.append(pivot)
        rest -= np.outer(direction, rows[-1])
    return np.array(rows), np.array(pivots)
