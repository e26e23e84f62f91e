"""Make the site's reference from the docstrings. mkdocs.yml loads this file."""

import inspect
from pathlib import PurePosixPath

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import fastnn


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the page of each module that the navigation lists under api/."""
    [paths] = [entry["Reference"] for entry in config.nav if "Reference" in entry]
    for path in paths:
        if path.startswith("api/"):
            module = PurePosixPath(path).stem
            files.append(File.generated(config, path, content=f"# {module}\n\n::: {module}\n"))
    return files


class FilledDocstrings(griffe.Extension):
    """The MLPs fill their docstrings in at import, so the source has only a template."""

    def on_class_instance(self, *, cls: griffe.Class, **_: object) -> None:
        if cls.name in fastnn.__all__:
            cls.docstring.value = inspect.getdoc(getattr(fastnn, cls.name))
