"""Each feature through each interface, on sizes that fit no tile, beside the fastest peer.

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
import polars as pl
from scipy import sparse
from sklearn import decomposition, neural_network, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastnn
from bench.benchmarks import data
from bench.compare import array_peers, jax_peer
from bench.compare.recipe import Recipe
from bench.compare.timing import Call, Row, race
from fastnn.tabular import TableEncoder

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
    "polars": lambda X: pl.DataFrame(X.astype(np.float64)),
    "Fortran order": np.asfortranarray,
    "float16 memory map": float16_map,
    "uint8": lambda X: np.clip(2 * X + 4, 0, 255).astype(np.uint8),
    "CSR": lambda X: sparse.csr_array(X * (X > 2)),  # about 2% of Gaussian values
}
DENSE_FORMS = [form for form in FORMS if form != "CSR"]
COMMON_FORMS = ["float32", "pandas", "polars", "CSR"]  # on few rows, the cost is in their checks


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
    if library is SKLEARN:
        parameters.pop("precision", None)
        if parameters.get("batch_size") == "full":
            parameters["batch_size"] = rows
    return lambda: classifier(library, **parameters).fit(X, y).loss_


def unscaled(library: Library) -> Call:
    """fastnn standardises by itself."""
    X, y = data.classification(20_011, 91, 5)
    X, model = 300 + 70 * X.astype(np.float64), classifier(library)
    whole = make_pipeline(library.StandardScaler(), model) if library is SKLEARN else model

    def call() -> float:
        whole.fit(X, y)
        return model.loss_

    return call


def regression(library: Library, loss: str = "squared_error") -> Call:
    X, y = data.regression(30_011, 23)
    y = np.exp(y) if loss == "poisson" else y
    return lambda: library.MLPRegressor(loss, **NETWORK).fit(X, y).loss_


def single_batches(library: Library, form: str = "float32") -> Call:
    X, y = data.classification(100 * 33, 91, 5)
    batches = list(zip(map(FORMS[form], np.split(X, 100)), np.split(y, 100), strict=True))

    def call() -> float:
        model = classifier(library)
        for batch, labels in batches:
            model.partial_fit(batch, labels, classes=np.arange(5))
        return model.loss_

    return call


def pipeline(library: Library, form: str = "float32") -> Call:
    X = data.correlated(20_011, 91)
    X, y = FORMS[form](X), data.labels(X, 5)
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


def fit_in_jax(
    rows: int = 20_011,
    columns: int = 91,
    classes: int = 5,
    form: str = "float32",
    **parameters: Any,
) -> dict[str, Call]:
    """The same epochs as one compiled scan each, where `jax_peer` has the options."""
    settings = classifier(SKLEARN).get_params() | parameters
    if form == "CSR" or settings["solver"] == "lbfgs" or settings["early_stopping"]:
        return {}
    sizes: dict[str, int] = {"auto": min(200, rows), "full": rows}
    recipe = Recipe(
        (columns, *settings["hidden_layer_sizes"], classes),
        sizes.get(settings["batch_size"], settings["batch_size"]),
        activation=settings["activation"].replace("logistic", "sigmoid"),
        solver=settings["solver"],
    )
    X, y = data.classification(rows, columns, classes)
    X, fit, rates = FORMS[form](X), jax_peer.fitter(recipe), [1e-3] * settings["max_iter"]
    return {"JAX": lambda: fit(np.asarray(X, np.float32), y, rates)}


def predict_by_hand(
    rows: int = 20_011, columns: int = 91, form: str = "float32"
) -> dict[str, Call]:
    model = classifier(fastnn).fit(*data.classification(1009, columns, 5))
    return array_peers.predictors(model, FORMS[form](data.gaussian(rows, columns, seed=1)))


def transform_by_hand(
    name: str, rows: int = 50_021, columns: int = 91, form: str = "float32"
) -> dict[str, Call]:
    options = {"components": 7} if name == "PCA" else {}
    return array_peers.transformers(name, FORMS[form](data.correlated(rows, columns)), **options)


FASTER_PEERS: dict[Any, Callable[..., dict[str, Call]]] = {
    fit: fit_in_jax,
    predict: predict_by_hand,
    transform: transform_by_hand,
}


def versus(job: Callable[[Library], Call]) -> Row:
    ours, theirs = job(fastnn), job(SKLEARN)

    def check(result: Any) -> None:
        # Loose, since rounding grows over a fit, and scikit-learn scales float16 in float16.
        np.testing.assert_allclose(result, theirs(), rtol=0.02, atol=0.01)

    peers = {"scikit-learn": theirs}
    if isinstance(job, partial) and job.func in FASTER_PEERS:
        peers |= FASTER_PEERS[job.func](**job.keywords)
    return race(ours, peers, check)


def encoding(rows: int, frame: Callable[[dict], Any]) -> Row:
    """Ramps, one-hot columns and target means. A linear model must do as well on ours."""
    rng, numbers = (
        np.random.default_rng(0),
        {f"x{j}": data.gaussian(rows, seed=j) for j in range(9)},
    )
    few, many = rng.integers(7, size=rows), rng.integers(rows // 50 + 20, size=rows)
    y = np.abs(numbers["x0"]) + few % 2 + many % 2
    X = frame(numbers | {"few": [f"f{i}" for i in few], "many": [f"m{i}" for i in many]})
    theirs = make_column_transformer(
        (preprocessing.SplineTransformer(17, degree=1, knots="quantile"), list(numbers)),
        (preprocessing.OneHotEncoder(sparse_output=False), ["few", "many"]),
        (preprocessing.TargetEncoder(target_type="continuous"), ["many"]),
    )
    ours, peer = (partial(encoder.fit_transform, X, y) for encoder in (TableEncoder(), theirs))

    def check(encoded: np.ndarray) -> None:
        score, its = (Ridge().fit(table, y).score(table, y) for table in (encoded, peer()))
        np.testing.assert_array_less(its - 0.02, score)

    return race(ours, {"scikit-learn": peer}, check)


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
    "fit, early stopping": partial(fit, early_stopping=True),
    "fit, mixed precision": partial(fit, columns=311, precision="mixed"),
    "fit, unscaled float64": unscaled,
    "fit, regression": regression,
    "fit, Poisson": partial(regression, loss="poisson"),
    "fit, 1,000 classes": partial(fit, classes=1000, max_iter=1),
    **{
        f"partial_fit, 33 rows, {form}": partial(single_batches, form=form) for form in COMMON_FORMS
    },
    "Pipeline": pipeline,
    "Pipeline, pandas": partial(pipeline, form="pandas"),
    "GridSearchCV(n_jobs=2)": grid_search,
    **{
        f"predict_proba, one row, {form}": partial(predict, rows=1, columns=311, form=form)
        for form in COMMON_FORMS
    },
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
TABLES = {
    "Every interface": {case: partial(versus, job) for case, job in JOBS.items()},
    "`TableEncoder` beside a `ColumnTransformer`": {
        f"{rows:,} rows, {name}": partial(encoding, rows, frame)
        for rows in (211, 10_007)
        for name, frame in {"pandas": pd.DataFrame, "polars": pl.DataFrame}.items()
    },
}
