"""Each route keeps the promised accuracy, and the plan takes the route that suits the shape."""

from unittest.mock import Mock

import numpy as np
import pytest
import reference_preprocessing as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pca_routes import ROUTES, taking
from reference_preprocessing import correlated, covariance
from scipy import sparse

from fastnn import PCA
from fastnn.preprocessing._decomposition import costs, routes
from fastnn.preprocessing._decomposition.lanczos import IterationOptions, Lanczos
from fastnn.preprocessing._decomposition.spectrum import request_for
from fastnn.preprocessing._moments import Moments

FLAWS = ["none", "outlier", "wild rows", "far mean", "short rank", "units", "levels", "equal"]


def flawed(rows, width, digits, flaw, seed):
    """Float32 rows whose variances fall evenly through so many digits, along random axes."""
    rng = np.random.default_rng(seed)
    rank = min(rows - 1, width) // (8 if flaw == "short rank" else 1)
    scores = rng.standard_normal((rows, rank))
    deviations = np.logspace(0, -digits / 2, rank)
    if flaw == "equal":  # all but two of the variances are exactly the same
        scores = np.linalg.qr(scores - scores.mean(axis=0))[0]
        deviations[2:] = deviations[-1]
    X = scores * deviations @ np.linalg.qr(rng.standard_normal((width, rank)))[0].T
    if flaw == "outlier":
        X[rng.integers(rows), rng.integers(width)] = 10 ** rng.uniform(1, 4)
    elif flaw == "wild rows":
        X[: rng.integers(1, 4)] *= 10 ** rng.uniform(1, 3)
    elif flaw == "far mean":
        X += 100 * deviations[-1] * rng.uniform(1, 100, width)
    elif flaw == "units":
        X *= 10 ** rng.uniform(-2, 2, width)
    elif flaw == "levels":  # equal values are rounded alike, so their errors do not average out
        X = np.round(X / X.std() / 2) + 0.3
    return X.astype(np.float32), rank


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=50)
@given(
    shape=st.sampled_from([(3000, 90), (400, 130), (130, 400)]),
    digits=st.sampled_from([0, 1, 2, 3, 4, 5, 7]),
    flaw=st.sampled_from(FLAWS),
    count=st.sampled_from([1, 5, 14, 40, 90]),
    seed=st.integers(0, 99),
)
def test_the_accuracy_promise(route, shape, digits, flaw, count, seed):
    X, rank = flawed(*shape, digits, flaw, seed)
    pca = PCA(count, whiten=True, n_oversamples=3)
    with taking(route):
        white = pca.fit_transform(X)
    variances = reference.principal_axes(X)[0]
    kept = min(count, np.count_nonzero(variances > 1e-12 * variances[0]))
    if flaw == "short rank":
        kept = min(count, rank)
        assert not pca.explained_variance_[kept:].any()
    assert_allclose(pca.explained_variance_[:kept], variances[:kept], rtol=1e-3)
    for scores in white, pca.transform(X):
        assert_allclose(covariance(scores[:, :kept]), np.eye(kept), atol=1e-3)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(count), atol=1e-4)
    if count < kept:
        assert_allclose(pca.noise_variance_, variances[count:].mean(), rtol=1e-2)


@pytest.mark.parametrize(
    ("route", "shape", "product", "dtypes"),
    [
        ("16 bits", (3000, 90), "scatter_of", []),
        ("float32", (3000, 90), "scatter_of", [np.float32]),
        ("float32", (90, 600), "gram_of", [np.float32]),
        ("over the data", (600, 90), "scatter_of", []),
        ("over the matrix", (90, 600), "gram_of", [np.float64]),
    ],
)
def test_a_route_finishes_on_ordinary_data(route, shape, product, dtypes, monkeypatch):
    spy = Mock(wraps=getattr(routes, product))
    monkeypatch.setattr(routes, product, spy)
    monkeypatch.setattr(routes, "eigenpairs", None)  # the reduction in float64
    with taking(route):
        PCA(5).fit(correlated(*shape))
    assert [call.args[2] for call in spy.call_args_list] == dtypes


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"whiten": True, "eps": 2.0}], ids=str)
@pytest.mark.parametrize("count", [30, 0.9, None])
def test_the_scores_of_wide_data_are_not_computed_twice(dtype, options, count, monkeypatch):
    X = (100 * correlated(200, 1100)).astype(dtype)
    expected = PCA(count, **options).fit(X).transform(X)
    monkeypatch.setattr(PCA, "transform", None)
    scores = PCA(count, **options).fit_transform(X)
    assert scores.dtype == expected.dtype and scores.flags.c_contiguous
    assert_allclose(scores, expected, atol=1e-4 * np.abs(expected).max())
    frame = PCA(count, **options).set_output(transform="pandas").fit_transform(X)
    assert_allclose(frame["pca1"], scores[:, 1])


def test_an_iteration_that_spends_its_budget_hands_over(monkeypatch):
    X = np.random.default_rng(0).standard_normal((400, 200))
    monkeypatch.setattr(routes, "plan_for_rows", lambda *_: costs.Plan(20, 20))
    assert_allclose(PCA(3).fit(X).explained_variance_, reference.principal_axes(X)[0][:3])


@pytest.mark.parametrize(("decay", "settles"), [(1.0, True), (0.0, False)])
def test_an_iteration_gives_up_early_on_even_variances(decay, settles):
    values = np.linspace(1, 0.2, 2000) * np.arange(1, 2001) ** -decay
    times = Mock(wraps=lambda vectors: values[:, None] * vectors)
    lanczos = Lanczos(IterationOptions(10, 0), budget=200, block=16)
    assert bool(lanczos.largest_pairs(times, 2000, 20, values.sum())) == settles
    assert times.call_count < 10


def test_wide_data_of_short_rank_is_spared_the_svd(monkeypatch):
    monkeypatch.setattr(routes, "of_data", None)
    X, rank = flawed(300, 900, 1, "short rank", seed=0)
    assert np.count_nonzero(PCA(rank + 3).fit(X).explained_variance_) == rank


@pytest.mark.parametrize("repeats", [15, 16, 17, 40])
@pytest.mark.parametrize("spread", [0, 1e-6, 1e-4, 1e-3])
def test_iteration_finds_more_repeats_than_a_block_holds(repeats, spread):
    values = np.r_[3, np.linspace(2 + 2 * spread, 2, repeats), 1 / np.arange(1, 600)]
    lanczos = Lanczos(IterationOptions(10, 0), budget=10_000, block=16)
    found = lanczos.largest_pairs(lambda v: values[:, None] * v, len(values), 45, values.sum())
    assert_allclose(found.values, values[:45], rtol=1e-3)


def plan(rows, width, count, entries=None):
    X = np.broadcast_to(np.float32(1), (rows, width))
    if entries:
        X = sparse.csr_array(
            (np.ones(entries), np.divmod(997 * np.arange(entries), width)), X.shape
        )
    ones = np.ones(width)
    request = request_for(Moments(rows, 1e-7, True, *[ones] * 5), count, whiten=False)
    return costs.plan_for_rows(X, request, IterationOptions(10, 0), in_float32=True)


def test_the_plan_follows_the_shape():
    assert plan(50_000, 300, 10)[:2] == (0, 0)
    assert plan(20_000, 1500, 250)[:2] == (0, 0)
    assert plan(200_000, 3000, 150).over_matrix > plan(200_000, 3000, 150).over_data == 0
    assert plan(20_000, 20_000, 10).over_data
    assert plan(10_000, 5000, 50, entries=20_000).over_data
    assert 0 < plan(10**6, 10**5, 5000).over_data < np.inf  # no matrix of this side would fit
