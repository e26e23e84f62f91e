"""Store a tiny model of each kind, with what it must give. Run this once for each new format.

Files that exist are kept: they stand for the models that users already have.
"""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import fastnn
from fastnn import PCA, ZCA, MeanSubtractor, MinMaxScaler, MLPClassifier, MLPRegressor, augment
from fastnn._common.stored import FORMAT

FOLDER = Path(__file__).parent
METHODS = ("transform", "predict_proba", "predict")


def answers(model, X, y, **weights):
    """A model's outputs as it is, and after it has trained on. It is left as it was."""
    X = pd.DataFrame(X) if isinstance(X, dict) else X
    model = copy.deepcopy(model)
    output = next(getattr(model, name) for name in METHODS if hasattr(model, name))
    results = [output(X)]
    if hasattr(model, "partial_fit"):
        with threadpool_limits(1):  # on more, Hogwild's steps vary from run to run
            for rows in (slice(None), slice(9)):
                model.partial_fit(X[rows], y[rows], **weights)
        results.append(output(X))
    elif hasattr(model, "warm_start"):
        model.set_params(warm_start=True).fit(X, y)
        results.append(output(X))
    return results


def models():
    """Yield each name, model, X and y. A frame is a dict, so that the files need no pandas."""
    rng = np.random.default_rng(0)
    X = rng.normal(3, [1, 2, 0.5, 4], (24, 4))
    images = rng.integers(256, size=(24, 4, 3, 3), dtype=np.uint8)
    labels, numbers = np.array(["a", "b", "c"] * 8), X[:, :2] / 4

    yield "standard_scaler", fastnn.StandardScaler().fit(X), X, labels
    yield "min_max_scaler", MinMaxScaler((-1, 1)).fit(X), X, labels
    yield "mean_subtractor", MeanSubtractor("channel").fit(images), images, labels
    yield "pca", PCA(3, whiten=True).fit(X), X, labels
    yield "pca_in_batches", PCA(3).partial_fit(X[:15]), X, labels
    yield "zca", ZCA(eps=0.01).fit(X), X, labels

    shared = {"hidden_layer_sizes": (5, 3), "activation": "tanh", "max_iter": 3, "random_state": 0}
    for solver in ("adam", "sgd", "hogwild", "natural", "lbfgs"):
        options = shared | {"solver": solver, "batch_norm": True}
        if solver != "lbfgs":
            options |= {"dropout": 0.2, "batch_size": 8, "learning_rate_init": 0.01}
        for name, model, y in (
            ("classifier", MLPClassifier(**options), labels),
            ("regressor", MLPRegressor(**options), numbers),
        ):
            model.fit(X, y)
            yield f"{name}_{solver}", model if solver == "lbfgs" else model.partial_fit(X, y), X, y

    options = shared | {"batch_size": 8, "frozen_layers": 1, "weight_decay": 0.1}
    model = MLPClassifier(solver="sparse_adam", **options).partial_fit(X, labels, classes=labels)
    yield "classifier_sparse_adam", model, X, labels
    for name, loss in (("quantile", {"quantile": [0.9, 0.1]}), ("tweedie", {"tweedie_power": 1.2})):
        model, y = MLPRegressor(name, standardize=True, **loss, **shared), np.abs(numbers[:, 0])
        yield f"regressor_{name}", model.partial_fit(X + 1000, y), X + 1000, y

    model = MLPRegressor(**shared, batch_size=8)
    model.fit(X, numbers / 4, np.arange(24) % 4, callback=lambda model: model.n_iter_ == 2)
    yield "regressor_unfinished", model, X, numbers / 4

    steps = [
        *(augment.Flip(), augment.Shift(x=(-1, 1), y=0), augment.RandomCrop(3, 3, padding=1)),
        *(augment.Zoom(), augment.GaussianBlur(), augment.ColorJitter()),
        *(augment.GaussianNoise(), augment.SaltAndPepper()),
    ]
    model = MLPClassifier(**shared, augment=augment.Compose(steps), preprocess=PCA(4, whiten=True))
    images = images.astype(np.float32) / 255  # bytes would magnify the variants' last bits
    model.set_params(learning_rate_init=0.01, class_weight={"a": 2}).fit(images, labels)
    yield "classifier_of_images", model.partial_fit(images, labels), images, labels

    days = np.datetime64("2020-01-01", "s") + np.arange(24) * np.timedelta64(17, "D")
    table = {"size": np.where(X[:, 0] > 2, X[:, 0], np.nan), "word": labels, "day": days}
    for task, y in (("classifier", labels), ("regressor", numbers[:, 0])):
        model = fastnn.tabular_pipeline(task, random_state=0)
        model.set_params(model__n_networks=2, model__estimator__hidden_layer_sizes=(3, 2))
        yield f"tabular_{task}", model.fit(pd.DataFrame(table), y), table, y


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    folder = FOLDER / f"format_{FORMAT}"
    folder.mkdir(exist_ok=True)
    for name, model, X, y in models():
        if not (path := folder / f"{name}.pickle").exists():
            path.write_bytes(pickle.dumps((model, X, y, answers(model, X, y)), protocol=4))
