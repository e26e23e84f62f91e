"""Teams that are larger than the cores they get."""

import os
import subprocess
import sys

import pytest
from joblib import Parallel, cpu_count, delayed
from problems import bits, problem, small
from threadpoolctl import threadpool_limits

from fastnn._core.runtime import team

X, y = problem(rows=600, features=150)


def fitted(threads):
    model = small(hidden_layer_sizes=(130, 70), batch_size=100, batch_norm=True, dropout=0.2)
    with threadpool_limits(threads, "openmp"):
        model.set_params(learning_rate="cosine", max_iter=12).fit(X, y)
        return bits(model), model.loss_curve_, model.predict_proba(X).tobytes()


def test_a_busy_neighbour_changes_no_bit():
    """The team then loses time, and takes turns with one thread in the course of a fit."""
    expected = fitted(1)
    spin = "import time\nprint(flush=True)\nwhile time.process_time() < 60: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as neighbour:
        try:
            neighbour.stdout.readline()
            for threads in (2, min(os.cpu_count() + 1, 64)):
                assert fitted(threads) == expected
        finally:
            neighbour.kill()


@pytest.mark.parametrize("threads", [5, 64])
def test_more_threads_than_pieces_of_work_change_no_bit(threads):
    assert fitted(threads) == fitted(1)


UNDER_A_QUOTA = """
import builtins, os, sys
from fastnn._core.runtime import team

def redirected(function):
    files = {"/sys/fs/cgroup/cpu.max": sys.argv[1]}
    return lambda path, *rest, **options: function(files.get(path, path), *rest, **options)

builtins.open, os.path.exists = redirected(open), redirected(os.path.exists)
print(team.max_threads())
"""


@pytest.mark.skipif(not team.OPENMP, reason="needs threads")
@pytest.mark.parametrize(("asked", "threads"), [({}, 1), ({"OMP_NUM_THREADS": "3"}, 3)])
def test_a_quota_sets_the_threads_unless_the_user_does(asked, threads, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (tmp_path / "cpu.max").write_text("50000 100000")  # half a core
    command = [sys.executable, "-c", UNDER_A_QUOTA, tmp_path / "cpu.max"]
    assert int(subprocess.check_output(command, env=os.environ | asked)) == threads


def test_worker_processes_divide_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = Parallel(n_jobs=2)(delayed(lambda: team.max_threads())() for _ in range(2))
    assert max(counts) <= max(cpu_count() // 2, 1)
