"""Whether products in float32, or of data rounded to 16 bits, were accurate enough.

A scatter matrix's diagonal is known exactly from the moments, so its errors can be measured. They
are relative to the columns' squares, however much of those cancels along an axis. An axis's
*cancellation* is the sum of squares that it would have with uncorrelated columns, over its own.
"""

import numpy as np

from fastnn._common.arrays import Array
from fastnn._core.gemm.gemm import matmul
from fastnn._core.stats.axes import uncorrelated_squares
from fastnn._core.stats.products import ROUNDING_SHARE
from fastnn.preprocessing._decomposition.eigen import FLOAT32_REST, probes_for
from fastnn.preprocessing._decomposition.products import left_product
from fastnn.preprocessing._decomposition.spectrum import Spectrum
from fastnn.preprocessing._moments import Moments

MOST_ERROR = 7e-4  # of the promised 1e-3; the eigensolver and `transform` have the rest
MOST_REST_ERROR = 1e-2  # of the variance that is left out, by an estimate that is far too large
LEAST_FLOAT32_ERROR = 1e-8  # typical, of a long sum
DEVIATIONS = 4  # of the largest error from 0, in typical errors
RANDOM_NORM = 1.5  # of a random m × m matrix, in √m typical errors of its diagonal
CLUSTER_WIDTH = 2e-3  # relative. Errors mix the axes whose variances lie this close
MOST_GRAM_ERROR = 4e-5  # of a row of the whitened covariance. It also bends the axes out of square


class ScatterErrors:
    """What the errors of a scatter matrix do to its spectrum."""

    def __init__(self, scatter: Array, spectrum: Spectrum, moments: Moments) -> None:
        """`scatter` has only the columns that vary."""
        self._spectrum, self._moments = spectrum, moments
        errors = np.abs(scatter.diagonal() / moments.squares[moments.squares > 0] - 1)
        self._side = len(errors)
        self._typical = np.sqrt(np.mean(errors**2))
        self._largest = errors.max()
        self._uncancelled = uncorrelated_squares(spectrum.axes, moments.squares)
        self._cancellation = self._uncancelled / spectrum.squares

    def allow_float32(self) -> bool:
        """Rounding a sum gives each entry an error of its own, which cancellation magnifies."""
        typical = max(self._typical, LEAST_FLOAT32_ERROR)
        error = max(2 * self._largest, (DEVIATIONS + np.sqrt(self._side) / 8) * typical)
        return self._allow(error * self._cancellation, error)

    def allow_rounding(self) -> bool:
        """Rounding X adds noise E to it, and so XᵀE + EᵀX + EᵀE to the matrix.

        Along an axis X cancels but E does not, so the first two terms grow only as the root of the
        cancellation. Over m axes of one variance they are a random matrix, whose norm grows as √m.
        """
        typical = max(self._typical, np.sqrt(ROUNDING_SHARE / self._moments.rows))
        deviations = DEVIATIONS + RANDOM_NORM * np.sqrt(self._cluster_sizes())
        errors = np.maximum(2 * self._largest, deviations * typical)
        crossed = errors * np.sqrt(np.maximum(self._cancellation, 1))
        return self._allow(crossed + ROUNDING_SHARE * self._cancellation, DEVIATIONS * typical)

    def may_allow_float32(self) -> bool:
        """Whether float32 products would do, if their errors were as small as they can be."""
        return self._allow(DEVIATIONS * LEAST_FLOAT32_ERROR * self._cancellation, 0)

    def _cluster_sizes(self) -> Array:
        """Count the variances close to each. Those left out may all be close to the last."""
        logs = -np.log(self._spectrum.squares)
        starts = np.searchsorted(logs, logs - CLUSTER_WIDTH)
        stops = np.searchsorted(logs, logs + CLUSTER_WIDTH)
        return np.where(stops == len(logs), self._side, stops) - starts

    def _allow(self, axis_errors: Array, entry_error: float) -> bool:
        spectrum, moments = self._spectrum, self._moments
        if len(spectrum.axes) < min(spectrum.wanted, moments.rows - 1, self._side):
            return False
        if (axis_errors > MOST_ERROR).any():
            return False
        rest_error = entry_error * (moments.squares.sum() - self._uncancelled.sum())
        return spectrum.wanted >= self._side or rest_error < MOST_REST_ERROR * spectrum.rest


def gram_allows_float32(spectrum: Spectrum, moments: Moments) -> bool:
    """Whether float32 axes V, from the eigenvectors U of a Gram matrix, whiten X.

    For singular values S, V = S⁻¹ Uᵀ X. The whitened scores X Vᵀ S⁻¹ should be U, so S V Vᵀ S⁻¹
    should be the identity. A few random vectors test that.
    """
    is_all = spectrum.wanted >= moments.rows - 1
    if not is_all and spectrum.rest < FLOAT32_REST * moments.squares.sum():
        return False
    probes = probes_for(len(spectrum.axes))
    sizes = np.sqrt(spectrum.squares / spectrum.squares[0])[:, None]
    weights = np.ascontiguousarray((probes / sizes).T, np.float32)
    directions = left_product(spectrum.axes, np.zeros(len(moments.mean)), weights)
    overlaps = matmul(spectrum.axes, directions.T.copy(), skip_zeros=False)
    return bool(np.abs(sizes * overlaps - probes).max() < MOST_GRAM_ERROR)
