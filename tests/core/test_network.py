"""The whole network's gradient, against finite differences of its float64 twin."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import sparse

from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.network import NetworkView
from fastnn._core.nn.prediction import predict
from fastnn._core.nn.training import Trainer, count_state_slots
from fastnn.mlp._network import NORMS
from fastnn.mlp._weights import Weights

PARAMETERS = {"huber": (0.2, 2), "quantile": (0.05, 0.95), "tweedie": (1.1, 1.9)}  # their ranges


def parameters_of(loss, outputs):
    return [np.float32(np.linspace(*PARAMETERS[loss], outputs))] if loss in PARAMETERS else []


def trainer_for(units, activation, loss, batch_norm, dropout, frozen=0):
    rng = np.random.default_rng(0)
    weights = Weights(units, batch_norm, 2)
    for group in weights.views(0).values():
        for array in group:
            array[...] = rng.normal(size=array.shape) / np.sqrt(len(array))
    arrays = weights.arrays
    for variances in arrays.get("bn_variances_", ()):
        variances.fill(0.7)
    norms = [arrays[name] for name in NORMS if batch_norm]
    parameters = next(iter(parameters_of(loss, units[-1])), None)
    network = NetworkView(
        arrays["coefs_"],
        arrays["intercepts_"],
        norms,
        activation,
        loss,
        parameters,
        dropout,
        frozen,
    )
    return weights, Trainer(network, weights.slots, key=7)


def masks_of(units, dropout, rows):
    """Masks depend on the key and position alone, so a network that shows them will do."""
    weights, trainer = trainer_for(units, "identity", "squared_error", False, dropout)
    for bias in weights.arrays["intercepts_"]:
        bias.fill(1)
    weights.slots[0, : weights.coefs_size] = 0
    trainer.gradient(Dataset(np.ones((rows, units[0])), np.ones((rows, units[-1]), "f")), None)
    return [trainer.last_block(i)[0].copy() for i in range(len(units) - 1)]


def check_gradient(
    activation, loss, batch_norm, dropout, rows=37, units=(5, 19, 6, 3), csr=False, frozen=0
):
    rng = np.random.default_rng(1)
    X = np.float32(rng.normal(size=(rows, units[0])))
    X *= rng.random(X.shape) < (0.04 if csr else 0.7)
    y = np.float32(rng.random((rows, units[-1])) < 0.5)
    y *= np.float32(1 if loss == "logistic_log" else rng.uniform(0.1, 3, y.shape))
    y += loss == "gamma"
    y = rng.integers(units[-1], size=rows) if loss == "softmax_log" else y
    row_weights = np.float32(rng.random(rows))
    rates = [dropout] * (len(units) - 1)
    masks = masks_of(units, rates, rows) if dropout else None
    weights, trainer = trainer_for(units, activation, loss, batch_norm, rates, frozen)
    exact = {name: [a.astype(float) for a in group] for name, group in weights.arrays.items()}

    def twin():
        logits = reference.logits(exact, X, activation, True, masks, frozen)
        parameters = [p.astype(float) for p in parameters_of(loss, units[-1])]
        return np.mean(reference.LOSSES[loss](logits, y, *parameters) * row_weights)

    data = Dataset(sparse.csr_array(X) if csr else X, y, row_weights)
    assert trainer.gradient(data, None) == pytest.approx(twin(), rel=1e-5)
    for name, gradients in weights.views(1).items():
        assert not any(got.any() for got in gradients[:frozen])
        for got, array in zip(gradients[frozen:], exact[name][frozen:], strict=True):
            assert_allclose(got, reference.finite_differences(twin, array), atol=3e-6, rtol=1e-4)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
@pytest.mark.parametrize(("batch_norm", "dropout"), [(False, 0), (True, 0.3)])
def test_gradient_with_each_activation(activation, batch_norm, dropout):
    check_gradient(activation, "softmax_log", batch_norm, dropout)


@pytest.mark.parametrize("loss", reference.LOSSES)
@pytest.mark.parametrize("units", [(4, 2), (3, 4, 35)])
def test_gradient_of_each_loss(loss, units):
    check_gradient("tanh", loss, False, 0, units=units)


@pytest.mark.parametrize("frozen", [1, 2])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize(("rows", "units"), [(20, (517, 2, 4, 3)), (67, (5, 19, 6, 3))])
def test_gradient_above_frozen_layers(frozen, batch_norm, rows, units):
    check_gradient("tanh", "softmax_log", batch_norm, 0, rows, units, csr=batch_norm, frozen=frozen)


@pytest.mark.parametrize("names", [("softsign", "squared_error"), ("relu", "hinge")])
def test_a_name_that_the_core_does_not_know_is_an_error(names):
    with pytest.raises(ValueError, match=r"softsign|hinge"):
        NetworkView([[[1.0]]], [[0.0]], [], *names)
    with pytest.raises(ValueError, match="lion"):
        count_state_slots("lion")


@pytest.mark.parametrize("width", [3, 37, 5000])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1", "csr", "thin csr"])
def test_rows_are_standardised_in_float64_as_they_are_read(dtype, width):
    rng = np.random.default_rng(0)
    X = rng.integers(200, size=(40, width)) * (rng.random((40, width)) < 0.03)
    X = X + (10**12 if dtype in ("f8", "i8") else 0)
    offset, scale = None if dtype == "thin csr" else X.mean(axis=0), rng.random(width)
    given = sparse.csr_array(X) if "csr" in dtype else X.astype(dtype)
    weights, order = np.float32(rng.normal(size=(width, 2))), rng.permutation(40)
    network = NetworkView([weights], [np.zeros(2)], [], "relu", "squared_error")
    got = predict(network, Dataset(given, offset=offset, factor=scale), "logits", order)
    want = ((X - (0 if offset is None else offset)) * scale @ weights)[order]
    assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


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


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_activations_over_the_whole_range(activation):
    magnitudes = np.concatenate([np.logspace(-30, 38, 300), np.linspace(0, 100, 3000)])
    x = np.float32(np.concatenate([magnitudes, -magnitudes]))[:, None]
    network = NetworkView([[[1.0]], [[1.0]]], [[0.0], [0.0]], [], activation, "squared_error")
    want = reference.ACTIVATIONS[activation](x.astype(float))
    floor = 3e-7 if activation == "gelu" else 1e-35
    assert_allclose(predict(network, Dataset(x), "logits"), want, rtol=1e-6, atol=floor)
