"""Make the site's reference from the docstrings. mkdocs.yml loads this file."""

import inspect
import pkgutil
from pathlib import PurePosixPath

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the page of each module that the navigation lists under api/."""
    [paths] = [entry["Reference"] for entry in config.nav if "Reference" in entry]
    for path in paths:
        if path.startswith("api/"):
            module = PurePosixPath(path).stem
            files.append(File.generated(config, path, content=f"# {module}\n\n::: {module}\n"))
    return files


class FilledDocstrings(griffe.Extension):
    """Estimators and transforms complete their docstrings and constructors at import."""

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        if not cls.path.startswith("fastnn.") or "._core." in cls.path or not cls.docstring:
            return
        kind = pkgutil.resolve_name(cls.path)
        if hasattr(kind, "_rules"):
            cls.docstring.value = inspect.getdoc(kind)
            parameters = [
                griffe.Parameter(
                    each.name,
                    kind=griffe.ParameterKind[each.kind.name.lower()],
                    default=None if each.default is each.empty else repr(each.default),
                )
                for each in inspect.signature(kind.__init__).parameters.values()
            ]
            init = griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
            cls.set_member("__init__", init)
