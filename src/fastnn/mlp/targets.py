"""Targets and sample weights, checked and put in the form that the core reads."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target, unique_labels

from fastnn._arrays import Array, Floats
from fastnn._estimator import check_structure

SMALL_LABELS = 1 << 16  # integer labels below this are counted, which is quicker than sorting


class Targets(NamedTuple):
    values: Array  # a class number for each row (softmax), or float32 of shape (rows, outputs)
    weights: Floats | None

    def take(self, rows: Array) -> "Targets":
        return Targets(self.values[rows], None if self.weights is None else self.weights[rows])


def check_targets(y: Any, owner: object, *, numeric: bool) -> Array:
    """Return a dense array: 1-D, or with several columns."""
    if y is None:
        raise ValueError(
            f"{type(owner).__name__} requires y to be passed, but the target y is None."
        )
    if sparse.issparse(y):
        check_structure(y)
    if not (type(y) is np.ndarray and y.ndim == 1 and y.size and y.dtype.kind in "biuf"):
        y = check_array(
            y,
            accept_sparse="csr",
            ensure_2d=False,
            dtype="numeric" if numeric else None,
            input_name="y",
        )
    y = y.toarray() if sparse.issparse(y) else y
    if y.ndim == 0:
        raise ValueError(f"y must have a value for each row of X, got {y!r}.")
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def finite_floats(values: Any, name: str) -> Floats:
    with np.errstate(over="ignore"):
        floats = np.require(values, np.float32, ["C", "A"])
    if not np.isfinite(floats).all():
        raise ValueError(f"Input {name} contains NaN, infinity or a value too large for float32.")
    return floats


def check_weights(weights: Any, n_rows: int) -> Floats | None:
    if weights is None:
        return None
    weights = np.asarray(weights)
    if weights.dtype.kind not in "biufO" or weights.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight must be {n_rows} numbers, got {weights.dtype} of shape {weights.shape}."
        )
    weights = finite_floats(np.broadcast_to(weights, n_rows), "sample_weight")
    if weights.min() < 0:
        raise ValueError("sample_weight must not be negative.")
    if 0 < weights.max() < np.finfo(np.float32).tiny:  # the core reads these as 0
        raise ValueError("sample_weight is too small for float32. Scale it up.")
    return weights


def sorted_classes(classes: Any) -> Array:
    # Each twice, or scikit-learn 1.7.0 warns that most of the labels are unique.
    return unique_labels(np.asarray(classes).repeat(2) if np.ndim(classes) == 1 else classes)


def find_classes(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's class number or (multilabel) indicator row."""
    if y.ndim == 1 and y.dtype.kind in "biu" and y.min() >= 0 and y.max() < SMALL_LABELS:
        labels = y.astype(np.intp, copy=False)
        present = np.bincount(labels) > 0
        ranks = labels.copy() if present.all() else (np.cumsum(present) - 1)[labels]
        return np.flatnonzero(present).astype(y.dtype), ranks
    if y.dtype.kind == "f":
        finite_floats(y, "y")
    if y.ndim == 1 and y.dtype.kind in "OUS":  # a million strings take long to sort
        classes = sorted_classes(np.array(list(set(y.tolist())), y.dtype))
        numbers = {label: number for number, label in enumerate(classes.tolist())}
        return classes.astype(y.dtype), np.fromiter(map(numbers.get, y.tolist()), np.intp, len(y))
    kind = type_of_target(y, input_name="y")
    if kind == "multilabel-indicator":
        if y.min() > 0 and y.max() > 1:
            raise ValueError(f"Multilabel y must hold 0 and 1, got {np.unique(y)}.")
        return np.arange(y.shape[1]), np.ascontiguousarray(y > 0, np.float32)
    if kind not in ("binary", "multiclass"):
        raise ValueError(
            f"Unknown label type: {kind}. y must hold a class for each row, or 0/1 columns for "
            "several labels."
        )
    return np.unique(y, return_inverse=True)


def renumber(numbers: Array, found: Array, known: Array) -> Array:
    """Turn numbers among the `found` classes into numbers among the `known`."""
    if np.array_equal(found, known):
        return numbers
    positions = {label: number for number, label in enumerate(np.ravel(known).tolist())}
    unknown = [label for label in found.tolist() if label not in positions]
    if unknown:
        raise ValueError(f"y has classes that are not in classes_: {unknown}, beside {known}.")
    return np.array([positions[label] for label in found.tolist()], np.intp)[numbers]


def class_weights(
    class_weight: Any, classes: Array, numbers: Array, weights: Floats | None
) -> Array | None:
    """Each class's weight, as scikit-learn's `compute_class_weight` defines it."""
    if class_weight is None:
        return None
    if numbers.ndim == 2:
        raise ValueError("class_weight does not apply to multilabel y. Use sample_weight.")
    if class_weight == "balanced":
        totals = np.bincount(numbers, weights, len(classes))
        return totals.sum() / (len(classes) * np.where(totals > 0, totals, np.inf))
    return weights_by_label(class_weight, classes)


def weights_by_label(class_weight: dict, classes: Array) -> Array:
    # Not by `compute_class_weight`, which reads the label "1" as the number.
    labels = classes.tolist()
    if (unknown := class_weight.keys() - labels) and not class_weight.keys() >= set(labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    return np.array([class_weight.get(label, 1) for label in labels], np.float64)
