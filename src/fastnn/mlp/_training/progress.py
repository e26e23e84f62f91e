"""The progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import current_process

from fastnn.mlp._settings import Settings

QUIET_SECONDS = 2


def _has_audience(settings: Settings) -> bool:
    on_screen = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return on_screen and not settings.verbose and current_process().name == "MainProcess"


@contextmanager
def progress_bar(
    settings: Settings, total: int, unit: str = "epoch"
) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the loss after each iteration."""
    auto = settings.progress == "auto"
    due = time.monotonic() + (QUIET_SECONDS if auto else 0)
    bar, done = None, 0

    def advance(loss: float) -> None:
        nonlocal bar, done
        done += 1
        if bar is not None:
            bar.set_postfix(loss=f"{loss:.4g}", refresh=False)
            bar.update()
        elif time.monotonic() >= due and (_has_audience(settings) if auto else settings.progress):
            from tqdm.auto import tqdm  # most fits end before they need it

            bar = stack.enter_context(tqdm(total=total, initial=done, unit=unit, leave=False))

    with ExitStack() as stack:
        yield advance
