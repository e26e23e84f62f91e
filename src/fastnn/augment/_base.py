"""What every transform shares: checks, parameters, stored state and the call into the core."""

import inspect
from collections.abc import Sequence
from dataclasses import Field, dataclass, replace
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnn._common.arrays import Array, Seed, key_of, readable
from fastnn._common.rules import Rule, instance_of, parameter, real, sequence_of
from fastnn._common.stored import damaged, stored, upgraded
from fastnn._core.image import augment as core

Amount = float | tuple[float, float]
Shape = tuple[int, ...]  # of one image

CHANCE = real(0, 1, "[]")
FEW_CHANNELS = 4  # an axis this short, beside a longer one, is taken for channels
_SHARED_ENTRIES = {  # of the transforms' docstrings
    "border": 'border : {"constant", "reflect", "edge"}\n'
    '    What lies outside the image, as in `numpy.pad`. "constant" is black.\n',
    "p": "p : float\n    The chance that the transform applies to an image.\n",
}


def amount(rule: Rule) -> Rule:
    """One value that passes `rule`, or a range of them."""

    def accepts(value: object) -> bool:
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if not isinstance(value, (tuple, list)):
            return rule.accepts(value)
        return len(value) == 2 and all(map(rule.accepts, value)) and value[0] <= value[1]

    return Rule(f"{rule.wanted}, or a pair (low, high) of them with low <= high", accepts)


class Step(NamedTuple):
    """An entry of the plan that the core runs on each image."""

    kind: str
    shape: Shape  # starts with the height and width of the result
    p: float
    first: ArrayLike = (1, 1)  # two amounts, whose meaning depends on the kind
    second: ArrayLike = (1, 1)
    border: str = "constant"
    members: int = 0  # of a "group": how many of the following steps it holds


def as_stack(images: ArrayLike) -> Array:
    array = np.asarray(images)
    if array.ndim not in (3, 4):
        raise ValueError(
            "images must have shape (n, height, width) or (n, height, width, channels), "
            f"got {array.shape}. For one image, pass image[None]."
        )
    if array.dtype != np.uint8 and array.dtype.kind != "f":
        raise ValueError(f"images must be uint8, or floats in [0, 1], got dtype {array.dtype}.")
    return readable(array, "images")


def check_layout(shape: Shape) -> None:
    """Refuse images whose channels stand where their height or their width should."""
    if len(shape) == 3 and shape[0] <= FEW_CHANNELS < shape[2]:
        raise ValueError(
            f"Each image has shape {shape}, so its channels seem to come first, as in PyTorch. "
            "They must come last: pass np.moveaxis(images, 1, -1)."
        )
    if len(shape) == 2 and shape[1] <= FEW_CHANNELS < shape[0]:
        raise ValueError(
            f"Each image has shape {shape}, so the stack seems to be one photo. For one image, "
            "pass image[None]. For grey images that are so narrow, pass images[..., None]."
        )


def refuse_range(images: Array) -> NoReturn:
    low, high = images.min(), images.max()
    if np.isnan(low):
        raise ValueError("Float images must be in [0, 1], but these contain NaN.")
    raise ValueError(
        f"Float images must be in [0, 1], but these range from {low!s} to {high!s}. "
        "Divide them by their full scale, or pass uint8."
    )


def check_images(images: ArrayLike) -> Array:
    """Return `images` as an array if it has a stack's axes, dtype and range, or raise a ValueError.

    An aligned array in native byte order is not copied.

    Examples
    --------
    >>> check_images([[[0.0, 0.5]]]).shape
    (1, 1, 2)
    """
    stack = as_stack(images)
    if not core.in_range(stack):
        refuse_range(stack)
    return stack


def run(
    plan: list[Step], images: Array, key: int = 0, rows: Array | None = None, check: bool = False
) -> Array:
    """Apply a plan to ``images[rows]``. With `check`, refuse floats outside [0, 1]."""
    if rows is not None:
        rows = np.ascontiguousarray(rows).astype(np.intp, casting="same_kind", copy=False)
    result = core.apply(images, plan, key, rows, check)
    if result is None:
        refuse_range(images)
    return result


@dataclass(eq=False)
class Transform:
    """The base of all transforms, which are called on a stack of images.

    Transforms compare by their parameters, and work with scikit-learn's ``clone`` and searches.
    """

    _rules: ClassVar[dict[str, Rule]] = {}

    def __init_subclass__(cls) -> None:
        """Collect the parameters' rules, and add the shared parameters to the docstring."""
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Field)}
        cls._rules = cls._rules | {name: value.metadata["rule"] for name, value in own.items()}
        entries = "".join(_SHARED_ENTRIES.get(name, "") for name in own)
        text = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = text.replace("\nExamples", entries + "\nExamples")

    def __call__(self, images: ArrayLike, seed: Seed = None) -> Array:
        """Return a new stack, in which each image has had its own draw.

        An image's draw depends only on `seed` and its index. An int repeats the draws, None gives
        fresh ones, and a NumPy Generator advances.
        """
        stack = as_stack(images)
        check_layout(stack.shape[1:])
        plan = self._plan(stack.shape[1:])
        return run(plan, stack, key_of(seed, type(self).__name__), check=True)

    def _draw(self, images: Array, key: int, rows: Array | None = None) -> Array:
        """Augment ``images[rows]``, already checked. A draw depends on `key` and the row."""
        check_layout(images.shape[1:])  # not in `_centre`, so that any stored model can predict
        return run(self._plan(images.shape[1:]), images, key, rows)

    def _centre(self, images: Array) -> Array:
        """The images with every step skipped, which leaves only centre crops."""
        plan = self._plan(images.shape[1:])
        if all(entry.shape[:2] == images.shape[1:3] for entry in plan):
            return images
        return run([entry._replace(p=0) for entry in plan], images)

    def _plan(self, shape: Shape) -> list[Step]:
        self._check_parameters()
        return self._steps(shape)

    def _steps(self, shape: Shape) -> list[Step]:
        raise NotImplementedError("Transform is a base class: use Shift, Flip, Compose or another.")

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            rule.check(getattr(self, name), name, type(self).__name__)

    def __post_init__(self) -> None:
        self._check_parameters()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name."""
        return {name: getattr(self, name) for name in self._rules}

    def set_params(self, **params: Any) -> Self:
        """Set parameters named as in `get_params`. If one is refused, none changes."""
        changed = self._with(params)
        vars(self).update(vars(changed))
        return self

    def _with(self, params: dict[str, Any]) -> Self:
        """Return a checked copy with these parameters."""
        if unknown := [name for name in params if name not in self._rules]:
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}. "
                f"It has {', '.join(self.get_params())}."
            )
        return replace(self, **params)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Transform) or type(self) is not type(other):
            return NotImplemented
        return all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in self._rules
        )

    def __getstate__(self) -> dict[str, Any]:
        return stored(self.get_params(deep=False))

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.get("_format") == 1:  # format 1 stored no list of names
            state.setdefault("_names", list(self._rules))
        state = upgraded(state, type(self))
        if state.keys() != self._rules.keys():
            raise damaged(type(self), f"its parameters are {list(state)}")
        vars(self).update(state)
        self._check_parameters()


@dataclass(eq=False)
class Compose(Transform):
    """Apply transforms in order, each image through all of them while it is in cache.

    Parameters
    ----------
    transforms : list of Transform
        `set_params` reaches their parameters by position: ``1__p`` is the second one's ``p``.

    Examples
    --------
    >>> from fastnn.augment import Flip, Shift
    >>> Compose([Shift(x=1, y=0), Flip(p=1)])(np.uint8([[[1, 2, 3]]]))
    array([[[2, 1, 0]]], dtype=uint8)
    """

    transforms: Sequence[Transform] = parameter(sequence_of(instance_of(Transform)))
    p: float = parameter(CHANCE, default=1.0)

    def _steps(self, shape: Shape) -> list[Step]:
        plan: list[Step] = []
        channels = shape[2:]
        for transform in self.transforms:
            size = plan[-1].shape[:2] if plan else shape[:2]  # a crop changes it
            plan += transform._plan((*size, *channels))
        if self.p == 1:
            return plan
        return [Step("group", shape, self.p, members=len(plan)), *plan]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name; if `deep`, also those of the parts, such as ``0__p``."""
        params = super().get_params()
        if deep:
            for place, part in enumerate(self.transforms):
                params |= {f"{place}__{name}": value for name, value in part.get_params().items()}
        return params

    def _with(self, params: dict[str, Any]) -> Self:
        own = {name: value for name, value in params.items() if "__" not in name}
        transforms = super()._with(own).transforms
        parts = {str(place): part for place, part in enumerate(transforms)}
        nested = params.keys() - own.keys()
        for name in sorted(nested, key=lambda name: name.count("__")):  # a part before its parts
            place, _, rest = name.partition("__")
            if place not in parts:
                raise ValueError(f"Compose has {len(parts)} parts, and so no parameter {name!r}.")
            parts[place] = parts[place]._with({rest: params[name]})
            own["transforms"] = list(parts.values())
        return super()._with(own)
