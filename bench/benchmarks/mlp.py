"""Training with each solver and each kind of layer, and prediction."""

import pickle
import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastnn import PCA, MLPClassifier, MLPRegressor, init
from fastnn.augment import Shift

from .data import classification, gaussian, regression

NETWORKS = {"54-64-64-7": (54, 64, 64, 7), "784-256-128-10": (784, 256, 128, 10)}
OPTIONS = {
    **{
        name: {"solver": name}
        for name in ("sgd", "adam", "sparse_adam", "lbfgs", "hogwild", "natural")
    },
    "BatchNorm and dropout": {"batch_norm": True, "dropout": 0.2},
    **{name: {"activation": name} for name in ("tanh", "gelu")},
    "automatic rate": {"learning_rate_init": "auto", "learning_rate": "cosine"},
    "class weights and L1": {"class_weight": "balanced", "input_l1": 1e-4},
    "full batch": {"batch_size": "full"},
    "early stopping": {"early_stopping": True},
}
FORMS = {
    "float64": np.float64,
    "column-major": np.asfortranarray,
    "frame": pd.DataFrame,
    "CSR": lambda X: sparse.csr_array(X * (X > 2)),
}


def problem(network, rows, **options):
    """An unfitted classifier, with its X and y."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    inputs, *hidden, classes = NETWORKS[network]
    model = MLPClassifier(hidden, max_iter=2, random_state=0, **options)
    return model, *classification(rows, inputs, classes)


class Training:
    param_names = ("network", "option")
    params = (list(NETWORKS), list(OPTIONS))

    def setup(self, network, option):
        self.model, self.X, self.y = problem(network, 10_000, **OPTIONS[option])

    def time_fit(self, network, option):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, network, option):
        self.model.fit(self.X, self.y)


class Inputs:
    param_names = ("form",)
    params = (list(FORMS),)

    def setup(self, form):
        self.model, X, self.y = problem("784-256-128-10", 5000)
        self.X = FORMS[form](X)
        self.model.fit(self.X, self.y)

    def time_fit(self, form):
        self.model.fit(self.X, self.y)

    def time_predict(self, form):
        self.model.predict(self.X)


class Images:
    def setup(self):
        options = {"augment": Shift(x=(-2, 2), y=(-2, 2)), "preprocess": PCA(64, whiten=True)}
        self.model, X, self.y = problem("784-256-128-10", 5000, **options)
        self.images = (128 + 25 * X).astype(np.uint8).reshape(-1, 28, 28)

    def time_fit(self):
        self.model.fit(self.images, self.y)

    def peakmem_fit(self):
        self.model.fit(self.images, self.y)


class InitialWeights:
    param_names = ("init",)
    params = (init.__all__,)

    def time_draw(self, name):
        getattr(init, name)(784, 256, seed=0)


class FittedModel:
    def setup(self):
        model, X, y = problem("784-256-128-10", 1000, batch_norm=True)
        self.model = model.fit(X, y)

    def time_store_and_load(self):
        pickle.loads(pickle.dumps(self.model))

    def time_fold_batch_norm(self):
        self.model.fold_batch_norm()


class SingleBatch:
    param_names = ("network",)
    params = (list(NETWORKS),)

    def setup(self, network):
        self.model, self.X, self.y = problem(network, 32)
        self.model.partial_fit(self.X, self.y, classes=np.arange(NETWORKS[network][-1]))

    def time_partial_fit(self, network):
        self.model.partial_fit(self.X, self.y)


class Regression:
    def setup(self):
        warnings.simplefilter("ignore", ConvergenceWarning)
        self.X, self.y = regression(10_000, 54)
        self.model = MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=2, random_state=0)
        self.model.fit(self.X, self.y)

    def time_fit(self):
        self.model.fit(self.X, self.y)

    def time_predict(self):
        self.model.predict(self.X)

    def time_input_gradient(self):
        self.model.input_gradient(self.X)


class Prediction:
    param_names = ("network", "rows")
    params = (list(NETWORKS), [1, 256, 20_000])

    def setup(self, network, rows):
        self.model, X, y = problem(network, 1000)
        self.model.fit(X, y)
        self.X = gaussian(rows, X.shape[1])

    def time_predict_proba(self, network, rows):
        self.model.predict_proba(self.X)

    def peakmem_predict_proba(self, network, rows):
        self.model.predict_proba(self.X)
