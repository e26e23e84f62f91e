"""How much each column of a table tells about the target, by analysis of variance."""

from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import stats

from fastnn._arrays import Array
from fastnn._blas import one_blas_thread
from fastnn.tabular._whitening import moments, standardized

MOST_CLASSES = 8  # the commonest, which stand for the target
TAIL = 0.005  # of a numeric target at each end, which is clipped
BINS = 8
FALSE_DISCOVERIES = 0.05
NOISE_DEVIATIONS = 4
MOST_PAIR_WORK = 2 * 10**11  # multiplications
PAIR_BLOCK = 512  # columns


def class_targets(numbers: Array) -> Array:
    """Return a standardised indicator for each of the commonest classes; of two, for one."""
    counts = np.bincount(numbers)
    common = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else MOST_CLASSES]
    return _standard(numbers[:, None] == common)


def number_targets(y: Array) -> Array:
    """Return the targets, standardised, with no outlier to dwarf the rest."""
    y = y.reshape(len(y), -1)
    return _standard(y.clip(*np.quantile(y, [TAIL, 1 - TAIL], axis=0)))


def _standard(targets: Array) -> Array:
    return np.asfortranarray(standardized(targets, *moments(targets)), np.float64)


def group_sums(groups: Array, targets: Array, n_groups: int = 0) -> tuple[Array, Array]:
    """Return each group's rows, of shape (groups, 1), and its sum of each target."""
    sums = [np.bincount(groups, target, n_groups) for target in targets.T]
    return np.bincount(groups, minlength=n_groups)[:, None], np.transpose(sums)


class Variances(NamedTuple):
    """A one-way analysis of variance, summed over centred targets."""

    between: float  # the mean square between the groups
    within: float
    n_groups: int


def variances(groups: Array, targets: Array) -> Variances:
    counts, sums = group_sums(groups, targets)
    n_groups = int(np.count_nonzero(counts))
    explained = (sums**2 / np.maximum(counts, 1)).sum()
    rest = max(np.square(targets).sum() - explained, 1e-9)
    return Variances(
        explained / max(n_groups - 1, 1), rest / max(len(groups) - n_groups, 1), n_groups
    )


def relevant_columns(numbers: Array, groups: list[Array], targets: Array) -> Array:
    """Return which numbers, and then which categories, are to be kept.

    Those with a significant effect stay. The others go only if all of them together are no
    better than noise, since many weak columns can add up to a strong signal.
    """
    z = standardized(numbers, *moments(numbers)).clip(-4, 4)
    tests = [variances(each, targets) for each in chain(map(_bins, numbers.T), groups)]
    between, within, n_groups = np.transpose(tests)
    k = max(targets.shape[1] - 1, 1)  # the classes' indicators add up to 1
    ratios, freedom = between / within, k * (n_groups - 1)
    chances = stats.f.sf(ratios, freedom, k * (len(targets) - n_groups))  # NaN for a constant
    kept = stats.false_discovery_control(np.nan_to_num(chances, nan=1)) < FALSE_DISCOVERIES
    kept[: z.shape[1]] |= _in_a_product(z, targets)
    # Noise gives each F ratio a mean of about 1 and a variance of 2 / freedom.
    rest = ~kept & ~np.isnan(chances)
    scores = (ratios[rest] - 1) * np.sqrt(freedom[rest] / 2)
    is_noise = scores.sum() <= NOISE_DEVIATIONS * np.sqrt(len(scores))
    return kept if kept.any() and is_noise else np.ones_like(kept)


def _bins(column: Array) -> Array:
    """Each value's quantile bin: for a value that fills several, the middle one. NaN comes last."""
    ordered = np.sort(column)
    n_known = ordered.searchsorted(np.nan)
    edges = np.append(ordered[np.arange(1, BINS) * n_known // BINS], np.inf)
    return (edges.searchsorted(column) + edges.searchsorted(column, "right") + 1) // 2


def _in_a_product(z: Array, targets: Array) -> Array:
    """Which columns matter as one of a pair, where neither may have an effect alone.

    For a target t, the score of columns i and j is Σ t zᵢ zⱼ / √Σ (t zᵢ zⱼ)², which noise makes
    standard normal at most.
    """
    n_rows, width = z.shape
    found = np.zeros(width, bool)
    tried = targets.T[: MOST_PAIR_WORK // max(n_rows * width**2, 1)].astype(np.float32)
    limit = stats.norm.isf(FALSE_DISCOVERIES / max(len(tried) * width**2, 1))
    squares = np.square(z)
    with one_blas_thread():  # for the same bits at any thread count
        for target in tried:
            for start in range(0, width, PAIR_BLOCK):
                left = z[:, start : start + PAIR_BLOCK].T * target
                spread = np.sqrt(np.square(left) @ squares[:, start:])
                pairs = np.abs(left @ z[:, start:]) > limit * spread
                found[start + np.concatenate(pairs.nonzero())] = True
    return found
