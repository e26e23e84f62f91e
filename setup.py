"""Cythonize the core once, then compile the same C for each instruction set."""

import copy
import gc
import io
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
import threading
from contextlib import redirect_stderr
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError


def target_platform() -> str:
    """A universal2 Python builds for this Mac alone, since AVX and libomp suit one of its CPUs."""
    name = sysconfig.get_platform()
    if name.endswith("universal2"):
        match os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}").split():
            case ["-arch", cpu]:  # the variable gives the wheel its name
                name = os.environ["_PYTHON_HOST_PLATFORM"] = name.replace("universal2", cpu)
    return name


PLATFORM = target_platform()
CORE = Path("src/fastnn/_core")
RUNTIME = CORE / "runtime"
WINDOWS = PLATFORM.startswith("win")
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt", "-mtune=znver2"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
OPTIMIZE = "-O" + os.environ.get("FASTNN_OPT_LEVEL", "3")
# The compiler may not fuse a multiplication with an addition, so the source decides the rounding.
FLAGS = [OPTIMIZE, "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += ["-Wno-unused-function"]  # Clang would list every kernel that a module does not call
SANITIZE = bool(os.environ.get("FASTNN_SANITIZE"))  # see `make sanitize`
if SANITIZE:
    FLAGS += ["-O1", "-g1", "-DSANITIZE", "-fno-wrapv"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []
MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
]
OPENMP_COMPILE, OPENMP_LINK = {
    "macosx": (["-Xpreprocessor", "-fopenmp"], ["-lomp"]),
    "win": (["/clang:-fopenmp"], ["libomp.lib"]),
}.get(PLATFORM.split("-")[0], (["-fopenmp"], ["-fopenmp"]))
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": SANITIZE,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}
ONLY = os.environ.get("FASTNN_BUILD_ONLY")  # one variant, or "native" for this CPU's best
ONE_TRANSLATION_AT_A_TIME = threading.Lock()  # Cython keeps global state


def variants() -> dict[str, list[str]]:
    """Compiler flags by variant."""
    flags: dict[str, list[str]] = {"baseline": []}
    if PLATFORM.endswith(("x86_64", "amd64")):
        flags |= {"avx2": AVX2, "avx512": AVX512}
    return {ONLY: flags[ONLY]} if ONLY and ONLY != "native" else flags


def module_name(source: Path) -> str:
    return f"{source.parent.name}.{source.stem}"


def extensions() -> list[Extension]:
    def compiled(name: str, source: Path, flags: list[str]) -> Extension:
        prefix = "/clang:" if WINDOWS else ""
        return Extension(
            f"fastnn._core.{name}",
            [source.as_posix()],
            include_dirs=[str(RUNTIME), numpy.get_include()],
            depends=[header.as_posix() for header in RUNTIME.glob("*.h")],
            define_macros=MACROS + [("FLOAT64", "1")] * source.stem.endswith("64"),
            extra_compile_args=[prefix + flag for flag in FLAGS + SANITIZERS + flags],
            extra_link_args=[*SANITIZERS],
        )

    return [compiled("runtime.cpu", RUNTIME / "cpu.pyx", [])] + [
        compiled(f"{variant}.{module_name(source)}", source, flags)
        for source in sorted(CORE.glob("*/*.pyx"))
        if source.stem != "cpu"
        for variant, flags in variants().items()
    ]


class StopAtHints(io.TextIOBase):
    """An error stream for Cython, which would only print that a kernel takes the GIL."""

    def write(self, text: str) -> int:
        if text.startswith("performance hint") and not SANITIZE:  # bounds checks draw hints
            raise SystemExit(text)  # before the C is written, so the next build fails too
        return sys.__stderr__.write(text)


@cache
def translated(source: str) -> list[str]:
    with redirect_stderr(StopAtHints()):
        [module] = cythonize(
            Extension(f"fastnn._core.{module_name(Path(source))}", [source]),
            build_dir="build/sanitize/cython" if SANITIZE else "build/cython",
            include_path=["src"],
            compiler_directives=DIRECTIVES,
            quiet=True,  # or it prints two lines for each file
        )
    return module.sources


class BuildVariants(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or (os.cpu_count() or 1) + 1  # one may wait for Cython

    def build_extensions(self) -> None:
        if WINDOWS:
            self.use_clang_cl()
        if ONLY == "native":
            self.keep_native_variant()
        super().build_extensions()

    def keep_native_variant(self) -> None:
        """Build the module that detects the CPU, and drop all but the variant that it picks."""
        detector, *others = self.extensions
        self.build_extension(detector)
        spec = spec_from_file_location(detector.name, self.get_ext_fullpath(detector.name))
        cpu = module_from_spec(spec)
        spec.loader.exec_module(cpu)
        prefix = f"fastnn._core.{cpu.supported_variants()[0]}."
        self.extensions = [detector, *(ext for ext in others if ext.name.startswith(prefix))]

    def build_extension(self, ext: Extension) -> None:
        """Each thread runs this, so one module is translated while others are compiled."""
        ext = copy.copy(ext)
        with ONE_TRANSLATION_AT_A_TIME:
            ext.sources = translated(ext.sources[0])
        if ext.name.endswith(".team") and self.has_openmp():  # it opens every parallel region
            ext.extra_compile_args = ext.extra_compile_args + OPENMP_COMPILE
            ext.extra_link_args = ext.extra_link_args + OPENMP_LINK
        own = copy.copy(self)  # variants share a C file, so each needs its own object folder
        own.build_temp = os.path.join(self.build_temp, ext.name)
        build_ext.build_extension(own, ext)

    def copy_extensions_to_source(self) -> None:
        for ext in self.extensions:
            Path("src", *ext.name.split(".")).parent.mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()

    def use_clang_cl(self) -> None:
        """MSVC has no vector extensions. Its linker stays, and needs Clang's CPU detection."""
        self.compiler.initialize()
        self.compiler.cc = "clang-cl"
        query = ["clang-cl", "/clang:--rtlib=compiler-rt", "/clang:-print-libgcc-file-name"]
        runtime = subprocess.check_output(query, text=True).strip()
        for ext in self.extensions:
            ext.extra_objects.append(runtime)

    def has_openmp(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=OPENMP_COMPILE)
                # As a module is linked: the command for an executable leaves out LDFLAGS.
                self.compiler.link_shared_object(objects, "out", folder, extra_postargs=OPENMP_LINK)
            except (CompileError, LinkError):
                self.warn("this compiler has no OpenMP, so fastnn will run on one thread")
                return False
        return True


gc.set_threshold(1_000_000)  # by default, collections take a third of Cython's time
setup(ext_modules=extensions(), cmdclass={"build_ext": BuildVariants})
