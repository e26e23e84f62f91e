"""The transformers, on small, tall and wide data."""

from sklearn.base import clone

from fastnn import PCA, ZCA, MeanSubtractor, MinMaxScaler, StandardScaler

from .data import gaussian

TRANSFORMERS = {
    "MeanSubtractor": MeanSubtractor(),
    "StandardScaler": StandardScaler(),
    "MinMaxScaler": MinMaxScaler(),
    "PCA": PCA(whiten=True),
    "PCA, 10 components": PCA(10, whiten=True),
    "PCA, full SVD": PCA(whiten=True, svd_solver="full"),
    "ZCA": ZCA(),
}


class Transformers:
    param_names = ("transformer", "shape")
    params = (list(TRANSFORMERS), [(150, 13), (100_000, 54), (300, 2000)])

    def setup(self, transformer, shape):
        self.X = gaussian(*shape)
        self.fitted = clone(TRANSFORMERS[transformer]).fit(self.X)

    def time_fit(self, transformer, shape):
        self.fitted.fit(self.X)

    def time_transform(self, transformer, shape):
        self.fitted.transform(self.X)

    def peakmem_fit_transform(self, transformer, shape):
        self.fitted.fit_transform(self.X)
