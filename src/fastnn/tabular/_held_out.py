"""Which rows are held out: to choose the candidates, to calibrate them, and for target means."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length

from fastnn._common.arrays import Array
from fastnn._common.frames import as_frame, as_series, is_column, native_frame, without_stored_index
from fastnn._common.rows import network_blocks
from fastnn.tabular._targets import WeightedTargets

FOLDS = 5
MOST_FOLDS = 10  # of a `cv`. More are joined into FOLDS.
MOST_SPLITS = 1000  # of a `cv`, unless the table has more rows
# The trials take further folds until they hold out enough groups, of which enough have another
# target than the commonest (a rare class, or a claim), or until they would hold out too many rows.
ENOUGH_GROUPS, ENOUGH_EVENTS, MOST_ROWS = 600, 200, 10_000
# Equal rows are copies only if their targets differ so many times less often than by chance,
RARER_THAN_CHANCE = 10
VARIETY = 1.5  # and if there are fewer rows than distinct ones to this power.

Split = tuple[Array, Array]  # the rows to train on, and those held out


class HeldOut(NamedTuple):
    rows: Array  # those with weight; the splits have no others
    groups: Array  # a number for each row of the table, which its copies or its group share
    trials: list[Split]  # The candidates are tried on these.
    folds: list[Split]  # These hold out every row, so that each gets target means from others.


class Splitter:
    """Splits a table's rows by `cv`, or else at random with each group on one side.

    Without `groups`, the copies of a row are a group. `cv` gets X, `y` and `groups`, so `y` must
    be in the user's units.
    """

    def __init__(
        self,
        X: Any,
        targets: WeightedTargets,
        rng: Any,
        *,
        groups: Any = None,
        cv: Any = None,
        y: Array | None = None,
    ) -> None:
        self.X, self.rng, self.groups, self.cv = X, rng, groups, cv
        values = targets.values
        self.y = values if y is None else y
        self.has_classes = values.ndim == 1
        self.rows = np.flatnonzero(targets.weights)
        first_target = values if self.has_classes else values[:, 0]
        self.ranks = np.unique(first_target, return_inverse=True)[1]

    def split(self, blocks: Any) -> HeldOut:
        """`blocks` hold X's columns as numbers, which show the copies."""
        n_rows = blocks[0].shape[0]
        check_consistent_length(np.empty((n_rows, 0)), self.y, self.groups)
        rows = self.rows
        if self.groups is None:
            groups, labels = self._copies(blocks), None
        else:
            groups, labels = _read_groups(self.groups)
            if np.ptp(groups[rows]) == 0:
                raise ValueError(
                    "groups must name at least two groups, so that one can be held out."
                )

        if self.cv is None:
            folds = self._deal(rows, groups, FOLDS)
            n_parts = math.ceil(len(rows) / MOST_ROWS)
            splits = folds if n_parts <= FOLDS else self._deal(rows, groups, n_parts)
        else:
            splits = self._splits_of_cv(labels)
            never_held = np.setdiff1d(rows, np.concatenate([test for _, test in splits]))
            folds = splits + self._deal(never_held, groups, FOLDS)
        return HeldOut(rows, groups, self._enough(splits, groups), folds)

    def _deal(self, rows: Array, groups: Array, n_hands: int) -> list[Split]:
        """Deal the groups out like cards, in the order of their targets, so that hands are alike.

        Return a split that holds out each of the first FOLDS hands.
        """
        _, firsts, owners = np.unique(groups[rows], return_index=True, return_inverse=True)
        ties = self.rng.permutation(len(firsts))
        places = np.lexsort([ties, self.ranks[rows[firsts]]]).argsort()
        hands = (places[owners] - n_hands // 2) % n_hands  # The first hand gets typical targets.
        masks = (hands == hand for hand in range(FOLDS))
        return [(rows[~held], rows[held]) for held in masks if held.any() and not held.all()]

    def _splits_of_cv(self, labels: Any) -> list[Split]:
        cv = check_cv(self.cv, self.y, classifier=self.has_classes)
        n_rows = len(self.y)
        has_weight = _mask_of(self.rows, n_rows)
        trains: list[Array | None] = []  # None for all other rows: LeaveOneOut's would fill memory
        tests: list[Array] = []
        for train, test in cv.split(self.X, self.y, labels):
            if len(tests) == max(n_rows, MOST_SPLITS):
                raise ValueError(f"cv={self.cv!r:.100} has more than {len(tests)} splits.")
            is_train, is_test = _mask_of(train, n_rows), _mask_of(test, n_rows)
            takes_the_rest = (is_train != is_test).all()
            trains.append(None if takes_the_rest else np.flatnonzero(is_train & has_weight))
            tests.append(np.flatnonzero(is_test & has_weight))

        # Each fold costs a network for each candidate, so many small ones are joined.
        if len(tests) > MOST_FOLDS and all(train is None for train in trains) and _disjoint(tests):
            tests = [np.sort(np.concatenate(tests[fold::FOLDS])) for fold in range(FOLDS)]
            trains = trains[:FOLDS]
        splits = []
        for train, test in zip(trains, tests, strict=True):
            if train is None:
                train = np.setdiff1d(self.rows, test, assume_unique=True)
            if len(train) and len(test):
                splits.append((train, test))
        if not splits:
            raise ValueError(
                f"cv={self.cv!r:.100} leaves no rows to train on, or none to hold out."
            )
        # The last split of a time series is the most like the model's use, so it comes first.
        return splits[::-1]

    def _enough(self, splits: list[Split], groups: Array) -> list[Split]:
        """Return as many of the first splits as the trials need."""
        is_event = self.ranks != np.bincount(self.ranks[self.rows]).argmax()
        is_held = np.zeros(len(groups), bool)
        for n_splits, (_, test) in enumerate(splits, 1):
            is_held[test] = True
            n_groups = len(np.unique(groups[is_held]))
            n_events = len(np.unique(groups[is_held & is_event]))
            is_enough = n_groups >= ENOUGH_GROUPS and n_events >= ENOUGH_EVENTS
            if is_enough or is_held.sum() + len(test) > MOST_ROWS:
                return splits[:n_splits]
        return splits

    def _copies(self, blocks: Any) -> Array:
        """Return, for each row, the first row that it is a copy of, or itself.

        Rows can also be equal by nature, as in a table of a few categories. New rows will then
        equal them too, so held-out rows should. Such rows are told from copies in three ways: their
        targets differ, or a few distinct rows fill the table, or there is only one column.
        """
        rows, ranks = self.rows, self.ranks
        sums = np.sum([_fingerprints(block, self.rng) for block in blocks], axis=0)
        _, firsts, owners = np.unique(sums[rows], return_index=True, return_inverse=True)
        originals = rows[firsts][owners]
        n_differing = (ranks[rows] != ranks[originals]).sum()
        by_chance = (ranks[rows] != ranks[self.rng.permutation(rows)])[originals != rows].sum()
        are_varied = len(rows) < len(firsts) ** VARIETY and _count_columns(self.X) > 1

        groups = np.arange(len(ranks))
        if n_differing <= by_chance / RARER_THAN_CHANCE and are_varied:
            # A row that occurs more than √n times is common by nature, even among copies.
            is_common = np.bincount(owners)[owners] ** 2 > len(rows)
            groups[rows] = np.where(is_common, rows, originals)
        return groups


def _read_groups(labels: Any) -> tuple[Array, Any]:
    """Return a number for each row's group, and the labels in a form that `cv` keeps apart.

    NumPy and scikit-learn may make floats of nullable integers, which merges large ones.
    """
    frame = as_frame(labels)
    if frame is not None and len(frame.columns) == 1:
        labels = frame.get_column(frame.columns[0]).to_native()
    values = labels
    if is_column(labels):
        series = as_series(labels)
        values = series.to_list()
        if series.dtype.is_integer() or not series.implementation.is_pandas():
            labels = series.to_numpy()
    elif hasattr(labels, "factorize"):  # pandas' indexes and arrays
        values = labels.tolist()
        labels = np.asarray(labels)
    texts = np.asarray(values, str)  # As text, labels of mixed types can be sorted.
    if texts.size != len(texts):
        raise ValueError(f"groups must hold one label for each row, but has shape {texts.shape}.")
    return np.unique(texts.ravel(), return_inverse=True)[1], labels


def _mask_of(rows: Any, n_rows: int) -> Array:
    """Mark the rows of one side of a split, which may be any index that NumPy takes."""
    mask = np.zeros(n_rows, bool)
    try:
        if len(rows):
            mask[np.asarray(rows)] = True
    except IndexError as error:
        raise ValueError(f"A split of cv does not fit the {n_rows} rows of X: {error}") from None
    return mask


def _disjoint(parts: list[Array]) -> bool:
    rows = np.concatenate(parts)
    return len(np.unique(rows)) == len(rows)


def _count_columns(X: Any) -> int:
    if (frame := native_frame(X)) is not None:
        return without_stored_index(frame).shape[1]
    return (X if hasattr(X, "shape") else np.asarray(X, object)).shape[1]


def _fingerprints(X: Any, rng: Any) -> Array:
    """Return a random sum of each row's values. arcsinh keeps a huge one from drowning the rest."""
    factors = rng.normal(size=X.shape[1])
    if sparse.issparse(X):
        return X @ factors
    sums = []
    for block in network_blocks(X, 8 * X.shape[1]):  # small, as each step below makes a copy
        values = np.nan_to_num(block, nan=-np.pi)  # which no table is likely to hold
        sums.append((np.arcsinh(values, dtype=float) * factors).sum(axis=1))
    return np.concatenate(sums)
