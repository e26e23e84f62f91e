"""The progress bar."""

import sys
import time
from collections.abc import Callable
from multiprocessing import current_process
from typing import Any

QUIET_SECONDS = 2  # before progress="auto" shows a bar


class ProgressBar:
    """As a context manager, it gives a function to call with the loss after each iteration."""

    def __init__(self, owner: Any, total: int, unit: str = "epoch") -> None:
        """`owner` has the parameters `progress` and `verbose`."""
        self.progress = owner.progress
        self.verbose = owner.verbose
        self.total = total
        self.unit = unit
        self.due = time.monotonic() + (QUIET_SECONDS if self.progress == "auto" else 0)
        self.done = 0
        self.bar: Any = None

    def __enter__(self) -> Callable[[float], None]:
        return self._advance

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def _advance(self, loss: float) -> None:
        self.done += 1
        if self.bar is not None:
            self.bar.set_postfix(loss=f"{loss:.4g}", refresh=False)
            self.bar.update()
        elif time.monotonic() >= self.due and self._is_wanted():
            from tqdm.auto import tqdm  # most fits end before they need it

            self.bar = tqdm(total=self.total, initial=self.done, unit=self.unit, leave=False)

    def _is_wanted(self) -> bool:
        if self.progress != "auto":
            return bool(self.progress)
        on_screen = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        return on_screen and not self.verbose and current_process().name == "MainProcess"
