"""From the codes of categories to one-hot outputs and means of the target."""

from typing import Any, Self

import numpy as np

from fastnn._common.arrays import Array, Floats
from fastnn._common.estimator import Estimator
from fastnn.tabular._held_out import Split
from fastnn.tabular._relevance import category_means, prior_rows

FEW_CATEGORIES = 16  # A column with no more needs no target means.
MEANS_SCALE = 2  # multiplies the means, which are in standard deviations of the target
AVERAGE_ROWS = 10  # The average counts as this many rows of an unknown category.


class CategoryEncoder(Estimator):
    """Tables with an entry for each code of each column, the code -1 included.

    The entry of code c in column j is ``zeros_[j] + c``.

    Attributes
    ----------
    zeros_ : ndarray of shape (n_columns,)
        The entry of each column's code 0.
    outputs_ : ndarray of shape (n_entries,)
        Which of the `n_outputs_` one-hot outputs is 1, or -1 for none.
    counts_ : ndarray of shape (n_entries,)
        How many training rows had each entry.
    mean_columns_ : ndarray of int
        The columns that also give their `means_`.
    means_ : ndarray of shape (n_entries, n_targets)
        Each target's mean in that category, shrunk towards the mean of all rows, which is 0.
    """

    def set_outputs(self, wanted: list[Array], counts: Any = ()) -> Self:
        """Give an output to each wanted code of each column, and no means to any."""
        self.counts_ = np.concatenate([np.zeros(0, np.intp), *counts])
        columns = [np.append(False, codes) for codes in wanted]  # The code -1 gets no output.
        starts = np.cumsum([0, *map(len, columns)])[:-1]
        self.zeros_ = starts + 1
        entries = np.concatenate([np.zeros(0, bool), *columns])
        self.n_outputs_ = int(entries.sum())
        self.outputs_ = np.where(entries, np.cumsum(entries) - 1, -1).astype(np.int32)
        self.mean_columns_ = np.zeros(0, np.intp)
        self.means_ = np.zeros((len(entries), 0), np.float32)
        return self

    def fit_means(
        self, codes: Array, targets: Array, rows: Array, folds: list[Split], columns: Array
    ) -> Floats:
        """Learn the `means_` of these columns from `rows`. Return those of each fold too.

        A mean that included a row's own target would look far better than it is on new rows, so
        a training row uses the means of the fold that holds it out.
        """
        self.mean_columns_ = columns
        width = targets.shape[1] if len(columns) else 0
        means = np.zeros((1 + len(folds), len(self.outputs_), width), np.float32)
        sources = [rows, *(train for train, _ in folds)]
        for j in columns:
            groups, start = codes[:, j] + 1, self.zeros_[j] - 1
            prior = prior_rows(groups[rows], targets[rows])
            for table, source in zip(means, sources, strict=True):
                found = category_means(groups, targets, source, prior)
                table[start : start + len(found)] = MEANS_SCALE * found
        self.means_ = means[0].copy()
        return means

    def center(self, network: Any) -> None:
        """Make a network treat an unknown category as the average one.

        An unknown category is all zeros, which the network may never have seen. With a column's
        weights w and their mean m over the training rows, w - m and a bias of b + m give every
        known category what it had, and zeros the mean. If many training rows were zeros, as rare
        categories are, the network has learnt what they mean, and m shrinks towards 0.
        """
        weights, biases = network.coefs_[0].copy(), network.intercepts_[0].copy()
        counts_by_column = np.split(self.counts_, self.zeros_ - 1)[1:]
        outputs_by_column = np.split(self.outputs_, self.zeros_ - 1)[1:]
        for counts, outputs in zip(counts_by_column, outputs_by_column, strict=True):
            known = outputs >= 0
            inputs = outputs[known] - self.n_outputs_  # The one-hot outputs come last.
            n_zeros = counts[~known].sum()
            shares = counts[known] / counts.sum() * AVERAGE_ROWS / (AVERAGE_ROWS + n_zeros)
            mean = np.einsum("i,ij->j", shares, weights[inputs])
            weights[inputs] -= mean
            biases += mean
        coefs, intercepts = [weights, *network.coefs_[1:]], [biases, *network.intercepts_[1:]]
        network.coefs_, network.intercepts_ = coefs, intercepts
