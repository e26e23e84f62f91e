"""Prediction in float64, against the twin at float64's precision."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from fastnn._core.gemm.gemm64 import matmul
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import NetworkView
from fastnn._core.nn.prediction import Overflow, predict
from fastnn.mlp._network import NORMS

CLOSE = {"rtol": 1e-13, "atol": 1e-13}


def model(units, activation="tanh", loss="squared_error", batch_norm=False, dtypes="fdf"):
    rng = np.random.default_rng(0)
    shapes = zip(units, units[1:], dtypes, strict=False)
    coefs = [(rng.normal(size=(m, n)) / np.sqrt(m)).astype(dtype) for m, n, dtype in shapes]
    arrays = {
        "coefs_": coefs,
        "intercepts_": [rng.normal(size=w.shape[1]).astype(w.dtype) for w in coefs],
    }
    hidden = units[1:-1] if loss else units[1:]
    for name in NORMS * batch_norm:
        arrays[name] = [np.float32(rng.uniform(0.5, 1.5, n)) for n in hidden]
    norms = [arrays[name] for name in NORMS * batch_norm]
    return arrays, NetworkView(
        coefs, arrays["intercepts_"], norms, activation, loss, dtype=np.float64
    )


def inputs(rows, features, density=0.5):
    rng = np.random.default_rng(1)
    return rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
@pytest.mark.parametrize("batch_norm", [False, True])
def test_logits_and_their_gradient(activation, batch_norm):
    arrays, network = model((7, 70, 19, 3), activation, batch_norm=batch_norm)
    X = inputs(13, 7, 1)
    got = predict(network, Dataset(X), "logits")
    assert got.dtype == np.float64
    assert_allclose(got, reference.logits(arrays, X, activation), **CLOSE)
    gradients = predict(network, Dataset(X), "input_gradient")
    for unit in range(3):
        want = reference.finite_differences(
            lambda unit=unit: reference.logits(arrays, X, activation)[:, unit].sum(), X
        )
        assert_allclose(gradients[:, unit], want, atol=2e-8)


def test_the_input_gradient_has_all_its_digits():
    arrays, network = model((9, 40, 2), loss="poisson")
    X, (first, second) = inputs(20, 9), arrays["coefs_"]
    slopes = 1 - np.tanh(X @ first + arrays["intercepts_"][0]) ** 2
    means = np.exp(reference.logits(arrays, X, "tanh"))
    want = np.einsum("fh,rh,ho,ro->rof", first.astype(float), slopes, second, means)
    assert_allclose(predict(network, Dataset(X), "input_gradient"), want, **CLOSE)


@pytest.mark.parametrize(
    ("loss", "units", "output", "twin"),
    [
        ("softmax_log", 11, "linked", lambda z: softmax(z, axis=1)),
        ("softmax_log", 11, "argmax", lambda z: z.argmax(axis=1)),
        ("logistic_log", 5, "linked", expit),
        ("logistic_log", 1, "pairs", lambda z: expit(z * [-1, 1])),
        ("gamma", 2, "linked", np.exp),
        ("huber", 2, "linked", lambda z: z),
    ],
)
def test_each_output(loss, units, output, twin):
    arrays, network = model((30, 20, units), loss=loss)
    X = inputs(203, 30)
    want = twin(reference.logits(arrays, X, "tanh"))
    assert_allclose(predict(network, Dataset(X), output), want, **CLOSE)


def test_hidden_layers_alone():
    arrays, network = model((30, 20, 9), "gelu", None, batch_norm=True)
    arrays["coefs_"].append(np.eye(9))
    arrays["intercepts_"].append(0)
    X = inputs(50, 30)
    want = reference.logits(arrays, X, "gelu")
    assert_allclose(predict(network, Dataset(X), "logits"), want, **CLOSE)


LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "reversed": lambda X: X[::-1].copy()[::-1],
    "gaps": lambda X: X.repeat(2, axis=1)[:, ::2],
    "csr": sparse.csr_array,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1"])
@pytest.mark.parametrize(("density", "divisor", "weights"), [(0.02, 1, "ff"), (0.6, 255, "dd")])
def test_any_layout_row_and_thread_count_gives_the_same_bits(
    layout, dtype, density, divisor, weights
):
    arrays, network = model((150, 67, 5), "relu", dtypes=weights)
    X = np.abs(9 * inputs(401, 150, density)).astype(dtype)
    data = Dataset(LAYOUTS[layout](X), divisor=divisor)
    got = predict(network, data, "logits")
    assert_allclose(got, reference.logits(arrays, X.astype(float) / divisor, "relu"), **CLOSE)
    assert_array_equal(got, predict(network, Dataset(X, divisor=divisor), "logits"))
    assert_array_equal(got[[7, 3, 3]], predict(network, data, "logits", np.array([7, 3, 3])))
    for threads in (1, 3):
        with threadpool_limits(threads, "openmp"):
            assert_array_equal(got, predict(network, data, "logits"))


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_activations_over_the_whole_range(activation):
    magnitudes = np.concatenate([np.logspace(-290, 308, 600), np.linspace(0, 800, 9000)])
    x = np.concatenate([magnitudes, -magnitudes])[:, None]
    network = NetworkView([[[1.0]]], [[0.0]], [], activation, None, dtype=float)
    want = reference.ACTIVATIONS[activation](x)
    rtol = 1e-12 if activation == "gelu" else 2e-15  # far in its tail, x's rounding is magnified
    assert_allclose(predict(network, Dataset(x), "logits"), want, rtol=rtol, atol=1e-300)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_that_are_not_finite(layout):
    _, network = model((5, 4, 2), "identity", "poisson")
    X = inputs(300, 5)
    X[-1] = [1e200, 0, 0, 0, 0]
    X[-2] = -X[-1]
    assert np.isfinite(predict(network, Dataset(LAYOUTS[layout](X)), "logits")).all()
    with pytest.raises(Overflow, match="too large for float64"):
        predict(network, Dataset(LAYOUTS[layout](X)), "linked")
    for value in (np.nan, np.inf):
        X[-1, -1] = value
        with pytest.raises(ValueError, match="X contains NaN"):
            predict(network, Dataset(LAYOUTS[layout](X)), "logits")


@pytest.mark.parametrize("width", [3, 37])
@pytest.mark.parametrize(("held", "density"), [(np.asarray, 1), (sparse.csr_array, 0.03)])
def test_rows_are_standardised_and_clipped(width, held, density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, width)) * (rng.random((200, width)) < density)
    offset, factor = rng.normal(size=width) if density == 1 else None, 1 + rng.random(width)
    identity = NetworkView([np.eye(width)], [np.zeros(width)], [], "relu", "huber", dtype=float)
    got = predict(identity, Dataset(held(X), offset=offset, factor=factor, limit=2), "logits")
    np.testing.assert_array_equal(
        got, ((X - (0 if offset is None else offset)) * factor).clip(-2, 2)
    )


def test_what_a_float64_network_refuses():
    _, network = model((5, 2))
    X = inputs(3, 5)
    with pytest.raises(ValueError, match="no targets"):
        predict(network, Dataset(X, np.ones((3, 2), "f")), "logits", with_losses=True)
    with pytest.raises(ValueError, match="float32 or float64"):
        NetworkView([[[1.0]]], [[0.0]], [], "relu", None, dtype=np.float16)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("density", [0.1, 1])
def test_the_product(orders, density):
    for rows, depth, columns in [(1, 3, 1), (5, 70, 33), (47, 129, 7), (300, 64, 101)]:
        a = np.asarray(inputs(rows, depth, density), order=orders[0])
        b = np.asarray(inputs(depth, columns, 1), order=orders[1])
        assert_allclose(matmul(a, b), a @ b, **CLOSE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("density", [0, 0.5, 1])
def test_a_lone_row_of_a_large_network_keeps_its_bits(dtype, density):
    arrays, _ = model((201, 259, 131, 3))
    network = NetworkView(*arrays.values(), [], "relu", "squared_error", dtype=dtype)
    X = inputs(9, 201, density)
    rows = [predict(network, Dataset(row[None]), "logits")[0] for row in X]
    assert_array_equal(rows, predict(network, Dataset(X), "logits"))
