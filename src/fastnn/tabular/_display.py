"""A table model in a notebook: how it reads each column, and how well it does."""

from collections import Counter
from html import escape
from typing import Any

from sklearn.utils import estimator_html_repr

from fastnn._common.pipelines import steps_of

MOST_COLUMNS = 200
CELL_STYLE = 'style="text-align: left; padding: 2px 16px 2px 0"'


def display(model: Any) -> str:
    """Return HTML for a `TableEncoder` or its Pipeline. Before `fit`, show the usual diagram."""
    steps = [step for _, step in steps_of(model)]
    encoders = [step for step in steps if hasattr(step, "reader_")]
    if not encoders:
        return estimator_html_repr(model)
    title = " → ".join(type(step).__name__ for step in steps)
    return f"<p><b>{escape(title)}</b></p>{_losses(steps[-1])}{_kinds(encoders[0])}"


def _losses(ensemble: Any) -> str:
    if getattr(ensemble, "validation_loss_", None) is None:
        return ""
    return (
        f"<p>Held-out loss ({ensemble.estimator.loss}): <b>{ensemble.validation_loss_:.4g}</b>, "
        f"against {ensemble.baseline_loss_:.4g} for the best constant.</p>"
    )


def _kinds(encoder: Any) -> str:
    kinds = encoder.kinds_
    names = encoder.reader_.columns_ or range(len(kinds))
    used_first = sorted(range(len(kinds)), key=lambda i: kinds[i] == "unused")
    counts = ", ".join(f"{kind} ({count})" for kind, count in Counter(kinds).most_common())
    if len(kinds) > MOST_COLUMNS:
        counts += f". The first {MOST_COLUMNS} are shown"
    rows = [_row("th", "Column", "Kind")]
    rows += [_row("td", str(names[i]), kinds[i]) for i in used_first[:MOST_COLUMNS]]
    return (
        f"<p>Columns by kind: {counts}.</p>"
        f'<div style="max-height: 30em; overflow: auto"><table>{"".join(rows)}</table></div>'
    )


def _row(tag: str, *texts: str) -> str:
    cells = "".join(f"<{tag} {CELL_STYLE}>{escape(text)}</{tag}>" for text in texts)
    return f"<tr>{cells}</tr>"
