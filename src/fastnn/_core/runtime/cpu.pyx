"""CPU detection. Built once, with baseline flags, so that it runs anywhere."""

from fastnn._core.runtime.machine cimport has_avx2, has_avx512


def supported_variants():
    """The variants that this CPU can run, best first."""
    return ["avx512"] * (has_avx512() != 0) + ["avx2"] * (has_avx2() != 0) + ["baseline"]
