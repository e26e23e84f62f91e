"""`PCA.partial_fit`, which decomposes only when a result is read."""

import copy
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pca_routes import ROUTES
from reference_preprocessing import correlated
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from fastnn import PCA
from fastnn.preprocessing._decomposition import routes

X = correlated(120, 24).astype(np.float64) + 1000
FITTED = [name for name in vars(PCA(3).fit(X)) if name.endswith("_")]
BETWEEN_CALLS = [
    lambda pca: pca,
    lambda pca: (pca, pca.components_)[0],
    lambda pca: pickle.loads(pickle.dumps(pca)),
    copy.copy,
    copy.deepcopy,
]


def streamed(pca, rows, size=5):
    for start in range(0, len(rows), size):
        pca.partial_fit(rows[start : start + size])
    return pca


def assert_same_fit(pca, expected):
    for name in FITTED:
        assert_allclose(getattr(pca, name), getattr(expected, name), atol=1e-9, err_msg=name)
    assert_allclose(pca.transform(X), expected.transform(X), atol=1e-8)


@pytest.fixture
def decompositions(monkeypatch):
    spy = Mock(wraps=routes.of_merged)
    monkeypatch.setattr(routes, "of_merged", spy)
    return spy


@settings(max_examples=40)
@given(
    cuts=st.sets(st.integers(1, len(X) - 1), max_size=20),
    count=st.sampled_from([None, 5, 0.9, "mle"]),
    data=st.data(),
)
def test_any_batches_give_one_fit(cuts, count, data):
    pca = PCA(count, whiten=True)
    for batch in np.split(X, sorted(cuts)):
        pca.partial_fit(data.draw(st.sampled_from([np.asarray, sparse.csr_array]))(batch))
        pca = data.draw(st.sampled_from(BETWEEN_CALLS))(pca)
    assert_same_fit(pca, PCA(count, whiten=True).fit(X))


def test_only_the_first_read_decomposes(decompositions):
    pca = streamed(PCA(3), X)
    check_is_fitted(pca)
    assert hasattr(pca, "partial_fit")
    assert pca.n_samples_ == len(X)
    assert decompositions.call_count == 0
    assert set(FITTED) <= set(dir(pca))
    assert_same_fit(pca, PCA(3).fit(X))
    assert decompositions.call_count == 1


def test_an_unfitted_model_has_no_attributes():
    pca = clone(PCA(3).partial_fit(X))
    assert not any(hasattr(pca, name) for name in FITTED)
    with pytest.raises(NotFittedError):
        pca.transform(X)


def test_a_small_batch_makes_no_matrix():
    rows = correlated(12, 600)
    pca = PCA(3).partial_fit(rows)
    tracemalloc.start()
    pca.partial_fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600**2


def test_parameters_take_effect_at_the_next_call():
    pca = streamed(PCA(3), X[:50]).set_params(n_components=7)
    assert_same_fit(pca, PCA(3).fit(X[:50]))
    assert_same_fit(streamed(pca, X[50:]), PCA(7).fit(X))


def test_edits_last_until_the_next_call():
    pca, whole = streamed(PCA(3), X[:50]), PCA(3).fit(X[:50])
    pca.explained_variance_ = np.ones(3)
    pca.components_[0] *= -1
    for model in pca, pickle.loads(pickle.dumps(pca)):
        model.set_params(whiten=True)
        assert_allclose(model.transform(X), whole.transform(X) * [-1, 1, 1], atol=1e-9)
        assert_same_fit(model.partial_fit(X[50:]), PCA(3, whiten=True).fit(X))


def test_a_copy_goes_its_own_way():
    pca = streamed(PCA(3), X[:50])
    other = copy.copy(pca).partial_fit(X[50:])
    assert_same_fit(pca, PCA(3).fit(X[:50]))
    assert_same_fit(other, PCA(3).fit(X))


def test_the_callers_buffer_may_be_reused():
    pca, buffer = PCA(3), np.empty((4, 24))
    for batch in np.split(X, 30):
        buffer[:] = batch
        pca.partial_fit(buffer)
    assert_same_fit(pca, PCA(3).fit(X))


def test_a_stored_model_holds_no_rows():
    assert X[1].tobytes() not in pickle.dumps(PCA(3).partial_fit(X[:4]))


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "overflows")]
)
def test_a_bad_batch_is_refused_at_once(value, message):
    pca = streamed(PCA(3), X[:50])
    with pytest.raises(ValueError, match=message):
        pca.partial_fit(np.full((1, 24), value))
    assert_same_fit(streamed(pca, X[50:]), PCA(3).fit(X))


def test_an_interrupted_read_can_be_repeated(decompositions):
    pca = streamed(PCA(3), X)
    decompositions.side_effect = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        pca.transform(X)
    decompositions.side_effect = None
    assert_same_fit(pca, PCA(3).fit(X))


def test_threads_share_one_decomposition(decompositions):
    pca, start = streamed(PCA(3), X), threading.Barrier(6)

    def read(_):
        start.wait()
        return pca.transform(X)

    with ThreadPoolExecutor(6) as pool:
        for scores in pool.map(read, range(6)):
            assert_array_equal(scores, pca.transform(X))
    assert decompositions.call_count == 1


def test_a_batch_may_arrive_during_a_decomposition(monkeypatch):
    pca, reduce = PCA(3).partial_fit(X[:50]), routes.eigenpairs

    def reduce_then_add(*arguments, **options):
        result = reduce(*arguments, **options)
        if pca.n_samples_ == 50:
            pca.partial_fit(X[50:])
        return result

    monkeypatch.setattr(routes, "eigenpairs", reduce_then_add)
    assert pca.n_components_ == 3
    assert_same_fit(pca, PCA(3).fit(X))


@pytest.mark.parametrize("kind", ["decaying", "flat", "rank 3", "large units", "constant"])
def test_iteration_keeps_the_promise(kind, monkeypatch):
    rng = np.random.default_rng(0)
    rows = {
        "decaying": correlated(300, 120),
        "flat": rng.standard_normal((300, 120)),
        "rank 3": rng.standard_normal((300, 3)) @ rng.standard_normal((3, 120)),
        "large units": rng.standard_normal((300, 120)) * np.r_[1e9, np.ones(119)],
        "constant": np.ones((300, 120)),
    }[kind]
    exact = PCA(6, svd_solver="full").fit(rows)
    spy = Mock(wraps=routes.Lanczos)
    monkeypatch.setattr(routes, "Lanczos", spy)
    monkeypatch.setattr(routes, "plan_for_scatter", ROUTES["over the matrix"]["plan_for_scatter"])
    pca = streamed(PCA(6, whiten=True), rows, 25)
    assert_allclose(pca.explained_variance_, exact.explained_variance_, rtol=1e-3)
    assert_allclose(pca.noise_variance_, exact.noise_variance_, rtol=1e-3)
    white = np.cov(pca.transform(rows), rowvar=False)
    assert_allclose(white, np.diag(exact.explained_variance_ > 0), atol=1e-3)
    assert spy.called == (kind != "constant")
