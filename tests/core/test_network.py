"""The whole network's gradient, against finite differences of its float64 twin."""

from types import SimpleNamespace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import sparse

from fastnn._core.dataset import Dataset
from fastnn._core.network import ACTIVATIONS, LOSSES, Network
from fastnn._core.prediction import predict
from fastnn._core.training import Trainer
from fastnn.mlp.weights import Weights


def trainer_for(units, activation, loss, batch_norm, dropout):
    rng = np.random.default_rng(0)
    weights = Weights(units, batch_norm, 2)
    for group in weights.views(0).values():
        for array in group:
            array[...] = rng.normal(size=array.shape) / np.sqrt(len(array))
    model = SimpleNamespace(activation=activation, _loss_name=loss, _dropout_rates=dropout)
    return weights, Trainer(weights.network(model), weights.slots, key=7)


def masks_of(units, dropout, rows):
    """Masks depend on the key and position alone, so a network that shows them will do."""
    weights, trainer = trainer_for(units, "identity", "squared_error", False, dropout)
    for bias in weights.arrays["intercepts_"]:
        bias.fill(1)
    weights.slots[0, : weights.coefs_size] = 0
    trainer.gradient(Dataset(np.ones((rows, units[0])), np.ones((rows, units[-1]), "f")), None)
    return [trainer.last_block(i)[0].copy() for i in range(len(units) - 1)]


def check_gradient(activation, loss, batch_norm, dropout, rows=37, units=(5, 19, 6, 3), csr=False):
    rng = np.random.default_rng(1)
    X = np.float32(rng.normal(size=(rows, units[0])))
    X *= rng.random(X.shape) < (0.04 if csr else 0.7)
    y = np.float32(rng.random((rows, units[-1])) < 0.5)
    y = rng.integers(units[-1], size=rows) if loss == "softmax_log" else y
    row_weights = np.float32(rng.random(rows))
    rates = [dropout] * (len(units) - 1)
    masks = masks_of(units, rates, rows) if dropout else None
    weights, trainer = trainer_for(units, activation, loss, batch_norm, rates)
    exact = {name: [a.astype(float) for a in group] for name, group in weights.views(0).items()}

    def twin():
        logits = reference.logits(exact, X, activation, True, masks)
        return np.average(reference.LOSSES[loss](logits, y), weights=row_weights)

    data = Dataset(sparse.csr_array(X) if csr else X, y, row_weights)
    assert trainer.gradient(data, None) == pytest.approx(twin(), rel=1e-5)
    for name, gradients in weights.views(1).items():
        for got, array in zip(gradients, exact[name], strict=True):
            assert_allclose(got, reference.finite_differences(twin, array), atol=3e-6, rtol=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("batch_norm", "dropout"), [(False, 0), (True, 0.3)])
def test_gradient_with_each_activation(activation, batch_norm, dropout):
    check_gradient(activation, "softmax_log", batch_norm, dropout)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("units", [(4, 2), (3, 4, 35)])
def test_gradient_of_each_loss(loss, units):
    check_gradient("tanh", loss, False, 0, units=units)


def test_gradient_summed_over_blocks():
    check_gradient("tanh", "softmax_log", False, 0, rows=1100, units=(3, 5, 3))


@pytest.mark.parametrize(("batch_norm", "dropout"), [(False, 0), (True, 0.3)])
@pytest.mark.parametrize("csr", [False, True])
@pytest.mark.parametrize(("rows", "units"), [(20, (517, 2, 3)), (67, (5, 19, 6, 3))])
def test_gradient_summed_by_halves(batch_norm, dropout, csr, rows, units):
    check_gradient("tanh", "softmax_log", batch_norm, dropout, rows, units, csr)


def test_gradient_with_sparse_rows_and_input_dropout():
    check_gradient("tanh", "squared_error", True, 0.3, units=(60, 5, 2), csr=True)


def test_dropout_masks_differ_by_layer_and_row():
    first, second = masks_of((500, 500, 1), [0.2, 0.2], 100)
    for mask in (first, second):
        assert set(np.unique(mask)) == {0, 1.25}
        assert abs((mask == 0).mean() - 0.2) < 0.01
    for a, b in ((first, second), (first[1:], first[:-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_over_the_whole_range(activation):
    magnitudes = np.concatenate([np.logspace(-30, 38, 300), np.linspace(0, 100, 3000)])
    x = np.float32(np.concatenate([magnitudes, -magnitudes]))[:, None]
    network = Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], [], activation, "squared_error")
    want = reference.ACTIVATIONS[activation](x.astype(float))
    floor = 3e-7 if activation == "gelu" else 1e-35
    assert_allclose(predict(network, Dataset(x), "logits"), want, rtol=1e-6, atol=floor)
