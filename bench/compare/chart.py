"""Draw the README's chart from the first table of docs/benchmarks.md: `make chart`."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
BAR, DARK = "#8fbce6", "#17395c"


class Job(NamedTuple):
    name: str
    peers: str
    mean: float
    worst: float | None  # a job of one case has none


def read_jobs(page: str) -> list[Job]:
    table = re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0]
    jobs = []
    for line in table.splitlines()[2:]:
        name, peers, _, mean, worst = (cell.strip(" *") for cell in line.strip("|").split("|"))
        jobs.append(Job(name, peers, float(mean[:-1]), float(worst[:-1]) if worst else None))
    return jobs


def draw(jobs: list[Job]) -> Figure:
    """A bar for each job's mean speed-up, and a dot for its worst case."""
    figure = Figure(figsize=(9, 0.9 + 0.5 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(jobs)), [job.mean for job in jobs], height=0.62, color=BAR)
    labels = [
        f"{job.mean:.1f}x" + (f" (worst {job.worst:.2f}x)" if job.worst else "") for job in jobs
    ]
    axes.bar_label(bars, labels, padding=5)
    [dots] = axes.plot([job.worst for job in jobs], range(len(jobs)), "o", color=DARK)
    parity = axes.axvline(1, color="black", linewidth=1, linestyle=":")
    for place, job in enumerate(jobs):
        beside = {"transform": axes.get_yaxis_transform(), "ha": "right"}
        peers = textwrap.shorten(f"against {job.peers}", 56, placeholder=" …")
        axes.text(-0.015, place, job.name, va="bottom", size=11, **beside)
        axes.text(-0.015, place + 0.06, peers, va="top", size=8.5, color="dimgrey", **beside)
    axes.set(xlabel="Speed-up over the fastest peer", yticks=[], ylim=(len(jobs) - 0.5, -0.5))
    axes.set_xlim(0, 1.4 * max(job.mean for job in jobs))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    names = ["Geometric mean of the cases", "Worst case", "As fast as the peer"]
    figure.legend([bars, dots, parity], names, loc="outside upper right", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    draw(read_jobs(page)).savefig(DOCS / "images" / "speed.png", dpi=110)
