"""What a model knows of X and y, as a value that checks and encodes rows."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastnn._common.arrays import Array, result_dtype
from fastnn._common.estimator import Estimator
from fastnn._common.frames import check_weights, decoded_values
from fastnn._common.labels import check_targets, find_classes, renumber
from fastnn._common.losses import Loss
from fastnn._core.nn.checks import is_finite
from fastnn.mlp._data.inputs import InputFormat

ABSENT = object()  # stands for an attribute that this model lacks, though the last one may have it
COLUMN_ATTRIBUTES = ("n_features_in_", "feature_names_in_")


class Targets(NamedTuple):
    values: Array  # a class number for each row (softmax), or floats of shape (rows, outputs)
    weights: Array | None  # float64 as they were given, or float32 with a mean of 1 for the core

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
    was_sparse: bool  # multilabel y, and so its predictions
    class_weights: Array | None = None

    def __call__(self, y: Any, sample_weight: Any) -> Targets:
        return self.targets(self.numbers(check_targets(y, self, numeric=False)), sample_weight)

    def numbers(self, y: Array) -> Array:
        """Each row's number among the model's classes, or its row of 0 and 1 for several labels."""
        multilabel = self.loss.link == "logistic" and self.n_outputs > 1
        if y.shape[1:] != ((self.n_outputs,) if multilabel else ()):
            wanted = f"{self.n_outputs} label columns" if multilabel else "one class a row"
            raise ValueError(f"y has shape {y.shape}, but the model takes {wanted}.")
        if not multilabel and y.dtype.kind == self.classes.dtype.kind != "O" and self.classes.size:
            numbers = self.classes.searchsorted(y)
            if not np.count_nonzero(self.classes.take(numbers, mode="clip") != y):
                return numbers
        found, numbers = find_classes(y)
        return numbers if multilabel else renumber(numbers, found, self.classes)

    def targets(self, numbers: Array, sample_weight: Any) -> Targets:
        weights = check_weights(sample_weight, len(numbers), np.float64)
        if self.class_weights is not None:
            weights = self.class_weights[numbers] * (1 if weights is None else weights)
        if self.n_outputs == 1:
            numbers = numbers.astype(np.float32)[:, None]
        return Targets(numbers, weights)

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.classes, "_sparse_targets": self.was_sparse}


class NumberEncoder(NamedTuple):
    """Its targets keep float64's digits, until they have been standardised."""

    loss: Loss
    n_outputs: int  # 0 to take any number

    def __call__(self, y: Any, sample_weight: Any) -> Targets:
        loss, is_custom = self.loss, self.loss.is_custom
        if is_custom and getattr(y, "shape", ())[1:] == (1,):  # a lone column needs no warning
            y = np.asarray(decoded_values(y))[:, 0]
        y = check_targets(y, self, numeric=True)
        if y.dtype.char not in "fd":
            y = y.astype(result_dtype(y))
        if not (is_custom or is_finite(y)):
            raise ValueError("Input y contains NaN or infinity.")
        values = loss.targets(y if y.ndim == 2 else y[:, None])
        if not is_custom and self.n_outputs not in (0, values.shape[1]):
            raise ValueError(
                f"y has {values.shape[1]} outputs, but the model has {self.n_outputs}."
            )
        return Targets(values, check_weights(sample_weight, len(values), np.float64))

    def attributes(self) -> dict[str, Any]:
        levels = self.loss.value if self.loss.name == "quantile" else None
        if levels is None:
            return {"quantiles_": ABSENT}
        return {"quantiles_": np.array(levels, float) if np.ndim(levels) else float(levels)}


Encoder = ClassEncoder | NumberEncoder


class Schema(NamedTuple):
    columns: Estimator  # holds COLUMN_ATTRIBUTES alone, for scikit-learn's checks to work on
    inputs: InputFormat
    encoder: Encoder

    def read(self, X: Any, y: Any, sample_weight: Any, suffix: str = "") -> tuple[Any, Targets]:
        return paired(self.inputs.checked(X, self.columns), self.encoder(y, sample_weight), suffix)

    def attributes(self) -> dict[str, Any]:
        inputs, encoder = self.inputs, self.encoder
        return encoder.attributes() | {
            **{name: getattr(self.columns, name, ABSENT) for name in COLUMN_ATTRIBUTES},
            "out_activation_": encoder.loss.link,
            "n_outputs_": encoder.n_outputs,
            "preprocess_": ABSENT if inputs.preprocess is None else inputs.preprocess,
            "_preprocesses_images": inputs.preprocess_takes_images,
            "_byte_divisor": inputs.byte_divisor,
            "_image_shape": inputs.image_shape,
            "_fitted_on_byte_images": inputs.fitted_on_byte_images,
        }


def paired(X: Any, targets: Targets, suffix: str = "") -> tuple[Any, Targets]:
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if n_rows != len(targets.values):
        raise ValueError(
            f"X{suffix} and y{suffix} have inconsistent numbers of samples: {n_rows} and "
            f"{len(targets.values)}."
        )
    return X, targets


def columns_of(attributes: Mapping[str, Any], owner: str) -> Estimator:
    columns = _class_named(owner)()
    columns.__dict__.update({n: attributes[n] for n in COLUMN_ATTRIBUTES if n in attributes})
    return columns


@cache
def _class_named(name: str) -> type[Estimator]:
    """scikit-learn's errors name the estimator by its class."""
    return type(name, (Estimator,), {})
