"""What keeps chance and a busy machine out of the tests and the doctests."""

import gc
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from fastnn._core.runtime import team

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")
THREADS = team.max_threads()


def pytest_configure(config):
    # Fits are cut short on purpose. A test's own mark still overrides this.
    config.addinivalue_line("filterwarnings", "ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    team.measure_only(THREADS)  # a test that asks for another count gets just that team
    np.random.seed(0)  # noqa: NPY002  (what random_state=None draws from)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it


@pytest.fixture
def no_collector():
    """For tests that raise at every call: an error in the garbage collector's callbacks is lost."""
    gc.disable()
    yield
    gc.enable()
