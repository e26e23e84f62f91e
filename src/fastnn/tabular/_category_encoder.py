"""From the codes of categories to one-hot outputs and means of the target."""

from typing import Self

import numpy as np

from fastnn._arrays import Array, Floats
from fastnn._estimator import Estimator
from fastnn.tabular._relevance import group_sums, variances

FEW_CATEGORIES = 16  # a column with no more needs no means
FOLDS = 8
GAIN = 2  # of the means, which are in standard deviations of the target


class CategoryEncoder(Estimator):
    """Tables with an entry for each code of each column, the code -1 included.

    The entry of code c in column j is ``zeros_[j] + c``.

    Attributes
    ----------
    zeros_ : ndarray of shape (n_columns,)
        The entry of each column's code 0.
    outputs_ : ndarray of shape (n_entries,)
        Which of the `n_outputs_` one-hot outputs is 1, or -1 for none.
    mean_columns_ : ndarray of int
        The columns that also give their `means_`.
    means_ : ndarray of shape (n_entries, n_targets)
        Each target's mean in that category, shrunk towards the mean of all rows, which is 0.
    """

    def set_outputs(self, wanted: list[Array]) -> Self:
        """Give an output to each wanted code of each column, and no means to any."""
        self.zeros_ = np.cumsum([0, *(len(codes) + 1 for codes in wanted)])[:-1] + 1
        entries = np.concatenate([np.zeros(0, bool), *(np.append(False, each) for each in wanted)])
        self.n_outputs_ = int(entries.sum())
        self.outputs_ = np.where(entries, np.cumsum(entries) - 1, -1).astype(np.int32)
        self.mean_columns_ = np.zeros(0, np.intp)
        self.means_ = np.zeros((len(entries), 0), np.float32)
        return self

    def used_columns(self) -> Array:
        """Return the columns that have one-hot outputs or means."""
        with_outputs = self.zeros_.searchsorted(np.flatnonzero(self.outputs_ >= 0), "right") - 1
        return np.union1d(with_outputs, self.mean_columns_)

    def fit_means(self, codes: Array, targets: Array, folds: Array, used: Array) -> Floats:
        """Learn `means_`. Return them without each fold in turn, for that fold's rows to use.

        A mean that included a row's own target would look far better than it is on new rows.
        """
        sizes = np.diff(self.zeros_, append=len(self.outputs_) + 1)
        self.mean_columns_ = np.flatnonzero(used & (sizes - 1 > FEW_CATEGORIES))
        width = targets.shape[1] if len(self.mean_columns_) else 0
        self.means_ = np.zeros((len(self.outputs_), width), np.float32)
        by_fold = np.zeros((FOLDS, *self.means_.shape), np.float32)
        for j in self.mean_columns_:
            groups, size = codes[:, j] + 1, sizes[j]
            entries = slice(self.zeros_[j] - 1, self.zeros_[j] - 1 + size)
            prior = _prior_rows(groups, targets)
            counts, sums = (
                each.reshape(FOLDS, size, -1)
                for each in group_sums(folds * size + groups, targets, FOLDS * size)
            )
            all_counts, all_sums = counts.sum(axis=0), sums.sum(axis=0)
            self.means_[entries] = GAIN * all_sums / (all_counts + prior)
            by_fold[:, entries] = GAIN * (all_sums - sums) / (all_counts - counts + prior)
        return by_fold


def _prior_rows(groups: Array, targets: Array) -> float:
    """Empirical Bayes: the variance within categories, over that of their true means."""
    between, within, n_groups = variances(groups, targets)
    of_means = (between - within) * (n_groups - 1) / len(groups)
    return max(within / of_means, 1e-3) if of_means > 0 else np.inf
