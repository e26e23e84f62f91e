"""Imports point one way, as docs/architecture.md lays them out."""

import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "src" / "fastnn"
LAYERS = [  # each may import those before it
    {"_rules", "_stored", "_extras"},
    {"_arrays"},
    {"_core"},
    {"ops", "init", "augment", "_blas", "_config"},
    {"_estimator", "_pipelines"},
    {"mlp", "preprocessing"},
    {"tabular", "distributed", "export", "plot"},
]
IMPORT = re.compile(r"^ *(?:from fastnn c?import |(?:from|c?import) fastnn\.)(\w+)", re.MULTILINE)


def test_imports_point_down():
    height = {name: level for level, names in enumerate(LAYERS) for name in names}
    edges = {
        (path.relative_to(PACKAGE).parts[0].partition(".")[0], imported)
        for pattern in ("*.py", "*.pyx", "*.pxd")
        for path in PACKAGE.rglob(pattern)
        for imported in IMPORT.findall(path.read_text(encoding="utf-8"))
    }
    assert ("mlp", "_core") in edges
    between = {(a, b) for a, b in edges if a not in (b, "__init__") and b != "__version__"}
    assert {(a, b) for a, b in between if height[a] <= height[b]} == set()


def test_the_cores_folders_import_only_those_before_them():
    order = ["runtime", "arrays", "gemm", "nn", "stats", "image"]
    edges = {
        (path.parent.name, imported)
        for pattern in ("*/*.pyx", "*/*.pxd")
        for path in (PACKAGE / "_core").glob(pattern)
        for imported in re.findall(r"fastnn\._core\.(\w+)", path.read_text(encoding="utf-8"))
    }
    assert {folder for folder, _ in edges} == set(order)
    assert {(a, b) for a, b in edges if order.index(a) < order.index(b)} == set()
