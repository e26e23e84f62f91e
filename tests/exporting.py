"""Runs exported models in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier

from fastnn.export import to_onnx


def session_of(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def column_input(series, kind):
    """As the manual says to feed a column."""
    if kind == "tensor(string)":
        series = series.astype(object).fillna("").astype(str)
        return series.to_numpy(object)[:, None]
    if series.dtype.kind == "M":
        series = (series - pd.Timestamp(0, tz=series.dt.tz and "UTC")).dt.total_seconds()
    return series.to_numpy(np.float64, na_value=np.nan)[:, None]


def run(model, X, example=None):
    session = session_of(to_onnx(model, X[:2] if example is None else example))
    inputs = {x.name: x.type for x in session.get_inputs()}
    if list(inputs) == ["X"]:
        return session.run(None, {"X": np.asarray(X)})
    return session.run(None, {name: column_input(X[name], kind) for name, kind in inputs.items()})


def check(model, X, example=None, rtol=1e-5, atol=2e-5):
    """Compare the outputs, and return whether their dtypes agree too."""
    outputs = run(model, X, example)
    if is_classifier(model):
        assert_array_equal(outputs[0], model.predict(X))
        if not hasattr(model, "predict_proba"):
            return None
        want = model.predict_proba(X)
    else:
        want = (
            model.predict(X).reshape(len(X), -1)
            if hasattr(model, "predict")
            else model.transform(X)
        )
    (got,) = outputs[is_classifier(model) :]
    want = want.toarray() if sparse.issparse(want) else np.asarray(want)
    assert got.shape == want.shape
    assert_allclose(got, want, rtol=rtol, atol=atol)
    return got.dtype == want.dtype
