"""The notebook display's note on the columns that a model leaves out."""

from collections.abc import Callable
from html import escape
from typing import Any

from fastnn._pipelines import steps_of
from fastnn.tabular._text import MISSING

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
    encoders = [step for _, step in steps_of(model) if hasattr(step, "reader_")]
    return "".join(
        _paragraph(
            heading,
            [encoder.reader_.columns_[i] if encoder.reader_.columns_ else str(i) for i in columns],
        )
        for encoder in encoders
        for heading, columns in _left_out(encoder).items()
        if columns
    )


def _left_out(encoder: Any) -> dict[str, list[int]]:
    reader = encoder.reader_
    categories = dict(enumerate(reader.category_columns_))
    used = {reader.number_columns_[k] for k in encoder.kept_numbers_}
    used |= {categories.get(j) for j in encoder.categories_.used_columns().tolist()}
    gaps = {categories[j] for j, labels in enumerate(reader.labels_) if labels == [MISSING]}
    unused = {i for i, kind in enumerate(reader.kinds_) if kind == "unused"}
    return {
        "left out, as they are empty or their values do not repeat": sorted(unused),
        "left out but for their gaps, as their values do not repeat": sorted(gaps & used),
        "left out of this wide table": sorted(set(range(len(reader.kinds_))) - used - unused),
    }


def _paragraph(heading: str, names: list[str]) -> str:
    shown = ", ".join(f"<code>{escape(name)}</code>" for name in names[:MOST_NAMES])
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return f"<p>Columns {heading}: {shown}{more}.</p>"
