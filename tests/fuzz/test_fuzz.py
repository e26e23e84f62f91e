import pytest

from fuzz import SCENARIOS, run


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_generated_calls(name):
    calls = run(20 if name == "frames" else 150, name=name)
    assert len({kind for _, kind in calls}) > 1
