import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def single_threaded_blas():
    """The references are small, and BLAS's threads only slow them on a busy machine."""
    with threadpool_limits(1, "blas"):
        yield
