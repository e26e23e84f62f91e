"""One chart of all saved results."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from bench.compare import SECTIONS, report


def draw(path: str) -> None:
    """A bar for each table's geometric mean, and a dot for each of its cases."""
    speed_ups = {
        title: ratios
        for section in SECTIONS
        if section != "scale_out"  # which sets fastnn beside its own other solvers
        for title, table in report.load(section).items()
        if (ratios := report.ratios(table))
    }
    figure = Figure(figsize=(9, 1.2 + 0.32 * len(speed_ups)), layout="constrained")
    axes = figure.subplots()
    means = [geometric_mean(ratios) for ratios in speed_ups.values()]
    axes.barh(list(speed_ups), [mean - 1 for mean in means], left=1, height=0.65, color="#8fbce6")
    for place, ratios in enumerate(speed_ups.values()):
        axes.plot(ratios, [place] * len(ratios), "o", markersize=3, color="#17395c")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed-up over the fastest peer (bar: geometric mean, dots: cases)")
    axes.invert_yaxis()
    axes.secondary_yaxis("right").set_yticks(range(len(means)), [f"{m:.1f}x" for m in means])
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
