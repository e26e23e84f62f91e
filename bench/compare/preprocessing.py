"""The scalers, beside scikit-learn and array libraries."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose
from sklearn import preprocessing
from sklearn.datasets import load_digits

import fastnn
from bench.benchmarks.data import correlated
from bench.compare import array_peers
from bench.compare.inputs import fashion_mnist
from bench.compare.limits import note_memory_share
from bench.compare.timing import Row, race

INPUTS = {
    "60000×784": lambda: fashion_mnist()[0],
    "5000×784": lambda: fashion_mnist()[0][:5000],
    "500000×54": lambda: correlated(500_000, 54),
    "1797×64": lambda: load_digits().data.astype(np.float32),
    "400×4096": lambda: correlated(400, 4096),
} | {  # nothing was tuned on the last three
    f"{rows}×{columns}": partial(correlated, rows, columns)
    for rows, columns in [(20_000, 54), (2500, 301), (6007, 19), (45_000, 37), (311, 907)]
}


def scaling(name: str, dtype: type, case: str) -> Row:
    def check(scaled: np.ndarray) -> None:
        exact, some = X.astype(np.float64), slice(None, None, -13)  # all rows would take seconds
        expected = theirs.fit(exact).transform(exact[some])
        tolerance = 1e-5 if dtype == np.float32 else 1e-10
        assert scaled.dtype == dtype
        assert_allclose(scaled[some], expected, rtol=tolerance, atol=tolerance)

    X = INPUTS[case]().astype(dtype, copy=False)
    ours, theirs = getattr(fastnn, name)(), getattr(preprocessing, name)()
    peers = {"scikit-learn": partial(theirs.fit_transform, X)} | array_peers.transformers(name, X)
    row = race(partial(ours.fit_transform, X), peers, check)
    return note_memory_share(row, 3 * X.nbytes)  # read to fit, then read and write to transform


TABLES = {
    name + suffix: {case: partial(scaling, name, dtype, case) for case in INPUTS}
    for suffix, dtype in [("", np.float32), (", float64", np.float64)]
    for name in ("StandardScaler", "MinMaxScaler")
}
