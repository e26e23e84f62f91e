"""The jobs that sum a run up. docs/benchmarks.md starts with their table."""

import re
from collections import Counter
from collections.abc import Collection
from statistics import geometric_mean

from bench.compare import report
from bench.compare.timing import Row, peers_of

JOBS = {  # each job's section, and a pattern for the "title: case" of its cases
    "Whiten Fashion-MNIST and train on it": ("main_job", "^The main job:"),
    "Train typical networks": ("training", "^Training with"),
    "Train on dense input": ("training", "^Dense training"),
    "Train on hashed text": ("text", "hashed features:"),
    "Learn from a few rows at a time": ("small_calls", "`partial_fit`:"),
    "Predict": ("prediction", "^Prediction"),
    "Whiten with PCA": ("pca", "^PCA whitening( beside.*)?:"),
    "Scale columns": ("preprocessing", "^(Standard|MinMax)Scaler"),
    "Augment images": ("augmentation", "^Augmentation"),
}
SECTIONS = tuple(dict.fromkeys(section for section, _ in JOBS.values()))


def pattern(section: str) -> str:
    """Matches the section's cases that are part of a job."""
    return "|".join(cases for name, cases in JOBS.values() if name == section) or "^$"


def markdown(sections: Collection[str]) -> str:
    """A table of the jobs in these sections that have saved results, if there are any."""
    lines = []
    for job, (section, cases) in JOBS.items():
        rows = [
            row
            for title, table in report.load(section).items()
            for case, row in table.items()
            if re.search(cases, f"{title}: {case}") and row.ratio
        ]
        if section in sections and rows:
            lines.append(line(job, rows))
    head = ["### Summary", "", "| Job | Fastest peer | Cases | Speed-up | Worst case |"]
    return "\n".join([*head, "| --- | --- | ---: | ---: | ---: |", *lines, ""]) if lines else ""


def line(job: str, rows: list[Row]) -> str:
    ratios = [row.ratio for row in rows]
    fastest = [min(peers_of(row.seconds), key=row.seconds.get) for row in rows]
    wins = Counter(name.partition(",")[0] for name in fastest)  # the library, without its setting
    peers = ", ".join(name for name, _ in wins.most_common())
    worst = f"{min(ratios):.2f}x" if len(rows) > 1 else ""
    return f"| {job} | {peers} | {len(rows)} | **{geometric_mean(ratios):.2f}x** | {worst} |"
