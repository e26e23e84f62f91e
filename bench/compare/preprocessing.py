"""PCA and the scalers, beside scikit-learn, its Intel extension, Faiss and array libraries."""

from functools import cache, partial
from importlib.util import find_spec

import faiss
import numpy as np
from numpy.testing import assert_allclose
from sklearn import decomposition, preprocessing
from sklearn.base import BaseEstimator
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
}

SCALER_INPUTS = INPUTS | {  # nothing was tuned on the last four
    f"{rows}×{columns}": partial(correlated, rows, columns)
    for rows, columns in [(20_000, 54), (9001, 13), (2500, 301), (70_000, 29), (130, 1531)]
}


@cache
def true_variances(case: str) -> np.ndarray:
    """The float64 variances along the principal axes, without those that are zero."""
    X = INPUTS[case]().astype(np.float64)
    X -= X.mean(axis=0)
    scatter = X.T @ X if len(X) > X.shape[1] else X @ X.T
    variances = np.linalg.eigvalsh(scatter)[::-1] / (len(X) - 1)
    return variances[variances > 1e-12 * variances[0]]


def faiss_whitening(X: np.ndarray, components: int | None, all_rows: bool = False) -> np.ndarray:
    pca = faiss.PCAMatrix(X.shape[1], components or min(X.shape), -0.5)  # the power that whitens
    if all_rows:
        pca.max_points_per_d = len(X)
    pca.train(X)
    return pca.apply(X)


def whitening(components: int | None, dtype: type, case: str) -> Row:
    def fit_then_transform(pca: BaseEstimator) -> np.ndarray:
        return pca.fit(X).transform(X)

    def check(white: np.ndarray) -> None:
        variances = true_variances(case)[:components]
        kept = len(variances)
        tolerance = 1e-3 if dtype == np.float32 else 1e-6
        assert white.dtype == dtype
        assert_allclose(ours.explained_variance_[:kept], variances, rtol=tolerance)
        assert_allclose(np.cov(white[:, :kept], rowvar=False), np.eye(kept), atol=tolerance)

    X = INPUTS[case]().astype(dtype, copy=False)
    ours = fastnn.PCA(components, whiten=True)
    solvers = {"scikit-learn": "auto"}
    if X.shape[1] < len(X) < 10 * X.shape[1]:  # "auto" passes this solver over, though it is faster
        solvers["scikit-learn, covariance_eigh"] = "covariance_eigh"
    peers = {
        name: partial(fit_then_transform, decomposition.PCA(components, whiten=True, svd_solver=s))
        for name, s in solvers.items()
    }
    if find_spec("sklearnex"):  # it is built for x86-64 only
        from sklearnex.decomposition import PCA

        peers["scikit-learn-intelex"] = partial(fit_then_transform, PCA(components, whiten=True))
    if dtype == np.float32:
        peers["Faiss"] = partial(faiss_whitening, X, components)
        if len(X) > 1000 * X.shape[1]:  # by default it then fits on a sample of so many rows
            peers["Faiss, all rows"] = partial(faiss_whitening, X, components, all_rows=True)
    peers |= array_peers.transformers("PCA", X, components=components)
    return race(partial(fit_then_transform, ours), peers, check)


def scaling(name: str, dtype: type, case: str) -> Row:
    def check(scaled: np.ndarray) -> None:
        exact, some = X.astype(np.float64), slice(None, None, -13)  # all rows would take seconds
        expected = theirs.fit(exact).transform(exact[some])
        tolerance = 1e-5 if dtype == np.float32 else 1e-10
        assert scaled.dtype == dtype
        assert_allclose(scaled[some], expected, rtol=tolerance, atol=tolerance)

    X = SCALER_INPUTS[case]().astype(dtype, copy=False)
    ours, theirs = getattr(fastnn, name)(), getattr(preprocessing, name)()
    peers = {"scikit-learn": partial(theirs.fit_transform, X)} | array_peers.transformers(name, X)
    row = race(partial(ours.fit_transform, X), peers, check)
    return note_memory_share(row, 3 * X.nbytes)  # read to fit, then read and write to transform


def stream(calls: int, rows: int, columns: int, components: int) -> Row:
    """`IncrementalPCA` keeps only its components between calls, so its result is approximate."""

    def fit_then_transform(kind: type) -> BaseEstimator:
        pca = kind(components)
        for batch in np.split(X, calls):
            pca.partial_fit(batch)
        pca.transform(X[:rows])
        return pca

    def check(pca: BaseEstimator) -> None:
        scores = pca.transform(X.astype(np.float64))
        assert_allclose(pca.explained_variance_, scores.var(axis=0, ddof=1), rtol=1e-3)
        least = decomposition.PCA(components, svd_solver="randomized", random_state=0).fit(X)
        assert (pca.explained_variance_ > 0.999 * least.explained_variance_).all()

    X = correlated(calls * rows, columns)
    peers = {"IncrementalPCA": partial(fit_then_transform, decomposition.IncrementalPCA)}
    return race(partial(fit_then_transform, fastnn.PCA), peers, check)


# Calls, rows in each, columns and components. Nothing was tuned on the last three.
STREAMS = [
    (50, 200, 784, 20),
    (50, 200, 3000, 20),
    (300, 37, 131, 9),
    (40, 333, 1531, 45),
    (30, 128, 2311, 12),
]
JOBS = {
    "PCA whitening, all components": partial(whitening, None),
    "PCA whitening, 50 components": partial(whitening, 50),
}
TABLES = {
    title + suffix: {case: partial(job, dtype, case) for case in INPUTS}
    for suffix, dtype in [("", np.float32), (", float64", np.float64)]
    for title, job in JOBS.items()
} | {
    "PCA in batches": {
        "{} of {}×{}, {} components".format(*case): partial(stream, *case) for case in STREAMS
    }
}
TABLES |= {
    name + suffix: {case: partial(scaling, name, dtype, case) for case in SCALER_INPUTS}
    for suffix, dtype in [("", np.float32), (", float64", np.float64)]
    for name in ("StandardScaler", "MinMaxScaler")
}
