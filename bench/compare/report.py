"""Results as JSON files, one a section, and as Markdown tables."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from statistics import geometric_mean

from bench.compare import RESULTS
from bench.compare.timing import MIXED, OURS, Row

SPEED_UPS = {OURS: "Speed-up", MIXED: "Mixed speed-up"}  # the column of each

Table = dict[str, Row]  # by case


def load(section: str) -> dict[str, Table]:
    """A section's saved tables, by title."""
    path = RESULTS / f"{section}.json"
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {
        title: {case: Row(**row) for case, row in table.items()} for title, table in saved.items()
    }


def save(section: str, tables: dict[str, Table]) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{section}.json").write_text(json.dumps(tables, default=asdict, indent=1))


def ratios(table: Table, name: str = OURS) -> list[float]:
    return [ratio for row in table.values() if (ratio := row.speed_up(name))]


def duration(seconds: float) -> str:
    rounded = float(f"{seconds:.3g}")
    unit, scale = ("s", 1) if rounded >= 1 else ("ms", 1e3) if rounded >= 1e-3 else ("µs", 1e6)
    return f"{rounded * scale:g} {unit}"


def durations(seconds: Mapping[str, float]) -> dict[str, str]:
    return {name: duration(value) for name, value in seconds.items()}


def cells(row: Row) -> dict[str, str]:
    """A row's text by column."""
    text = durations(row.seconds)
    for name, column in SPEED_UPS.items():
        if ratio := row.speed_up(name):
            text[column] = f"**{ratio:.2f}x**"
    return text | row.notes | ({"Failure": row.failure} if row.failure else {})


def markdown(title: str, table: Table) -> str:
    rows = [{"Case": case} | cells(row) for case, row in table.items()]
    means = {
        column: f"**{geometric_mean(speed_ups):.2f}x**"
        for name, column in SPEED_UPS.items()
        if len(speed_ups := ratios(table, name)) > 1
    }
    if means:
        rows.append({"Case": "Geometric mean"} | means)
    contenders = [name for row in table.values() for name in row.seconds]
    columns = list(dict.fromkeys(["Case", *contenders, *(name for row in rows for name in row)]))

    def line(texts: Iterable[str]) -> str:
        return f"| {' | '.join(texts)} |"

    rule = line(["---"] + ["---:"] * (len(columns) - 1))
    body = [line(row.get(column, "") for column in columns) for row in rows]
    return "\n".join([f"### {title}", "", line(columns), rule, *body, ""])
