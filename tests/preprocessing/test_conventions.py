import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference_preprocessing as reference
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone, config_context
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn import PCA, ZCA, MeanSubtractor, MinMaxScaler, StandardScaler
from fastnn.preprocessing._protocol import affine_of, block_moments, fit_merged

ROWS = np.random.default_rng(0).random((50, 4))
every_transformer = pytest.mark.parametrize(
    "model",
    [PCA(3, whiten=True), ZCA(), StandardScaler(), MinMaxScaler((-1, 1)), MeanSubtractor()],
    ids=lambda model: type(model).__name__,
)


@parametrize_with_checks(
    [
        PCA(),
        PCA(whiten=True, svd_solver="full"),
        ZCA(),
        StandardScaler(),
        StandardScaler(with_mean=False),
        MinMaxScaler(),
        MeanSubtractor(),
        MeanSubtractor(per="global"),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_transformer
@pytest.mark.parametrize("shape", [(30, 5), (4000, 40)])
def test_any_container_gives_the_same_result(model, shape, tmp_path):
    clean = np.random.default_rng(0).integers(0, 100, shape).astype(np.float32)
    np.save(tmp_path / "X.npy", clean.astype(np.float16))
    containers = {
        np.float32: [
            *(clean.astype(dtype) for dtype in ["u1", "i2", ">f4"]),
            clean.repeat(2, axis=1)[:, ::2],
            clean[::-1].copy()[::-1],
            np.load(tmp_path / "X.npy", mmap_mode="r"),
            pd.DataFrame(clean).astype({0: "u1"}),
            pl.DataFrame(clean),
        ],
        np.float64: [
            *(clean.astype(dtype) for dtype in ["g", "i4", "i8", "O"]),
            np.asfortranarray(clean, np.float64),
            clean.tolist(),
            pd.DataFrame(clean).astype({0: "Int64"}),
            pd.DataFrame(clean).astype({0: "u1", 1: "i8"}).add_prefix("x"),
            pl.DataFrame(clean.astype(np.float64)),
        ],
    }
    for dtype, same in containers.items():
        expected = clone(model).fit_transform(clean.astype(dtype))
        assert expected.dtype == dtype
        for X in same:
            assert_array_equal(clone(model).fit_transform(X), expected, strict=True)


@every_transformer
@pytest.mark.parametrize("fitted", ["f4", "f8"])
@pytest.mark.parametrize("given", ["f2", "f4", "u1", "f8", "i4"])
def test_result_dtypes(model, fitted, given):
    model = clone(model).fit(ROWS.astype(fitted))
    result = model.transform(ROWS.astype(given))
    assert result.dtype == np.result_type(given, np.float32)
    assert model.inverse_transform(result).dtype == np.result_type(result, fitted)
    if isinstance(model, PCA):
        assert model.score_samples(ROWS.astype(given)).dtype == result.dtype


@pytest.mark.parametrize("shape", [(50, 4), (6000, 70), (40, 3000)])
def test_float64_keeps_its_precision(shape):
    X = np.random.default_rng(0).normal(3, np.linspace(1, 4, shape[1]), shape)
    variances, axes = (part[: len(X) - 1] for part in reference.principal_axes(X))
    white = reference.centred(X) @ axes.T / np.sqrt(variances)
    for model, expected in [
        (MeanSubtractor(), reference.centred(X)),
        (StandardScaler(), reference.standardised(X)),
        (MinMaxScaler((0.1, 0.3)), reference.min_max_scaled(X, 0.1, 0.3)),
        (PCA(len(axes), whiten=True), white),
        (ZCA(), white @ axes),
    ]:
        result = model.fit_transform(X)
        assert_allclose(result, expected, rtol=0, atol=1e-10)
        assert_allclose(model.inverse_transform(result), X, rtol=0, atol=1e-12)


@every_transformer
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames(model, library):
    frame = pd.DataFrame(ROWS, columns=list("abcd"))
    model = clone(model).set_output(transform=library)
    result = model.fit_transform(frame)
    names = ["pca0", "pca1", "pca2"] if isinstance(model, PCA) else list("abcd")
    assert type(result).__module__.startswith(library)
    assert list(result.columns) == names
    assert model.inverse_transform(result).shape == ROWS.shape
    for other in frame[list("badc")], frame.rename(columns={"a": "z"}):
        with pytest.raises(ValueError, match="feature names should match"):
            model.transform(other)


def test_weights_are_routed():
    weights = np.arange(len(ROWS))
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        make_pipeline(scaler, PCA()).fit(ROWS, sample_weight=weights)
    assert_allclose(scaler.mean_, np.average(ROWS, axis=0, weights=weights))


@every_transformer
@pytest.mark.parametrize("rows", [3, 30_000])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_values_that_are_not_finite(model, rows, value):
    model = clone(model).fit(ROWS)
    before = pickle.dumps(model)
    X = np.resize(ROWS, (rows, 4))
    X[-1, -1] = value
    if np.isnan(value) and not isinstance(model, PCA | ZCA):
        assert_array_equal(np.isnan(model.fit_transform(X)), np.isnan(X))
        return
    for method in model.transform, model.fit:
        with pytest.raises(ValueError, match="NaN" if np.isnan(value) else "infinity"):
            method(X)
    assert pickle.dumps(model) == before


@every_transformer
def test_blocks_merged_in_a_tree_give_the_same_fit(model):
    X = ROWS + 1e6
    model = clone(model)
    a, b, c, d = (block_moments(model, block) for block in np.split(X, [1, 9, 30]))
    assert not hasattr(model, "n_features_in_")
    fit_merged(model, a.merge(b).merge(c.merge(d)))
    assert_allclose(model.transform(X), clone(model).fit_transform(X), atol=1e-6)


@every_transformer
def test_the_affine_form_is_the_transform(model):
    model = clone(model).fit(ROWS)
    form = affine_of(model, dtype=np.float64)
    matrix, rotation = (
        np.eye(4) if part is None else part for part in (form.matrix, form.rotation)
    )
    result = (ROWS - form.offset) @ matrix * form.scale
    result = result @ rotation[: result.shape[1], : len(form.shift)] + form.shift
    assert_allclose(model.transform(ROWS), result, atol=1e-13)


@every_transformer
def test_stored_models(model, tmp_path):
    model = clone(model)
    getattr(model, "partial_fit", model.fit)(ROWS)
    name = f"{type(model).__module__}.{type(model).__name__}"
    joblib.dump(model, tmp_path / "model")
    for twin in [
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model", mmap_mode="r"),
        skops.io.loads(skops.io.dumps(model), trusted=[name]),
    ]:
        assert_array_equal(twin.transform(ROWS), model.transform(ROWS))
        if hasattr(model, "partial_fit"):
            resumed = copy.deepcopy(model).partial_fit(ROWS**2)
            assert_array_equal(twin.partial_fit(ROWS**2).transform(ROWS), resumed.transform(ROWS))


@every_transformer
@pytest.mark.parametrize("damage", [np.ones(17), np.ones((2, 17)), None, "text"])
def test_damaged_arrays_are_refused(model, damage):
    names = {"mean_", "scale_", "min_", "components_", "explained_variance_"}
    model = clone(model).fit(ROWS)
    for name in names & vars(model).keys():
        broken = copy.copy(model)
        setattr(broken, name, damage)
        with pytest.raises(ValueError, match=name):
            broken.transform(ROWS)


def test_damaged_pca_state_is_refused():
    pca = pickle.loads(pickle.dumps(PCA().partial_fit(ROWS)))
    pca.components_[0, 0] = np.nan
    with pytest.raises(ValueError, match="fitted arrays"):
        pca.transform(ROWS)
    pca._seen["scatter"] = np.ones((1, 1))
    with pytest.raises(ValueError, match="damaged"):
        pca.partial_fit(ROWS)


@pytest.mark.parametrize(
    ("name", "place", "value"), [("indices", 5, 10**6), ("indptr", -1, 0), ("indptr", -1, -1)]
)
def test_a_damaged_sparse_matrix_is_refused(name, place, value):
    X = sparse.csr_array(ROWS)
    getattr(X, name)[place] = value
    for model in PCA(2), StandardScaler(with_mean=False):
        for method in model.fit(ROWS).transform, model.fit:
            with pytest.raises(ValueError, match="ind"):
                method(X)


@every_transformer
def test_a_result_beyond_memory_is_refused_at_once(model):
    model = clone(model).fit(ROWS)
    with pytest.raises(MemoryError, match="GiB"):
        model.transform(np.broadcast_to(1.0, (10**13, 4)))


@every_transformer
def test_python_threads_share_a_model(model):
    X = np.random.default_rng(0).random((8, 3000, 30))
    model = clone(model).fit(X[0])

    def round_trip(rows):
        return model.inverse_transform(model.transform(rows))

    with ThreadPoolExecutor(8) as pool:
        assert_allclose(list(pool.map(round_trip, X)), list(map(round_trip, X)), atol=1e-12)


@pytest.mark.parametrize("model", [StandardScaler(), PCA(whiten=True), ZCA()], ids=repr)
def test_a_variance_below_float64_is_not_taken_for_none(model):
    X = np.array([[0, 5, 1], [1, 5, 0], [3, 5, 3.0]])
    expected = clone(model).fit_transform(X)
    assert_allclose(clone(model).fit_transform(X * 1e-140), expected, atol=1e-6)
    with pytest.raises(ValueError, match="underflows float64"):
        model.fit(X * [1e-200, 1, 1])
