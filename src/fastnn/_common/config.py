"""What this installation runs on."""

import scipy.linalg  # noqa: F401  (loads the BLAS that PCA uses)
from threadpoolctl import threadpool_info

from fastnn import __version__
from fastnn._core import VARIANT, VARIANTS
from fastnn._core.gemm.mixed import mixed_pays
from fastnn._core.runtime import team


def show_config() -> None:
    """Print the instruction-set variant, the thread count, mixed precision and the BLAS."""
    print(f"fastnn {__version__}")
    print(f"variant: {VARIANT} (available: {', '.join(VARIANTS)})")
    print(f"threads: {team.max_threads()} ({'OpenMP' if team.OPENMP else 'built without OpenMP'})")
    print(f"mixed precision: {'16-bit integers' if mixed_pays() else 'float32'}")
    for pool in threadpool_info():
        if pool["user_api"] == "blas":
            print(
                f"BLAS: {pool['internal_api']} {pool['version']} "
                f"({pool.get('architecture')}, {pool['num_threads']} threads)"
            )
