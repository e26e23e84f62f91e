"""A loss that is the user's own function."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import bits, problem, small
from scipy import sparse
from threadpoolctl import threadpool_limits

from fastnn import tabular_pipeline

X, Y = problem("numbers", rows=700)


def squared(y, outputs):
    error = np.nan_to_num(outputs - y)
    return (error**2).sum(axis=1) / 2, error


def gaussian(y, outputs):
    error, precision = outputs[:, 0] - y[:, 0], np.exp(-outputs[:, 1])
    gradient = np.c_[error * precision, (1 - error**2 * precision) / 2]
    return (error**2 * precision + outputs[:, 1]) / 2, gradient


@pytest.mark.parametrize("held", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("weights", [None, np.arange(700) % 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "sgd", "batch_norm": True, "dropout": 0.2},
        {"solver": "sparse_adam", "batch_size": 33},
        {"solver": "lbfgs"},
        {"batch_size": "full", "weight_decay": 0.1},
        {"early_stopping": True, "scoring": "loss"},
        {"solver": "sgd", "learning_rate_init": "auto", "activation": "tanh"},
    ],
    ids=str,
)
def test_squared_error_follows_the_built_in_loss(options, weights, held):
    own, built_in = (
        small("number", loss=loss, **options).fit(held(X), Y[:, 0], weights)
        for loss in (squared, "squared_error")
    )
    assert own.loss_ == pytest.approx(built_in.loss_, rel=1e-4)
    assert_allclose(own.predict(X), built_in.predict(X), atol=1e-3)
    if "scoring" in options:
        assert_allclose(own.validation_scores_, built_in.validation_scores_, rtol=1e-4)


def test_any_number_of_threads_gives_the_same_bits():
    def fitted(threads):
        with threadpool_limits(threads):
            model = small("numbers", loss=squared, hidden_layer_sizes=(300, 70), batch_norm=True)
            return bits(model.fit(X, Y))

    assert fitted(1) == fitted(2) == fitted(5)


def test_it_gets_y_as_given_once_a_batch_in_arrays_of_its_own():
    y, seen = np.c_[np.arange(700) + 1e12, np.full(700, np.nan), 1000 * Y[:, 0]], []

    def loss(y, outputs):
        seen.append((y, y.copy()))
        result = squared(y[:, 2:] / 1000, outputs)
        outputs[:] = np.nan
        return result

    model = small("number", loss=loss, n_outputs=1, max_iter=1, batch_size=600).fit(50 * X, y)
    assert [len(kept) for kept, _ in seen] == [600, 100]
    rows = np.vstack([kept for kept, _ in seen])
    np.testing.assert_array_equal(rows[rows[:, 0].argsort()], y)
    assert model.standardized_ == ("X",) and model.predict(X).shape == (700,)


def test_missing_targets_count_for_nothing():
    gaps = np.where(np.random.default_rng(0).random(Y.shape) < 0.4, np.nan, Y)
    model = small("numbers", loss=squared, max_iter=150, learning_rate_init=0.01)
    model.set_params(early_stopping=True).fit(X, gaps)
    assert np.abs(model.predict(X) - Y).mean() < 0.2
    assert model.score(X, gaps) == pytest.approx(-squared(gaps, model.predict(X))[0].mean())


@pytest.mark.parametrize("rate", [0.01, "auto"])
def test_more_outputs_than_targets_and_a_negative_loss(rate):
    rng = np.random.default_rng(0)
    y = 0.05 * np.exp(X[:, 0] / 2) * rng.normal(size=700)
    model = small("number", loss=gaussian, n_outputs=2, max_iter=60, learning_rate_init=rate)
    spread = (
        model.set_params(learning_rate="cosine").fit(X[:, :1], y).predict([[-1], [1]])[:, 1] / 2
    )
    assert model.loss_ < 0
    assert_allclose(np.exp(spread), 0.05 * np.exp([-0.5, 0.5]), rtol=0.3)


def test_a_stored_model_trains_on():
    model = small("numbers", loss=squared).partial_fit(X, Y)
    assert bits(pickle.loads(pickle.dumps(model)).partial_fit(X, Y)) == bits(
        model.partial_fit(X, Y)
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda losses, gradient: losses, "two arrays"),
        (lambda losses, gradient: None, "two arrays"),
        (lambda losses, gradient: (losses.mean(), gradient), r"shape \(100,\)"),
        (lambda losses, gradient: (losses, gradient.T), r"shape \(100, 4\)"),
        (lambda losses, gradient: (losses * np.nan, gradient), "a loss that is NaN"),
        (lambda losses, gradient: (losses, gradient + np.inf), "a gradient that is NaN"),
        (lambda losses, gradient: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_bad_result_is_named_and_changes_nothing(spoil, cause, method):
    def my_loss(y, outputs):
        return spoil(*squared(y, outputs)) if len(y) == 100 else squared(y, outputs)

    model = small("numbers", loss=my_loss, warm_start=True).partial_fit(X[:600], Y[:600])
    before = bits(model), list(model.loss_curve_)
    with pytest.raises(ValueError, match=f"my_loss .*{cause}"):
        getattr(model, method)(X, Y)
    assert (bits(model), model.loss_curve_) == before


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: small("numbers", loss=squared, solver="natural").fit(X, Y), "natural"),
        (lambda: small("numbers", loss=squared, solver="hogwild").fit(X, Y), "hogwild"),
        (lambda: small("numbers", loss=squared).fit(X * np.nan, Y), "Input X contains NaN"),
        (lambda: small("numbers", n_outputs=3).fit(X, Y), "4 outputs"),
        (lambda: small("numbers", loss=squared, n_outputs=0).fit(X, Y), "n_outputs"),
        (
            lambda: small("numbers").fit(X, 99 * Y).set_params(loss=squared).partial_fit(X, Y),
            "standardised y",
        ),
        (lambda: tabular_pipeline("regressor", loss=squared).fit(X, Y[:, 0]), "loss function"),
    ],
)
def test_what_cannot_take_it_says_so(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_on_dask_and_in_onnx():
    da, runtime = pytest.importorskip("dask.array"), pytest.importorskip("onnxruntime")
    from fastnn import distributed, export

    y = np.where(Y[:, :1] > 1.5, np.nan, Y[:, :1])
    model = small("number", loss=squared, max_iter=20, batch_size=20, learning_rate_init=0.01)
    distributed.fit(
        model.set_params(early_stopping=True), da.from_array(X, chunks=300), y, replicas=2
    )
    assert model.score(X, y) > -0.05
    session = runtime.InferenceSession(export.to_onnx(model, X).SerializeToString())
    [exported] = session.run(None, {session.get_inputs()[0].name: X})
    assert_allclose(exported.ravel(), model.predict(X), atol=1e-5)
