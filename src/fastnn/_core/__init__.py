"""The compiled core. Its modules load from the folder of the best variant that the CPU runs.

The folders here are namespace packages, so `nn` also covers `avx2/nn` once `avx2` is on the path.
"""

import os
from importlib import import_module

from fastnn._core.runtime.cores import BINDS_THREADS, unbound
from fastnn._core.runtime.cpu import supported_variants

VARIANTS = [name for name in supported_variants() if os.path.isdir(f"{__path__[0]}/{name}")]
VARIANT = os.environ.get("FASTNN_ISA") or VARIANTS[0]
if VARIANT not in VARIANTS:
    raise ImportError(
        f"FASTNN_ISA={VARIANT} is not available on this CPU; choose from {', '.join(VARIANTS)}."
    )
__path__.append(os.path.join(__path__[0], VARIANT))
if BINDS_THREADS:
    with unbound():  # GNU's runtime reads the CPUs as it loads, and LLVM's at its first call
        import_module("fastnn._core.runtime.team").max_threads()
