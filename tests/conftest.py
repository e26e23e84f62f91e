import signal

import pytest


@pytest.fixture(scope="session", autouse=True)
def interrupts_are_heard():
    """A shell's background job ignores Ctrl-C, and the fits that wait for one would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
