"""A fitted model's notebook display gives its held-out loss and the kind of each column."""

import re

import numpy as np
import pandas as pd
import pytest
import sklearn

from fastnn.tabular import TableEncoder, tabular_pipeline

MARKUP = "<img src=x onerror=alert(1)>"
X = pd.DataFrame({"word": [MARKUP, "b"] * 10, MARKUP: [f"id{i}" for i in range(20)], "gap": None})


def cells(page):
    return re.findall(r"<td [^>]*>(.*?)</td>", page)


@pytest.mark.parametrize("model", [TableEncoder(), tabular_pipeline("classifier")])
def test_each_column_is_shown_as_text(model):
    assert "Columns by kind" not in model._repr_html_()
    model.fit(X, [0, 1] * 10)
    for page in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        escaped = "&lt;img src=x onerror=alert(1)&gt;"
        assert cells(page) == ["word", "category", escaped, "unused", "gap", "unused"]
        assert MARKUP not in page and len(page) < 2000
    with sklearn.config_context(display="text"):
        assert not hasattr(model, "_repr_html_")
        assert list(model._repr_mimebundle_()) == ["text/plain"]


def test_the_loss_is_shown_beside_a_constants():
    model = tabular_pipeline("classifier", 0).fit(X, [0, 1] * 10)
    assert f"<b>{model[1].validation_loss_:.4g}</b>, against 0.6931" in model._repr_html_()


def test_a_wide_table_shows_its_used_columns_first():
    wide = np.random.default_rng(0).normal(size=(300, 400))
    page = TableEncoder(target="numbers").fit(wide, wide[:, 399])._repr_html_()
    assert cells(page)[:4] == ["399", "number", "0", "unused"]
    assert "unused (399), number (1). The first 200 are shown." in page
