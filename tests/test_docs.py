"""The manual's code runs, a page at a time, and its links lead somewhere."""

import contextlib
import importlib.util
import itertools
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"^```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def pages_with(pattern):
    found = {page: re.findall(pattern, page.read_text(encoding="utf-8")) for page in PAGES}
    return [pytest.param(page, hits, id=page.name) for page, hits in found.items() if hits]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("page", "blocks"), pages_with(CODE))
def test_code_runs(page, blocks, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    blocks = itertools.takewhile(lambda block: "import torch" not in block, blocks)
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "__main__"})
    plt.close("all")
    if page.name in ("recipes.md", "custom-loss.md"):
        check_output(capsys.readouterr().out, "".join(OUTPUT.findall(page.read_text("utf-8"))))


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs PyTorch")
@pytest.mark.parametrize(("page", "_"), pages_with(r"\nimport torch\n"))
def test_code_with_pytorch_runs(page, _):
    """In a process of its own, since PyTorch sets the number of threads."""
    code = "\n".join(CODE.findall(page.read_text(encoding="utf-8")))
    subprocess.run([sys.executable, "-c", code], check=True)


def check_output(printed, shown):
    """The same words, and numbers within a tenth or two units of their last digit."""
    assert NUMBER.sub("", printed) == NUMBER.sub("", shown)
    for found, expected in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        unit = 10.0 ** -len(expected.partition(".")[2])
        assert float(found) == pytest.approx(float(expected), rel=0.1, abs=2.5 * unit), printed


@pytest.mark.parametrize(("page", "links"), pages_with(r"\]\((?!https?:)([^)#]+)"))
def test_links_exist(page, links):
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(("page", "links"), pages_with(r"\]\((?!https?:)([^)#]*)#([^)]+)"))
def test_linked_sections_exist(page, links):
    for name, anchor in links:
        text = (page.parent / (name or page.name)).read_text(encoding="utf-8").lower()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


JOBS = re.findall(
    r"examples/(\w+)\.py\).*?```py\n(.*?)```.*?```text\n(.*?)```",
    (ROOT / "docs" / "examples.md").read_text(encoding="utf-8"),
    re.DOTALL,
)


@pytest.mark.parametrize(("name", "lines", "result"), JOBS, ids=[job[0] for job in JOBS])
def test_an_example_has_the_lines_and_the_result_shown(name, lines, result, tmp_path, capsys):
    path = ROOT / "examples" / f"{name}.py"
    assert textwrap.indent(lines, "    ") in path.read_text(encoding="utf-8")
    plt.switch_backend("agg")
    (tmp_path / "docs" / "images").mkdir(parents=True)
    with contextlib.chdir(tmp_path):
        runpy.run_path(path, run_name="__main__")
    plt.close("all")
    printed = capsys.readouterr().out
    assert NUMBER.sub("", printed) == NUMBER.sub("", result)
    found, shown = ([*map(float, NUMBER.findall(text))] for text in (printed, result))
    assert found == pytest.approx(shown, rel=0.1)  # each instruction set rounds in its own way
