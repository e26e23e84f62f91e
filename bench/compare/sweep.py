"""Each feature through each interface, on sizes that fit no tile, beside scikit-learn.

A job is given a library and returns the call to time. That call returns what the two libraries
have to agree on: the same seed gives both the same weights and batches.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import decomposition, neural_network, preprocessing
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastnn
from bench.benchmarks import data
from bench.compare.timing import Call, Row, race

SKLEARN = SimpleNamespace(
    MLPClassifier=neural_network.MLPClassifier,
    MLPRegressor=neural_network.MLPRegressor,
    PCA=decomposition.PCA,
    StandardScaler=preprocessing.StandardScaler,
    MinMaxScaler=preprocessing.MinMaxScaler,
)
Library = Any  # fastnn or SKLEARN
NETWORK = {"hidden_layer_sizes": (75, 43), "max_iter": 2, "random_state": 0}


def float16_map(X: np.ndarray) -> np.memmap:
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, np.float16, "w+", shape=X.shape)
    mapped[:] = X
    return mapped


FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "float32": np.asarray,
    "float64": lambda X: X.astype(np.float64),
    "pandas": lambda X: pd.DataFrame(X, dtype=np.float64).add_prefix("x"),
    "Fortran order": np.asfortranarray,
    "float16 memory map": float16_map,
    "uint8": lambda X: np.clip(2 * X + 4, 0, 255).astype(np.uint8),
    "CSR": lambda X: sparse.csr_array(X * (X > 2)),  # about 2% of Gaussian values
}
DENSE_FORMS = [form for form in FORMS if form != "CSR"]


def classifier(library: Library, **parameters: Any) -> Any:
    return library.MLPClassifier(**NETWORK | parameters)


def fit(
    library: Library,
    rows: int = 20_011,
    columns: int = 91,
    classes: int = 5,
    form: str = "float32",
    **parameters: Any,
) -> Call:
    X, y = data.classification(rows, columns, classes)
    X = FORMS[form](X)
    if library is SKLEARN and parameters.get("batch_size") == "full":
        parameters["batch_size"] = rows
    return lambda: classifier(library, **parameters).fit(X, y).loss_


def regression(library: Library) -> Call:
    X, y = data.regression(30_011, 23)
    return lambda: library.MLPRegressor(**NETWORK).fit(X, y).loss_


def single_batches(library: Library) -> Call:
    X, y = data.classification(100 * 33, 91, 5)

    def call() -> float:
        model = classifier(library)
        for batch, labels in zip(np.split(X, 100), np.split(y, 100), strict=True):
            model.partial_fit(batch, labels, classes=np.arange(5))
        return model.loss_

    return call


def pipeline(library: Library) -> Call:
    X = data.correlated(20_011, 91)
    y = data.labels(X, 5)
    steps = library.StandardScaler(), library.PCA(29, whiten=True), classifier(library)
    return lambda: make_pipeline(*steps).fit(X, y).score(X, y)


def grid_search(library: Library) -> Call:
    X, y = data.classification(6007, 37, 5)
    grid = {"alpha": [1e-4, 1e-2], "learning_rate_init": [1e-3, 1e-2]}
    search = GridSearchCV(classifier(library, max_iter=8), grid, cv=3, n_jobs=2)
    return lambda: search.fit(X, y).best_score_


def predict(library: Library, rows: int = 20_011, columns: int = 91, form: str = "float32") -> Call:
    X, y = data.classification(1009, columns, 5)
    model = classifier(library, solver="sgd").fit(FORMS[form](X), y)
    return partial(model.predict_proba, FORMS[form](data.gaussian(rows, columns, seed=1)))


def transform(
    library: Library,
    name: str,
    rows: int = 50_021,
    columns: int = 91,
    form: str = "float32",
) -> Call:
    transformer = library.PCA(7, whiten=True) if name == "PCA" else getattr(library, name)()
    return partial(transformer.fit_transform, FORMS[form](data.correlated(rows, columns)))


def versus(job: Callable[[Library], Call]) -> Row:
    ours, theirs = job(fastnn), job(SKLEARN)

    def check(result: Any) -> None:
        # Loose, since rounding grows over a fit, and scikit-learn scales float16 in float16.
        np.testing.assert_allclose(result, theirs(), rtol=0.02, atol=0.01)

    return race(ours, {"scikit-learn": theirs}, check)


SMALL, LARGE = {"rows": 150, "columns": 13}, {"rows": 1_000_003, "columns": 19}
JOBS = {
    "fit, 150 rows": partial(fit, **SMALL, max_iter=100),
    "fit, a million rows": partial(fit, **LARGE, max_iter=1),
    **{f"fit, {form}": partial(fit, form=form) for form in DENSE_FORMS},
    "fit, CSR": partial(fit, rows=10_007, columns=2003, form="CSR"),
    "fit, sgd": partial(fit, solver="sgd"),
    "fit, lbfgs": partial(fit, rows=5003, solver="lbfgs", max_iter=15),
    "fit, batches of 1": partial(fit, rows=1009, solver="sgd", batch_size=1),
    "fit, full batch": partial(fit, batch_size="full", max_iter=10),
    "fit, tanh": partial(fit, activation="tanh"),
    "fit, logistic": partial(fit, activation="logistic"),
    "fit, regression": regression,
    "fit, 1,000 classes": partial(fit, classes=1000, max_iter=1),
    "partial_fit, single batches": single_batches,
    "Pipeline": pipeline,
    "GridSearchCV(n_jobs=2)": grid_search,
    "predict_proba, 150 rows": partial(predict, **SMALL),
    "predict_proba, a million rows": partial(predict, **LARGE),
    **{f"predict_proba, {form}": partial(predict, form=form) for form in DENSE_FORMS},
    "predict_proba, CSR": partial(predict, rows=10_007, columns=2003, form="CSR"),
    **{
        f"{name}, {case}": partial(transform, name=name, **arguments)
        for name in ("StandardScaler", "MinMaxScaler", "PCA")
        for case, arguments in {
            "150 rows": SMALL,
            "a million rows": LARGE,
            **{form: {"form": form} for form in DENSE_FORMS if form != "float32"},
        }.items()
    },
}
TABLES = {"Every interface": {case: partial(versus, job) for case, job in JOBS.items()}}
