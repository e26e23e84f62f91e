"""Warnings that point at the user's call."""

import sys
import traceback
import warnings

_LIBRARIES = {"fastnn", "sklearn", "scipy", "joblib", "contextlib"}  # between the user and us


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
    depth = next((i for i, name in enumerate(packages) if name not in _LIBRARIES), 1)
    warnings.warn(message, category, stacklevel=depth + 1)
