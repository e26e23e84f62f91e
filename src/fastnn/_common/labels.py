"""Checks y, and finds its classes and their weights. The MLPs and the add-ons share this."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target, unique_labels

from fastnn._common.arrays import Array, is_clean, readable
from fastnn._common.estimator import check_structure
from fastnn._common.frames import decoded_values

SMALL_LABELS = 1 << 16  # integer labels below this are counted, which is quicker than sorting


def require_targets(y: Any, owner: object) -> None:
    if y is None:
        raise ValueError(
            f"{type(owner).__name__} requires y to be passed, but the target y is None."
        )


def check_targets(y: Any, owner: object, *, numeric: bool) -> Array:
    """Return a dense array: 1-D, or with several columns. NaN among numbers is left in."""
    plain = y
    if type(y) is not np.ndarray and (hasattr(y, "to_numpy") or hasattr(y, "schema")):
        y = decoded_values(y)
        plain = np.asarray(y)
    if (is_clean(plain) and plain.shape[1] > 1) or is_clean(plain, 1):
        return plain
    require_targets(given := y, owner)
    if sparse.issparse(y):
        check_structure(y)
    dtype = "numeric" if numeric else None
    y = check_array(y, "csr", ensure_2d=False, dtype=dtype, ensure_all_finite=False, input_name="y")
    y = y.toarray() if sparse.issparse(y) else _without_boxes(y)
    if y.ndim == 0:
        raise ValueError(f"y must have a value for each row of X, got {y!r}.")
    if numeric:
        y = readable(y, "y")
    elif y.dtype.kind in "OMm":
        _check_labels(y, may_mix=False)
    elif y.dtype.kind in "US" and isinstance(given, (list, tuple)):  # NumPy made "nan" of NaN
        _check_labels(np.array(given, object), may_mix=True)
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def _check_labels(labels: Array, may_mix: bool) -> None:
    """Refuse None, NaN, NaT and pandas' NA."""
    is_text = {issubclass(kind, (str, bytes)) for kind in set(map(type, labels.flat))}
    if False not in is_text:
        return
    others = [label for label in labels.flat if not isinstance(label, (str, bytes))]
    if any(str(label) in ("None", "nan", "NaT", "<NA>") for label in others):
        raise ValueError("Input y contains NaN or another missing value. Each row needs a label.")
    if True in is_text and not may_mix:
        raise ValueError(f"y mixes strings with other labels, such as {others[0]!r}.")


def _without_boxes(values: Array) -> Array:
    """Booleans or numbers in an array of objects, as `read_csv` and `dropna` leave them."""
    if values.dtype != object or not values.size or isinstance(values.flat[0], (str, bytes)):
        return values
    plain = np.array(values.tolist())
    return plain if plain.dtype.kind in "biuf" else values


def sorted_classes(classes: Any) -> Array:
    classes = _without_boxes(np.asarray(classes))
    # Each twice, or scikit-learn 1.7.0 warns that most of the labels are unique.
    return unique_labels(classes.repeat(2) if classes.ndim == 1 else classes)


def find_classes(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's class number or (multilabel) indicator row."""
    if y.ndim == 1 and y.dtype.kind in "biu" and y.min() >= 0 and y.max() < SMALL_LABELS:
        labels = y.astype(np.intp, copy=False)
        present = np.bincount(labels) > 0
        ranks = labels.copy() if present.all() else (np.cumsum(present) - 1)[labels]
        return np.flatnonzero(present).astype(y.dtype), ranks
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("Input y contains NaN or infinity.")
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
    class_weight: Any, classes: Array, numbers: Array, weights: Array | None
) -> Array | None:
    """Each class's weight, as scikit-learn's `compute_class_weight` defines it."""
    if class_weight is None:
        return None
    if numbers.ndim == 2:
        raise ValueError("class_weight does not apply to multilabel y. Use sample_weight.")
    if class_weight == "balanced":
        totals = np.bincount(numbers, weights, len(classes))
        return totals.sum() / (len(classes) * np.where(totals > 0, totals, np.inf))
    # Not by `compute_class_weight`, which reads the label "1" as the number.
    labels = classes.tolist()
    if (unknown := class_weight.keys() - labels) and not class_weight.keys() >= set(labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    return np.array([class_weight.get(label, 1) for label in labels], np.float64)
