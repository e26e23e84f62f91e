"""A fitted model's notebook display names the columns that it leaves out."""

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
