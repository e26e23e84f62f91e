"""Networks of any shape, against their float64 twin."""

import copy

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import arrays_of, outputs, problem, small
from scipy.special import expit, softmax

LINKS = {
    "classes": lambda z: softmax(z, axis=1),
    "binary": lambda z: expit(np.hstack([-z, z])),
    "multilabel": expit,
    "numbers": lambda z: z,
    "counts": lambda z: np.exp(z[:, 0]),
}
quick = settings(max_examples=60)


@quick
@given(
    kind=st.sampled_from(list(LINKS)),
    sizes=st.lists(st.integers(1, 140), max_size=3),
    features=st.integers(1, 140),
    rows=st.integers(1, 420),
    activation=st.sampled_from(list(reference.ACTIVATIONS)),
    batch_norm=st.booleans(),
    scale=st.sampled_from([1e-30, 1e-3, 1, 5]),
)
def test_prediction(kind, sizes, features, rows, activation, batch_norm, scale):
    X, y = problem(kind, rows=420, features=features)
    y = np.arange(420) % 4 if kind == "classes" else y
    model = small(kind, hidden_layer_sizes=sizes, activation=activation, batch_norm=batch_norm)
    model.fit(X, y)
    X = X[:rows] * np.float32(scale)
    got = outputs(model, X)
    assert got.dtype == np.float32
    assert_allclose(got, LINKS[kind](reference.logits(arrays_of(model), X, activation)), 2e-4, 2e-5)
    assert_array_equal(outputs(model, X[-1:]), got[-1:])  # wherever a row stands


@quick
@given(
    sizes=st.lists(st.integers(1, 6), max_size=2),
    features=st.integers(1, 5),
    rows=st.integers(8, 600),
    activation=st.sampled_from(["identity", "tanh", "logistic", "gelu", "silu"]),
    loss=st.sampled_from(["squared_error", "poisson"]),
    batch_norm=st.booleans(),
    alpha=st.sampled_from([0, 3]),
)
def test_a_step_descends_the_objective(sizes, features, rows, activation, loss, batch_norm, alpha):
    X, y = problem("counts", rows, features)
    weights = np.linspace(0.1, 2, rows)
    model = small("number", loss=loss, hidden_layer_sizes=sizes, activation=activation, alpha=alpha)
    model.set_params(batch_norm=batch_norm, solver="sgd", momentum=0, batch_size="full")
    model.set_params(standardize=False).fit(X, y, weights)
    names = ["coefs_", "intercepts_", *["bn_scales_", "bn_offsets_"] * batch_norm]
    exact = {name: [a.astype(float) for a in getattr(model, name)] for name in names}

    def objective():
        losses = reference.LOSSES[loss](reference.logits(exact, X, activation, True), y[:, None])
        penalty = alpha / 2 * sum((w**2).sum() for w in exact["coefs_"])
        return losses @ weights / weights.sum() + penalty / rows

    model.set_params(learning_rate_init=0.5).partial_fit(X, y, weights)
    assert model.loss_ == pytest.approx(objective(), rel=1e-4)
    for name in names:
        for after, before in zip(getattr(model, name), exact[name], strict=True):
            want = before - 0.5 * reference.finite_differences(objective, before)
            assert_allclose(after, want, rtol=1e-4, atol=1e-4)


def test_every_small_width_and_row_count():
    for width in range(1, 71):
        X, _ = problem("numbers", rows=20, features=width)
        model = small("numbers", hidden_layer_sizes=(width, width), max_iter=1).fit(X, X.squeeze())
        want = reference.logits(arrays_of(model), X, "relu")
        for rows in range(1, 21):
            got = model.predict(X[:rows]).reshape(rows, width)
            assert np.abs(got - want[:rows]).max() < 1e-5
        rows = width % 20 + 1
        stepped = copy.deepcopy(model).set_params(alpha=0).partial_fit(X[:rows], X.squeeze()[:rows])
        assert stepped.loss_ == pytest.approx(((want - X)[:rows] ** 2).mean() / 2, rel=1e-4)


def test_huge_inputs_give_the_answer_or_an_error():
    X, y = problem("number")
    model = small("number").fit(X, y)
    want = reference.logits(arrays_of(model), X * 1e30, "relu")[:, 0]
    assert_allclose(model.predict(X * 1e30), want, atol=1e25)
    model.coefs_[0] *= 1e20
    with pytest.raises(ValueError, match="not finite"):
        model.predict(X * 1e30)


def test_what_float32_would_silently_not_train_on_is_refused():
    X, y = problem()
    with pytest.raises(ValueError, match="squared gradients overflow"):
        small(standardize=False).fit(X * 1e30, y)
