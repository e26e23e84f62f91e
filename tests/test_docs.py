"""The manual's code runs, a page at a time, and its links lead somewhere."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def pages_with(pattern):
    found = {page: re.findall(pattern, page.read_text(encoding="utf-8")) for page in PAGES}
    return [pytest.param(page, hits, id=page.name) for page, hits in found.items() if hits]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("page", "blocks"), pages_with(CODE))
def test_code_runs(page, blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "__main__"})
    plt.close("all")


@pytest.mark.parametrize(("page", "links"), pages_with(r"\]\((?!https?:)([^)#]+)"))
def test_links_exist(page, links):
    assert [link for link in links if not (page.parent / link).exists()] == []
