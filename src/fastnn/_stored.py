"""The format number in the stored state of fastnn's objects."""

from typing import Any

FORMAT = 1


def without_format(state: dict[str, Any], owner: str) -> dict[str, Any]:
    """Return the rest of a stored state, if this version can read its format."""
    state = dict(state)
    version = state.pop("_format", None)
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"This stored {owner} is damaged: it has no format.")
    if version > FORMAT:
        raise ValueError(
            f"This {owner} was stored in format {version}, and this version of "
            f"fastnn reads formats up to {FORMAT}. Upgrade fastnn to open it."
        )
    return state
