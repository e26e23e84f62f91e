"""Training with each solver and each kind of layer, and prediction."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastnn import MLPClassifier, MLPRegressor

from .data import classification, gaussian, regression

NETWORKS = {"54-64-64-7": (54, 64, 64, 7), "784-256-128-10": (784, 256, 128, 10)}
OPTIONS = {
    **{name: {"solver": name} for name in ("sgd", "adam", "lbfgs", "hogwild", "natural")},
    "BatchNorm and dropout": {"batch_norm": True, "dropout": 0.2},
    "tanh": {"activation": "tanh"},
    "full batch": {"batch_size": "full"},
    "early stopping": {"early_stopping": True},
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
