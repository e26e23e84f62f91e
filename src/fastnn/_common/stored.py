"""The one step from stored state, of any format so far, to today's attributes."""

import inspect
from functools import cache
from typing import Any

FORMAT = 4


def stored(attributes: dict[str, Any]) -> dict[str, Any]:
    """The names tell a part that was lost from one that did not exist yet."""
    return {**attributes, "_format": FORMAT, "_names": list(attributes)}


def upgraded(state: dict[str, Any], kind: type) -> dict[str, Any]:
    """Return the attributes of a stored object of class `kind`.

    A parameter that is newer than the state gets its default. Where that would change what the
    object does, or anything else has changed, the class says so in a static method
    ``_upgrade(state, format)``, which edits the state of an older format in place.
    """
    state = dict(state)
    version = state.pop("_format", None)
    if not isinstance(version, int) or version < 1:
        raise damaged(kind, "it has no format")
    if version > FORMAT:
        raise ValueError(
            f"This {kind.__name__} was stored in format {version}, and this version of "
            f"fastnn reads formats up to {FORMAT}. Upgrade fastnn to open it."
        )
    names = state.pop("_names", None)
    for name in names if isinstance(names, list) else ["list of _names"]:
        if name not in state:
            raise damaged(kind, f"it has no {name}")
    if version < FORMAT and hasattr(kind, "_upgrade"):
        kind._upgrade(state, version)
    for name, default in defaults_of(kind).items():
        state.setdefault(name, default)
    return state


@cache
def defaults_of(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def damaged(kind: type, cause: str) -> ValueError:
    return ValueError(f"This stored {kind.__name__} is damaged: {cause}.")
