"""The transformers, on small, tall and wide data."""

from sklearn.base import clone

from fastnn import PCA, ZCA, MeanSubtractor, MinMaxScaler, StandardScaler

from .data import documents, gaussian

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
        self.transformed = self.fitted.transform(self.X)

    def time_fit(self, transformer, shape):
        self.fitted.fit(self.X)

    def time_transform(self, transformer, shape):
        self.fitted.transform(self.X)

    def time_inverse_transform(self, transformer, shape):
        self.fitted.inverse_transform(self.transformed)

    def peakmem_fit_transform(self, transformer, shape):
        self.fitted.fit_transform(self.X)


class InBatches:
    param_names = ("transformer",)
    params = (["StandardScaler", "MinMaxScaler", "PCA"],)

    def setup(self, transformer):
        self.X = gaussian(5000, 200)
        self.fitted = clone(TRANSFORMERS[transformer]).partial_fit(self.X)

    def time_partial_fit(self, transformer):
        self.fitted.partial_fit(self.X)


class SparseRows:
    def setup(self):
        self.X, _ = documents(10_000, 5000, 10)

    def time_standard_scaler(self):
        StandardScaler(with_mean=False).fit_transform(self.X)

    def time_pca(self):
        PCA(10, random_state=0).fit_transform(self.X)
