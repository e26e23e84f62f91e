"""Targets and sample weights, checked and put in the form that the core reads."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target, unique_labels

from fastnn._arrays import Array, Floats, check_weights, readable, result_dtype
from fastnn._estimator import check_structure
from fastnn.mlp._data.inputs import count_rows
from fastnn.mlp._losses import Loss

SMALL_LABELS = 1 << 16  # integer labels below this are counted, which is quicker than sorting


class Targets(NamedTuple):
    values: Array  # a class number for each row (softmax), or floats of shape (rows, outputs)
    weights: Floats | None

    def take(self, rows: Array | slice) -> "Targets":
        return Targets(self.values[rows], None if self.weights is None else self.weights[rows])


class ClassTotals(NamedTuple):
    """All classes, for a call that sees only some of the rows."""

    classes: Array
    weights: Array | None = None  # each one's total sample weight, if that is known


class ClassEncoder(NamedTuple):
    loss: Loss
    n_outputs: int
    classes: Array
    class_weights: Array | None = None

    def __call__(self, y: Any, sample_weight: Any) -> Targets:
        numbers = self.numbers(*find_classes(check_targets(y, self, numeric=False)))
        return self.targets(numbers, check_weights(sample_weight, len(numbers)))

    def numbers(self, found: Array, numbers: Array) -> Array:
        """From what `find_classes` gives to numbers among the model's classes."""
        multilabel = self.loss.link == "logistic" and self.n_outputs > 1
        if numbers.shape[1:] != ((self.n_outputs,) if multilabel else ()):
            wanted = f"{self.n_outputs} label columns" if multilabel else "one class a row"
            raise ValueError(f"y has shape {numbers.shape}, but the model takes {wanted}.")
        return numbers if multilabel else renumber(numbers, found, self.classes)

    def targets(self, numbers: Array, weights: Array | None) -> Targets:
        if self.class_weights is not None:
            by_row = self.class_weights[numbers]
            weights = check_weights(by_row if weights is None else by_row * weights, len(numbers))
        if self.n_outputs == 1:
            numbers = numbers.astype(np.float32)[:, None]
        return Targets(numbers, weights)


class NumberEncoder(NamedTuple):
    """Its targets keep float64's digits, until they have been standardised."""

    loss: Loss
    n_outputs: int  # 0 to take any number

    def __call__(self, y: Any, sample_weight: Any) -> Targets:
        y = readable(check_targets(y, self, numeric=True), "y")
        y = y.astype(result_dtype(y), copy=False).reshape(len(y), -1)
        if not np.isfinite(y).all():
            raise ValueError("Input y contains NaN or infinity.")
        values = self.loss.targets(y)
        if self.n_outputs not in (0, values.shape[1]):
            raise ValueError(
                f"y has {values.shape[1]} outputs, but the model has {self.n_outputs}."
            )
        return Targets(values, check_weights(sample_weight, len(values)))


Encoder = ClassEncoder | NumberEncoder


def check_rows(X: Any, targets: Targets, suffix: str = "", may_be_weightless: bool = False) -> None:
    if count_rows(X) != len(targets.values):
        raise ValueError(
            f"X{suffix} and y{suffix} have inconsistent numbers of samples: {count_rows(X)} and "
            f"{len(targets.values)}."
        )
    if targets.weights is not None and not (may_be_weightless or targets.weights.any()):
        raise ValueError(f"Every weight in sample_weight{suffix} is zero.")


def require_targets(y: Any, owner: object) -> None:
    if y is None:
        raise ValueError(
            f"{type(owner).__name__} requires y to be passed, but the target y is None."
        )


def check_targets(y: Any, owner: object, *, numeric: bool) -> Array:
    """Return a dense array: 1-D, or with several columns."""
    require_targets(y, owner)
    given = y
    if sparse.issparse(y):
        check_structure(y)
    if not (type(y) is np.ndarray and y.ndim == 1 and y.size and y.dtype.kind in "biuf"):
        y = check_array(
            y,
            accept_sparse="csr",
            ensure_2d=False,
            dtype="numeric" if numeric else None,
            ensure_all_finite=numeric,
            input_name="y",
        )
    y = y.toarray() if sparse.issparse(y) else _without_boxes(y)
    if y.ndim == 0:
        raise ValueError(f"y must have a value for each row of X, got {y!r}.")
    if y.dtype.kind in "OMm":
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


def finite_floats(values: Any, name: str) -> Floats:
    with np.errstate(over="ignore"):
        floats = np.require(values, np.float32, ["C", "A"])
    if not np.isfinite(floats).all():
        raise ValueError(f"Input {name} contains NaN, infinity or a value too large for float32.")
    return floats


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
