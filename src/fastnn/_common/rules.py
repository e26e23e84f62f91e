"""Rules for parameter values, and the error for a value that breaks one."""

import math
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

NUMBERS: Any = (float, int, Real)  # the plain types first, since they are quick to test


class InvalidParameterError(ValueError, TypeError):
    """Like scikit-learn's, it is both a ValueError and a TypeError."""


@dataclass(frozen=True)
class Rule:
    """A test of a value, with the words for what it wants. Join rules with ``|``."""

    wanted: str
    accepts: Callable[[Any], bool]
    # Python floats in this closed range skip `accepts`, which takes as long as a small kernel.
    least: float = math.inf
    most: float = -math.inf

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wanted} or {other.wanted}",
            lambda value: self.accepts(value) or other.accepts(value),
        )

    def check(self, value: object, name: str, owner: str) -> None:
        if type(value) is float and self.least <= value <= self.most:
            return
        if not self.accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {self.wanted}. Got {value!r} instead."
            )


def parameter(rule: Rule, *, default: object = MISSING) -> Any:
    """Declare a constructor's parameter, as a dataclass field that carries its rule."""
    return field(default=default, metadata={"rule": rule})


def integer(low: int) -> Rule:
    return Rule(
        f"an int of at least {low}",
        lambda value: isinstance(value, (int, Integral)) and int(value) >= low,
    )


def real(low: float = -math.inf, high: float = math.inf, ends: str = "[)") -> Rule:
    """A finite number in an interval, whose `ends` are written as in mathematics."""

    def accepts(value: Any) -> bool:
        return (
            isinstance(value, NUMBERS)
            and -math.inf < value < math.inf
            and (low <= value if ends[0] == "[" else low < value)
            and (value <= high if ends[1] == "]" else value < high)
        )

    least = low if accepts(low) else math.nextafter(low, high)
    most = high if accepts(high) else math.nextafter(high, low)
    return Rule(f"a finite number in {ends[0]}{low}, {high}{ends[1]}", accepts, least, most)


def one_of(*options: str) -> Rule:
    return Rule(
        f"one of {', '.join(map(repr, options))}",
        lambda value: isinstance(value, str) and value in options,
    )


def instance_of(kind: type) -> Rule:
    return Rule(f"an instance of {kind.__name__}", lambda value: isinstance(value, kind))


def sequence_of(rule: Rule) -> Rule:
    def accepts(values: Any) -> bool:
        if hasattr(values, "to_list"):  # a pandas or polars series
            values = values.to_list()
        elif isinstance(values, np.ndarray):
            values = values.tolist()
        return isinstance(values, (list, tuple, range)) and all(map(rule.accepts, values))

    return Rule(f"a sequence, each item {rule.wanted}", accepts)


NONE = Rule("None", lambda value: value is None)
BOOLEAN = Rule("a bool", lambda value: isinstance(value, (bool, np.bool_)))
CALLABLE = Rule("a callable", callable)
RANDOM_STATE = NONE | Rule(
    "an int in [0, 2**32) or a RandomState",
    lambda value: (
        isinstance(value, np.random.RandomState)
        or (isinstance(value, Integral) and 0 <= int(value) < 2**32)
    ),
)
SEED = (
    NONE
    | integer(0)
    | Rule("a NumPy Generator", lambda value: isinstance(value, np.random.Generator))
)
