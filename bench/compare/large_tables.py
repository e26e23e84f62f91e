"""`tabular_pipeline` on long, wide and many-valued tables, and on one row. The data is synthetic.

The fits run on one thread, each in a process of its own so that its peak memory can be read.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import psutil
from lightgbm import LGBMRegressor
from threadpoolctl import threadpool_limits

from bench.compare.report import duration
from bench.compare.table_accuracy import PEERS, Result, evaluate
from bench.compare.timing import OURS, Row, race
from fastnn import tabular_pipeline

MOST_BYTES = 1e9  # beside the frame, its training and test parts included
CONTENDERS = PEERS | {
    OURS: lambda task, X: (tabular_pipeline(task, random_state=0), X),
    "LightGBM": lambda task, X: (LGBMRegressor(n_jobs=1, verbose=-1), X),
}


def numbers(n_rows: int, width: int) -> tuple[pd.DataFrame, pd.Series]:
    """Four columns matter: a product, a sine and a step."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(width, n_rows)).T, copy=False).add_prefix("x")
    return X, X.x0 * X.x1 + np.sin(2 * X.x2) + (X.x3 > 0) + 0.3 * rng.normal(size=n_rows)


def signs(n_rows: int, width: int) -> tuple[pd.DataFrame, pd.Series]:
    X, y = numbers(n_rows, width)
    return X, y > 0.5


def with_text(n_rows: int, width: int, n_categories: int) -> tuple[pd.DataFrame, pd.Series]:
    """Two of 50 further columns matter too."""
    X, y = numbers(n_rows, width)
    rng = np.random.default_rng(1)
    labels, codes = (
        [f"c{i}" for i in range(n_categories)],
        rng.integers(n_categories, size=(50, n_rows)),
    )
    text = {f"t{j}": pd.Categorical.from_codes(each, labels) for j, each in enumerate(codes)}
    return X.assign(**text), y + sum(rng.normal(size=n_categories)[each] for each in codes[:2])


def measure(contender: str, make, task: str) -> tuple[Result, float]:
    X, y = make()
    if contender == OURS:  # which reads text
        X = X.astype(dict.fromkeys(X.select_dtypes("category"), str))
    model, X = CONTENDERS[contender](task, X)
    before = psutil.Process().memory_info().rss + X.memory_usage().sum()  # the split copies it
    result = evaluate(model, X, y, task)
    return result, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def large(make, task: str, peer: str) -> Row:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        found = {name: pool.submit(measure, name, make, task).result() for name in (OURS, peer)}
    (ours, n_bytes), (theirs, _) = found.values()
    notes = {
        "Error": f"{ours.error:.3f}",
        "Time": duration(ours.seconds),
        "Memory": f"{n_bytes / 1e9:.2f} GB",
        "Peer": peer,
        "Its error": f"{theirs.error:.3f}",
        "Its time": duration(theirs.seconds),
    }
    return Row(notes=notes, failure="memory" * bool(n_bytes > MOST_BYTES))


def one_row(width: int) -> Row:
    X, y = numbers(1000, width)
    calls = {}
    for name in (OURS, "CatBoost", "Boosting"):
        model = CONTENDERS[name]("regressor", X)[0]
        if name == "CatBoost" and width > 100:  # 1,000 trees take minutes, and predict slower
            model.set_params(iterations=50)
        with threadpool_limits(1):
            calls[name] = partial(model.fit(X, y).predict, X[:1])
    return race(
        calls.pop(OURS), calls, lambda out: np.testing.assert_allclose(out, y[:1], atol=1.5)
    )


TABLES = {  # the rows are those for training, and a third as many are the test
    "Large tables": {
        "1,000,000 rows of 20 numbers": partial(
            large, partial(numbers, 1_333_334, 20), "regressor", "CatBoost"
        ),
        "200,000 rows of 60 numbers and 50 texts of 10,000 values": partial(
            large, partial(with_text, 266_667, 60, 10_000), "regressor", "LightGBM"
        ),
        "40,000 rows of 13 numbers and 50 texts of 300 values": partial(
            large, partial(with_text, 53_334, 13, 300), "regressor", "LightGBM"
        ),
        "5,000 rows of 2,000 numbers": partial(
            large, partial(signs, 6667, 2000), "classifier", "Boosting"
        ),
    },
    "Predicting one row": {f"{width:,} columns": partial(one_row, width) for width in (20, 2000)},
}
