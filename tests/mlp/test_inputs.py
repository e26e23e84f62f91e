"""Every way to hold the same numbers gives the same model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import bits, peak_bytes, problem, small
from scipy import sparse
from threadpoolctl import threadpool_limits

from fastnn import StandardScaler
from fastnn.mlp._data import inputs, source

EVERYTHING = {"batch_norm": True, "dropout": 0.2, "input_dropout": 0.1, "batch_size": 50}
X, y = problem(rows=301)
WHOLE = np.abs(4 * X).round()  # exact in every dtype


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


HOLDERS = {
    **{kind: lambda X, kind=kind: X.astype(kind) for kind in [*"edgbBhHiIlLO", ">f4", ">i8"]},
    "list": np.ndarray.tolist,
    "column-major": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": lambda X: np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    "read-only": read_only,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("c").astype({"c0": int, "c1": "Float64"}),
    "polars": pl.DataFrame,
    "csr": sparse.csr_matrix,
    "csc": lambda X: sparse.csc_array(X.astype(np.int64)),
    "coo": lambda X: sparse.coo_array(X.astype(float)),
    "lil": sparse.lil_array,
}


@pytest.mark.parametrize("held", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("options", [EVERYTHING | {"early_stopping": True}, {"solver": "lbfgs"}])
def test_any_dtype_layout_and_container(held, options):
    want, model = small(**options).fit(WHOLE, y), small(**options).fit(held(WHOLE), y)
    assert bits(model) == bits(want)
    got = model.predict_proba(held(WHOLE))
    assert_array_equal(got, want.predict_proba(WHOLE.astype(got.dtype)), strict=True)


def test_a_memory_map_and_read_only_targets(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped, weights = np.load(tmp_path / "X.npy", mmap_mode="r"), np.float32(y + 1)
    model = small("number").fit(mapped, read_only(weights), read_only(weights))
    assert bits(model) == bits(small("number").fit(X, weights, weights))


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_thin_csr_equals_dense(solver):
    X, y = problem(features=500, density=0.02)
    thin = sparse.csr_array(X)
    model, want = (small(solver=solver, **EVERYTHING).fit(held, y) for held in (thin, X))
    assert bits(model) == bits(want)
    halves = sparse.csr_array(
        (thin.data.repeat(2) / 2, thin.indices.repeat(2).astype(np.int64), 2 * thin.indptr), X.shape
    )
    assert_allclose(model.predict_proba(halves), want.predict_proba(X), atol=1e-6)


def test_a_sparse_row_with_no_entries_predicts_and_no_rows_are_refused():
    model, zeros = small().fit(X, y), np.zeros_like(X[:1])
    assert_array_equal(model.predict_proba(sparse.csr_array(zeros)), model.predict_proba(zeros))
    with pytest.raises(ValueError, match="0 sample"):
        model.predict(sparse.csr_array(X[:0]))


@pytest.mark.parametrize("options", [{}, EVERYTHING, {"batch_size": "full"}])
def test_column_major_input_too_large_to_copy_at_once(options, monkeypatch):
    monkeypatch.setattr(source, "COPY_BYTES", 220 * 4 * 20)
    X, y = problem(rows=1001)
    weights = np.arange(1001) % 3
    model = small(**options).fit(np.asfortranarray(X, float), y, weights)
    assert bits(model) == bits(small(**options).fit(X, y, weights))


@pytest.mark.parametrize("held", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_x_is_never_copied_whole(held, monkeypatch):
    monkeypatch.setattr(source, "COPY_BYTES", 1 << 20)
    X, y = held(np.eye(4000, 2000)), np.arange(4000) % 3
    model = small(early_stopping=True, max_iter=1)
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 4000 * 2000 * 4 / 2


@pytest.mark.parametrize("solver", ["sgd", "adam"])
@pytest.mark.parametrize("options", [{"batch_size": 700}, EVERYTHING, {"activation": "gelu"}])
@pytest.mark.parametrize("density", [1, 0.02])
def test_same_bits_at_any_thread_count(solver, options, density):
    X, y = problem(rows=901, features=150, density=density)
    X = X if density == 1 else sparse.csr_array(X)

    def result(threads):
        with threadpool_limits(threads, "openmp"):
            model = small(solver=solver, hidden_layer_sizes=(130, 70), max_iter=1, **options)
            return bits(model.fit(X, y)), model.loss_, model.predict_proba(X).tobytes()

    assert result(1) == result(2) == result(3)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("held", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_values_that_are_not_finite(value, held, solver):
    bad = np.eye(301, 20)
    bad[-1, -1] = value
    with pytest.raises(ValueError, match="NaN, infinity"):
        small(solver=solver, standardize=False).fit(held(bad), y)
    with pytest.raises(ValueError, match=r"contains NaN|contains infinity|overflows"):
        small(solver=solver).fit(held(bad), y)
    if value != 1e300:  # float64 predicts on that
        with pytest.raises(ValueError, match="NaN, infinity"):
            small(solver=solver).fit(X, y).predict(held(bad))


@pytest.mark.parametrize("bad", [X[:0], X[:, :0], X[0], X + 1j, np.full(X.shape, "a"), None])
def test_what_is_no_table(bad):
    for call in (lambda: small().fit(bad, y), lambda: small().fit(X, y).predict(bad)):
        with pytest.raises(ValueError):
            call()


@pytest.mark.parametrize("preprocess", [None, StandardScaler(with_mean=False)])
@pytest.mark.parametrize("held", [sparse.csr_array, sparse.csc_array])
def test_sparse_indices_that_point_outside(preprocess, held):
    bad, model = held(X), small("number", preprocess=preprocess).fit(X, y)
    bad.indices[-1] = 10**9
    for call in (model.predict, model.input_gradient, lambda y: small("numbers").fit(X, y)):
        with pytest.raises(ValueError, match="ind"):
            call(bad)


@pytest.mark.parametrize("preprocess", [None, StandardScaler()])
@pytest.mark.parametrize("library", [pd, pl])
def test_columns_reordered_or_renamed(preprocess, library):
    named, renamed = ({f"{c}{j}": column for j, column in enumerate(X.T)} for c in "cd")
    frame = library.DataFrame(named)
    model = small(preprocess=preprocess).fit(frame, y)
    for other in (frame[frame.columns[::-1]], library.DataFrame(renamed)):
        for call in (model.predict, lambda X: model.partial_fit(X, y)):
            with pytest.raises(ValueError, match="feature names should match"):
                call(other)


def test_a_network_beyond_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"[\d,.]+ GiB"):
        small(hidden_layer_sizes=(10**8, 10**8)).fit(X, y)


def test_a_sparse_batch_of_too_many_entries_is_refused_with_its_size(monkeypatch):
    X, y = sparse.eye_array(2000, format="csr"), np.arange(2000) % 2
    monkeypatch.setattr(inputs, "MOST_ENTRIES", 600)
    model = small(batch_size="full").fit(X, y)
    for options in (
        {"batch_norm": True, "batch_size": "full"},
        {"batch_norm": True, "solver": "lbfgs"},
        {"solver": "hogwild", "batch_size": 2000},
    ):
        with pytest.raises(ValueError, match="2,000 entries, and the limit is 600"):
            small(**options).fit(X, y)
    monkeypatch.setattr(inputs, "MOST_ENTRIES", 500)
    for call in (model.predict, lambda X: model.partial_fit(X, y)):
        with pytest.raises(ValueError, match="512 entries, and the limit is 500"):
            call(X)


@pytest.mark.huge
def test_more_than_2_to_the_31_sparse_entries():
    starts = np.arange(2**16 + 1) * 2**15
    entries = np.zeros(2**31, np.uint8), np.zeros(2**31, np.int64)  # their pages stay untouched
    X = sparse.csr_array((*entries, starts), shape=(2**16, 2**20))
    with pytest.raises(ValueError, match="2,147,483,648 entries"):
        small(batch_norm=True, batch_size="full").fit(X, np.arange(2**16) % 2)


@pytest.mark.huge
def test_more_than_2_to_the_31_values():
    X = np.zeros((2**21 + 1000, 1024), np.uint8)
    X[-1000:, -1] = 5
    y = X[:, -1] > 0
    model = small(hidden_layer_sizes=(), class_weight="balanced", learning_rate_init=0.01)
    assert_array_equal(model.set_params(max_iter=1).fit(X, y).predict(X), y)


def test_a_memory_map_is_read_where_it_is(tmp_path):
    y = np.arange(2**14) % 2
    X = np.memmap(tmp_path / "X", np.float32, "w+", shape=(len(y), 512))
    X[:, 0] = 2 * y - 1
    X = np.memmap(tmp_path / "X", X.dtype, "r", shape=X.shape)
    model = small(early_stopping=True)
    with threadpool_limits(2):
        assert peak_bytes(lambda: model.fit(X, y).score(X, y)) < X.nbytes / 4
    assert model.score(X, y) > 0.99


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize(
    "held", [list, pd.Series, lambda y: [[label] for label in y], lambda y: np.array(y, object)]
)
@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("labels", [("a", "b"), (b"a", b"b"), (1, 2), (True, False)])
def test_a_missing_label_is_named(held, missing, labels):
    X, _ = problem(rows=21)
    with pytest.raises(ValueError, match="y contains NaN"):
        small().fit(X, held([*labels * 10, missing]))


def test_labels_of_two_types_are_named():
    with pytest.raises(ValueError, match="mixes strings with other labels, such as 1"):
        small().fit(X, pd.Series([1, "a"] * 150))


@pytest.mark.parametrize(
    ("column", "cause"), [([1.0, None], "NaN"), ([1, None], "NaN"), (["a", "b"], "real numbers")]
)
def test_a_polars_column_that_is_not_all_numbers(column, cause):
    with pytest.raises(ValueError, match=cause):
        small().fit(pl.DataFrame({"a": [1.0, 2.0], "b": column}), [0, 1])
