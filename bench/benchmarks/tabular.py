"""The piecewise-linear encoding, and the pipeline on a table of numbers and text."""

import numpy as np

from fastnn import tabular_pipeline
from fastnn.tabular import PiecewiseLinearEncoder

from .data import classification, gaussian


class Encoding:
    param_names = ("shape",)
    params = ([(150, 13), (50_000, 20), (1000, 300)],)

    def setup(self, shape):
        self.X = gaussian(*shape)
        self.encoder = PiecewiseLinearEncoder().fit(self.X)

    def time_fit(self, shape):
        self.encoder.fit(self.X)

    def time_transform(self, shape):
        self.encoder.transform(self.X)


class RawTable:
    param_names = ("task",)
    params = (["classifier", "regressor"],)

    def setup(self, task):
        numbers, self.y = classification(2000, 12, 3)
        self.X = numbers.astype(object)
        self.X[:, :4] = np.array(list("abcde"))[np.digitize(numbers[:, :4], [-1, -0.3, 0.3, 1])]
        self.model = tabular_pipeline(task, random_state=0).fit(self.X, self.y)

    def time_fit(self, task):
        self.model.fit(self.X, self.y)

    def time_predict(self, task):
        self.model.predict(self.X)
