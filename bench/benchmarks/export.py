"""Export to ONNX, and the exported model in ONNX Runtime."""

from sklearn.pipeline import make_pipeline

from fastnn import PCA
from fastnn.export import to_onnx

from .mlp import problem


class Export:
    def setup(self):
        import onnxruntime  # here, so that the other suites load without it

        mlp, self.X, y = problem("784-256-128-10", 1000, batch_norm=True)
        self.model = make_pipeline(PCA(128, whiten=True), mlp).fit(self.X, y)
        exported = to_onnx(self.model, self.X)
        self.session = onnxruntime.InferenceSession(exported.SerializeToString())

    def time_to_onnx(self):
        to_onnx(self.model, self.X)

    def peakmem_to_onnx(self):
        to_onnx(self.model, self.X)

    def time_exported_prediction(self):
        self.session.run(None, {"X": self.X})
