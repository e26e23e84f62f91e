"""Imports of optional packages."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or say which extra of fastnn installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module.partition('.')[0]}. "
            f'In fastnn\'s source folder, run: pip install ".[{extra}]"',
            name=module,
        ) from error
