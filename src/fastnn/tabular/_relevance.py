"""How much each column of a table tells about the target, by analysis of variance."""

from itertools import chain

import numpy as np
from scipy import stats

from fastnn._common.arrays import Array
from fastnn._common.blas import one_blas_thread
from fastnn.tabular._held_out import Split
from fastnn.tabular._whitening import moments, standardized

MOST_CLASSES = 8  # So many of the commonest classes stand for the target.
CLIPPED_SHARE = 0.005  # of a numeric target, at each end
BINS = 8  # A number is screened as so many groups.
FALSE_DISCOVERIES = 0.05  # the share of the kept columns that may be noise
NOISE_DEVIATIONS = 4  # The dropped columns together may be so far above noise.
LARGEST_FACTOR = 4  # of a product, in standard deviations
LEAST_SQUARES = 1e-9  # within the groups, which keeps an F ratio finite
LEAST_PRIOR = 1e-3  # rows
MOST_PAIR_WORK = 2 * 10**11  # multiplications
PAIR_BLOCK = 512  # columns
CONVINCING = 2.5  # standard errors
NEGLIGIBLE = 1e-3  # of the target's variance
NEIGHBOURS = 4  # A smooth effect gives so many consecutive values about the same mean.


def standard_targets(y: Array, rows: Array) -> Array:
    """Return standardised targets, with zeros outside `rows`.

    Numbers are clipped, so that no outlier dwarfs the rest. Classes become an indicator for each
    of the commonest, or of two classes for one.
    """
    if y.ndim == 1:
        counts = np.bincount(y[rows])
        n_indicators = 1 if len(counts) == 2 else MOST_CLASSES
        common = np.argsort(-counts, kind="stable")[:n_indicators]
        values = y[rows, None] == common
    else:
        low, high = np.quantile(y[rows], [CLIPPED_SHARE, 1 - CLIPPED_SHARE], axis=0)
        values = y[rows].clip(low, high)
    targets = np.zeros((len(y), values.shape[1]), order="F")
    targets[rows] = standardized(values, *moments(values))
    return targets


def group_sums(groups: Array, targets: Array, n_groups: int = 0) -> tuple[Array, Array]:
    """Return each group's rows, of shape (groups, 1), and its sum of each target."""
    sums = [np.bincount(groups, target, n_groups) for target in targets.T]
    return np.bincount(groups, minlength=n_groups)[:, None], np.transpose(sums)


def variances(groups: Array, targets: Array) -> tuple[float, float, int]:
    """Return the mean squares between and within the groups, and how many groups there are."""
    counts, sums = group_sums(groups, targets)
    n_groups = int(np.count_nonzero(counts))
    explained = (sums**2 / np.maximum(counts, 1)).sum()
    rest = max(np.square(targets).sum() - explained, LEAST_SQUARES)
    between = explained / max(n_groups - 1, 1)
    within = rest / max(len(groups) - n_groups, 1)
    return between, within, n_groups


def prior_rows(groups: Array, targets: Array) -> float:
    """Empirical Bayes: the variance within categories, over that of their true means."""
    between, within, n_groups = variances(groups, targets)
    of_means = (between - within) * (n_groups - 1) / len(groups)
    return max(within / of_means, LEAST_PRIOR) if of_means > 0 else np.inf


def category_means(groups: Array, targets: Array, rows: Array, prior: float) -> Array:
    """Return each group's mean target among `rows`, as if `prior` more rows had a target of 0."""
    counts, sums = group_sums(groups[rows], targets[rows], groups.max() + 1)
    return sums / (counts + prior)


def means_predict(groups: Array, targets: Array, folds: list[Split]) -> bool:
    """Whether the groups' mean targets predict those of held-out rows.

    Each group's evidence is the sum over its held-out rows of mean * target, which is 0 on average
    if the groups tell nothing. Their total has to be large beside their spread, which one or two
    groups alone cannot achieve.
    """
    evidence, n_held = np.zeros(groups.max() + 1), 0
    for train, test in folds:
        predicted = category_means(groups, targets, train, prior=1)[groups[test]]
        products = (predicted * targets[test]).mean(axis=1)
        evidence += np.bincount(groups[test], products, len(evidence))
        n_held += len(test)
    standard_error = np.hypot.reduce(evidence)
    return evidence.sum() > max(CONVINCING * standard_error, NEGLIGIBLE * n_held)


def is_code(column: Array, targets: Array, rows: Array, folds: list[Split]) -> bool:
    """Whether a number's values predict what a smooth curve through its neighbours cannot."""
    known = rows[np.isfinite(column[rows])]
    groups, rest = np.zeros(len(column), np.intp), np.zeros_like(targets)
    groups[known] = np.unique(column[known], return_inverse=True)[1]
    counts, sums = group_sums(groups[known] // NEIGHBOURS, np.c_[column, targets][known])
    knots, *heights = (sums / counts).T  # of the curve: the mean number, and each mean target
    for k, height in enumerate(heights):
        rest[known, k] = targets[known, k] - np.interp(column[known], knots, height)
    return means_predict(groups, rest, folds)


def relevant_columns(numbers: Array, groups: list[Array], targets: Array) -> Array:
    """Return which numbers, and then which categories, are to be kept.

    Those with a significant effect stay. The others go only if all of them together are no
    better than noise, since many weak columns can add up to a strong signal.
    """
    z = standardized(numbers, *moments(numbers)).clip(-LARGEST_FACTOR, LARGEST_FACTOR)
    tests = [variances(each, targets) for each in chain(map(_bins, numbers.T), groups)]
    between, within, n_groups = np.transpose(tests)
    k = max(targets.shape[1] - 1, 1)  # The classes' indicators add up to 1.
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
    first, last = edges.searchsorted(column), edges.searchsorted(column, "right")
    return (first + last + 1) // 2


def _in_a_product(z: Array, targets: Array) -> Array:
    """Which columns matter as one of a pair, where neither may have an effect alone.

    For a target t, the score of columns i and j is Σ t zᵢ zⱼ / √Σ (t zᵢ zⱼ)², which noise makes
    standard normal at most.
    """
    n_rows, width = z.shape
    found = np.zeros(width, bool)
    n_affordable = MOST_PAIR_WORK // max(n_rows * width**2, 1)
    tried = targets.T[:n_affordable].astype(np.float32)
    limit = stats.norm.isf(FALSE_DISCOVERIES / max(len(tried) * width**2, 1))
    squares = np.square(z)
    with one_blas_thread():  # so that results do not depend on the thread count
        for target in tried:
            for start in range(0, width, PAIR_BLOCK):
                left = z[:, start : start + PAIR_BLOCK].T * target
                spread = np.sqrt(np.square(left) @ squares[:, start:])
                pairs = np.abs(left @ z[:, start:]) > limit * spread
                found[start + np.concatenate(pairs.nonzero())] = True
    return found
