"""`verbose` and the progress bar."""

import math
import sys

import pytest
from problems import problem, small

from fastnn._common import progress

X, y = problem()


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_verbose_prints_each_iteration(solver, capsys):
    model = small(solver=solver, verbose=True).fit(X, y)
    lines = [line.split(", loss = ") for line in capsys.readouterr().out.splitlines()]
    assert [name for name, _ in lines] == ["Iteration 1", "Iteration 2", "Iteration 3"]
    assert float(lines[-1][1]) == pytest.approx(model.loss_, abs=1e-6)


def test_verbose_gives_the_score_and_the_reason_to_stop(capsys):
    small(verbose=1, early_stopping=True, tol=9, n_iter_no_change=1).fit(X, y)
    printed = capsys.readouterr().out
    assert printed.count("Validation score") == 3 and "Stopping" in printed


@pytest.mark.parametrize(
    ("options", "terminal", "quiet_seconds", "shown"),
    [
        ({"progress": True}, False, math.inf, True),
        ({"progress": True, "solver": "lbfgs"}, False, math.inf, True),
        ({"progress": False}, True, 0, False),
        ({}, True, 0, True),
        ({}, True, math.inf, False),
        ({}, False, 0, False),
        ({"verbose": True}, True, 0, False),
    ],
)
def test_who_sees_the_bar(options, terminal, quiet_seconds, shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    small(**options).fit(X, y)
    drawn = capsys.readouterr().err
    assert ("1/3" in drawn) == shown
    assert drawn.endswith(" \r") if shown else not drawn  # it clears itself
