"""Hogwild on sparse rows, and fits on Dask's local scheduler."""

import warnings

import dask.array as da
from sklearn.exceptions import ConvergenceWarning

from fastnn import PCA, MLPClassifier, distributed

from .data import classification, documents


class Hogwild:
    def setup(self):
        warnings.simplefilter("ignore", ConvergenceWarning)
        self.X, self.y = documents(20_000, 50_000, 10)

    def time_fit(self):
        MLPClassifier(solver="hogwild", max_iter=1, random_state=0).fit(self.X, self.y)


class Dask:
    def setup(self):
        warnings.simplefilter("ignore", ConvergenceWarning)
        X, self.y = classification(40_000, 54, 7)
        self.X = da.from_array(X, chunks=(5000, -1))
        self.model = MLPClassifier(max_iter=2, random_state=0).fit(X, self.y)

    def time_pca(self):
        distributed.fit(PCA(), self.X)

    def time_local_sgd(self):
        distributed.fit(self.model, self.X, self.y, replicas=2)

    def time_predict(self):
        distributed.predict(self.model, self.X).compute()
