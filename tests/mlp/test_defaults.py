"""What users bring to a model with default settings gets the right answer, or a clear error."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from problems import bits, images, problem, small
from scipy import optimize, sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from fastnn import PCA, MinMaxScaler, MLPClassifier, MLPRegressor, StandardScaler
from fastnn._common.arrays import LazyRows
from fastnn.mlp._data import inputs

X, y = problem()


def test_an_optimiser_finds_the_optimum_of_a_surrogate():
    rng = np.random.default_rng(0)
    X, best = rng.uniform(-2, 2, (2000, 4)), np.array([0.5, -0.3, 0.8, 0])
    mlp = MLPRegressor(hidden_layer_sizes=(32,), activation="tanh", solver="lbfgs", random_state=0)
    model = make_pipeline(StandardScaler(), mlp).fit(X, ((X - best) ** 2).sum(axis=1))
    for start in rng.uniform(-1.5, 1.5, (30, 4)):
        found = optimize.minimize(lambda x: model.predict([x])[0], start, bounds=[(-2, 2)] * 4)
        assert np.abs(found.x - best).max() < 0.1


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "?", "u1", "i2", "i4", "i8"])
@pytest.mark.parametrize("held", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_results_take_the_inputs_precision(dtype, held):
    if (dtype, held) == ("f2", sparse.csr_array):
        pytest.skip("SciPy has no sparse float16")
    rows, want = held(np.abs(3 * X).astype(dtype)), np.result_type(dtype, np.float32)
    classifier, regressor = small().fit(X, y), small("number").fit(X, y)
    methods = classifier.predict_proba, classifier.predict_log_proba, classifier.hidden_activations
    for method in (*methods, regressor.predict, regressor.input_gradient):
        assert method(rows).dtype == want
    assert_array_equal(classifier.predict(rows), classifier.predict_proba(rows).argmax(axis=1))


def test_hogwild_learns_text_with_no_rate_given():
    rng, words = np.random.default_rng(0), 3000
    chances = np.exp(0.8 * rng.normal(size=(8, words))) / np.arange(1, words + 1)
    labels = rng.integers(8, size=1600)
    counts = rng.multinomial(60, (chances / chances.sum(axis=1, keepdims=True))[labels])
    text = TfidfTransformer().fit_transform(sparse.csr_array(counts))
    hogwild, adam = (
        MLPClassifier(solver=solver, random_state=0, max_iter=60)
        .fit(text[:1200], labels[:1200])
        .score(text[1200:], labels[1200:])
        for solver in ("hogwild", "adam")
    )
    assert hogwild > max(0.9, adam - 0.03)
    assert small(solver="hogwild", learning_rate_init=0.002).fit(X, y).learning_rate_init_ == 0.002
    assert (
        small().fit(X, y).set_params(solver="hogwild").partial_fit(X, y).learning_rate_init_ > 0.01
    )


@pytest.mark.parametrize(
    ("rows", "steps"),
    [
        (50 + 10 * X, [StandardScaler()]),
        (X, [MinMaxScaler()]),
        (X, [PCA(5)]),
        (1e-3 * X, [StandardScaler()]),
        (pd.DataFrame(50 * X), [make_pipeline(StandardScaler()), "passthrough"]),
    ],
)
def test_an_x_val_that_a_pipeline_has_not_transformed_is_refused(rows, steps):
    model = make_pipeline(*steps, small(early_stopping=True), transform_input=None)
    with pytest.raises(ValueError, match="transform_input"):
        model.fit(
            rows[:200], y[:200], mlpclassifier__X_val=rows[200:], mlpclassifier__y_val=y[200:]
        )
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_params(transform_input=["X_val"])
        model.fit(rows[:200], y[:200], X_val=rows[200:], y_val=y[200:])
    assert model[-1].best_validation_score_ == model.score(rows[200:], y[200:])


@pytest.mark.parametrize("step", [StandardScaler(), PCA(5), SimpleImputer()])
def test_an_x_val_that_needs_nothing_more_is_taken(step):
    rows = 50 + 10 * X
    ready = step.fit(rows[:200]).transform(rows[200:])
    model = make_pipeline(step, small(early_stopping=True), transform_input=None)
    model.fit(rows[:200], y[:200], mlpclassifier__X_val=ready, mlpclassifier__y_val=y[200:])
    assert model[-1].best_validation_score_ == model.score(rows[200:], y[200:])


def test_an_untransformed_validation_set_is_refused_in_other_wrappers():
    search = make_pipeline(
        StandardScaler(),
        GridSearchCV(small(), {"alpha": [0]}, error_score="raise"),
        transform_input=None,
    )
    with pytest.raises(ValueError, match="transform_input"):
        search.fit(9 * X, y, gridsearchcv__X_val=9 * X[:50], gridsearchcv__y_val=y[:50])
    prices = 100 + 10 * X[:, 0]
    wrapper = TransformedTargetRegressor(small("number"), func=np.log, inverse_func=np.exp)
    with pytest.raises(ValueError, match="not y_val"):
        wrapper.fit(X, prices, X_val=X, y_val=prices)
    wrapper.fit(X, prices, X_val=X, y_val=np.log(prices))


def test_pixels_keep_their_units():
    pixels, labels = images()
    on_bytes, on_floats = small().fit(pixels, labels), small().fit(np.float32(pixels), labels)
    flat = pixels.reshape(120, -1) * 1.0
    with pytest.raises(ValueError, match="divide X by 255"):
        small(preprocess=StandardScaler()).fit(pixels, labels).predict(flat.tolist())
    for bright in (np.float32(pixels), np.int64(pixels), flat, sparse.csr_array(flat)):
        for call in (on_bytes.predict, lambda X: on_bytes.partial_fit(X, labels)):
            with pytest.raises(ValueError, match="divide X by 255"):
                call(bright)
    assert_allclose(on_bytes.predict_proba(pixels / 255), on_bytes.predict_proba(pixels), atol=1e-6)
    for model in (on_floats, small().fit(pixels.reshape(120, -1) * 1.0, labels)):
        assert_array_equal(model.predict_proba(pixels), model.predict_proba(np.float32(pixels)))


@pytest.mark.parametrize("kind", ["classes", "binary", "number"])
def test_batch_norm_warns_of_sorted_rows(kind):
    X, y = problem(kind)
    model, order = small(kind, batch_norm=True, shuffle=False, batch_size=30), np.argsort(y)
    with pytest.warns(UserWarning, match="sorted.*shuffle=True"):
        model.fit(X[order], y[order])
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.set_params(learning_rate="cosine").fit(X, y)
        model.set_params(shuffle=True).fit(X[order], y[order])


@pytest.mark.parametrize("cells", [["True", "False"], ["3", "7", "5"]])
def test_a_target_of_objects(cells):
    text = "x,y\n" + "".join(f"0,{cells[label % len(cells)]}\n" for label in y) + "0,\n"
    column = pd.read_csv(io.StringIO(text), dtype_backend="numpy_nullable").dropna()["y"]
    boxed, plain = column.astype(object), column.to_numpy()
    model, want = small().fit(X, boxed), small().fit(X, plain)
    assert_array_equal(model.predict(X), want.predict(X), strict=True)
    assert model.score(X, boxed) == want.score(X, plain)
    small().partial_fit(X, boxed, classes=boxed.unique())


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("held", [pd.DataFrame, pl.DataFrame, lambda d: pd.DataFrame(d).to_numpy()])
@pytest.mark.parametrize(
    "column", [["red", "blue"], [1.0, None], np.array(["2020-01-01", "2021-01-01"], "M8[ms]")]
)
def test_a_raw_table_is_pointed_to_tabular_pipeline(column, held):
    table = held({"size": [1.0, 2.0], "other": column})
    if isinstance(table, pl.DataFrame) and isinstance(column, np.ndarray):
        pytest.skip("polars gives its dates as numbers")
    for call in (lambda X: small().fit(X, [0, 1]), small().fit(np.eye(2), [0, 1]).predict):
        with pytest.raises((ValueError, TypeError), match="tabular_pipeline"):
            call(table)


@pytest.mark.parametrize("series", [pd.Series, pl.Series, pd.Index])
def test_sizes_and_rates_may_be_series(series):
    model = small(hidden_layer_sizes=series([3, 3]), dropout=series([0.1, 0.2])).fit(X, y)
    assert bits(model) == bits(small(hidden_layer_sizes=(3, 3), dropout=(0.1, 0.2)).fit(X, y))


@pytest.mark.parametrize("wrapped", [lambda mlp: mlp, make_pipeline])
@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"batch_size": 999}])
def test_warnings_point_at_the_users_call(options, wrapped):
    with warnings.catch_warnings(record=True, action="always") as caught:
        wrapped(small(**options)).fit(X, y)
    assert ConvergenceWarning in [warning.category for warning in caught]
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="new in 1.9")
def test_sparse_labels_follow_the_sparse_interface():
    model = small().fit(X, sparse.csr_array(problem("multilabel")[1]))
    assert type(model.predict(X)) is sparse.csr_matrix
    with sklearn.config_context(sparse_interface="sparray"):
        assert type(model.predict(X)) is sparse.csr_array


class Lazy(LazyRows):
    def __init__(self, rows):
        self.rows, self.shape, self.most = rows, rows.shape, 0

    def take(self, rows):
        self.most = max(self.most, len(rows))
        return self.rows[rows]


@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("validation", [None, "held out", "own"])
def test_lazy_rows_train_and_predict_a_chunk_at_a_time(held, validation, monkeypatch):
    monkeypatch.setattr(inputs, "LAZY_BYTES", 4 * 20 * 40)
    model = small(batch_size=10, batch_norm=True, early_stopping=bool(validation))

    def results(rows):
        model.fit(rows, y, **({"X_val": rows, "y_val": y} if validation == "own" else {}))
        return bits(model), model.validation_scores_, model.predict_proba(rows).tobytes()

    lazy = Lazy(held(X))
    assert results(lazy) == results(held(X))
    assert lazy.most <= 41


def test_the_check_of_x_val_changes_no_input():
    rows = 50 + 10 * X
    scaler = MinMaxScaler(copy=False)
    ready = MinMaxScaler().fit(rows[:200]).transform(rows[200:])
    model, before = (
        make_pipeline(scaler, small(early_stopping=True), transform_input=None),
        ready.copy(),
    )
    model.fit(rows[:200], y[:200], mlpclassifier__X_val=ready, mlpclassifier__y_val=y[200:])
    assert_array_equal(ready, before)
    assert model[-1].best_validation_score_ == model[-1].score(before, y[200:])


def test_later_rows_of_a_trend_are_a_fair_validation_set():
    time = np.arange(300.0)[:, None]
    model = small("number").fit(time[:200], time[:200, 0], X_val=time[200:], y_val=time[200:, 0])
    assert len(model.validation_loss_curve_) == 3
