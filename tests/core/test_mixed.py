"""Training with 16-bit products. test_product.py checks the kernel itself."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import reference
from numpy._core._multiarray_umath import __cpu_features__
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from threadpoolctl import threadpool_limits

import fastnn
from fastnn._core import VARIANT
from fastnn._core.nn import precision
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import NetworkView, stride_for
from fastnn._core.nn.prediction import predict
from fastnn._core.nn.training import Optimizer, Trainer


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    monkeypatch.setattr(precision, "mixed_pays", lambda: True)


def problem(rows, units, density=1):
    rng = np.random.default_rng(0)
    X = np.float32(rng.normal(size=(rows, units[0])) * (rng.random((rows, units[0])) < density))
    return X, (X @ rng.normal(size=(units[0], units[-1]))).argmax(axis=1)


def trainer_for(units, mixed, activation="tanh", batch_norm=False):
    """With its network, and for each layer the slots of W, the bias and BatchNorm's four rows."""
    rng = np.random.default_rng(1)
    ends = np.cumsum([(m + 5) * stride_for(n) for m, n in pairwise(units)])
    slots = np.zeros((4, ends[-1]), np.float32)
    pieces = zip(np.split(slots, ends[:-1], axis=1), pairwise(units), strict=True)
    layers = [piece.reshape(4, m + 5, -1)[..., :n] for piece, (m, n) in pieces]
    for layer in layers:
        layer[0, :-5] = rng.normal(size=layer[0, :-5].shape) / np.sqrt(layer.shape[1])
        layer[0, [-4, -1]] = 1
    coefs, intercepts = [layer[0, :-5] for layer in layers], [layer[0, -5] for layer in layers]
    norms = [[layer[0, row] for layer in layers[:-1]] for row in range(-4, 0) if batch_norm]
    network = NetworkView(coefs, intercepts, norms, activation, "softmax_log", mixed=mixed)
    return Trainer(network, slots, 0), network, layers


def trained(X, y, units, mixed, batch_size=128, **options):
    """The last epoch's loss, and all parameters."""
    trainer, _, layers = trainer_for(units, mixed, **options)
    adam = Optimizer("adam", 1e-3, 0.9, 0.999, 1e-8)
    losses = [trainer.train(Dataset(X, y), None, batch_size, adam)[0] for _ in range(3)]
    return losses[-1], np.concatenate([layer[0].ravel() for layer in layers])


def test_all_three_products_round_as_the_reference_does():
    units = (200, 150, 140)
    X, y = problem(60, units)
    trainer, _, layers = trainer_for(units, True, "identity")
    trainer.gradient(Dataset(X, y), None)
    (_, first_deltas), (hidden, deltas) = trainer.last_block(0), trainer.last_block(1)
    first, second = (layer[0, :-5] for layer in layers)
    logits = reference.mixed_matmul(hidden, second)
    for got, want in [
        (hidden, reference.mixed_matmul(X, first)),
        (deltas, (softmax(logits, axis=1) - np.eye(140)[y]) / 60),
        (first_deltas, reference.mixed_matmul(deltas, second.T)),
        (layers[0][-1, :-5], reference.mixed_matmul(X.T, first_deltas)),
        (layers[1][-1, :-5], reference.mixed_matmul(hidden.T, deltas)),
        (layers[1][-1, -5], deltas.sum(axis=0, dtype=float)),
    ]:
        assert_allclose(got, want, rtol=0, atol=1e-6 * np.abs(want).max())


@pytest.mark.parametrize("units", [(600, 100, 5), (70, 300, 130, 5), (50, 64, 64, 3)])
@pytest.mark.parametrize(("activation", "batch_norm"), [("tanh", False), ("relu", True)])
def test_it_follows_float32_with_the_same_bits_on_any_team(units, activation, batch_norm):
    X, y = problem(1000, units)
    options = {"activation": activation, "batch_norm": batch_norm}
    loss, parameters = trained(X, y, units, True, **options)
    exact_loss, exact = trained(X, y, units, False, **options)
    assert loss == pytest.approx(exact_loss, rel=0.01)
    assert (parameters != exact).any()
    for threads in (1, 3):
        with threadpool_limits(threads, "openmp"):
            assert_array_equal(trained(X, y, units, True, **options)[1], parameters)


@pytest.mark.parametrize(
    ("density", "held", "units", "batch_size", "pays"),
    [
        (0.2, np.asarray, (300, 100, 100, 5), 128, True),
        (0.02, sparse.csr_array, (300, 100, 100, 5), 128, True),
        (1, np.asarray, (300, 10, 5), 8, True),
        (1, np.asarray, (300, 100, 5), 128, False),
    ],
    ids=["zeros", "CSR", "small", "no faster on this CPU"],
)
def test_where_it_would_not_pay_it_is_float32(monkeypatch, density, held, units, batch_size, pays):
    monkeypatch.setattr(precision, "mixed_pays", lambda: pays)
    X, y = problem(300, units, density)
    results = (trained(held(X), y, units, mixed, batch_size, activation="relu") for mixed in (0, 1))
    assert_array_equal(*(parameters for _, parameters in results))


@pytest.mark.parametrize(
    ("units", "rows"),
    [((601, 300, 5), 150), ((330, 70, 3), 130), ((100, 100, 2), 256), ((150, 90, 3), 700)],
    ids=["several blocks of units", "split features", "split rows", "several blocks of rows"],
)
def test_float32_gradients_that_skip_zero_deltas_are_right_on_any_team(units, rows):
    X, y = problem(rows, units)
    gradients = []
    for threads in (1, 2, 3):
        trainer, _, layers = trainer_for(units, False, "relu")
        with threadpool_limits(threads, "openmp"):
            trainer.gradient(Dataset(X, y), None)
        gradients.append(layers[0][-1, :-5])
        assert_array_equal(gradients[-1], gradients[0])
    first, second = (layer[0, :-5].astype(float) for layer in layers)
    hidden = np.maximum(X @ first, 0)
    deltas = (softmax(hidden @ second, axis=1) - np.eye(units[-1])[y]) / rows
    assert_allclose(gradients[0], X.T @ (deltas @ second.T * (hidden > 0)), atol=1e-6)


def test_prediction_stays_float32():
    units = (200, 150, 5)
    data = Dataset(*problem(100, units))
    trainer, network, _ = trainer_for(units, True)
    trainer.gradient(data, None)
    exact = predict(trainer_for(units, False)[1], data, "logits")
    assert_array_equal(predict(network, data, "logits"), exact)


def test_the_instruction_set_decides_whether_it_applies(capsys):
    pays = __cpu_features__["AVX512VNNI" if VARIANT == "avx512" else "SSE2"]
    fastnn.show_config()
    assert (
        f"mixed precision: {'16-bit integers' if pays else 'float32'}\n" in capsys.readouterr().out
    )


FIT = """
import numpy as np, fastnn
X = np.random.default_rng(0).normal(size=(400, 100))
model = fastnn.MLPRegressor(precision="mixed", max_iter=2, random_state=0).fit(X, X[:, 0])
print(model.coefs_[0].tobytes().hex())
"""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_processes_that_compete_for_the_cpu_get_identical_weights(monkeypatch, capsys):
    monkeypatch.undo()
    command = [sys.executable, "-W", "ignore", "-c", FIT]
    others = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    exec(FIT, {})
    assert {other.communicate()[0] for other in others} == {capsys.readouterr().out}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["adam", "sgd", "sparse_adam", "natural"])
def test_the_estimators_parameter(solver):
    X, y = problem(1000, (100, 5))
    exact, mixed = (
        fastnn.MLPClassifier(solver=solver, precision=name, max_iter=5, random_state=0).fit(X, y)
        for name in ("float32", "mixed")
    )
    assert mixed.loss_curve_ != exact.loss_curve_
    assert_allclose(mixed.loss_curve_, exact.loss_curve_, rtol=0.01)
    assert mixed.coefs_[0].dtype == mixed.predict_proba(X).dtype == np.float32


@pytest.mark.parametrize(
    "options", [{"precision": "half"}, {"precision": "mixed", "solver": "lbfgs"}]
)
def test_a_precision_that_cannot_apply_is_refused(options):
    with pytest.raises(ValueError, match="precision"):
        fastnn.MLPRegressor(**options).fit(*problem(10, (3, 2)))
