"""The notebook display's note on the columns that a model leaves out."""

from collections.abc import Callable
from html import escape
from typing import Any

from fastnn._pipelines import steps_of

MOST_NAMES = 50


class ShowsColumns:
    """For a `TableEncoder`, or a Pipeline with one. It must come before scikit-learn's bases."""

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram = super()._repr_html_  # type: ignore[misc]
        return lambda: diagram() + _note(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        if "text/html" in bundle:
            bundle["text/html"] += _note(self)
        return bundle


def _note(model: Any) -> str:
    readers = [step.reader_ for _, step in steps_of(model) if hasattr(step, "reader_")]
    names = [
        f"<code>{escape(reader.columns_[i]) if reader.columns_ else i}</code>"
        for reader in readers
        for i, kind in enumerate(reader.kinds_)
        if kind == "unused"
    ]
    if not names:
        return ""
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return (
        "<p>Columns left out, as they are empty or their values do not repeat: "
        f"{', '.join(names[:MOST_NAMES])}{more}.</p>"
    )
