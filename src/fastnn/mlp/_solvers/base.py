"""What training asks of a solver."""

from collections.abc import Sequence
from typing import ClassVar

from fastnn._common.arrays import Array
from fastnn._core.nn.training import BLOCK_ROWS, Trainer
from fastnn.mlp._data.feed import Batches, Feed
from fastnn.mlp._network import Arrays
from fastnn.mlp._settings import Settings
from fastnn.mlp._weights import Weights, load

LossSums = tuple[float, float]  # over the rows, of their batch's loss and L2 penalty


class Solver:
    """A subclass's docstring is its entry in the estimators' docstrings."""

    name: ClassVar[str]
    takes_batches = True  # else it has no epochs, and `minimize` runs it
    lock_free = False  # threads step on batches of their own, so results vary from run to run
    touched_only = False  # a step leaves out the features that are 0 throughout its batch
    default_rate: ClassVar[float | str] = 0.001  # what learning_rate_init=None means
    ignored_schedules: ClassVar[tuple[str, ...]] = ()
    refuses: ClassVar[dict[str, str]] = {}  # parameters that must be off, and why

    def __init__(self, settings: Settings, weights: Weights, trainer: Trainer) -> None:
        self.settings, self.weights, self.trainer = settings, weights, trainer
        self.states = [weights.views(1 + i) for i in range(self.count_states(settings))]

    @classmethod
    def check(cls, settings: Settings) -> None:
        for name, reason in cls.refuses.items():
            value = getattr(settings, name)
            if any(value) if isinstance(value, tuple) else value:
                raise ValueError(f"solver={cls.name!r} cannot take {name}: it {reason}.")

    @classmethod
    def count_states(cls, settings: Settings) -> int:
        """The slots after the weights' own that `partial_fit` carries on."""
        return 0

    @classmethod
    def count_slots(cls, settings: Settings) -> int:
        """All slots of `Weights`. A batch that is summed over blocks needs one for its gradient."""
        sums_blocks = settings.batch_size > BLOCK_ROWS and not settings.whole_batches
        return 1 + cls.count_states(settings) + sums_blocks

    @classmethod
    def count_own_bytes(cls, units: Sequence[int]) -> int:
        """The most memory that it needs beside the slots, for layers of these sizes."""
        return 0

    def train(self, feed: Feed, batches: Batches, rate: float) -> LossSums:
        """Step on each of some of the feed's batches."""
        raise NotImplementedError

    def watched(self, slot: int) -> Array:
        """The part of a slot in which to look for divergence after each epoch."""
        return self.weights.slots[slot]

    def state(self) -> list[Arrays]:
        """What `resume` needs, as plain arrays."""
        return list(self.states)

    def resume(self, state: list[Arrays]) -> None:
        for views, stored in zip(self.states, state, strict=False):
            load(views, stored)
