import pytest

from fuzz import SCENARIOS, run


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_generated_calls(name):
    calls = run(20 if name == "frames" else 150, name=name)
    assert len({kind for _, kind in calls}) > 1


def test_stacked_batch_norms_that_have_seen_no_variance():
    assert run(1, 700432, "tables").total() > 10
