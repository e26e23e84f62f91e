"""fastnn beside its peers. Run `python -m bench.compare --help` in the project's root.

A section is a module, named in SECTIONS, that holds ``TABLES = {title: {case: function}}``.
Each function takes no arguments, sets its case up and returns a `timing.Row`, usually from
`timing.race`.
"""

from pathlib import Path

RESULTS = Path("build/compare")
SECTIONS = (
    "main_job",
    "standardize",
    "training",
    "small_calls",
    "options",
    "natural",
    "threads",
    "text",
    "kernels",
    "preprocessing",
    "pca",
    "prediction",
    "augmentation",
    "table_accuracy",
    "large_tables",
    "sweep",
    "resources",
    "hogwild_and_dask",
)
