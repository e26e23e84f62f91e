"""The probabilistic model behind PCA, and the rank that it makes likeliest."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from fastnn._common.arrays import Array, require_memory
from fastnn.preprocessing._blocks import cache_blocks, centred
from fastnn.preprocessing._moments import Matrix
from fastnn.preprocessing._projection import require_finite

# A row counts as on a singular model's subspace within so many roundings of at least this size.
ROUNDINGS_OFF = 10
LEAST_RESOLUTION = 1e-6
LEAST_GAP = 1e-16  # relative; equal variances would give unbounded evidence


class Gaussian(NamedTuple):
    """The probabilistic model behind PCA (Tipping and Bishop, 1999)."""

    mean: Array
    axes: Array  # orthonormal rows
    variances: Array  # along them
    noise: float  # the variance in every other direction

    def matrix(self, power: int) -> Array:
        """Return the covariance to the power 1 or -1. A singular one gets its pseudo-inverse."""
        require_memory(8.0 * len(self.mean) ** 2, f"A matrix for {len(self.mean):,} features")
        values = np.append(self.variances, self.noise)
        np.power(values, power, out=values, where=values > 0)
        matrix = (self.axes.T * (values[:-1] - values[-1])) @ self.axes
        matrix.flat[:: len(matrix) + 1] += values[-1]
        return matrix

    def log_density(self, X: Matrix) -> Array:
        """A singular model has a density on its subspace, and gives -inf to rows off it."""
        axes, variances = self.axes[self.variances > 0], self.variances[self.variances > 0]
        others = len(self.mean) - len(axes)
        constant = np.log(2 * np.pi * variances).sum()
        if self.noise > 0:
            constant += others * np.log(2 * np.pi * self.noise)
        resolution = np.finfo(X.dtype).eps if X.dtype.kind == "f" else 0
        slack = (ROUNDINGS_OFF * float(max(resolution, LEAST_RESOLUTION))) ** 2
        distances = np.empty(X.shape[0])
        for rows in cache_blocks(*X.shape):
            require_finite(X[rows])
            block = centred(X[rows], self.mean)
            scores = block @ axes.T
            distances[rows] = np.square(scores) @ (1 / variances)
            if others:
                block -= scores @ axes
                beside = np.einsum("ij,ij->i", block, block)
                if self.noise > 0:
                    distances[rows] += beside / self.noise
                else:
                    size = np.square(scores).sum(axis=1) + variances.sum() + self.mean @ self.mean
                    distances[rows] += np.where(beside > slack * size, np.inf, 0)
        return -(distances + constant) / 2


def likeliest_rank(variances: Array, rows: int) -> int:
    """Return the rank in [1, width) with the most evidence, by Minka (2000), equation 30."""
    width, nonzero = len(variances), int(np.count_nonzero(variances))
    if nonzero < width or width == 1:
        return max(nonzero, 1)  # a model that leaves no noise has unbounded evidence
    variances = variances / variances[0]
    ranks = np.arange(1, width)
    logs = np.log(variances)
    noises = np.cumsum(variances[::-1])[::-1][1:] / (width - ranks)
    halves = (width - ranks + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
    fit = -rows / 2 * (np.cumsum(logs)[:-1] + (width - ranks) * np.log(noises))
    freedom = width * ranks - ranks * (ranks + 1) / 2
    curvature = np.empty(width - 1)
    gaps = 0.0  # over the pairs whose first member is kept

    def log_gaps(larger: Array, smaller: Array) -> Array:
        return np.log(np.maximum(larger - smaller, LEAST_GAP * larger))

    for last, noise in enumerate(noises):
        kept = slice(last + 1)
        gaps += log_gaps(variances[last], variances[last + 1 :]).sum()
        gaps += (log_gaps(variances[:last], variances[last]) - logs[:last] - logs[last]).sum()
        to_noise = log_gaps(variances[kept], noise) - logs[kept] - np.log(noise)
        curvature[last] = gaps + (width - last - 1) * to_noise.sum()
    evidence = prior + fit + (freedom + ranks) / 2 * np.log(2 * np.pi / rows) - curvature / 2
    return int(ranks[evidence.argmax()])
