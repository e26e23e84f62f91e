"""Fast preprocessing and small neural networks on a CPU, as scikit-learn estimators."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

# This registers a hook for forks, needed as soon as any library has started OpenMP's threads.
from fastnn._core.runtime import team as _team  # noqa: F401

if TYPE_CHECKING:
    from fastnn import augment, distributed, export, init, ops, plot  # noqa: F401
    from fastnn._common.config import show_config
    from fastnn.mlp import MLPClassifier, MLPRegressor
    from fastnn.preprocessing import PCA, ZCA, MeanSubtractor, MinMaxScaler, StandardScaler
    from fastnn.tabular import tabular_pipeline

__version__ = "0.4.0"
__all__ = [
    "PCA",
    "ZCA",
    "MLPClassifier",
    "MLPRegressor",
    "MeanSubtractor",
    "MinMaxScaler",
    "StandardScaler",
    "show_config",
    "tabular_pipeline",
]

# Names load on first use, so that `import fastnn.ops` does not pay for scikit-learn. These
# modules are searched in turn.
_HOMES = ("preprocessing", "mlp", "tabular", "_common.config")


def __getattr__(name: str) -> object:
    if name.isalpha() and find_spec(f"fastnn.{name}"):  # a public submodule
        return import_module(f"fastnn.{name}")
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"fastnn.{home}"), name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'fastnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
