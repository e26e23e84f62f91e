import numpy as np
import pytest
import reference_preprocessing as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, get_config, preprocessing

from fastnn import MeanSubtractor, MinMaxScaler, StandardScaler

rng = np.random.default_rng(0)
quick = settings(max_examples=100)
any_finite_floats = arrays(
    np.float32,
    array_shapes(min_dims=2, max_dims=2, max_side=20),
    elements=st.floats(allow_nan=False, allow_infinity=False, width=32),
)


def test_a_large_offset():
    X = rng.uniform(1000, 1001, (200_000, 2)).astype(np.float32)
    scaler = StandardScaler().fit(X)
    assert_allclose(scaler.mean_, 1000.5, atol=3e-3)
    assert_allclose(scaler.var_, 0.0833, atol=1e-3)
    assert_allclose(scaler.transform(X), reference.standardised(X), atol=2e-7)
    assert_allclose(MinMaxScaler().fit_transform(X), reference.min_max_scaled(X), atol=1e-7)
    assert_allclose(MeanSubtractor().fit_transform(X), reference.centred(X), atol=1e-7)


def test_neighbouring_floats():
    X = np.array([[2**24], [2**24 + 2]], np.float32)
    assert_array_equal(StandardScaler().fit_transform(X), [[-1], [1]])


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize(("offset", "repeats"), [(1.7e9, 1), (1.7e12, 10_000)])
def test_timestamps(dtype, offset, repeats):
    X = np.tile(offset + np.arange(3), repeats)[:, None].astype(dtype)
    for scaler, expected in [
        (StandardScaler(), [-1.2247449, 0, 1.2247449]),
        (MinMaxScaler(), [0, 0.5, 1]),
        (MeanSubtractor(), [-1, 0, 1]),
    ]:
        scaled = scaler.fit_transform(X)
        assert_allclose(scaled[:3, 0], expected, atol=1e-7)
        assert_array_equal(scaler.inverse_transform(scaled), X.astype(np.float64), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weights", [None, rng.random(3000)])
def test_a_constant_column(dtype, weights):
    X = np.full((3000, 1), 14.62, dtype)
    scaler = StandardScaler().fit(X, sample_weight=weights).partial_fit(X[:7])
    assert scaler.scale_ == 1
    assert not scaler.transform(X).any()
    assert StandardScaler(with_mean=False).fit(sparse.csr_array(X), None, weights).var_ == 0
    assert not MinMaxScaler().fit_transform(X).any()
    assert not MeanSubtractor("global").fit_transform(X.reshape(-1, 3)).any()


def test_a_column_constant_but_for_rounding():
    assert StandardScaler().fit([[0.1 + 0.2], [0.3]]).scale_ == 1
    assert MinMaxScaler().fit([[0.1 + 0.2], [0.3]]).scale_ == 1


@quick
@given(any_finite_floats)
def test_standardising_any_floats(X):
    assert_allclose(StandardScaler().fit_transform(X), reference.standardised(X), atol=1e-6)


@quick
@given(any_finite_floats, st.sampled_from([(0, 1), (-1, 1), (-1, 0), (0.1, 0.3), (-0.7, 1e6)]))
def test_training_data_stays_in_range(X, ends):
    scaled = MinMaxScaler(ends).fit_transform(X).astype(np.float64)
    assert ends[0] <= scaled.min() <= scaled.max() <= ends[1]
    assert_allclose(scaled, reference.min_max_scaled(X, *ends), rtol=2e-7, atol=1e-7)


@pytest.mark.parametrize("ends", [(0, 1), (-1, 0), (0.1, 0.3), (-0.7, 1e6)])
def test_float64_stays_in_range_and_no_more_than_rounding_is_taken_back(ends):
    X = rng.standard_normal((3, 2000))
    scaler = MinMaxScaler(ends)
    scaled = scaler.fit_transform(X)
    assert ends[0] <= scaled.min() <= scaled.max() <= ends[1]
    assert scaler.transform([X.max(axis=0) + 1e-11]).min() > ends[1]


@quick
@given(any_finite_floats)
def test_float32_extremes_land_on_0_and_1(X):
    scaler = MinMaxScaler()
    scaled = scaler.fit_transform(X)
    varies = scaler.data_range_ > 1e-15
    assert not scaled.min(axis=0).any()
    assert (scaled.max(axis=0)[varies] == 1).all()


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="overflows float32"):
        MeanSubtractor().fit_transform(np.array([[3e38], [3e38], [-3e38]], np.float32))
    with pytest.raises(ValueError, match="overflows float32"):
        StandardScaler().fit([[0], [1e-30]]).transform(np.float32([[1e30]]))
    with pytest.raises(ValueError, match="result overflows float64"):
        StandardScaler().fit([[0], [1e-30]]).transform([[1e300]])
    with pytest.raises(ValueError, match="overflows float64"):
        StandardScaler().fit([[0], [1e300]])
    assert MinMaxScaler(clip=True).fit([[0], [1e-30]]).transform([[1e30]]) == 1
    assert_array_equal(MinMaxScaler().fit_transform([[0], [1e300]]), [[0], [1]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # scikit-learn's, for the empty column
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("StandardScaler", {}),
        ("StandardScaler", {"with_mean": False}),
        ("StandardScaler", {"with_std": False}),
        ("StandardScaler", {"with_mean": False, "with_std": False}),
        ("MinMaxScaler", {"feature_range": (-2, 3)}),
        ("MinMaxScaler", {"clip": True}),
    ],
)
def test_batches_with_gaps_match_scikit_learn(name, options):
    X, new = rng.normal(3, 2, (300, 19)), rng.normal(3, 4, (50, 19))
    X[rng.random(X.shape) < 0.1] = X[:, 0] = X[:100, 1] = new[0, 2] = np.nan
    theirs = getattr(preprocessing, name)(**options).fit(X)
    ours = globals()[name](**options)
    for batch in np.split(X, 3):
        ours.partial_fit(batch)
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_") and value is None:
            assert getattr(ours, attribute) is None
        elif attribute.endswith("_"):
            assert_allclose(getattr(ours, attribute), value)
    assert_allclose(ours.transform(new), theirs.transform(new), rtol=1e-6)
    assert_allclose(ours.inverse_transform(new), theirs.inverse_transform(new), rtol=1e-6)


def test_weights():
    X, weights = rng.random((50, 3)), rng.integers(0, 4, 50)
    scaler = StandardScaler().fit(X, sample_weight=weights)
    scaler.partial_fit(X, sample_weight=np.zeros(50))
    assert_allclose(scaler.var_, X.repeat(weights, axis=0).var(axis=0))
    assert scaler.n_samples_seen_ == weights.sum()
    for bad in weights[1:], -weights, weights * np.nan, 0:
        with pytest.raises(ValueError, match=r"ample.weight"):
            scaler.fit(X, sample_weight=bad)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_sparse_input(kind, dtype):
    X = (rng.integers(1, 99, (900, 30)) * (rng.random((900, 30)) < 0.7)).astype(dtype)
    scaler = StandardScaler(with_mean=False).fit(kind(X))
    scaled = scaler.transform(kind(X))
    assert scaled.dtype == np.result_type(dtype, np.float32)
    rtol = 1e-13 if dtype == np.float64 else 1e-6
    assert_allclose(scaled.toarray(), X / X.std(axis=0, dtype=np.float64), rtol=rtol)
    assert_allclose(scaler.inverse_transform(scaled).toarray(), X, rtol=rtol)
    with pytest.raises(ValueError, match="with_mean=False"):
        StandardScaler().fit(kind(X))


@pytest.mark.skipif("sparse_interface" not in get_config(), reason="new in scikit-learn 1.9")
@pytest.mark.parametrize("copy", [True, False])
def test_sparse_results_follow_the_configured_interface(copy):
    X = sparse.csr_matrix(rng.random((5, 3)))
    scaler = StandardScaler(with_mean=False, copy=copy).fit(X)
    for method in scaler.transform, scaler.inverse_transform:
        assert type(method(X)) is sparse.csr_matrix
        with config_context(sparse_interface="sparray"):
            assert type(method(X)) is sparse.csr_array


def test_duplicate_sparse_entries_add_up():
    X = sparse.csr_array(([1.0, 2, 5], [0, 0, 0], [0, 2, 3]), shape=(2, 50_000))
    assert StandardScaler(with_mean=False).fit(X).var_[0] == 1
    assert X.nnz == 3


@pytest.mark.parametrize("scaler", [StandardScaler(copy=False), MinMaxScaler(copy=False)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_in_place(scaler, dtype, order):
    X = np.array(rng.random((40, 21)), dtype, order=order)
    frozen = X.copy()
    frozen.flags.writeable = False
    expected = scaler.fit_transform(frozen)
    assert scaler.transform(X) is X
    assert_array_equal(X, expected, strict=True)
    assert scaler.inverse_transform(X) is X
    assert_allclose(X, frozen, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("clip", [True, False])
def test_float32_infinity_is_told_from_overflow(copy, clip):
    scaler = MinMaxScaler(copy=copy, clip=clip).fit(np.float32([[0], [1e-10]]))
    with pytest.raises(ValueError, match="contains infinity"):
        scaler.transform(np.float32([[np.inf]]))
    if clip:
        assert scaler.transform(np.float32([[1e30]])) == 1
    else:
        with pytest.raises(ValueError, match="overflows float32"):
            scaler.transform(np.float32([[1e30]]))


def test_replaced_arrays_take_effect():
    X = rng.random((9, 2))
    standard, min_max = StandardScaler(), MinMaxScaler().fit(X)
    standard.mean_, standard.scale_ = [1, 2], np.array([2, 4], np.float32)
    min_max.scale_[0], min_max.min_[1] = 3, 5
    assert_allclose(standard.transform(X), (X - [1, 2]) / [2, 4], rtol=1e-6)
    assert_allclose(min_max.transform(X), X * min_max.scale_ + min_max.min_, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "per", "axes"),
    [
        ((30, 7), "feature", 0),
        ((30, 7), "global", None),
        ((30, 5, 6), "feature", 0),
        ((30, 5, 6), "channel", None),
        ((30, 5, 6, 3), "feature", 0),
        ((30, 5, 6, 3), "global", None),
        ((3000, 5, 6, 3), "channel", (0, 1, 2)),
    ],
)
def test_mean_subtraction(shape, per, axes):
    X = rng.integers(0, 256, shape[::-1], np.uint8).T
    subtractor = MeanSubtractor(per).fit(X)
    centred = subtractor.transform(X[:4])
    assert_allclose(centred, (X[:4] - X.mean(axes)).astype(np.float32), atol=1e-5, strict=True)
    assert_allclose(subtractor.inverse_transform(centred), X[:4], atol=1e-4)


def test_image_sizes_after_fit():
    images = rng.random((4, 5, 6, 3))
    assert MeanSubtractor("channel").fit(images).transform(images[:, :2]).shape == (4, 2, 6, 3)
    for per, other in ("channel", images[..., :2]), ("feature", images.swapaxes(1, 2)):
        with pytest.raises(ValueError, match="shape"):
            MeanSubtractor(per).fit(images).transform(other)
    with pytest.raises(ValueError, match="needs images"):
        MeanSubtractor("channel").fit(images[0, 0])


@pytest.mark.huge
def test_more_than_two_billion_values():
    X = np.zeros((2**21 + 8, 1024), np.uint8)
    X[-1] = 200
    assert_allclose(StandardScaler().fit(X).mean_, 200 / len(X))
    assert_array_equal(MinMaxScaler().fit_transform(X)[-2:, [0, -1]], [[0, 0], [1, 1]])
