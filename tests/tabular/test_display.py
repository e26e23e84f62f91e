"""A fitted model's notebook display names the columns that it leaves out."""

import numpy as np
import pandas as pd
import pytest
import sklearn

from fastnn.tabular import TableEncoder, tabular_pipeline

MARKUP = "<img src=x onerror=alert(1)>"
X = pd.DataFrame({"word": [MARKUP, "b"] * 10, MARKUP: [f"id{i}" for i in range(20)], "gap": None})


@pytest.mark.parametrize("model", [TableEncoder(), tabular_pipeline("classifier")])
def test_left_out_columns_are_shown_as_text(model):
    assert "left out, as" not in model._repr_html_()
    model.fit(X, [0, 1] * 10)
    for page in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        assert "<code>&lt;img src=x onerror=alert(1)&gt;</code>, <code>gap</code>." in page
        assert MARKUP not in page
    with sklearn.config_context(display="text"):
        assert not hasattr(model, "_repr_html_")
        assert list(model._repr_mimebundle_()) == ["text/plain"]


def test_free_text_with_gaps_is_shown():
    notes = pd.DataFrame({"note": [*(f"text {i}" for i in range(9)), None, None]})
    assert (
        "gaps, as their values do not repeat: <code>note" in TableEncoder().fit(notes)._repr_html_()
    )


def test_the_columns_that_a_wide_table_loses_are_shown():
    wide = np.random.default_rng(0).normal(size=(300, 400))
    note = TableEncoder(target="numbers").fit(wide, wide[:, 0])._repr_html_().rpartition("<p>")[2]
    assert note.startswith("Columns left out of this wide table: <code>")
    assert note.endswith(" more.</p>")
    assert "<code>0</code>" not in note
