"""Cythonize the core once, then compile the same C for each instruction set."""

import copy
import os
import sysconfig
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

CORE = Path("src/fastnn/_core")
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt", "-mtune=znver2"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
# Contraction is off so that the source alone decides what is fused, and so the bits.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
SANITIZE = bool(os.environ.get("FASTNN_SANITIZE"))  # see `make sanitize`
if SANITIZE:
    FLAGS += ["-O1", "-g1", "-DSANITIZE", "-fno-wrapv"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []
MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": SANITIZE,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}


def variants() -> dict[str, list[str]]:
    """Compiler flags by variant. FASTNN_BUILD_ONLY names one, for a quicker rebuild."""
    flags: dict[str, list[str]] = {"baseline": []}
    if sysconfig.get_platform().endswith(("x86_64", "amd64")):
        flags |= {"avx2": AVX2, "avx512": AVX512}
    only = os.environ.get("FASTNN_BUILD_ONLY")
    return {only: flags[only]} if only else flags


def extensions() -> list[Extension]:
    modules = cythonize(
        [Extension(f"fastnn._core.{pyx.stem}", [str(pyx)]) for pyx in sorted(CORE.glob("*.pyx"))],
        build_dir="build/sanitize/cython" if SANITIZE else "build/cython",
        include_path=["src"],
        compiler_directives=DIRECTIVES,
    )

    def compiled(name: str, module: Extension, flags: list[str]) -> Extension:
        return Extension(
            f"fastnn._core.{name}",
            module.sources,
            include_dirs=[str(CORE), numpy.get_include()],
            depends=[str(header) for header in CORE.glob("*.h")],
            define_macros=MACROS,
            extra_compile_args=FLAGS + SANITIZERS + flags,
            extra_link_args=[*SANITIZERS],
        )

    by_name = {module.name.rpartition(".")[2]: module for module in modules}
    detection = compiled("cpu", by_name.pop("cpu"), [])
    return [detection] + [
        compiled(f"{variant}.{name}", module, flags)
        for name, module in by_name.items()
        for variant, flags in variants().items()
    ]


class BuildVariants(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, ext: Extension) -> None:
        if ext.name.endswith(".team"):  # the one module that opens parallel regions
            openmp = self.openmp_flags()
            ext.extra_compile_args += openmp
            ext.extra_link_args += openmp
        own = copy.copy(self)  # variants share a C file, so each needs its own object folder
        own.build_temp = os.path.join(self.build_temp, ext.name)
        build_ext.build_extension(own, ext)

    def copy_extensions_to_source(self) -> None:
        for variant in variants():
            (CORE / variant).mkdir(exist_ok=True)
        super().copy_extensions_to_source()

    def openmp_flags(self) -> list[str]:
        flags = ["-fopenmp"]
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=flags)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                self.warn("this compiler has no OpenMP, so fastnn will run on one thread")
                return []
        return flags


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildVariants})
