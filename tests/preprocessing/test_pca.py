import tracemalloc

import numpy as np
import pytest
import reference_preprocessing as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pca_routes import ROUTES
from reference_preprocessing import correlated, covariance
from scipy import sparse, stats
from sklearn import decomposition
from sklearn.datasets import load_breast_cancer, load_digits

from fastnn import PCA, ZCA
from fastnn._common import blas
from fastnn.preprocessing._decomposition import eigen, iteration, routes

rng = np.random.default_rng(0)
SOLVERS = ["auto", "full", "covariance_eigh", "arpack", "randomized"]
exact_solvers = pytest.mark.parametrize("solver", ["auto", "full"])


def plan_to_iterate(monkeypatch):
    monkeypatch.setattr(routes, "plan_for_rows", ROUTES["over the data"]["plan_for_rows"])


def assert_whitens(pca, X, rank):
    """The first `rank` components have unit covariance, and the others are exactly 0."""
    white = pca.fit(X).transform(X)
    assert_allclose(covariance(white[:, :rank]), np.eye(rank), atol=1e-3)
    assert not white[:, rank:].any()
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(pca.n_components_), atol=1e-5)


@exact_solvers
def test_a_large_offset(solver):
    X = rng.uniform(1000, 1001, (200_000, 2)).astype(np.float32)
    pca = PCA(whiten=True, svd_solver=solver)
    assert_whitens(pca, X, 2)
    assert_allclose(pca.mean_, 1000.5, atol=3e-3)
    assert_allclose(pca.explained_variance_, 0.0833, atol=1e-3)


@pytest.mark.parametrize("rows", [50, 20_000])
def test_timestamps(rows):
    X = 1.7e9 + rng.standard_normal((rows, 20))
    for model in PCA(), PCA(whiten=True), ZCA():
        back = model.inverse_transform(model.fit_transform(X))
        assert back.dtype == np.float64
        assert_allclose(back, X, rtol=0, atol=1e-5)


@exact_solvers
def test_whitening_wide_data(solver):
    X = rng.random((5, 8), np.float32)
    pca = PCA(whiten=True, svd_solver=solver)
    assert_whitens(pca, X, 4)
    assert_array_equal(pca.fit_transform(X), pca.fit(X).transform(X))
    assert_whitens(pca, np.vstack([X, X[:2]]), 4)


@exact_solvers
@pytest.mark.parametrize("rows", [200, 30_000])
@pytest.mark.parametrize("spare", ["copy", "one-hot", "rounded sum", "rounded constant"])
def test_a_spare_direction_whitens_to_zero(solver, rows, spare):
    X = rng.normal(1000, 1, (rows, 12)).astype(np.float32)
    extra = {
        "copy": X[:, :1],
        "one-hot": np.eye(4, dtype=np.float32)[rng.integers(4, size=rows)],
        "rounded sum": X[:, :1] + X[:, 1:2],
        "rounded constant": X[:, :1] * (1 / X[:, :1]),
    }[spare]
    X = np.hstack([X, extra])
    pca = PCA(whiten=True, svd_solver=solver)
    assert_whitens(pca, X, X.shape[1] - 1)
    assert not pca.transform(rng.random(X.shape))[:, -1].any()


@exact_solvers
def test_variances_that_span_twelve_digits(solver):
    X = load_breast_cancer().data.astype(np.float32)
    pca = PCA(whiten=True, svd_solver=solver)
    assert_whitens(pca, X, 30)
    assert_allclose(pca.explained_variance_, reference.principal_axes(X)[0], rtol=1e-3)
    assert_allclose(covariance(ZCA().fit_transform(X)), np.eye(30), atol=1e-3)


@settings(max_examples=120)
@given(
    rows=st.sampled_from([60, 700, 9000]),
    width=st.integers(2, 45),
    condition=st.sampled_from([0, 2, 3, 4, 6, 10]),
    units=st.sampled_from([0, 2, 6, 30]),
    dtype=st.sampled_from([np.float32, np.float64]),
    solver=st.sampled_from(["auto", "full"]),
    kept=st.floats(0.1, 1),
)
def test_the_accuracy_promise(rows, width, condition, units, dtype, solver, kept):
    """Variances span 10 ** condition with unit columns, whose scales then span 10 ** ±units."""
    rng = np.random.default_rng(width)
    axes = np.linalg.qr(rng.standard_normal((width, width)))[0]
    X = rng.standard_normal((rows, width)) * np.logspace(0, -condition / 2, width) @ axes
    X = (X * 10 ** rng.uniform(-units, units, width)).astype(dtype)
    count = int(np.ceil(kept * width))
    pca = PCA(count, whiten=True, svd_solver=solver)
    assert_whitens(pca, X, count)
    expected = reference.principal_axes(X)[0][:count]
    is_resolved = expected > 1e-22 * expected[0]  # by the reference itself
    assert_allclose(pca.explained_variance_[is_resolved], expected[is_resolved], rtol=1e-3)
    assert_allclose(covariance(ZCA().fit_transform(X)), np.eye(width), atol=1e-3)


@exact_solvers
@pytest.mark.parametrize("units", [0, 4, 10, 15, 30])
@pytest.mark.parametrize("shape", [(12, 40), (300, 20), (200, 4)])
def test_mixed_units_with_spare_directions(solver, units, shape):
    X = rng.standard_normal(shape) * 10 ** rng.uniform(-units, units, shape[1])
    X = np.hstack([X, X[:, [np.argsort(X.std(axis=0))[-4]]], np.ones((len(X), 1))])
    X = X.astype(np.float32)
    assert_whitens(PCA(whiten=True, svd_solver=solver), X, min(shape[0] - 1, shape[1]))


@exact_solvers
@pytest.mark.parametrize("copies", [[], [0], [0, 0, 1, 3]])
def test_columns_twenty_digits_apart(solver, copies):
    X = rng.standard_normal((200, 4), np.float32) * np.float32([1e30, 1e10, 1e-10, 1e-30])
    assert_whitens(PCA(whiten=True, svd_solver=solver), np.hstack([X[:, copies], X]), 4)


@pytest.mark.parametrize("size", [1e-42, 1e-25, 1e25, 3e37])
@pytest.mark.parametrize("shape", [(6000, 30), (30, 600)])
def test_extreme_magnitudes(size, shape):
    X = (rng.uniform(-1, 1, shape) * size).astype(np.float32)
    assert_whitens(PCA(20, whiten=True), X, 20)
    pca = PCA(20).fit(X)
    expected = reference.centred(X) @ pca.components_.T
    assert_allclose(pca.transform(X), expected, atol=1e-6 * size + 2e-45)


def test_overflow_is_an_error():
    X = np.array([[3e38] * 4, [-3e38] * 4], np.float32)
    with pytest.raises(ValueError, match="overflows float32"):
        PCA().fit_transform(X)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(9, 4), (4, 9), (9000, 30)])
def test_constant_data(solver, shape):
    X = np.full(shape, 14.62, np.float32)
    for whiten in False, True:
        pca = PCA(2, whiten=whiten, svd_solver=solver).fit(X)
        assert not pca.transform(X).any()
        assert not pca.explained_variance_ratio_.any()
    assert not PCA(0.5).fit_transform(X).any()
    assert not ZCA().fit_transform(X).any()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(400, 30), (2000, 150), (150, 400)])
@pytest.mark.parametrize("iterate", [False, True])
def test_solvers_agree_with_the_svd(solver, shape, iterate, monkeypatch):
    if iterate:
        plan_to_iterate(monkeypatch)
    X = correlated(*shape)
    variances, axes = reference.principal_axes(X)
    pca = PCA(8, svd_solver=solver, random_state=0).fit(X)
    assert_allclose(pca.explained_variance_, variances[:8], rtol=1e-4)
    assert_allclose(pca.explained_variance_ratio_, variances[:8] / variances.sum(), rtol=1e-4)
    assert_allclose(pca.noise_variance_, variances[8:].mean(), rtol=1e-4)
    assert_allclose(pca.components_, axes[:8], atol=2e-3 if iterate else 1e-5)


@pytest.mark.parametrize("decay", [0, 5, 14])
def test_iteration_keeps_the_promise(decay, monkeypatch):
    plan_to_iterate(monkeypatch)
    X = correlated(500, 200, decay)
    pca = PCA(7, whiten=True)
    assert_whitens(pca, X, 7)
    assert_allclose(pca.explained_variance_, reference.principal_axes(X)[0][:7], rtol=1e-3)
    assert_whitens(pca, X[:, :3].repeat(60, axis=1), 3)


@pytest.fixture
def only_iteration(monkeypatch):
    """As for data whose scatter matrix is too large to fall back on."""

    def iterate(*arguments):
        spectrum = iteration.iterate(*arguments)
        assert spectrum is not None
        return spectrum

    plan_to_iterate(monkeypatch)
    monkeypatch.setattr(routes, "iterate", iterate)


@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "large", [[1e4], [1e9], [1e9, 3e8, 1e4], [1e7] * 3, np.logspace(1, 8, 8)], ids=str
)
def test_iteration_beside_columns_in_large_units(held, dtype, large, only_iteration):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.3 / np.arange(1, 801), (500, 800)).astype(dtype)
    X[:, -len(large) :] = rng.normal(large, large, (500, len(large)))
    if len(set(large)) < len(large):  # two of them nearly repeat each other
        X[:, -1] = X[:, -2] + 1e-4 * X[:, -1]
    pca, exact = PCA(12, whiten=True), PCA(12, svd_solver="full").fit(X)
    assert_whitens(pca, held(X), 12)
    assert_allclose(pca.explained_variance_, exact.explained_variance_, rtol=1e-3)
    assert_allclose(pca.noise_variance_, exact.noise_variance_, rtol=1e-3)


@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_iteration_for_more_components_than_the_rank(held, dtype, only_iteration):
    rng = np.random.default_rng(0)
    patterns = rng.random((4, 600)) * (rng.random((4, 600)) < 0.01)
    X = patterns[rng.integers(4, size=700)] * rng.random((700, 1))
    assert_whitens(PCA(10, whiten=True), held(X.astype(dtype)), 4)


@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("excess", [0.01, 0.002])
@pytest.mark.parametrize(("above", "tail"), [(0, 0), (0, 300), (3, 300)])
def test_iteration_finds_an_axis_just_above_many(held, dtype, excess, above, tail, only_iteration):
    variances = np.r_[2 + np.arange(above), 1 + excess, np.ones(400), np.linspace(0.9, 0.1, tail)]
    X = np.diag(np.sqrt(variances)).astype(dtype)
    pca = PCA(above + 1).fit(held(np.vstack([X, -X])))
    assert_allclose(pca.singular_values_[-1] ** 2, 2 * (1 + excess), rtol=1e-4)
    assert pca.components_[-1, above] > 0.99


@pytest.mark.parametrize("shape", [(300, 200), (200, 300)])
def test_the_noise_variance_beside_a_column_in_large_units(shape):
    X = rng.standard_normal(shape)
    X[:, 0] *= 1e9
    expected = reference.principal_axes(X)[0][1:].mean()
    assert_allclose(PCA(1).fit(X).noise_variance_, expected, rtol=1e-6)


@pytest.mark.parametrize("count", [None, 10, 40])
def test_repeated_variances(count):
    X = np.tile(np.eye(160, dtype=np.float32), (3, 1))
    assert_whitens(PCA(count, whiten=True), X, count or 159)


def test_tied_entries_get_the_same_sign_from_each_solver():
    for seed in range(20):
        X = reference.standardised(correlated(30, 2, seed=seed))
        full, default = PCA(svd_solver="full").fit(X), PCA().fit(X)
        assert_allclose(full.components_, default.components_)
        assert_array_equal(default.components_.max(1), np.abs(default.components_).max(1))


@pytest.mark.parametrize("density", [0.01, 0.3])
@pytest.mark.parametrize("shape", [(3000, 150), (150, 900)])
@pytest.mark.parametrize("iterate", [False, True])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_sparse_input(density, shape, iterate, offset, monkeypatch):
    if iterate:
        plan_to_iterate(monkeypatch)
    X = rng.random(shape) * (rng.random(shape) < density)
    X[:, 0] += offset
    pca = PCA(5, whiten=True)
    assert_whitens(pca, sparse.csr_array(X), 5)
    assert_allclose(pca.explained_variance_, reference.principal_axes(X)[0][:5], rtol=1e-3)
    assert_allclose(pca.transform(sparse.csc_matrix(X)), pca.transform(X), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64])
def test_sparse_groups_of_equal_size(dtype, monkeypatch):
    """Their variances repeat, which Lanczos's method is apt to miss."""
    plan_to_iterate(monkeypatch)
    X = np.eye(300, dtype=dtype).repeat(np.r_[[40] * 6, [30] * 6, rng.integers(1, 29, 288)], axis=0)
    pca = PCA(10, whiten=True)
    assert_whitens(pca, sparse.csr_array(X), 10)
    assert_allclose(pca.explained_variance_, reference.principal_axes(X)[0][:10], rtol=1e-3)


@pytest.mark.parametrize("count", [0, 3, 0.75, "mle", None])
@pytest.mark.parametrize("whiten", [False, True])
def test_matches_scikit_learn(count, whiten):
    X = correlated(400, 12, decay=0.3).astype(np.float64)
    X[:, :4] *= 3
    ours, theirs = PCA(count, whiten=whiten).fit(X), decomposition.PCA(count, whiten=whiten).fit(X)
    for name, value in vars(theirs).items():
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), value, atol=1e-10)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-6)
    plain = decomposition.PCA(count).fit(X)  # its whitened model counts each variance twice
    assert_allclose(ours.get_covariance(), plain.get_covariance(), atol=1e-10)
    assert_allclose(ours.get_precision(), plain.get_precision(), atol=1e-10)
    assert_allclose(ours.score_samples(X), plain.score_samples(X), rtol=1e-6)
    assert_allclose(ours.score(X), plain.score(X))
    if count != 0:
        scores = theirs.transform(X)
        assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))


@pytest.mark.parametrize("eps", [0, 5.0])
def test_a_whitening_model_describes_the_data(eps):
    X = 30 * correlated(200, 6).astype(np.float64)
    pca = PCA(whiten=True, eps=eps).fit(X)
    assert_allclose(pca.get_covariance(), covariance(X))
    assert_allclose(pca.get_precision(), np.linalg.inv(covariance(X)))
    expected = stats.multivariate_normal(X.mean(axis=0), covariance(X)).logpdf(X)
    assert_allclose(pca.score_samples(X), expected)


def test_mle_matches_scikit_learn():
    for seed in range(25):
        X = correlated(20 + 9 * seed, 10, decay=seed % 5 / 2, seed=seed).astype(np.float64)
        assert PCA("mle").fit(X).n_components_ == decomposition.PCA("mle").fit(X).n_components_


def test_a_singular_model_scores_on_its_subspace():
    X = rng.random((50, 3))[:, [0, 1, 2, 2]]
    pca = PCA().fit(X)
    model = stats.multivariate_normal(X.mean(axis=0), covariance(X), allow_singular=True)
    assert_allclose(pca.score_samples(X), model.logpdf(X), rtol=1e-5)
    assert pca.score([[0, 0, 0, 1]]) == -np.inf


def test_a_fraction_keeps_the_fewest_components():
    X = np.vstack([np.eye(4), -np.eye(4)])
    assert [PCA(part).fit(X).n_components_ for part in (0.1, 0.75, 0.76)] == [1, 3, 4]


def test_eps_is_added_to_each_variance():
    X = load_digits().data.astype(np.float32)
    pca = PCA(20, whiten=True, eps=5.0).fit(X)
    expected = pca.explained_variance_ / (pca.explained_variance_ + 5)
    assert_allclose(covariance(pca.transform(X)), np.diag(expected), atol=1e-5)
    for model in pca.set_params(n_components=None), ZCA(eps=5.0):
        assert_allclose(model.inverse_transform(model.fit_transform(X)), X, atol=1e-4)


@pytest.mark.parametrize("count", [None, 5, 0.9])
def test_partial_fit(count):
    X = correlated(300, 9) + 1000
    pca, whole = PCA(count, whiten=True), PCA(count, whiten=True).fit(X)
    for batch in np.split(X, [1, 3, 100]):
        pca.partial_fit(batch)
    assert pca.n_samples_ == 300
    assert_allclose(pca.transform(X), whole.transform(X), atol=1e-5)
    assert not hasattr(pca.fit(X), "partial_fit")
    with pytest.raises(ValueError, match="cannot follow fit"):
        pca.partial_fit(X)


@pytest.mark.parametrize("shape", [(40, 6), (3000, 40), (300, 100)])
def test_zca(shape):
    X = correlated(*shape)
    zca = ZCA().fit(X)
    variances, axes = reference.principal_axes(X)
    expected = axes.T / np.sqrt(variances) @ axes
    assert_array_equal(zca.whitening_matrix_, zca.whitening_matrix_.T)
    assert_allclose(zca.whitening_matrix_, expected, atol=1e-4)
    assert_allclose(zca.transform(X), reference.centred(X) @ expected, atol=1e-4)
    assert_allclose(covariance(zca.transform(X)), np.eye(shape[1]), atol=1e-3)


@pytest.mark.parametrize(
    "shape", [(12, 150_528), pytest.param((200, 150_528), marks=pytest.mark.huge)]
)
def test_zca_of_large_images(shape):
    X = rng.integers(0, 256, shape, np.uint8)
    white = ZCA().fit_transform(X).astype(np.float64)
    assert_allclose(white @ white.T / (len(X) - 1), np.eye(len(X)) - 1 / len(X), atol=1e-3)


def test_requests_beyond_memory_are_refused_at_once():
    X = np.broadcast_to(np.float32(1), (10**6, 10**6))
    for model in (
        PCA(),
        PCA(0.5),
        PCA(2, svd_solver="full"),
        PCA(2, svd_solver="covariance_eigh"),
        ZCA(),
    ):
        with pytest.raises(MemoryError, match="GiB"):
            model.fit(X)
    with pytest.raises(MemoryError, match="GiB"):
        PCA(2).partial_fit(X)


@pytest.mark.parametrize("count", [None, 5])
def test_lapack_can_finish_the_eigenproblem(count, monkeypatch):
    monkeypatch.setattr(eigen, "largest_pairs", lambda *arguments: None)
    monkeypatch.setattr(eigen, "ROTATED_AT_ONCE", 50)
    assert_whitens(PCA(count, whiten=True), correlated(400, 130), count or 130)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rank", [600, 598])
def test_a_decomposition_holds_three_matrices(rank, dtype, monkeypatch):
    monkeypatch.setattr(eigen, "ROTATED_AT_ONCE", 50)
    monkeypatch.setattr(blas, "WORKSPACE_VALUES", 0)
    X = np.random.default_rng(0).standard_normal((700, 600), dtype)
    X[:, rank:] = X[:, :1] * np.arange(600 - rank)  # a constant column and a duplicate
    pca = PCA(whiten=True, svd_solver="covariance_eigh")
    assert_whitens(pca, X, rank)
    tracemalloc.start()
    pca.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.5 * 8 * pca.components_.size


def test_a_decomposition_leaves_the_scatter_for_the_next_batch():
    X = correlated(400, 130).astype(np.float64)
    in_batches = PCA().partial_fit(X[:200]).partial_fit(X[200:])
    assert_allclose(
        in_batches.explained_variance_, PCA(svd_solver="full").fit(X).explained_variance_
    )


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_few_of_many_equal_variances(count):
    for size in range(40, 100, 3):
        centring = np.eye(size) - 1 / size
        values, axes = eigen.eigenpairs(centring, count)
        assert_allclose(values, np.ones(count))
        assert_allclose(axes @ centring @ axes.T, np.eye(count), atol=1e-10)


def test_sizes_beyond_lapack_are_refused(monkeypatch):
    monkeypatch.setattr(eigen, "LARGEST_SIDE", 5)
    for solver in "auto", "full":
        with pytest.raises(ValueError, match="32-bit"):
            PCA(svd_solver=solver).fit(correlated(9, 6))


def test_a_lapack_failure_is_reported(monkeypatch):
    monkeypatch.setattr(eigen.lapack, "dgejsv", lambda *args, **options: (0, 0, 0, 0, 0, 3))
    with pytest.raises(np.linalg.LinAlgError, match="dgejsv failed with code 3"):
        PCA().fit(correlated(200, 4).astype(np.float64) * [1e20, 1, 1, 1])


@pytest.mark.huge
def test_more_than_two_billion_values():
    X = np.zeros((2**25 + 8, 64), np.uint8)
    X[-1] = 200
    scores = PCA(1).fit_transform(X)
    assert_allclose(scores[-1], 1600, rtol=1e-5)
