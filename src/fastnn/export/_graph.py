"""An ONNX graph that is written like NumPy code, and the step from an estimator to its nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partialmethod, singledispatch
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator

from fastnn._common.arrays import Array
from fastnn._common.extras import require

OPSETS = {"": 18, "ai.onnx.ml": 3}
IR_VERSION = 8  # the file format that came with those opsets
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "IsNaN")


class Graph:
    def __init__(self, prefix: str = "fastnn") -> None:
        self.onnx = require("onnx", "onnx")
        self.nodes: list[Any] = []
        self.functions: dict[str, Any] = {}
        self.constants: list[Any] = []
        self.examples: dict[str, Array] = {}  # the example's rows, by the name of their input
        self.unchecked: set[int] = set()  # positions of the rows that the inputs cannot express
        self.threshold = 0.5  # the probability at which a label changes
        self._names = (f"{prefix}/{i}" for i in count())

    def new_name(self) -> str:
        return next(self._names)

    def input(self, name: str, example: Array) -> "Tensor":
        known = self.examples.setdefault(name, example)
        if known.dtype != example.dtype:
            raise ValueError(f"The column {name!r} is used both as numbers and as text.")
        return Tensor(self, name, example.dtype, example.shape[1:])

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> "Tensor":
        array = np.asarray(values, dtype)
        name = self.new_name()
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return Tensor(self, name, array.dtype, array.shape[1:])

    def node(self, kind: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        output = output or self.new_name()
        self.nodes.append(self.onnx.helper.make_node(kind, inputs, [output], **attributes))
        return output

    def code_of(self, dtype: DTypeLike) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def dtype_of(self, code: int) -> np.dtype:
        return self.onnx.helper.tensor_dtype_to_np_dtype(code)

    def model(self, outputs: dict[str, "Tensor"]) -> Any:
        helper = self.onnx.helper

        def info(name: str, dtype: np.dtype | None, shape: tuple) -> Any:
            if dtype is None:
                return helper.make_tensor_sequence_value_info(name, shape[0], None)
            return helper.make_tensor_value_info(name, self.code_of(dtype), [None, *shape])

        inputs = [info(name, rows.dtype, rows.shape[1:]) for name, rows in self.examples.items()]
        results = []
        for name, x in outputs.items():
            while name in self.examples:  # a column has that name
                name += "_"
            self.node("Identity", [x.name], name)
            results.append(info(name, x.dtype, x.shape))
        graph = helper.make_graph(self.nodes, "fastnn", inputs, results, self.constants)
        domains = sorted({"", *(node.domain for node in self.nodes)})
        opsets = [helper.make_opsetid(domain, OPSETS.get(domain, 1)) for domain in domains]
        return helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=IR_VERSION,
            producer_name="fastnn",
            functions=list(self.functions.values()),
        )


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. Numbers and arrays beside it become constants of its dtype."""

    graph: Graph
    name: str
    dtype: Any  # None for a sequence of tensors, whose element type is then in `shape`
    shape: tuple  # of one row, with None for an unknown size

    __array_ufunc__ = None

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        """Apply an operator. The result's shape is the widest operand's, until `shaped`."""
        operands = [self, *map(self.like, others)]
        name = self.graph.node(kind, [x.name for x in operands], **attributes)
        shape = max([x.shape for x in operands], key=lambda s: (len(s), s != (1,)))
        dtype = np.dtype(bool if kind in _COMPARISONS else self.dtype)
        return Tensor(self.graph, name, dtype, shape)

    def like(self, other: Any) -> "Tensor":
        """Return a Tensor as it is, and anything else as a constant of this dtype."""
        if isinstance(other, Tensor):
            return other
        return replace(self.graph.constant(other, self.dtype), shape=np.shape(other)[-1:])

    def shaped(self, *shape: int | None, dtype: DTypeLike | None = None) -> "Tensor":
        """Record the shape of a row, and the dtype, after an operator that changes them."""
        return replace(self, shape=shape, dtype=self.dtype if dtype is None else np.dtype(dtype))

    def astype(self, dtype: DTypeLike) -> "Tensor":
        if self.dtype == dtype:
            return self
        return self.op("Cast", to=self.graph.code_of(dtype)).shaped(*self.shape, dtype=dtype)

    def take(self, columns: ArrayLike) -> "Tensor":
        places = self.graph.constant(columns, np.int64)
        return self.op("Gather", places, axis=1).shaped(np.size(columns))

    def clip(self, low: Any, high: Any) -> "Tensor":
        """NaN stays NaN, which Max and Min do not promise."""
        return where(self.op("Less", low), low, where(self.op("Greater", high), high, self))

    def sorted(self) -> "Tensor":
        result = self.op("TopK", self.graph.constant(self.shape), largest=0)
        self.graph.nodes[-1].output.append(self.graph.new_name())  # TopK must also output indices
        return result

    def lookup(self, table: dict[Any, int], default: int) -> "Tensor":
        """Replace strings or int64 values by their codes in the table."""
        keys = "keys_strings" if self.dtype == object else "keys_int64s"
        codes = self.op(
            "LabelEncoder",
            domain="ai.onnx.ml",
            **{keys: list(table)},
            values_int64s=list(table.values()),
            default_int64=default,
        )
        return codes.shaped(*self.shape, dtype=np.int64)

    __add__ = partialmethod(op, "Add")
    __sub__ = partialmethod(op, "Sub")
    __mul__ = partialmethod(op, "Mul")
    __truediv__ = partialmethod(op, "Div")
    __mod__ = partialmethod(op, "Mod", fmod=1)  # as in NumPy only for floats that are not negative
    __neg__ = partialmethod(op, "Neg")

    def __matmul__(self, matrix: Array) -> "Tensor":
        return self.op("MatMul", matrix).shaped(matrix.shape[1])


def where(condition: Tensor, chosen: Any, other: Tensor) -> Tensor:
    result = condition.op("Where", other.like(chosen), other)
    return result.shaped(*result.shape, dtype=other.dtype)


def concat(parts: list[Tensor]) -> Tensor:
    """Join the columns, in the widest of their dtypes."""
    if len(parts) == 1:
        return parts[0]
    dtypes = {part.dtype for part in parts}
    if len(dtypes) > 1 and np.dtype(object) in dtypes:
        raise ValueError("One tensor cannot hold both text and numbers.")
    first, *rest = (part.astype(np.result_type(*dtypes)) for part in parts)
    widths = [part.shape[0] for part in parts]
    return first.op("Concat", *rest, axis=1).shaped(None if None in widths else sum(widths))


def erf(x: Tensor) -> Tensor:
    return x.astype(np.float32).op("Erf").astype(x.dtype)  # few runtimes have it in float64


@singledispatch
def convert(model: BaseEstimator, x: Any) -> list[Tensor]:
    """Write a fitted estimator's nodes, from a Tensor or Columns.

    Return the labels and the probabilities of a classifier, or else the one result.
    """
    raise NotImplementedError


class StepError(ValueError):
    """A refusal that already names its step."""


@contextmanager
def blaming(name: str, model: BaseEstimator) -> Iterator[None]:
    """Turn an error into one that names this step, unless it names a step within it."""
    try:
        yield
    except (StepError, MemoryError):
        raise
    except Exception as error:  # converters and the runtime raise all kinds
        cause = str(error).strip().partition("\n")[0]
        raise StepError(
            f"The step {name!r}, {model!r}, cannot be exported to ONNX: {cause}"
        ) from error


def convert_step(name: str, model: BaseEstimator, x: Any) -> list[Tensor]:
    with blaming(name, model):
        return convert(model, x)
