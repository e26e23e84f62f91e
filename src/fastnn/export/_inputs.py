"""A graph's inputs: one tensor, or one for each column of a frame."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastnn._common.arrays import result_dtype
from fastnn._common.frames import decoded_values
from fastnn.export._graph import Graph, Tensor, concat
from fastnn.tabular._columns import Frame, frame_of
from fastnn.tabular._text import is_missing, label

_KEPT_DTYPES = ("float64", "uint8", "int32", "int64")


def whole_input(graph: Graph, rows: Any) -> Tensor:
    example = np.asarray(decoded_values(rows))
    if example.dtype == object and hasattr(rows, "columns"):  # booleans or nullable numbers
        frame = frame_of(rows)
        example = frame.numbers(np.arange(frame.n_columns))
    if example.dtype.kind not in "biuf" or example.ndim < 2:
        raise ValueError(
            f"X_example must be dense rows of numbers, got {type(rows).__name__} of dtype "
            f"{example.dtype} and shape {example.shape}."
        )
    dtype = example.dtype.name if example.dtype.name in _KEPT_DTYPES else "float32"
    return graph.input("X", example.astype(dtype))


@dataclass(frozen=True)
class Columns:
    """Some of a frame's columns. Each becomes an input when it is first used."""

    graph: Graph
    frame: Frame
    places: list[int]

    @classmethod
    def of(cls, graph: Graph, frame: Frame) -> "Columns":
        return cls(graph, frame, list(range(frame.n_columns)))

    @property
    def names(self) -> list[str]:
        labels = self.frame.labels
        return [label(labels[i]) if labels else f"x{i}" for i in self.places]

    def check_unique(self, inputs: Container[str]) -> None:
        """Refuse columns that would share an input, as 1 and "1" would."""
        for name, count in Counter(names := self.names).items():
            if count > 1 and name in inputs:
                alike = [
                    x for x, n in zip(self.frame.labels or (), names, strict=True) if n == name
                ]
                raise ValueError(f"The columns {alike} would share one ONNX input. Rename them.")

    def take(self, columns: Iterable[int]) -> "Columns":
        return replace(self, places=[self.places[i] for i in columns])

    def rows(self) -> Any:
        """The example, as the next step would get it."""
        return self.frame.take(np.array(self.places))

    def tensors(self) -> list[Tensor]:
        """Return an input for each column: float64 for numbers, and strings for the rest."""
        tensors, are_numbers = [], self.frame.are_numbers()
        for name, i in zip(self.names, self.places, strict=True):
            if are_numbers[i]:
                example = self.frame.numbers(np.array([i]))
            else:
                column = self.frame.column(i)
                if column.is_temporal:
                    raise ValueError(f"Only a TableEncoder can take the dates in {name!r}.")
                texts = list(map(text_of, column.values))
                example = np.array(texts, object)[column.rows].reshape(-1, 1)
            tensors.append(self.graph.input(name, example))
        return tensors


Input = Tensor | Columns


def text_of(value: object) -> str:
    return "" if is_missing(value) else label(value)


def numbers_of(x: Input) -> Tensor:
    x = concat(x.tensors()) if isinstance(x, Columns) else x
    if x.dtype == object:
        raise ValueError("It takes numbers, and gets text.")
    return x


def floats_of(x: Input) -> Tensor:
    """Return x in the float dtype that fastnn's estimators give for such input."""
    x = numbers_of(x)
    return x.astype(result_dtype(x))
