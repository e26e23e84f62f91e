"""Imports point one way, as docs/architecture.md lays them out."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "src" / "fastnn"
LAYERS = [  # each may import those before it. A module of _common goes by its own name.
    {"rules", "stored", "extras", "warnings", "progress"},
    {"arrays"},
    {"frames"},
    {"_core", "rows"},
    {"ops", "init", "augment", "blas", "config", "losses", "validation_scale"},
    {"estimator", "pipelines"},
    {"preprocessing", "labels"},
    {"mlp"},
    {"tabular", "distributed", "plot"},
    {"export"},
]
IMPORT = re.compile(
    r"^ *(?:from fastnn(?:\._common)? c?import |(?:from|c?import) fastnn\.(?:_common\.)?)(\w+)",
    re.MULTILINE,
)


def part_of(path):
    return path.relative_to(PACKAGE).as_posix().removeprefix("_common/").split("/")[0].split(".")[0]


def test_imports_point_down():
    height = {name: level for level, names in enumerate(LAYERS) for name in names}
    edges = {
        (part_of(path), imported)
        for pattern in ("*.py", "*.pyx", "*.pxd")
        for path in PACKAGE.rglob(pattern)
        for imported in IMPORT.findall(path.read_text(encoding="utf-8"))
    }
    assert {("mlp", "_core"), ("estimator", "arrays")} <= edges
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


def test_the_add_ons_use_no_private_member_but_their_own():
    allowed = {"_replace", "_asdict", "_fields", "_meta"}  # of named tuples, and Dask's
    paths = [
        path
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        in ("tabular", "distributed", "export", "plot")
    ]
    found = set()
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
                owner, name = node.args[0], str(getattr(node.args[1], "value", ""))
            elif isinstance(node, ast.Attribute):
                owner, name = node.value, node.attr
            else:
                continue
            is_own = ast.unparse(owner) in ("self", "cls", "super()")
            if re.match("_[a-z]", name) and not is_own and name not in allowed:
                found.add(f"{path.name}: {ast.unparse(node)}")
    assert len(paths) > 4
    assert found == set()


def test_training_sees_no_estimator():
    estimators = re.compile(r"import .*(BaseMLP|MLPClassifier|MLPRegressor)|mlp\._(base|fitt)")
    paths = list((PACKAGE / "mlp").glob("_*/*.py"))
    assert len(paths) > 10
    assert [path.name for path in paths if estimators.search(path.read_text("utf-8"))] == []


def modules_imported_by(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                is_module = (PACKAGE.parent / f"{whole.replace('.', '/')}.py").exists()
                names.add(whole if is_module else node.module)
    return names


def test_the_mlps_modules_have_no_import_circle():
    graph = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): modules_imported_by(path)
        for path in (PACKAGE / "mlp").rglob("*.py")
    }
    assert "fastnn.mlp._fitting" in graph["fastnn.mlp._base"]
    TopologicalSorter(graph).prepare()  # raises on a circle


def test_preprocessing_is_entered_through_its_protocol():
    outside = [path for path in PACKAGE.rglob("*.py") if part_of(path) != "preprocessing"]
    names = set().union(*map(modules_imported_by, outside))
    inner = {name for name in names if name.startswith("fastnn.preprocessing.")}
    assert inner == {"fastnn.preprocessing._protocol"}
