"""A few rows take other paths than many do. They give the same results, and keep no copy."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone

from fastnn import PCA, ZCA, MeanSubtractor, MinMaxScaler, MLPRegressor, StandardScaler
from fastnn.preprocessing import _projection
from fastnn.preprocessing._protocol import quick_transform

rng = np.random.default_rng(0)
ROWS = rng.normal(3, np.linspace(1, 4, 37), (1000, 37))
COUNTS = [1, 2, 32, _projection.MOST_IN_PLACE + 1, len(ROWS)]
DECOMPOSITIONS = [PCA(11), PCA(11, whiten=True, eps=0.1), ZCA()]
SCALERS = [StandardScaler(), MinMaxScaler(), MinMaxScaler((-1, 2)), MeanSubtractor()]


def by_hand(model, X):
    """The documented transform, in float64, from the fitted arrays as they stand."""
    if isinstance(model, MinMaxScaler):
        return X * model.scale_ + model.min_
    centred = X - model.mean_
    if not hasattr(model, "components_"):
        return centred / getattr(model, "scale_", 1)
    scores = centred @ model.components_.T
    if getattr(model, "whiten", True):
        scores /= np.sqrt(model.explained_variance_ + model.eps)
    return scores @ model.components_ if isinstance(model, ZCA) else scores


@pytest.mark.parametrize("model", DECOMPOSITIONS + SCALERS, ids=repr)
@pytest.mark.parametrize("fitted", ["f4", "f8"])
@pytest.mark.parametrize("given", ["f4", "f8", "i2"])
def test_an_edit_in_place_takes_effect(model, fitted, given):
    model, X = clone(model).fit(ROWS.astype(fitted)), ROWS.astype(given)
    tolerance = 1e-12 if given == "f8" else 1e-5
    for name in "mean_", "scale_", "min_", "components_", "explained_variance_":
        if hasattr(model, name):
            getattr(model, name)[3] *= 1.5
        for count in COUNTS:
            expected = by_hand(model, X[:count])
            assert_allclose(model.transform(X[:count]), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("model", DECOMPOSITIONS, ids=repr)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_inverse_of_any_number_of_rows(model, dtype):
    model = clone(model).fit(ROWS.astype(dtype))
    scores = model.transform(ROWS.astype(dtype))
    expected = (ROWS - model.mean_) @ model.components_.T @ model.components_ + model.mean_
    for count in COUNTS:
        back = model.inverse_transform(scores[:count])
        assert_allclose(back, expected[:count], rtol=0, atol=50 * np.finfo(dtype).eps * ROWS.max())


@pytest.mark.parametrize("model", DECOMPOSITIONS, ids=repr)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_row_copies_no_matrix(model, dtype):
    X = rng.standard_normal((30, 40_000), dtype)
    model = clone(model).fit(X)
    if isinstance(model, PCA):
        model.set_params(n_components=25).fit(X)
    model.inverse_transform(model.transform(X[:1]))
    tracemalloc.start()
    model.inverse_transform(model.transform(X[:1]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * model.components_.nbytes


@pytest.mark.parametrize("form", [np.asfortranarray, np.ndarray.tolist, lambda a: a.astype(">f8")])
def test_replaced_arrays_may_have_any_form(form):
    pca = PCA(11, whiten=True).fit(ROWS)
    for name in "mean_", "components_", "explained_variance_":
        edited = copy.copy(pca)
        setattr(edited, name, form(getattr(pca, name)))
        for count in COUNTS:
            assert_allclose(edited.transform(ROWS[:count]), by_hand(pca, ROWS[:count]), atol=1e-12)


def test_components_are_float32_only_where_that_is_accurate():
    X = ROWS.astype(np.float32)
    assert PCA(11).fit(X).components_.dtype == ZCA().fit(X).components_.dtype == np.float32
    assert PCA(11).fit(ROWS).components_.dtype == np.float64
    nearly_equal = X[:, :1] + 1e-4 * X
    assert PCA(11).fit(nearly_equal).components_.dtype == np.float64


@pytest.mark.parametrize("unit", [1, 1e3, 1e5, 1e7, 1e9])
def test_the_likelihood_beside_columns_in_large_units(unit):
    X = ROWS.astype(np.float32)
    X[:, :2] *= unit
    exact = X.astype(np.float64)
    scores = PCA(3).fit(X).score_samples(exact)
    assert_allclose(scores, PCA(3).fit(exact).score_samples(exact), rtol=0, atol=1e-2)


@pytest.mark.parametrize("rows", [1, 10_000])
def test_a_sum_beyond_float32_is_no_error_if_the_result_fits(rows):
    pca = PCA(1, whiten=True).fit(np.float32(1e3 * (ROWS[:, :1] + ROWS / 100)))
    X = np.full((rows, 37), 3e38, np.float32)
    assert_allclose(pca.transform(X), by_hand(pca, X), rtol=1e-6)
    with pytest.raises(ValueError, match="overflows float32"):
        pca.set_params(whiten=False).transform(X)


def test_blocks_between_steps_change_no_bit(monkeypatch):
    X = np.float32(ROWS[:, :1] + 1e-4 * ROWS)  # multiplied in float64, and rounded afterwards
    zca = ZCA().fit(X)
    expected = zca.transform(X)
    monkeypatch.setattr(_projection, "TEMPORARY_VALUES", 1)
    assert_array_equal(zca.transform(X), expected)
    assert_allclose(expected, by_hand(zca, X), atol=1e-6)


@pytest.mark.parametrize("density", [0.01, 0.3])
def test_sparse_rows(density):
    X = sparse.csr_array(rng.random((1000, 200), "f4") * (rng.random((1000, 200)) < density))
    pca = PCA(7, whiten=True).fit(X)
    for count in COUNTS:
        assert_allclose(pca.transform(X[:count]), by_hand(pca, X[:count].toarray()), atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_network_reads_its_pca_as_it_stands(dtype):
    X = ROWS.astype(dtype)
    model = MLPRegressor(preprocess=PCA(11, whiten=True), max_iter=1, random_state=0)
    model.fit(X, X[:, 0])
    before = model.predict(X[:3])
    model.preprocess_.components_[0] *= -1
    assert abs(model.predict(X[:3]) - before).max() > 1e-3
    assert_allclose(model.predict(X[:3]), model.predict(X)[:3], atol=1e-5)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X[:3] * np.nan)


def test_only_a_plain_pca_skips_its_transform():
    class Own(PCA):
        pass

    pca, X = PCA(11).fit(ROWS), ROWS[:3]
    assert_array_equal(quick_transform(pca, X), pca.transform(X))
    assert quick_transform(Own(11).fit(ROWS), X) is None


@pytest.mark.parametrize("model", [PCA(20), ZCA()])
def test_a_mean_that_is_moved_far_from_zero_costs_no_accuracy(model):
    rows = np.random.default_rng(0).integers(-8, 9, (600, 200)).astype(np.float32)
    model = clone(model).fit(rows)
    expected = model.transform(rows)
    model.mean_ += 1e6
    assert_allclose(model.transform(rows + np.float32(1e6)), expected, atol=1e-3)


@pytest.mark.parametrize("count", [1, 600])
def test_components_can_be_cut_for_any_number_of_rows(count):
    rows = np.random.default_rng(0).normal(size=(600, 40))
    pca = PCA(30).fit(rows)
    expected = pca.transform(rows[:count])[:, :5]
    pca.components_ = pca.components_[:5]
    assert_allclose(pca.transform(rows[:count]), expected, atol=1e-12)
