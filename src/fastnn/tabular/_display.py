"""A fitted model's notebook display: how well it does, and how it reads each column."""

from collections import Counter
from html import escape
from typing import Any

from sklearn.utils import estimator_html_repr

from fastnn._pipelines import steps_of

MOST_COLUMNS = 200
CELL = 'style="text-align: left; padding: 2px 16px 2px 0"'


def display(model: Any) -> str:
    """Return HTML for a `TableEncoder` or its Pipeline. Before `fit`, show the usual diagram."""
    steps = [step for _, step in steps_of(model)]
    encoder, last = next((step for step in steps if hasattr(step, "reader_")), None), steps[-1]
    if encoder is None:
        return estimator_html_repr(model)
    page = f"<p><b>{escape(' → '.join(type(step).__name__ for step in steps))}</b></p>"
    if getattr(last, "validation_loss_", None) is not None:
        page += f"<p>Held-out loss ({last.estimator.loss}): <b>{last.validation_loss_:.4g}</b>"
        page += f", against {last.baseline_loss_:.4g} for the best constant.</p>"

    kinds = encoder.kinds_
    names = encoder.reader_.columns_ or range(len(kinds))
    shown = sorted(range(len(kinds)), key=lambda i: kinds[i] == "unused")[:MOST_COLUMNS]
    counts = ", ".join(f"{kind} ({count})" for kind, count in Counter(kinds).most_common())
    counts += f". The first {len(shown)} are shown" * (len(shown) < len(kinds))
    page += f'<p>Columns by kind: {counts}.</p><div style="max-height: 30em; overflow: auto">'
    page += f"<table><tr><th {CELL}>Column</th><th {CELL}>Kind</th></tr>"
    for i in shown:
        page += f"<tr><td {CELL}>{escape(str(names[i]))}</td><td {CELL}>{kinds[i]}</td></tr>"
    return page + "</table></div>"
