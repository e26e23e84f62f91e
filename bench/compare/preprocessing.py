"""PCA whitening and the scalers, beside scikit-learn's."""

from functools import cache, partial

import numpy as np
from numpy.testing import assert_allclose
from sklearn import decomposition, preprocessing
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits

import fastnn
from bench.benchmarks.data import correlated
from bench.compare.limits import note_memory_share
from bench.compare.timing import Row, race
from examples.fashion_mnist import load_fashion_mnist

INPUTS = {
    "60000×784": lambda: load_fashion_mnist()[0],
    "5000×784": lambda: load_fashion_mnist()[0][:5000],
    "500000×54": lambda: correlated(500_000, 54),
    "1797×64": lambda: load_digits().data.astype(np.float32),
    "400×4096": lambda: correlated(400, 4096),
}


@cache
def true_variances(case: str) -> np.ndarray:
    """The float64 variances along the principal axes, without those that are zero."""
    X = INPUTS[case]().astype(np.float64)
    X -= X.mean(axis=0)
    scatter = X.T @ X if len(X) > X.shape[1] else X @ X.T
    variances = np.linalg.eigvalsh(scatter)[::-1] / (len(X) - 1)
    return variances[variances > 1e-12 * variances[0]]


def whitening(components: int | None, case: str) -> Row:
    def fit_then_transform(pca: BaseEstimator) -> np.ndarray:
        return pca.fit(X).transform(X)

    def check(white: np.ndarray) -> None:
        variances = true_variances(case)[:components]
        kept = len(variances)
        assert_allclose(ours.explained_variance_[:kept], variances, rtol=1e-3)
        assert_allclose(np.cov(white[:, :kept], rowvar=False), np.eye(kept), atol=1e-3)

    X = INPUTS[case]()
    ours = fastnn.PCA(components, whiten=True)
    solvers = {"scikit-learn": "auto"}
    if X.shape[1] < len(X) < 10 * X.shape[1]:  # "auto" passes this solver over, though it is faster
        solvers["with covariance_eigh"] = "covariance_eigh"
    peers = {
        name: partial(fit_then_transform, decomposition.PCA(components, whiten=True, svd_solver=s))
        for name, s in solvers.items()
    }
    return race(partial(fit_then_transform, ours), peers, check)


def scaling(name: str, case: str) -> Row:
    def check(scaled: np.ndarray) -> None:
        exact, some = X.astype(np.float64), slice(None, None, -13)  # all rows would take seconds
        expected = theirs.fit(exact).transform(exact[some])
        assert_allclose(scaled[some], expected, rtol=1e-5, atol=1e-5)

    X = INPUTS[case]()
    ours, theirs = getattr(fastnn, name)(), getattr(preprocessing, name)()
    peers = {"scikit-learn": partial(theirs.fit_transform, X)}
    row = race(partial(ours.fit_transform, X), peers, check)
    return note_memory_share(row, 3 * X.nbytes)  # read to fit, then read and write to transform


JOBS = {
    "PCA whitening, all components": partial(whitening, None),
    "PCA whitening, 50 components": partial(whitening, 50),
    "StandardScaler": partial(scaling, "StandardScaler"),
    "MinMaxScaler": partial(scaling, "MinMaxScaler"),
}
TABLES = {title: {case: partial(job, case) for case in INPUTS} for title, job in JOBS.items()}
