"""Which rows are held out: to choose the candidates, to calibrate them, and for target means."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length

from fastnn._common.arrays import Array
from fastnn._common.rows import blocks_of
from fastnn.tabular._targets import Targets

FOLDS = 5
# The trials take further folds until they hold out enough groups, of which enough have another
# target than the commonest (a rare class, or a claim), or until they would hold out too many rows.
ENOUGH_GROUPS, ENOUGH_EVENTS, MOST_ROWS = 600, 200, 10_000

Split = tuple[Array, Array]  # the rows to train on, and those held out


class HeldOut(NamedTuple):
    rows: Array  # those with weight; the splits have no others
    groups: Array  # a number for each row of the table, which its copies or its group share
    trials: list[Split]  # The candidates are tried on these.
    folds: list[Split]  # These hold out every row, so that each gets target means from others.


def hold_out(X: Any, targets: Targets, rng: Any, labels: Any, cv: Any, blocks: Any) -> HeldOut:
    """Split the rows by `cv`, or else at random with each group on one side.

    `blocks` hold X's columns as numbers. Without group `labels`, the copies of a row are a group.
    """
    y, rows = targets.values, np.flatnonzero(targets.weights)
    check_consistent_length(np.empty((blocks[0].shape[0], 0)), y, labels)
    ranks = np.unique(y if y.ndim == 1 else y[:, 0], return_inverse=True)[1]
    if labels is None:
        n_columns = (X if hasattr(X, "shape") else np.asarray(X, object)).shape[1]
        groups = _copies(blocks, n_columns, ranks, rows, rng)
    else:  # As text, labels of mixed types can be sorted.
        groups = np.unique(np.asarray(labels, str).reshape(len(y)), return_inverse=True)[1]
        if np.ptp(groups[rows]) == 0:
            raise ValueError("groups must name at least two groups, so that one can be held out.")

    def deal(rows: Array, n_folds: int) -> list[Split]:
        """Deal the groups out like cards, in the order of their targets, so folds are alike."""
        _, firsts, owners = np.unique(groups[rows], return_index=True, return_inverse=True)
        places = np.lexsort([rng.permutation(len(firsts)), ranks[rows[firsts]]]).argsort()
        hands = (places[owners] - n_folds // 2) % n_folds  # The first fold gets typical targets.
        masks = (hands == fold for fold in range(min(n_folds, FOLDS)))
        return [(rows[~held], rows[held]) for held in masks if held.any() and not held.all()]

    if cv is None:
        folds, n_parts = deal(rows, FOLDS), -(-len(rows) // MOST_ROWS)
        splits = folds if n_parts <= FOLDS else deal(rows, n_parts)
    else:
        given = check_cv(cv, y, classifier=y.ndim == 1).split(X, y, labels)
        splits = [
            (np.intersect1d(train, rows), np.intersect1d(test, rows)) for train, test in given
        ]
        # The last split of a time series is the most like the model's use, so it comes first.
        splits = [(train, test) for train, test in splits[::-1] if len(train) and len(test)]
        if not splits:
            raise ValueError(f"cv={cv!r:.100} leaves no rows to train on, or none to hold out.")
        folds = splits + deal(np.setdiff1d(rows, np.concatenate([s[1] for s in splits])), FOLDS)

    is_event = ranks != np.bincount(ranks[rows]).argmax()
    trials, is_held = [], np.zeros(len(y), bool)
    for train, test in splits:
        trials.append((train, test))
        is_held[test] = True
        n_groups, n_events = (len(np.unique(groups[m])) for m in (is_held, is_held & is_event))
        is_enough = n_groups >= ENOUGH_GROUPS and n_events >= ENOUGH_EVENTS
        if is_enough or is_held.sum() + len(test) > MOST_ROWS:
            break
    return HeldOut(rows, groups, trials, folds)


def _copies(blocks: Any, n_columns: int, ranks: Array, rows: Array, rng: Any) -> Array:
    """Return, for each row, the first row that it is a copy of, or itself.

    Rows can also be equal by nature, as in a table of a few categories. New rows will then equal
    them too, so held-out rows should. Such rows are told from copies in three ways: their targets
    differ, or a few distinct rows fill the table, or there is only one column.
    """
    groups = np.arange(len(ranks))
    sums = np.sum([_fingerprints(X, rng) for X in blocks], axis=0)
    _, firsts, owners = np.unique(sums[rows], return_index=True, return_inverse=True)
    originals = rows[firsts][owners]
    differing = (ranks[rows] != ranks[originals]).sum()
    by_chance = (ranks[rows] != ranks[rng.permutation(rows)])[originals != rows].sum()
    are_varied = len(rows) < len(firsts) ** 1.5 and n_columns > 1
    if differing <= by_chance / 10 and are_varied:
        # A row that occurs more than √n times is common by nature, even among copies.
        groups[rows] = np.where(np.bincount(owners)[owners] ** 2 > len(rows), rows, originals)
    return groups


def _fingerprints(X: Any, rng: Any) -> Array:
    """Return a random sum of each row's values. arcsinh keeps a huge one from drowning the rest."""
    factors = rng.normal(size=X.shape[1])
    if sparse.issparse(X):
        return X @ factors
    blocks = (np.nan_to_num(block, nan=-np.pi) for block in blocks_of(X, 8 * X.shape[1]))
    return np.concatenate([(np.arcsinh(b, dtype=float) * factors).sum(axis=1) for b in blocks])
