"""`standardize`: training on standardised numbers, with weights that are true of raw ones."""

import joblib
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from problems import arrays_of, bits, images, outputs, problem, real_table, small
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from fastnn import MLPClassifier, MLPRegressor
from fastnn.augment import Flip
from fastnn.mlp._data import source

UNIT, NUMBER = problem("number")
X = UNIT * np.logspace(-2, 4, 20) + np.linspace(-3000, 3000, 20)
y = 5e4 + 300 * NUMBER.astype(float)


def standardised(values, weights=None):
    mean = np.average(values, 0, weights)
    return (values - mean) / np.sqrt(np.average((values - mean) ** 2, 0, weights))


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs", "natural"])
@pytest.mark.parametrize("batch_norm", [False, True])
def test_it_trains_as_on_standardised_data(solver, batch_norm):
    weights = np.arange(300) % 3
    options = {"solver": solver, "batch_norm": batch_norm, "activation": "tanh"}
    model = small("number", standardize=True, **options).fit(X, y, weights)
    unit_X, unit_y = standardised(X, weights), standardised(y, weights)
    want = small("number", standardize=False, **options).fit(unit_X, unit_y, weights)
    assert (model.standardized_, want.standardized_) == (("X", "y"), ())
    assert model.loss_ == pytest.approx(want.loss_, rel=1e-4)
    slope = (y[0] - y[1]) / (unit_y[0] - unit_y[1])
    assert_allclose(model.predict(X), y + slope * (want.predict(unit_X) - unit_y), atol=0.1)
    assert_allclose(
        reference.logits(arrays_of(model), X, "tanh")[:, 0], model.predict(X), rtol=1e-10
    )
    assert_allclose(model.fold_batch_norm().predict(X), model.predict(X), atol=1e-2)


@pytest.mark.parametrize(
    ("scale_X", "y", "setting", "done"),
    [
        (1, NUMBER, "auto", ()),
        (1.9, 1.9 * NUMBER / NUMBER.std(), "auto", ()),
        (3, 3 * NUMBER / NUMBER.std(), "auto", ("y",)),
        (5, NUMBER, "auto", ("X",)),
        (np.r_[25, np.ones(19)], NUMBER, "auto", ("X",)),
        (0.75, NUMBER, "auto", ()),
        (0.3, NUMBER, "auto", ()),  # it is wide, and its rows are long enough
        (0.05, NUMBER, "auto", ("X",)),
        (0.01, NUMBER, "auto", ("X",)),
        (0, NUMBER, "auto", ()),
        (1, NUMBER + 2, "auto", ("y",)),
        (1, np.c_[NUMBER, NUMBER / 100], "auto", ("y",)),
        (1, np.ones(300), "auto", ("y",)),
        (1, NUMBER, True, ("X", "y")),
        (100, 100 * NUMBER, False, ()),
    ],
)
def test_what_is_standardised(scale_X, y, setting, done):
    model = small("number", standardize=setting).fit(UNIT * scale_X, y)
    assert model.standardized_ == done
    if not done:
        assert bits(model) == bits(small("number", standardize=False).fit(UNIT * scale_X, y))


def test_only_training_rows_count():
    wild = np.vstack([UNIT, np.full((1, 20), 1e6)]), np.append(NUMBER, [1e6])
    assert small("number").fit(*wild, np.arange(301) < 300).standardized_ == ()
    assert small("number").fit(UNIT, NUMBER, X_val=wild[0], y_val=wild[1]).standardized_ == ()
    held = [small("number", early_stopping=True, random_state=seed) for seed in range(30)]
    assert {model.fit(*wild).standardized_ for model in held} == {(), ("X", "y")}


def test_it_comes_after_preprocess_and_augment():
    assert small("number", preprocess=StandardScaler()).fit(X, NUMBER).standardized_ == ()
    pixels, labels = images()
    brighten = FunctionTransformer(lambda rows: 255 * rows)
    model = small(augment=Flip(), preprocess=brighten, max_iter=30, learning_rate_init=0.01)
    assert model.fit(pixels, labels).standardized_ == ("X",)
    assert model.score(pixels, labels) == 1
    plain = small(standardize=True).fit(pixels, labels)
    assert_allclose(plain.loss_, small().fit(standardised(pixels / 255), labels).loss_, rtol=1e-5)


def test_a_warm_start_carries_on_in_the_first_fits_units():
    whole = small("number", batch_norm=True).fit(X, y)
    whole = whole.set_params(warm_start=True, learning_rate_init=1e-30).fold_batch_norm()
    before = whole.predict(X)
    assert_allclose(whole.fit(UNIT, NUMBER).predict(X), before, atol=1e-2)
    assert whole.standardized_ == ("X", "y")


@pytest.mark.parametrize("density", [0.02, 0.5])
def test_sparse_rows_are_scaled_and_not_centred(density):
    X, y = problem(features=200, density=density)
    X[:, 0] = 1000 + X[:, 1]  # a full column
    model = small(standardize=True).fit(sparse.csr_array(500 * X), y)
    spread = np.maximum(X.std(axis=0), np.abs(X.mean(axis=0)) / 2)
    want = small(standardize=False).fit(X / np.where(spread > 0, spread, 1), y)
    assert_allclose(model.loss_curve_, want.loss_curve_, rtol=1e-4)
    assert np.isfinite(small().fit(500 * X, y).partial_fit(sparse.csr_array(500 * X), y).loss_)


@pytest.mark.parametrize("copy_bytes", [1 << 30, 4 * 20 * 200])
@pytest.mark.parametrize("held", [np.asarray, np.asfortranarray, pd.DataFrame, np.int64])
def test_a_large_offset_costs_no_digits(held, copy_bytes, monkeypatch):
    monkeypatch.setattr(source, "COPY_BYTES", copy_bytes)
    whole, labels = np.rint(30 * UNIT).astype(float), NUMBER > 0
    want = small().fit(whole + 1e3, labels).predict_proba(whole + 1e3)
    far = held(whole + 1.7e9)
    assert_allclose(small().fit(far, labels).predict_proba(far), want, atol=1e-5)


def test_float32_rows_with_an_offset_are_predicted_at_float32s_precision():
    rows = np.float32(UNIT + 1e4)
    model = small().fit(rows, NUMBER > 0)
    assert outputs(model, rows).dtype == np.float32
    assert_allclose(outputs(model, rows), outputs(model, rows.astype(float)), atol=1e-6)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_timestamp_as_the_target(wrapped):
    x = np.random.default_rng(0).random((1000, 1))
    model = MLPRegressor(random_state=0)
    model = TransformedTargetRegressor(model, transformer=StandardScaler()) if wrapped else model
    assert model.fit(x, 1.7e9 + 100 * x[:, 0]).score(x, 1.7e9 + 100 * x[:, 0]) > 0.99


def test_counts_are_scaled_by_their_mean():
    counts = 1000 * problem("counts")[1]
    model = small("counts").fit(UNIT, counts)
    want = small("counts", standardize=False).fit(UNIT, counts / counts.mean())
    assert_allclose(model.predict(UNIT), counts.mean() * want.predict(UNIT), rtol=1e-4)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_one_wild_target_does_not_set_a_robust_losss_scale(loss):
    wild = np.where(np.arange(300) == 7, 1e9, y)
    model = MLPRegressor(loss, learning_rate_init=0.01, learning_rate="cosine", random_state=0)
    assert np.median(np.abs(model.fit(UNIT, wild).predict(UNIT) - y)) < 0.1 * y.std()


def test_the_gradient_is_in_raw_units():
    model = small("number", activation="tanh").fit(X, y)
    row = X[:1].copy()
    want = reference.finite_differences(lambda: model.predict(row)[0], row, 1e-5)
    assert_allclose(model.input_gradient(row), want, rtol=1e-4, atol=1e-5)


def test_unscaled_loans():
    X, X_test, y, y_test = real_table("modeldata", "lending_club", "Class")
    model = MLPClassifier(random_state=0, max_iter=30).fit(X, y)
    assert roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]) > 0.71


def test_unscaled_prices():
    X, X_test, y, y_test = real_table("modeldata", "ames", "Sale_Price")
    model = make_pipeline(StandardScaler(), MLPRegressor(random_state=0))
    assert model.fit(X, y).score(X_test, y_test) > 0.7


def test_pixels_as_floats_to_255():
    pixels, labels = images()
    rows = np.float32(pixels.reshape(len(pixels), -1))
    assert small(max_iter=30, learning_rate_init=0.01).fit(rows, labels).score(rows, labels) == 1


def test_one_large_column_does_not_magnify_rare_words():
    words, labels = problem(features=400, density=0.01)
    words, age = np.float32(words != 0), np.random.default_rng(0).normal(25, 5, (300, 1))
    model = small().fit(sparse.csr_array(np.hstack([words, age])), labels)
    factor = model._network.scaling.x.factor
    assert factor[:-1].max() == 2 and factor[-1] == pytest.approx(2 / age.mean(), rel=0.01)


def test_a_poor_first_call_does_not_spoil_a_stream():
    rows = 50 + 10 * UNIT
    model = small("number", learning_rate_init=0.002, batch_size=2, hidden_layer_sizes=())
    model.partial_fit(rows[:2], 30 + NUMBER[:2])
    for _ in range(60):
        model.set_params(batch_size=10).partial_fit(rows, 30 + NUMBER)
    assert model.standardized_ == ("X", "y") and model.score(rows, 30 + NUMBER) > 0.8


def test_a_memory_mapped_model_trains_on(tmp_path):
    model = small("number").fit(X, y)
    mapped = joblib.load(joblib.dump(model, tmp_path / "model")[0], mmap_mode="r")
    assert bits(mapped.partial_fit(X, y)) == bits(model.partial_fit(X, y))


def test_predictions_are_float64_where_float32_could_not_tell_them_apart():
    model = MLPRegressor(random_state=0).fit(UNIT, 1.7e9 + NUMBER.astype(float))
    assert model.score(UNIT, 1.7e9 + NUMBER.astype(float)) > 0.99
    assert small("number").fit(UNIT, y).predict(UNIT).dtype == np.float32


@pytest.mark.parametrize("narrow", [UNIT * 1e-4, UNIT * 1e-3 + 12, sparse.csr_array(UNIT * 1e-4)])
def test_x_in_tiny_units_is_learned(narrow):
    model = small("number", max_iter=100, learning_rate_init=0.01).fit(narrow, NUMBER)
    assert model.score(narrow, NUMBER) > 0.95
