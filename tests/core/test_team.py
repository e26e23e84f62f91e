"""How a team's size is chosen, and teams that are larger than the cores they get."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from joblib import Parallel, cpu_count, delayed
from problems import bits, problem, small
from threadpoolctl import threadpool_limits

from fastnn._core.runtime import team

X, y = problem(rows=600, features=150)


def fitted(threads, epochs=12):
    model = small(hidden_layer_sizes=(130, 70), batch_size=100, batch_norm=True, dropout=0.2)
    with threadpool_limits(threads, "openmp"):
        model.set_params(learning_rate="cosine", max_iter=epochs).fit(X, y)
        return bits(model), model.loss_curve_, model.predict_proba(X).tobytes()


def over_the_best(threads, duration, turns):
    """From turn 100 on, the chosen sizes' time over that of the best size at each turn."""
    sizes = [min(threads, 2**level) for level in range(8)]
    best = sum(min(duration(size, turn) for size in sizes) for turn in range(100, turns))
    chosen = team.simulate(threads, duration, turns)[100:]
    return sum(duration(size, turn) for turn, size in enumerate(chosen, 100)) / best


@pytest.mark.parametrize("threads", [2, 6, 64])
@pytest.mark.parametrize("best", [1, 3, 8, 100])
@pytest.mark.parametrize("nanoseconds", [5e5, 1e8])
def test_the_fastest_size_is_found_and_trials_cost_little(threads, best, nanoseconds):
    def duration(size, turn):
        return nanoseconds * (best / size + size / best)

    assert over_the_best(threads, duration, 10_000) < 1.03


@pytest.mark.parametrize("busy", [1.4, 20])
def test_the_size_follows_the_state_of_the_cores(busy):
    def duration(size, turn):
        return 1e6 * (1 if size == 1 else busy if turn // 10_000 % 2 else 0.6)

    assert over_the_best(2, duration, 60_000) < 1.08


def test_a_hiccup_does_not_cost_the_team_its_place():
    def duration(size, turn):
        return 1e5 / size + (4e6 if turn % 5000 == 4999 else 0)

    assert over_the_best(2, duration, 50_000) < 1.04


def test_python_threads_side_by_side_change_no_bit():
    team.measure_only(0)

    def fit(_):
        return bits(small(hidden_layer_sizes=(130, 70), learning_rate="cosine").fit(X, y))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit, range(6))) == [fit(0)] * 6


def test_a_busy_neighbour_changes_no_bit():
    """The team then loses time, and takes turns with one thread in the course of a fit."""
    expected = fitted(1)
    spin = "import time\nprint(flush=True)\nwhile time.process_time() < 60: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as neighbour:
        try:
            neighbour.stdout.readline()
            team.measure_only(0)
            for threads in (2, min(os.cpu_count() + 1, 64)):
                assert fitted(threads) == expected
        finally:
            neighbour.kill()


@pytest.mark.parametrize("threads", [5, 64])
def test_more_threads_than_pieces_of_work_change_no_bit(threads):
    assert fitted(threads, epochs=1) == fitted(1, epochs=1)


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
