"""`tabular_pipeline` on real tables, beside CatBoost, HistGradientBoosting and RealMLP.

Each runs on its defaults and one thread. A time is the CPU's, for `fit` and the test rows.
"""

import math
import time
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from bench.compare.public_tables import DOZEN, FRESH, TUNING, UNSEEN, WHOLE, Table, load, split
from bench.compare.report import duration
from bench.compare.timing import OURS, Row
from fastnn import tabular_pipeline

LEAST_PROBABILITY = 1e-7
MOST_CATEGORIES = 254  # that HistGradientBoosting takes beside "missing"


class Result(NamedTuple):
    seconds: float
    error: float  # the error rate, or √(1 − R²)
    log_loss: float  # NaN for numbers


LIMITS = {  # over CatBoost's
    TUNING: Result(1 / 3, 0.82, 0.85),
    UNSEEN: Result(math.inf, 0.93, math.inf),
}
FEW_ROWS_LIMIT = 1.03  # of the log loss, over CatBoost's


def typed(column: pd.Series) -> pd.Series:
    """The peers cannot read text, so they get ISO dates as seconds and the rest as categories."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = column.astype(object)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if dates.count() == text.count() and column.astype(str).str.contains("-").any():
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return text.fillna("<missing>").astype(str).astype("category")


def catboost(task: str, X: pd.DataFrame):
    kind = getattr(import_module("catboost"), f"CatBoost{task.title()}")
    categories = list(X.select_dtypes("category"))
    return kind(cat_features=categories, thread_count=1, verbose=0, allow_writing_files=False), X


def boosting(task: str, X: pd.DataFrame):
    """A column with more categories than it takes keeps its commonest."""
    kind = getattr(import_module("sklearn.ensemble"), f"HistGradientBoosting{task.title()}")
    common = {
        name: column.cat.set_categories(list(column.value_counts().index[:MOST_CATEGORIES]))
        for name, column in X.select_dtypes("category").items()
    }
    return kind(random_state=0), X.assign(**common)


def realmlp(task: str, X: pd.DataFrame):
    """It takes no missing numbers, so they become the median."""
    kind = getattr(import_module("pytabkit"), f"RealMLP_TD_{task.title()}")
    return kind(random_state=0, n_threads=1, device="cpu"), X.fillna(X.median(numeric_only=True))


PEERS = {"CatBoost": catboost, "Boosting": boosting, "RealMLP": realmlp}


@threadpool_limits.wrap(1)
def evaluate(model, X: pd.DataFrame, y: pd.Series, task: str, split=split) -> Result:
    X_train, X_test, y_train, y_test = split(X, y.astype(str) if task == "classifier" else y)
    start = time.process_time()
    model.fit(X_train, y_train)
    outputs = model.predict_proba(X_test) if task == "classifier" else model.predict(X_test)
    seconds = time.process_time() - start
    if task == "regressor":
        return Result(seconds, math.sqrt(1 - r2_score(y_test, outputs)), math.nan)
    is_true = y_test.to_numpy(object)[:, None] == np.asarray(model.classes_, object)
    hits = np.take_along_axis(is_true, outputs.argmax(axis=1, keepdims=True), axis=1)
    chances = (outputs * is_true).sum(axis=1).clip(LEAST_PROBABILITY)
    return Result(seconds, 1 - float(hits.mean()), -float(np.log(chances).mean()))


def without(part: str | None, model):
    """Take one part out of the recipe."""
    encoder, networks = model[0], model[-1]
    match part:
        case "Bins":
            encoder.numbers.n_bins = 0
        case "Whole numbers as categories":
            encoder.whole_numbers = False
        case "Whitened block":
            encoder.whiten = False
        case "Target means and screening":
            encoder.target = None
        case "Larger candidates":
            networks.set_params(estimator__hidden_layer_sizes=(64, 64))
        case "Ending the trials early":
            networks.ordered = False
        case "Averaging":
            networks.n_networks = 1
    return model


@cache
def result(contender: str, table: Table, part: str | None = None) -> Result:
    X, y = load(table)
    if contender == OURS:
        return evaluate(without(part, tabular_pipeline(table.task, 0)), X, y, table.task)
    return evaluate(*PEERS[contender](table.task, X.apply(typed)), y, table.task)


def relative(results: list[Result], base: list[Result]) -> Result:
    """The ratio of the total times, and the geometric mean ratios of error and log loss."""
    logs = np.ma.masked_invalid(np.log(np.divide(results, base)))
    seconds = sum(each.seconds for each in results) / sum(each.seconds for each in base)
    return Result(seconds, *np.exp(logs.mean(axis=0).filled(math.nan))[1:])


def compare(tables: tuple[Table, ...], peers: tuple[str, ...]) -> Row:
    """One table's errors, or several tables' mean ratios to the first peer's."""
    found = {name: [result(name, table) for table in tables] for name in (OURS, *peers)}
    ratios = {name: relative(results, found[peers[0]]) for name, results in found.items()}
    shown = {name: found[name][0] for name in found} if len(tables) == 1 else ratios
    notes = {name: f"{each.error:.3f}" for name, each in shown.items()}
    ours = ratios[OURS]
    if len(tables) > 1:
        errors = np.divide(found[OURS], found[peers[0]])[:, 1]
        notes[f"Median error / {peers[0]}'s"] = f"{np.median(errors):.3f}"
    notes[f"Log loss / {peers[0]}'s"] = "" if math.isnan(ours.log_loss) else f"{ours.log_loss:.3f}"
    for name, results in found.items():
        notes[f"{name} time"] = duration(sum(each.seconds for each in results))
    limits = LIMITS.get(tables) if peers[0] == "CatBoost" else None
    over = [
        name for name in Result._fields if limits and getattr(ours, name) > getattr(limits, name)
    ]
    return Row(notes=notes, failure=", ".join(over))


def few_rows(n_rows: int) -> Row:
    """The log loss on all other rows, beside that of CatBoost with 300 trees."""
    ours, theirs = [], []
    for X, y in (load(table) for table in FRESH if table.task == "classifier"):
        few = partial(train_test_split, train_size=n_rows, stratify=y.astype(str), random_state=0)
        peer, columns = catboost("classifier", X.apply(typed))
        ours.append(evaluate(tabular_pipeline("classifier", 0), X, y, "classifier", few))
        theirs.append(evaluate(peer.set_params(iterations=300), columns, y, "classifier", few))
    ratio = relative(ours, theirs).log_loss
    notes = {"Log loss / CatBoost's": f"{ratio:.3f}"}
    return Row(notes=notes, failure="log loss" * bool(ratio > FEW_ROWS_LIMIT))


def band(table: Table) -> Row:
    """The share of other rows that a 90% band from 300 rows covers, as a mean over three splits."""
    shares = []
    for seed in range(3):
        X, X_test, y, y_test = train_test_split(*load(table), train_size=300, random_state=seed)
        model = tabular_pipeline("regressor", 0, loss="quantile", quantile=[0.05, 0.95])
        low, high = model.fit(X, y).predict(X_test).T
        shares.append(y_test.between(low, high).mean())
    covered = np.mean(shares)
    return Row(
        notes={"Covered": f"{covered:.3f}"}, failure="band" * bool(abs(covered - 0.9) > 0.03)
    )


def worth(part: str) -> Row:
    ratios = relative(*([result(OURS, table, each) for table in TUNING] for each in (part, None)))
    return Row(notes={name: f"{value:.3f}" for name, value in ratios._asdict().items()})


def cases(tables: tuple[Table, ...], *peers: str) -> dict:
    each = {table.name: partial(compare, (table,), peers) for table in tables}
    return each | {"All": partial(compare, tables, peers)}


PARTS = (
    "Bins",
    "Whole numbers as categories",
    "Whitened block",
    "Target means and screening",
    "Larger candidates",
    "Ending the trials early",
    "Averaging",
)
TABLES = {
    "Tuning tables": cases(TUNING, "CatBoost", "Boosting"),
    "Unseen tables": cases(UNSEEN, "CatBoost", "Boosting"),
    "Fresh tables": cases(FRESH, "CatBoost"),
    "A further dozen tables": cases(DOZEN, "CatBoost"),
    "Few rows": {f"{n_rows:,} rows": partial(few_rows, n_rows) for n_rows in (100, 300, 1000)},
    "Bands": {table.name: partial(band, table) for table in FRESH if table.task == "regressor"},
    "Whole tables": cases(WHOLE, "Boosting"),
    "RealMLP on the tuning tables": cases(TUNING, "RealMLP"),
    "The recipe without a part, over the whole": {part: partial(worth, part) for part in PARTS},
}
