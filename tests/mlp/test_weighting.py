"""Sample weights, class weights, and the kinds of target."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import bits, outputs, problem, small
from scipy import sparse
from sklearn.utils.class_weight import compute_sample_weight

X, y = problem()


@pytest.mark.parametrize("kind", ["classes", "multilabel", "numbers", "counts"])
@pytest.mark.parametrize("solver", ["sgd", "adam", "lbfgs"])
@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
def test_a_whole_weight_is_a_repeated_row(kind, solver, held):
    X, y = problem(kind, rows=40)
    counts = np.arange(40) % 4
    weighted = small(kind, solver=solver, alpha=0.5).fit(held(X), y, counts)
    repeated = small(kind, solver=solver, alpha=1)  # which is divided by twice as many rows
    repeated.fit(held(X.repeat(counts, axis=0)), y.repeat(counts, axis=0))
    assert_allclose(outputs(weighted, X), outputs(repeated, X), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", ["classes", "binary"])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 1: 0.5}])
def test_class_weight_is_a_sample_weight(kind, class_weight):
    X, y = problem(kind)
    want = small().fit(X, y, compute_sample_weight(class_weight, y.astype(int)))
    assert bits(small(class_weight=class_weight).fit(X, y)) == bits(want)


@pytest.mark.parametrize("labels", [list("abcd"), list("0123"), [0.0, 2.0, 4.0, 8.0]])
def test_class_weight_names_labels_and_multiplies_sample_weight(labels):
    weights = np.arange(len(y)) % 3
    model = small(class_weight={labels[1]: 4}).fit(X, np.array(labels)[y], weights)
    assert bits(model) == bits(small().fit(X, y, weights * np.where(y == 1, 4, 1)))


def test_balanced_counts_sample_weights():
    weights = np.arange(len(y)) % 3
    by_class = dict(enumerate(weights.sum() / (4 * np.bincount(y, weights))))
    want = small(class_weight=by_class).fit(X, y, weights)
    assert bits(small(class_weight="balanced").fit(X, y, weights)) == bits(want)


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "batch_norm": True}])
def test_rows_without_weight_are_absent(options):
    options = {"batch_size": 50, "shuffle": False} | options
    model = small(**options).fit(X, y, np.arange(300) < 200)
    assert np.isfinite(model.loss_curve_).all()
    before = bits(model)
    assert bits(model.partial_fit(X, y, np.zeros(300))) == before
    assert before == bits(small(**options).fit(X[:200], y[:200]))


def test_absolute_error_fits_the_median():
    y = np.where(np.arange(300) % 5, 1.0, 101.0)
    model = small("number", loss="absolute_error", learning_rate_init=0.05, max_iter=60)
    model.set_params(learning_rate="cosine", standardize=False).fit(np.ones((300, 1)), y)
    assert model.predict([[1]]) == pytest.approx(1, abs=0.05)
    assert model.loss_ == pytest.approx(20, abs=0.05)


def test_one_class_and_many():
    assert_array_equal(small().fit(X, ["only"] * 300).predict(X), "only")
    names = np.array([f"class {i % 30}" for i in range(300)])
    with warnings.catch_warnings(action="error"):
        assert small(learning_rate="cosine").fit(X, names).predict_proba(X).shape == (300, 30)
        small().partial_fit(X, names, classes=names[:30]).partial_fit(X, names, classes=names[:30])


def test_labels_keep_their_kind():
    assert small().fit(X, y > 1).predict(X).dtype == bool
    labels = problem("multilabel")[1]
    dense = small().fit(X, labels).predict(X)
    assert_array_equal(small().fit(X, sparse.csr_matrix(labels)).predict(X).toarray(), dense)
    assert_array_equal(small().fit(X, 2 * labels - 1).predict(X), dense)


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (small(class_weight={9: 1}), [y], "class_weight names"),
        (small(class_weight={0: -1}), [y], "class_weight"),
        (small(class_weight="balanced"), [problem("multilabel")[1]], "multilabel"),
        (small(), [problem("multilabel")[1] + 1], "0 and 1"),
        (small(), [X[:, 0]], "Unknown label type"),
        (small(), [y[1:]], "inconsistent"),
        (small(), [y, -y], "negative"),
        (small(), [y, y[1:]], "sample_weight"),
        (small(), [y, y * np.nan], "sample_weight"),
        (small(), [y, y * 0], "zero"),
        (small("number"), [y * np.nan], "NaN"),
        (small("number", standardize=False), [y * 1e300], "too large"),
        (small("number"), [y * 1e300], "variance of y overflows"),
        (small("counts"), [-y], "negative"),
    ],
)
def test_bad_targets_and_weights(model, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, *arguments)
