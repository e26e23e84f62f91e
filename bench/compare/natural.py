"""Natural gradient at its default rate: the time to Adam's error, and its error on real tables."""

import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.metrics import root_mean_squared_error, zero_one_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bench.compare import jax_peer, public_tables, simulators
from bench.compare.inputs import fashion_mnist
from bench.compare.recipe import Recipe
from bench.compare.report import duration
from bench.compare.simulators import Simulator
from bench.compare.timing import OURS, Row, alternate, turn
from fastnn import MLPClassifier, MLPRegressor
from fastnn._common.arrays import Floats

ROWS, TEST_ROWS = 20_000, 5000
HIDDEN = 64, 64, 64
ADAM_EPOCHS, ADAM_RATES = 300, (0.003, 0.01)
EPOCHS = 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128, 180  # natural gradient tries each in turn
PROCESS_ROWS = 125, 250, 500, 1000, 2000, 4000, 8000  # and a Gaussian process each of these
KERNEL_ROWS = 500  # the most that it learns its kernel from

Predictor = Callable[[Floats], Any]


def surrogate(solver: str, epochs: int, **options: float) -> MLPRegressor:
    model = MLPRegressor(hidden_layer_sizes=HIDDEN, activation="silu", alpha=0, random_state=0)
    return model.set_params(solver=solver, learning_rate="cosine", max_iter=epochs, **options)


def gaussian_process(X: Floats, y: Floats) -> Predictor:
    """With a length scale for each input, and a noise level."""
    X, y = X.astype(float), y.astype(float)
    kernel = 1.0 * RBF(np.full(X.shape[1], 2.0), (0.3, 1e5)) + WhiteKernel(0.1, (1e-8, 1))
    model = GaussianProcessRegressor(kernel).fit(X[:KERNEL_ROWS], y[:KERNEL_ROWS])
    if len(X) > KERNEL_ROWS:
        model = GaussianProcessRegressor(model.kernel_, optimizer=None).fit(X, y)
    return model.predict


def jax_adam(X: Floats, y: Floats, rate: float) -> Callable[[], Predictor]:
    """A compiled call that trains as `surrogate` does."""
    recipe = Recipe((X.shape[1], *HIDDEN, 1), 200, activation="silu", solver="adam", l2=0)
    rates = (rate * (1 + np.cos(np.pi * np.arange(ADAM_EPOCHS) / ADAM_EPOCHS)) / 2).tolist()
    fit = jax_peer.fitter(recipe)
    fit(X, y, rates[:2])
    return lambda: partial(jax_peer.logits, recipe, fit(X, y, rates)[0])


def time_to_error(simulator: Simulator, with_peers: bool) -> Row:
    """The other contenders take seconds, so each of their fits is timed once."""
    X, X_test, y, y_test = simulator.sample(ROWS, TEST_ROWS)

    def trial(fit: Callable[[], Predictor]) -> tuple[float, float]:
        start = time.perf_counter()
        predict = fit()
        seconds = time.perf_counter() - start
        return root_mean_squared_error(y_test, np.asarray(predict(X_test))), seconds

    def trial_of(model: MLPRegressor) -> tuple[float, float]:
        return trial(lambda: model.fit(X, y).predict)

    adams = {r: trial_of(surrogate("adam", ADAM_EPOCHS, learning_rate_init=r)) for r in ADAM_RATES}
    rate = min(adams, key=adams.__getitem__)
    goal, adam_seconds = adams[rate][0], min(seconds for _, seconds in adams.values())
    epochs = next(n for n in EPOCHS if trial_of(surrogate("natural", n))[0] <= goal)
    seconds = turn(partial(surrogate("natural", epochs).fit, X, y))
    row = Row({OURS: seconds, "Our Adam": adam_seconds}, {"Error": f"{goal:.2g}"})
    row.notes["Epochs"] = str(epochs)
    row.failure = "" if adam_seconds >= 2 * seconds else "half of Adam's time"
    if with_peers:  # they may end at another error, so they stand apart from the speed-up
        error, seconds = trial(jax_adam(X, y, rate))
        row.notes["JAX's Adam"] = f"{duration(seconds)} to {error:.2g}"
        for rows in PROCESS_ROWS:
            error, seconds = trial(partial(gaussian_process, X[:rows], y[:rows]))
            if error <= goal:
                break
        row.notes["Gaussian process"] = f"{duration(seconds)} to {error:.2g}, on {rows:,} rows"
    return row


def images(layers: tuple[int, ...]) -> Row:
    """Adam has the rate that leaves the lowest loss on the training set."""
    X, _, y, _ = fashion_mnist()

    def network(solver: str, epochs: int, **options: float) -> MLPClassifier:
        return MLPClassifier(layers, solver=solver, max_iter=epochs, random_state=0, **options)

    def loss_of(model: MLPClassifier) -> float:
        return -model.fit(X, y).predict_log_proba(X)[np.arange(len(y)), y].mean()

    adams = [network("adam", 6, learning_rate_init=rate) for rate in (0.001, 0.002, 0.004, 0.008)]
    losses = [loss_of(adam) for adam in adams]
    models = {OURS: network("natural", 1), "Our Adam": adams[np.argmin(losses)]}
    row = Row(alternate({name: partial(model.fit, X, y) for name, model in models.items()}))
    one, three = (loss_of(network("natural", epochs)) for epochs in (1, 3))
    row.notes = {"Loss": f"{one:.3f}", "Adam's loss": f"{min(losses):.3f}"}
    row.notes["Loss after 3 epochs"] = f"{three:.3f}"
    row.failure = "" if one < min(losses) else "a lower loss"
    return row


def error_over_adams(table: public_tables.Table, options: dict[str, Any]) -> float:
    """The test set's RMSE or share of wrong labels, as a mean over three seeds."""
    X, X_test, y, y_test = public_tables.split(*public_tables.load(table))
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    words = OneHotEncoder(handle_unknown="ignore", max_categories=50, sparse_output=False)
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=words
    )
    X, X_test = encoder.fit_transform(X), encoder.transform(X_test)
    model, metric = MLPClassifier(), zero_one_loss
    if table.task == "regressor":
        model, metric = MLPRegressor(standardize=True), root_mean_squared_error
    model.set_params(early_stopping=True, **options)

    def error(solver: str, seed: int) -> float:
        fitted = clone(model).set_params(solver=solver, random_state=seed).fit(X, y)
        return metric(y_test, fitted.predict(X_test))

    ours, adams = (sum(error(solver, seed) for seed in range(3)) for solver in ("natural", "adam"))
    return ours / adams


def real_tables(**options: Any) -> Row:
    ratios = [error_over_adams(table, options) for table in public_tables.UNSEEN]
    found = {"Mean": geometric_mean(ratios), "Best": min(ratios), "Worst": max(ratios)}
    notes = {name: f"{ratio:.2f}" for name, ratio in found.items()}
    return Row(notes=notes, failure="" if found["Mean"] <= 1.05 else "within 5% of Adam")


TABLES = {
    "Natural gradient's time to the error of 300 epochs of Adam": {
        name: partial(time_to_error, simulator, True)
        for name, simulator in simulators.TUNING.items()
    },
    "The same, on functions that nothing was tuned on": {
        name: partial(time_to_error, simulator, False)
        for name, simulator in simulators.UNSEEN.items()
    },
    "Fashion-MNIST: one epoch of natural gradient against six of Adam": {
        "784-100-10": partial(images, (100,)),
        "784-256-128-10": partial(images, (256, 128)),
    },
    "Natural gradient's test error over Adam's, on twelve real tables": {
        "defaults": real_tables,
        "batches of 16": partial(real_tables, batch_size=16),
        "BatchNorm and dropout": partial(real_tables, batch_norm=True, dropout=0.2),
    },
}
